"""Measurements that several scenarios take."""

import asyncio
import time
from collections.abc import Callable

from ..rig import host
from ..rig.stack import Stack

MIB = 2**20
WINDOW_SECONDS = 3.0


def scaled(size: int, scale: float, least: int = 1) -> int:
    return max(round(size * scale), least)


def cpu_by_part(stack: Stack) -> dict[str, float]:
    """Seconds so far. The worker's children are sandboxes, and Postgres's are its own."""
    return {it.name: host.cpu_seconds(it.process, with_children=it is stack.postgres) for it in stack.daemons}


async def cores_used(stack: Stack) -> dict[str, float]:
    """By each part and by the sandboxes, while nobody calls."""

    def read() -> dict[str, float]:
        return cpu_by_part(stack) | {"sandboxes": host.sandbox_cpu_seconds(stack.worker_id)}

    began, before = time.monotonic(), read()
    await asyncio.sleep(WINDOW_SECONDS)
    elapsed, after = time.monotonic() - began, read()
    return {part: (after[part] - before[part]) / elapsed for part in after}


def listed(figures: dict[str, float], show: Callable[[float], str]) -> str:
    return ", ".join(f"{part} {show(figure)}" for part, figure in figures.items())
