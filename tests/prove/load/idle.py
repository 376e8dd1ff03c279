"""Many claimed sandboxes on one worker, which cost nothing until they are called."""

import time
from pathlib import Path

from ..rig import host
from ..rig.api import path_of
from ..rig.report import Report, spread
from ..rig.stack import running
from ..rig.waiting import each, holds
from .measure import MIB, cores_used, listed, scaled

SANDBOXES = 300


async def run(home: Path, report: Report, scale: float) -> None:
    count = scaled(SANDBOXES, scale)
    # By default, a worker's room depends on the machine's free disk.
    async with running(home, ["--pool-size", "0"], ["--max-disk-mib", str(4096 * count)]) as stack:
        began = time.monotonic()
        sandboxes = await each(range(count), lambda n: stack.api.create(manifest={"env": {"N": str(n)}}), at_once=3)
        report.note(f"{count} sandboxes were claimed in {time.monotonic() - began:.1f} s")

        async def all_are_frozen() -> bool:
            return host.frozen_sandboxes(stack.worker_id) == count

        report.target(f"all {count} are frozen", await holds(all_are_frozen, every=1))
        report.note(f"share of a core: {listed(await cores_used(stack), '{:.1%}'.format)}")
        report.note(f"each sandbox holds {host.sandbox_memory_bytes(stack.worker_id) / count / MIB:.1f} MiB")
        worker = stack.worker.process
        report.note(f"the worker holds {worker.memory_info().rss / MIB:.0f} MiB and {worker.num_fds()} descriptors")

        seconds, problems = [], []
        for number, sandbox in enumerate(sandboxes):
            began = time.perf_counter()
            reply = await stack.api.direct(sandbox).send("POST", f"{path_of(sandbox)}/execs", {"command": "echo $N"})
            seconds.append(time.perf_counter() - began)
            if reply.json.get("stdout") != f"{number}\n":
                problems.append(f"{sandbox['id']} answered {reply.status} {reply.text}")
        report.note(f"a command that thaws its sandbox: {spread(seconds)}")
        report.check(f"each of the {count} answers its first call", problems)
