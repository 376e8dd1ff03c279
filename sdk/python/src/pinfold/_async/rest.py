"""A sandbox's agent, reached through the data routes."""

import json
from base64 import b64decode, b64encode
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing

from .. import models, params
from .._events import EventReader
from .._request import Page, Request, Upload, creation, decoding, given, label_filter, octal, segment, with_json
from .._retry import Backoff
from .._values import FileFailure, Gap, NewEntry, Output, Stream
from ..errors import TransportError
from . import runtime
from .route import AsyncRoute
from .server import body_of


class AsyncRestGuest:
    def __init__(self, route: AsyncRoute) -> None:
        self._route = route

    async def start(self, request: params.StartExec, idempotency_key: str | None) -> models.Exec:
        return await self._route.fetch(creation("/execs", request, idempotency_key, timeout=None), models.Exec)

    async def get(self, id: str, wait: bool) -> models.Exec:
        request = Request("GET", f"/execs/{segment(id)}", {"wait": wait}, timeout=None)
        return await self._route.fetch(request, models.Exec)

    def execs(self, status: str | None, labels: Mapping[str, str] | None) -> AsyncIterator[models.Exec]:
        return self._route.items("/execs", {"status": status, "label": label_filter(labels)}, Page[models.Exec])

    async def events(self, id: str) -> AsyncGenerator[Output | Gap, None]:
        backoff, reader = Backoff(self._route.settings.retry_seconds), EventReader(None)
        while True:
            reader = EventReader(reader.last_id)
            headers = given({"last-event-id": reader.last_id})
            request = Request("GET", f"/execs/{segment(id)}/events", headers=headers, timeout=None)
            response = await self._route.send(request, stream=True)
            try:
                async with aclosing(body_of(response)) as chunks:
                    async for chunk in chunks:
                        for event in reader.feed(chunk):
                            if isinstance(event, models.Exec):
                                return
                            backoff.reset()
                            yield event
                raise TransportError("the events ended before the command did")
            except TransportError as error:
                await runtime.sleep(backoff.delay(error))

    def output(self, id: str, stream: Stream, offset: int, follow: bool) -> AsyncGenerator[bytes, None]:
        return self._route.resumable(f"/execs/{segment(id)}/{segment(stream)}", offset, follow)

    async def input(self, id: str, data: bytes, eof: bool) -> None:
        path = f"/execs/{segment(id)}/stdin"
        await self._route.send(Request("POST", path, {"eof": eof}, data, repeatable=False, timeout=None))

    async def cancel(self, id: str) -> models.Exec:
        return await self._route.fetch(Request("POST", f"/execs/{segment(id)}/cancel"), models.Exec)

    async def read(self, path: str, user: str | None) -> AsyncGenerator[bytes, None]:
        request = Request("GET", "/files", {"path": path, "user": user}, timeout=None)
        async with aclosing(body_of(await self._route.send(request, stream=True))) as chunks:
            async for chunk in chunks:
                yield chunk

    async def write(self, path: str, content: Upload, mode: int | None, user: str | None) -> models.FileEntry:
        query = {"path": path, "mode": octal(mode), "user": user}
        return await self._route.fetch(Request("PUT", "/files", query, content, timeout=None), models.FileEntry)

    async def stat(self, path: str, user: str | None) -> models.FileEntry:
        return await self._route.fetch(Request("GET", "/files/stat", {"path": path, "user": user}), models.FileEntry)

    def entries(self, path: str, user: str | None) -> AsyncIterator[models.FileEntry]:
        return self._route.items("/files/list", {"path": path, "user": user}, Page[models.FileEntry])

    def find(self, path: str, pattern: str, user: str | None) -> AsyncIterator[models.FileEntry]:
        query = {"path": path, "pattern": pattern, "user": user}
        return self._route.items("/files/find", query, Page[models.FileEntry])

    def search(
        self, path: str, pattern: str, literal: bool, ignore_case: bool, glob: str | None, user: str | None
    ) -> AsyncIterator[models.SearchMatch]:
        query = {"path": path, "pattern": pattern, "literal": literal, "ignore_case": ignore_case, "glob": glob}
        return self._route.items("/files/search", {**query, "user": user}, Page[models.SearchMatch])

    async def remove(self, path: str, recursive: bool, user: str | None) -> None:
        query = {"path": path, "recursive": recursive, "user": user}
        await self._route.send(Request("DELETE", "/files", query, timeout=None))

    async def mkdir(self, path: str, mode: int | None, user: str | None) -> models.FileEntry:
        body = {"path": path, "mode": octal(mode), "user": user}
        return await self._route.fetch(with_json("POST", "/files/mkdir", body), models.FileEntry)

    async def move(self, source: str, destination: str, overwrite: bool, user: str | None) -> models.FileEntry:
        body = {"from": source, "to": destination, "overwrite": overwrite, "user": user}
        request = with_json("POST", "/files/move", body, repeatable=False, timeout=None)
        return await self._route.fetch(request, models.FileEntry)

    async def symlink(self, path: str, target: str, user: str | None) -> models.FileEntry:
        body = {"path": path, "target": target, "user": user}
        return await self._route.fetch(with_json("POST", "/files/symlink", body, repeatable=False), models.FileEntry)

    async def write_batch(self, entries: Sequence[NewEntry], user: str | None) -> list[FileFailure]:
        body = {"entries": [_as_json(entry) for entry in entries], "user": user}
        written = await self._route.fetch(with_json("POST", "/files/write-batch", body), models.WrittenBatch)
        return [FileFailure(failure.path, failure.code, failure.detail) for failure in written.failures]

    async def plan(self, paths: Sequence[str], cursor: str | None, user: str | None) -> models.FilePlan:
        body = {"paths": paths, "cursor": cursor, "user": user}
        return await self._route.fetch(with_json("POST", "/files/plan", body), models.FilePlan)

    async def read_batch(self, paths: Sequence[str], user: str | None) -> dict[int, bytes | FileFailure]:
        response = await self._route.send(with_json("POST", "/files/read-batch", {"paths": paths, "user": user}))
        with decoding():
            reply = json.loads(response.content)
            files = (item for item in reply["items"] if item.get("content_base64") is not None)
            return {
                **{item["index"]: b64decode(item["content_base64"]) for item in files},
                **{
                    item["index"]: FileFailure(item["path"], item["code"], item["detail"]) for item in reply["failures"]
                },
            }

    async def close(self) -> None:
        """The connections are the client's."""


def _as_json(entry: NewEntry) -> dict[str, str | None]:
    if entry.content is not None:
        return {"path": entry.path, "content_base64": b64encode(entry.content).decode(), "mode": octal(entry.mode)}
    if entry.target is not None:
        return {"path": entry.path, "type": "symlink", "target": entry.target}
    return {"path": entry.path, "type": "directory", "mode": octal(entry.mode)}
