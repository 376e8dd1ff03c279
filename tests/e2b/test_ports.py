import socket
from pathlib import Path
from urllib.parse import urlsplit

import e2b
import pytest
from environment import PATIENCE, eventually
from flavours import run
from websockets.sync.client import connect

PORT = 8000


def serve(box):
    box.files.write("/tmp/server.py", Path(__file__).with_name("guest_server.py").read_text())
    box.commands.run("python3 /tmp/server.py", background=True, timeout=0).disconnect()
    eventually(lambda: run(box, f"curl -s 127.0.0.1:{PORT} || true"))
    return box


def routes(box, port=PORT):
    """The headers of both ways to a port."""
    return [{"host": box.get_host(port)}, {"e2b-sandbox-id": box.sandbox_id, "e2b-sandbox-port": str(port)}]


def test_a_private_port(sdk, create, http, server):
    box = serve(create(network={"allow_public_traffic": False, "mask_request_host": "inner.test:${PORT}"}))
    assert box.get_host(PORT) == f"{PORT}-{box.sandbox_id}.preview.localhost:{urlsplit(server.url).port}"
    network = box.get_info().network
    assert (network["allow_public_traffic"], network["mask_request_host"]) == (False, "inner.test:${PORT}")
    for route, client in zip(routes(box), (box, sdk.Sandbox.connect(box.sandbox_id))):
        assert http.get("/", headers=route).status_code == 403
        assert http.get("/", headers=route | {"e2b-traffic-access-token": "wrong"}).status_code == 403
        reply = http.get("/", headers=route | {"e2b-traffic-access-token": client.traffic_access_token})
        assert reply.json()["headers"]["host"] == f"inner.test:{PORT}"


@pytest.mark.once
def test_a_public_port(create, http, server):
    box = serve(create())
    for route in routes(box):
        for path in ("/", "/health", "/v1/me?a=b%20c", "/files", "/sandboxes"):
            assert http.get(path, headers=route).json()["path"] == path
        seen = http.post("/", content="sent", headers=route | {"authorization": "Bearer the-apps-own"}).json()
        assert (seen["method"], seen["body"]) == ("POST", "sent")
        assert seen["headers"]["authorization"] == "Bearer the-apps-own"

    address = urlsplit(server.url)
    for host, headers in ((box.get_host(PORT), {}), (address.netloc, routes(box)[1])):
        link = socket.create_connection((address.hostname, address.port))
        with connect(f"ws://{host}/", sock=link, additional_headers=headers, open_timeout=PATIENCE) as websocket:
            websocket.send("hello")
            assert websocket.recv(PATIENCE) == "hello"

    closed = http.get("/", headers=routes(box, PORT + 1)[0])
    assert closed.status_code == 502 and "port is not open" in closed.json()["message"]
    box.kill()
    gone = http.get("/", headers=routes(box)[0])
    assert gone.status_code == 502 and "was not found" in gone.json()["message"]


@pytest.mark.once
def test_a_request_wakes_a_sandbox_with_auto_resume(create, http):
    box = serve(create(lifecycle={"on_timeout": "pause", "auto_resume": True}))
    box.set_timeout(0)
    eventually(lambda: box.get_info().state == e2b.SandboxState.PAUSED)
    assert http.get("/awake", headers=routes(box)[0]).json()["path"] == "/awake"


@pytest.mark.once
def test_commands_files_and_the_interpreter_need_the_sandboxs_own_token(box, create, http):
    other = create()
    others = {"x-access-token": other._envd_access_token, "e2b-traffic-access-token": other.traffic_access_token}
    for tokens in ({}, others):
        for route in routes(box, 49983):
            assert http.get("/files?path=/etc/passwd", headers=route | tokens).status_code == 401
            assert http.post("/process.Process/List", json={}, headers=route | tokens).status_code == 401
        for route in routes(box, 49999):
            assert http.post("/execute", json={"code": "1"}, headers=route | tokens).status_code in (401, 403)
            assert http.get("/contexts", headers=route | tokens).status_code in (401, 403)
