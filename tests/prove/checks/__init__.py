"""What must hold once the workload has ended.

Each check has a function that lists its problems, and one that does the damage which it is there to find. A run does
that damage last, to show that the check can fail.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..rig.report import Report
from ..rig.stack import Stack
from ..rig.waiting import PATIENCE, holds
from ..workload.journal import Journal
from . import audit, claims, leaks, ledger, snapshots, tasks


@dataclass(frozen=True)
class Check:
    claim: str
    problems: Callable[[Stack, Journal], Awaitable[list[str]]]
    spoil: Callable[[Stack, Journal], Awaitable[None]]
    is_eventual: bool = True


# In this order, no damage shows in a later check.
CHECKS = [
    Check("every acknowledged snapshot restores", snapshots.problems, snapshots.spoil, is_eventual=False),
    Check("every acknowledged task has one result and ran its steps once", tasks.problems, tasks.spoil, False),
    Check("no sandbox was claimed twice", claims.problems, claims.spoil, is_eventual=False),
    Check("no process, mount, cgroup or file leaked", leaks.on_host, leaks.spoil_host),
    Check("the ledger adds up", ledger.problems, ledger.spoil),
    Check("no quota leaked", leaks.of_quota, leaks.spoil_quota),
    Check("every event reached the webhook", audit.undelivered, audit.spoil_deliveries),
    Check("the audit log lacks nothing", audit.omissions, audit.spoil_record),
    Check("the audit chain verifies", audit.damage, audit.spoil_chain, is_eventual=False),
]


async def check_all(stack: Stack, journal: Journal, report: Report) -> None:
    report.heading("Checks")
    report.check("no work failed, except on a full disk or without the object store", journal.failures)
    # A worker that starts has no snapshot cached, so restores come from the object store.
    await stack.worker.kill()
    await stack.worker.start()
    passed = []
    for check in CHECKS:
        problems = await _settled(check, stack, journal)
        report.check(check.claim, problems)
        passed += [] if problems else [check]

    report.heading("The same checks, each after damage done on purpose")
    try:
        for check in passed:
            await check.spoil(stack, journal)
            found = await check.problems(stack, journal)
            report.target(f"notices: {found[0][:110]}" if found else f'"{check.claim}" can fail', bool(found))
    finally:
        await leaks.mend_host(stack)


async def _settled(check: Check, stack: Stack, journal: Journal) -> list[str]:
    problems: list[str] = []

    async def is_clean() -> bool:
        problems[:] = await check.problems(stack, journal)
        return not problems

    await holds(is_clean, PATIENCE / 2 if check.is_eventual else 0, every=1)
    return problems
