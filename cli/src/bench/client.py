"""Prints the seconds that each of COUNT GETs takes on one connection, after a first that warms it."""

import re
import socket
import ssl
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

T = TypeVar("T")

name, address, port, path, count, authority = sys.argv[1:]
connection = socket.create_connection((address, int(port)))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
buffer = memoryview(bytearray(1 << 20))
# An `ssl` socket makes two system calls for each 16 KiB record. This way, TLS reads as much at once as plain TCP does.
incoming, outgoing, tls = ssl.MemoryBIO(), ssl.MemoryBIO(), None


def read_socket() -> int:
    return connection.recv_into(buffer) or sys.exit("the connection closed early")


def pump(step: Callable[[], T]) -> T:
    while True:
        try:
            return step()
        except ssl.SSLWantReadError:
            if outgoing.pending:
                connection.sendall(outgoing.read())
            incoming.write(buffer[: read_socket()])


if authority:
    context = ssl.create_default_context()
    context.load_verify_locations(cadata=authority)
    tls = context.wrap_bio(incoming, outgoing, server_hostname=name)
    pump(tls.do_handshake)


def receive() -> bytes | memoryview:
    if tls is None:
        return buffer[: read_socket()]
    return pump(partial(tls.read, 1 << 14)) or sys.exit("the connection closed early")


def get(target: str) -> float:
    began = time.perf_counter()
    request = f"GET {target} HTTP/1.1\r\nHost: {name}\r\n\r\n".encode()
    if tls is not None:
        tls.write(request)
        request = outgoing.read()
    connection.sendall(request)
    start = b""
    while b"\r\n\r\n" not in start:
        start += receive()
    head, body = start.split(b"\r\n\r\n", 1)
    length = re.search(rb"(?i)content-length: (\d+)", head)
    if length is None or not head.startswith(b"HTTP/1.1 200"):
        sys.exit(start[:500].decode(errors="replace"))
    left = int(length[1]) - len(body)
    while left:
        left -= len(receive())
    return time.perf_counter() - began


get("/small")
print(*[get(path) for _ in range(int(count))])
