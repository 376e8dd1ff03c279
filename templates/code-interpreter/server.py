"""The interpreter's HTTP server. `/execute` is for E2B's clients, and `/run` for Pinfold's own route."""

import asyncio
import gc
import json
import selectors
from typing import Any

import warm
from contexts import Context, Contexts, Refusal
from kernels import Cell, StartError
from outputs import Collector, Lines, Output, encode
from tornado.web import Application, RequestHandler, stream_request_body

PORT = 49999
BODY_BYTES = 8 << 20
DEFAULT_TIMEOUT_SECONDS = 300
MOST_TIMEOUT_SECONDS = 365 * 24 * 3600

CONTEXTS = Contexts()


@stream_request_body
class Handler(RequestHandler):
    def prepare(self) -> None:
        self._body = bytearray()
        self.set_header("Content-Type", "application/json")

    def data_received(self, chunk: bytes) -> None:
        if len(self._body) <= BODY_BYTES:
            self._body += chunk

    def fields(self) -> dict[str, Any]:
        if len(self._body) > BODY_BYTES:
            raise Refusal(400, f"The body is over {BODY_BYTES >> 20} MiB.")
        try:
            fields = json.loads(self._body or b"{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"The body is not JSON: {error}") from error
        if not isinstance(fields, dict):
            raise Refusal(400, "The body must be a JSON object.")
        return fields

    def compute_etag(self) -> None:
        return None

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        if not isinstance(value, Refusal):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1] if "exc_info" in kwargs else None
        self.set_status(error.status if isinstance(error, Refusal) else status_code)
        self.set_header("Content-Type", "application/json")
        self.finish(encode({"message": str(error) if isinstance(error, Refusal | StartError) else self._reason}))


class CellHandler(Handler):
    _running: asyncio.Task[None] | None = None

    def cell(self, fields: dict[str, Any], output: Output) -> tuple[Context, Cell]:
        code = text(fields, "code")
        if code is None:
            raise Refusal(400, "`code` is missing.")
        cell = Cell(code, output, variables(fields))
        return CONTEXTS.choose(text(fields, "context_id"), text(fields, "language")), cell

    async def run(self, context: Context, cell: Cell, seconds: float | None) -> bool:
        """False if the time ran out."""
        self._running = asyncio.create_task(context.run(cell))
        in_time, _ = await asyncio.wait([self._running], timeout=seconds)
        if not in_time:
            self._stop()
            await asyncio.wait([self._running])
        if not self._running.cancelled():
            self._running.result()
        return bool(in_time)

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self._stop()

    def _stop(self) -> None:
        if self._running and not self._running.cancelling():
            self._running.cancel()


class Execute(CellHandler):
    async def post(self) -> None:
        context, cell = self.cell(self.fields(), Lines(self))
        self.set_header("Content-Type", "application/x-ndjson")
        # A client's limit on waiting for the head is shorter than its limit for the cell.
        self.flush()
        await self.run(context, cell, None)


class Run(CellHandler):
    async def post(self) -> None:
        fields, output = self.fields(), Collector()
        seconds = timeout(fields)
        in_time = await self.run(*self.cell(fields, output), seconds)
        self.write(output.reply(timed_out=not in_time))


class AllContexts(Handler):
    def get(self) -> None:
        self.write(encode(CONTEXTS.describe()))

    async def post(self) -> None:
        fields = self.fields()
        context = await CONTEXTS.create(text(fields, "language"), text(fields, "cwd"))
        self.write(encode(context.describe()))


class OneContext(Handler):
    async def delete(self, id: str) -> None:
        await CONTEXTS.remove(id)
        self.set_status(204)


class Restart(Handler):
    async def post(self, id: str) -> None:
        await CONTEXTS.get(id).restart()
        self.set_status(204)


class Interrupt(Handler):
    def post(self, id: str) -> None:
        CONTEXTS.get(id).interrupt()
        self.set_status(204)


class Unknown(Handler):
    def get(self) -> None:
        raise Refusal(404, "The interpreter has no such route.")

    post = put = patch = delete = get


def text(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if value is None:
        return None
    if not is_text(value) or name != "code" and "\0" in value:
        raise Refusal(400, f"`{name}` must be a string of valid text.")
    return str(value)


def is_text(value: object) -> bool:
    """JSON can also spell half of a surrogate pair."""
    return isinstance(value, str) and value.encode(errors="replace").decode() == value


def variables(fields: dict[str, Any]) -> dict[str, str]:
    env = fields.get("env_vars")
    if env is None:
        return {}
    if not isinstance(env, dict):
        raise Refusal(400, "`env_vars` must be an object.")
    for name, value in env.items():
        if not (name and is_text(name) and is_text(value)) or "=" in name or "\0" in name + value:
            raise Refusal(400, f"The variable `{name[:100]}` needs a name without `=` and a string without NUL.")
    return env


def timeout(fields: dict[str, Any]) -> float:
    seconds = fields.get("timeout_seconds")
    if seconds is None:
        return DEFAULT_TIMEOUT_SECONDS
    if type(seconds) not in (int, float) or not 0 < seconds <= MOST_TIMEOUT_SECONDS:
        raise Refusal(400, f"`timeout_seconds` must be a number above 0 and at most {MOST_TIMEOUT_SECONDS}.")
    return float(seconds)


async def main() -> None:
    await warm.up(await CONTEXTS.choose(None, None).kernel())
    routes: list[Any] = [
        ("/execute", Execute),
        ("/run", Run),
        ("/contexts", AllContexts),
        ("/contexts/([^/]+)", OneContext),
        ("/contexts/([^/]+)/restart", Restart),
        ("/contexts/([^/]+)/interrupt", Interrupt),
    ]
    application = Application(routes, default_handler_class=Unknown, log_function=lambda _: None)
    # `Handler` keeps to the limit and explains it. Past its own, tornado only hangs up.
    application.listen(PORT, "127.0.0.1", max_body_size=1 << 40)
    gc.freeze()
    await asyncio.Event().wait()


if __name__ == "__main__":
    # gVisor can lose an epoll registration in a restore.
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selectors.PollSelector())) as runner:
        runner.run(main())
