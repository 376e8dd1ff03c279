"""Data calls: sent straight to the sandbox's worker where that works, and relayed by the server where not."""

import time
from contextlib import suppress
from datetime import datetime

import httpx

from .. import errors, models
from .._request import Request, Upload, parse, segment
from .._retry import Backoff, had_no_effect, is_throttled, is_transient
from .._settings import is_credential, worker_url
from . import runtime
from .server import AsyncCaller, AsyncServer

# How long the relay is used before the worker is tried again.
_DETOUR_SECONDS = 60.0
_REFRESH_BEFORE_EXPIRY_SECONDS = 60.0
_REFRESH_TIMEOUT_SECONDS = 5.0


class AsyncRoute(AsyncCaller):
    """The data routes of one sandbox. Paths are relative to `/v1/sandboxes/{id}`."""

    def __init__(self, server: AsyncServer, sandbox: models.Sandbox) -> None:
        self.settings, self._server = server.settings, server
        self._prefix = f"/v1/sandboxes/{segment(sandbox.id)}"
        # The sandbox pauses when idle, and only the relay wakes it.
        self._may_sleep = sandbox.idle_pause_seconds is not None
        self._worker: tuple[str, str] | None = None
        self._refresh_at = self._detour_until = 0.0
        self.follow(sandbox)

    def follow(self, sandbox: models.Sandbox) -> None:
        """Takes the way to the worker from a fresh record."""
        if sandbox.data_url and sandbox.token and sandbox.token_expires_at:
            self._adopt(sandbox.data_url, sandbox.token, sandbox.token_expires_at)
        self._detour_until = 0.0 if sandbox.state == "running" else time.monotonic() + _DETOUR_SECONDS

    async def send(self, request: Request, *, stream: bool = False) -> httpx.Response:
        backoff, was_unresponsive = Backoff(self.settings.retry_seconds), False

        def is_passing(error: errors.PinfoldError) -> bool:
            # A worker that shuts down answers so once. Twice in a row, it is the sandbox that is stuck.
            nonlocal was_unresponsive
            before, was_unresponsive = was_unresponsive, isinstance(error, errors.SandboxUnresponsive)
            return is_transient(error) or (was_unresponsive and not before)

        # A worker's refusal would use up an upload that cannot be sent twice.
        must_relay = self._may_sleep and isinstance(request.body, Upload) and not request.body.can_rewind()
        while True:
            if not must_relay and (worker := await self._direct()):
                try:
                    return await self._server.attempt(self._prefix, request, stream=stream, worker=worker)
                except errors.PinfoldError as error:
                    if is_throttled(error) and request.may_follow(error):
                        await runtime.sleep(backoff.delay(error))
                        continue
                    if not (is_passing(error) or had_no_effect(error) or isinstance(error, errors.UnexpectedReply)):
                        raise
                    # A token that is refused needs only to be replaced.
                    is_refused = isinstance(error, errors.Unauthenticated)
                    self._refresh_at = 0.0
                    self._detour_until = 0.0 if is_refused else time.monotonic() + _DETOUR_SECONDS
                    if not request.may_follow(error):
                        raise
                if not request.repeatable:
                    await self._wait_for_worker()
            try:
                return await self._server.attempt(self._prefix, request, stream=stream)
            except errors.PinfoldError as error:
                if not (is_passing(error) or is_throttled(error)) or not request.may_follow(error):
                    raise
                await runtime.sleep(backoff.delay(error))
                if not is_throttled(error):
                    # The worker may be back before the server is.
                    self._detour_until = 0.0

    async def _wait_for_worker(self) -> None:
        """Sits out a worker's restart with a harmless call, so that a call that has one chance does not waste it."""
        await self._server.send(Request("GET", f"{self._prefix}/execs", {"limit": 1}))

    async def _direct(self) -> tuple[str, str] | None:
        if time.monotonic() < self._detour_until:
            return None
        if time.time() >= self._refresh_at:
            # Without a new token the old one is tried: a sandbox works while the control plane is down.
            self._refresh_at = time.time() + _REFRESH_TIMEOUT_SECONDS * 2
            with suppress(errors.PinfoldError):
                reply = await self._server.attempt(
                    self._prefix, Request("POST", "/token", timeout=_REFRESH_TIMEOUT_SECONDS)
                )
                fresh = parse(models.SandboxToken, reply.content)
                self._adopt(fresh.data_url, fresh.token, fresh.token_expires_at)
        return self._worker

    def _adopt(self, data_url: str, token: str, expires_at: datetime) -> None:
        """An address or a token that cannot be used leaves the relay."""
        url = worker_url(data_url, self.settings.url)
        self._worker = (url, token) if url and is_credential(token) else None
        self._refresh_at = expires_at.timestamp() - _REFRESH_BEFORE_EXPIRY_SECONDS
