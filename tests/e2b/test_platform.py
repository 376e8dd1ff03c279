"""Keys, roles, quotas and the audit log, as an E2B client meets them."""

import os

import e2b
import pytest
from environment import e2b_key, eventually, unique
from flavours import everything, run


def new_key(server, role):
    made = server.call("POST", "/v1/api-keys", {"role": role})
    return made["id"], {"api_key": e2b_key(made["api_key"])}


def test_keys(sdk, create, server):
    assert os.environ["E2B_API_KEY"] == e2b_key(server.api_key)
    for call in (create, lambda **key: sdk.Sandbox.list(**key).next_items(), sdk.Volume.list):
        with pytest.raises(e2b.AuthenticationException):
            call(api_key="e2b_" + "0" * 40)


@pytest.mark.once
def test_roles(sdk, create, box, server):
    _, viewer = new_key(server, "viewer")
    assert sdk.Sandbox.get_info(box.sandbox_id, **viewer).sandbox_id == box.sandbox_id
    assert box.sandbox_id in [info.sandbox_id for info in everything(sdk.Sandbox.list(**viewer))]
    for call in (
        lambda: create(**viewer),
        lambda: sdk.Sandbox.connect(box.sandbox_id, **viewer),
        lambda: sdk.Sandbox.set_timeout(box.sandbox_id, 3600, **viewer),
        lambda: sdk.Sandbox.kill(box.sandbox_id, **viewer),
    ):
        with pytest.raises(e2b.SandboxException, match="403"):
            call()

    _, member = new_key(server, "member")
    assert run(create(**member), "echo allowed") == "allowed"
    with pytest.raises(e2b.SecretException, match="403"):
        sdk.Secret.create(unique(), "some-long-value", **member)


@pytest.mark.once
def test_a_viewer_is_given_no_token_that_writes(sdk, box, server, http):
    headers = {"x-api-key": new_key(server, "viewer")[1]["api_key"]}
    detail = http.get(f"/sandboxes/{box.sandbox_id}", headers=headers).json()
    assert detail["sandboxID"] == box.sandbox_id and not detail.get("envdAccessToken")

    volume = sdk.Volume.create(unique())
    with pytest.raises(e2b.VolumeException, match="403"):
        sdk.Volume.connect(volume.volume_id, api_key=headers["x-api-key"]).write_file("/a", "x")
    assert sdk.Volume.destroy(volume.volume_id)


@pytest.mark.once
def test_another_tenant_sees_nothing(box, server):
    stranger = e2b.E2B(api_key=e2b_key(server.new_tenant()["api_key"]))
    assert everything(stranger.Sandbox.list()) == everything(stranger.Secret.list()) == stranger.Volume.list() == []
    assert stranger.Sandbox.kill(box.sandbox_id) is False
    for name in ("get_info", "connect", "pause", "fork", "create_snapshot", "get_metrics"):
        with pytest.raises(e2b.SandboxNotFoundException):
            getattr(stranger.Sandbox, name)(box.sandbox_id)


@pytest.mark.once
def test_tokens_end_with_their_key(sdk, box, server, http):
    key_id, member = new_key(server, "member")
    client = sdk.Sandbox.connect(box.sandbox_id, **member)
    link = client.download_url("/etc/passwd")
    assert run(client, "echo allowed") == "allowed" and http.get(link).status_code == 200
    server.call("DELETE", f"/v1/api-keys/{key_id}")
    eventually(lambda: http.get(link).status_code == 401)
    with pytest.raises(e2b.AuthenticationException):
        client.commands.run("true")
    assert run(box, "echo unharmed") == "unharmed"


@pytest.mark.once
def test_a_full_quota(create, server):
    options = {"api_key": e2b_key(server.new_tenant(quota={"sandboxes": 1})["api_key"]), "retries": 0}
    first = create(**options)
    with pytest.raises(e2b.RateLimitException, match="maximum number of concurrent"):
        create(**options)
    first.kill()
    assert create(**options).is_running()


@pytest.mark.once
def test_one_command_opens_the_network(server):
    """With a tenant that has no sandbox, so that nothing can be sent."""
    tenant = server.new_tenant()
    for _ in range(2):
        server.command("policy", "add-preset", "public-internet", key=tenant["api_key"])
    policy = server.call("GET", f"/v1/teams/{tenant['team_id']}/policy", key=tenant["api_key"])
    assert policy["presets"] == ["public-internet"]


@pytest.mark.once
def test_the_native_api_and_the_audit_log_see_it_all(create, server):
    box, word = create(metadata={"job": "audited"}), unique()
    box.commands.run(f"echo {word}")
    box.files.write(f"/tmp/{word}", "text")
    box.files.read(f"/tmp/{word}")
    path = f"/v1/sandboxes/{box.sandbox_id}"
    assert server.call("GET", path)["labels"] == {"job": "audited"}
    assert word in str(server.call("GET", f"{path}/execs")["items"])
    assert server.call("GET", f"{path}/files/stat?path=/tmp/{word}")["size"] == 4
    box.kill()
    assert server.call("GET", path)["stop_reason"] == "released"

    def events():
        return server.call("GET", f"/v1/audit?sandbox_id={box.sandbox_id}")["items"]

    eventually(lambda: {event["kind"] for event in events()} >= {"sandbox.created", "exec.ended", "sandbox.stopped"})
    kinds = {"exec.started", "file.written", "file.read"}
    eventually(lambda: {event["kind"] for event in events() if word in str(event["data"])} >= kinds)
