"""Runs a real redis-server, or a sentinel."""

import shutil
import signal
import subprocess
from typing import Any, Optional, Sequence

import redis  # type: ignore[import]

from .ports import free_port
from .settings import Settings
from .support import DEADLINE, listening, make_folder, wait_for


class RedisServer:
    """Starts at once, and forgets everything when killed. close() it in the end.

    `lines` are for its configuration file, where {port} stands for a spare port, `tls_port`.
    """

    def __init__(self, lines: Sequence[str] = (), *, password: Optional[str] = None,
                 sentinel: bool = False) -> None:
        self.folder = make_folder()
        self.port, self.tls_port = free_port(), free_port()
        self.settings: Settings = {"dbs": {"redis": {
            "host": "127.0.0.1", "port": self.port, "db": 0, "password": password}}}
        self.client: Any = redis.Redis("127.0.0.1", self.port, password=password,
                                       socket_timeout=DEADLINE, decode_responses=True)
        self._lines = ["bind 127.0.0.1", f"port {self.port}", f"dir {self.folder}",
                       *([] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]),
                       *([f"requirepass {password}"] if password else []),
                       *(line.replace("{port}", str(self.tls_port)) for line in lines)]
        self._options = ["--sentinel"] if sentinel else []
        self.start()

    def start(self) -> None:
        path = self.folder / "redis.conf"
        path.write_text("\n".join(self._lines) + "\n")
        with (self.folder / "redis.log").open("ab") as log:
            self.process = subprocess.Popen(["redis-server", str(path), *self._options],
                                            stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        wait_for(self._listening, "redis-server to listen")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(DEADLINE)

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.client.close()
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _listening(self) -> bool:
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()[-3000:]
        return listening(self.port)
