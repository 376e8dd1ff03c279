"""What a worker and its sandboxes hold on this machine."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from .stack import Stack

SANDBOX_ID = re.compile(r"sbx[a-z0-9]{26}")


def cgroups(worker_id: str) -> list[Path]:
    """Each sandbox's folder in each hierarchy."""
    found = (Path(parent, name) for parent, names, _ in os.walk("/sys/fs/cgroup") for name in names)
    return [folder for folder in found if folder.name.startswith(f"pinfold-{worker_id}-")]


def processes(worker_id: str) -> Iterator[tuple[int, str]]:
    """Those whose command line or cgroup names the worker, each with that text."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            command = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
            cgroup = Path(f"/proc/{pid}/cgroup").read_text().replace("\n", " ")
            if worker_id in command + cgroup:
                yield pid, f"{command} {cgroup}"


def traces(stack: Stack) -> list[tuple[str, str]]:
    """Every process, mount, cgroup and file that the worker keeps for a sandbox, with the sandbox's id."""
    worker, state = stack.worker_id, stack.worker_dir
    found = [f"process {pid} {text}" for pid, text in processes(worker)]
    mounts = Path("/proc/self/mounts").read_text().splitlines()
    found += [f"mount {line}" for line in mounts if worker in line or str(state) in line]
    found += [f"cgroup {folder}" for folder in cgroups(worker)]
    for folder in (Path("/run/pinfold", worker), state / "sandboxes", state / "meters"):
        found += [f"file {path}" for path in folder.glob("*")]
    return [(match[0], trace[:200]) for trace in found if (match := SANDBOX_ID.search(trace))]


def _control_files(worker_id: str, *names: str) -> Iterator[tuple[str, str]]:
    for folder in cgroups(worker_id):
        for name in names:
            with contextlib.suppress(OSError):
                yield name, (folder / name).read_text()


def frozen_sandboxes(worker_id: str) -> int:
    states = _control_files(worker_id, "freezer.state", "cgroup.events")
    return sum(not {"FROZEN", "frozen 1"}.isdisjoint(text.splitlines()) for _, text in states)


def sandbox_cpu_seconds(worker_id: str) -> float:
    """Used so far by the sandboxes that exist now."""
    total = 0.0
    for name, text in _control_files(worker_id, "cpuacct.usage", "cpu.stat"):
        if name == "cpuacct.usage":
            total += int(text) / 1e9
        elif match := re.search(r"^usage_usec (\d+)", text, re.MULTILINE):
            total += int(match[1]) / 1e6
    return total


def sandbox_memory_bytes(worker_id: str) -> int:
    """The proportional set size of all sandboxes."""
    total = 0
    for pid, _ in processes(worker_id):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += psutil.Process(pid).memory_full_info().pss
    return total


def cpu_seconds(process: psutil.Process, with_children: bool) -> float:
    if not with_children:
        return process.cpu_times().user + process.cpu_times().system
    total = 0.0
    for member in (process, *process.children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
