"""The methods of a sandbox that run commands."""

import secrets
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Literal, cast

from typing_extensions import TypedDict, Unpack

from .. import models, params
from .._request import given
from ..errors import PinfoldError, StdinClosed
from .command import AsyncCommand, checked
from .guest import AsyncGuest

# Even with every character escaped, this much fits in the request that starts the command.
_INLINE_INPUT = 512 << 10


class CommandOptions(TypedDict, total=False):
    #: Relative to the workdir.
    cwd: str | None
    env: dict[str, str] | None
    user: str | None
    #: Without it, the command may run as long as the sandbox.
    timeout_seconds: float | None
    labels: dict[str, str] | None
    pty: bool | params.TerminalSize | None
    #: Commands that share it start from the same environment, and what they export reaches later groups.
    task_group_id: str | None


class AsyncRunner:
    _guest: AsyncGuest

    async def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | None = None,
        check: bool = False,
        idempotency_key: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> models.Exec:
        """Runs a string with the shell, or a list without one, and waits for it. It runs once, whatever is retried.

        With `check`, anything but exit code 0 raises `CommandFailed`.
        """
        if not _is_inline(stdin):
            started = await self.start(command, stdin=stdin, idempotency_key=idempotency_key, **options)
            return await started.wait(check=check)
        return checked(await self._guest.start(_request(command, stdin, options), idempotency_key), check)

    async def start(
        self,
        command: str | Sequence[str],
        *,
        stdin: str | bytes | Literal[True] | None = None,
        idempotency_key: str | None = None,
        **options: Unpack[CommandOptions],
    ) -> AsyncCommand:
        """Starts a command in the background. `stdin=True` keeps its input open for `write`."""
        # Other input is written after the start, so a repeat would send it twice.
        if idempotency_key is not None and stdin is not True and not _is_inline(stdin):
            raise ValueError("with `idempotency_key`, `stdin` must be text of at most 512 KiB")
        request = _request(command, stdin, options)
        request["background"] = True
        started = self.command((await self._guest.start(request, idempotency_key)).id)
        if isinstance(stdin, str | bytes) and not _is_inline(stdin):
            try:
                await started.write(stdin, eof=True)
            except StdinClosed:
                pass
            except BaseException:
                # It would wait for the rest of its input for ever.
                with suppress(PinfoldError):
                    await started.cancel()
                raise
        return started

    async def run_group(
        self, commands: Iterable[str | Sequence[str]], *, check: bool = False, **options: Unpack[CommandOptions]
    ) -> list[models.Exec]:
        """Runs commands in parallel as one task group, and gives their results in the order given.

        All start from the same environment. What they export or unset reaches the next group in that order too,
        whichever finishes last.
        """
        if isinstance(commands, str):
            raise TypeError("`commands` is a list of commands; `run` takes one")
        if options.get("task_group_id") is None:
            options["task_group_id"] = secrets.token_hex(16)
        # Each start is answered before the next is sent, which is what fixes the order.
        started = [await self.start(command, **options) for command in commands]
        results = [await command.wait() for command in started]
        return [checked(result, check) for result in results]

    def command(self, id: str) -> AsyncCommand:
        """A handle on a command that was started earlier, by any client."""
        return AsyncCommand(self._guest, id)

    def commands(
        self, *, status: str | None = None, labels: Mapping[str, str] | None = None
    ) -> AsyncIterator[models.Exec]:
        """The commands that the sandbox remembers, newest first."""
        return self._guest.execs(status, labels)


def _is_inline(stdin: str | bytes | bool | None) -> bool:
    return stdin is None or (isinstance(stdin, str) and len(stdin) <= _INLINE_INPUT)


def _request(
    command: str | Sequence[str], stdin: str | bytes | bool | None, options: CommandOptions
) -> params.StartExec:
    if unknown := options.keys() - CommandOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    request = cast(params.StartExec, given(options))
    if isinstance(command, str):
        request["command"] = command
    else:
        request["argv"] = list(command)
    if stdin is not None:
        request["stdin"] = stdin if isinstance(stdin, str) and _is_inline(stdin) else stdin is not False
    return request
