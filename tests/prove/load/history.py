"""Claims and lists, timed on a nearly empty database and then on one with a long history."""

import asyncio
import time
from pathlib import Path

from ..rig.api import Json, path_of
from ..rig.report import Report, percentile, spread
from ..rig.stack import Stack, running
from ..rig.waiting import Broken, timed, until
from .measure import scaled

SANDBOXES = 100_000
AUDIT_ROWS = 1_000_000
CLAIMS = 100
READS = 1000
PAGE = 10
"""Full in both databases, so that the replies are alike."""
CHAINING_PATIENCE = 3600

# Each copy carries its models along: a join with tables that have just grown could be planned as if they had not.
PLAN_COPIES = """
    CREATE TEMPORARY TABLE copies AS
    SELECT 'sbx' || left(md5(n::text), 26) AS id, n, now() - interval '1 hour' - n * interval '30 days' / %(count)s AS at,
           s.tenant_id, s.team_id, s AS sandbox, m AS meter
    FROM sandboxes s JOIN meters m ON m.sandbox_id = s.id, generate_series(%(count)s::int, 1, -1) AS n
    WHERE s.id = %(model)s"""
# The lock that DISABLE TRIGGER takes lasts until the commit, so no row of the server's misses a trigger.
ADD_SANDBOXES = """
    BEGIN;
    ALTER TABLE sandboxes DISABLE TRIGGER USER;
    INSERT INTO sandboxes SELECT copy.* FROM copies, jsonb_populate_record(sandbox, jsonb_build_object(
        'id', copies.id, 'created_at', at, 'launched_at', at, 'stopped_at', at + interval '1 minute',
        'name', 'old-' || n, 'labels', jsonb_build_object('run', 'old-' || n))) AS copy;
    ALTER TABLE sandboxes ENABLE TRIGGER USER;
    INSERT INTO sandbox_labels SELECT team_id, label_digest('run', 'old-' || n), at, id FROM copies;
    INSERT INTO meters SELECT copy.* FROM copies, jsonb_populate_record(meter, jsonb_build_object(
        'sandbox_id', id, 'accounts', ARRAY[id], 'reported_at', at)) AS copy;
    INSERT INTO ledger (tenant_id, team_id, day, sandbox_id, wall_ms)
        SELECT tenant_id, team_id, at::date, id, 60000 FROM copies;
    COMMIT"""
# The server chains these as it does any other event, so the log stays valid.
ADD_EVENTS = """
    INSERT INTO audit_inbox (team_id, time, kind, actor, sandbox_id, trace_id, data)
    SELECT team_id, at, 'file.read', '{"type":"system"}', id, md5(id),
           json_build_object('operation', 'read', 'path', '/workspace/file-' || k)
    FROM copies, generate_series(1, %s::int) AS k ORDER BY at"""


async def run(home: Path, report: Report, scale: float) -> None:
    count, claims, reads = scaled(SANDBOXES, scale), scaled(CLAIMS, scale, least=PAGE), scaled(READS, scale, least=20)
    async with running(home, ["--pool-size", "2"]) as stack:
        live = await stack.api.create(name="live", labels={"run": "live"})
        for _ in range(PAGE):
            await stack.api.run(live, "true")
        model = await stack.api.create()
        await stack.api.run(model, "true")
        await stack.api.delete(path_of(model))
        await _time_claims(stack, PAGE)
        empty = {"claim": await _time_claims(stack, claims)} | await _time_lists(stack, live, reads)

        began = time.monotonic()
        await _fill(stack, model, count)
        (rows,) = await stack.sql(
            """SELECT (SELECT count(*) FROM sandboxes WHERE state = 'stopped') AS sandboxes,
                      (SELECT count(*) FROM audit_log) AS events"""
        )
        took = time.monotonic() - began
        report.note(f"{rows['sandboxes']:,} stopped sandboxes and {rows['events']:,} audit rows, made in {took:.0f} s")
        await _time_claims(stack, PAGE)
        full = {"claim": await _time_claims(stack, claims)} | await _time_lists(stack, live, reads)

    for call in empty:
        ratio = percentile(full[call], 50) / percentile(empty[call], 50)
        report.note(f"{call}: {spread(empty[call])} when empty; {spread(full[call])} when full")
        report.target(f"{call}: the median is within 1.5 times ({ratio:.2f})", ratio <= 1.5)


async def _fill(stack: Stack, model: Json, count: int) -> None:
    """Copies a real stopped sandbox, with its meter, over the last 30 days."""

    async def is_chained() -> bool:
        return not await stack.sql("SELECT 1 FROM audit_inbox LIMIT 1")

    async def is_metered() -> bool:
        return bool(await stack.sql("SELECT 1 FROM meters WHERE sandbox_id = %s AND closed", model["id"]))

    await until("the model's meter is closed", is_metered)
    async with stack.database() as database:
        await database.execute("SET statement_timeout = '10min'")
        await database.execute(PLAN_COPIES, {"model": model["id"], "count": count})
        await database.execute(ADD_SANDBOXES)
        await database.execute("ANALYZE sandboxes, sandbox_labels, meters, ledger")
        await database.execute(ADD_EVENTS, [AUDIT_ROWS // SANDBOXES])
        await database.execute("ANALYZE audit_inbox")
        await until("the events are chained", is_chained, CHAINING_PATIENCE, every=1)
        # Autovacuum would have kept up with a history that grew over a month.
        await database.execute("VACUUM ANALYZE")


async def _time_claims(stack: Stack, count: int) -> list[float]:
    seconds = []
    for _ in range(count):
        await until("the pool is full", stack.pool_is_full)
        await asyncio.sleep(0.1)
        began = time.perf_counter()
        sandbox = (await stack.api.send("POST", "/v1/sandboxes")).accepted().json
        seconds.append(time.perf_counter() - began)
        if not sandbox["warm"]:
            raise Broken("a create was cold although the pool was full")
        await stack.api.delete(path_of(sandbox))
    return seconds


async def _time_lists(stack: Stack, live: Json, count: int) -> dict[str, list[float]]:
    lists = {
        "sandboxes": "/v1/sandboxes?",
        "sandboxes by state": "/v1/sandboxes?state=running&",
        "sandboxes by name": "/v1/sandboxes?name=live&",
        "sandboxes by label": "/v1/sandboxes?label=run%3Dlive&",
        "latest events": "/v1/audit?order=desc&",
        "events by sandbox": f"/v1/audit?order=desc&sandbox_id={live['id']}&",
        "events by kind": "/v1/audit?order=desc&kind=exec&",
    }
    await until("the pool is full", stack.pool_is_full)
    paths = {f"list of {name}": f"{query}limit={PAGE}" for name, query in lists.items()}
    for path in paths.values():
        if not (await stack.api.get(path))["items"]:
            raise Broken(f"{path} lists nothing")
    # They take turns, so that a noisy moment falls on all of them.
    seconds: dict[str, list[float]] = {name: [] for name in paths}
    for _ in range(count):
        for name, path in paths.items():
            seconds[name].append(await timed(stack.api.get(path)))
    return seconds
