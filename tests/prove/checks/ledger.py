"""Meters, ledger, daily totals and the API agree with each other, and with the clients' clocks."""

from ..rig.stack import Stack
from ..workload.journal import Journal

SLACK_SECONDS = 2

SANDBOXES = """
    SELECT id, extract(epoch FROM stopped_at - created_at)::float AS lifetime, metered, booked, open_meters
    FROM sandboxes s,
    LATERAL (
        SELECT ARRAY[sum(used[1]), sum(used[2]), sum(used[3]), sum(used[4])]::bigint[] AS metered,
               count(*) FILTER (WHERE NOT closed) AS open_meters
        FROM meters WHERE sandbox_id = s.id
    ) AS meters,
    LATERAL (
        SELECT ARRAY[sum(compute_cost + egress_cost + call_cost), sum(cpu_ms), sum(wall_ms), sum(egress_bytes)]::bigint[]
            AS booked
        FROM ledger WHERE sandbox_id = s.id
    ) AS ledger
    WHERE tenant_id IS NOT NULL"""
DAYS = """
    SELECT account, day, coalesce(cost, 0) AS cost, coalesce(booked, 0) AS booked FROM daily_costs FULL JOIN (
        SELECT unnest(ARRAY[team_id, tenant_id]) AS account, day,
               sum(compute_cost + egress_cost + call_cost + storage_cost) AS booked
        FROM ledger GROUP BY 1, 2
    ) AS sums USING (account, day)"""
TOTAL = "SELECT sum(compute_cost + egress_cost + call_cost + storage_cost)::bigint AS cost FROM ledger"


async def problems(stack: Stack, journal: Journal) -> list[str]:
    held = {claim.sandbox["id"]: claim.held_seconds for claim in journal.claims}
    found = []
    for row in await stack.sql(SANDBOXES):
        id, metered, booked = row["id"], [it or 0 for it in row["metered"]], [it or 0 for it in row["booked"]]
        seconds = booked[2] / 1000
        if metered != booked:
            found.append(f"{id} was metered {metered} and booked {booked}")
        if row["open_meters"] or row["lifetime"] is None:
            found.append(f"{id} is still being metered")
        elif seconds > row["lifetime"] + SLACK_SECONDS:
            found.append(f"{id} lived {row['lifetime']:.1f} s and pays for {seconds:.1f} s")
        if held.get(id) and (not seconds or seconds < held[id] - SLACK_SECONDS):
            found.append(f"{id} ran at least {held[id]:.1f} s and pays for {seconds:.1f} s")
    found += [
        f"a day's total differs from its rows: {it}" for it in await stack.sql(DAYS) if it["cost"] != it["booked"]
    ]
    shown = sum(round(group["cost_usd"] * 1e6) for group in (await stack.operator.get("/v1/usage"))["items"])
    total = (await stack.sql(TOTAL))[0]["cost"]
    if not shown or shown != total:
        found.append(f"the API shows {shown} millionths of a dollar, and the ledger has {total}")
    return found


async def spoil(stack: Stack, journal: Journal) -> None:
    """Books a sandbox's time twice."""
    await stack.sql("UPDATE ledger SET wall_ms = 2 * wall_ms WHERE sandbox_id = %s", journal.claims[0].sandbox["id"])
