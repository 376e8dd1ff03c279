"""Network rules and secrets. The team's policy is in sites.py."""

import json

import e2b
import pytest
from environment import eventually, unique
from flavours import everything, run
from sites import NAMES, TEAM_TOKEN, digest

NOTHING = [e2b.ALL_TRAFFIC]
TOKEN = "hush-0123456789abcdef"


def fetch(box, url, options=""):
    body, _, status = run(box, f"curl -sS {options} -w '\\n%{{http_code}}' {url}").rpartition("\n")
    return int(status), body


def seen(box, url="https://api.test/", options=""):
    status, body = fetch(box, url, options)
    assert status == 200, body
    return json.loads(body)


def reachable(box):
    urls = " ".join(f"-o /dev/null http://{name}/" for name in NAMES if name != "vault.test")
    statuses = run(box, f"curl -sS -w '%{{http_code}}\\n' {urls}").split()
    assert set(statuses) <= {"200", "403"}
    return [name for name, status in zip(("api", "other", "closed"), statuses, strict=True) if status == "200"]


def rules(headers, host="api.test"):
    return {"rules": {host: [{"transform": {"headers": headers}}]}}


def test_settings_only_narrow_the_teams_policy(sdk, create):
    network = {"allow_out": ["api.test", "closed.test"], "deny_out": NOTHING}
    box = create(network=network)
    assert reachable(box) == ["api"]
    assert box.get_info().network.items() >= network.items()
    box.update_network({"allow_internet_access": False})
    assert reachable(box) == []
    sdk.Sandbox.update_network(box.sandbox_id, {})
    assert reachable(box) == ["api", "other"]


def test_no_internet_access(create):
    box = create(allow_internet_access=False)
    assert reachable(box) == []
    assert box.get_info().allow_internet_access is False


@pytest.mark.once
def test_patterns_and_selectors(create):
    box = create(network={"allow_out": ["*.test"], "deny_out": lambda context: [context.all_traffic, "::/0"]})
    assert reachable(box) == ["api", "other"]
    box.update_network({"allow_out": NOTHING})
    assert reachable(box) == ["api", "other"]
    box.update_network({"deny_out": NOTHING})
    assert reachable(box) == []
    box.update_network(rules({"X-Mode": "test"}, "closed.test"))
    assert reachable(box) == ["api", "other"]
    box.update_network({"deny_out": NOTHING, **rules({"X-Mode": "test"})})
    assert reachable(box) == []


def test_rules_set_headers(create):
    box = create(network=rules({"X-Mode": "first"}))
    for url in ("https://api.test/", "http://api.test/"):
        assert seen(box, url, "-H 'x-mode: own'")["headers"]["x-mode"] == "first"
    assert "x-mode" not in seen(box, "https://other.test/")["headers"]
    assert box.get_info().network["rules"] == rules({"X-Mode": "first"})["rules"]
    box.update_network(rules({"X-Mode": "second"}))
    assert seen(box)["headers"]["x-mode"] == "second"
    box.update_network({})
    assert "x-mode" not in seen(box)["headers"]


@pytest.mark.once
def test_a_credential_stays_outside(create, server):
    box = create(network=rules({"X-Api-Key": TOKEN}))
    reply = seen(box)
    assert reply["digests"]["x-api-key"] == digest(TOKEN)
    assert set(reply["headers"]["x-api-key"]) == {"*"}
    assert fetch(box, "http://api.test/")[0] == 403
    assert box.get_info().network["rules"] == rules({"X-Api-Key": "***"})["rules"]

    audit = f"/v1/audit?sandbox_id={box.sandbox_id}"
    eventually(lambda: server.call("GET", f"{audit}&kind=egress.denied")["items"])
    assert TOKEN not in json.dumps([server.call("GET", path) for path in (audit, f"/v1/sandboxes/{box.sandbox_id}")])


@pytest.mark.once
def test_the_teams_own_secret_wins(create):
    box = create(network=rules({"Authorization": f"Bearer {TOKEN}"}, "vault.test"))
    assert seen(box, "https://vault.test/")["digests"]["authorization"] == digest(f"Bearer {TEAM_TOKEN}")


@pytest.mark.once
def test_settings_outlast_a_pause_and_pass_to_forks(create, own):
    network = {"allow_out": ["api.test"], "deny_out": NOTHING, "allow_public_traffic": False}
    source = create(network=network | rules({"X-Api-Key": TOKEN}))
    source.pause()
    for box in (source.connect(), own(source.fork(timeout=300)[0])):
        assert fetch(box, "https://other.test/")[0] == 403
        assert seen(box)["digests"]["x-api-key"] == digest(TOKEN)
        assert box.get_info().network.items() >= network.items()


@pytest.mark.once
@pytest.mark.parametrize(
    ("cause", "network"),
    [
        ("egressProxy", {"egress_proxy": {"address": "api.test:80"}}),
        ("dnsServers", {"dns_servers": ["127.0.0.1"]}),
        ("denyOut", {"deny_out": ["192.0.2.1"]}),
        ("denyOut", {"deny_out": ["192.0.2.0/24"]}),
        ("denyOut", {"deny_out": ["api.test"]}),
        ("allowOut", {"allow_out": ["192.0.2.0/24"], "deny_out": NOTHING}),
        ("allowOut", {"allow_out": ["api.test"]}),
        ("identity", rules({"X-Mode": "${e2b.identity.tokens.example}"})),
        ("missing", rules({"X-Mode": "${e2b.secrets.missing}"})),
        ("team", rules({"X-Mode": "${e2b.secrets.team}"})),
    ],
)
def test_what_is_not_enforced_is_refused(create, box, cause, network):
    for call in (lambda: create(network=network), lambda: box.update_network(network)):
        with pytest.raises(e2b.SandboxException, match=f"400.*{cause}"):
            call()


@pytest.mark.once
def test_refused_settings_of_ports(create):
    with pytest.raises(e2b.SandboxException, match="400.*httpsPorts"):
        create(network={"https_ports": [8443]})
    with pytest.raises(e2b.SandboxException, match="400.*exposeLocalhostPorts"):
        create(network={"expose_localhost_ports": False})


@pytest.mark.since("2.45")
def test_secrets(sdk, create, server):
    Secret, name = sdk.Secret, unique()
    made = Secret.create(name, TOKEN, metadata={"owner": "test"})
    assert (made.secret_id, made.name, made.version, made.metadata) == (name, name, 1, {"owner": "test"})
    assert Secret.exists(name) and Secret.get_info(name).created_at == made.created_at
    assert {name, "team"} <= {secret.name for secret in everything(Secret.list(limit=1))}
    assert server.call("GET", f"/v1/secrets/{name}")["kind"] == "text"
    with pytest.raises(e2b.SecretException, match="409"):
        Secret.create(name, TOKEN)

    network = rules({"X-Plain": Secret.fill(name), "X-Mixed": f"Bearer {Secret.fill(name)}"})
    box = create(network=network)
    reply = seen(box)
    assert (reply["digests"]["x-plain"], reply["digests"]["x-mixed"]) == (digest(TOKEN), digest(f"Bearer {TOKEN}"))
    assert TOKEN not in json.dumps(reply)
    assert box.get_info().network["rules"]["api.test"][0]["transform"]["headers"]["X-Plain"] == Secret.fill(name)

    updated = Secret.update(name, TOKEN.upper())
    assert (updated.version, updated.metadata) == (2, {"owner": "test"})
    assert seen(box)["digests"]["x-plain"] == digest(TOKEN.upper())
    assert Secret.update(name, TOKEN, metadata={"owner": "other"}).metadata == {"owner": "other"}

    assert (Secret.destroy(name), Secret.destroy(name), Secret.exists(name)) == (True, False, False)
    assert fetch(box, "https://api.test/")[0] == 403
    for call in (lambda: Secret.get_info(name), lambda: Secret.update(name, TOKEN)):
        with pytest.raises(e2b.SecretNotFoundException):
            call()


@pytest.mark.once
def test_placeholders(sdk):
    made = sdk.Secret.create(unique(), TOKEN)
    for info in (made, sdk.Secret.get_info(made.name, include_placeholder=True)):
        assert sdk.Secret.fill(info) == f"${{e2b.secrets.{made.name}}}"
    assert sdk.Secret.destroy(made.name)
    with pytest.raises(e2b.SecretException, match="400.*randomized"):
        sdk.Secret.create(unique(), TOKEN, randomized_placeholder=True)
