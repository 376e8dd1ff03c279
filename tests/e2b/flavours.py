"""One face for the SDK's blocking and asyncio classes, so that a test has one body for both."""

import asyncio
import inspect
import threading

import e2b
from environment import eventually

LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


def on_loop(function, *args, **kwargs):
    async def call():
        result = function(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return asyncio.run_coroutine_threadsafe(call(), LOOP).result()


class Awaiting:
    """Stands for an asyncio class or object, and waits for each of its calls."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        value = getattr(self.inner, name)
        if not callable(value):
            return wrap(value)
        return lambda *args, **kwargs: wrap(on_loop(value, *unwrap(list(args)), **unwrap(kwargs)))

    def __iter__(self):
        while (item := on_loop(anext, self.inner, None)) is not None:
            yield item

    def __enter__(self):
        return wrap(on_loop(self.inner.__aenter__))

    def __exit__(self, *failure):
        return on_loop(self.inner.__aexit__, *failure)


def wrap(value):
    if type(value) is list:
        return [wrap(item) for item in value]
    return Awaiting(value) if "_async" in type(value).__module__ or hasattr(value, "__anext__") else value


def unwrap(value):
    if type(value) is list:
        return [unwrap(item) for item in value]
    if type(value) is dict:
        return {key: unwrap(item) for key, item in value.items()}
    return value.inner if isinstance(value, Awaiting) else value


class Flavour:
    """Has `Sandbox`, `Volume`, `Secret` and `Template`, and hides where the two flavours' methods differ."""

    def __init__(self, name, module=e2b):
        self.name, self.is_async, self._module = name, name == "async", module

    def __getattr__(self, name):
        return Awaiting(getattr(self._module, f"Async{name}")) if self.is_async else getattr(self._module, name)

    def stream_input(self, target, pid, chunks):
        if not self.is_async:
            return target.stream_input(pid, iter(chunks))
        with target.stream_input(pid) as stream:
            for chunk in chunks:
                stream.send(chunk)


class Screen:
    """What a terminal has printed. `method` is `pty.create` or `pty.connect`."""

    def __init__(self, sdk, method, *args, **kwargs):
        self._printed = bytearray()
        callback = {"on_data": self._printed.extend} if sdk.is_async else {}
        self.handle = method(*args, **callback, **kwargs)
        self.pid = self.handle.pid
        self._events = None if sdk.is_async else iter(self.handle)

    def expect(self, text):
        if self._events is None:
            eventually(lambda: text.encode() in self._printed)
        while text.encode() not in self._printed:
            event = next(self._events, None)
            assert event, f"the terminal ended without {text!r}: {self._printed!r}"
            self._printed.extend(event[2])


class Watcher:
    def __init__(self, sdk, box, path, **options):
        self.events, self._polls = [], not sdk.is_async
        callback = {"on_event": self.events.append, "timeout": 0} if sdk.is_async else {}
        self.handle = box.files.watch_dir(path, **callback, **options)

    def expect(self, kind, name):
        def probe():
            if self._polls:
                self.events.extend(self.handle.get_new_events())
            return next((event for event in self.events if (event.type.value, event.name) == (kind, name)), None)

        return eventually(probe)


def everything(paginator):
    items = []
    while paginator.has_next:
        items += paginator.next_items()
    return items


def run(box, command, **options):
    return box.commands.run(command, **options).stdout.strip()


def count_processes(box, command):
    return int(run(box, f"pgrep --count --exact --full '{command}' || true"))


def boot_id(box):
    return run(box, "cat /proc/sys/kernel/random/boot_id")
