"""Sandboxes and their lifecycle."""

import builtins
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from typing_extensions import Self, Unpack

from .. import errors, models, params
from .._request import Page, Request, creation, label_filter, segment, state_filter, with_json
from .._values import Endpoint
from . import runtime
from .artifacts import AsyncSandboxArtifacts
from .client import AsyncClient, server_of
from .contexts import AsyncContexts
from .files import AsyncFiles
from .guest import AsyncGuest
from .rest import AsyncRestGuest
from .route import AsyncRoute
from .runner import AsyncRunner
from .server import AsyncServer
from .snapshot import AsyncSnapshot

if TYPE_CHECKING:
    from .._sealed.key import ClientKey

_POLL_SECONDS = 0.25
_CDP_PORT = 9222
_LIVE_STATES = "starting,running,pausing,paused,resuming"


class AsyncSandbox(AsyncRunner):
    """A Linux computer. `info` is its record as it was last seen.

    Leaving a `with` block releases a sandbox that came from `create` or `fork`, and leaves any other running.
    """

    def __init__(self, server: AsyncServer, info: models.Sandbox, *, owned: bool = False) -> None:
        self._server, self._path, self._owned = server, f"/v1/sandboxes/{segment(info.id)}", owned
        self._route = AsyncRoute(server, info)
        self.id, self.info = info.id, info
        self.artifacts = AsyncSandboxArtifacts(server, self._path)
        self.contexts = AsyncContexts(self._route)
        self._guest: AsyncGuest = AsyncRestGuest(self._route)

    @classmethod
    async def create(
        cls,
        *,
        sealed: bool = False,
        idempotency_key: str | None = None,
        client: AsyncClient | None = None,
        **request: Unpack[params.CreateSandbox],
    ) -> Self:
        """Returns once the sandbox can run a command. The other arguments are the fields of `POST /v1/sandboxes`.

        With `sealed`, only this handle can ever run a command or reach a file in it.
        """
        key = _new_key() if sealed else None
        if key:
            if request.get("client_public_key"):
                raise TypeError("`sealed=True` makes its own key; leave out `client_public_key`")
            request["client_public_key"] = key.public_pem
        server = await server_of(client)
        info = await server.fetch(creation("/v1/sandboxes", request, idempotency_key), models.Sandbox)
        sandbox = cls(server, info, owned=True)
        try:
            await sandbox._wait_while("starting")
            if key:
                from .channel import AsyncSealedChannel
                from .sealed import AsyncSealedGuest

                sandbox._guest = AsyncSealedGuest(AsyncSealedChannel(sandbox._route, sandbox.info, key))
        except BaseException:
            with suppress(errors.PinfoldError):
                await sandbox.release()
            raise
        return sandbox

    @classmethod
    async def connect(cls, id_or_name: str, *, client: AsyncClient | None = None) -> Self:
        """The sandbox with this id, else the one that has this name, else the last that had it."""
        server = await server_of(client)
        if re.fullmatch("sbx[a-z0-9]{26}", id_or_name):
            with suppress(errors.NotFound):
                return cls(server, await server.fetch(Request("GET", f"/v1/sandboxes/{id_or_name}"), models.Sandbox))
        for state in (_LIVE_STATES, None):
            request = Request("GET", "/v1/sandboxes", {"name": id_or_name, "state": state, "limit": 1})
            for info in (await server.fetch(request, Page[models.Sandbox])).items:
                return cls(server, info)
        raise errors.NotFound(f"there is no sandbox with the id or name {id_or_name!r}")

    @classmethod
    async def list(
        cls,
        *,
        state: str | Sequence[str] | None = _LIVE_STATES,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        task_id: str | None = None,
        forked_from: str | None = None,
        client: AsyncClient | None = None,
    ) -> AsyncIterator[Self]:
        """Newest first. By default those that have not begun to stop; `state=None` gives all."""
        server = await server_of(client)
        query = {
            "state": state_filter(state),
            "name": name,
            "label": label_filter(labels),
            "task_id": task_id,
            "forked_from": forked_from,
        }
        async for info in server.items("/v1/sandboxes", query, Page[models.Sandbox]):
            yield cls(server, info)

    @property
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._guest, self._server.settings.retry_seconds)

    async def refresh(self) -> models.Sandbox:
        return await self._renew(Request("GET", self._path))

    async def update(self, **changes: Unpack[params.UpdateSandbox]) -> models.Sandbox:
        """Replaces the labels, policy or budget. Every update, even an empty one, starts the TTL again."""
        return await self._renew(with_json("PATCH", self._path, changes))

    async def pause(self) -> models.Sandbox:
        """Saves memory, processes and files, and frees the quota until `resume`."""
        await self._renew(Request("POST", f"{self._path}/pause"))
        if (await self._wait_while("pausing")).state == "running":
            raise errors.SnapshotFailed(self.info.last_error or f"sandbox {self.id} is still running")
        return self.info

    async def resume(self) -> models.Sandbox:
        await self._renew(Request("POST", f"{self._path}/resume"))
        if (await self._wait_while("pausing", "resuming")).state == "paused":
            raise errors.StartFailed(self.info.last_error or f"sandbox {self.id} is still paused")
        return self.info

    async def snapshot(
        self, *, idempotency_key: str | None = None, **request: Unpack[params.CreateSnapshot]
    ) -> AsyncSnapshot:
        """Saves the sandbox, which keeps running."""
        info = await self._server.fetch(creation(f"{self._path}/snapshots", request, idempotency_key), models.Snapshot)
        snapshot = AsyncSnapshot(self._server, info)
        while snapshot.info.state == "capturing":
            await runtime.sleep(_POLL_SECONDS)
            await snapshot.refresh()
        if snapshot.info.state == "failed":
            raise errors.SnapshotFailed(snapshot.info.failure_detail or f"snapshot {snapshot.id} failed")
        return snapshot

    async def fork(
        self, *, idempotency_key: str | None = None, **request: Unpack[params.ForkSandbox]
    ) -> builtins.list[Self]:
        """Starts `count` copies, with this sandbox's memory, processes and files. Either all start or none does."""
        reply = await self._server.fetch(creation(f"{self._path}/fork", request, idempotency_key), models.Forks)
        forks = [type(self)(self._server, info, owned=True) for info in reply.items]
        for fork in forks:
            await fork._wait_while("starting")
        return forks

    async def preview(self, port: int, *, path: str | None = None, ttl_seconds: float | None = None) -> models.Preview:
        """An expiring link to a server inside the sandbox."""
        body = {"port": port, "path": path, "ttl_seconds": ttl_seconds}
        return await self._server.fetch(with_json("POST", f"{self._path}/previews", body), models.Preview)

    async def run_code(
        self,
        code: str,
        *,
        context_id: str | None = None,
        env: dict[str, str] | None = None,
        timeout_seconds: float | None = None,
    ) -> models.CodeRun:
        """Runs a cell in a `code-interpreter` sandbox. What it raises is the result's `error`.

        It is interrupted after `timeout_seconds`, 300 by default. A cell that may have arrived is not sent again.
        """
        body = {"code": code, "context_id": context_id, "env": env, "timeout_seconds": timeout_seconds}
        return await self._route.fetch(with_json("POST", "/code", body, repeatable=False, timeout=None), models.CodeRun)

    def cdp(self) -> Endpoint:
        """Where Playwright's `connect_over_cdp` finds the Chromium of a `browser` sandbox."""
        settings = self._server.settings
        url = f"ws{settings.url.removeprefix('http')}{self._path}/ports/{_CDP_PORT}/"
        return Endpoint(url, {"Authorization": f"Bearer {settings.api_key}"})

    async def release(self) -> None:
        """Stops the sandbox for good. It may be repeated, and the record and artifacts stay readable."""
        try:
            await runtime.shielded(lambda: self._server.send(Request("DELETE", self._path)))
        finally:
            await self._guest.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owned:
            await self.release()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    async def _renew(self, request: Request) -> models.Sandbox:
        self.info = await self._server.fetch(request, models.Sandbox)
        self._route.follow(self.info)
        return self.info

    async def _wait_while(self, *states: str) -> models.Sandbox:
        """Work that takes over a minute is answered before it is done."""
        while self.info.state in states:
            await runtime.sleep(_POLL_SECONDS)
            await self.refresh()
        if self.info.state in ("stopping", "stopped"):
            why = self.info.stop_detail or self.info.stop_reason
            error = errors.SandboxNotRunning(f"sandbox {self.id} has stopped: {why}")
            error.stop_reason = self.info.stop_reason
            raise error
        return self.info


def _new_key() -> "ClientKey":
    """Imports all that a seal needs before there is a sandbox to release."""
    try:
        from .._sealed import key, messages  # noqa: F401
    except ImportError as error:
        raise errors.ConfigurationError("sealed sandboxes need the package's `sealed` extra") from error
    return key.ClientKey()
