"""A milter that does as it is told, and the real OpenDKIM."""

import contextlib
import socket
import struct
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Optional, Union

from .ports import free_port
from .scanners import Daemon

HANG_UP = b"hang up"


def packet(command: str, *parts: Union[str, bytes, int]) -> bytes:
    """A text gets its NUL, and a number takes four bytes."""
    data = command.encode() + b"".join(
        struct.pack("!I", part) if isinstance(part, int)
        else part.encode() + b"\0" if isinstance(part, str) else part for part in parts)
    return struct.pack("!I", len(data)) + data


@dataclass
class Talk:
    """What came on one connection."""

    commands: str = ""  # One letter for each, without the macros.
    macros: dict[str, str] = field(default_factory=dict)
    texts: dict[str, list[list[str]]] = field(default_factory=dict)  # By command.
    body: bytearray = field(default_factory=bytearray)
    closed: bool = False


class Milter:
    """`replies` has the bytes for a command's letter, or a function of the command's data that
    gives them. Other commands get "continue". close() it in the end."""

    def __init__(self, path: Optional[Path] = None) -> None:
        self.replies: dict[str, Union[bytes, Callable[[bytes], bytes]]] = {}
        self.talks: list[Talk] = []
        if path is None:
            port = free_port()
            self._listener = socket.create_server(("127.0.0.1", port))
            self.address = f"inet:127.0.0.1:{port}"
        else:
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
            path.chmod(0o777)
            self.address = f"unix:{path}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                self.talks.append(Talk())
                threading.Thread(target=self._serve, args=(connection, self.talks[-1]),
                                 daemon=True).start()

    def _serve(self, connection: socket.socket, talk: Talk) -> None:
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as file:
            while size := file.read(4):
                data = file.read(int.from_bytes(size, "big"))
                reply = self._take(talk, chr(data[0]), data[1:])
                connection.sendall(reply.removesuffix(HANG_UP))
                if reply.endswith(HANG_UP):
                    break
        talk.closed = True

    def _take(self, talk: Talk, command: str, data: bytes) -> bytes:
        assert len(data) <= 65535, "libmilter would hang up"
        if command == "D":
            texts = data[1:].decode().split("\0")
            talk.macros.update(zip(texts[::2], texts[1::2]))
            return b""
        talk.commands += command
        if command == "B":
            talk.body += data
        else:
            talk.texts.setdefault(command, []).append(data.decode("latin-1").split("\0")[:-1])
        usual = {"O": packet("O", 6, 0x1ff, 0), "A": b"", "Q": b""}.get(command, packet("c"))
        reply = self.replies.get(command, usual)
        return reply if isinstance(reply, bytes) else reply(data)


class OpenDkim(Daemon):
    """Signs for origin.test, with selector "o", if the client is 127.0.0.1 or has logged in."""

    def __init__(self, key: str) -> None:
        super().__init__()
        settings = self.write("opendkim.conf", f"""
Socket inet:{self.port}@127.0.0.1
Mode s
Domain origin.test
Selector o
KeyFile {self.write("key.pem", key)}
RequireSafeKeys no
Canonicalization simple/simple
SignHeaders From,To,Subject,Date,Message-ID,MIME-Version,Content-Transfer-Encoding
OversignHeaders From,To,MIME-Version
TemporaryDirectory {self.folder}
Nameservers 127.0.0.1
""")
        self.start(["opendkim", "-f", "-x", str(settings)])

    def answers(self) -> bool:
        return True
