"""Reads all that a process could give away. Needs root."""

import contextlib
import os
import re
from pathlib import Path
from typing import Iterator

_PAGE = os.sysconf("SC_PAGE_SIZE")
_EMPTY_PAGE = bytes(_PAGE)
_SANITIZERS_SHADOW = 200 << 20  # Nothing of godwit's own is as large.
_MAPPING = re.compile(r"^(\w+)-(\w+) (\S+) \S+ \S+ (\d+) *(.*)\n(?:.*\n)*?Rss: +(\d+)", re.M)


def _regions(pid: int) -> Iterator[tuple[int, int]]:
    """All that may hold data: everything but programs, libraries and untouched private memory."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    for first, last, mode, inode, name, resident in _MAPPING.findall(smaps):
        start, size = int(first, 16), int(last, 16) - int(first, 16)
        anonymous = inode == "0" and resident != "0" and not name.startswith("[v")
        if size < _SANITIZERS_SHADOW and (anonymous or "w" in mode or "memfd:" in name):
            yield start, size


def memory_of(pid: int) -> bytes:
    """Its memory, with arguments and environment, and the files in memory that it has open."""
    pieces = []
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, size in _regions(pid):
            with contextlib.suppress(OSError):  # It has been unmapped since.
                region = os.pread(memory.fileno(), size, start)
                pages = (region[at:at + _PAGE] for at in range(0, len(region), _PAGE))
                pieces += [page for page in pages if page != _EMPTY_PAGE]
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:" in os.readlink(link):
                pieces.append(link.read_bytes())
    return b"".join(pieces)
