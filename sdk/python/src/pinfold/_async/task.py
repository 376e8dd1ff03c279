"""Lists of commands that Pinfold runs through crashes."""

import codecs
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing

from typing_extensions import Self, Unpack

from .. import models, params
from .._request import Page, Request, creation, label_filter, segment, state_filter
from ..errors import TimedOut
from . import runtime
from .artifacts import AsyncArtifacts
from .client import AsyncClient, server_of
from .server import AsyncServer

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.05, 2.0


class AsyncTask:
    """`info` is the record as it was last seen."""

    def __init__(self, server: AsyncServer, info: models.TaskSummary) -> None:
        self._server, self._path = server, f"/v1/tasks/{segment(info.id)}"
        self.id, self.info = info.id, info
        self.artifacts = AsyncArtifacts(server, self._path)

    @classmethod
    async def create(
        cls,
        *,
        idempotency_key: str | None = None,
        client: AsyncClient | None = None,
        **request: Unpack[params.CreateTask],
    ) -> Self:
        """Queues a task. The arguments are the fields of `POST /v1/tasks`."""
        server = await server_of(client)
        return cls(server, await server.fetch(creation("/v1/tasks", request, idempotency_key), models.Task))

    @classmethod
    async def get(cls, id: str, *, client: AsyncClient | None = None) -> Self:
        server = await server_of(client)
        return cls(server, await server.fetch(Request("GET", f"/v1/tasks/{segment(id)}"), models.Task))

    @classmethod
    async def list(
        cls,
        *,
        state: str | Sequence[str] | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        trigger_id: str | None = None,
        client: AsyncClient | None = None,
    ) -> AsyncIterator[Self]:
        """Newest first. Their `info` has no steps until `refresh`."""
        server = await server_of(client)
        query = {"state": state_filter(state), "name": name, "label": label_filter(labels), "trigger_id": trigger_id}
        async for info in server.items("/v1/tasks", query, Page[models.TaskSummary]):
            yield cls(server, info)

    async def refresh(self) -> models.Task:
        """The task now, with its steps."""
        self.info = task = await self._server.fetch(Request("GET", self._path), models.Task)
        return task

    async def wait(self, *, timeout_seconds: float | None = None) -> models.Task:
        """The task once it has ended, in whichever way. `TimedOut` leaves it running."""
        deadline = time.monotonic() + (float("inf") if timeout_seconds is None else timeout_seconds)
        delay = _FIRST_POLL_SECONDS
        while (task := await self.refresh()).ended_at is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimedOut(f"task {self.id} is still {task.state}")
            await runtime.sleep(min(delay, left))
            delay = min(delay * 1.5, _LONGEST_POLL_SECONDS)
        return task

    async def logs(self, *, follow: bool = True, offset: int = 0) -> AsyncGenerator[str, None]:
        """The log in pieces, from the byte at `offset`. With `follow`, until the task has ended."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async with aclosing(self._server.resumable(f"{self._path}/logs", offset, follow)) as chunks:
            async for chunk in chunks:
                if text := decoder.decode(chunk):
                    yield text

    async def cancel(self) -> models.Task:
        """Cancels the task and waits for its end. One that has ended keeps its state."""
        await self._server.send(Request("POST", f"{self._path}/cancel"))
        return await self.wait()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"
