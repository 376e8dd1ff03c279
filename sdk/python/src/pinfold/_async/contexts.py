"""The contexts of a sandbox's code interpreter."""

from collections.abc import AsyncIterator

from .. import models
from .._request import Page, Request, segment, with_json
from .route import AsyncRoute

_PATH = "/code/contexts"


class AsyncContexts:
    """Kernels, each with variables of its own. The one named `default` is always there."""

    def __init__(self, route: AsyncRoute) -> None:
        self._route = route

    async def create(self, *, cwd: str | None = None, language: str | None = None) -> models.CodeContext:
        """Starts a kernel for `python`, or for `bash`. Give its `id` to `run_code`."""
        request = with_json("POST", _PATH, {"cwd": cwd, "language": language}, repeatable=False, timeout=None)
        return await self._route.fetch(request, models.CodeContext)

    def list(self) -> AsyncIterator[models.CodeContext]:
        return self._route.items(_PATH, {}, Page[models.CodeContext])

    async def interrupt(self, id: str = "default") -> None:
        """Stops the cell that is running, and keeps the variables."""
        await self._order("POST", f"{segment(id)}/interrupt")

    async def restart(self, id: str = "default") -> None:
        """Starts a new kernel, which has none of the variables."""
        await self._order("POST", f"{segment(id)}/restart")

    async def delete(self, id: str) -> None:
        await self._order("DELETE", segment(id))

    async def _order(self, method: str, path: str) -> None:
        """A repeat could hit a later cell."""
        await self._route.send(Request(method, f"{_PATH}/{path}", repeatable=False, timeout=None))
