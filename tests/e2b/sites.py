"""A site on loopback, which sandboxes reach under several names."""

import hashlib
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAMES = ("api.test", "other.test", "vault.test", "closed.test")
TEAM_TOKEN = "team-token-0123456789"
POLICY = {
    "rules": [
        {"effect": "allow", "host": "api.test"},
        {"effect": "allow", "host": "other.test"},
        {"effect": "allow", "host": "vault.test", "secret": "team"},
    ],
    "presets": ["packages"],
}


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Echo(BaseHTTPRequestHandler):
    """Repeats the headers, and gives their digests too, because the proxy masks credentials in replies."""

    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        digests = {name: digest(value) for name, value in headers.items()}
        body = json.dumps({"headers": headers, "digests": digests}).encode()
        private = 200 if headers.get("authorization") == f"Bearer {TEAM_TOKEN}" else 401
        self.send_response(
            {"/": 200, "/login": 401, "/private": private}.get(self.path.partition("/info/refs")[0], 404)
        )
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def start(home):
    """Serves until the process ends. Returns the flags that declare the site to `pinfold dev`."""
    key, certificate = home / "site.key", home / "site.pem"
    names = ",".join(f"DNS:{name}" for name in NAMES)
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "30"]
        + ["-subj", "/CN=site", "-addext", f"subjectAltName={names}", "-addext", "basicConstraints=critical,CA:FALSE"]
        + ["-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    servers = {port: ThreadingHTTPServer(("127.0.0.1", 0), Echo) for port in (80, 443)}
    servers[443].socket = tls.wrap_socket(servers[443].socket, server_side=True, do_handshake_on_connect=False)
    flags = [f"--upstream-ca={certificate}"]
    for port, server in servers.items():
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags += [f"--upstream={name}:{port}=127.0.0.1:{server.server_port}" for name in NAMES]
    return flags
