"""Postgres, Temporal and MinIO, each on loopback with its data in a folder of the run."""

import pwd
import secrets
import shutil
import signal
from pathlib import Path

import aiohttp
import psycopg
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from .api import Api
from .daemon import Daemon, free_port, program, run_program


async def postgres(home: Path) -> tuple[Daemon, str]:
    """With the URL of a database whose role is no superuser."""
    user = "postgres" if any(entry.pw_name == "postgres" for entry in pwd.getpwall()) else "nobody"
    binary, data, port, password = program("postgres"), home / "postgres", free_port(), secrets.token_hex(16)
    data.mkdir()
    shutil.chown(data, user)
    options = ["--auth=reject", "--encoding=UTF8", "--locale=C", "--username=postgres", "--no-sync"]
    await run_program(binary.with_name("initdb"), *options, data, user=user)
    sql = f"CREATE ROLE pinfold LOGIN CREATEROLE PASSWORD '{password}'\nCREATE DATABASE pinfold OWNER pinfold\n"
    await run_program(binary, "--single", "-F", "-c", "exit_on_error=on", "-D", data, "postgres", user=user, stdin=sql)
    (data / "pg_hba.conf").write_text("host all pinfold 127.0.0.1/32 scram-sha-256\n")
    url = f"postgres://pinfold:{password}@127.0.0.1:{port}/pinfold"

    async def is_ready() -> bool:
        try:
            await (await psycopg.AsyncConnection.connect(url)).close()
        except psycopg.OperationalError:
            return False
        return True

    settings = [f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", "jit=off"]
    argv = [str(binary), "-D", str(data), *(f"--{setting}" for setting in settings)]
    log = home / "postgres.log"
    return Daemon("database", argv, log, is_ready, user=user, stop_signal=signal.SIGINT, dies_with_children=True), url


def temporal(home: Path) -> tuple[Daemon, str]:
    """The development server, set up as `pinfold dev` does, with its address."""
    port = free_port()
    address = f"127.0.0.1:{port}"

    async def is_ready() -> bool:
        try:
            client = await Client.connect(address)
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="default"))
        except (RuntimeError, RPCError):
            return False
        return True

    argv = [str(program("temporal")), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    argv += ["--log-level", "error", "--db-filename", str(home / "temporal.db")]
    argv += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=NORMAL"]
    for setting in ["frontend.enableServerVersionCheck=false", "history.transferProcessorMaxPollRPS=1000"]:
        argv += ["--dynamic-config-value", setting]
    env = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    return Daemon("Temporal server", argv, home / "temporal.log", is_ready, env, stop_signal=signal.SIGKILL), address


def minio(home: Path, http: aiohttp.ClientSession) -> tuple[Daemon, dict[str, str]]:
    """With the variables that point a server at its bucket, which is the folder `minio/bucket`."""
    (home / "minio/bucket").mkdir(parents=True)
    address, password = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    api = Api(http, f"http://{address}", "")
    argv = [str(program("minio")), "server", "--quiet", "--address", address, str(home / "minio")]
    # Without MINIO_CI_CD it refuses a folder on the root disk.
    env = {"MINIO_ROOT_USER": "pinfold", "MINIO_ROOT_PASSWORD": password, "MINIO_CI_CD": "on"}
    env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    daemon = Daemon(
        "object store",
        argv,
        home / "minio.log",
        lambda: api.answers("/minio/health/cluster"),
        env,
        stop_signal=signal.SIGKILL,
    )
    return daemon, {
        "PINFOLD_OBJECT_STORE": "s3://bucket",
        "AWS_ENDPOINT": api.url,
        "AWS_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "pinfold",
        "AWS_SECRET_ACCESS_KEY": password,
    }
