"""Sandboxes for AI agents. Every class has an `Async` twin with the same methods."""

from . import errors, models, params
from ._async.artifacts import AsyncArtifacts
from ._async.client import AsyncClient
from ._async.command import AsyncCommand
from ._async.contexts import AsyncContexts
from ._async.files import AsyncFiles
from ._async.sandbox import AsyncSandbox
from ._async.snapshot import AsyncSnapshot
from ._async.task import AsyncTask
from ._sync.artifacts import Artifacts
from ._sync.client import Client
from ._sync.command import Command
from ._sync.contexts import Contexts
from ._sync.files import Files
from ._sync.sandbox import Sandbox
from ._sync.snapshot import Snapshot
from ._sync.task import Task
from ._values import Endpoint, FileFailure, Gap, Output, Transfer
from ._version import __version__
from .errors import PinfoldError

__all__ = [
    "Artifacts",
    "AsyncArtifacts",
    "AsyncClient",
    "AsyncCommand",
    "AsyncContexts",
    "AsyncFiles",
    "AsyncSandbox",
    "AsyncSnapshot",
    "AsyncTask",
    "Client",
    "Command",
    "Contexts",
    "Endpoint",
    "FileFailure",
    "Files",
    "Gap",
    "Output",
    "PinfoldError",
    "Sandbox",
    "Snapshot",
    "Task",
    "Transfer",
    "__version__",
    "errors",
    "models",
    "params",
]
