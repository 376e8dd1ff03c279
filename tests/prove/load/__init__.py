"""Scenarios of load. Each has an installation of its own, and prints its figures and targets."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil

from ..rig.report import Report
from ..rig.waiting import Broken
from . import awake, burst, flood, history, idle, lifecycles

SCENARIOS: dict[str, Callable[[Path, Report, float], Awaitable[None]]] = {
    "idle": idle.run,
    "awake": awake.run,
    "burst": burst.run,
    "lifecycles": lifecycles.run,
    "flood": flood.run,
    "history": history.run,
}


async def run(home: Path, report: Report, scenario: str | None, scale: float) -> None:
    memory = psutil.virtual_memory().total / 2**30
    report.heading(f"Load: --scale {scale:g}, on {os.cpu_count()} cores and {memory:.0f} GiB")
    for name in [scenario] if scenario else SCENARIOS:
        report.heading(name)
        try:
            await SCENARIOS[name](home / name, report, scale)
        except* Broken as failures:
            report.check(f"{name} ran to its end", [str(failure) for failure in failures.exceptions])
