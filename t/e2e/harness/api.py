"""A client for the HTTP API."""

import contextlib
import http.client
import json as jsonlib
import socket
import ssl
from dataclasses import dataclass
from typing import Any, Iterable, Optional, Union
from urllib.parse import urlencode

from .support import DEADLINE


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Any:
        assert self.headers["Content-Type"] == "application/json", self
        return jsonlib.loads(self.body)

    def ok(self) -> Any:
        """The JSON of a reply that must be a 200."""
        assert self.status == 200, (self.status, self.body)
        return self.json


@dataclass
class Api:
    """Makes a connection for each request. A body that is an iterator goes in chunks."""

    port: int
    token: Optional[str] = None
    tls: Optional[ssl.SSLContext] = None

    def connect(self) -> http.client.HTTPConnection:
        if self.tls:
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=DEADLINE,
                                               context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)

    def request(self, verb: str, path: str, json: Any = None, *, form: Any = None,
                body: Union[bytes, Iterable[bytes], None] = None,
                headers: Optional[dict[str, str]] = None) -> Response:
        sent = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        if json is not None:
            body, sent["Content-Type"] = jsonlib.dumps(json).encode(), "application/json"
        elif form is not None:
            body = urlencode(form, doseq=True).encode()
            sent["Content-Type"] = "application/x-www-form-urlencoded"
        with contextlib.closing(self.connect()) as connection:
            connection.request(verb, path, body, {**sent, **(headers or {})})
            reply = connection.getresponse()
            return Response(reply.status, reply.headers, reply.read())

    def get(self, path: str, **options: Any) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str, json: Any = None, **options: Any) -> Response:
        return self.request("POST", path, json, **options)

    def put(self, path: str, json: Any = None, **options: Any) -> Response:
        return self.request("PUT", path, json, **options)

    def delete(self, path: str, json: Any = None, **options: Any) -> Response:
        return self.request("DELETE", path, json, **options)


class Upload:
    """A request on a bare socket, less the last `hold_back` bytes of its body until finish()."""

    def __init__(self, api: Api, line: str, body: bytes, *headers: str, hold_back: int = 0) -> None:
        connection = api.connect()
        connection.connect()
        self.socket: socket.socket = connection.sock
        lines = [f"{line} HTTP/1.1", "Host: 127.0.0.1", f"Content-Length: {len(body)}", *headers]
        if api.token:
            lines.append(f"Authorization: Bearer {api.token}")
        cut = len(body) - hold_back
        self.rest = memoryview(body)[cut:]
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode() + body[:cut])

    def reply(self) -> Response:
        with http.client.HTTPResponse(self.socket) as reply:
            reply.begin()
            return Response(reply.status, reply.headers, reply.read())

    def finish(self) -> Response:
        self.socket.sendall(self.rest)
        return self.reply()

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, *exception: object) -> None:
        self.socket.close()
