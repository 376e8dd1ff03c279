import pytest
from stack import PATIENCE, eventually

from pinfold import Sandbox, Snapshot, Task, errors


def test_finding_changing_and_releasing(stack):
    with Sandbox.create(name="found", labels={"test": "find"}, manifest={"env": {"A": "hush"}}) as box:
        for key in (box.id, "found"):
            with Sandbox.connect(key) as same:
                assert same.run("echo $A").stdout == "hush\n"
        assert [found.id for found in Sandbox.list(labels={"test": "find"})] == [box.id]
        assert [found.id for found in Sandbox.list(name="found", state=["paused", "running"])] == [box.id]
        assert not list(Sandbox.list(name="other"))
        assert box.update(budget={"cost_usd": 2}).budget.cost_usd == 2
        with pytest.raises(errors.NameTaken) as taken:
            Sandbox.create(name="found")
        assert (taken.value.existing_id, taken.value.status) == (box.id, 409)
        shown = f"{box!r} {box.info!r} {box.info} {box._server.settings!r} {box.preview(80)!r}"
        assert not any(secret in shown for secret in (box.info.token, stack.api_key, "hush", "token="))
    with pytest.raises(errors.SandboxNotRunning) as stopped:
        box.run("true")
    assert stopped.value.stop_reason == "released"
    assert not list(Sandbox.list(labels={"test": "find"}))
    with pytest.raises(errors.NotFound):
        Sandbox.connect("never-made")


@pytest.mark.parametrize("sealed", [False, True])
def test_a_command_with_the_callers_key_runs_once(sealed: bool) -> None:
    with Sandbox.create(sealed=sealed) as box:
        first, again = (box.run("echo x >>runs", idempotency_key="once") for _ in range(2))
        assert (again.id, box.files.read("runs")) == (first.id, b"x\n")
        with pytest.raises(errors.IdempotencyConflict):
            box.run("true", idempotency_key="once")
        with pytest.raises(ValueError, match="idempotency_key"):
            box.run("cat", stdin=b"bytes", idempotency_key="other")


def test_a_create_with_the_callers_key_is_made_once() -> None:
    with Sandbox.create(idempotency_key="once") as box:
        assert Sandbox.create(idempotency_key="once").id == box.id
        assert box.snapshot(idempotency_key="once").id == box.snapshot(idempotency_key="once").id
        [fork] = box.fork(idempotency_key="once")
        with fork:
            box.fork(idempotency_key="once")
            assert [found.id for found in Sandbox.list(forked_from=box.id)] == [fork.id]
    task, again = (Task.create(steps=[{"command": "true"}], idempotency_key="once") for _ in range(2))
    assert again.id == task.id
    assert task.wait().sandbox_ids == [found.id for found in Sandbox.list(task_id=task.id, state=None)]
    assert task.id in [found.id for found in Task.list(state=["failed", "succeeded"])]
    assert not list(Task.list(trigger_id="trg" + "0" * 26))


def test_pause_snapshot_and_fork():
    with Sandbox.create() as box:
        box.files.write("state", "saved")
        assert box.pause().state == "paused"
        with pytest.raises(errors.SandboxPaused):
            box.run("true")
        assert box.resume().state == box.resume().state == "running"
        snapshot = box.snapshot(name="mark")
        [fork] = box.fork(labels={"try": "1"})
        with fork:
            assert (fork.files.read("state"), fork.info.forked_from) == (b"saved", box.id)
        assert fork.refresh().stop_reason == "released"
    assert [found.id for found in Snapshot.list(sandbox_id=box.id, name="mark")] == [snapshot.id]
    with Sandbox.create(snapshot=snapshot.id) as restored:
        assert restored.run("cat state").stdout == "saved"
    Snapshot.get(snapshot.id).delete()
    assert not list(Snapshot.list(sandbox_id=box.id, name="mark"))


def test_artifacts_outlive_their_sandbox(network, proxied, tmp_path):
    with Sandbox.create(client=proxied) as box:
        box.files.write_many({"out/a b#?.txt": "one", "out/long": bytes(range(256)) * 4000})
        assert box.artifacts.collect("out/**").files == 2
    assert box.artifacts.read("out/a b#?.txt") == b"one"
    assert box.artifacts.link("out/long").url.startswith("http://127.0.0.1:")
    network.api.cut("/artifacts/out/long", after=300_000)
    assert box.artifacts.download(tmp_path).files == 2
    assert (tmp_path / "out/long").read_bytes() == bytes(range(256)) * 4000
    assert "range" in network.api.to("/artifacts/out/long")[-1].headers
    box.artifacts.delete("out/long")
    assert [artifact.path for artifact in box.artifacts.list(prefix="out/")] == ["out/a b#?.txt"]
    box.artifacts.delete_all()
    assert not list(box.artifacts.list())


def test_a_task_is_followed_through_a_cut_and_cancelled(network, proxied):
    steps = [{"command": "seq 20000"}, {"name": "hang", "command": "sleep 600"}]
    task = Task.create(name="slow", steps=steps, client=proxied)
    eventually(lambda: task.refresh().steps[1].state == "running")
    with pytest.raises(errors.TimedOut):
        task.wait(timeout_seconds=0)
    network.api.cut("/logs", after=30_000)
    pieces = task.logs()
    log = next(pieces)
    assert Task.get(task.id).cancel().state == "cancelled"
    assert log + "".join(pieces) == "".join(task.logs(follow=False))
    assert "offset=0" not in network.api.to("/logs")[1].target
    assert task.wait(timeout_seconds=PATIENCE).steps[0].exit_code == 0
    assert [found.id for found in Task.list(name="slow")] == [task.id]


def test_base_has_no_interpreter():
    with Sandbox.create() as box:
        for call in (lambda: box.run_code("1"), box.contexts.create, box.contexts.restart):
            with pytest.raises(errors.NoInterpreter, match="code-interpreter"):
                call()


def test_the_browsers_address_hides_its_key(stack):
    with Sandbox.create() as box:
        cdp = box.cdp()
    assert cdp.url == f"{stack.url.replace('http', 'ws')}/v1/sandboxes/{box.id}/ports/9222/"
    assert cdp.headers == {"Authorization": f"Bearer {stack.api_key}"} and stack.api_key not in repr(cdp)
