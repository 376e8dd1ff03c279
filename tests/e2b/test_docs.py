import inspect
import re
from pathlib import Path

import e2b
import pytest
from e2b.sandbox_sync.commands.command import Commands
from e2b.sandbox_sync.commands.pty import Pty
from e2b.sandbox_sync.filesystem.filesystem import Filesystem
from e2b.sandbox_sync.git import Git

pytestmark = pytest.mark.once


def methods(kind):
    return {name for name in dir(kind) if not name.startswith("_") and inspect.isroutine(getattr(kind, name))}


def test_the_manual_names_every_public_method():
    manual = (Path(__file__).parents[2] / "docs/e2b.md").read_text()
    sections = dict(re.findall(r"^### `(.+?)`\n(.*?)(?=^#)", manual, re.MULTILINE | re.DOTALL))
    kinds = {"Sandbox": e2b.Sandbox, "Volume": e2b.Volume, "Secret": e2b.Secret, "Template": e2b.Template}
    kinds |= {"sandbox.commands": Commands, "sandbox.pty": Pty, "sandbox.files": Filesystem, "sandbox.git": Git}
    public = {title: methods(kind) for title, kind in kinds.items()}
    public["Template"] |= methods(type(e2b.Template().from_base_image()))
    assert {"create", "kill"} <= public["Sandbox"] and {"list", "get_info"} <= public["Volume"]
    missing = [
        f"{title}.{name}" for title, names in public.items() for name in names if f"`{name}`" not in sections[title]
    ]
    assert sorted(missing) == []
