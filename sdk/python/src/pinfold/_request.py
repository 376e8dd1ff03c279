"""One call, described apart from where and how often it is sent, and the reading of replies."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, Generic, TypeVar
from urllib.parse import quote

import httpx

from . import errors
from ._errors import from_problem
from ._model import Model
from ._retry import had_no_effect
from .models import Problem

M = TypeVar("M", bound=Model)
# Longer than the two minutes for which a call may wait for a sandbox to wake.
_SILENCE_SECONDS = 150.0
CHUNK_BYTES = 128 << 10


class Page(Model, Generic[M]):
    items: list[M]
    next_cursor: str | None = None


class Upload:
    """The rest of an open file, which can be sent again if the file can seek."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._begun = file, False
        self._start = file.tell() if file.seekable() else None

    def is_whole(self) -> bool:
        return self.can_rewind() or not self._begun

    def can_rewind(self) -> bool:
        return self._start is not None

    def rewind(self) -> None:
        if self._start is not None:
            self._file.seek(self._start)

    def read(self) -> bytes:
        self._begun = True
        return self._file.read(CHUNK_BYTES)


@dataclass(repr=False)
class Request:
    method: str
    path: str
    query: Mapping[str, Any] = field(default_factory=dict)
    body: bytes | Upload | None = None
    headers: dict[str, str] = field(default_factory=dict)
    #: Whether arriving twice does no harm.
    repeatable: bool = True
    #: How long the other side may be silent; `None` for calls that last as long as a command or a transfer.
    timeout: float | None = _SILENCE_SECONDS

    def may_follow(self, error: errors.PinfoldError) -> bool:
        """Whether sending it again can neither lose nor double anything."""
        is_whole = not isinstance(self.body, Upload) or self.body.is_whole()
        return is_whole and (self.repeatable or had_no_effect(error))


def with_json(method: str, path: str, body: Mapping[str, Any], **options: Any) -> Request:
    content = json.dumps(given(body), ensure_ascii=False, separators=(",", ":")).encode()
    return Request(method, path, body=content, headers={"content-type": "application/json"}, **options)


def creation(path: str, body: Mapping[str, Any], idempotency_key: str | None, **options: Any) -> Request:
    """A POST whose idempotency key makes it safe to send again."""
    request = with_json("POST", path, body, **options)
    request.headers["idempotency-key"] = secrets.token_hex(16) if idempotency_key is None else idempotency_key
    return request


def sealed_upgrade() -> Request:
    return Request("GET", "/sealed", headers={"connection": "Upgrade", "upgrade": "pinfold-sealed"})


def given(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def segment(name: str) -> str:
    """`name` as one segment of a path."""
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} is not an id or a name")
    return quote(name, safe="")


def label_filter(labels: Mapping[str, str] | None) -> list[str]:
    return [f"{key}={value}" for key, value in (labels or {}).items()]


def state_filter(state: str | Sequence[str] | None) -> str | None:
    return state if state is None or isinstance(state, str) else ",".join(state)


def octal(mode: int | None) -> str | None:
    return None if mode is None else f"{mode:04o}"


@contextmanager
def decoding() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        raise errors.UnexpectedReply("could not understand the reply") from error


def parse(model: type[M], content: bytes | str) -> M:
    with decoding():
        return model.model_validate_json(content)


@contextmanager
def in_transit(url: str) -> Iterator[None]:
    """The cause is left out, because it holds the request and so the credential."""
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise errors.Unreachable(f"could not connect to {url} ({error}); check that Pinfold runs there") from None
    except httpx.TimeoutException:
        raise errors.TimedOut(f"{url} did not answer in time") from None
    except httpx.RequestError as error:
        raise errors.TransportError(f"lost the connection to {url} ({type(error).__name__})") from None


def refusal(url: str, response: httpx.Response) -> errors.PinfoldError:
    try:
        error = from_problem(parse(Problem, response.content))
    except errors.UnexpectedReply:
        unexpected = errors.UnexpectedReply(f"{url} answered {response.status_code} without a problem body")
        unexpected.status = response.status_code
        return unexpected
    retry_after = response.headers.get("retry-after", "")
    error.retry_after_seconds = float(retry_after) if retry_after.isdecimal() else None
    error.request_id = response.headers.get("x-request-id")
    return error
