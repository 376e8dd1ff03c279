"""A request over a published limit is refused by a message that gives the limit, with the server's memory capped."""

import hmac
import http.client
import json
import re
import resource
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from excesses import COUNTED, ELSEWHERE, EXCESSES, STREAMED
from records import TASK, Records, fresh
from stack import PATIENCE

#: What the process may allocate beyond what it has when the tests begin.
HEADROOM_BYTES = 256 << 20


@pytest.fixture(scope="module")
def records(stack):
    records = Records(stack)
    pid = stack.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    resource.prlimit(pid, resource.RLIMIT_DATA, (used + HEADROOM_BYTES, before[1]))
    yield records
    assert stack.process.poll() is None, stack.log.read_text()
    resource.prlimit(pid, resource.RLIMIT_DATA, before)


@pytest.fixture(scope="module")
def limits(records):
    return {name: int(limit) for name, limit in records.admin.must("GET", "/v1/capabilities")["limits"].items()}


def assert_refused(status, problem, limit):
    assert status in (409, 413, 422, 429), problem
    assert re.search(rf"\b{limit}\b", problem["detail"].replace(",", "")), problem


def test_every_published_limit_is_accounted_for(limits):
    assert sorted([*EXCESSES, *STREAMED, *COUNTED, *ELSEWHERE]) == sorted(limits)


@pytest.mark.parametrize("name", EXCESSES)
def test_one_too_many_is_refused(records, limits, name):
    method, path, body, *options = EXCESSES[name](limits[name] + 1)
    reply = records.admin.send_to(method, path.format(**records.parameters(path)), body, **dict(*options))
    assert_refused(reply.status_code, reply.json(), limits[name])


@pytest.mark.parametrize("name", STREAMED)
def test_a_body_that_is_too_large_is_refused_before_its_end(records, limits, name):
    method, path, sent_bytes = STREAMED[name]
    connection = http.client.HTTPConnection(urlsplit(records.admin.url).netloc, timeout=PATIENCE)
    connection.putrequest(method, path.format(**records.parameters(path)))
    for header, value in records.admin.headers.items():
        connection.putheader(header, value)
    connection.putheader("content-length", str(1 << 40))
    # A delivery without these is refused unread.
    for header in ["webhook-id", "webhook-signature", "webhook-timestamp"]:
        connection.putheader(header, "1")
    connection.endheaders(b" " * sent_bytes)
    reply = connection.getresponse()
    assert_refused(reply.status, json.load(reply), limits[name])
    connection.close()


@pytest.mark.parametrize("name", COUNTED)
def test_one_record_too_many_is_refused(stack, limits, records, name):
    admin = stack.new_tenant(fresh())
    for number in range(limits[name]):
        admin.must(*COUNTED[name](number))
    reply = admin.send_to(*COUNTED[name](limits[name]))
    assert_refused(reply.status_code, reply.json(), limits[name])


@pytest.mark.parametrize(
    ("method", "path", "start", "item", "end"),
    [
        ("POST", "/v1/sandboxes", '{"policy":{"rules":[{"effect":"ask","host":"a","body":[', "{}", "]}]}}"),
        ("POST", "/v1/templates", '{"name":"a","steps":[', "{}", "]}"),
        ("PUT", "/v1/secrets/large", '{"hosts":[', '{"":0}', "]}"),
        ("PATCH", "/v1/triggers/{id}", '{"task":{"steps":[', '{"command":""}', "]}}"),
        ("POST", "/v1/sandboxes/{id}/execs", '{"argv":[', '""', "]}"),
    ],
)
def test_a_body_full_of_the_smallest_items_is_refused(records, limits, method, path, start, item, end):
    """Parsed, each item takes many times its text."""
    count = (limits["json_body_bytes"] - len(start + end)) // (len(item) + 1)
    body = start + ",".join([item] * count) + end
    reply = records.admin.send_to(method, path.format(**records.parameters(path)), data=body)
    assert_refused(reply.status_code, reply.json(), limits["json_body_values"])


def test_so_is_such_a_delivery_but_not_such_a_run_state(records, limits):
    items = [{"": 0}] * 500_000
    trigger = records.admin.must("POST", "/v1/triggers", {"kind": "github", "task": TASK})
    body = json.dumps(items, separators=",:").encode()
    signature = hmac.new(trigger["secret"].encode(), body, "sha256").hexdigest()
    headers = {"x-hub-signature-256": f"sha256={signature}", "x-github-delivery": "1", "x-github-event": "push"}
    reply = records.admin.send_to("POST", f"/v1/hooks/{trigger['id']}", data=body, headers=headers)
    assert_refused(reply.status_code, reply.json(), limits["json_body_values"])

    state = records.admin.must("POST", "/v1/run-states", {"state": items})
    assert records.admin.must("GET", f"/v1/run-states/{state['id']}")["state"] == items
