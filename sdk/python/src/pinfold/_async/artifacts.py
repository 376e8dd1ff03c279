"""Files that outlive their sandbox."""

import hashlib
import os
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial

from .. import errors, models
from .._destination import Destination, UnsafePath
from .._errors import from_code
from .._request import Page, Request, creation, segment, with_json
from .._retry import Backoff
from .._values import FileFailure, Transfer
from . import runtime
from .server import AsyncServer, body_of

_POLL_SECONDS = 0.5


class AsyncArtifacts:
    """The artifacts of one sandbox or task."""

    def __init__(self, server: AsyncServer, owner: str) -> None:
        self._server, self._owner = server, owner

    def list(self, *, prefix: str | None = None) -> AsyncIterator[models.Artifact]:
        return self._server.items(f"{self._owner}/artifacts", {"prefix": prefix}, Page[models.Artifact])

    async def read(self, path: str) -> bytes:
        return (await self._server.send(Request("GET", self._path(path)))).content

    async def download(self, destination: str | os.PathLike[str], *, prefix: str | None = None) -> Transfer:
        """Copies them into a local folder under their own paths, and checks each against its hash."""
        local, done, failures = Destination(destination), Transfer(), []
        async for artifact in self.list(prefix=prefix):
            try:
                with local.open(artifact.path or ".", int(artifact.mode, 8)) as file:
                    digest = hashlib.sha256()
                    async with aclosing(self._chunks(artifact)) as chunks:
                        async for chunk in chunks:
                            digest.update(chunk)
                            await runtime.blocking(partial(file.write, chunk))
                    if digest.hexdigest() != artifact.sha256:
                        raise errors.VersionConflict("the artifact does not match its hash; it may have been replaced")
            except (errors.NotFound, errors.VersionConflict) as error:
                failures.append(FileFailure(artifact.path, error.code, error.detail))
            except errors.PinfoldError:
                raise
            except OSError as error:
                code = "unsafe_path" if isinstance(error, UnsafePath) else "local_error"
                failures.append(FileFailure(artifact.path, code, str(error)))
            else:
                done.files, done.bytes = done.files + 1, done.bytes + artifact.size
        if failures:
            raise errors.TransferFailed(failures)
        return done

    async def link(self, path: str, *, ttl_seconds: float | None = None) -> models.ArtifactLink:
        """A download that needs no key, for an hour by default."""
        request = with_json("POST", f"{self._owner}/artifact-links", {"path": path, "ttl_seconds": ttl_seconds})
        return await self._server.fetch(request, models.ArtifactLink)

    async def delete(self, path: str) -> None:
        await self._server.send(Request("DELETE", self._path(path)))

    async def delete_all(self) -> None:
        await self._server.send(Request("DELETE", f"{self._owner}/artifacts"))

    def _path(self, path: str) -> str:
        return f"{self._owner}/artifacts/{'/'.join(map(segment, path.split('/')))}"

    async def _chunks(self, artifact: models.Artifact) -> AsyncGenerator[bytes, None]:
        backoff, offset = Backoff(self._server.settings.retry_seconds), 0
        while offset < artifact.size:
            headers = {"range": f"bytes={offset}-"} if offset else {}
            response = await self._server.send(Request("GET", self._path(artifact.path), headers=headers), stream=True)
            try:
                async with aclosing(body_of(response)) as chunks:
                    async for chunk in chunks:
                        offset += len(chunk)
                        backoff.reset()
                        yield chunk
                return
            except errors.TransportError as error:
                await runtime.sleep(backoff.delay(error))


class AsyncSandboxArtifacts(AsyncArtifacts):
    async def collect(
        self, paths: str | Sequence[str], *, retention_seconds: float | None = None, idempotency_key: str | None = None
    ) -> models.ArtifactCollection:
        """Copies files, folders and globs such as `out/**` to the object store, and waits until they are durable."""
        body = {"paths": [paths] if isinstance(paths, str) else [*paths], "retention_seconds": retention_seconds}
        request = creation(f"{self._owner}/artifacts", body, idempotency_key)
        collection = await self._server.fetch(request, models.ArtifactCollection)
        while collection.state == "running":
            await runtime.sleep(_POLL_SECONDS)
            request = Request("GET", f"/v1/artifact-collections/{segment(collection.id)}")
            collection = await self._server.fetch(request, models.ArtifactCollection)
        if collection.state == "failed":
            code = "unavailable" if collection.failure_reason == "abandoned" else collection.failure_reason
            raise from_code(code or "internal", collection.failure_detail or "the collection failed")
        return collection
