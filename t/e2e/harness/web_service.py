"""A web service for plugins to ask."""

import contextlib
import http.server
import json
import threading
from typing import Any, Callable, NamedTuple, Optional
from urllib.parse import parse_qsl

from .ports import free_port


class Request(NamedTuple):
    path: str
    body: bytes

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))


class Answer(NamedTuple):
    value: Any  # As JSON, unless it is bytes.
    status: int = 200
    location: Optional[str] = None


class WebService:
    """Takes POSTs, lists them in `requests`, and replies with what `answer` returns."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.answer: Callable[[Request], Answer] = lambda request: Answer({})
        self.open = threading.Event()  # Clear it to hold the replies back.
        self.open.set()
        owner = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = Request(self.path, self.rfile.read(int(self.headers["Content-Length"])))
                owner.requests.append(request)
                owner.open.wait()
                value, status, location = owner.answer(request)
                body = value if isinstance(value, bytes) else json.dumps(value).encode()
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    if location:
                        self.send_header("Location", location)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_: Any) -> None:
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.open.set()
        self._server.shutdown()
        self._server.server_close()
