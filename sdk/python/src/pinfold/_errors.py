"""The errors that are not generated from problem codes. `pinfold.errors` exports them."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from ._values import FileFailure
from .models import Exec, Problem

_BY_CODE: dict[str, type["APIError"]] = {}


class PinfoldError(Exception):
    """The base of all that the SDK raises, apart from misuse of its arguments and faults of local files."""

    # Set once a retry loop has given up on it, so that one around that does not begin again.
    _is_final = False


class ConfigurationError(PinfoldError):
    """The address, the key or an optional dependency is missing or unusable."""


class TransportError(PinfoldError):
    """The connection failed. The call may have taken effect."""


class Unreachable(TransportError):
    """No connection could be made, so nothing was sent."""


class TimedOut(PinfoldError, TimeoutError):
    """No answer came in time. What was asked for may still go on."""


class UnexpectedReply(PinfoldError):
    """The reply is not one that Pinfold gives."""

    status: int | None = None


class SealError(PinfoldError):
    """The server did not seal the sandbox with this client's key."""


class CommandFailed(PinfoldError):
    """A command that was run with `check=True` did not exit with 0."""

    def __init__(self, result: Exec) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        ended = self.result
        return f"command {ended.id} failed: status {ended.status}, exit code {ended.exit_code}, signal {ended.signal}"


class TransferFailed(PinfoldError):
    """Some files failed, and the others were copied. After `read_many`, `contents` has those."""

    def __init__(self, failures: Sequence[FileFailure], contents: Mapping[str, bytes] | None = None) -> None:
        super().__init__(failures)
        self.failures, self.contents = list(failures), dict(contents or {})

    def __str__(self) -> str:
        first = self.failures[0]
        return f"{len(self.failures)} of the files failed; the first is {first.path!r}: {first.detail!r}"


class APIError(PinfoldError):
    """A problem that Pinfold reported. One whose code is newer than this SDK has no subclass."""

    status: int = 500
    code: str = "internal"
    #: With `InvalidRequest`: the field at fault.
    field: str | None = None
    #: With `NameTaken`: what has the name.
    existing_id: str | None = None
    #: Why the sandbox stopped, where that is the cause.
    stop_reason: str | None = None
    #: With `OutputDiscarded`: where the kept output goes on.
    next_offset: int | None = None
    #: With `BreakerOpen` and `BudgetExceeded`: when the refusal ends by itself, if it does.
    resets_at: datetime | None = None
    retry_after_seconds: float | None = None
    request_id: str | None = None

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail

    def __init_subclass__(cls) -> None:
        if "code" in vars(cls):
            _BY_CODE.setdefault(cls.code, cls)


class TooManyRequests(APIError):
    """Any 429 that outlasted the client's `retry_seconds`."""

    status = 429


def from_code(code: str, detail: str, fallback: type[APIError] = APIError) -> APIError:
    error = _BY_CODE.get(code, fallback)(detail)
    error.code = code
    return error


def from_problem(problem: Problem) -> APIError:
    # A worker says `sandbox_moved` also of a sandbox that it saw stop.
    has_stopped = problem.code == "sandbox_moved" and problem.stop_reason is not None
    fallback = TooManyRequests if problem.status == TooManyRequests.status else APIError
    error = from_code("sandbox_not_running" if has_stopped else problem.code, problem.detail, fallback)
    for name in ("status", "field", "existing_id", "stop_reason", "next_offset", "resets_at"):
        setattr(error, name, getattr(problem, name))
    return error
