"""The faults, and their order."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ..rig import disk
from ..rig.api import UNANSWERED, path_of
from ..rig.daemon import Daemon
from ..rig.stack import Stack, start_all
from ..rig.waiting import Broken
from ..workload.clients import Workload
from ..workload.journal import Claim

DOWN_SECONDS = (0.1, 1.5)
FULL_SECONDS = (1.5, 3.0)
CALM_SECONDS = (0.5, 4.0)
DIRECT_EXECS = 3


@dataclass
class Faults:
    stack: Stack
    workload: Workload
    bystander: Claim
    """A sandbox that lives through every fault."""
    dice: random.Random
    direct_execs: int = 0
    direct_failures: list[str] = field(default_factory=list)

    def schedule(self, count: int) -> list[tuple[str, Callable[[], Awaitable[None]]]]:
        """Rounds that have each kind once."""
        stack = self.stack
        kinds: dict[str, Callable[[], Awaitable[None]]] = {
            "server": lambda: self.crash(stack.server),
            "worker": lambda: self.crash(stack.worker),
            "Temporal": lambda: self.crash(stack.temporal),
            "Postgres": lambda: self.crash(stack.postgres),
            "object store": self.crash_object_store,
            "full disk": self.fill_disk,
            "control plane": lambda: self.blackout(with_worker=False),
            "everything": lambda: self.blackout(with_worker=True),
        }
        rounds = [self.dice.sample(list(kinds.items()), len(kinds)) for _ in range(math.ceil(count / len(kinds)))]
        return [fault for faults in rounds for fault in faults][:count]

    async def calm(self) -> None:
        await asyncio.sleep(self.dice.uniform(*CALM_SECONDS))
        for daemon in self.stack.daemons:
            daemon.insist_alive()

    async def crash(self, daemon: Daemon) -> None:
        await daemon.kill()
        await asyncio.sleep(self.dice.uniform(*DOWN_SECONDS))
        await daemon.start()

    async def crash_object_store(self) -> None:
        self.workload.journal.object_store_back_at = math.inf
        await self.crash(self.stack.objects)
        self.workload.journal.object_store_back_at = time.monotonic()

    async def fill_disk(self) -> None:
        spans, began = self.workload.journal.full_disks, time.monotonic()
        spans.append((began, math.inf))
        ends = began + self.dice.uniform(*FULL_SECONDS)
        with disk.filled(self.stack.home / "disk") as top_up:
            while time.monotonic() < ends:
                await asyncio.sleep(0.05)
                top_up()
        spans[-1] = (began, time.monotonic())

    async def blackout(self, with_worker: bool) -> None:
        """The worker, if it dies too, comes back first and has only its own disk to go by."""
        stack = self.stack
        services = (stack.postgres, stack.temporal, stack.objects)
        self.workload.journal.object_store_back_at = math.inf
        await asyncio.gather(*(daemon.kill() for daemon in (stack.server, *services)))
        if with_worker:
            await self.crash(stack.worker)
        for _ in range(DIRECT_EXECS):
            await self.exec_directly()
        await start_all(*services)
        self.workload.journal.object_store_back_at = time.monotonic()
        await stack.server.start()

    async def exec_directly(self) -> None:
        """It has one try."""
        sandbox, word = self.bystander.sandbox, f"direct-{self.direct_execs}"
        self.direct_execs += 1
        try:
            body = {"command": f"echo {word}"}
            reply = await self.stack.api.direct(sandbox).send("POST", f"{path_of(sandbox)}/execs", body)
            ended = reply.accepted().json
            self.bystander.execs.append(ended["id"])
            if ended["stdout"] != f"{word}\n":
                self.direct_failures.append(f"`echo {word}` ended as {ended}")
        except (Broken, *UNANSWERED) as error:
            self.direct_failures.append(repr(error))
