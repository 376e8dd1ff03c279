"""A private `pinfold dev`, which can reach nothing but itself."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import requests

# Far above what a loaded machine needs. Only a failing test waits this long.
PATIENCE = 120
SPEC_FILE = Path(__file__).parents[2] / "openapi/openapi.json"
SPEC = json.loads(SPEC_FILE.read_text())


def eventually(probe):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


class Caller(requests.Session):
    def __init__(self, url, key):
        super().__init__()
        self.url, self.trust_env = url, False
        self.headers["authorization"] = f"Bearer {key}"

    def send_to(self, method, path, body=None, **options):
        return self.request(method, self.url + path, json=body, timeout=PATIENCE, allow_redirects=False, **options)

    def must(self, method, path, body=None, **options):
        reply = self.send_to(method, path, body, **options)
        assert reply.ok, f"{method} {path}: {reply.text}"
        return reply.json() if reply.content else None


class Stack:
    def __init__(self, home: Path):
        assert [name for _, name in socket.if_nameindex() if is_up(name)] == ["lo"], "run this through its script"
        self.log, self.data = home / "dev.log", home / "dev"

    def start(self, *flags):
        file = self.data / "connection.json"
        file.unlink(missing_ok=True)
        options = ["--port", "0", "--pool-size", "1", "--on-exit", "stop", "--no-package-discovery"]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [os.environ["PINFOLD_BINARY"], "dev", *options, *flags, "--data-dir", self.data],
                env={"PATH": os.environ["PATH"]},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: file.exists() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.connection = json.loads(file.read_text())
        self.url = self.connection["url"]
        self.operator = Caller(self.url, self.connection["operator_key"])

    def new_tenant(self, name):
        """Its admin."""
        return Caller(self.url, self.operator.must("POST", "/v1/tenants", {"name": name})["api_key"])

    def errors(self):
        return [line for line in self.log.read_text().splitlines() if " ERROR " in line or "panicked" in line]

    def stop(self):
        # Sandboxes outlive a crash, and the next start adopts them.
        if (self.process.poll() or 0) < 0:
            self.start()
        self.process.terminate()
        self.process.wait(PATIENCE)


def is_up(interface):
    """Some kernels give every new namespace tunnel devices, which are down."""
    return bool(subprocess.run(["ip", "link", "show", "up", "dev", interface], capture_output=True, check=True).stdout)
