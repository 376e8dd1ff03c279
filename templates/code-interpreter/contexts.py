"""Contexts: each is a queue of cells, and one kernel after another to run them."""

import asyncio
import contextlib
import os
import uuid

from kernels import Cell, Kernel, StartError

HOME = "/home/user"
DEFAULT_IDS = {"python": "default", "bash": "default-bash"}
MOST_CONTEXTS = 32
STOP_SECONDS = 5


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Context:
    def __init__(self, id: str, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = id, language, cwd
        self._turn = asyncio.Lock()
        self._kernel: Kernel | None = None
        self._starting: asyncio.Task[Kernel] | None = None
        self._is_removed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def kernel(self) -> Kernel:
        if self._kernel and self._kernel.is_alive:
            return self._kernel
        return await asyncio.shield(self._start())

    async def run(self, cell: Cell) -> None:
        """Cancelling this takes the cell out of the queue, or stops it and waits for that."""
        async with self._turn:
            if self._is_removed:
                cell.output.error("ContextRemoved", "The context was removed.", "")
                return
            if self._kernel and self._kernel.died_idle:
                cell.output.stream("stderr", "The kernel died after the last cell. Its variables are lost.\n")
            try:
                kernel = await self.kernel()
            except StartError as error:
                cell.output.error("KernelDied", str(error), "")
                return
            try:
                await kernel.submit(cell)
            except asyncio.CancelledError:
                await stop(kernel, cell)
                raise
            finally:
                if not (self._is_removed or self._kernel and self._kernel.is_alive):
                    self._start()

    def interrupt(self) -> None:
        if self._kernel:
            self._kernel.interrupt()

    async def restart(self) -> None:
        if self._kernel:
            await self._kernel.kill("KernelRestarted", "The context was restarted.")
        if not self._is_removed:
            await self.kernel()

    async def remove(self) -> None:
        self._is_removed = True
        if self._starting:
            await asyncio.wait([self._starting])
        if self._kernel:
            await self._kernel.kill("ContextRemoved", "The context was removed.")

    def _start(self) -> asyncio.Task[Kernel]:
        async def start() -> Kernel:
            self._kernel = await Kernel.start(self.language, self.cwd)
            return self._kernel

        if self._starting is None or self._starting.done():
            self._starting = asyncio.create_task(start())
        return self._starting


async def stop(kernel: Kernel, cell: Cell) -> None:
    kernel.interrupt()
    try:
        await asyncio.wait_for(cell.ended.wait(), STOP_SECONDS)
    except TimeoutError:
        reason = (
            f"The cell did not stop within {STOP_SECONDS} seconds of an interrupt. The kernel's variables are lost."
        )
        await kernel.kill("KernelRestarted", reason)


class Contexts:
    def __init__(self) -> None:
        self._all: dict[str, Context] = {}

    def describe(self) -> list[dict[str, str]]:
        return [context.describe() for context in self._all.values()]

    def get(self, id: str) -> Context:
        if id not in self._all:
            raise Refusal(404, f"There is no context `{id[:100]}`.")
        return self._all[id]

    def choose(self, id: str | None, language: str | None) -> Context:
        if id is None:
            language = known(language)
            return self._all.get(DEFAULT_IDS[language]) or self._add(DEFAULT_IDS[language], language, HOME)
        context = self.get(id)
        if language and known(language) != context.language:
            raise Refusal(400, f"The context `{id}` runs {context.language}, not {language}.")
        return context

    async def create(self, language: str | None, cwd: str | None) -> Context:
        language, cwd = known(language), os.path.normpath(os.path.join(HOME, os.path.expanduser(cwd or HOME)))
        if not (os.path.isdir(cwd) and os.access(cwd, os.X_OK)):
            raise Refusal(400, f"`cwd` must be a folder that the kernel's user can enter, and {cwd[:500]} is not.")
        # From the system's generator, which differs between clones.
        context = self._add(str(uuid.uuid4()), language, cwd)
        try:
            await context.kernel()
        except StartError:
            with contextlib.suppress(KeyError):
                del self._all[context.id]
            raise
        return context

    async def remove(self, id: str) -> None:
        context = self.get(id)
        del self._all[id]
        if id == DEFAULT_IDS["python"]:
            self._add(id, context.language, context.cwd)
        await context.remove()

    def _add(self, id: str, language: str, cwd: str) -> Context:
        if len(self._all) >= MOST_CONTEXTS:
            raise Refusal(429, f"A sandbox has at most {MOST_CONTEXTS} contexts. Remove one first.")
        context = self._all[id] = Context(id, language, cwd)
        return context


def known(language: str | None) -> str:
    name = (language or "python").strip().lower()
    if name not in DEFAULT_IDS:
        raise Refusal(400, f"The language `{name[:100]}` is not supported. Use {' or '.join(DEFAULT_IDS)}.")
    return name
