"""A private installation in which every part is a process of its own."""

import asyncio
import contextlib
import json
import os
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import LiteralString

import psycopg
from psycopg.rows import dict_row

from . import disk, services
from .api import UNANSWERED, Api, Json, session
from .daemon import Daemon, free_port, run_program
from .waiting import until


def binary() -> str:
    return os.environ["PINFOLD_BINARY"]


@dataclass
class Stack:
    home: Path
    postgres: Daemon
    temporal: Daemon
    objects: Daemon
    server: Daemon
    worker: Daemon
    database_url: str
    temporal_address: str
    operator: Api
    api: Api
    """With the admin key of the first tenant."""

    @property
    def daemons(self) -> list[Daemon]:
        return [self.postgres, self.temporal, self.objects, self.server, self.worker]

    @property
    def worker_dir(self) -> Path:
        return self.home / "disk/worker"

    @property
    def worker_id(self) -> str:
        return str(json.loads((self.worker_dir / "worker.json").read_text())["id"])

    @contextlib.asynccontextmanager
    async def database(self) -> AsyncIterator[psycopg.AsyncConnection[Json]]:
        """As the owner of the tables, who sees every tenant's rows."""
        async with await psycopg.AsyncConnection.connect(
            self.database_url, autocommit=True, row_factory=dict_row
        ) as it:
            yield it

    async def sql(self, query: LiteralString, *values: object) -> list[Json]:
        async with self.database() as connection:
            cursor = await connection.execute(query, values or None)
            return await cursor.fetchall() if cursor.description is not None else []

    async def add_tenant(self, name: str, **settings: object) -> Api:
        return self.operator.using((await self.operator.post("/v1/tenants", name=name, **settings))["api_key"])

    async def connected(self) -> None:
        async def is_connected() -> bool:
            return any(worker["connected"] for worker in (await self.operator.get("/v1/workers"))["items"])

        await until("the worker is connected", is_connected)

    async def pool_is_full(self) -> bool:
        return all(pool["ready"] >= pool["target"] for pool in (await self.operator.get("/v1/pools"))["items"])


@contextlib.asynccontextmanager
async def running(
    home: Path,
    server_args: Sequence[str] = (),
    worker_args: Sequence[str] = (),
    small_disk: bool = False,
    before_temporal: Callable[[str], contextlib.AbstractAsyncContextManager[str]] = contextlib.nullcontext,
) -> AsyncIterator[Stack]:
    """`before_temporal` turns Temporal's address into the one that the server dials."""
    home.mkdir(mode=0o711, exist_ok=True)
    async with contextlib.AsyncExitStack() as undo:
        http = await undo.enter_async_context(session())
        postgres, database_url = await services.postgres(home)
        temporal, temporal_address = services.temporal(home)
        objects, object_settings = services.minio(home, http)
        for service in (postgres, temporal, objects):
            undo.push_async_callback(service.stop)
        await run_program(binary(), "prepare")
        await start_all(postgres, temporal, objects)

        address, worker_key = f"127.0.0.1:{free_port()}", secrets.token_hex(32)
        operator = Api(http, f"http://{address}", secrets.token_hex(32))
        settings = object_settings | {
            "PINFOLD_DATABASE_URL": database_url,
            "PINFOLD_TEMPORAL_ADDRESS": await undo.enter_async_context(before_temporal(temporal_address)),
            "PINFOLD_MASTER_KEY": secrets.token_hex(32),
            "PINFOLD_OPERATOR_KEY": operator.key,
            "PINFOLD_WORKER_KEY": worker_key,
        }
        argv = [binary(), "server", "--listen", address, *server_args]
        server = Daemon("server", argv, home / "server.log", lambda: operator.answers("/readyz"), settings)
        undo.push_async_callback(server.stop)
        await server.start()

        if small_disk:
            await undo.enter_async_context(disk.mounted(home / "disk"))
        worker = _worker(home, operator, worker_key, worker_args)
        undo.push_async_callback(_remove_sandboxes, worker)
        await worker.start()

        stack = Stack(
            home, postgres, temporal, objects, server, worker, database_url, temporal_address, operator, operator
        )
        stack.api = await stack.add_tenant("first")
        await stack.connected()
        yield stack


async def start_all(*daemons: Daemon) -> None:
    async with asyncio.TaskGroup() as group:
        for daemon in daemons:
            group.create_task(daemon.start())


def _worker(home: Path, server: Api, key: str, args: Sequence[str]) -> Daemon:
    address = f"127.0.0.1:{free_port()}"

    async def is_ready() -> bool:
        try:
            await Api(server.http, f"http://{address}", "").send("GET", "/healthz")
        except UNANSWERED:
            return False
        return True

    (home / "volumes").mkdir()
    argv = [binary(), "worker", "--server", server.url, "--listen", address, "--on-exit", "stop"]
    argv += ["--state-dir", str(home / "disk/worker"), "--volumes-dir", str(home / "volumes"), *args]
    return Daemon("worker", argv, home / "worker.log", is_ready, {"PINFOLD_WORKER_KEY": key})


async def _remove_sandboxes(worker: Daemon) -> None:
    """Sandboxes outlive a worker that was killed, and only a worker removes them."""
    if not worker.is_up:
        await worker.start()
    await worker.stop()
