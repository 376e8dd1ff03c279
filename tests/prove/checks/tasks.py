"""Tasks end once, and run each step once."""

import re
from pathlib import Path

from ..rig.stack import Stack
from ..workload.journal import Journal, Task

ENDINGS = "task.succeeded,task.failed,task.cancelled"


def _witness(journal: Journal, task: Task) -> Path | None:
    return next(journal.witness.rglob(task.id), None)


async def problems(stack: Stack, journal: Journal) -> list[str]:
    found = [f"{task.id} {problem}" for task in journal.tasks for problem in await _judge(stack, journal, task)]
    # A create that was repeated under its key must not have made a second task.
    rows = await stack.sql("SELECT id FROM tasks WHERE 'result' = ANY (artifacts)")
    unknown = {row["id"] for row in rows} - {task.id for task in journal.tasks}
    return found + [f"{task} exists, and no client was told of it" for task in sorted(unknown)]


async def _judge(stack: Stack, journal: Journal, task: Task) -> list[str]:
    path, found = f"/v1/tasks/{task.id}", []
    now = await stack.api.get(path)
    if task.result is None:
        return [f"did not end in time, and is {now['state']}"]
    if any(now[name] != task.result[name] for name in ("state", "ended_at", "steps")):
        found.append(f"ended as {task.result} and is now {now}")
    endings = [it["kind"] for it in (await stack.api.get(f"/v1/audit?task_id={task.id}&kind={ENDINGS}"))["items"]]
    if endings != [f"task.{now['state']}"]:
        found.append(f"is {now['state']}, and its audit log has {endings}")

    witness = _witness(journal, task)
    ran = witness.read_text().split() if witness else []
    logged = re.findall(r"^output-(\d+)$", (await stack.api.insist("GET", f"{path}/logs")).text, re.MULTILINE)
    steps = [str(step) for step in range(task.steps)]
    if now["state"] == "succeeded":
        if ran != steps or logged != steps:
            found.append(f"has the steps {steps}, ran {ran} and logged {logged}")
        artifact = await stack.api.send("GET", f"{path}/artifacts/result")
        if artifact.text != f"output-{steps[-1]}\n":
            found.append(f"has the artifact {artifact.text!r}")
    elif not journal.disk_was_full(task.began, task.ended):
        found.append(f"is {now['state']}: {now['failure_reason']}, {now['failure_detail']}")
    elif ran != steps[: len(ran)]:
        found.append(f"failed on a full disk, having run the steps {ran}")
    return found


async def spoil(stack: Stack, journal: Journal) -> None:
    """Notes a second run of a step."""
    witness = _witness(journal, journal.tasks[0])
    assert witness
    witness.write_text(witness.read_text() + "0\n")
