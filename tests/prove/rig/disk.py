"""A small filesystem of the worker's own, which can be filled without harm to the machine."""

import contextlib
import errno
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from .daemon import program, run_program

SIZE = 2 << 30


@contextlib.asynccontextmanager
async def mounted(folder: Path) -> AsyncIterator[None]:
    image = folder.with_suffix(".ext4")
    with image.open("wb") as file:
        file.truncate(SIZE)
    await run_program(program("mke2fs"), "-t", "ext4", "-q", "-m", "0", image)
    folder.mkdir()
    await run_program(program("mount"), "-o", "loop,noinit_itable", image, folder)
    try:
        yield
    finally:
        await run_program(program("umount"), "--lazy", folder)
        image.unlink()


@contextlib.contextmanager
def filled(folder: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that takes whatever room has come free since. Room is allocated, and not written."""
    assert folder.is_mount(), "only a filesystem from `mounted` may be filled"

    def top_up() -> None:
        try:
            # A call that runs out of room keeps what it got.
            os.posix_fallocate(filler.fileno(), 0, SIZE)
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise

    with tempfile.TemporaryFile(dir=folder) as filler:
        top_up()
        yield top_up
