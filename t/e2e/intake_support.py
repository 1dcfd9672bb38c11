"""What the test_intake*.py files share."""

import base64
import contextlib
import fcntl
import os
import select
import signal
import struct
import subprocess
import termios
from typing import Any, Iterator

import bson

from harness import Client, Relay, Settings, Sink, make_message, wait_for
from harness.support import find_process

ENVELOPE = b"MAIL FROM:<sender@origin.test>\r\nRCPT TO:<recipient@example.test>\r\n"


def feeder(**settings: Any) -> Settings:
    return {"smtpInterfaces": {"feeder": settings}}


def default_headers(**settings: Any) -> Settings:
    return {"plugins": {"core/default-headers": settings}}


def lines_of(size: int) -> bytes:
    """Exactly `size` bytes, which is at least 80, in numbered lines."""
    count = size // 80 - 1
    return b"".join(b"%078d\r\n" % n for n in range(count)) + b"x" * (size % 80 + 78) + b"\r\n"


def greeted(relay: Relay, **options: Any) -> Client:
    client = relay.connect(**options)
    client.ehlo()
    return client


def in_data(relay: Relay) -> Client:
    """A client that has just read the 354."""
    client = greeted(relay)
    client.envelope()
    client.command("DATA", 354)
    return client


def keep_mail_queued(sink: Sink) -> None:
    sink.on("MAIL", "451 4.3.0 Not now")


def stored_envelope(relay: Relay, queue_id: str) -> dict[str, Any]:
    envelope, = (message.envelope for message in relay.store.messages() if message.id == queue_id)
    return bson.decode(envelope) if isinstance(envelope, bytes) else envelope


def stored_header(relay: Relay, queue_id: str) -> list[str]:
    return [field["line"] for field in stored_envelope(relay, queue_id)["headers"]]


def wait_until_sent(client: Client) -> None:
    """Until the server's kernel has it all, so that a reset takes nothing back."""
    def unsent() -> int:
        return struct.unpack("i", fcntl.ioctl(client.socket, termios.TIOCOUTQ, bytes(4)))[0]

    wait_for(lambda: unsent() == 0, "the client's bytes to leave")


@contextlib.contextmanager
def frozen(relay: Relay, child: str) -> Iterator[int]:
    pid = relay.child(child)
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: getattr(find_process(pid), "state", "") == "T", f"{child} to stop")
        yield pid
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def answered_within(client: Client, seconds: float) -> bool:
    watcher = select.poll()
    watcher.register(client.socket, select.POLLIN)
    return bool(watcher.poll(seconds * 1000))


def submit(client: Client) -> str:
    """Sends a message from a client that has said EHLO, and returns the queue id."""
    client.envelope()
    return client.data(make_message()).queue_id


def b64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def plain(user: str, password: str) -> str:
    return "AUTH PLAIN " + b64(f"\0{user}\0{password}")


def password_line(user: str, password: str) -> str:
    return f"{user}:" + subprocess.check_output(["openssl", "passwd", "-6", password], text=True)
