import importlib
import importlib.metadata
import sys
from pathlib import Path

import httpx
import pytest
from environment import PATIENCE, Server, point_sdks_at, unique
from packaging.version import Version

SERVER = Server()
point_sdks_at(SERVER)
VERSION = Version(importlib.metadata.version("e2b"))
NEWEST = Version("2.68")
NEED_TEMPLATES = ("test_browser.py", "test_interpreter.py", "test_native_interpreter.py")


def pytest_generate_tests(metafunc):
    if "sdk" in metafunc.fixturenames:
        once = metafunc.definition.get_closest_marker("once")
        metafunc.parametrize("sdk", ["sync"] if once else ["sync", "async"], indirect=True)


def applies(item):
    return (
        all(VERSION >= Version(mark.args[0]) for mark in item.iter_markers("since"))
        and all(VERSION == Version(mark.args[0]) for mark in item.iter_markers("only"))
        and (VERSION >= NEWEST or not item.get_closest_marker("once"))
    )


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    # Their templates are built meanwhile.
    items[:] = sorted(filter(applies, items), key=lambda item: item.path.name in NEED_TEMPLATES)


@pytest.fixture(scope="session")
def server():
    return SERVER


@pytest.fixture(scope="session")
def http():
    with httpx.Client(base_url=SERVER.url, trust_env=False, timeout=PATIENCE) as client:
        yield client


@pytest.fixture(scope="session")
def pinfold():
    """Pinfold's own SDK, whose dependencies only the newest run has."""
    sys.path.append(str(Path(__file__).parents[2] / "sdk/python/src"))
    return importlib.import_module("pinfold")


@pytest.fixture(scope="session")
def client(pinfold):
    with pinfold.Client(SERVER.url, SERVER.api_key) as client:
        yield client


@pytest.fixture(scope="session")
def audit():
    """The events of these kinds, for a sandbox of Pinfold's own SDK."""
    return lambda box, kinds: SERVER.call("GET", f"/v1/audit?sandbox_id={box.id}&kind={kinds}&limit=1000")["items"]


@pytest.fixture
def sdk(request):
    return importlib.import_module("flavours").Flavour(request.param)


@pytest.fixture(scope="session")
def shared():
    """Sandboxes that last for the whole run, by name."""
    boxes = {}
    yield boxes
    for box in boxes.values():
        box.kill()


@pytest.fixture
def box(sdk, shared):
    """A sandbox that other tests use too."""
    if sdk.name not in shared:
        shared[sdk.name] = sdk.Sandbox.create(timeout=3600, envs={"FIRST": "sandbox", "SECOND": "sandbox"})
    return shared[sdk.name]


@pytest.fixture
def folder(box):
    path = f"/home/user/{unique()}"
    assert box.files.make_dir(path)
    return path


@pytest.fixture
def own():
    """Takes a sandbox, and kills it after the test."""
    boxes = []

    def own(box):
        if isinstance(box, Exception):
            raise box
        boxes.append(box)
        return box

    yield own
    for box in boxes:
        box.kill()


@pytest.fixture
def create(sdk, own):
    return lambda *args, **options: own(sdk.Sandbox.create(*args, **options))
