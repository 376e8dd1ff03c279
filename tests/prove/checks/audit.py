"""The audit log verifies and has all that was acknowledged, and the webhook has heard it."""

import json
from collections import Counter

from ..rig.api import Json
from ..rig.daemon import run_program
from ..rig.stack import Stack, binary
from ..rig.waiting import Broken
from ..workload.journal import Journal
from ..workload.receiver import FAMILIES


async def _export(stack: Stack) -> str:
    return (await stack.api.insist("GET", "/v1/audit/export")).text


async def _events(stack: Stack) -> list[Json]:
    return [json.loads(line) for line in (await _export(stack)).split("\n")[1:-2]]


async def damage(stack: Stack, journal: Journal) -> list[str]:
    verdict = await stack.api.get("/v1/audit/verify")
    found = [] if verdict["intact"] else [f"the server says: {verdict['damage']}"]
    export, key = stack.home / "audit.jsonl", stack.home / "audit.pub"
    try:
        key.write_text((await stack.api.get("/v1/audit/key"))["public_key"])
        export.write_text(await _export(stack))
        await run_program(binary(), "audit", "verify", export, "--key", key)
    except Broken as error:
        found.append(str(error))
    return found


async def spoil_chain(stack: Stack, journal: Journal) -> None:
    await stack.sql("DELETE FROM audit_log WHERE seq = 5")


async def omissions(stack: Stack, journal: Journal) -> list[str]:
    events = await _events(stack)
    recorded: Counter[tuple[str, str]] = Counter()
    for event in events:
        family = event["kind"].split(".")[0]
        recorded[event["kind"], event["data"].get(f"{family}_id") or event["sandbox_id"]] += 1

    once = [("snapshot.created", snapshot.id) for snapshot in journal.snapshots]
    once += [("task.created", task.id) for task in journal.tasks]
    at_least: dict[tuple[str, str], int] = {}
    for claim in journal.claims:
        id = claim.sandbox["id"]
        once += [("sandbox.created", id), ("sandbox.stopped", id)]
        at_least |= {("sandbox.paused", id): claim.pauses, ("sandbox.resumed", id): claim.resumes}
        # A start that is repeated after a restart of the worker is recorded again.
        at_least |= {(kind, exec): 1 for exec in claim.execs for kind in ("exec.started", "exec.ended")}
    found = [f"{id} has {recorded[kind, id]} of {kind}" for kind, id in once if recorded[kind, id] != 1]
    found += [f"{id} lacks {kind}" for (kind, id), least in at_least.items() if recorded[kind, id] < least]
    for kind, id in list(recorded):
        if kind == "exec.started" and not recorded["exec.ended", id] + recorded["exec.refused", id]:
            found.append(f"{id} started and never ended")
    return found


async def spoil_record(stack: Stack, journal: Journal) -> None:
    """Claims an exec that the log never saw."""
    journal.claims[0].execs.append("an exec")


async def undelivered(stack: Stack, journal: Journal) -> list[str]:
    def key(kind: str, event: Json) -> str:
        return f"{kind} {json.dumps(event['data'], sort_keys=True)}"

    heard = Counter(key(event["type"], event) for event in {it["id"]: it for it in journal.webhooks}.values())
    sent = Counter(key(it["kind"], it) for it in await _events(stack) if it["kind"].split(".")[0] in FAMILIES)
    return [f"never arrived: {it}" for it in sent - heard] + [f"is not in the audit log: {it}" for it in heard - sent]


async def spoil_deliveries(stack: Stack, journal: Journal) -> None:
    """Forgets an event."""
    lost = journal.webhooks[0]["id"]
    journal.webhooks[:] = [event for event in journal.webhooks if event["id"] != lost]
