"""Runs a real mongod."""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any, Optional, Sequence

import pymongo

from .ports import free_port
from .support import DEADLINE, make_folder, wait_for

HOW_TO_GET = "no mongod: put one on PATH, name it in MONGOD, or run ./bootstrap check"


def find_mongod() -> Optional[str]:
    return shutil.which(os.environ.get("MONGOD") or "mongod")


class Mongod:
    """Starts at once and keeps its data across kill() and start(). close() it in the end.

    `prefix` comes before the command, and `options` go to self.client's pymongo.MongoClient.

    conda-forge's build yields the processor at every write, so beside busy processes it takes
    milliseconds for each row. Some kernels share time out by session, so it gets one of its own.
    For the others, it keeps the normal priority that the tests give up, where that is allowed.
    """

    def __init__(self, args: Sequence[str] = (), *, replica_set: bool = False,
                 failpoints: bool = False, parent: Optional[Path] = None, host: str = "127.0.0.1",
                 prefix: Sequence[str] = (), **options: Any) -> None:
        binary = find_mongod()
        if not binary:
            raise FileNotFoundError(HOW_TO_GET)
        self.folder = make_folder(parent)
        self.host, self.port = host, free_port()
        self.address = f"{host}:{self.port}"
        self.log_path = self.folder / "mongod.log"
        self._replica_set = replica_set
        if os.geteuid() == 0:
            prefix = ["nice", "-n", str(-max(os.nice(0), 0)), *prefix]
        self._command = [
            *prefix, binary, f"--dbpath={self.folder}", f"--bind_ip={host}", f"--port={self.port}",
            "--nounixsocket", "--wiredTigerCacheSizeGB=0.25", "--quiet",
            "--setParameter=diagnosticDataCollectionEnabled=false", *args]
        if replica_set:
            self._command += ["--replSet=test", "--oplogSize=64",
                              "--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"]
        if failpoints:
            self._command.append("--setParameter=enableTestCommands=1")
        self.client: Any = pymongo.MongoClient(
            f"mongodb://{self.address}/?directConnection=true", connect=False,
            serverSelectionTimeoutMS=int(DEADLINE * 1000), **options)
        try:
            self._launch()
            if replica_set:
                self.client.admin.command("replSetInitiate", {
                    "_id": "test", "members": [{"_id": 0, "host": self.address}]})
                self._wait_until_primary()
        except BaseException:
            self.close()
            raise

    def uri(self, database: str = "") -> str:
        options = "?replicaSet=test" if self._replica_set else ""
        return f"mongodb://{self.address}/{database}{options}"

    def start(self) -> None:
        self._launch()
        if self._replica_set:
            self._wait_until_primary()

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait(DEADLINE)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait(DEADLINE)

    def restart(self) -> None:
        """As after a crash."""
        self.kill()
        self.start()

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def status(self) -> Any:
        try:
            return self.client.admin.command("isMaster")
        except pymongo.errors.AutoReconnect:
            return {}

    def failpoint(self, name: str, mode: Any, **data: Any) -> Any:
        """For example failpoint("failCommand", {"times": 1}, failCommands=["insert"], ...)."""
        return self.client.admin.command("configureFailPoint", name, mode=mode, data=data)

    def close(self) -> None:
        self.thaw()
        if self.process.poll() is None:
            self.client.close()  # It would wait for a dead server, to end its sessions.
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _launch(self) -> None:
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log,
                                            stderr=log, start_new_session=True)
        wait_for(self._listening, "mongod to listen")
        wait_for(self.status, "mongod to answer")

    def _listening(self) -> bool:
        assert self.process.poll() is None, f"mongod exited:\n{self.log_path.read_text()[-3000:]}"
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def _wait_until_primary(self) -> None:
        wait_for(lambda: bool(self.status().get("ismaster")), "mongod to become primary")
