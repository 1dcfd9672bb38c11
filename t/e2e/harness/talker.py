"""A server that never finishes what it says, in any protocol."""

import contextlib
import socket
import threading
from typing import NamedTuple, Optional

from .certs import Certificate
from .ports import free_port


class Speech(NamedTuple):
    opening: bytes
    refrain: bytes
    pause: float = 0  # Seconds between refrains.
    cue: bytes = b""  # What the client must have said first.


class Talker:
    """Gives each new connection its `speech`, until the client hangs up. `said` then gets the
    number of bytes. close() it in the end."""

    def __init__(self, speech: Speech, certificate: Optional[Certificate] = None) -> None:
        self.speech = speech
        self.said: list[int] = []
        self.port = free_port()
        self._tls = certificate.server_context() if certificate else None
        self._closed = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                threading.Thread(target=self._talk, args=(connection, self.speech),
                                 daemon=True).start()

    def _talk(self, connection: socket.socket, speech: Speech) -> None:
        count, heard = 0, b""
        block = speech.refrain * (1 if speech.pause else 65536 // len(speech.refrain))
        with contextlib.suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            while speech.cue not in heard and (more := connection.recv(65536)):
                heard += more
            connection.sendall(speech.opening)
            while not self._closed.wait(speech.pause):
                connection.sendall(block)
                count += len(block)
        connection.close()
        self.said.append(count)

    def close(self) -> None:
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
