"""What the recording and the checks both do to a stack."""

import base64
import contextlib
import hmac
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from api.stack import Caller, eventually
from e2b import sites

RECEIVER = "receiver.test"


def reaches(caller, path, state, *passing):
    found = eventually(lambda: (it := caller.must("GET", path))["state"] not in passing and it)
    assert found["state"] == state, found
    return found


def succeeds(caller, task):
    return reaches(caller, f"/v1/tasks/{task}", "succeeded", "queued", "running")


def content(caller, path):
    reply = caller.send_to("GET", path)
    assert reply.ok, reply.text
    return reply.content.decode()


@contextlib.contextmanager
def sandbox(caller, **body):
    """Its path."""
    path = f"/v1/sandboxes/{caller.must('POST', '/v1/sandboxes', body)['id']}"
    reaches(caller, path, "running", "starting")
    yield path
    caller.must("DELETE", path)
    reaches(caller, path, "stopped", "running", "stopping")


def run(caller, box, command):
    ended = caller.must("POST", f"{box}/execs", {"command": command})
    assert ended["exit_code"] == 0, ended
    return ended["stdout"]


def signature(secret, id, timestamp, body):
    key = base64.b64decode(secret.removeprefix("whsec_"))
    return "v1," + base64.b64encode(hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()


def fire(caller, trigger, id):
    """The task of the delivery `id`."""
    body, now = b'{"type": "report.asked"}', str(int(time.time()))
    signed = signature(trigger["secret"], id, now, body)
    headers = {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": signed}
    return caller.must("POST", f"/v1/hooks/{trigger['id']}", data=body, headers=headers)["task_id"]


def workflow(stack, id):
    """Temporal's account of its latest run, or None."""
    temporal = Caller(stack.connection["temporal_ui_url"], "")
    del temporal.headers["authorization"]
    reply = temporal.send_to("GET", f"/api/v1/namespaces/default/workflows/{id}")
    assert reply.status_code in (200, 404), reply.text
    return reply.json().get("workflowExecutionInfo")


class Outside:
    """The hosts that a fixture names: `vault.test`, and a receiver of webhooks, which answers 503 at `refusing`."""

    def __init__(self, stack, refusing=None):
        self.received = received = []

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
                self.send_response(503 if self.path == refusing else 204)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.flags = [*sites.start(stack.data.parent), f"--upstream={RECEIVER}:80=127.0.0.1:{server.server_port}"]
