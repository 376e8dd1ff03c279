"""A seeded workload, run through faults and then checked."""

import random
from pathlib import Path

from ..checks import check_all
from ..rig.report import Report
from ..rig.stack import running
from ..workload.clients import Workload
from ..workload.receiver import receiving
from .faults import Faults

SERVER = ["--pool-size", "2", "--audit-checkpoint-seconds", "10"]
WORKER = ["--max-disk-mib", "1000000", "--snapshot-cache-mib", "128"]


async def run(home: Path, report: Report, count: int, seed: int) -> None:
    report.heading(f"Crashes: --faults {count} --seed {seed}")
    async with receiving() as receiver, running(home, SERVER + receiver.server_args, WORKER, small_disk=True) as stack:
        workload = await Workload.prepare(stack, receiver)
        async with workload.sandbox() as bystander:
            # These give every check something to judge, however short the run. The first also uploads the base image.
            await workload.snapshot(bystander)
            await workload.task()
            faults = Faults(stack, workload, bystander, random.Random(f"{seed} faults"))
            report.heading("Faults")
            async with workload.under_way(seed):
                for number, (kind, inflict) in enumerate(faults.schedule(count), 1):
                    await faults.calm()
                    report.event(f"{number}: {kind}")
                    await inflict()
                report.heading("The clients finish")
            with workload.noting_failure():
                await workload.sign(bystander)

        report.note(f"acknowledged: {workload.journal.summary()}")
        report.note(f"failed cleanly on a full disk or without the object store: {len(workload.journal.excused)}")
        for failure in workload.journal.excused[:3]:
            report.note(f"- {failure}")
        if faults.direct_execs:
            claim = f"{faults.direct_execs} direct execs ran while the whole control plane was down"
            report.check(claim, faults.direct_failures)
        await check_all(stack, workload.journal, report)
