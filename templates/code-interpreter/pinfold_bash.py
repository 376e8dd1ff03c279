"""Runs each cell in a new bash. Exported variables and the folder carry over to the next."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

# The arguments are the cell's file and the file for what carries over.
RUNNER = """trap "/usr/bin/env -0 >$(printf %q "$2")" EXIT; export PWD; eval "set --; $(<"$1")" """
SHELLS_OWN = {"_", "SHLVL"}


class ExitStatus(Exception):
    def _render_traceback_(self) -> list[str]:
        return [f"The cell exited with {self}."]


def install(shell: Any) -> None:
    def as_python(cell: str) -> str:
        return f"__import__('pinfold_bash').run({cell!r})\n"

    shell.transform_cell = as_python


def run(cell: str) -> None:
    with tempfile.TemporaryDirectory(prefix="cell-", ignore_cleanup_errors=True) as folder:
        script, state = Path(folder, "cell"), Path(folder, "env")
        script.write_text(cell)
        status = subprocess.call(["/bin/bash", "-c", RUNNER, "bash", script, state])
        # There is none if the cell replaced the shell or its trap.
        if state.exists() and (fields := os.fsdecode(state.read_bytes()).split("\0")[:-1]):
            carry_over(dict(field.split("=", 1) for field in fields))
    if status:
        raise ExitStatus(status)


def carry_over(env: dict[str, str]) -> None:
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update({name: env[name] for name in env.keys() - SHELLS_OWN})
    if os.path.isdir(env.get("PWD", "")):
        os.chdir(env["PWD"])
