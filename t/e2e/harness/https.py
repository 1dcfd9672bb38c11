"""An HTTPS server that hands out what a test tells it to."""

import contextlib
import http.server
import socketserver
import threading
from typing import Any, NamedTuple, Optional

from .certs import Certificate
from .ports import free_port


class Page(NamedTuple):
    body: str
    status: int = 200
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "text/plain; charset=utf-8"),)
    gate: Optional[threading.Event] = None  # The response waits until this is set.


class HttpsServer:
    """`pages` is by host name; any other host gets a 404. `requests` lists (host, path).

    A POST is answered as a GET is, and `posted` lists its media type and body.
    """

    def __init__(self, certificate: Certificate) -> None:
        self.port = free_port()
        self.pages: dict[str, Page] = {}
        self.requests: list[tuple[str, str]] = []
        self.posted: list[tuple[str, bytes]] = []
        context = certificate.server_context()
        owner = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                host = self.headers["Host"].partition(":")[0]
                owner.requests.append((host, self.path))
                page = owner.pages.get(host, Page("", 404))
                if page.gate:
                    page.gate.wait()
                self.send_response(page.status)
                for name, value in (*page.headers, ("Content-Length", str(len(page.body)))):
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(page.body.encode())

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                owner.posted.append((self.headers["Content-Type"], body))
                self.do_GET()

            def log_message(self, *_: Any) -> None:
                pass

        def serve(connection: Any, peer: Any, server: Any) -> Any:
            with contextlib.suppress(OSError), \
                    context.wrap_socket(connection, server_side=True) as secured:
                Handler(secured, peer, server)

        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", self.port), serve)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def fetches(self, host: str) -> int:
        return sum(asked == host for asked, _ in self.requests)

    def close(self) -> None:
        for page in self.pages.values():
            if page.gate:
                page.gate.set()
        self._server.shutdown()
        self._server.server_close()
