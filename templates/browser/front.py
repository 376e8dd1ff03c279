"""Keeps Chromium running, and serves its DevTools protocol at an address that does not change.

Chromium's own server wants `localhost` as the host and a random id in the path, and names itself in its replies.
"""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

ADDRESS = ("127.0.0.1", 9222)
START_SECONDS = 30
RESTART_DELAY_SECONDS = 0.5
CHUNK_BYTES = 256 << 10
COMMAND = [
    "/usr/lib/chromium/chromium-headless-shell",
    # gVisor is the sandbox.
    "--no-sandbox",
    "--remote-debugging-port=0",
    "--window-size=1280,720",
    "--disable-gpu",
    "--hide-scrollbars",
    "--mute-audio",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--disable-quic",
    "--disable-features=AsyncDns,DnsOverHttps,NetworkTimeServiceQuerying",
    "--no-pings",
]
LISTENING = re.compile(rb"DevTools listening on ws://127\.0\.0\.1:(\d+)(/\S+)")


class Endpoint(NamedTuple):
    port: int
    path: str


class Chromium:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._endpoint: Endpoint | None = None

    def keep_running(self) -> None:
        while True:
            with tempfile.TemporaryDirectory(prefix="chromium-", ignore_cleanup_errors=True) as profile:
                status = self._run(profile)
            print(f"Chromium exited with {status}; starting it again", file=sys.stderr)
            time.sleep(RESTART_DELAY_SECONDS)

    def connect(self) -> tuple[socket.socket, Endpoint]:
        """Waits for a Chromium that is starting, or for the successor of one that has just gone."""
        deadline = time.monotonic() + START_SECONDS
        gone: Endpoint | None = None
        with self._changed:
            while (left := deadline - time.monotonic()) > 0:
                endpoint = self._endpoint
                if endpoint is None or endpoint == gone:
                    self._changed.wait(left)
                    continue
                try:
                    return socket.create_connection(("127.0.0.1", endpoint.port)), endpoint
                except ConnectionError:
                    gone = endpoint
        raise TimeoutError(f"it did not start within {START_SECONDS} seconds")

    def _run(self, profile: str) -> int:
        command = [*COMMAND, f"--user-data-dir={profile}", "about:blank"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, start_new_session=True)
        log = threading.Thread(target=self._read_log, args=[process], daemon=True)
        log.start()
        status = process.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return status

    def _read_log(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stderr
        complaints: deque[bytes] = deque(maxlen=20)
        with process.stderr as log:
            for line in log:
                # It complains of what no sandbox has, such as D-Bus, so that is shown only on failure.
                complaints.append(line)
                if found := LISTENING.match(line):
                    with self._changed:
                        self._endpoint = Endpoint(int(found[1]), found[2].decode())
                        self._changed.notify_all()
                    break
            else:
                os.write(sys.stderr.fileno(), b"".join(complaints))
            # The rest includes what pages write to their consoles, which nobody would read.
            while os.read(log.fileno(), CHUNK_BYTES):
                pass


CHROMIUM = Chromium()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.close_connection = True
        try:
            upstream, endpoint = CHROMIUM.connect()
            with upstream:
                if self.headers.get("Upgrade", "").lower() == "websocket":
                    self._relay(upstream, endpoint)
                else:
                    self._forward(upstream, endpoint)
        except (OSError, http.client.HTTPException) as error:
            with contextlib.suppress(OSError):
                self._reply(502, "text/plain", f"Chromium did not answer: {error}\n".encode())

    do_PUT = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass

    def _send_head(self, upstream: socket.socket, endpoint: Endpoint, path: str, names: tuple[str, ...]) -> None:
        lines = [f"{self.command} {path} HTTP/1.1", f"Host: 127.0.0.1:{endpoint.port}"]
        lines += [f"{name}: {value}" for name, value in self.headers.items() if name.lower().startswith(names)]
        upstream.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def _relay(self, upstream: socket.socket, endpoint: Endpoint) -> None:
        path = urlsplit(self.path).path
        if path == "/" or path.startswith("/devtools/browser"):
            path = endpoint.path
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Chromium refuses a request that has an `Origin`. That is what keeps a page from driving its own browser.
        self._send_head(upstream, endpoint, path, ("connection", "upgrade", "origin", "sec-websocket-"))
        # A WebSocket client sends nothing before the reply to its handshake, so `rfile` holds nothing back.
        inward = threading.Thread(target=copy, args=[self.connection.recv, upstream], daemon=True)
        inward.start()
        copy(upstream.recv, self.connection)
        inward.join()

    def _forward(self, upstream: socket.socket, endpoint: Endpoint) -> None:
        self._send_head(upstream, endpoint, self.path, ("origin",))
        with http.client.HTTPResponse(upstream) as reply:
            reply.begin()
            kind, body = reply.getheader("Content-Type", "text/plain"), reply.read()
        if reply.status == 200 and urlsplit(self.path).path.startswith("/json"):
            with contextlib.suppress(ValueError):
                body = json.dumps(json.loads(body, object_hook=self._readdress)).encode()
        self._reply(reply.status, kind, body)

    def _readdress(self, target: dict[str, object]) -> dict[str, object]:
        target.pop("devtoolsFrontendUrl", None)
        url = target.pop("webSocketDebuggerUrl", None)
        prefix = self.headers.get("X-Forwarded-Prefix", "")
        # By path, `Host` is localhost. Given that, a client would take its credential to a port of its own machine.
        host = self.headers.get("X-Forwarded-Host") or (None if prefix else self.headers.get("Host"))
        if isinstance(url, str) and host:
            scheme = "wss" if self.headers.get("X-Forwarded-Proto") == "https" else "ws"
            target["webSocketDebuggerUrl"] = f"{scheme}://{host}{prefix}{urlsplit(url).path}"
        return target

    def _reply(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def copy(receive: Callable[[int], bytes], destination: socket.socket) -> None:
    """At the end it shuts `destination` down, which also ends the copy in the other direction."""
    with contextlib.suppress(OSError):
        while chunk := receive(CHUNK_BYTES):
            destination.sendall(chunk)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def serve(self) -> None:
        # `serve_forever` wakes twice a second.
        while True:
            self.handle_request()


if __name__ == "__main__":
    threading.Thread(target=Server(ADDRESS, Handler).serve, daemon=True).start()
    CHROMIUM.keep_running()
