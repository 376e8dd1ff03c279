"""Snapshots restore, with what their source held."""

import shutil

from ..rig.api import path_of
from ..rig.stack import Stack
from ..rig.waiting import Broken, each
from ..workload.journal import Journal, Snapshot


async def problems(stack: Stack, journal: Journal) -> list[str]:
    async def restore(snapshot: Snapshot) -> list[str]:
        try:
            sandbox = await stack.api.create(snapshot=snapshot.id)
            try:
                found = (await stack.api.run(sandbox, "cat owners"))["stdout"]
            finally:
                await stack.api.delete(path_of(sandbox))
        except Broken as error:
            return [f"{snapshot.id}: {error}"]
        return [] if found == snapshot.owners else [f"{snapshot.id} holds {found!r}, not {snapshot.owners!r}"]

    return [problem for found in await each(journal.snapshots, restore, at_once=2) for problem in found]


async def spoil(stack: Stack, journal: Journal) -> None:
    """Removes the objects of one, and spares the others a second restore."""
    journal.snapshots[:] = [next(snapshot for snapshot in journal.snapshots if snapshot.kind == "memory")]
    (folder,) = (stack.home / "minio/bucket").glob(f"*/*/snapshots/{journal.snapshots[0].id}")
    shutil.rmtree(folder)
    await stack.worker.kill()
    await stack.worker.start()
