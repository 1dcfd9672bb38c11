"""Waiting, folders and processes."""

import os
import socket
import struct
import tempfile
import time
from pathlib import Path
from typing import Callable, NamedTuple, Optional, TypeVar

T = TypeVar("T")

DEADLINE = 60.0  # Seconds. Only a failing test waits this long.

# Each gives text that helps to explain a missed deadline. Relays add their logs.
witnesses: list[Callable[[], str]] = []


def wait_for(condition: Callable[[], Optional[T]], what: str, timeout: float = DEADLINE) -> T:
    """Returns the first true value of condition(), or fails with the log of every open relay."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            evidence = "\n".join(witness() for witness in witnesses)
            raise AssertionError(f"waited {timeout:g} s in vain for {what}\n{evidence}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def make_folder(parent: Optional[Path] = None) -> Path:
    """A temporary folder that unprivileged children can enter. The caller removes it."""
    folder = Path(tempfile.mkdtemp(prefix="godwit-test-", dir=parent))
    folder.chmod(0o755)
    return folder


def listening(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def reset_on_close(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


class Process(NamedTuple):
    pid: int
    state: str
    parent: int
    session: int


def find_process(pid: int) -> Optional[Process]:
    """None if it has ended, whether or not it was reaped."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    if not fields or fields[0] in (b"Z", b"X"):
        return None
    return Process(pid, fields[0].decode(), int(fields[1]), int(fields[3]))


def session_members(session: int) -> list[Process]:
    found = (find_process(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process and process.session == session]
