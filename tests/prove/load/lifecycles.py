"""Create, run and release, over and over: what grows, and what one lifecycle costs."""

import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..rig import host
from ..rig.api import path_of
from ..rig.report import Report
from ..rig.stack import Stack, running
from ..rig.waiting import each, until
from .measure import MIB, cpu_by_part, listed, scaled

LIFECYCLES = 2000
ROUNDS = 4
"""The first warms caches and connection pools, and is not judged."""
FLAT_MEMORY = 16 * MIB
FLAT_DESCRIPTORS = 16
FLEET = 100_000
LIFETIME_SECONDS = 900

DATABASE = """
    SELECT pg_database_size(datname) AS bytes, pg_wal_lsn_diff(pg_current_wal_lsn(), '0/0')::bigint AS wal,
           xact_commit + xact_rollback AS transactions
    FROM pg_stat_database WHERE datname = current_database()"""


@dataclass
class Reading:
    memory: dict[str, float]
    descriptors: dict[str, float]
    cpu: dict[str, float]
    stored: dict[str, float]
    transactions: int


async def run(home: Path, report: Report, scale: float) -> None:
    size = scaled(LIFECYCLES // ROUNDS, scale)
    async with running(home, ["--pool-size", "4"]) as stack:

        async def lifecycle(_: int) -> None:
            sandbox = (await stack.api.send("POST", "/v1/sandboxes")).accepted().json
            await stack.api.run(sandbox, "true")
            await stack.api.delete(path_of(sandbox))

        readings = []
        for done in range(size, size * ROUNDS + 1, size):
            began = time.monotonic()
            await each(range(size), lifecycle, at_once=2)
            rate = size / (time.monotonic() - began)
            readings.append(reading := await _read_at_rest(stack))
            report.note(
                f"after {done} ({rate:.1f} a second): {listed(reading.memory, lambda it: f'{it / MIB:.1f} MiB')};"
                f" descriptors: {listed(reading.descriptors, '{:.0f}'.format)}"
            )
    first, last = readings[0], readings[-1]
    for part in first.memory:
        memory, descriptors = last.memory[part] - first.memory[part], last.descriptors[part] - first.descriptors[part]
        report.target(f"the {part}'s memory is flat ({memory / MIB:+.1f} MiB)", memory <= FLAT_MEMORY)
        report.target(f"the {part}'s descriptors are flat ({descriptors:+.0f})", descriptors <= FLAT_DESCRIPTORS)
    _extrapolate(report, first, last, size * (ROUNDS - 1))


async def _read_at_rest(stack: Stack) -> Reading:
    async def is_at_rest() -> bool:
        held = {sandbox for sandbox, _ in host.traces(stack)}
        warm = await stack.sql("SELECT id FROM sandboxes WHERE tenant_id IS NULL AND state = 'starting'")
        return await stack.pool_is_full() and held == {row["id"] for row in warm}

    await until("only the pool is left", is_at_rest, every=0.5)
    ours = {daemon.name: daemon.process for daemon in (stack.server, stack.worker)}
    (database,) = await stack.sql(DATABASE)
    times, cpu = psutil.cpu_times(), cpu_by_part(stack)
    machine = times.user + times.nice + times.system + times.irq + times.softirq
    cpu["sandboxes and the rest"] = machine - sum(cpu.values()) - time.process_time()
    return Reading(
        # Without the pages of the program itself, which come and go with the page cache.
        memory={part: it.memory_info().rss - it.memory_info().shared for part, it in ours.items()},
        descriptors={part: it.num_fds() for part, it in ours.items()},
        cpu=cpu,
        stored={
            "Postgres": database["bytes"],
            "its write-ahead log": database["wal"],
            "Temporal": (stack.home / "temporal.db").stat().st_size,
        },
        transactions=database["transactions"],
    )


def _extrapolate(report: Report, first: Reading, last: Reading, count: int) -> None:
    cpu = {part: (last.cpu[part] - first.cpu[part]) / count for part in last.cpu}
    stored = {part: (last.stored[part] - first.stored[part]) / count for part in last.stored}
    transactions, rate = (last.transactions - first.transactions) / count, FLEET / LIFETIME_SECONDS
    report.note(f"one lifecycle, CPU: {listed(cpu, lambda it: f'{it * 1000:.1f} ms')}")
    report.note(f"one lifecycle, stored: {listed(stored, lambda it: f'{it / 1024:.1f} KiB')}")
    report.note(f"one lifecycle, transactions: {transactions:.0f}")
    report.note(
        f"{FLEET:,} sandboxes that live {LIFETIME_SECONDS} s are {rate:.0f} lifecycles a second. In proportion:"
    )
    report.note(f"  cores: {listed(cpu, lambda it: f'{it * rate:.1f}')}")
    report.note(f"  a day: {listed(stored, lambda it: f'{it * rate * 86_400 / 2**30:.0f} GiB')}")
    report.note(f"  transactions a second: {transactions * rate:,.0f}")
