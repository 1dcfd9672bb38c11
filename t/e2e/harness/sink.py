"""The next hop: an SMTP server that records everything and misbehaves on request."""

import base64
import contextlib
import email
import email.message
import email.policy
import hashlib
import hmac
import re
import socket
import ssl
import threading
from dataclasses import dataclass
from typing import Optional, Sequence

from .certs import Certificate
from .ports import free_port
from .script import CLOSE, DEFAULT, RESET, Action, Hold, Script
from .support import DEADLINE, reset_on_close, wait_for

EXTENSIONS = ("PIPELINING", "SIZE", "8BITMIME", "SMTPUTF8", "ENHANCEDSTATUSCODES")

_PATH = re.compile(r'[^<]*<((?:"(?:[^"\\]|\\.)*"|[^>])*)>(.*)')


@dataclass
class Message:
    """A transaction that reached its final dot, whatever the sink answered."""

    session: "Session"
    sender: str
    options: list[str]  # Of MAIL.
    recipients: list[str]  # The accepted ones.
    raw: bytes = b""  # As on the wire, without the final dot's line. Empty with hash_only.
    data: bytes = b""  # Unstuffed. With hash_only, just the header and the blank line.
    body_size: int = 0
    body_sha256: str = ""
    accepted: bool = False  # Whether it was answered with 2xx.

    @property
    def header(self) -> bytes:
        """With its last CRLF, without the blank line."""
        return self.data[:(b"\r\n" + self.data + b"\r\n").find(b"\r\n\r\n")]

    @property
    def body(self) -> bytes:
        return self.data[len(self.header) + 2:]

    @property
    def parsed(self) -> email.message.Message:
        return email.message_from_bytes(self.data, policy=email.policy.default)


class Sink:
    """Listens at once. With a certificate it offers STARTTLS, or speaks TLS from the first byte.

    `extensions`, `tls` (an SSLContext) and `password` may be changed at any time. To offer AUTH,
    append "AUTH PLAIN LOGIN CRAM-MD5" to `extensions`; while `password` is None, any will do.
    With XOAUTH2 and OAUTHBEARER, the token is the password.
    """

    def __init__(self, host: str = "127.0.0.1", port: Optional[int] = None, *,
                 certificate: Optional[Certificate] = None, implicit_tls: bool = False,
                 extensions: Sequence[str] = EXTENSIONS, hash_only: bool = False) -> None:
        self.host, self.port = host, port or free_port()
        self.tls = certificate.server_context() if certificate else None
        self.implicit_tls = implicit_tls
        self.extensions = list(extensions)
        self.hash_only = hash_only
        self.password: Optional[str] = None
        self.sessions: list[Session] = []
        self.messages: list[Message] = []
        self.peak_sessions = 0  # A session counts until its QUIT.
        self.script = Script()
        self._listener: Optional[socket.socket] = None
        self.start()

    def on(self, stage: str, action: Action, *, match: str = "",
           times: Optional[int] = None) -> None:
        """Replaces the reply at a stage, where the command line matches; see script.py.

        A stage is a command's verb, CONNECT (the greeting), HANDSHAKE (before TLS is negotiated),
        BODY (after the 354, before anything is read) or DOT, which is also the end of a chunk.
        A reply at BDAT leaves its chunk to be read as commands. The latest rule comes first.
        """
        self.script.add(stage, action, match, times)

    def hold(self, stage: str, *, match: str = "", times: Optional[int] = None) -> Hold:
        hold = Hold()
        self.on(stage, hold, match=match, times=times)
        return hold

    def behave(self) -> None:
        """Forgets all rules."""
        self.script.clear()

    @property
    def accepted(self) -> list[Message]:
        return [message for message in self.messages if message.accepted]

    @property
    def open_sessions(self) -> list["Session"]:
        return [session for session in self.sessions if not session.closed]

    @property
    def commands(self) -> list[str]:
        return [command for session in self.sessions for command in session.commands]

    def wait_for_messages(self, count: int, timeout: float = DEADLINE) -> list[Message]:
        wait_for(lambda: len(self.messages) >= count, f"{count} message(s) at the sink", timeout)
        return list(self.messages)

    def wait_for_message(self, to: Optional[str] = None) -> Message:
        """The first one, or the first for that recipient."""
        return wait_for(lambda: next((m for m in self.messages if to in (None, *m.recipients)),
                                     None), f"a message for {to or 'anyone'} at the sink")

    def start(self) -> None:
        """Listens again after close()."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        self._listener = socket.create_server((self.host, self.port), family=family, backlog=512)
        self._acceptor = threading.Thread(target=self._accept, args=(self._listener,), daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        """Ends every session, and refuses connections from now on."""
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        for session in self.open_sessions:
            session.close()

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, peer = listener.accept()
                session = Session(self, connection, peer[0])
                self.sessions.append(session)
                self.peak_sessions = max(self.peak_sessions, sum(
                    each.commands[-1:] != ["QUIT"] for each in self.open_sessions))
                threading.Thread(target=session.serve, daemon=True).start()


class Session:
    """One connection. A test may write(), close() or reset() it while it is idle."""

    def __init__(self, sink: Sink, connection: socket.socket, peer: str) -> None:
        self.peer = peer
        self.commands: list[str] = []
        self.pipelined: list[str] = []  # Commands behind which more input was already waiting.
        self.raw = bytearray()  # All input, decrypted. Empty with hash_only.
        self.messages: list[Message] = []
        self.helo: Optional[str] = None
        self.tls: Optional[str] = None  # The protocol version.
        self.auth: Optional[tuple[str, str, str]] = None  # Mechanism, user, password or digest.
        self.closed = False
        self._sink = sink
        self._socket = connection
        self._input = bytearray()
        self._ending = False
        self._transaction: Optional[Message] = None

    @property
    def verbs(self) -> list[str]:
        return [command.partition(" ")[0].upper() for command in self.commands]

    @property
    def unread(self) -> bytes:
        """What has come behind the command in hand. Only while that is held, and without TLS."""
        with contextlib.suppress(BlockingIOError):
            return bytes(self._input) + self._socket.recv(
                1 << 18, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        return bytes(self._input)

    def write(self, data: bytes) -> None:
        self._socket.sendall(data)

    def close(self) -> None:
        self._interrupt(socket.SHUT_RDWR)

    def reset(self) -> None:
        reset_on_close(self._socket)
        self._interrupt(socket.SHUT_RD)

    def _interrupt(self, how: int) -> None:
        self._ending = True
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, how)  # Beneath TLS, which is not thread-safe.

    def serve(self) -> None:
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._sink.implicit_tls:
                self._handshake()
            self._answer("CONNECT", "", "220 sink.test ESMTP")
            while True:
                self._command(self._line())
        except (EOFError, OSError):
            pass
        finally:
            self._socket.close()
            self.closed = True

    def _command(self, line: str) -> None:
        self.commands.append(line)
        if self._input:
            self.pipelined.append(line)
        verb = line.partition(" ")[0].upper()
        handler = {"EHLO": self._hello, "HELO": self._hello, "STARTTLS": self._starttls,
                   "AUTH": self._auth, "MAIL": self._mail, "RCPT": self._rcpt, "DATA": self._data,
                   "BDAT": self._bdat, "RSET": self._rset, "NOOP": self._noop,
                   "QUIT": self._quit}.get(verb)
        if handler:
            handler(verb, line)
        else:
            self._answer(verb, line, "500 5.5.1 Unknown command")

    def _hello(self, verb: str, line: str) -> None:
        lines = ["sink.test"]
        if verb == "EHLO":
            lines += self._sink.extensions
            if self._sink.tls and not self.tls:
                lines.append("STARTTLS")
        usual = "".join(f"250-{text}\r\n" for text in lines[:-1]) + f"250 {lines[-1]}"
        if self._answer(verb, line, usual) == 2:
            self.helo, self._transaction = line[5:], None

    def _starttls(self, verb: str, line: str) -> None:
        usual = "220 2.0.0 Go ahead" if self._sink.tls else "502 5.5.1 No TLS here"
        if self._answer(verb, line, usual) == 2:
            self._handshake()

    def _handshake(self) -> None:
        self._answer("HANDSHAKE", "", None)
        if not self._sink.tls:
            raise EOFError
        self._input.clear()
        self._socket = secured = self._sink.tls.wrap_socket(
            self._socket, server_side=True, do_handshake_on_connect=False)
        secured.do_handshake()
        self.tls, self.helo, self._transaction = secured.version(), None, None

    def _challenge(self, text: str) -> str:
        self.write(b"334 " + base64.b64encode(text.encode()) + b"\r\n")
        return base64.b64decode(self._line()).decode()

    def _auth(self, verb: str, line: str) -> None:
        mechanism, _, initial = line[5:].partition(" ")
        first = base64.b64decode(initial).decode()
        wanted = self._sink.password
        if mechanism == "PLAIN":
            _, user, secret = (first or self._challenge("")).split("\0")
        elif mechanism == "LOGIN":
            user, secret = first or self._challenge("Username:"), self._challenge("Password:")
        elif "OAUTH" in mechanism:
            fields = dict(each.split("=", 1)
                          for each in (first or self._challenge("")).split("\1") if each)
            user, secret = fields.get("user") or fields["n,a"][:-1], fields["auth"][7:]
            if wanted not in (None, secret):
                assert self._challenge('{"status":"401"}') == "\1" * (mechanism != "XOAUTH2")
        else:
            nonce = f"<{id(self)}@sink.test>"
            user, _, secret = self._challenge(nonce).rpartition(" ")
            wanted = wanted and hmac.new(wanted.encode(), nonce.encode(), "md5").hexdigest()
        self.auth = (mechanism, user, secret)
        self._answer(verb, line,
                     "235 2.7.0 Welcome" if wanted in (None, secret) else "535 5.7.8 Wrong")

    def _mail(self, verb: str, line: str) -> None:
        path = _PATH.fullmatch(line)
        usual = ("501 5.5.4 Bad syntax" if not path else
                 "503 5.5.1 Out of order" if self._transaction or self.helo is None else
                 "250 2.1.0 Ok")
        if self._answer(verb, line, usual) == 2 and path:
            self._transaction = Message(self, path[1], path[2].split(), [])

    def _rcpt(self, verb: str, line: str) -> None:
        path = _PATH.fullmatch(line)
        usual = ("501 5.5.4 Bad syntax" if not path else
                 "250 2.1.5 Ok" if self._transaction else "503 5.5.1 MAIL comes first")
        if self._answer(verb, line, usual) == 2 and path and self._transaction:
            self._transaction.recipients.append(path[1])

    def _data(self, verb: str, line: str) -> None:
        message = self._transaction or Message(self, "", [], [])
        usual = "354 Go ahead" if message.recipients else "554 5.5.1 No valid recipients"
        if self._answer(verb, line, usual) != 3:
            return
        self._answer("BODY", "", None)
        self._read_content(message)
        self._conclude(message)

    def _bdat(self, verb: str, line: str) -> None:
        """Only for a message in one chunk. Append "CHUNKING" to the sink's extensions."""
        if self._answer(verb, line, None):
            return
        size = int(line.removeprefix("BDAT ").removesuffix(" LAST"))
        while len(self._input) < size:
            self._fill()
        chunk = bytes(self._input[:size])
        del self._input[:size]
        message = self._transaction
        if not message or not message.recipients:
            self.write(b"554 5.5.1 No valid recipients\r\n")
            return
        message.raw = message.data = chunk
        message.body_size = len(message.body)
        message.body_sha256 = hashlib.sha256(message.body).hexdigest()
        self._conclude(message)

    def _conclude(self, message: Message) -> None:
        self._transaction = None
        self.messages.append(message)
        self._sink.messages.append(message)
        self._answer("DOT", " ".join(message.recipients), "250 2.0.0 Ok: queued", message)

    def _rset(self, verb: str, line: str) -> None:
        if self._answer(verb, line, "250 2.0.0 Ok") == 2:
            self._transaction = None

    def _noop(self, verb: str, line: str) -> None:
        self._answer(verb, line, "250 2.0.0 Ok")

    def _quit(self, verb: str, line: str) -> None:
        self._answer(verb, line, "221 2.0.0 Bye")
        raise EOFError

    def _answer(self, stage: str, line: str, usual: Optional[str],
                message: Optional[Message] = None) -> int:
        """Plays the script, and returns the first digit of the reply, or 0."""
        digit = 0
        actions: list[Action] = [self._sink.script.take(stage, line)]
        while actions:
            action = actions.pop(0)
            if action is None or action is DEFAULT:
                action = usual
            if isinstance(action, str):
                action = action.encode(errors="surrogateescape") + b"\r\n"
            if isinstance(action, bytes):
                if not digit and action[:1].isdigit():
                    digit = int(action[:1])
                if message:
                    message.accepted = digit == 2
                self.write(action)
            elif action in (CLOSE, RESET):
                if action is RESET:
                    reset_on_close(self._socket)
                raise EOFError
            elif isinstance(action, Hold):
                action.sessions.append(self)
                while not action.released.wait(0.1):
                    if self._ending:
                        raise EOFError
                actions.insert(0, action.then)
            elif isinstance(action, list):
                actions[:0] = action
            elif callable(action):
                actions.insert(0, action(self, line))
        return digit

    def _fill(self) -> None:
        try:
            more = self._socket.recv(1 << 18)
        except ssl.SSLError as error:
            raise EOFError from error
        if not more:
            raise EOFError
        self._input += more
        if not self._sink.hash_only:
            self.raw += more

    def _line(self) -> str:
        while (end := self._input.find(b"\r\n")) < 0:
            self._fill()
        line = self._input[:end].decode(errors="surrogateescape")
        del self._input[:end + 2]
        return line

    def _take_lines(self) -> tuple[bytes, bool]:
        """Whole lines of content, and whether the final dot followed them."""
        while (last := self._input.rfind(b"\r\n")) < 0:
            self._fill()
        dot = (b"\r\n" + self._input).find(b"\r\n.\r\n")
        lines = bytes(self._input[:dot if dot >= 0 else last + 2])
        del self._input[:len(lines) + (3 if dot >= 0 else 0)]
        return lines, dot >= 0

    def _read_content(self, message: Message) -> None:
        raw, data, digest = bytearray(), bytearray(), hashlib.sha256()
        in_body = done = False
        while not done:
            lines, done = self._take_lines()
            body = (b"\r\n" + lines).replace(b"\r\n.", b"\r\n")[2:]
            if not in_body:
                blank = (b"\r\n" + body).find(b"\r\n\r\n")
                in_body = blank >= 0
                split = blank + 2 if in_body else len(body)
                data += body[:split]
                body = body[split:]
            digest.update(body)
            message.body_size += len(body)
            if not self._sink.hash_only:
                raw += lines
                data += body
        message.raw, message.data, message.body_sha256 = bytes(raw), bytes(data), digest.hexdigest()
