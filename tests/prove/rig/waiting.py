"""Waiting on conditions."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

PATIENCE = 180.0


class Broken(Exception):
    """The installation did not do what it should."""


async def holds(condition: Callable[[], Awaitable[object]], patience: float = PATIENCE, every: float = 0.1) -> bool:
    deadline = time.monotonic() + patience
    while not await condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(every)
    return True


async def until(
    what: str, condition: Callable[[], Awaitable[object]], patience: float = PATIENCE, every: float = 0.1
) -> None:
    if not await holds(condition, patience, every):
        raise Broken(f"waited {patience:.0f} s in vain until {what}")


async def each(items: Iterable[T], work: Callable[[T], Awaitable[U]], at_once: int) -> list[U]:
    turns = asyncio.Semaphore(at_once)

    async def take_turn(item: T) -> U:
        async with turns:
            return await work(item)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(take_turn(item)) for item in items]
    return [task.result() for task in tasks]


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began
