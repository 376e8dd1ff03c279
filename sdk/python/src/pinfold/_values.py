"""Plain values that have no schema in the API."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class Output:
    """Text that a command wrote, as lossy UTF-8."""

    stream: Stream
    text: str


@dataclass(frozen=True)
class Gap:
    """The bytes of `stream` from `start` up to `end` are no longer kept."""

    stream: Stream
    start: int
    end: int


@dataclass(frozen=True)
class FileFailure:
    """`path` is the sandbox's. `code` is a problem code, `unsafe_path` or `local_error`."""

    path: str
    code: str
    detail: str


@dataclass
class Transfer:
    """How many regular files were copied, and their size. Pipes, sockets and devices are `skipped`."""

    files: int = 0
    bytes: int = 0
    skipped: list[str] = field(default_factory=list)


class NewEntry(NamedTuple):
    """A file if it has `content`, a link if it has a `target`, and otherwise a directory."""

    path: str
    content: bytes | None = None
    target: str | None = None
    mode: int | None = None


@dataclass(frozen=True)
class Endpoint:
    """An address, and the headers that a connection to it needs. They hold a credential."""

    url: str
    headers: dict[str, str] = field(repr=False)
