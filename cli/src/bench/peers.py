"""Prints the seconds that each of COUNT runs of `echo` takes with one peer, after a first that warms it."""

import contextlib
import http.client
import importlib
import json
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

peer, count, root = sys.argv[1:]
ECHO = ["/bin/echo", "hello"]
Run = Callable[[], str]
cleanup = contextlib.ExitStack()


def program(name: str, package: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is missing; run `apt-get install {package}`")


def output_of(argv: list[str]) -> str:
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def bubblewrap() -> Iterator[Run]:
    argv = [program("bwrap", "bubblewrap"), "--unshare-all", "--ro-bind", root, "/", "--proc", "/proc", "--dev", "/dev"]
    yield lambda: output_of(argv + ECHO)


@contextlib.contextmanager
def runc() -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as bundle:
        argv = [program("runc", "runc"), "--root", f"{bundle}/state"]
        output_of([*argv, "spec", "--bundle", bundle])
        config = Path(bundle, "config.json")
        spec = json.loads(config.read_text())
        spec["root"]["path"] = root
        spec["process"].update(terminal=False, args=ECHO)
        config.write_text(json.dumps(spec))
        yield lambda: output_of([*argv, "run", "--bundle", bundle, f"bench-{secrets.token_hex(4)}"])


@contextlib.contextmanager
def swe_rex() -> Iterator[Run]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = secrets.token_hex()
    argv = [f"{sys.prefix}/bin/swerex-remote", "--host", "127.0.0.1", "--port", str(port), "--auth-token", token]
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def run() -> str:
        headers = {"X-API-Key": token, "Content-Type": "application/json"}
        connection.request("POST", "/execute", json.dumps({"command": ECHO}), headers)
        return str(json.load(connection.getresponse())["stdout"])

    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(ConnectionRefusedError):
                    connection.connect()
                    break
                time.sleep(0.1)
            yield run
        finally:
            server.terminate()


@contextlib.contextmanager
def e2b() -> Iterator[Run]:
    sandboxes = importlib.import_module("e2b").Sandbox

    def run() -> str:
        sandbox = sandboxes.create()
        # The pool refills meanwhile.
        cleanup.callback(time.sleep, 0.5)
        cleanup.callback(sandbox.kill)
        return str(sandbox.commands.run("echo hello").stdout)

    yield run


def timed(run: Run) -> float:
    with cleanup:
        began = time.perf_counter()
        output = run()
        elapsed = time.perf_counter() - began
    return elapsed if output == "hello\n" else sys.exit(f"it printed {output!r}")


with {"bubblewrap": bubblewrap, "runc": runc, "swe-rex": swe_rex, "e2b": e2b}[peer]() as one_run:
    print(*[timed(one_run) for _ in range(int(count) + 1)][1:])
