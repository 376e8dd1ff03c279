"""A cell's output, in the two forms that callers get: one bounded object, or E2B's lines."""

import contextlib
import json
import math
import re
import time
from abc import ABC, abstractmethod
from typing import Any

from tornado.iostream import StreamClosedError
from tornado.web import RequestHandler

KEPT_BYTES = 512 << 10
KEPT_ERROR_BYTES = 32 << 10
REPLY_BYTES = 15 << 20
MOST_DEPTH = 64
TEXTS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
}
E2B_TEXTS = {**TEXTS, "application/pdf": "pdf", "application/javascript": "javascript"}
E2B_VALUES = {"application/json": "json", "pinfold/data": "data", "pinfold/chart": "chart"}
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class Output(ABC):
    for_e2b = False

    @abstractmethod
    def count(self, execution_count: int) -> None: ...

    @abstractmethod
    def stream(self, name: str, text: str) -> None: ...

    @abstractmethod
    def result(self, bundle: dict[str, Any], is_main: bool) -> None: ...

    @abstractmethod
    def error(self, name: str, value: str, traceback: str) -> None: ...

    async def flush(self) -> None:
        """Waits until the caller has taken what there is."""


class Ends:
    """The start and the end of a text."""

    def __init__(self, kept_bytes: int, text: str = "") -> None:
        self._kept, self._data = kept_bytes, bytearray()
        self.is_cut = False
        self.add(text)

    def add(self, text: str) -> None:
        self._data += text.encode(errors="replace")
        if len(self._data) > 2 * self._kept:
            self.is_cut = True
        # In batches, because it moves the end.
        if len(self._data) > 4 * self._kept:
            del self._data[self._kept : -self._kept]

    def text(self) -> str:
        if not self.is_cut:
            return self._data.decode()
        return self._data[: self._kept].decode(errors="ignore") + self._data[-self._kept :].decode(errors="ignore")


class Collector(Output):
    def __init__(self) -> None:
        self.streams = {"stdout": Ends(KEPT_BYTES), "stderr": Ends(KEPT_BYTES)}
        self.results: list[dict[str, Any]] = []
        self.failure: dict[str, str] | None = None
        self._count: int | None = None
        self._room = REPLY_BYTES
        self._is_cut = False

    def count(self, execution_count: int) -> None:
        self._count = execution_count

    def stream(self, name: str, text: str) -> None:
        self.streams[name].add(text)

    def result(self, bundle: dict[str, Any], is_main: bool) -> None:
        result = texts(bundle, TEXTS)
        if "application/json" in bundle:
            result["json"] = strict(bundle["application/json"])
        if table := bundle.get("pinfold/table"):
            result["table"] = strict({"columns": table["columns"], "rows": table["rows"]})
            self._is_cut |= table["is_cut"]
        # The main result comes last, and `reply` makes room for it.
        self._room -= self._fit(result, REPLY_BYTES if is_main else self._room)
        if result:
            self.results.append({"is_main": is_main, **result})

    def error(self, name: str, value: str, traceback: str) -> None:
        parts = {key: Ends(KEPT_ERROR_BYTES, text) for key, text in failure(name, value, traceback).items()}
        self._is_cut |= any(part.is_cut for part in parts.values())
        self.failure = {key: part.text() for key, part in parts.items()}

    def reply(self, timed_out: bool) -> bytes:
        reply: dict[str, Any] = {name: ends.text() for name, ends in self.streams.items()}
        reply |= {"timed_out": timed_out, "execution_count": self._count, "error": self.failure}
        reply |= {"truncated": False, "results": []}
        room = REPLY_BYTES - len(encode(reply)) if self.results else 0
        for result in sorted(self.results, key=lambda result: not result["is_main"]):
            is_main = result.pop("is_main")
            room -= self._fit(result, room)
            if result:
                result["is_main"] = is_main
        reply["results"] = [result for result in self.results if result]
        reply["truncated"] = self._is_cut or any(ends.is_cut for ends in self.streams.values())
        return encode(reply)

    def _fit(self, formats: dict[str, Any], room: int) -> int:
        """Drops the largest formats until the rest fit, and gives their size."""
        # With room for the name, the punctuation and `is_main`.
        sizes = {name: len(encode(value)) + 40 for name, value in formats.items()}
        while sizes and sum(sizes.values()) > room:
            largest = max(sizes, key=sizes.__getitem__)
            del sizes[largest], formats[largest]
            self._is_cut = True
        return sum(sizes.values())


class Lines(Output):
    for_e2b = True

    def __init__(self, handler: RequestHandler) -> None:
        self._handler = handler
        self._is_flushed = True

    def count(self, execution_count: int) -> None:
        self._write({"type": "number_of_executions", "execution_count": execution_count})

    def stream(self, name: str, text: str) -> None:
        self._write({"type": name, "text": text, "timestamp": time.time_ns()})

    def result(self, bundle: dict[str, Any], is_main: bool) -> None:
        result = texts(bundle, E2B_TEXTS)
        # E2B's clients expect a string's text without its quotes.
        if re.fullmatch(r"'.*'|\".*\"", result.get("text", "")):
            result["text"] = result["text"][1:-1]
        result |= {name: strict(bundle[kind]) for kind, name in E2B_VALUES.items() if kind in bundle}
        result["extra"] = strict({kind: bundle[kind] for kind in bundle.keys() - E2B_TEXTS.keys() - E2B_VALUES.keys()})
        self._write({"type": "result", "is_main_result": is_main, **result})

    def error(self, name: str, value: str, traceback: str) -> None:
        self._write({"type": "error", **strict(failure(name, value, traceback))})

    async def flush(self) -> None:
        if not self._is_flushed:
            self._is_flushed = True
            with contextlib.suppress(StreamClosedError):
                await self._handler.flush()

    def _write(self, line: dict[str, Any]) -> None:
        # In ASCII, because the Python SDK also ends a line at characters such as U+2028.
        self._handler.write(json.dumps(line) + "\n")
        self._is_flushed = False


def texts(bundle: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    found = {name: strict(bundle[kind]) for kind, name in names.items() if isinstance(bundle.get(kind), str)}
    for name in found.keys() & {"png", "jpeg", "pdf"}:
        found[name] = found[name].replace("\n", "")
    return found


def failure(name: str, value: str, traceback: str) -> dict[str, str]:
    return {"name": name, "value": value, "traceback": COLOURS.sub("", traceback).strip() or f"{name}: {value}"}


def strict(value: Any, depth: int = 0) -> Any:
    """Replaces what Python reads and writes as JSON, but other parsers refuse or round."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, list) and depth < MOST_DEPTH:
        return [strict(item, depth + 1) for item in value]
    if isinstance(value, dict) and depth < MOST_DEPTH:
        return {strict(key): strict(item, depth + 1) for key, item in value.items()}
    return None


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(errors="replace")
