"""Between the agent's messages and the API's models, as the worker does it for a sandbox that is not sealed."""

import hashlib
import json
import math
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

from .. import models, params
from .._errors import from_code
from .._proto import files_pb2, guest_pb2, processes_pb2
from .._values import NewEntry, Stream
from ..errors import APIError

STATUSES = ("running", "exited", "timed_out", "cancelled")
STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")
_KINDS = {1: "file", 2: "directory", 3: "symlink"}
_FAULTS = {number: name for name, number in guest_pb2.Fault.items()}
_CODES = {"unspecified": "internal", "exec_conflict": "idempotency_conflict"}
_YEAR_1, _YEAR_10000 = -62_135_596_800_000_000, 253_402_300_800_000_000


def code(fault: str) -> str:
    name = fault.removeprefix("FAULT_").lower()
    return _CODES.get(name, name)


def invalid(field: str, problem: str) -> APIError:
    error = from_code("invalid_request", f"`{field}` {problem}")
    error.field = field
    return error


def start_request(request: params.StartExec, idempotency_key: str | None) -> processes_pb2.StartRequest:
    if not request.get("command") and not request.get("argv"):
        raise invalid("command", "must not be empty")
    timeout, stdin, pty = request.get("timeout_seconds"), request.get("stdin"), request.get("pty")
    if timeout is not None and not (math.isfinite(timeout) and timeout >= 0.001):
        raise invalid("timeout_seconds", "must be at least 0.001")
    size = pty if isinstance(pty, dict) else {"rows": 24, "cols": 80}
    key = secrets.token_hex(16) if idempotency_key is None else idempotency_key
    return processes_pb2.StartRequest(
        id=f"exe{hashlib.sha256(key.encode()).hexdigest()[:26]}",
        fingerprint=hashlib.sha256(json.dumps(request, sort_keys=True).encode()).digest(),
        description=processes_pb2.Description(
            command=request.get("command"),
            argv=request.get("argv"),
            labels=request.get("labels"),
            task_group_id=request.get("task_group_id"),
        ),
        cwd=request.get("cwd"),
        user=request.get("user"),
        env=request.get("env"),
        stdin=stdin.encode() if isinstance(stdin, str) else None,
        keep_stdin_open=stdin is True,
        timeout_ms=None if timeout is None else int(timeout * 1000),
        pty=processes_pb2.TerminalSize(rows=size["rows"], cols=size["cols"]) if pty else None,
        wait=not request.get("background"),
    )


def execution(message: processes_pb2.Exec) -> models.Exec:
    description, streams = message.description, (message.stdout, message.stderr)
    command = optional(description, "command")
    return models.Exec(
        id=message.id,
        status=dict(enumerate(STATUSES)).get(message.status, "unknown"),
        exit_code=optional(message, "exit_code"),
        signal=optional(message, "signal"),
        reason="out_of_memory" if message.out_of_memory else None,
        command=command,
        argv=list(description.argv) if command is None else None,
        labels=dict(description.labels),
        pty=message.pty,
        task_group_id=optional(description, "task_group_id"),
        env_captured=optional(message, "env_captured"),
        stdout=(message.stdout.head + message.stdout.tail).decode(errors="replace"),
        stderr=(message.stderr.head + message.stderr.tail).decode(errors="replace"),
        stdout_bytes=message.stdout.total_bytes,
        stderr_bytes=message.stderr.total_bytes,
        truncated=any(len(stream.head) + len(stream.tail) < stream.total_bytes for stream in streams),
        started_at=_time(message.started_at_unix_us),
        ended_at=_time(message.ended_at_unix_us) if message.HasField("ended_at_unix_us") else None,
        egress_denied=[],
    )


def entry(message: files_pb2.Entry) -> models.FileEntry:
    return models.FileEntry(
        name=message.path.rstrip("/").rpartition("/")[2] or "/",
        path=message.path,
        type=_KINDS.get(message.kind, "other"),
        size=message.size,
        mode=f"{message.mode & 0o7777:04o}",
        uid=message.uid,
        gid=message.gid,
        modified_at=_time(message.modified_at_unix_us),
        target=optional(message, "link_target"),
    )


def new_entry(entry: NewEntry) -> files_pb2.NewEntry:
    directory = guest_pb2.Empty() if entry.content is None and entry.target is None else None
    return files_pb2.NewEntry(
        path=entry.path, mode=entry.mode, content=entry.content, link_target=entry.target, directory=directory
    )


def failure(message: files_pb2.FileFailure, paths: Sequence[str]) -> models.FileFailure:
    fault = code(_FAULTS.get(message.fault, "FAULT_UNSPECIFIED"))
    return models.FileFailure(index=message.index, path=paths[message.index], code=fault, detail=message.message)


def plan(message: files_pb2.PlanReply, paths: Sequence[str]) -> models.FilePlan:
    items = [
        models.PlannedEntry(
            index=item.index,
            relative_path=item.relative_path,
            type=_KINDS.get(item.kind, "other"),
            size=item.size,
            mode=f"{item.mode & 0o7777:04o}",
            target=optional(item, "link_target"),
        )
        for item in message.entries
    ]
    cursor = message.next_cursor.hex() if message.HasField("next_cursor") else None
    return models.FilePlan(
        items=items, failures=[failure(item, paths) for item in message.failures], next_cursor=cursor
    )


def optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _time(unix_us: int) -> datetime:
    """A file may carry any time at all."""
    since_epoch = timedelta(microseconds=min(max(unix_us, _YEAR_1), _YEAR_10000 - 1))
    return datetime(1970, 1, 1, tzinfo=timezone.utc) + since_epoch
