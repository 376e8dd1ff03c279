import base64
import importlib

import e2b
import pytest
from environment import BUILD_INTERPRETER, eventually, unique
from flavours import Flavour

# The first test may wait for the template's build.
pytestmark = [pytest.mark.since("2.68"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="session")
def built(server):
    server.command(*BUILD_INTERPRETER)


@pytest.fixture
def Sandbox(sdk, built):
    return Flavour(sdk.name, importlib.import_module("e2b_code_interpreter")).Sandbox


@pytest.fixture
def box(sdk, Sandbox, shared):
    name = f"interpreter-{sdk.name}"
    if name not in shared:
        shared[name] = Sandbox.create(timeout=3600, envs={"FIRST": "sandbox", "SECOND": "sandbox"})
    return shared[name]


def value(box, code, **options):
    execution = box.run_code(code, **options)
    assert execution.error is None, execution.error.traceback
    return execution.text


def test_state_between_calls(box):
    first = box.run_code("kept = 6")
    second = box.run_code("kept * 7", language="python")
    assert (first.results, second.text, second.execution_count) == ([], "42", first.execution_count + 1)


def test_it_shares_the_sandboxs_files(box):
    name = unique()
    box.files.write(name, "given")
    assert value(box, f"open('{name}').read()") == "given"


def test_output_arrives_while_the_code_runs(sdk, box):
    flag, out, err, results = f"/tmp/{unique()}", [], [], []

    def on_stdout(message):
        out.append(message.line)
        # The asyncio client awaits what a callback returns.
        return (box.inner if sdk.is_async else box).files.write(flag, "")

    code = f"""
import os, sys, time
print("early", flush=True)
while not os.path.exists("{flag}"):
    time.sleep(0.02)
print("late", file=sys.stderr)
"done"
"""
    execution = box.run_code(code, on_stdout=on_stdout, on_stderr=err.append, on_result=results.append, timeout=120)
    assert "".join(out) == "".join(execution.logs.stdout) == "early\n"
    assert "".join(map(str, err)) == "".join(execution.logs.stderr) == "late\n"
    assert [(result.text, result.is_main_result) for result in results] == [("done", True)]


def test_an_error(box):
    errors = []
    execution = box.run_code("def fail():\n    return 1 / 0\nfail()", on_error=errors.append)
    assert (execution.error.name, execution.error.value) == ("ZeroDivisionError", "division by zero")
    assert "fail" in execution.error.traceback and errors == [execution.error]
    assert box.run_code("def (").error.name == "SyntaxError"
    with pytest.raises(e2b.SandboxException, match="cobol"):
        box.run_code("1", language="cobol")


def test_a_table(box):
    [table] = box.run_code("import pandas\npandas.DataFrame({'a': [1, 2], 'b': ['x', 'y']})").results
    assert "<table" in table.html and table.is_main_result
    assert table.data == {"a": [1, 2], "b": ["x", "y"]}


def test_a_plot(box):
    [plot] = box.run_code("import matplotlib.pyplot as plt\nplt.plot([1, 2, 4])\nplt.show()").results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG\r\n") and not plot.is_main_result


def test_variables(box):
    code = "import os\nos.environ['FIRST'], os.environ['SECOND'], os.environ.get('THIRD')"
    assert value(box, code, envs={"SECOND": "call", "THIRD": "call"}) == "('sandbox', 'call', 'call')"
    assert value(box, code) == "('sandbox', 'sandbox', None)"


def test_a_timeout_interrupts_the_code_and_keeps_the_state(box):
    value(box, "import time\nbefore = 'kept'")
    with pytest.raises(e2b.TimeoutException):
        box.run_code("time.sleep(3600)", timeout=1)
    assert value(box, "before", timeout=120) == "kept"


def test_contexts(box):
    context = box.create_code_context(cwd="/tmp", language="python")
    assert (context.language, context.cwd) == ("python", "/tmp")
    assert context.id in [known.id for known in box.list_code_contexts()]
    code = "import os\napart = 1\nos.getcwd(), os.environ['FIRST']"
    assert value(box, code, context=context) == "('/tmp', 'sandbox')"
    assert box.run_code("apart").error.name == "NameError"

    box.restart_code_context(context)
    assert box.run_code("apart", context=context).error.name == "NameError"
    box.remove_code_context(context.id)
    assert context.id not in [known.id for known in box.list_code_contexts()]
    for call in (box.restart_code_context, box.remove_code_context, lambda gone: box.run_code("1", context=gone)):
        with pytest.raises(e2b.NotFoundException):
            call(context)


@pytest.mark.once
def test_clones_draw_different_numbers(Sandbox, own):
    draw = "import random, numpy\nrandom.random(), float(numpy.random.rand())"
    first, second = own(Sandbox.create()), own(Sandbox.create())
    numbers = [value(box, draw) for box in (first, second)]
    value(first, "inherited = 42")
    fork = own(first.fork(timeout=300)[0])
    numbers += [value(box, draw) for box in (first, fork)]
    assert len({number for pair in numbers for number in pair.strip("()").split(", ")}) == 8
    assert value(fork, "inherited") == "42"


@pytest.mark.once
def test_state_outlasts_a_pause_of_a_private_sandbox(Sandbox, own):
    box = own(Sandbox.create(network={"allow_public_traffic": False}))
    value(box, "kept = 42")
    box.pause()
    assert value(Sandbox.connect(box.sandbox_id), "kept") == "42"
    box.kill()
    eventually(lambda: not box.is_running())
    with pytest.raises(e2b.TimeoutException):
        box.run_code("kept")
