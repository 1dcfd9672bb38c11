"""Runs the real godwitctl, with pipes or on a terminal."""

import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios
import unicodedata
from pathlib import Path
from typing import Any, Optional

from .support import DEADLINE, wait_for


def cells(text: str) -> int:
    """How wide a terminal shows it."""
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) == "W")
               for each in text)


class Ctl:
    """Finds the relay by a configuration file. `env` may be changed between runs."""

    def __init__(self, config: Optional[Path] = None) -> None:
        self.binary = Path(os.environ["GODWIT"]).with_name("godwitctl")
        self.env = {"LC_ALL": "C.UTF-8", "TERM": "xterm", "GODWIT_CONFIG": str(config or ""),
                    "ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "halt_on_error=1:exitcode=99"}

    def start(self, *args: object, **options: Any) -> "subprocess.Popen[bytes]":
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                   "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([self.binary, *map(str, args)], env=self.env, **options)

    def run(self, *args: object, expect: int = 0) -> tuple[str, str]:
        """Returns stdout and stderr."""
        with self.start(*args) as process:
            try:
                out, err = process.communicate(timeout=3 * DEADLINE)
            finally:
                process.kill()
        assert process.returncode == expect, (args, process.returncode, out, err)
        return out.decode(), err.decode()

    def __call__(self, *args: object, expect: int = 0) -> str:
        return self.run(*args, expect=expect)[0]

    def refused(self, *args: object, expect: int) -> str:
        out, err = self.run(*args, expect=expect)
        assert not out
        return err

    def json(self, *args: object, expect: int = 0) -> list[Any]:
        return [json.loads(line) for line in self(*args, "--json", expect=expect).splitlines()]


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    for number in (signal.SIGINT, signal.SIGTSTP):  # Tests in the background ignore them.
        signal.signal(number, signal.SIG_DFL)


class Terminal:
    """One run on a pseudo-terminal. Use it in a `with`."""

    def __init__(self, ctl: Ctl, *args: object, width: int = 80, height: int = 24) -> None:
        self._master, self._slave = os.openpty()
        self._seen = b""
        self.resize(width, height)
        self.first_modes = self.modes()
        self.process = ctl.start(*args, stdin=self._slave, stdout=self._slave, stderr=self._slave,
                                 start_new_session=True,
                                 preexec_fn=_take_terminal)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        os.close(self._slave)

    def resize(self, width: int, height: int) -> None:
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))

    def modes(self) -> list[Any]:
        return termios.tcgetattr(self._slave)

    def press(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def output(self) -> str:
        while select.select([self._master], [], [], 0)[0]:
            self._seen += os.read(self._master, 1 << 16)
        return self._seen.decode(errors="replace").replace("\r\r\n", "\n").replace("\r\n", "\n")

    def frame(self) -> list[str]:
        """The lines that were drawn since the cursor last went home."""
        return self.output().rpartition("\x1b[H")[2].replace("\x1b[2K", "").split("\n")

    def wait_for_frame(self, pattern: str) -> list[str]:
        def matching() -> Optional[list[str]]:
            lines = self.frame()
            return lines if re.search(pattern, "\n".join(lines)) else None

        return wait_for(matching, f"a frame that matches {pattern!r}")

    def finish(self, expect: int = 0) -> str:
        def ended() -> bool:
            self.output()
            return self.process.poll() is not None

        wait_for(ended, "godwitctl to end")
        assert self.process.returncode == expect, (self.process.returncode, self.output())
        return self.output()
