"""The kernel's `sys.stdout` and `sys.stderr`."""

import io
import os
import threading

PROMPT_LINES = 1_000
DELAY_SECONDS = 0.05


class Stream(io.TextIOWrapper):
    """Sends a cell's first lines one by one, and the rest in batches, because gVisor's system calls are slow."""

    def __init__(self, fd: int) -> None:
        buffer = io.BufferedWriter(io.FileIO(fd, "w", closefd=False), 64 << 10)
        super().__init__(buffer, encoding="utf-8", errors="backslashreplace", write_through=True)
        self._lines = 0
        self._is_due = False
        self._is_child = False
        os.register_at_fork(before=self._send, after_in_child=self._become_child)

    def begin_cell(self) -> None:
        self._lines, self._is_due = 0, False

    def write(self, text: str) -> int:
        length = super().write(text)
        if "\n" in text or "\r" in text:
            self._lines += 1
            # A child may end without flushing.
            if self._lines <= PROMPT_LINES or self._is_child:
                self.flush()
            elif not self._is_due:
                self._is_due = True
                threading.Timer(DELAY_SECONDS, self._send).start()
        return length

    def _send(self) -> None:
        self._is_due = False
        if not self.closed:
            self.buffer.flush()

    def _become_child(self) -> None:
        self._is_child = True
