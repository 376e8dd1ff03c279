"""Finding the server and the key, and judging addresses."""

import ipaddress
import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from .errors import ConfigurationError

# Long enough for a server or a worker to restart.
RETRY_SECONDS = 60.0
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(frozen=True)
class Settings:
    url: str
    api_key: str = field(repr=False)
    retry_seconds: float = RETRY_SECONDS
    traceparent: str | None = None

    def trace_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        # A program that has not imported OpenTelemetry has no span.
        if "opentelemetry.trace" in sys.modules:
            from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

            TraceContextTextMapPropagator().inject(headers)
        fallback = self.traceparent or os.environ.get("TRACEPARENT", "")
        return headers or ({"traceparent": fallback} if _TRACEPARENT.fullmatch(fallback) else {})


def discover(url: str | None, api_key: str | None) -> tuple[str, str]:
    """Fills in what is missing from the connection file, whose key goes only to the server that wrote it."""
    url, api_key = url or os.environ.get("PINFOLD_URL"), api_key or os.environ.get("PINFOLD_API_KEY")
    if not url:
        url, dev_key = _running_dev()
        api_key = api_key or dev_key
    url = parse_url(url)
    if not api_key:
        try:
            dev_url, api_key = _running_dev()
        except ConfigurationError:
            dev_url = None
        if dev_url != url or not api_key:
            raise ConfigurationError(f"there is no key for {url}; set PINFOLD_API_KEY")
    if not is_credential(api_key.strip()):
        raise ConfigurationError("the key has characters that no key has; check PINFOLD_API_KEY")
    return url, api_key.strip()


def _running_dev() -> tuple[str, str]:
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    file = (data if data.is_absolute() else _invoking_home() / ".local/share") / "pinfold/dev/connection.json"
    remedy = "set PINFOLD_URL and PINFOLD_API_KEY"
    try:
        connection = json.loads(file.read_bytes())
        return parse_url(connection["url"]), str(connection["api_key"])
    except FileNotFoundError:
        problem = f"no Pinfold is running here (there is no {file}); start one with `sudo pinfold dev`, or {remedy}"
    except (OSError, ValueError, KeyError, TypeError):
        problem = f"could not read {file}; {remedy} to do without it"
    raise ConfigurationError(problem)


def _invoking_home() -> Path:
    user = os.environ.get("SUDO_USER", "") if sys.platform != "win32" and os.geteuid() == 0 else ""
    return Path(os.path.expanduser(f"~{user}"))


def is_credential(text: str) -> bool:
    """Whether it fits in a header. The error for one that does not would quote it."""
    return re.fullmatch(r"[!-~]+", text) is not None


def parse_url(text: str) -> str:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment or url.userinfo:
        raise ConfigurationError("that is not the address of a server; write it like http://127.0.0.1:8080")
    return str(url).rstrip("/")


def is_loopback(url: str) -> bool:
    host = httpx.URL(url).host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def worker_url(data_url: str, server: str) -> str | None:
    """`data_url`, if a token may be sent there."""
    try:
        url = parse_url(data_url)
    except ConfigurationError:
        return None
    would_downgrade = server.startswith("https:") and not url.startswith("https:")
    # A remote worker's loopback address would lead to this machine.
    is_elsewhere = is_loopback(url) and not is_loopback(server)
    return None if would_downgrade or is_elsewhere else url
