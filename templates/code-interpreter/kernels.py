"""One kernel's process, and Jupyter's protocol to it. Nothing here runs while the kernel is idle."""

import asyncio
import contextlib
import os
import signal
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session
from outputs import Collector, Output
from streams import Pipe, readable

PROGRAM = Path(__file__).resolve().with_name("pinfold_kernel.py")
START_SECONDS = 120
# After a short read, output gathers for a moment, so that a loop of prints does not wake the server for each line.
GATHER_LENGTH = 16 << 10
GATHER_SECONDS = 0.01


class StartError(Exception):
    pass


@dataclass
class Cell:
    code: str
    output: Output
    env: dict[str, str] = field(default_factory=dict)
    counted: bool = True
    id: str | None = None
    begun: bool = False
    interrupted: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Kernel:
    @classmethod
    async def start(cls, language: str, cwd: str) -> "Kernel":
        with tempfile.TemporaryDirectory(prefix="kernel-", ignore_cleanup_errors=True) as folder:
            key = os.urandom(16).hex().encode()
            file, ports = write_connection_file(f"{folder}/kernel.json", ip=f"{folder}/ipc", transport="ipc", key=key)
            pipes = [Pipe("stdout"), Pipe("stderr")]
            try:
                process = await asyncio.create_subprocess_exec(
                    *["setpriv", "--pdeathsig", "KILL", sys.executable, str(PROGRAM), language, file],
                    cwd=cwd,
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=pipes[0].kernel_fd,
                    stderr=pipes[1].kernel_fd,
                    start_new_session=True,
                )
            except OSError as error:
                for pipe in pipes:
                    os.close(pipe.fd)
                raise StartError(f"The kernel could not start: {error}") from error
            finally:
                for pipe in pipes:
                    os.close(pipe.kernel_fd)
            kernel = cls(process, pipes, Session(key=key))
            await kernel._greet(
                f"ipc://{folder}/ipc-{ports['shell_port']}", f"ipc://{folder}/ipc-{ports['iopub_port']}"
            )
            return kernel

    def __init__(self, process: asyncio.subprocess.Process, pipes: list[Pipe], session: Session) -> None:
        self._process, self._pipes, self._session = process, pipes, session
        self._shell: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        self._iopub: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.SUB)
        # At a high-water mark, messages would be dropped, among them the one that ends a cell.
        self._iopub.setsockopt(zmq.RCVHWM, 0)
        self._iopub.subscribe(b"")
        self._cell: Cell | None = None
        self._fate: tuple[str, str] | None = None
        self.died_idle = False
        self._pumping = asyncio.create_task(self._pump())
        self._watching = asyncio.create_task(self._watch())

    @property
    def is_alive(self) -> bool:
        return self._fate is None

    async def submit(self, cell: Cell) -> None:
        """Returns when the cell has ended. Cancelling this leaves the cell running."""
        if self._fate:
            cell.output.error(*self._fate, "")
            return
        # What came before belongs to no cell.
        self._read_pipes()
        self._cell = cell
        self._send(cell)
        await cell.ended.wait()

    def interrupt(self) -> None:
        if self._cell:
            self._cell.interrupted = True
            # Until the cell begins, the kernel ignores the signal.
            if self._cell.begun:
                self._signal(signal.SIGINT)

    async def kill(self, name: str, reason: str) -> None:
        """A cell that is running gets this as its error."""
        if self.is_alive:
            self._fate = name, reason
            self._signal(signal.SIGKILL)
        await asyncio.shield(self._watching)

    async def _greet(self, shell: str, iopub: str) -> None:
        """Runs an empty cell, which `_handle` sends once the subscription is known to hold."""
        output = Collector()
        cell = self._cell = Cell("", output, counted=False)
        self._shell.connect(shell)
        self._iopub.connect(iopub)
        try:
            await asyncio.wait_for(cell.ended.wait(), START_SECONDS)
        except TimeoutError:
            await self.kill("KernelDied", f"It took over {START_SECONDS} seconds.")
        if self._fate:
            raise StartError(f"The kernel could not start: {output.streams['stderr'].text()[-2000:] or self._fate[1]}")

    def _send(self, cell: Cell) -> None:
        content = {"code": cell.code, "store_history": cell.counted, "allow_stdin": False, "stop_on_error": False}
        metadata = {"env": cell.env, "e2b": cell.output.for_e2b}
        message = self._session.msg("execute_request", content, metadata=metadata)
        cell.id = message["msg_id"]
        self._session.send(self._shell, message)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    async def _pump(self) -> None:
        while True:
            length = self._read_pipes()
            had_message = self._read_message()
            if self._cell:
                # A caller that reads slowly fills the pipes, and so slows the cell.
                await self._cell.output.flush()
            # ZeroMQ's descriptor fires for what arrives after a read that found nothing.
            if had_message:
                await asyncio.sleep(0)
            elif 0 < length < GATHER_LENGTH:
                await readable([self._iopub.fileno()], GATHER_SECONDS)
            else:
                await readable([self._iopub.fileno(), *(pipe.fd for pipe in self._pipes if pipe.is_open)], None)

    def _read_pipes(self) -> int:
        texts = {pipe.name: text for pipe in self._pipes if (text := pipe.read())}
        if self._cell:
            for name, text in texts.items():
                self._cell.output.stream(name, text)
        return sum(map(len, texts.values()))

    def _read_message(self) -> bool:
        try:
            frames = self._iopub.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return False
        if self._cell:
            try:
                self._handle(self._cell, self._session.deserialize(self._session.feed_identities(frames)[1]))
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                # A cell can publish anything.
                self._cell.output.stream("stderr", f"An output could not be read: {error!r}\n")
        return True

    def _handle(self, cell: Cell, message: dict[str, Any]) -> None:
        kind, content = message["msg_type"], message["content"]
        if cell.id is None:
            self._send(cell)
        elif message["parent_header"].get("msg_id") != cell.id:
            return
        elif kind == "execute_input":
            cell.begun = True
            cell.output.count(content["execution_count"])
            if cell.interrupted:
                self.interrupt()
        elif kind in ("execute_result", "display_data", "update_display_data"):
            self._read_pipes()
            cell.output.result(content["data"], is_main=kind == "execute_result")
        elif kind == "error":
            self._read_pipes()
            cell.output.error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
        elif kind == "status" and content["execution_state"] == "idle":
            self._read_pipes()
            self._cell = None
            cell.ended.set()
            # Replies add nothing to what was published, and an interrupt can keep one from being sent.
            while self._shell.poll(0):
                self._shell.recv_multipart()

    async def _watch(self) -> None:
        status = await self._process.wait()
        self.died_idle = self.is_alive and self._cell is None
        self._fate = self._fate or ("KernelDied", f"The kernel {describe(status)}. Its variables are lost.")
        self._signal(signal.SIGKILL)
        self._pumping.cancel()
        await asyncio.wait([self._pumping])
        while self._read_message():
            pass
        self._read_pipes()
        if self._cell:
            self._cell.output.error(*self._fate, "")
            self._cell.ended.set()
            self._cell = None
        for pipe in self._pipes:
            os.close(pipe.fd)
        self._shell.close(linger=0)
        self._iopub.close(linger=0)


def describe(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed, perhaps because the sandbox ran out of memory"
    return f"exited with {status}" if status >= 0 else f"was ended by signal {-status} ({signal.strsignal(-status)})"
