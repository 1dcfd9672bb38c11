"""What the kernel says about a process, and ways to disturb one."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import Iterator

from .support import find_process, wait_for


def status(pid: int) -> dict[str, list[str]]:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def open_files(pid: int) -> set[str]:
    """Paths, and names such as socket:[1234], apart from the three standard descriptors."""
    found = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if int(link.name) > 2:
                found.add(os.readlink(link))
    return found


def file_limits(pid: int) -> tuple[int, int]:
    """The soft and the hard limit on open files."""
    found = re.search(r"Max open files +(\d+) +(\d+)", Path(f"/proc/{pid}/limits").read_text())
    assert found
    return int(found[1]), int(found[2])


def set_file_limits(pid: int, limits: tuple[int, int]) -> None:
    """As the process's own account: in a container, root may not do this to another."""
    uid, gid = (int(status(pid)[name][0]) for name in ("Uid", "Gid"))
    subprocess.run(["prlimit", f"--pid={pid}", f"--nofile={limits[0]}:{limits[1]}"],
                   user=uid, group=gid, check=True)


def peak_megabytes(pid: int) -> float:
    return int(status(pid)["VmHWM"][0]) / 1024


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def rests(pid: int) -> bool:
    before = cpu_seconds(pid)
    time.sleep(0.5)
    return cpu_seconds(pid) - before < 0.05


def wait_until_gone(*pids: int) -> None:
    wait_for(lambda: not any(map(find_process, pids)), f"the processes {pids} to end")


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    """To everybody else, the process is hung."""
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: status(pid)["State"][0] == "T", f"process {pid} to freeze")
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def refuses_connections(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_connection((host, port)).close()
    except ConnectionError:
        return True
    return False
