"""`pinfold mcp`, through the official client."""

import asyncio
import os
from contextlib import asynccontextmanager

import mcp
from stack import BINARY, PATIENCE

from pinfold import Sandbox


class Session:
    def __init__(self, client):
        self.client, self.used = client, set()

    async def raw(self, tool, **arguments):
        self.used.add(tool)
        return await self.client.call_tool(tool, arguments)

    async def call(self, tool, **arguments):
        result = await self.raw(tool, **arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def refusal(self, tool, **arguments):
        result = await self.raw(tool, **arguments)
        assert result.is_error, result.content
        return result.content[0].text


@asynccontextmanager
async def serve(*options):
    env = {name: os.environ[name] for name in ("PINFOLD_URL", "PINFOLD_API_KEY")}
    server = mcp.StdioServerParameters(command=BINARY, args=["mcp", *options], env=env)
    async with mcp.Client(server, read_timeout_seconds=PATIENCE) as client:
        yield Session(client)


def test_every_tool_and_the_release_at_exit(monkeypatch):
    async def main():
        async with serve("--label", "test=mcp") as session:
            call, raw = session.call, session.raw
            assert await call("list_sandboxes") == {"sandboxes": []}
            await call("write_file", path="src/a.py", content="print(1 + 1)\n")
            await call("edit_file", path="src/a.py", old_text="+ 1", new_text="+ 41")
            assert (await raw("read_file", path="src/a.py")).content[0].text == "print(1 + 41)\n"
            assert (await call("list_files", path="src"))["entries"] == [{"name": "a.py", "type": "file", "size": 14}]
            ran = await call("run_command", command="python3 a.py; cat; exit 3", cwd="src", stdin="in")
            assert (ran["stdout"], ran["exit_code"]) == ("42\nin", 3)
            await call("run_command", command=r"printf '\211PNG\r\n' >i.png")
            assert (await raw("read_file", path="i.png")).content[0].mime_type == "image/png"
            assert len((await call("run_command", command="seq 100000"))["stdout"]) < 40_000
            assert "code-interpreter" in await session.refusal("run_code", code="1")

            exec_id = (await call("run_command", command="sleep 600", background=True))["exec_id"]
            assert (await call("get_command", exec_id=exec_id))["status"] == "running"
            assert (await call("cancel_command", exec_id=exec_id))["status"] == "cancelled"

            fork, _ = (await call("fork_sandbox", count=2))["sandbox_ids"]
            await call("run_command", command="mv src/a.py src/b.py", sandbox_id=fork)
            assert "b.py" in await session.refusal("read_file", path="src/b.py")
            assert "0 times" in await session.refusal("edit_file", path="src/a.py", old_text="?", new_text="")
            await call("release_sandbox", sandbox_id=fork)
            assert [box["default"] for box in (await call("list_sandboxes"))["sandboxes"]] == [True, False]
            assert session.used == {tool.name for tool in (await session.client.list_tools()).tools}

    # The client kills a server that takes over two seconds to leave, as one may on a loaded machine.
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", PATIENCE)
    asyncio.run(main())
    assert [box.info.stop_reason for box in Sandbox.list(state=None, labels={"test": "mcp"})] == ["released"] * 3


def test_the_agent_reaches_only_the_sandbox_that_it_was_given():
    async def main(given, other):
        async with serve("--sandbox", given.id) as session:
            await session.call("write_file", path="note", content="left")
            for tool, arguments in {
                "run_command": {"command": "touch intruder"},
                "run_code": {"code": "1"},
                "list_files": {},
                "fork_sandbox": {},
                "release_sandbox": {},
            }.items():
                assert other.id in await session.refusal(tool, sandbox_id=other.id, **arguments)
            await session.refusal("release_sandbox", sandbox_id=given.id)
            assert [box["sandbox_id"] for box in (await session.call("list_sandboxes"))["sandboxes"]] == [given.id]

    with Sandbox.create() as given, Sandbox.create() as other:
        asyncio.run(main(given, other))
        assert (given.files.read("note"), list(other.files.list())) == (b"left", [])
