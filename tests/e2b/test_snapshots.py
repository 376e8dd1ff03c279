"""Pause, snapshots and fork."""

from datetime import UTC, datetime

import e2b
import pytest
from environment import eventually, unique
from flavours import boot_id, count_processes, everything, run

RUNNING, PAUSED = e2b.SandboxState.RUNNING, e2b.SandboxState.PAUSED


def give_state(box):
    box.files.write("kept", "before")
    box.commands.run("sleep 7000", background=True, timeout=0).disconnect()
    eventually(lambda: count_processes(box, "sleep 7000"))
    return box


def state(box):
    """Its file, and whether its process lives."""
    return box.files.read("kept"), count_processes(box, "sleep 7000") == 1


def test_pause_with_and_without_memory(sdk, create):
    box = give_state(create(envs={"GREETING": "hello"}))
    booted, waiting = boot_id(box), box.commands.run("read line; echo got $line", background=True, stdin=True)
    waiting.disconnect()
    assert box.pause() is True
    assert sdk.Sandbox.pause(box.sandbox_id) is False
    assert box.get_info().state == PAUSED and not box.is_running()
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("true")

    box.connect()
    assert (box.get_info().state, state(box), boot_id(box)) == (RUNNING, ("before", True), booted)
    attached = box.commands.connect(waiting.pid)
    attached.send_stdin("it\n")
    assert attached.wait().stdout == "got it\n"

    assert box.beta_pause(keep_memory=False) is True
    again = sdk.Sandbox.connect(box.sandbox_id)
    assert state(again) == ("before", False)
    assert boot_id(box) != booted
    assert run(again, "echo $GREETING") == "hello"


@pytest.mark.since("2.68")
def test_a_reboot_drops_the_memory_that_was_kept(create):
    box = give_state(create())
    booted = boot_id(box)
    assert box.pause(mode="full", strict=True)
    for field, size in (("memoryMB", {"memory_mb": 2048}), ("cpuCount", {"cpu_count": 2})):
        with pytest.raises(e2b.SandboxException, match=f"400.*{field}"):
            box.connect(on_resume={"action": "reboot", **size})
    box.connect(on_resume="reboot")
    assert state(box) == ("before", False)
    assert boot_id(box) != booted


def test_it_pauses_at_its_timeout_and_wakes_for_a_call(create):
    box = give_state(create(lifecycle={"on_timeout": "pause", "auto_resume": True}))
    lifecycle = box.get_info().lifecycle
    assert (lifecycle["on_timeout"], lifecycle["auto_resume"]) == ("pause", True)
    box.set_timeout(0)
    eventually(lambda: box.get_info().state == PAUSED)
    assert state(box) == ("before", True)
    assert box.get_info().state == RUNNING


@pytest.mark.once
@pytest.mark.parametrize("mode", ["full", "filesystem"])
def test_without_auto_resume_only_connect_wakes_it(create, mode):
    box = give_state(create(lifecycle={"on_timeout": {"action": "pause", "mode": mode}}))
    box.set_timeout(1)
    eventually(lambda: box.get_info().state == PAUSED)
    with pytest.raises(e2b.SandboxNotRunningException):
        box.files.read("kept")
    assert state(box.connect()) == ("before", mode == "full")


@pytest.mark.since("2.68")
def test_paused_retention(sdk, create, box):
    assert box.get_info().lifecycle["paused_retention"] == 365 * 86400
    brief = create(lifecycle={"on_timeout": "pause", "paused_retention": 3600})
    assert brief.get_info().lifecycle["paused_retention"] == 3600
    for refused in (None, 366 * 86400):
        with pytest.raises(e2b.SandboxException, match="400.*pausedRetention"):
            brief.set_paused_retention(refused)
    sdk.Sandbox.set_paused_retention(brief.sandbox_id, 7200)
    brief.pause()
    assert (brief.get_info().paused_expires_at - datetime.now(UTC)).total_seconds() == pytest.approx(7200, abs=300)


def test_snapshots(sdk, create, server):
    source, name = give_state(create()), unique()
    snapshot = source.create_snapshot(name)
    assert server.call("GET", f"/v1/snapshots/{snapshot.snapshot_id}")["name"] == name
    assert any(name in known for known in snapshot.names)
    source.files.write("kept", "after")
    assert everything(source.list_snapshots()) == [snapshot]
    assert snapshot in everything(sdk.Sandbox.list_snapshots())

    assert state(source) == ("after", True)
    source.kill()
    assert state(create(snapshot.snapshot_id)) == ("before", True)
    assert sdk.Sandbox.delete_snapshot(snapshot.snapshot_id) is True
    assert sdk.Sandbox.delete_snapshot(snapshot.snapshot_id) is False
    with pytest.raises(e2b.SandboxException, match="404"):
        create(snapshot.snapshot_id)


@pytest.mark.once
def test_a_snapshot_of_files_is_found_and_used_by_name(sdk, create):
    source, name = give_state(create()), unique()
    snapshots = [source.create_snapshot(name, mode="filesystem"), source.create_snapshot(mode="filesystem")]
    assert everything(sdk.Sandbox.list_snapshots(name=name)) == snapshots[:1]
    assert everything(source.list_snapshots(limit=1)) == snapshots[::-1]
    assert state(create(name)) == ("before", False)
    assert all(sdk.Sandbox.delete_snapshot(snapshot.snapshot_id) for snapshot in snapshots)


@pytest.mark.since("2.45")
def test_fork(sdk, create, own):
    source = give_state(create(envs={"GREETING": "hello"}))
    ends = source.get_info().end_at
    first, second = map(own, source.fork(count=2, timeout=2000))
    assert len({box.sandbox_id for box in (source, first, second)}) == 3
    first.files.write("kept", "forked")
    assert [state(box) for box in (source, first, second)] == [("before", True), ("forked", True), ("before", True)]
    assert run(second, "echo $GREETING") == "hello"
    assert source.get_info().end_at == ends < first.get_info().end_at
    with pytest.raises(e2b.SandboxNotFoundException):
        sdk.Sandbox.fork("missing")
