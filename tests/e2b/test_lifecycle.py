from datetime import UTC, datetime, timedelta

import e2b
import pytest
from environment import eventually, unique
from flavours import everything, run

RUNNING, PAUSED = e2b.SandboxState.RUNNING, e2b.SandboxState.PAUSED


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def listed(sdk, **query):
    return [info.sandbox_id for info in everything(sdk.Sandbox.list(e2b.SandboxQuery(**query)))]


def test_create_connect_and_kill(sdk, create):
    box = create(metadata={"job": "first"}, envs={"GREETING": "hello"})
    info = box.get_info()
    assert (info.sandbox_id, info.template_id, info.state) == (box.sandbox_id, "base", RUNNING)
    assert (info.metadata, info.cpu_count, info.memory_mb) == ({"job": "first"}, 1, 1024)
    assert info.envd_version == "0.6.4"
    assert (info.end_at - info.started_at).total_seconds() == pytest.approx(300, abs=60)
    assert info.lifecycle["on_timeout"] == "kill" and not info.lifecycle["auto_resume"]
    assert sdk.Sandbox.get_info(box.sandbox_id).started_at == info.started_at
    assert box.sandbox_id.isalnum() and box.is_running()

    with sdk.Sandbox.connect(box.sandbox_id) as again:
        assert run(again, "echo $GREETING") == "hello"
    assert not box.is_running()
    assert box.kill() is False


def test_a_sandbox_that_is_gone(sdk, create):
    box = create()
    command = box.commands.run("sleep 600", background=True, timeout=0)
    assert sdk.Sandbox.kill(box.sandbox_id) is True
    for call in (command.wait, lambda: box.commands.run("true"), lambda: box.files.read("a"), box.commands.list):
        with pytest.raises(e2b.TimeoutException):
            call()
    for call in (box.get_info, box.connect, box.pause, box.create_snapshot, box.get_metrics):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    for call in (lambda: box.set_timeout(60), lambda: box.update_network({}), lambda: sdk.Sandbox.connect("missing")):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()
    assert sdk.Sandbox.kill("missing") is False


def test_timeouts(sdk, create):
    box = create(timeout=1000)
    assert 700 < seconds_left(box) <= 1001
    box.connect(timeout=10)
    assert seconds_left(box) > 700
    box.connect(timeout=5000)
    assert 4700 < seconds_left(box) <= 5001
    sdk.Sandbox.set_timeout(box.sandbox_id, 500)
    assert 200 < seconds_left(box) <= 501
    box.set_timeout(0)
    eventually(lambda: not box.is_running())


def test_list(sdk, create):
    metadata = {"group": unique(), "odd": "a b&c=d%20+é/"}
    first, second = create(metadata=metadata), create(metadata=metadata)
    assert listed(sdk, metadata=metadata | {"odd": "other"}) == []
    pages = sdk.Sandbox.list(e2b.SandboxQuery(metadata=metadata), limit=1)
    [newer] = pages.next_items()
    assert (newer.sandbox_id, newer.metadata, newer.state) == (second.sandbox_id, metadata, RUNNING)
    rest = sdk.Sandbox.list(e2b.SandboxQuery(metadata=metadata), limit=1, next_token=pages.next_token)
    assert [info.sandbox_id for info in rest.next_items()] == [first.sandbox_id]
    assert not rest.has_next

    first.pause()
    assert listed(sdk, metadata=metadata) == [second.sandbox_id, first.sandbox_id]
    assert listed(sdk, metadata=metadata, state=[PAUSED]) == [first.sandbox_id]
    assert listed(sdk, metadata=metadata, state=[RUNNING]) == [second.sandbox_id]
    assert first.kill() and second.kill()
    assert listed(sdk, metadata=metadata, state=[RUNNING, PAUSED]) == []


@pytest.mark.since("2.45")
def test_list_by_time_template_and_order(sdk, create):
    metadata = {"group": unique()}
    first, second = create(metadata=metadata), create(metadata=metadata)
    pages = sdk.Sandbox.list(e2b.SandboxQuery(metadata=metadata, template="base"), order="asc", limit=1)
    assert [info.sandbox_id for info in everything(pages)] == [first.sandbox_id, second.sandbox_id]
    assert listed(sdk, metadata=metadata, started_after=second.get_info().started_at) == [second.sandbox_id]
    assert listed(sdk, metadata=metadata, template="missing") == []


def test_metrics(sdk, box):
    sample = eventually(box.get_metrics)[-1]
    assert (sample.cpu_count, sample.mem_cache) == (1, 0)
    assert 0 < sample.mem_used < sample.mem_total <= 1 << 30
    assert 0 <= sample.disk_used < sample.disk_total
    assert sample.cpu_used_pct >= 0
    minute = timedelta(minutes=1)
    assert sample in sdk.Sandbox.get_metrics(box.sandbox_id, sample.timestamp - minute, sample.timestamp + minute)
    assert box.get_metrics(start=sample.timestamp - 200 * minute, end=sample.timestamp - 100 * minute) == []


@pytest.mark.since("2.68")
def test_a_size_and_an_idempotency_key(create):
    key = unique()
    first, second = (create(cpu_count=2, memory_mb=512, idempotency_key=key) for _ in range(2))
    assert first.sandbox_id == second.sandbox_id
    assert (second.get_info().cpu_count, second.get_info().memory_mb) == (2, 512)
    assert run(second, "echo up") == "up"


def test_an_unknown_template_and_bad_input(create):
    with pytest.raises(e2b.SandboxException, match="404.*missing"):
        create("missing")
    with pytest.raises(e2b.SandboxException, match="400.*timeout"):
        create(timeout=-1)
    with pytest.raises(e2b.SandboxException, match="400.*metadata"):
        create(metadata={"long": "x" * 2000})


@pytest.mark.once
@pytest.mark.parametrize(
    ("field", "options"),
    [
        ("mcp", {"mcp": {"example": {}}}),
        ("iam", {"iam": {"tokens": {"example": {"audience": "api.test", "token_type": "JWT-SVID"}}}}),
        ("pausedRetention", {"lifecycle": {"on_timeout": "pause", "paused_retention": 366 * 86400}}),
    ],
)
def test_what_is_not_enforced_is_refused(create, field, options):
    with pytest.raises(e2b.SandboxException, match=f"400.*{field}"):
        create(**options)
