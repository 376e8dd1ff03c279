"""A gRPC proxy before Temporal that loses the results of activities, so that they run again.

A completed activity is reported as failed. A local activity's result is a marker in its workflow task, so that task is
reported as failed. Both happen to the first completion of each type of activity in each workflow.
"""

import contextlib
import json
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta

import grpc
from temporalio.api.command.v1 import Command
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.failure.v1 import ApplicationFailureInfo, Failure
from temporalio.api.workflowservice import v1 as temporal

from ..rig.daemon import free_port
from ..rig.waiting import holds

SERVICE = "/temporal.api.workflowservice.v1.WorkflowService"
LONGEST_HOLD = 4.0
LONG_TIMER = timedelta(hours=25)

Context = grpc.aio.ServicerContext[bytes, bytes]


def _failure(for_good: bool = False) -> Failure:
    return Failure(message="failed on purpose", application_failure_info=ApplicationFailureInfo(non_retryable=for_good))


def _local_activity(command: Command) -> str | None:
    marker = command.record_marker_command_attributes
    if marker.marker_name != "core_local_activity" or marker.HasField("failure"):
        return None
    return str(json.loads(marker.details["data"].payloads[0].data)["activity_type"])


class Proxy(grpc.GenericRpcHandler):
    def __init__(self) -> None:
        self.started: Counter[str] = Counter()
        """By type, without local activities."""
        self.repeated: Counter[str] = Counter()
        """By type: those that completed, were failed, and completed again."""
        self._doomed: str | None = None
        self._lost: set[tuple[str, str]] = set()
        self._owed: set[tuple[str, str]] = set()
        self._open: dict[bytes, tuple[str, str]] = {}

    @contextlib.asynccontextmanager
    async def before(self, target: str) -> AsyncIterator[str]:
        address, server = f"127.0.0.1:{free_port()}", grpc.aio.server(handlers=[self])
        server.add_insecure_port(address)
        async with grpc.aio.insecure_channel(target, [("grpc.enable_http_proxy", 0)]) as self._channel:
            await server.start()
            try:
                yield address
            finally:
                await server.stop(None)

    @contextlib.contextmanager
    def dooming(self, activity: str) -> Iterator[None]:
        """Meanwhile, every activity of this type fails for good without running."""
        self._doomed = activity
        try:
            yield
        finally:
            self._doomed = None

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        special = {
            f"{SERVICE}/PollActivityTaskQueue": self._poll_activity,
            f"{SERVICE}/PollWorkflowTaskQueue": self._poll_workflow,
            f"{SERVICE}/RespondActivityTaskCompleted": self._complete_activity,
            f"{SERVICE}/RespondWorkflowTaskCompleted": self._complete_workflow_task,
            f"{SERVICE}/SignalWithStartWorkflowExecution": self._signal,
        }

        async def handle(request: bytes, context: Context) -> bytes:
            try:
                return await special.get(details.method, self._forward)(details.method, request, context)
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details() or "", tuple(error.trailing_metadata() or ()))

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _forward(self, method: str, request: bytes, context: Context) -> bytes:
        headers = tuple((name, value) for name, value in context.invocation_metadata() or () if name != "user-agent")
        call: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(method)
        return await call(request, timeout=context.time_remaining(), metadata=headers)

    def _loses(self, workflow: str, activity: str) -> bool:
        is_first = (workflow, activity) not in self._lost
        if is_first:
            self._lost.add((workflow, activity))
            self._owed.add((workflow, activity))
        return is_first

    def _passes(self, workflow: str, activity: str) -> None:
        if (workflow, activity) in self._owed:
            self._owed.remove((workflow, activity))
            self.repeated[activity] += 1

    async def _fail_activity(self, token: bytes, for_good: bool, context: Context) -> None:
        request = temporal.RespondActivityTaskFailedRequest(
            namespace="default", task_token=token, failure=_failure(for_good)
        )
        await self._forward(f"{SERVICE}/RespondActivityTaskFailed", request.SerializeToString(), context)

    async def _poll_activity(self, method: str, request: bytes, context: Context) -> bytes:
        reply = await self._forward(method, request, context)
        task = temporal.PollActivityTaskQueueResponse.FromString(reply)
        activity = task.activity_type.name
        if activity == self._doomed:
            await self._fail_activity(task.task_token, True, context)
            return b""
        if task.task_token:
            self.started[activity] += 1
            self._open[task.task_token] = (task.workflow_execution.workflow_id, activity)
        return reply

    async def _complete_activity(self, method: str, request: bytes, context: Context) -> bytes:
        token = temporal.RespondActivityTaskCompletedRequest.FromString(request).task_token
        if known := self._open.pop(token, None):
            if self._loses(*known):
                await self._fail_activity(token, False, context)
                return b""
            self._passes(*known)
        return await self._forward(method, request, context)

    async def _poll_workflow(self, method: str, request: bytes, context: Context) -> bytes:
        reply = await self._forward(method, request, context)
        self._note(temporal.PollWorkflowTaskQueueResponse.FromString(reply))
        return reply

    def _note(self, task: temporal.PollWorkflowTaskQueueResponse) -> None:
        if task.task_token:
            self._open[task.task_token] = (task.workflow_execution.workflow_id, "")

    async def _complete_workflow_task(self, method: str, request: bytes, context: Context) -> bytes:
        completion = temporal.RespondWorkflowTaskCompletedRequest.FromString(request)
        workflow, _ = self._open.pop(completion.task_token, ("", ""))
        activities = {activity for command in completion.commands if (activity := _local_activity(command))}
        if [activity for activity in activities if self._loses(workflow, activity)]:
            failed = temporal.RespondWorkflowTaskFailedRequest(
                namespace=completion.namespace,
                task_token=completion.task_token,
                cause=WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
                failure=_failure(),
            )
            await self._forward(f"{SERVICE}/RespondWorkflowTaskFailed", failed.SerializeToString(), context)
            await context.abort(grpc.StatusCode.NOT_FOUND, "Workflow task not found.")
        for activity in activities:
            self._passes(workflow, activity)
        for command in completion.commands:
            if command.HasField("schedule_activity_task_command_attributes"):
                # So that every activity arrives by a poll.
                command.schedule_activity_task_command_attributes.request_eager_execution = False
            timeout = command.start_timer_command_attributes.start_to_fire_timeout
            # An erasure sweeps a second time after 26 hours.
            if workflow.startswith("erasure-") and timeout.ToTimedelta() > LONG_TIMER:
                timeout.FromSeconds(1)
        reply = await self._forward(method, completion.SerializeToString(), context)
        self._note(temporal.RespondWorkflowTaskCompletedResponse.FromString(reply).workflow_task)
        return reply

    async def _signal(self, method: str, request: bytes, context: Context) -> bytes:
        """An activity's own change is signalled, and the workflow would then move on without repeating it."""
        workflow = temporal.SignalWithStartWorkflowExecutionRequest.FromString(request).workflow_id

        async def is_quiet() -> bool:
            return all(busy != workflow for busy, _ in (*self._owed, *self._open.values()))

        if not await holds(is_quiet, LONGEST_HOLD, every=0.02):
            self._owed -= {debt for debt in self._owed if debt[0] == workflow}
        return await self._forward(method, request, context)
