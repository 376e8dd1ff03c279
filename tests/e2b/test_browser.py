"""The `browser` template, driven by Playwright from outside. The site and the team's policy are in sites.py."""

import importlib
import json
import os
from pathlib import Path

import pytest
from environment import PATIENCE, eventually
from sites import TEAM_TOKEN, digest
from stack import FIRST_BROWSER, first_use_of_browser

# The first test may wait for the template's build.
pytestmark = [pytest.mark.once, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def first_use(server):
    """The files with the stdout and stderr of the stack's first use, which stack.py may have begun."""
    home = Path(os.environ["PINFOLD_TEST_CONNECTION"]).parent
    if process := first_use_of_browser(server, home):
        process.wait()
    server.command("template", "build", "browser", "--built-in")
    return [home / name for name in FIRST_BROWSER]


@pytest.fixture(scope="module")
def box(first_use, pinfold, client):
    with pinfold.Sandbox.create(template="browser", ttl_seconds=3600, client=client) as box:
        yield box


@pytest.fixture(scope="module")
def chromium():
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture
def page(box, chromium):
    cdp = box.cdp()
    browser = chromium.connect_over_cdp(cdp.url, headers=cdp.headers, timeout=PATIENCE * 1000)
    page = browser.new_page()
    page.set_default_timeout(PATIENCE * 1000)
    yield page
    browser.close()


def recorded(audit, box, kind, host):
    return [event["data"] for event in audit(box, kind) if event["data"]["host"] == host]


def test_the_first_use_shows_the_build_on_stderr(first_use):
    stdout, stderr = first_use
    assert eventually(stdout.read_text) == "ran\n"
    _, notice, log = stderr.read_text().partition("for its first use")
    assert notice and "Installed Chromium" in log, stderr.read_text()


def test_a_page_is_signed_in_with_a_credential_that_the_sandbox_never_has(box, page, audit):
    assert page.goto("https://api.test/private").status == 401
    reply = page.goto("https://vault.test/private")
    assert reply.status == 200
    assert reply.json()["digests"]["authorization"] == digest(f"Bearer {TEAM_TOKEN}")
    assert page.evaluate("fetch('/private').then(reply => reply.status)") == 200
    assert page.screenshot().startswith(b"\x89PNG\r\n")

    assert "authorization" not in reply.request.all_headers()
    assert "digests" in page.content() and TEAM_TOKEN not in page.content()
    processes = box.run("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline", user="root").stdout
    assert "chromium" in processes and TEAM_TOKEN not in processes
    # On stdin, the token is in neither the audit log nor a file.
    found = box.run("grep -rlsF -D skip -f - /home /tmp /etc /run /opt", stdin=TEAM_TOKEN, user="root")
    assert found.exit_code in (1, 2) and found.stdout == ""

    eventually(lambda: "/private" in [data["path"] for data in recorded(audit, box, "egress.allowed", "vault.test")])
    assert {data["name"] for data in eventually(lambda: recorded(audit, box, "secret.used", "vault.test"))} == {"team"}
    assert recorded(audit, box, "secret.used", "api.test") == []
    assert TEAM_TOKEN not in json.dumps(audit(box, "egress,secret,exec"))


def test_a_denied_host_loads_as_the_proxys_answer(box, page, audit):
    assert page.goto("https://closed.test/").status == 403
    eventually(lambda: recorded(audit, box, "egress.denied", "closed.test"))
    assert recorded(audit, box, "egress.allowed", "closed.test") == []


def test_the_port_needs_the_headers(box, chromium):
    with pytest.raises(importlib.import_module("playwright.sync_api").Error, match="401"):
        chromium.connect_over_cdp(box.cdp().url)
