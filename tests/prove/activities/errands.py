"""Work that makes each activity run, and that insists on the outcome which it has without a repeat."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from temporalio.client import Client

from ..rig.api import Refused, path_of
from ..rig.stack import Stack
from ..rig.waiting import Broken, until
from ..workload.clients import Workload
from .proxy import Proxy


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Broken(f"{what} is {found!r} and not {wanted!r}")


@dataclass
class Errands:
    stack: Stack
    workload: Workload
    proxy: Proxy
    temporal: Client

    def all(self) -> list[tuple[Callable[[], Awaitable[None]], list[str]]]:
        """Each with the activities that it is there for."""
        return [
            (self.plain_sandbox, ["observe", "launch", "bind", "tear_down", "resize_pool", "keep_house"]),
            (self.slow_snapshot, ["observe_snapshot", "capture"]),
            (self.workload.task, ["admit_tasks", "advance_task", "run_task_steps", "end_task", "deliver"]),
            (self.pause_by_expiry, ["expire", "pause", "collect_snapshot"]),
            (self.breaker, ["advance_breaker", "resume"]),
            (self.failed_start, ["abort_start"]),
            (self.failed_pause, ["abort_move"]),
            (self.failed_snapshot, ["give_up_snapshot"]),
            (self.cancelled_sandbox, ["release"]),
            (self.woken_and_cancelled_task, ["wake_task", "cancel_task"]),
            (self.artifacts, ["run_collection", "abandon_collection"]),
            (self.volume, ["tend_volume"]),
            (self.template, ["build_stage"]),
            (self.cron_trigger, ["align_schedule", "fire"]),
            (self.erasure, ["erase_tenant", "sweep_tenant"]),
        ]

    async def refusal(self, path: str, **body: object) -> object:
        try:
            return await self.stack.api.post(path, **body)
        except Refused as error:
            return error.reply.json["code"]

    async def gone(self, path: str) -> None:
        async def is_gone() -> bool:
            return (await self.stack.api.send("GET", path)).status == 404

        await until(f"{path} is gone", is_gone)

    @contextlib.contextmanager
    def stalled_object_store(self) -> Iterator[None]:
        """A workflow captures a snapshot only if the request's own attempt is slow."""
        self.stack.objects.process.suspend()
        try:
            yield
        finally:
            self.stack.objects.process.resume()

    async def manifest_with_input(self) -> object:
        """A workflow launches and binds only a sandbox that is slow, or has something to fetch."""
        await self.stack.api.insist("PUT", "/v1/inputs/given", {})
        return {"inputs": [{"name": "given"}]}

    async def plain_sandbox(self) -> None:
        async with self.workload.sandbox(manifest=await self.manifest_with_input()) as claim:
            await self.workload.sign(claim)

    async def slow_snapshot(self) -> None:
        before = self.proxy.started["capture"]

        async def has_begun() -> bool:
            return self.proxy.started["capture"] > before

        async with self.workload.sandbox() as claim:
            with self.stalled_object_store():
                snapshot = asyncio.create_task(self.workload.snapshot(claim))
                await until("the workflow captures", has_begun)
            await snapshot

    async def pause_by_expiry(self) -> None:
        api = self.stack.api
        async with self.workload.sandbox(on_expiry="pause") as claim:
            path = path_of(claim.sandbox)
            await api.insist("PATCH", path, {"ttl_seconds": 3})
            await api.reaches(path, "paused", "running", "pausing")
            await api.insist("PATCH", path, {"ttl_seconds": 600})
            await api.post(f"{path}/resume")
            claim.pauses = claim.resumes = 1
            await self.workload.sign(claim)

    async def breaker(self) -> None:
        api = self.stack.api
        (breaker,) = [it["id"] for it in (await api.get("/v1/breakers"))["items"] if it["team_id"]]
        async with self.workload.sandbox() as claim:
            await api.post(f"/v1/breakers/{breaker}/trip", action="pause")
            await api.reaches(path_of(claim.sandbox), "paused", "running", "pausing")
            await api.post(f"/v1/breakers/{breaker}/reset")
            await api.reaches(path_of(claim.sandbox), "running", "paused", "resuming")
            claim.pauses = claim.resumes = 1
            await self.workload.sign(claim)

    async def failed_start(self) -> None:
        manifest = await self.manifest_with_input()
        with self.proxy.dooming("launch"):
            code = await self.refusal("/v1/sandboxes", manifest=manifest)
            expect("a create whose launch fails", code, "start_failed")

    async def failed_pause(self) -> None:
        api = self.stack.api
        async with self.workload.sandbox(on_expiry="pause") as claim:
            path = path_of(claim.sandbox)

            async def has_failed() -> bool:
                return bool((await api.get(path))["last_error"])

            with self.proxy.dooming("pause"):
                await api.insist("PATCH", path, {"ttl_seconds": 3})
                await until("the pause has failed", has_failed)
            await self.workload.sign(claim)

    async def failed_snapshot(self) -> None:
        async def is_given_up() -> bool:
            failed = "SELECT 1 FROM snapshots WHERE sandbox_id = %s AND state = 'failed'"
            return bool(await self.stack.sql(failed, claim.sandbox["id"]))

        async with self.workload.sandbox() as claim:
            with self.proxy.dooming("capture"), self.stalled_object_store():
                snapshot = asyncio.create_task(self.refusal(f"{path_of(claim.sandbox)}/snapshots"))
                await until("the snapshot is given up", is_given_up)
            expect("a snapshot whose capture fails", await snapshot, "snapshot_failed")
            await self.workload.sign(claim)

    async def cancelled_sandbox(self) -> None:
        async with self.workload.sandbox() as claim:
            await self.temporal.get_workflow_handle(f"sandbox-{claim.sandbox['id']}").cancel()
            stopped = await self.stack.api.reaches(path_of(claim.sandbox), "stopped", "running", "stopping")
            expect("the stop reason", stopped["stop_reason"], "released")

    async def woken_and_cancelled_task(self) -> None:
        api = self.stack.api
        task = (await api.post("/v1/tasks", steps=[{"command": "echo begun-$((6 * 7)); sleep 600"}]))["id"]

        async def has_begun() -> bool:
            return "begun-42" in (await api.insist("GET", f"/v1/tasks/{task}/logs")).text

        await until("the step has begun", has_begun)
        (sandbox,) = await self.stack.sql("SELECT id FROM sandboxes WHERE task_id = %s", task)
        await api.post(f"{path_of(sandbox)}/pause")
        # As `pinfold dev` leaves it when it is stopped.
        await self.stack.sql("UPDATE sandboxes SET pause_reason = 'shutdown' WHERE id = %s", sandbox["id"])
        await api.reaches(path_of(sandbox), "running", "paused", "resuming")
        await self.temporal.get_workflow_handle(f"task-{task}").cancel()
        await api.reaches(f"/v1/tasks/{task}", "cancelled", "running")
        expect("the count of outputs", (await api.insist("GET", f"/v1/tasks/{task}/logs")).text.count("begun-42"), 1)

    async def artifacts(self) -> None:
        async with self.workload.sandbox() as claim:
            path = f"{path_of(claim.sandbox)}/artifacts"
            with self.proxy.dooming("run_collection"):
                refusal = await self.stack.api.send("POST", path, {"paths": ["owners"]}, once=claim.owner)
            expect("the status of an abandoned collection", refusal.status, 503)
            repeat = await self.stack.api.send("POST", path, {"paths": ["owners"]}, once=claim.owner)
            expect("the count of files", repeat.accepted().json["files"], 1)

    async def volume(self) -> None:
        path = f"/v1/volumes/{(await self.stack.api.post('/v1/volumes', name='passing'))['id']}"
        await self.stack.api.delete(path)
        await self.gone(path)

    async def template(self) -> None:
        api, name = self.stack.api, f"t{uuid.uuid4().hex}"
        steps = [{"run": "echo one >>/workspace/built"}, {"run": "echo two >>/workspace/built"}]
        version = await api.post("/v1/templates", name=name, steps=steps)
        await api.reaches(f"/v1/templates/{version['id']}", "ready", "building")
        async with self.workload.sandbox(template=name) as claim:
            expect("what was built", (await api.run(claim.sandbox, "cat built"))["stdout"], "one\ntwo\n")
        await api.delete(f"/v1/templates/{name}")

    async def cron_trigger(self) -> None:
        api, fired = self.stack.api, self.proxy.repeated["fire"]
        task = {"steps": [{"command": "true"}]}
        trigger = (await api.post("/v1/triggers", kind="cron", schedule="0 0 29 2 *", task=task))["id"]

        async def is_scheduled() -> bool:
            return bool(self.proxy.repeated["align_schedule"])

        async def has_fired_twice() -> bool:
            return self.proxy.repeated["fire"] > fired

        await until("the schedule exists", is_scheduled)
        await self.temporal.get_schedule_handle(trigger).trigger()
        await until("the firing is repeated", has_fired_twice)
        tasks = (await api.get(f"/v1/tasks?trigger_id={trigger}"))["items"]
        expect("the count of tasks", len(tasks), 1)
        await api.reaches(f"/v1/tasks/{tasks[0]['id']}", "succeeded", "queued", "running")
        await api.delete(f"/v1/triggers/{trigger}")

    async def erasure(self) -> None:
        api = await self.stack.add_tenant("passing")
        tenant, swept = (await api.get("/v1/me"))["tenant_id"], self.proxy.repeated["sweep_tenant"]

        async def is_swept() -> bool:
            return self.proxy.repeated["sweep_tenant"] > swept

        await api.create()
        await self.stack.operator.delete(f"/v1/tenants/{tenant}")
        await until("the tenant is swept", is_swept)
        expect("the tenant's row", await self.stack.sql("SELECT id FROM tenants WHERE id = %s", tenant), [])
