"""The kernel's program: ipykernel, fitted to a sandbox. Takes a language and a connection file.

The `pinfold_` modules share a process with the user's, and have that prefix so as to hide none of them.
"""

import asyncio
import contextlib
import json
import os
import selectors
import signal
import sys
import warnings
from typing import Any

import pinfold_bash
import pinfold_display
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from ipykernel.zmqshell import ZMQInteractiveShell
from jupyter_client.jsonutil import json_default
from pinfold_sandbox import Surroundings
from pinfold_stream import Stream
from traitlets import Type
from traitlets.config import Config

STREAMS = Stream(1), Stream(2)


class Shell(ZMQInteractiveShell):
    def init_environment(self) -> None:
        """ipykernel would ask programs for colours."""
        os.environ.update(PAGER="cat", GIT_PAGER="cat")

    def system(self, cmd: str) -> None:
        """`!command` writes to the kernel's own streams, not to a terminal."""
        self.system_raw(cmd)  # type: ignore[no-untyped-call]

    def ask_exit(self) -> None:
        """`exit()` ends the cell, as `sys.exit()` does."""
        raise SystemExit

    def show_usage_error(self, exc: Exception) -> None:
        self._showtraceback(type(exc), exc, [])

    def _tee(self, channel: str) -> Any:
        """IPython would keep a copy of all that is printed."""
        return contextlib.nullcontext()

    def _showtraceback(self, etype: type[BaseException], evalue: BaseException, stb: list[str]) -> None:
        super()._showtraceback(etype, evalue, [self.InteractiveTB.stb2text(stb)])  # type: ignore[no-untyped-call]


class Kernel(IPythonKernel):
    shell_class = Type(Shell)
    surroundings = Surroundings()

    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        # Before the server hears that the cell has begun, so that no interrupt can land in here.
        self.surroundings.enter(parent["metadata"].get("env", {}))
        pinfold_display.Formatter.for_e2b = parent["metadata"].get("e2b", False)
        for output in STREAMS:
            output.begin_cell()
        try:
            await super().execute_request(stream, ident, parent)  # type: ignore[no-untyped-call]
        finally:
            self.surroundings.leave()


class PollPolicy(asyncio.DefaultEventLoopPolicy):
    """gVisor can lose an epoll registration in a restore."""

    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.SelectorEventLoop(selectors.PollSelector())


def pack(message: object) -> bytes:
    """Jupyter's own packer fails on a lone surrogate, and the cell's output with it."""
    return json.dumps(message, default=json_default).encode()


def main(language: str, connection_file: str) -> None:
    del sys.path[0], sys.argv[1:]
    asyncio.set_event_loop_policy(PollPolicy())
    sys.stdout, sys.stderr = STREAMS
    warnings.filterwarnings("ignore", "To exit: use|You executed the system command")

    config = Config()
    config.IPKernelApp.connection_file = connection_file
    config.IPKernelApp.kernel_class = Kernel
    config.IPKernelApp.log_level = "CRITICAL"
    # The server reads stdout and stderr from pipes.
    config.IPKernelApp.outstream_class = None
    config.Kernel._execute_sleep = 0.0
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.InteractiveShell.xmode = "Plain"
    config.InteractiveShell.display_page = True
    app = IPKernelApp.instance(config=config)
    app.initialize([])
    app.session.pack = pack
    # Its only timer, which would otherwise wake it every ten seconds.
    app.iopub_thread._event_pipe_gc_seconds = 3600
    # With any handler, every signal wakes the loop. Without one, a cell that awaits would miss its interrupt.
    asyncio.get_event_loop().add_signal_handler(signal.SIGURG, lambda: None)
    pinfold_display.install(app.shell)
    if language == "bash":
        pinfold_bash.install(app.shell)
    app.start()


if __name__ == "__main__":
    main(*sys.argv[1:])
