"""Clients that repeat a call until it is answered, and note what they were told."""

import asyncio
import contextlib
import random
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass

from ..rig.api import Api, Json, Refused, path_of
from ..rig.stack import Stack
from ..rig.waiting import Broken
from .journal import Claim, Journal, Snapshot, Task
from .receiver import Receiver

COLD = {"memory_mib": 512}
"""A size that no pool holds."""
LONGEST_THOUGHT = 1.0


@dataclass
class Workload:
    api: Api
    journal: Journal

    @classmethod
    async def prepare(cls, stack: Stack, receiver: Receiver) -> "Workload":
        await receiver.subscribe(stack.api)
        await stack.api.post("/v1/volumes", name="witness")
        return cls(stack.api, Journal(stack.home / "volumes", webhooks=receiver.events))

    @contextlib.contextmanager
    def noting_failure(self) -> Iterator[None]:
        """Work may fail with a clear answer while its worker's disk is full, and a save while the object store is down."""
        began = time.monotonic()
        try:
            yield
        except Broken as error:
            is_clear = not isinstance(error, Refused) or error.reply.status != 500
            lacked_store = (
                "could not reach the object store" in str(error) and began < self.journal.object_store_back_at
            )
            is_excused = is_clear and (lacked_store or self.journal.disk_was_full(began))
            (self.journal.excused if is_excused else self.journal.failures).append(str(error))

    @contextlib.asynccontextmanager
    async def sandbox(self, **settings: object) -> AsyncIterator[Claim]:
        owner = uuid.uuid4().hex
        body: Json = {"labels": {"owner": owner}, "ttl_seconds": 7200, **settings}
        async with self._holding(Claim(await self.api.post("/v1/sandboxes", **body), owner)) as claim:
            yield claim

    @contextlib.asynccontextmanager
    async def _holding(self, claim: Claim) -> AsyncIterator[Claim]:
        self.journal.claims.append(claim)
        try:
            await self.api.reaches(path_of(claim.sandbox), "running", "starting")
            began = time.monotonic()
            claim.held_seconds = await self.sign(claim) - began
            yield claim
        except Broken:
            await self.api.delete(path_of(claim.sandbox))
            raise
        await self.api.delete(path_of(claim.sandbox))

    async def sign(self, claim: Claim, api: Api | None = None) -> float:
        """Adds the owner's name to a file, which shows a second owner, a lost write and a command that ran twice."""
        ended = await (api or self.api).run(claim.sandbox, f"echo {claim.owner} >>owners && cat owners")
        claim.execs.append(ended["id"])
        claim.owners += f"{claim.owner}\n"
        if ended["stdout"] != claim.owners:
            self.journal.mix_ups.append(f"{claim.sandbox['id']} holds {ended['stdout']!r}, not {claim.owners!r}")
        return time.monotonic()

    async def pause_and_resume(self, claim: Claim) -> None:
        path = path_of(claim.sandbox)
        await self.api.post(f"{path}/pause")
        await self.api.reaches(path, "paused", "pausing")
        claim.pauses += 1
        await self.api.post(f"{path}/resume")
        await self.api.reaches(path, "running", "resuming")
        claim.resumes += 1
        await self.sign(claim)

    async def fork(self, source: Claim) -> None:
        owner = uuid.uuid4().hex
        (fork,) = (await self.api.post(f"{path_of(source.sandbox)}/fork", labels={"owner": owner}))["items"]
        async with self._holding(Claim(fork, owner, source.owners)):
            await self.sign(source)

    async def snapshot(self, claim: Claim, kind: str = "memory") -> None:
        made = await self.api.post(f"{path_of(claim.sandbox)}/snapshots", kind=kind)
        await self.api.reaches(f"/v1/snapshots/{made['id']}", "ready", "capturing")
        self.journal.snapshots.append(Snapshot(made["id"], kind, claim.owners))

    async def task(self, steps: int = 2, checkpoint: bool = False) -> None:
        note = 'echo {0} >>"/witness/$PINFOLD_TASK_ID" && sleep 0.5 && echo output-{0} | tee result'
        began = time.monotonic()
        queued = await self.api.post(
            "/v1/tasks",
            sandbox={"manifest": {"volumes": [{"volume": "witness", "path": "/witness"}]}},
            steps=[{"command": note.format(step)} for step in range(steps)],
            artifacts=["result"],
            checkpoint=checkpoint,
        )
        task = Task(queued["id"], steps, began)
        self.journal.tasks.append(task)
        task.result = await self.api.settled(f"/v1/tasks/{task.id}", "queued", "running")
        task.ended = time.monotonic()

    async def use_sandboxes(self, dice: random.Random, stop: asyncio.Event) -> None:
        actions: list[Callable[[Claim], Awaitable[object]]] = [
            self.sign,
            lambda claim: self.sign(claim, self.api.direct(claim.sandbox)),
            self.pause_and_resume,
            self.fork,
            lambda claim: self.snapshot(claim, "memory"),
            lambda claim: self.snapshot(claim, "disk"),
        ]
        while not stop.is_set():
            # All of a life is drawn first, so that what fails does not change later lives.
            plan = [(action, dice.uniform(0, LONGEST_THOUGHT)) for action in dice.sample(actions, 3)]
            settings = dice.choice([{}, {}, {"resources": COLD}])
            await asyncio.sleep(dice.uniform(0, LONGEST_THOUGHT))
            with self.noting_failure():
                async with self.sandbox(**settings) as claim:
                    for action, thought in plan:
                        await action(claim)
                        await asyncio.sleep(thought)

    async def pass_through(self, dice: random.Random, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await asyncio.sleep(dice.uniform(0, 2 * LONGEST_THOUGHT))
            with self.noting_failure():
                async with self.sandbox():
                    pass

    async def run_tasks(self, dice: random.Random, stop: asyncio.Event) -> None:
        while not stop.is_set():
            await asyncio.sleep(dice.uniform(0, LONGEST_THOUGHT))
            with self.noting_failure():
                await self.task(dice.randint(1, 3), checkpoint=dice.random() < 0.3)

    @contextlib.asynccontextmanager
    async def under_way(self, seed: int) -> AsyncIterator[None]:
        """At the end, each client finishes what it has begun."""
        stop = asyncio.Event()
        clients = [*[self.use_sandboxes] * 3, *[self.run_tasks] * 2, self.pass_through]
        async with asyncio.TaskGroup() as group:
            for number, client in enumerate(clients):
                group.create_task(client(random.Random(f"{seed} client {number}"), stop))
            yield
            stop.set()
