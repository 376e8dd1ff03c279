"""The stack under test, and the variables that point E2B's SDKs at it. As a program, it runs a command with them."""

import json
import os
import shlex
import subprocess
import sys
import time
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import urlsplit

# Far above what a loaded machine needs. Only a failing test waits this long.
PATIENCE = float(os.environ.get("PINFOLD_TEST_PATIENCE", "180"))
BINARY = os.environ.get("PINFOLD_BINARY", str(Path(__file__).parents[2] / "target/debug/pinfold"))
BUILD_INTERPRETER = ("template", "build", "code-interpreter", "--built-in")


def eventually(probe):
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found


def unique():
    """A name that no other test or run has used on this stack."""
    return f"t{uuid.uuid4().hex[:12]}"


def e2b_key(key):
    return "e2b_" + key.removeprefix("pf_")


class Server:
    """Pinfold's own API and command line."""

    def __init__(self, file=None):
        file = file or os.environ.get("PINFOLD_TEST_CONNECTION")
        assert file, "these tests need a stack; run scripts/check-e2b"
        self.connection = json.loads(Path(file).read_text())
        self.url, self.api_key, self.operator_key = (self.connection[key] for key in ("url", "api_key", "operator_key"))
        assert urlsplit(self.url).hostname == "127.0.0.1", f"{self.url} is not on loopback"
        self.env = os.environ | {"PINFOLD_URL": self.url, "PINFOLD_API_KEY": self.api_key}

    def call(self, method, path, body=None, key=None):
        headers = {"authorization": f"Bearer {key or self.api_key}", "content-type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as reply:
            return json.loads(reply.read() or "null")

    def command(self, *arguments, key=None):
        env = self.env | {"PINFOLD_API_KEY": key or self.api_key}
        done = subprocess.run([BINARY, *arguments], env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def new_tenant(self, **fields):
        return self.call("POST", "/v1/tenants", {"name": unique(), **fields}, self.operator_key)


def point_sdks_at(server):
    """Must come before an SDK is imported: a variable that is missing sends it to E2B's cloud."""
    for name in list(os.environ):
        if name.startswith("E2B_") or name.lower() in ("http_proxy", "https_proxy", "all_proxy"):
            del os.environ[name]
    for line in server.command("env", "--e2b").splitlines():
        match shlex.split(line, comments=True):
            case ["export", assignment]:
                name, _, value = assignment.partition("=")
                os.environ[name] = value
            case words:
                assert words in ([], ["unset", "E2B_DEBUG"]), f"`pinfold env --e2b` printed {line!r}"
    for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"):
        assert os.environ.get(name) == server.url, f"{name} is {os.environ.get(name)}, not the stack on loopback"
    domain = os.environ.get("E2B_DOMAIN", "")
    assert f".{urlsplit('//' + domain).hostname}".endswith(".localhost"), f"E2B_DOMAIN is {domain!r}, not loopback"
    assert "E2B_DEBUG" not in os.environ
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "true"


if __name__ == "__main__":
    point_sdks_at(Server())
    os.execvp(sys.argv[1], sys.argv[1:])
