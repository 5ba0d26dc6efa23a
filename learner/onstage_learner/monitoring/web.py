"""The read-only HTTP port: the live page, /metrics, /healthz and /api/status."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from onstage_learner.monitoring.curves import read_curves
from onstage_protos.rpc.addresses import Address

_PAGE = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css; charset=utf-8"),
    "/population.js": ("population.js", "text/javascript; charset=utf-8"),
    "/page.js": ("page.js", "text/javascript; charset=utf-8"),
}


class _Handler(BaseHTTPRequestHandler):
    server: "WebServer"
    timeout = 10

    def do_GET(self) -> None:
        route, code, kind = self.path.partition("?")[0], 200, "text/plain; charset=utf-8"
        if route == "/healthz":
            body = b"ok\n"
        elif route == "/api/status":
            body, kind = json.dumps(self.server.status()).encode(), "application/json"
        elif route == "/api/curves":
            body, kind = json.dumps(read_curves(self.server.history)).encode(), "application/json"
        elif route in _PAGE:
            name, kind = _PAGE[route]
            body = Path(__file__).with_name("page").joinpath(name).read_bytes()
        elif route == "/metrics":
            # Imported here, to keep start-up quick.
            from onstage_learner.monitoring.prometheus import exposition

            body, kind = exposition(self.server.status()), "text/plain; version=0.0.4"
        else:
            body, code = b"Try /, /metrics, /healthz or /api/status.\n", 404
        with contextlib.suppress(ConnectionError):
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class WebServer(socketserver.ThreadingTCPServer):
    """Binds when made, and answers after `start`."""

    allow_reuse_address = daemon_threads = True

    def __init__(
        self, address: Address, status: Callable[[], dict[str, Any]], history: Path
    ) -> None:
        self.status = status
        self.history = history
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        super().__init__(address, _Handler)
        self.address = Address(address.host, self.server_address[1])

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
