"""A sealed sandbox's agent."""

import codecs
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from .. import models, params
from .._proto import files_pb2 as files
from .._proto import processes_pb2 as processes
from .._proto.guest_pb2 import Empty
from .._request import Upload, decoding
from .._sealed import messages
from .._values import FileFailure, Gap, NewEntry, Output, Stream
from ..errors import OutputDiscarded, TransportError
from . import runtime
from .channel import AsyncSealedChannel
from .server import chunks_of

_PAGE_ITEMS = 1000
_INPUT_BYTES = 1 << 20


class AsyncSealedGuest:
    def __init__(self, channel: AsyncSealedChannel) -> None:
        self._channel = channel

    async def start(self, request: params.StartExec, idempotency_key: str | None) -> models.Exec:
        return await self._exec("Start", messages.start_request(request, idempotency_key))

    async def get(self, id: str, wait: bool) -> models.Exec:
        return await self._exec("Get", processes.GetRequest(id=id, wait=wait))

    async def execs(self, status: str | None, labels: Mapping[str, str] | None) -> AsyncIterator[models.Exec]:
        if status is not None and status not in messages.STATUSES:
            return
        request = processes.ListRequest(labels=labels, status=status and f"STATUS_{status.upper()}")
        async for page in self._pages("Processes/List", request, processes.ListReply):
            for item in page.execs:
                yield messages.execution(item)

    async def events(self, id: str) -> AsyncGenerator[Output | Gap, None]:
        decoders = {name: codecs.getincrementaldecoder("utf-8")("replace") for name in messages.STREAMS}
        async with aclosing(self._watch(id, {"stdout": 0, "stderr": 0}, "FOLLOW_PATIENT")) as events:
            async for event in events:
                if isinstance(event, Gap):
                    decoders[event.stream].reset()
                    yield event
                elif text := decoders[event[0]].decode(event[1]):
                    yield Output(event[0], text)
        for name, decoder in decoders.items():
            if text := decoder.decode(b"", final=True):
                yield Output(name, text)

    async def output(self, id: str, stream: Stream, offset: int, follow: bool) -> AsyncGenerator[bytes, None]:
        async with aclosing(
            self._watch(id, {stream: offset}, "FOLLOW_LOSSLESS" if follow else "FOLLOW_NONE")
        ) as events:
            async for event in events:
                if isinstance(event, Gap):
                    error = OutputDiscarded(f"bytes {event.start} to {event.end} of {stream} are no longer kept")
                    error.next_offset = event.end
                    raise error
                yield event[1]

    async def input(self, id: str, data: bytes, eof: bool) -> None:
        for start in range(0, len(data) or 1, _INPUT_BYTES):
            end = start + _INPUT_BYTES
            request = processes.InputRequest(id=id, data=data[start:end], eof=eof and end >= len(data))
            await self._channel.call("Processes/Input", request, Empty, repeatable=False)

    async def cancel(self, id: str) -> models.Exec:
        return await self._exec("Cancel", processes.CancelRequest(id=id))

    async def read(self, path: str, user: str | None) -> AsyncGenerator[bytes, None]:
        await self._channel.wait_for_agent()
        async with aclosing(self._channel.stream("Files/Read", _at(path, user), files.Chunk)) as chunks:
            async for chunk in chunks:
                yield chunk.data

    async def write(self, path: str, content: Upload, mode: int | None, user: str | None) -> models.FileEntry:
        local_errors: list[Exception] = []

        async def requests() -> AsyncIterator[files.Upload]:
            yield files.Upload(location=_at(path, user), mode=mode)
            try:
                async for chunk in chunks_of(content):
                    yield files.Upload(data=chunk)
            except Exception as error:  # noqa: BLE001
                # gRPC would only log it. Without `complete`, the agent discards the upload.
                local_errors.append(error)
            else:
                yield files.Upload(complete=True)

        if not content.can_rewind():
            await self._channel.wait_for_agent()
        try:
            written = await self._channel.upload(
                "Files/Write", requests, files.Entry, lambda: content.is_whole() and not local_errors
            )
        finally:
            if local_errors:
                raise local_errors[0] from None
        return messages.entry(written)

    async def stat(self, path: str, user: str | None) -> models.FileEntry:
        return await self._entry("Stat", _at(path, user))

    def entries(self, path: str, user: str | None) -> AsyncIterator[models.FileEntry]:
        return self._entries("Files/List", files.ListDirectoryRequest(location=_at(path, user)))

    def find(self, path: str, pattern: str, user: str | None) -> AsyncIterator[models.FileEntry]:
        return self._entries("Files/Find", files.FindRequest(location=_at(path, user), glob=pattern))

    async def search(
        self, path: str, pattern: str, literal: bool, ignore_case: bool, glob: str | None, user: str | None
    ) -> AsyncIterator[models.SearchMatch]:
        request = files.SearchRequest(
            location=_at(path, user), pattern=pattern, literal=literal, ignore_case=ignore_case, glob=glob
        )
        async for page in self._pages("Files/Search", request, files.SearchReply):
            for match in page.matches:
                yield models.SearchMatch(path=match.path, line=match.line, text=match.text)

    async def remove(self, path: str, recursive: bool, user: str | None) -> None:
        request = files.RemoveRequest(location=_at(path, user), recursive=recursive)
        await self._channel.call("Files/Remove", request, Empty)

    async def mkdir(self, path: str, mode: int | None, user: str | None) -> models.FileEntry:
        return await self._entry("MakeDirectory", files.MakeDirectoryRequest(location=_at(path, user), mode=mode))

    async def move(self, source: str, destination: str, overwrite: bool, user: str | None) -> models.FileEntry:
        request = files.MoveRequest(location=_at(source, user), destination=destination, overwrite=overwrite)
        return await self._entry("Move", request, repeatable=False)

    async def symlink(self, path: str, target: str, user: str | None) -> models.FileEntry:
        request = files.SymlinkRequest(location=_at(path, user), target=target)
        return await self._entry("Symlink", request, repeatable=False)

    async def write_batch(self, entries: Sequence[NewEntry], user: str | None) -> list[FileFailure]:
        request = files.WriteBatchRequest(user=user, entries=map(messages.new_entry, entries))
        reply = await self._channel.call("Files/WriteBatch", request, files.WriteBatchReply)
        return list(_failures(reply.failures, [entry.path for entry in entries]).values())

    async def plan(self, paths: Sequence[str], cursor: str | None, user: str | None) -> models.FilePlan:
        request = files.PlanRequest(user=user, paths=paths, cursor=None if cursor is None else bytes.fromhex(cursor))
        reply = await self._channel.call("Files/Plan", request, files.PlanReply)
        with decoding():
            return messages.plan(reply, paths)

    async def read_batch(self, paths: Sequence[str], user: str | None) -> dict[int, bytes | FileFailure]:
        request = files.ReadBatchRequest(user=user, paths=paths)
        reply = await self._channel.call("Files/ReadBatch", request, files.ReadBatchReply)
        contents = {file.index: file.content for file in reply.files if file.HasField("content")}
        return {**contents, **_failures(reply.failures, paths)}

    async def close(self) -> None:
        await self._channel.close()

    async def _exec(self, method: str, request: Any) -> models.Exec:
        reply = await self._channel.call(f"Processes/{method}", request, processes.Exec)
        with decoding():
            return messages.execution(reply)

    async def _entry(self, method: str, request: Any, repeatable: bool = True) -> models.FileEntry:
        return messages.entry(await self._channel.call(f"Files/{method}", request, files.Entry, repeatable=repeatable))

    async def _entries(self, method: str, request: Any) -> AsyncIterator[models.FileEntry]:
        async for page in self._pages(method, request, files.Entries):
            for item in page.entries:
                yield messages.entry(item)

    async def _pages(self, method: str, request: Any, reply: Any) -> AsyncIterator[Any]:
        request.limit = _PAGE_ITEMS
        while True:
            page = await self._channel.call(method, request, reply)
            yield page
            if not page.HasField("next_cursor"):
                return
            request.cursor = page.next_cursor

    async def _watch(
        self, id: str, offsets: dict[Stream, int], follow: str
    ) -> AsyncGenerator[tuple[Stream, bytes] | Gap, None]:
        """Goes on from the same offsets whenever the connection drops."""
        backoff = self._channel.backoff()
        while True:
            request = processes.WatchRequest(
                id=id, stdout_offset=offsets.get("stdout"), stderr_offset=offsets.get("stderr"), follow=follow
            )
            try:
                async with aclosing(self._channel.stream("Processes/Watch", request, processes.Event)) as events:
                    async for event in events:
                        if event.HasField("output"):
                            stream = messages.STREAMS[bool(event.output.stream)]
                            offsets[stream] = event.output.offset + len(event.output.data)
                            backoff.reset()
                            yield stream, event.output.data
                        elif event.HasField("gap"):
                            stream = messages.STREAMS[bool(event.gap.stream)]
                            offsets[stream] = event.gap.to
                            yield Gap(stream, getattr(event.gap, "from"), event.gap.to)
                        elif event.HasField("exit"):
                            return
                if follow == "FOLLOW_NONE":
                    return
                raise TransportError("the events ended before the command did")
            except TransportError as error:
                await runtime.sleep(backoff.delay(error))


def _at(path: str, user: str | None) -> files.Location:
    return files.Location(path=path, user=user)


def _failures(failures: Sequence[files.FileFailure], paths: Sequence[str]) -> dict[int, FileFailure]:
    with decoding():
        known = [messages.failure(failure, paths) for failure in failures]
    return {failure.index: FileFailure(failure.path, failure.code, failure.detail) for failure in known}
