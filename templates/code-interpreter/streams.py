"""Reading what a kernel and its children write."""

import asyncio
import codecs
import contextlib
import fcntl
import os


class Pipe:
    """A kernel's stdout or stderr. Python and its children share it, so their text keeps its order."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.fd, self.kernel_fd = os.pipe()
        os.set_blocking(self.fd, False)
        self._capacity = fcntl.fcntl(self.fd, fcntl.F_GETPIPE_SZ)
        self.is_open = True
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self) -> str:
        """All that it holds now."""
        try:
            data = os.read(self.fd, self._capacity)
        except BlockingIOError:
            return ""
        self.is_open = bool(data)
        return self._decoder.decode(data, final=not data)


async def readable(fds: list[int], seconds: float | None) -> None:
    """Waits until one of them can be read, or the time is over."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    for fd in fds:
        loop.add_reader(fd, ready.set)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await ready.wait()
    finally:
        for fd in fds:
            loop.remove_reader(fd)
