"""Brings a kernel up to date with its sandbox, which may be a clone of the one that it started in."""

import importlib
import os
import random
import site
import socket
import sys

AGENT = "\0pinfold-sandbox"
AGENT_SECONDS = 5


class Surroundings:
    def __init__(self) -> None:
        self._id: str | None = None
        self._applied: dict[str, str] = {}
        self._hidden: dict[str, str | None] = {}
        self._packages_changed: int | None = None

    def enter(self, env: dict[str, str]) -> None:
        """`env` holds until `leave`."""
        # An interrupt may have cut the last one short.
        self.leave()
        if answer := ask_agent():
            id, variables = answer
            if id != self._id:
                reseed()
                self._id = id
            self._apply(variables)
        self._find_packages()
        self._hidden = {name: os.environ.get(name) for name in env}
        os.environ.update(env)

    def leave(self) -> None:
        for name, value in self._hidden.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        self._hidden = {}

    def _apply(self, variables: dict[str, str]) -> None:
        """Only the differences, so that what a cell has set stays."""
        for name in self._applied.keys() - variables.keys():
            os.environ.pop(name, None)
        os.environ.update(variables.items() - self._applied.items())
        self._applied = variables

    def _find_packages(self) -> None:
        """Python reads the user's packages' `.pth` files only when it starts."""
        folder = site.getusersitepackages()
        try:
            changed = os.stat(folder).st_mtime_ns
        except OSError:
            return
        if self._packages_changed not in (None, changed):
            site.addsitedir(folder)
            importlib.invalidate_caches()
        self._packages_changed = changed


def ask_agent() -> tuple[str, dict[str, str]] | None:
    """The sandbox's id and variables."""
    try:
        with socket.socket(socket.AF_UNIX) as agent:
            agent.settimeout(AGENT_SECONDS)
            agent.connect(AGENT)
            answer = b"".join(iter(lambda: agent.recv(1 << 16), b""))
    except OSError:
        return None
    id, *fields = os.fsdecode(answer).split("\0")
    pairs = (field.partition("=") for field in fields)
    return (id, {name: value for name, equals, value in pairs if name and equals}) if id else None


def reseed() -> None:
    random.seed(os.urandom(32))
    if seed := getattr(sys.modules.get("numpy.random"), "seed", None):
        seed(list(memoryview(os.urandom(32)).cast("I")))
    if seed := getattr(sys.modules.get("torch"), "manual_seed", None):
        seed(int.from_bytes(os.urandom(8)))
