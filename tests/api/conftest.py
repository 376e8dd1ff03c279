import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis.configuration import set_hypothesis_home_dir
from stack import Stack


@pytest.fixture(scope="session")
def stack():
    # Not pytest's folder, which Postgres's account may not enter.
    home = Path(tempfile.mkdtemp(prefix="pinfold-api."))
    home.chmod(0o755)
    set_hypothesis_home_dir(home / "hypothesis")
    stack = Stack(home)
    try:
        stack.start()
        yield stack
    finally:
        stack.stop()
        errors = stack.errors()
        shutil.rmtree(home)
    assert not errors, "\n".join(errors)
