"""The CPU time and memory of running processes."""

import ctypes
import re
import threading
import time
from pathlib import Path
from typing import Callable

from table import Figures

SAMPLE_SECONDS = 0.25
SETTLE_SECONDS = 0.05
SETTLE_STEPS = 100
QUIET_SHARE = 0.02

_libc = ctypes.CDLL(None)


def _cpu_seconds(pid: int) -> float:
    """Of all its threads, and finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(f"process {pid} ended while it was being measured")
    return time.clock_gettime(clock.value)


def _pss_mib(pid: int) -> float:
    found = re.search(r"^Pss: +(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)
    return int(found[1]) / 1024 if found else 0


class Meter:
    """Measures within a `with`. `roles()` names each pid's column; all but mongod are godwit's."""

    def __init__(self, roles: Callable[[], dict[int, str]]) -> None:
        self._find_roles = roles
        self._roles = roles()
        self._spent: dict[int, float] = {}
        self._peak = 0.0
        self._over = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_over)

    @property
    def _own(self) -> list[int]:
        return [pid for pid, role in self._roles.items() if role != "mongod"]

    def __enter__(self) -> "Meter":
        self._spent = {pid: -_cpu_seconds(pid) for pid in self._roles}
        self._sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._over.set()
        self._sampler.join()
        self._roles |= self._find_roles()  # Signers start when they are needed.
        for pid in self._roles:
            self._spent[pid] = self._spent.get(pid, 0) + _cpu_seconds(pid)
        self._sample()

    def settle(self) -> None:
        """Waits for the work that follows the last arrival, such as removing the messages."""
        for _ in range(SETTLE_STEPS):
            before = sum(map(_cpu_seconds, self._own))
            time.sleep(SETTLE_SECONDS)
            if sum(map(_cpu_seconds, self._own)) - before < QUIET_SHARE * SETTLE_SECONDS:
                return

    def figures(self, units: float) -> Figures:
        """Microseconds for each unit of work, and the peak PSS."""
        figures = dict.fromkeys(self._roles.values(), 0.0)
        for pid, role in self._roles.items():
            figures[role] += self._spent[pid] * 1e6 / units
        cpu = sum(spent for role, spent in figures.items() if role != "mongod")
        return figures | {"cpu": cpu, "pss": self._peak}

    def _sample(self) -> None:
        self._peak = max(self._peak, sum(map(_pss_mib, self._own)))

    def _sample_until_over(self) -> None:
        while not self._over.wait(SAMPLE_SECONDS):
            self._sample()
