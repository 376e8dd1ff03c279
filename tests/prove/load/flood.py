"""One tenant floods the API, and another's calls are timed before and meanwhile."""

import asyncio
import contextlib
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from pathlib import Path

from ..rig.api import Api, Json, path_of
from ..rig.report import Report, percentile, spread
from ..rig.stack import Stack, running
from ..rig.waiting import PATIENCE, Broken, timed, until
from .measure import scaled

CONNECTIONS = 64
ROUNDS = 200
ROUND_SECONDS = 0.5
LONGEST_SECONDS = 120
LOW_RATE = 10
FLOODERS_QUOTA = {"sandboxes": 4}


async def run(home: Path, report: Report, scale: float) -> None:
    rounds, connections = scaled(ROUNDS, scale), scaled(CONNECTIONS, scale, least=4)
    async with running(home, ["--pool-size", "8"]) as stack:
        flooding = await stack.add_tenant("flooding", quota=FLOODERS_QUOTA)
        slow = flooding.using((await flooding.post("/v1/api-keys", requests_per_second=LOW_RATE))["api_key"])
        sandbox = await stack.api.create()
        await until("the pool is full", stack.pool_is_full)
        await _time_calls(stack, sandbox, 3)
        alone = await _time_calls(stack, sandbox, rounds)

        for limit, api in {f"limited to {LOW_RATE} a second": slow, "at the default limit": flooding}.items():
            report.event(f"a flood on {connections} connections, {limit}")
            async with _flood(api, connections, report):
                flooded = await _time_calls(stack, sandbox, rounds)
            for call in alone:
                ratio = percentile(flooded[call], 99) / percentile(alone[call], 99)
                report.note(f"{call}: {spread(alone[call])} alone; {spread(flooded[call])} in the flood")
                report.target(f"{call}: the p99 at most doubles ({ratio:.2f} times)", ratio <= 2)


@contextlib.asynccontextmanager
async def _flood(api: Api, connections: int, report: Report) -> AsyncIterator[None]:
    argv = [sys.executable, "-B", "-m", f"{__package__}.flooder", api.url, str(connections)]
    env = os.environ | {"FLOOD_KEY": api.key}
    flooder = await asyncio.create_subprocess_exec(*argv, env=env, stdout=asyncio.subprocess.PIPE)
    assert flooder.stdout
    try:
        await asyncio.wait_for(flooder.stdout.readline(), PATIENCE)
        began = time.monotonic()
        yield
        if flooder.returncode is not None:
            raise Broken("the flood ended before the measurement did")
    finally:
        if flooder.returncode is None:
            flooder.terminate()
        output, _ = await flooder.communicate()
    statuses: dict[str, int] = json.loads(output)
    report.note(f"{sum(statuses.values()) / (time.monotonic() - began):.0f} requests a second, by status {statuses}")
    report.target("the flood gets only successes and 429s", all(it[0] == "2" or it == "429" for it in statuses))


async def _time_calls(stack: Stack, sandbox: Json, rounds: int) -> dict[str, list[float]]:
    api, path, command = stack.api, path_of(sandbox), {"command": "true"}
    seconds: dict[str, list[float]] = defaultdict(list)
    made: Json = {}

    async def create() -> None:
        made.update((await api.send("POST", "/v1/sandboxes")).accepted().json)

    deadline = time.monotonic() + LONGEST_SECONDS
    while len(seconds["get"]) < rounds and time.monotonic() < deadline:
        began = time.monotonic()
        seconds["get"].append(await timed(api.get(path)))
        seconds["relayed exec"].append(await timed(api.post(f"{path}/execs", **command)))
        seconds["direct exec"].append(await timed(api.direct(sandbox).post(f"{path}/execs", **command)))
        seconds["create"].append(await timed(create()))
        await api.delete(path_of(made))
        await asyncio.sleep(began + ROUND_SECONDS - time.monotonic())
    return seconds
