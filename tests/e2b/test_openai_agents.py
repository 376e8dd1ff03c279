"""The OpenAI Agents SDK's E2B client. It pins the oldest SDK, so only that run has the package."""

import asyncio
import importlib
import io
import json
from pathlib import Path

import e2b
import pytest
from environment import unique
from flavours import everything, on_loop

pytestmark = pytest.mark.only("2.31")


@pytest.fixture
def client():
    importlib.import_module("agents").set_tracing_disabled(True)
    return importlib.import_module("agents.extensions.sandbox.e2b").E2BSandboxClient()


@pytest.fixture
def options():
    """Makes the client's options, and kills what was started with them."""
    module, metadata = importlib.import_module("agents.extensions.sandbox.e2b"), {"test": unique()}
    yield lambda **fields: module.E2BSandboxClientOptions(sandbox_type="e2b", metadata=metadata, **fields)
    for info in everything(e2b.Sandbox.list(e2b.SandboxQuery(metadata=metadata))):
        e2b.Sandbox.kill(info.sandbox_id)


def saved(client, session):
    """Its state after a trip through JSON."""
    return client.deserialize_session_state(json.loads(json.dumps(client.serialize_session_state(session.state))))


def test_an_agent_runs_a_command(client, options, tmp_path):
    from agents import RunConfig, Runner
    from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
    from agents.sandbox.capabilities import Shell
    from agents.sandbox.entries import File
    from agents.testing import ScriptedModel, assistant_message, function_call

    call = function_call("exec_command", {"cmd": "cat given; pwd", "yield_time_ms": 30_000}, call_id="1")
    agent = SandboxAgent(
        name="coder",
        model=ScriptedModel([[call], [assistant_message("done")]]),
        default_manifest=Manifest(entries={"given": File(content=b"found in ")}),
        capabilities=[Shell()],
    )
    sandbox = SandboxRunConfig(client=client, options=options(), snapshot=LocalSnapshotSpec(base_path=tmp_path))
    result = on_loop(Runner.run, agent, "work", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    [output] = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
    assert "found in /workspace" in output and result.final_output == "done"


def test_a_session_is_paused_and_resumed(client, options):
    from agents.sandbox import errors

    async def main():
        settings = options(pause_on_exit=True, exposed_ports=(8000,), envs={"NAME": "given"})
        async with await client.create(options=settings) as session:
            await session.mkdir(Path("deep/er"), parents=True)
            await session.write(Path("deep/er/data"), io.BytesIO(b"\0\xff"))
            assert (await session.read(Path("deep/er/data"))).read() == b"\0\xff"
            result = await session.exec("echo $NAME $PWD; exit 3")
            assert (result.stdout, result.exit_code) == (b"given /workspace\n", 3)
            assert (await session.exec("id -un", user="root")).stdout == b"root\n"
            endpoint = await session.resolve_exposed_port(8000)
            assert endpoint.host.startswith(f"8000-{session.state.sandbox_id}.") and not endpoint.tls
            with pytest.raises(errors.ExecTimeoutError):
                await session.exec("sleep 600", timeout=0.5)
            with pytest.raises(errors.WorkspaceReadNotFoundError):
                await session.read(Path("missing"))

            update = await session.pty_exec_start("read line; echo got $line; exit 4", tty=True, yield_time_s=0)
            update = await session.pty_write_stdin(session_id=update.process_id, chars="it\n", yield_time_s=30)
            assert b"got it" in update.output
            await session.exec("sleep 600 >/dev/null 2>&1 & echo $! >/tmp/pid")

        info = await asyncio.to_thread(e2b.Sandbox.get_info, session.state.sandbox_id)
        assert info.state == e2b.SandboxState.PAUSED
        async with await client.resume(saved(client, session)) as resumed:
            assert resumed.state.sandbox_id == session.state.sandbox_id
            assert (await resumed.exec("kill -0 $(cat /tmp/pid)")).ok()

    on_loop(main)


@pytest.mark.parametrize("persistence", ["tar", "snapshot"])
def test_a_workspace_outlives_its_sandbox(client, options, persistence, tmp_path):
    from agents.sandbox import LocalSnapshotSpec

    async def main():
        settings, snapshot = options(workspace_persistence=persistence), LocalSnapshotSpec(base_path=tmp_path)
        async with await client.create(options=settings, snapshot=snapshot) as session:
            await session.write(Path("notes"), io.BytesIO(b"kept"))
        async with await client.resume(saved(client, session)) as resumed:
            assert resumed.state.sandbox_id != session.state.sandbox_id
            assert (await resumed.exec("cat notes")).stdout == b"kept"

    on_loop(main)
