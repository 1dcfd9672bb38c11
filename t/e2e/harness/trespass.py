"""Makes system calls from inside a child of t/godwit-faults, as an intruder there would.

t/trespass.c is the other side.
"""

import mmap
import os
import signal
import socket
import struct
import time
from pathlib import Path
from typing import Union

from .relay import Relay
from .support import DEADLINE

_HEADER = struct.Struct("=3q6qqq40s")
_DATA_SIZE = 60 << 10
AT_FDCWD = -100


class Intruder:
    """Make it before the start. Results are the kernel's: a failure is its errno, negated."""

    def __init__(self, relay: Relay) -> None:
        path = relay.folder / "mailbox"
        path.write_bytes(bytes(_HEADER.size + _DATA_SIZE))
        path.chmod(0o666)
        with path.open("r+b") as file:
            self._box = mmap.mmap(file.fileno(), 0)
        self._holds_helpers = False
        relay.env["GODWIT_FAULT_MAILBOX"] = str(path)
        relay.trespasses = True

    def hold_helpers(self, hold: bool) -> None:
        """Keeps each new helper, such as the composer, from starting on its work."""
        self._holds_helpers = hold
        struct.pack_into("=q", self._box, 8, hold)

    def call(self, pid: int, name: str, *arguments: Union[int, bytes]) -> int:
        """Bytes are passed by their address, with a NUL after them."""
        data, values, pointers = b"", [0] * 6, 0
        for position, argument in enumerate(arguments):
            if isinstance(argument, bytes):
                values[position] = len(data)
                pointers |= 1 << position
                data += argument + bytes(8 - len(argument) % 8)
            else:
                values[position] = argument
        self._box[:_HEADER.size + len(data)] = _HEADER.pack(
            0, self._holds_helpers, 0, *values, pointers, 0, name.encode()) + data
        os.kill(pid, signal.SIGRTMAX)
        deadline = time.monotonic() + DEADLINE
        while not self._box[:8].strip(b"\0"):
            assert time.monotonic() < deadline, f"process {pid} did not answer {name}"
            time.sleep(0.0005)
        return int(_HEADER.unpack_from(self._box)[2])

    def address_of_data(self, pid: int) -> int:
        """Where the first argument of bytes will be, for a structure that points into itself."""
        self.call(pid, "getpid")
        return int(_HEADER.unpack_from(self._box)[10])

    def open(self, pid: int, path: Union[str, Path], flags: int = os.O_RDONLY) -> int:
        """0 if it could."""
        fd = self.call(pid, "openat", AT_FDCWD, os.fsencode(path), flags, 0o600)
        return fd if fd < 0 else self.call(pid, "close", fd)

    def connect(self, pid: int, port: int) -> int:
        """To loopback. Returns the descriptor."""
        fd = self.call(pid, "socket", socket.AF_INET, socket.SOCK_STREAM, 0)
        if fd < 0:
            return fd
        result = self.call(pid, "connect", fd, loopback(port), 16)
        if result < 0:
            self.call(pid, "close", fd)
        return result or fd


def loopback(port: int) -> bytes:
    """As a struct sockaddr_in."""
    return struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
