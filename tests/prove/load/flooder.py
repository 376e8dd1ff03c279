"""The flooding tenant. It is a process of its own, so that it does not delay the other tenant's client."""

import asyncio
import json
import os
import signal
import sys
import time
from collections import Counter

from ..rig.api import UNANSWERED, Api, Json, path_of, session

LONGEST_SECONDS = 600


async def flood(url: str, key: str, connections: int) -> None:
    """Says when it has begun. After SIGTERM, prints how often it got each status."""
    stop, deadline = asyncio.Event(), time.monotonic() + LONGEST_SECONDS
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    statuses: Counter[int] = Counter()
    async with session() as http:
        api = Api(http, url, key)
        sandbox = await api.create()
        calls: list[tuple[str, str, Json | None]] = [
            ("POST", "/v1/sandboxes", {"ttl_seconds": 1}),
            ("GET", "/v1/sandboxes?limit=1000", None),
            ("GET", "/v1/audit?limit=1000", None),
            ("POST", f"{path_of(sandbox)}/execs", {"command": "true"}),
        ]

        async def hammer(number: int) -> None:
            while not stop.is_set() and time.monotonic() < deadline:
                try:
                    status = (await api.send(*calls[number % len(calls)])).status
                except UNANSWERED:
                    status = 0
                statuses[status] += 1
                if statuses.total() == connections:
                    print("flooding", flush=True)

        await asyncio.gather(*(hammer(number) for number in range(connections)))
    print(json.dumps(statuses))


if __name__ == "__main__":
    # A real one would use another machine's CPU.
    os.nice(19)
    asyncio.run(flood(sys.argv[1], os.environ["FLOOD_KEY"], int(sys.argv[2])))
