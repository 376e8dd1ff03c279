import json
import os
import subprocess

from api.stack import eventually
from e2b.sites import digest

from .calls import content, fire, reaches, run, sandbox, signature, succeeds, workflow
from .fixture import sql

# Fields that depend on the clock or the filesystem.
DRIFTING = {"measured_at", "used_bytes", "spent_today_usd", "spent_this_month_usd"}


def losses(where, old, new):
    """A later release may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        kept = [name for name in old if name not in DRIFTING]
        return [it for name in kept for it in losses(f"{where}.{name}", old[name], new.get(name, "missing"))]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [it for index, pair in enumerate(zip(old, new)) for it in losses(f"{where}[{index}]", *pair)]
    return [] if old == new else [f"{where} was {old!r} and is {new!r}"]


def test_records_read_as_they_did(upgraded):
    assert upgraded.replies
    found = [loss for reply in upgraded.replies for loss in losses(*reply)]
    assert not found, "\n".join(found)


def test_keys_keep_their_rights(upgraded):
    viewer, revoked, stranger = (upgraded.callers[name] for name in ("viewer", "revoked", "held"))
    task = f"/v1/tasks/{upgraded.facts['task']}"
    assert [caller.send_to("GET", task).status_code for caller in (viewer, revoked, stranger)] == [200, 401, 404]
    assert viewer.send_to("POST", "/v1/sandboxes", {}).status_code == 403


def test_the_policy_holds_and_its_secret_decrypts(upgraded):
    admin = upgraded.admin
    with sandbox(admin) as box:
        heard = json.loads(run(admin, box, "curl -sS https://vault.test/"))
        assert heard["digests"]["authorization"] == digest(f"Bearer {upgraded.facts['secret']}")
        assert run(admin, box, "curl -sS -X DELETE -o /dev/null -w '%{http_code}' https://vault.test/") == "403"


def test_a_volume_and_an_input_have_their_files(upgraded):
    manifest = {"volumes": [{"volume": "kept"}], "inputs": [{"name": "given.txt"}]}
    with sandbox(upgraded.admin, manifest=manifest) as box:
        command = "cd /volumes/kept && cat one.txt folder/two.txt /inputs/given.txt"
        assert run(upgraded.admin, box, command) == "one\ntwo\nfrom an input\n"


def test_a_finished_task_has_its_log_and_artifact(upgraded):
    task = f"/v1/tasks/{upgraded.facts['task']}"
    log = content(upgraded.admin, f"{task}/logs")
    assert log == upgraded.facts["task_log"] and "report-42" in log
    assert content(upgraded.admin, f"{task}/artifacts/report.txt") == "report-42\n"


def test_a_template_starts(upgraded):
    with sandbox(upgraded.admin, template="tiny") as box:
        assert content(upgraded.admin, f"{box}/files?path=/image.txt") == "from the image\n"


def test_a_disk_snapshot_restores(upgraded):
    admin = upgraded.admin
    with sandbox(admin, snapshot=upgraded.facts["snapshots"]["disk"]) as box:
        assert content(admin, f"{box}/files?path=/image.txt") == "from the image\n"
        assert content(admin, f"{box}/files?path=/snapshot.txt") == "from the snapshot\n"
        assert admin.send_to("GET", f"{box}/files?path=/removed.txt").status_code == 404


def test_a_worker_reads_all_of_a_memory_snapshot(upgraded):
    """Its processes need the recording's runsc and processor. So its row is changed, to send it to this worker and to
    have it refused before runsc starts, but after its index and every part have been decrypted."""
    id = upgraded.facts["snapshots"]["memory"]
    build = "SELECT runtime_builds[1] FROM workers ORDER BY last_seen_at DESC LIMIT 1"
    change = f"runtime_build = ({build}), memory_mib = memory_mib + 1, image = image - 'agent'"
    sql(upgraded.stack, f"UPDATE snapshots SET {change} WHERE id = '{id}'")

    def refusal():
        return upgraded.admin.send_to("POST", "/v1/sandboxes", {"snapshot": id}).text

    last = max(upgraded.stack.data.glob(f"objects/*/*/snapshots/{id}/*/*"))
    whole = last.read_bytes()
    last.write_bytes(whole[:-1])
    assert "was changed or cut short" in refusal()

    last.write_bytes(whole)
    why = refusal()
    assert "it was taken with other `resources`" in why or "it needs the build" in why


def test_a_trigger_starts_a_task_and_a_webhook_signs_its_end(upgraded):
    facts = upgraded.facts
    assert fire(upgraded.admin, facts["trigger"], "first") == facts["task"]
    task = fire(upgraded.admin, facts["trigger"], "second")
    assert task != facts["task"]
    succeeds(upgraded.admin, task)

    def heard():
        return [it for it in upgraded.outside.received if task.encode() in it[1] and b'"task.succeeded"' in it[1]]

    headers, body = eventually(heard)[0]
    signed = signature(facts["webhook"]["secret"], headers["webhook-id"], headers["webhook-timestamp"], body)
    assert headers["webhook-signature"] == signed


def test_running_workflows_go_on_to_their_end(upgraded):
    caller, held = upgraded.callers["held"], upgraded.facts["held"]
    assert caller.must("GET", f"/v1/breakers/{held['breaker']}")["state"] == "open"
    assert caller.must("GET", f"/v1/tasks/{held['task']}")["state"] == "queued"
    caller.must("POST", f"/v1/breakers/{held['breaker']}/reset")
    succeeds(caller, held["task"])
    reaches(caller, held["delivery"], "delivered", "pending")
    for id, run_id in held["runs"].items():
        ended = eventually(lambda id=id: "closeTime" in (it := workflow(upgraded.stack, id)) and it)
        # A workflow that had been lost and started afresh would be another run.
        assert (ended["status"], ended["execution"]["runId"]) == ("WORKFLOW_EXECUTION_STATUS_COMPLETED", run_id)


def verify(export, key):
    command = [os.environ["PINFOLD_BINARY"], "audit", "verify", export, "--key", key]
    done = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_old_audit_export_verifies(upgraded):
    verify(upgraded.folder / "audit.jsonl", upgraded.folder / "audit.pub")


def test_the_audit_chain_goes_on(upgraded, tmp_path):
    key = upgraded.admin.must("POST", "/v1/api-keys", {})["id"]
    verdict = upgraded.admin.must("GET", "/v1/audit/verify")
    assert verdict["intact"] and verdict["checkpoints"] > 0, verdict

    export = content(upgraded.admin, "/v1/audit/export")
    old = (upgraded.folder / "audit.jsonl").read_text(encoding="utf-8").splitlines()[1:-1]
    new = export.splitlines()[1:-1]
    assert old and new[: len(old)] == old
    assert any(key in line for line in new[len(old) :])
    (tmp_path / "audit.jsonl").write_text(export, encoding="utf-8")
    verify(tmp_path / "audit.jsonl", upgraded.folder / "audit.pub")
