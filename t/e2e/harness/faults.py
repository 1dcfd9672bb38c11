"""Steers the fault points of t/godwit-faults (see t/faults.c), and fills disks."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path
from typing import Iterator

from .relay import Relay
from .support import wait_for


class Faults:
    """Make it before the start. `speed` shortens leases, beats and the collector's period."""

    def __init__(self, relay: Relay, speed: int = 1) -> None:
        self.folder = relay.folder / "faults"
        self.folder.mkdir()
        relay.env |= {"GODWIT_FAULT_DIR": str(self.folder), "GODWIT_FAULT_SPEED": str(speed)}

    def arm(self, step: str, order: str) -> None:
        (self.folder / f"{step}.{order}").touch()

    def wait_until_sprung(self) -> None:
        wait_for(lambda: not list(self.folder.glob("*.*")), "the fault point to be reached")

    def seen(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / "seen").read_text().split()
        return []


def wait_until_frozen(pid: int) -> None:
    stat = Path(f"/proc/{pid}/stat")
    wait_for(lambda: stat.read_text().rpartition(")")[2].split()[0] == "T", f"{pid} to freeze")


@contextlib.contextmanager
def small_disk(folder: Path, size: str) -> Iterator[Path]:
    """A file system of its own on that folder. Needs root."""
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "godwit-test", folder],
                   check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _resize(folder: Path, size: int) -> bool:
    """Fails if the files take more than that."""
    return subprocess.run(["mount", "-o", f"remount,size={size}", folder],
                          stderr=subprocess.DEVNULL, check=False).returncode == 0


@contextlib.contextmanager
def disk_full(folder: Path) -> Iterator[None]:
    """Leaves not one block free on the small_disk() at that folder."""
    # The disk is in memory, so it shrinks first, and only the last of it is filled.
    whole = shutil.disk_usage(folder).total
    wait_for(lambda: _resize(folder, min(whole, shutil.disk_usage(folder).used + (8 << 20))),
             "the disk to shrink")
    ballast = folder / "ballast"
    with ballast.open("wb") as file:
        size, step = 0, 8 << 20
        while step >= 4096:
            try:
                os.posix_fallocate(file.fileno(), size, step)
                size += step
            except OSError:
                step //= 2
    try:
        yield
    finally:
        ballast.unlink()
        assert _resize(folder, whole)
