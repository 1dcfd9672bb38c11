"""The far ends of events: a webhook's server, a UDP port, and a reader of metrics."""

import contextlib
import http.server
import json
import re
import socket
import threading
from email.message import Message
from typing import Any, Callable, NamedTuple

from .ports import free_port
from .relay import Relay

SECRET = "a secret that both sides share"


class Post(NamedTuple):
    path: str
    headers: Message
    body: bytes
    status: int


class WebhookServer:
    """`answer` gives the status for a body. It waits while `gate` is clear."""

    def __init__(self) -> None:
        self.posts: list[Post] = []
        self.answer: Callable[[bytes], int] = lambda body: 200
        self.begun = 0
        self.gate = threading.Event()
        self.gate.set()
        owner = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = owner.answer(body)
                owner.begun += 1
                owner.gate.wait()
                owner.posts.append(Post(self.path, self.headers, body, status))
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def settings(self, name: str = "all", **more: Any) -> dict[str, Any]:
        return {name: {"url": f"{self.url}/{name}", "secret": SECRET, "batchTime": 10, **more}}

    def events(self, name: str = "all", **fields: Any) -> list[dict[str, Any]]:
        """Those that were taken, in order."""
        taken = (post for post in list(self.posts) if (post.path, post.status) == (f"/{name}", 200))
        return [event for post in taken for event in json.loads(post.body)["events"]
                if fields.items() <= event.items()]

    def close(self) -> None:
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()


class UdpPort:
    def __init__(self) -> None:
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        self.port: int = self._socket.getsockname()[1]
        self._received: list[bytes] = []

    def datagrams(self) -> list[bytes]:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._received.append(self._socket.recv(1 << 16))
        return self._received

    def close(self) -> None:
        self._socket.close()


def scrape(relay: Relay) -> dict[str, float]:
    """By name and labels, as they are written."""
    reply = relay.api.get("/metrics")
    assert reply.status == 200, reply
    return {name: float(value) for name, value in re.findall(r"(?m)^(\w.*) (\S+)$", reply.text)}
