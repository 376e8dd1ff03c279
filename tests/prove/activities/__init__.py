"""Every activity in the source is failed after it has done its work, and must do no harm when it runs again."""

import re
from pathlib import Path

from temporalio.client import Client

from ..checks import check_all
from ..rig.report import Report
from ..rig.stack import running
from ..rig.waiting import holds
from ..workload.clients import Workload
from ..workload.receiver import receiving
from .errands import Errands
from .proxy import Proxy

SOURCE = Path(__file__).parents[3] / "workflows/src"
TRIES = 3
REPEAT_PATIENCE = 15


def registered() -> set[str]:
    source = "".join(file.read_text() for file in SOURCE.rglob("*.rs"))
    names = re.findall(r'#\[activity\(name = "(\w+)"', source)
    assert names and len(names) == len(re.findall(r"#\[activity\b", source)), "every activity must state its name"
    return set(names)


async def run(home: Path, report: Report) -> None:
    report.heading("Activities")
    proxy = Proxy()
    async with (
        receiving() as receiver,
        running(home, ["--pool-size", "0", *receiver.server_args], before_temporal=proxy.before) as stack,
    ):
        workload = await Workload.prepare(stack, receiver)
        errands = Errands(stack, workload, proxy, await Client.connect(stack.temporal_address))
        for errand, activities in errands.all():

            async def are_repeated(activities: list[str] = activities) -> bool:
                return all(proxy.repeated[activity] for activity in activities)

            # A workflow may rightly move on without the repeat, if news reaches it first.
            for _ in range(TRIES):
                report.event(", ".join(activities))
                failures = len(workload.journal.failures)
                with workload.noting_failure():
                    await errand()
                if len(workload.journal.failures) > failures or await holds(are_repeated, REPEAT_PATIENCE):
                    break

        report.note(", ".join(f"{name} {count}" for name, count in sorted(proxy.repeated.items())))
        missed = [f"{name} was never repeated" for name in sorted(registered() - set(+proxy.repeated))]
        report.check(f"each of the {len(registered())} activities was failed and ran again", missed)
        await check_all(stack, workload.journal, report)
