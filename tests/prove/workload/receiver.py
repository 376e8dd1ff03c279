"""The endpoint of the workload's webhook."""

import base64
import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass

from aiohttp import web
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from ..rig.api import Api, Json
from ..rig.daemon import free_port

HOST = "receiver.test"
FAMILIES = ("task", "snapshot")


@dataclass
class Receiver:
    port: int
    events: list[Json]
    """Those that came with a valid signature."""
    secret: str

    @property
    def server_args(self) -> list[str]:
        return ["--upstream", f"{HOST}:80=127.0.0.1:{self.port}"]

    async def subscribe(self, api: Api) -> None:
        events = [f"{family}.*" for family in FAMILIES]
        self.secret = (await api.post("/v1/webhooks", url=f"http://{HOST}/", events=events))["secret"]

    async def receive(self, request: web.Request) -> web.Response:
        try:
            self.events.append(Webhook(self.secret).verify(await request.read(), dict(request.headers)))
        except (WebhookVerificationError, ConnectionError):
            return web.Response(status=400)
        return web.Response(status=204)


@contextlib.asynccontextmanager
async def receiving() -> AsyncIterator[Receiver]:
    receiver = Receiver(free_port(), [], base64.b64encode(secrets.token_bytes(32)).decode())
    app = web.Application()
    app.router.add_post("/", receiver.receive)
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", receiver.port).start()
        yield receiver
    finally:
        await runner.cleanup()
