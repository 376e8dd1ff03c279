"""Keeps a private `pinfold dev` and its sites running, until it is interrupted or the command of --run ends."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import sites
from environment import BINARY, BUILD_INTERPRETER, PATIENCE, Server, eventually

FIRST_BROWSER = ("browser.stdout", "browser.stderr")


@contextlib.contextmanager
def running(command, log, env):
    with log.open("ab") as output:
        process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE)


def first_use_of_browser(server, home):
    """Begins it unless the stack has had one, and keeps its output for test_browser.py."""
    stdout, stderr = (home / name for name in FIRST_BROWSER)
    if stdout.exists():
        return None
    command = [BINARY, "run", "--template", "browser", "--", "echo", "ran"]
    with stdout.open("wb") as out, stderr.open("wb") as err:
        return subprocess.Popen(command, env=server.env, stdin=subprocess.DEVNULL, stdout=out, stderr=err)


def configure(server):
    server.call("PUT", "/v1/secrets/team", {"value": sites.TEAM_TOKEN, "hosts": ["vault.test"]})
    team = server.call("GET", "/v1/teams")["items"][0]["id"]
    server.call("PUT", f"/v1/teams/{team}/policy", sites.POLICY)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", nargs="?", type=Path, help="where its data stays; a temporary folder by default")
    parser.add_argument("--build-templates", action="store_true", help="begin to build the built-in ones at once")
    parser.add_argument("--run", nargs=argparse.REMAINDER, help="a command, which gets PINFOLD_TEST_CONNECTION")
    arguments = parser.parse_args()
    assert os.geteuid() == 0, "sandboxes need root"
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with contextlib.ExitStack() as cleanup:
        # `/tmp` is often in memory, where sandboxes' disks would count against their memory limits.
        home = arguments.home or cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="pinfold-test-", dir="/var/tmp")
        )
        home = Path(home).resolve()
        home.mkdir(parents=True, exist_ok=True)
        log, started, configured = home / "dev.log", home / "dev/connection.json", home / "connection.json"
        started.unlink(missing_ok=True)
        configured.unlink(missing_ok=True)

        options = ["--port", "0", "--pool-size", "2", "--on-exit", "stop", "--data-dir", started.parent]
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PINFOLD_", "SUDO_"))}
        dev = cleanup.enter_context(running([BINARY, "dev", *options, *sites.start(home)], log, env))
        eventually(lambda: started.exists() or dev.poll() is not None)
        assert dev.poll() is None, log.read_text()
        server = Server(started)
        configure(server)
        configured.touch(mode=0o600)
        configured.write_text(json.dumps(server.connection))
        cleanup.callback(configured.unlink)
        if arguments.build_templates:
            cleanup.enter_context(running([BINARY, *BUILD_INTERPRETER], home / "interpreter.log", server.env))
            if first_use := first_use_of_browser(server, home):
                cleanup.callback(first_use.wait, PATIENCE)
                cleanup.callback(first_use.terminate)

        if not arguments.run:
            print(f"export PINFOLD_TEST_CONNECTION={configured}", flush=True)
            return dev.wait()
        status = subprocess.call(arguments.run, env=os.environ | {"PINFOLD_TEST_CONNECTION": str(configured)})
        if status != 0:
            print("The end of the stack's log:", *log.read_text().splitlines()[-40:], sep="\n", file=sys.stderr)
        return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
