"""Sandboxes with a sleeping server, which are never frozen. How many fit on each of gVisor's platforms?"""

import os
import time
from pathlib import Path

from ..rig import host
from ..rig.api import Json, path_of
from ..rig.report import Report, percentile, spread
from ..rig.stack import Stack, running
from ..rig.waiting import Broken, until
from .measure import MIB, cores_used, scaled

MOST = 300
STEP = 10
PLATFORMS = ("systrap", "ptrace", "kvm")
SATURATED_SHARE = 0.8
"""Of the machine's cores, with nobody calling."""
SATURATED_P99 = 1.0

SERVER = """
import socket
listener = socket.create_server(("127.0.0.1", 8000))
while True:
    with listener.accept()[0] as peer:
        peer.recv(65536)
        peer.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 5\\r\\nConnection: close\\r\\n\\r\\nawake")
"""


async def run(home: Path, report: Report, scale: float) -> None:
    home.mkdir(mode=0o711)
    for platform in PLATFORMS:
        report.event(platform)
        if platform == "kvm" and not Path("/dev/kvm").exists():
            report.note("not run: this machine has no /dev/kvm")
            continue
        async with running(home / platform, ["--pool-size", "0"], ["--platform", platform]) as stack:
            await _fill(stack, report, platform, scaled(MOST, scale), scaled(STEP, scale, least=5))


async def _fill(stack: Stack, report: Report, platform: str, most: int, step: int) -> None:
    sandboxes: list[Json] = []
    refused = saturated = False
    while len(sandboxes) < most and not (refused or saturated):
        for _ in range(min(step, most - len(sandboxes))):
            reply = await stack.api.send("POST", "/v1/sandboxes", {"ttl_seconds": 7200})
            if platform == "kvm" and not sandboxes and reply.status in (202, 502):
                cause = reply.json.get("detail", "the first had not started after a minute")
                report.note(f"not run: this machine's KVM starts no sandbox: {cause[:300]}")
                return
            if refused := reply.status == 429:
                break
            sandboxes.append(reply.accepted().json)
            await _serve(stack, sandboxes[-1])
        if not sandboxes:
            raise Broken("the worker refused the first sandbox")
        cores = await cores_used(stack)
        seconds = [await _call(stack, sandbox) for sandbox in sandboxes]
        count, used = len(sandboxes), cores["sandboxes"] + cores["worker"]
        report.note(
            f"{count:4} awake: {used:.2f} cores ({cores['sandboxes'] / count:.2%} of one each, and {cores['worker']:.1%}"
            f" for the worker), {host.sandbox_memory_bytes(stack.worker_id) / count / MIB:.0f} MiB each,"
            f" a request {spread(seconds)}"
        )
        saturated = used > SATURATED_SHARE * (os.cpu_count() or 1) or percentile(seconds, 99) > SATURATED_P99
    outcome = "saturated at" if saturated else "refused more after" if refused else "had room for all"
    report.target(
        f"{platform}: the worker refuses more before it saturates ({outcome} {len(sandboxes)})", not saturated
    )


async def _serve(stack: Stack, sandbox: Json) -> None:
    await stack.api.reaches(path_of(sandbox), "running", "starting")
    command = 'python3 -S -c "$SERVER" >/dev/null 2>&1 &'
    await stack.api.post(f"{path_of(sandbox)}/execs", command=command, env={"SERVER": SERVER})
    await until("the server listens", lambda: stack.api.direct(sandbox).answers(f"{path_of(sandbox)}/ports/8000/"))


async def _call(stack: Stack, sandbox: Json) -> float:
    began = time.perf_counter()
    reply = await stack.api.direct(sandbox).send("GET", f"{path_of(sandbox)}/ports/8000/")
    if reply.text != "awake":
        raise Broken(f"the server in {sandbox['id']} answered {reply.status} {reply.text}")
    return time.perf_counter() - began
