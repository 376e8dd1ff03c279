"""Nothing is held for a sandbox that its client has released."""

from pathlib import Path

from ..rig import host
from ..rig.stack import Stack
from ..workload.journal import Journal

PLANTED = "sbx" + "0" * 26


async def on_host(stack: Stack, journal: Journal) -> list[str]:
    traces = host.traces(stack)
    warm = await stack.sql("SELECT id FROM sandboxes WHERE tenant_id IS NULL AND state = 'starting'")
    return [trace for sandbox, trace in traces if {"id": sandbox} not in warm]


def _planted(stack: Stack) -> Path:
    root = Path("/sys/fs/cgroup")
    return (root / "pids" if (root / "pids").is_dir() else root) / f"pinfold-{stack.worker_id}-{PLANTED}"


async def spoil_host(stack: Stack, journal: Journal) -> None:
    """Leaves a cgroup."""
    _planted(stack).mkdir()


async def mend_host(stack: Stack) -> None:
    if _planted(stack).exists():
        _planted(stack).rmdir()


async def of_quota(stack: Stack, journal: Journal) -> list[str]:
    team = (await stack.api.get("/v1/me"))["team_id"]
    used = (await stack.api.get(f"/v1/teams/{team}/quota"))["used"]
    found = [f"the team still uses {used}"] if any(used.values()) else []
    left = "SELECT id, state FROM sandboxes WHERE state <> 'stopped' AND (tenant_id IS NOT NULL OR state <> 'starting')"
    found += [f"{row['id']} is still {row['state']}" for row in await stack.sql(left)]
    # The row of one that failed stays for hours, in case an upload is still under way.
    kept = (
        "SELECT id, purpose, state FROM snapshots WHERE state = 'capturing' OR (state = 'ready' AND purpose <> 'user')"
    )
    return found + [f"the snapshot {row} is still there" for row in await stack.sql(kept)]


async def spoil_quota(stack: Stack, journal: Journal) -> None:
    """Leaves a sandbox running."""
    await stack.api.create()
