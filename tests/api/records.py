"""A tenant with one of everything, so that requests get past 404, and a body that each route accepts."""

import itertools

from stack import SPEC, eventually

PORT = 8000
SERVER = f"""
import http.server as h
class Any(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200); self.send_header("content-length", "0"); self.end_headers()
    do_PUT = do_POST = do_PATCH = do_DELETE = do_GET
server = h.HTTPServer(("127.0.0.1", {PORT}), Any); open("listening", "w"); server.serve_forever()
"""
ASK = {"rules": [{"effect": "ask", "host": "ask.example.test", "timeout_seconds": 3600}]}
TASK = {"steps": [{"command": "echo 1 >a.txt"}], "artifacts": ["a.txt"]}
#: These spoil the records for others, so they come last, in this order. Other deletes come just before them.
LAST = [
    "pause_sandbox",
    "resume_sandbox",
    "release_sandbox",
    "configure_breaker",
    "trip_breaker",
    "delete_tenant",
]
_numbers = itertools.count()


def fresh():
    return f"name-{next(_numbers)}"


def operations():
    """Each as (method, path, its part of the spec). Reads follow writes, so that they meet what was stored."""

    def rank(item):
        method, _, operation = item
        name = operation["operationId"]
        return 3 + LAST.index(name) if name in LAST else {"GET": 1, "DELETE": 2}.get(method, 0)

    found = [(method.upper(), path, it) for path, item in SPEC["paths"].items() for method, it in item.items()]
    # What is inside a record is deleted before it.
    return sorted(found, key=lambda item: (rank(item), -item[1].count("/")))


class Records:
    def __init__(self, stack):
        self.operator = stack.operator
        self.admin = admin = stack.new_tenant(fresh())

        def create(path, body=None, caller=admin):
            return caller.must("POST", path, body)["id"]

        admin.must("PUT", f"/v1/teams/{admin.must('GET', '/v1/me')['team_id']}/policy", ASK)
        sandbox, task = create("/v1/sandboxes", {"ttl_seconds": 3600}), create("/v1/tasks", TASK)
        box = f"/v1/sandboxes/{sandbox}"
        create(f"{box}/execs", {"argv": ["python3", "-c", SERVER], "background": True})
        create(f"{box}/execs", {"command": "curl http://ask.example.test/", "background": True})
        command = create(f"{box}/execs", {"command": "until [ -e listening ]; do sleep 0.1; done; echo 1 | tee a.txt"})
        webhook = create("/v1/webhooks", {"url": "https://hooks.example.test/", "events": ["breaker.*"]})
        trigger = create("/v1/triggers", {"kind": "webhook", "task": TASK})
        team, tenant = create("/v1/teams", {"name": fresh()}), create("/v1/tenants", {"name": fresh()}, self.operator)
        template, spare = (create("/v1/templates", {"name": name, "template": "base"}) for name in ["kept", "spare"])
        admin.must("PUT", "/v1/secrets/kept", {"value": "a-secret-value", "hosts": ["api.example.test"]})
        admin.must("PUT", "/v1/inputs/kept", data=b"1")
        eventually(lambda: admin.must("GET", f"/v1/tasks/{task}")["state"] == "succeeded")
        eventually(
            lambda: all(admin.must("GET", f"/v1/templates/{it}")["state"] == "ready" for it in [template, spare])
        )
        #: By the path's second part.
        self.ids = {
            "api-keys": create("/v1/api-keys", {}),
            "approvals": eventually(lambda: admin.must("GET", "/v1/approvals")["items"])[0]["id"],
            "artifact-collections": create(f"{box}/artifacts", {"paths": ["a.txt"]}),
            "breakers": next(it["id"] for it in admin.must("GET", "/v1/breakers")["items"] if it["team_id"] == team),
            "hooks": trigger,
            "pools": create("/v1/pools", {"template": "kept", "min": 0, "max": 0}),
            "run-states": create("/v1/run-states", {"state": {}}),
            "sandboxes": sandbox,
            "snapshots": create(f"{box}/snapshots", {"kind": "disk"}),
            "tasks": task,
            "teams": team,
            "templates": template,
            "tenants": tenant,
            "triggers": trigger,
            "volumes": create("/v1/volumes", {"name": "kept"}),
            "webhooks": webhook,
            "worker-keys": create("/v1/worker-keys", {}, self.operator),
        }
        self.others = {
            "context": "default",
            "delivery": create(f"/v1/webhooks/{webhook}/test"),
            "digest": admin.must("POST", "/v1/uploads", data=b"1")["digest"],
            "exec": command,
            "name": "kept",
            "path": "a.txt",
            "port": PORT,
        }

    def parameters(self, path):
        """Real values for the parameters in `path`."""
        known = self.others | {"id": self.ids.get(path.split("/")[2])} if "{" in path else {}
        return {name: value for name, value in known.items() if f"{{{name}}}" in path}

    def tidy_up(self, caller, path, reply):
        """Removes what a POST made, if that takes room or counts towards a limit."""
        if path.endswith("/fork"):
            for fork in reply.json()["items"]:
                caller.must("DELETE", f"/v1/sandboxes/{fork['id']}")
        elif path == "/v1/tasks":
            caller.must("POST", f"{path}/{reply.json()['id']}/cancel")
        elif path in ["/v1/sandboxes", "/v1/pools", "/v1/templates", "/v1/webhooks", "/v1/triggers"]:
            caller.must("DELETE", f"{path}/{reply.json()['id']}")
