"""A process that can be killed and started again."""

import asyncio
import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from .waiting import Broken, holds, until

PATH = f"{os.environ['PATH']}:/usr/local/lib/pinfold/bin:/usr/sbin:/sbin"

_ports_given: set[int] = set()


def free_port() -> int:
    """One below the kernel's range for outgoing connections, which could take it while its owner is down."""
    for port in random.sample(range(20_000, 32_000), 100):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port
    raise Broken("found no free port on loopback")


def program(name: str) -> Path:
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    found = shutil.which(name, path=":".join([PATH, *map(str, packaged)]))
    if not found:
        raise SystemExit(f"error: `{name}` is missing; run `scripts/setup --test-tools`")
    return Path(found).resolve()


async def run_program(*argv: str | Path, user: str | None = None, stdin: str = "") -> str:
    done = await asyncio.to_thread(
        subprocess.run, argv, input=stdin, capture_output=True, text=True, env={"PATH": PATH}, cwd="/", user=user
    )
    if done.returncode != 0:
        raise Broken(f"{argv[0]} exited with {done.returncode}: {done.stdout}{done.stderr}".strip())
    return done.stdout


@dataclass(eq=False)
class Daemon:
    """It inherits no variable, so that it knows of no proxy, cloud or collector."""

    name: str
    argv: Sequence[str | Path]
    log: Path
    is_ready: Callable[[], Awaitable[bool]]
    env: Mapping[str, str] = field(default_factory=dict)
    user: str | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    dies_with_children: bool = False
    _child: subprocess.Popen[bytes] | None = None

    @property
    def process(self) -> psutil.Process:
        assert self._child, f"the {self.name} is down"
        return psutil.Process(self._child.pid)

    @property
    def is_up(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def insist_alive(self) -> None:
        if self._child and self._child.poll() is not None:
            last_lines = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
            raise Broken(f"the {self.name} ended by itself with {self._child.returncode}:\n{last_lines}")

    def _spawn(self) -> None:
        assert not self.is_up
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": PATH, "HOME": str(self.log.parent), **self.env},
                cwd="/",
                user=self.user,
                start_new_session=True,
            )

    async def start(self) -> None:
        self._spawn()

        async def is_ready() -> bool:
            self.insist_alive()
            return await self.is_ready()

        await until(f"the {self.name} is ready", is_ready)

    async def kill(self) -> None:
        self.insist_alive()
        victims = [self.process]
        if self.dies_with_children:
            victims[0].suspend()
            victims += victims[0].children(recursive=True)
        for victim in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()

        async def all_dead() -> bool:
            return not self.is_up and not any(map(_lives, victims[1:]))

        await until(f"the {self.name} is dead", all_dead, every=0.02)
        self._child = None

    async def stop(self) -> None:
        async def has_ended() -> bool:
            return not self.is_up

        if self.is_up:
            self.process.send_signal(self.stop_signal)
            if not await holds(has_ended):
                await self.kill()
        self._child = None


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
