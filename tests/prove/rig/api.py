"""A plain client of the REST API. The SDK would hide the replies that are being judged."""

import asyncio
import json
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import aiohttp

from .waiting import PATIENCE, Broken, until

Json = dict[str, Any]

UNANSWERED = (aiohttp.ClientError, TimeoutError)


def session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(PATIENCE))


@dataclass(frozen=True)
class Reply:
    request: str
    status: int
    headers: Mapping[str, str]
    text: str

    @property
    def json(self) -> Json:
        parsed: Json = json.loads(self.text) if "json" in self.headers.get("Content-Type", "") else {}
        return parsed

    def accepted(self) -> "Reply":
        if self.status >= 300:
            raise Refused(self)
        return self


class Refused(Broken):
    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.request} was answered with {reply.status} {reply.text[:400]}")
        self.reply = reply


@dataclass(frozen=True)
class Api:
    http: aiohttp.ClientSession
    url: str
    key: str

    def using(self, key: str) -> "Api":
        return replace(self, key=key)

    def direct(self, sandbox: Json) -> "Api":
        return replace(self, url=sandbox["data_url"], key=sandbox["token"])

    async def send(self, method: str, path: str, body: Json | None = None, once: str | None = None) -> Reply:
        """One try, whose `Idempotency-Key` is `once`."""
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        headers |= {"Idempotency-Key": once} if once else {}
        async with self.http.request(method, self.url + path, json=body, headers=headers, allow_redirects=False) as it:
            return Reply(f"{method} {path}", it.status, it.headers, await it.text())

    async def insist(self, method: str, path: str, body: Json | None = None) -> Reply:
        """Repeats a call under one `Idempotency-Key` while it gets no answer, 429 or 503."""
        once, deadline = uuid.uuid4().hex if method == "POST" else None, time.monotonic() + PATIENCE
        while True:
            try:
                reply = await self.send(method, path, body, once)
                if reply.status not in (429, 503) or time.monotonic() > deadline:
                    return reply.accepted()
            except UNANSWERED as error:
                if time.monotonic() > deadline:
                    raise Broken(f"{method} {path} got no answer: {error!r}") from error
            await asyncio.sleep(0.25)

    async def get(self, path: str) -> Json:
        return (await self.insist("GET", path)).json

    async def post(self, path: str, **body: object) -> Json:
        return (await self.insist("POST", path, body)).json

    async def delete(self, path: str) -> None:
        await self.insist("DELETE", path)

    async def answers(self, path: str) -> bool:
        try:
            return (await self.send("GET", path)).status == 200
        except UNANSWERED:
            return False

    async def settled(self, path: str, *passing: str) -> Json:
        """The resource, once its state is none of `passing`."""
        latest: Json = {}

        async def has_settled() -> bool:
            latest.update(await self.get(path))
            return latest["state"] not in passing

        await until(f"{path} is no longer {' or '.join(passing)}", has_settled, every=0.25)
        return latest

    async def reaches(self, path: str, state: str, *passing: str) -> Json:
        found = await self.settled(path, *passing)
        if found["state"] != state:
            causes = ("stop_reason", "stop_detail", "last_error", "failure_detail")
            why = "; ".join(str(found[name]) for name in causes if found.get(name))
            raise Broken(f"{path} is {found['state']} and not {state}: {why}")
        return found

    async def create(self, **body: object) -> Json:
        """A running sandbox."""
        sandbox = await self.post("/v1/sandboxes", **{"ttl_seconds": 7200, **body})
        if sandbox["state"] != "running":
            await self.reaches(path_of(sandbox), "running", "starting")
        return sandbox

    async def run(self, sandbox: Json, command: str) -> Json:
        """An exec that has exited with 0."""
        ended = await self.post(f"{path_of(sandbox)}/execs", command=command)
        if ended["exit_code"] != 0:
            raise Broken(f"`{command}` in {sandbox['id']} ended as {ended}")
        return ended


def path_of(sandbox: Json) -> str:
    return f"/v1/sandboxes/{sandbox['id']}"
