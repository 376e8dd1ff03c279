"""Fills a new installation with one of everything, and keeps it in the folder that the argument names."""

import hashlib
import io
import json
import sys
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from api.stack import Caller, eventually

from .calls import RECEIVER, Outside, content, fire, reaches, run, sandbox, succeeds, workflow
from .fixture import new_stack, running, save, sql

SECRET = "throwaway-test-token"
POLICY = {"rules": [{"effect": "allow", "host": "vault.test", "methods": ["GET"], "secret": "vault"}]}
TASK = {"steps": [{"name": "report", "command": "echo report-$((6 * 7)) | tee report.txt"}], "artifacts": ["*.txt"]}


def tar(files):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return output.getvalue()


def tiny_image():
    """It has no program, so it suits any processor."""
    layer = tar({"image.txt": b"from the image\n", "removed.txt": b"removed before the snapshot\n"})
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    config = {"os": "linux", "architecture": "amd64", "config": {}, "rootfs": rootfs}
    manifest = [{"Config": "config.json", "RepoTags": ["tiny:1"], "Layers": ["layer.tar"]}]
    documents = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    return tar({"layer.tar": layer, **documents})


class Recording:
    def __init__(self, stack):
        self.stack = stack
        self.facts = {"keys": {"operator": stack.connection["operator_key"]}, "replies": {}}
        self.admin = self.add_key("admin", stack.operator.must("POST", "/v1/tenants", {"name": "kept"})["api_key"])
        me = self.admin.must("GET", "/v1/me")
        self.tenant, self.team = me["tenant_id"], me["team_id"]
        #: What the admin reads before the stop, and must read again after an upgrade.
        self.paths = ["/v1/me", "/v1/teams", "/v1/api-keys", "/v1/audit/key"]

    def add_key(self, name, key):
        self.facts["keys"][name] = key
        return Caller(self.stack.url, key)

    def keep_replies(self, name, *paths):
        caller = Caller(self.stack.url, self.facts["keys"][name])
        self.facts["replies"][name] = {path: caller.must("GET", path) for path in paths}

    def create(self, path, **body):
        return self.admin.must("POST", path, body)

    def put(self, path, **body):
        self.admin.must("PUT", path, body)
        self.paths.append(path)

    def access(self):
        self.add_key("viewer", self.create("/v1/api-keys", name="throwaway viewer", role="viewer")["api_key"])
        revoked = self.create("/v1/api-keys", name="throwaway revoked", role="member")
        self.add_key("revoked", revoked["api_key"])
        self.admin.must("DELETE", f"/v1/api-keys/{revoked['id']}")
        self.create("/v1/teams", name="second", quota={"sandboxes": 3})

    def settings(self):
        self.put("/v1/secrets/vault", value=SECRET, hosts=["vault.test"])
        self.put(f"/v1/teams/{self.team}/policy", **POLICY)
        self.put(f"/v1/teams/{self.team}/budget", daily_usd=25, monthly_usd=400, on_exceeded="pause")
        self.facts["secret"] = SECRET

    def files(self):
        volume = self.create("/v1/volumes", name="kept", quota_mib=64)["id"]
        self.admin.must("PUT", "/v1/inputs/given.txt", data=b"from an input\n")
        with sandbox(self.admin, manifest={"volumes": [{"volume": "kept"}]}, budget={"cost_usd": 1}) as box:
            run(self.admin, box, "cd /volumes/kept && mkdir folder && echo one >one.txt && echo two >folder/two.txt")
        state = self.create("/v1/run-states", name="kept", state={"turn": 3}, schema_version="1.2")
        self.paths += [f"/v1/volumes/{volume}", "/v1/inputs", f"/v1/run-states/{state['id']}"]

    def snapshots(self):
        archive = self.admin.must("POST", "/v1/uploads", data=tiny_image())["digest"]
        template = self.create("/v1/templates", name="tiny", archive=archive)["id"]
        reaches(self.admin, f"/v1/templates/{template}", "ready", "building")
        self.facts["snapshots"] = {}
        with sandbox(self.admin, template="tiny") as box:
            self.admin.must("PUT", f"{box}/files?path=/snapshot.txt", data=b"from the snapshot\n")
            self.admin.must("DELETE", f"{box}/files?path=/removed.txt")
            for kind in ("disk", "memory"):
                id = self.facts["snapshots"][kind] = self.create(f"{box}/snapshots", kind=kind, name=kind)["id"]
                reaches(self.admin, f"/v1/snapshots/{id}", "ready", "capturing")
        self.paths += ["/v1/templates", "/v1/snapshots"]

    def task(self):
        webhook = self.facts["webhook"] = self.create("/v1/webhooks", url=f"http://{RECEIVER}/", events=["task.*"])
        trigger = self.facts["trigger"] = self.create("/v1/triggers", name="report", kind="webhook", task=TASK)
        task = self.facts["task"] = fire(self.admin, trigger, "first")
        succeeds(self.admin, task)
        self.facts["task_log"] = content(self.admin, f"/v1/tasks/{task}/logs")
        deliveries = f"/v1/webhooks/{webhook['id']}/deliveries"
        eventually(lambda: [it["state"] for it in self.admin.must("GET", deliveries)["items"]] == ["delivered"] * 3)
        self.paths += ["/v1/webhooks", deliveries, "/v1/triggers", f"/v1/triggers/{trigger['id']}/deliveries"]
        self.paths += [f"/v1/tasks/{task}", f"/v1/tasks/{task}/artifacts", "/v1/sandboxes?state=stopped"]
        today = datetime.now(UTC).date()
        self.paths.append(f"/v1/usage?task_id={task}&group_by=day&since={today - timedelta(1)}&until={today}")

    def unfinished_work(self):
        """In a tenant of its own: a schedule, a task that waits for an open breaker, and a delivery that was refused."""
        tenant = self.stack.operator.must("POST", "/v1/tenants", {"name": "held", "quota": {"sandboxes": 1}})
        held = self.add_key("held", tenant["api_key"])
        webhook = held.must("POST", "/v1/webhooks", {"url": f"http://{RECEIVER}/held", "events": ["breaker.opened"]})
        cron = held.must("POST", "/v1/triggers", {"kind": "cron", "schedule": "0 0 29 2 *", "task": TASK})["id"]
        eventually(lambda: workflow(self.stack, f"temporal-sys-scheduler:{cron}"))
        self.keep_replies("held", "/v1/triggers")
        (breaker,) = [it["id"] for it in held.must("GET", "/v1/breakers")["items"] if it["team_id"]]
        with sandbox(held):
            task = held.must("POST", "/v1/tasks", TASK)["id"]
            held.must("POST", f"/v1/breakers/{breaker}/trip", {"action": "none"})
        deliveries = f"/v1/webhooks/{webhook['id']}/deliveries"
        (delivery,) = eventually(lambda: [it["id"] for it in held.must("GET", deliveries)["items"] if it["attempts"]])
        ids = [f"breaker-{breaker}", f"delivery-{delivery}"]
        runs = {id: eventually(lambda id=id: workflow(self.stack, id))["execution"]["runId"] for id in ids}
        self.facts["held"] = {"breaker": breaker, "task": task, "delivery": f"{deliveries}/{delivery}", "runs": runs}

    def read_back(self):
        eventually(lambda: any(self.stack.data.glob(f"objects/audit/{self.team}/*.json")))
        self.keep_replies("admin", *self.paths)
        self.keep_replies("operator", f"/v1/tenants/{self.tenant}")


def main(folder):
    with new_stack() as stack:
        with running(stack, "--audit-checkpoint-seconds=1", *Outside(stack, refusing="/held").flags):
            recording = Recording(stack)
            recording.access()
            recording.settings()
            recording.files()
            recording.snapshots()
            recording.task()
            recording.read_back()
            export = content(recording.admin, "/v1/audit/export")
            key = recording.admin.must("GET", "/v1/audit/key")["public_key"]
            agent = sql(stack, "SELECT image ->> 'agent' FROM snapshots WHERE kind = 'memory'")
            # Last, so that the wait before the delivery's next attempt is still short.
            recording.unfinished_work()
        # The guest agent would be most of the fixture.
        (blob,) = stack.data.glob(f"objects/*/*/blobs/{agent.removeprefix('sha256:')}")
        blob.unlink()
        save(stack, recording.facts, folder)
    (folder / "audit.jsonl").write_text(export, encoding="utf-8")
    (folder / "audit.pub").write_text(key + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
