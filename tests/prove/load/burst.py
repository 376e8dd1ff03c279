"""Creates that all arrive at once: at a worker with room for them, and at one without."""

import asyncio
import time
from collections import Counter
from pathlib import Path

from ..rig.api import UNANSWERED, Api, Reply, path_of
from ..rig.report import Report, spread
from ..rig.stack import Stack, running
from ..rig.waiting import Broken, each, until
from .measure import scaled

CREATES = 100


async def run(home: Path, report: Report, scale: float) -> None:
    count = scaled(CREATES, scale, least=4)
    home.mkdir(mode=0o711)
    for room in (2 * count, count // 2):
        report.event(f"{count} creates, with room for {room}")
        async with running(home / str(room), ["--pool-size", "2"], ["--max-sandboxes", str(room)]) as stack:
            await until("the pool is full", stack.pool_is_full)
            await _burst(stack, report, count, room)


async def _burst(stack: Stack, report: Report, count: int, room: int) -> None:
    async def create() -> tuple[Reply, float]:
        try:
            reply = await stack.api.send("POST", "/v1/sandboxes")
        except UNANSWERED as error:
            reply = Reply("a create", 0, {}, repr(error))
        return reply, time.perf_counter() - began

    began = time.perf_counter()
    answers = await asyncio.gather(*(create() for _ in range(count)))
    statuses = Counter(reply.status for reply, _ in answers)
    for status, number in sorted(statuses.items()):
        report.note(f"{number} got {status}: {spread([took for reply, took in answers if reply.status == status])}")
    problems = await each((reply for reply, _ in answers), lambda reply: _judge(stack.api, reply), at_once=4)
    report.check("each gets a sandbox that works, or a clean 429", [problem for problem in problems if problem])
    granted = statuses[201] + statuses[202]
    (claimed,) = await stack.sql("SELECT count(*) FROM sandboxes WHERE tenant_id IS NOT NULL")
    report.target(
        f"{granted} were granted, within the room, and no others exist", 0 < granted == claimed["count"] <= room
    )


async def _judge(api: Api, reply: Reply) -> str | None:
    if reply.status == 429 and reply.json.get("code") == "capacity_exhausted" and "Retry-After" in reply.headers:
        return None
    if reply.status not in (201, 202):
        return f"{reply.status} {reply.text}"
    try:
        await api.reaches(path_of(reply.json), "running", "starting")
        await api.run(reply.json, "true")
    except Broken as error:
        return str(error)
    return None
