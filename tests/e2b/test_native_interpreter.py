"""The interpreter through Pinfold's own clients. It is here to share the template's build."""

import base64
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from environment import BINARY, BUILD_INTERPRETER, eventually, unique

# The first test may wait for the template's build.
pytestmark = [pytest.mark.once, pytest.mark.timeout(1800)]

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 2, 4])\nplt.show()"
PNG = b"\x89PNG\r\n"


@pytest.fixture(scope="module")
def box(server, pinfold, client):
    server.command(*BUILD_INTERPRETER)
    with pinfold.Sandbox.create(template="code-interpreter", ttl_seconds=3600, client=client) as box:
        yield box


def value(box, code, **options):
    run = box.run_code(code, **options)
    assert run.error is None, run.error.traceback
    [result] = run.results
    assert result.is_main
    return result.text


def test_state_output_and_variables(box):
    first = box.run_code("import os, sys\nkept = 6\nprint('out')\nprint('err', file=sys.stderr)")
    assert (first.stdout, first.stderr, first.results, first.error) == ("out\n", "err\n", [], None)
    second = box.run_code("kept * 7")
    assert (second.results[0].text, second.execution_count) == ("42", first.execution_count + 1)
    assert value(box, "os.environ['ONCE']", env={"ONCE": "given"}) == "'given'"
    assert value(box, "'ONCE' in os.environ") == "False"


def test_a_table_a_picture_and_json(box):
    [frame] = box.run_code("import pandas\npandas.DataFrame({'a': [1, 2], 'b': ['x', 'y']})").results
    assert (frame.table.columns, frame.table.rows) == (["a", "b"], [[1, "x"], [2, "y"]])
    [plot] = box.run_code(PLOT).results
    assert base64.b64decode(plot.png).startswith(PNG) and not plot.is_main
    assert box.run_code("{'a': [1, None]}").results[0].json_ == {"a": [1, None]}


def test_a_traceback(box):
    error = box.run_code("def fail():\n    return 1 / 0\nfail()").error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "fail" in error.traceback and "\x1b" not in error.traceback


def test_a_timeout_keeps_the_output_and_the_state(box):
    assert value(box, "import time\nbefore = 'kept'\nbefore") == "'kept'"
    run = box.run_code("print('begun', flush=True)\ntime.sleep(3600)", timeout_seconds=3)
    assert (run.timed_out, run.stdout, run.error.name) == (True, "begun\n", "KeyboardInterrupt")
    assert value(box, "before") == "'kept'"


def test_an_interrupt_keeps_the_state(box):
    flag = f"/tmp/{unique()}"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.run_code, f"import time\nsoon = 1\nopen('{flag}', 'w').close()\ntime.sleep(3600)")
        eventually(lambda: running.done() or box.files.exists(flag))
        box.contexts.interrupt()
        run = running.result()
    assert (run.timed_out, run.error.name) == (False, "KeyboardInterrupt")
    assert value(box, "soon") == "1"


def test_contexts_are_apart_and_a_restart_empties_one(box, pinfold):
    context = box.contexts.create(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp")
    assert {known.id for known in box.contexts.list()} == {"default", context.id}
    assert value(box, "import os\napart = 1\nos.getcwd()", context_id=context.id) == "'/tmp'"
    assert box.run_code("apart").error.name == "NameError"

    box.contexts.restart(context.id)
    assert box.run_code("apart", context_id=context.id).error.name == "NameError"
    box.contexts.delete(context.id)
    assert [known.id for known in box.contexts.list()] == ["default"]
    with pytest.raises(pinfold.errors.NotFound):
        box.run_code("1", context_id=context.id)


def test_the_audit_log_has_the_code_and_not_its_variables(box, audit):
    code, hidden = f"'{unique()}'", unique()
    assert value(box, code, context_id="default", env={"HIDDEN": hidden}) == code
    [event] = eventually(lambda: [event for event in audit(box, "code.run") if event["data"]["code"] == code])
    assert event["data"]["context_id"] == "default" and hidden not in json.dumps(event)


@pytest.mark.usefixtures("box")
def test_the_mcp_tool(server):
    command = [BINARY, "mcp", "--template", "code-interpreter"]
    with subprocess.Popen(command, env=server.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as mcp:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=mcp.stdin, flush=True)

        def ask(method, **params):
            id = unique()
            send(id=id, method=method, params=params)
            reply = next(reply for reply in map(json.loads, mcp.stdout) if reply.get("id") == id)
            assert "result" in reply and not reply["result"].get("isError"), reply
            return reply["result"]

        def run_code(**arguments):
            text, *pictures = ask("tools/call", name="run_code", arguments=arguments)["content"]
            return json.loads(text["text"]), pictures

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "test", "version": "1"})
        send(method="notifications/initialized")
        shown, [picture] = run_code(code=f"kept = 42\nprint('drawn')\n{PLOT}")
        assert (shown["stdout"], picture["mimeType"]) == ("drawn\n", "image/png")
        assert base64.b64decode(picture["data"]).startswith(PNG)
        assert run_code(code="kept")[0]["result"] == "42"
        assert run_code(code="kept", restart=True)[0]["error"]["name"] == "NameError"
    assert mcp.returncode == 0


def test_the_typescript_sdk(box, server):
    script = Path(__file__).with_name("run_code.mjs")
    done = subprocess.run(["node", script, box.id], env=server.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert value(box, "from_node") == "6"
