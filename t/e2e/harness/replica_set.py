"""Runs a real replica set whose members can be cut off from each other. Needs root."""

import contextlib
import ctypes
import os
import subprocess
from typing import Any, Iterator, Optional

import pymongo

from .mongod import Mongod
from .stores import MongoStore
from .support import DEADLINE, wait_for

CLONE_NEWNET = 0x40000000
HASTY = {"heartbeatIntervalMillis": 400, "heartbeatTimeoutSecs": 1, "catchUpTimeoutMillis": 500}


def _ip(command: str, prefix: Optional[list[str]] = None) -> None:
    subprocess.run([*(prefix or []), "ip", *command.split()], check=True)


@contextlib.contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, with the threads and processes that it starts, to an empty network."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net", "rb") as outside:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        try:
            _ip("link set lo up")
            yield
        finally:
            assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


class ReplicaSet:
    """Three members, each in a network of its own on a bridge. Make it in a private_network().

    `settings` are the set's own, such as electionTimeoutMillis.
    """

    def __init__(self, stack: contextlib.ExitStack, **settings: int) -> None:
        self._entrances: dict[str, list[str]] = {}
        _ip("link add hub type bridge")
        _ip("address add 192.0.2.100/24 dev hub")
        _ip("link set hub up")
        self.members = [self._add_member(stack, f"192.0.2.{n}") for n in (1, 2, 3)]
        self.members[0].client.admin.command("replSetInitiate", {
            "_id": "trio",
            "members": [{"_id": n, "host": each.address} for n, each in enumerate(self.members)],
            "settings": settings})
        wait_for(lambda: self._step_up(self.members[0]), "the first primary")
        self.wait_until_whole()
        self._hosts = ",".join(member.address for member in self.members)
        self.client: Any = pymongo.MongoClient(self.uri(), heartbeatFrequencyMS=500,
                                               serverSelectionTimeoutMS=int(DEADLINE * 1000))
        stack.callback(self.client.close)

    def uri(self, database: str = "") -> str:
        return f"mongodb://{self._hosts}/{database}?replicaSet=trio"

    def store(self) -> MongoStore:
        store = MongoStore(self.members[0])
        store.db = self.client[store.db.name]
        store.settings["dbs"]["mongo"] = self.uri(store.db.name)
        return store

    def primary(self, other_than: Optional[Mongod] = None) -> Mongod:
        return wait_for(lambda: next((member for member in self.members if member is not other_than
                                      and member.status().get("ismaster")), None), "a primary")

    def elect(self, member: Mongod) -> None:
        wait_for(lambda: self._step_up(member), "the member to be elected")

    def wait_until_whole(self) -> None:
        def is_whole() -> bool:
            states = [member.status() for member in self.members]
            return (sum(bool(state.get("ismaster")) for state in states),
                    sum(bool(state.get("secondary")) for state in states)) == (1, 2)

        wait_for(is_whole, "a primary and two secondaries", 3 * DEADLINE)

    @contextlib.contextmanager
    def cut_off(self, member: Mongod) -> Iterator[None]:
        """From the other members. Clients still reach it."""
        paths = [path for other in self.members if other is not member
                 for path in [(member.host, other.host), (other.host, member.host)]]
        for source, target in paths:
            _ip(f"route add blackhole {target}", self._entrances[source])
        try:
            yield
        finally:
            for source, target in paths:
                _ip(f"route del blackhole {target}", self._entrances[source])

    @staticmethod
    def _step_up(member: Mongod) -> bool:
        if not member.status().get("ismaster"):
            with contextlib.suppress(pymongo.errors.PyMongoError):
                member.client.admin.command("replSetStepUp")
        return bool(member.status().get("ismaster"))

    def _add_member(self, stack: contextlib.ExitStack, host: str) -> Mongod:
        # It keeps the network while mongod is down, and ends when its input is closed.
        keeper = stack.enter_context(subprocess.Popen(["unshare", "--net", "cat"],
                                                      stdin=subprocess.PIPE))
        network = f"/proc/{keeper.pid}/ns/net"
        wait_for(lambda: not os.path.samefile(network, "/proc/thread-self/ns/net"), "its network")
        inside = self._entrances[host] = ["nsenter", f"--net={network}"]
        link = f"member{len(self._entrances)}"
        _ip(f"link add {link} type veth peer name eth0 netns {keeper.pid}")
        _ip(f"link set {link} master hub up")
        for command in (f"address add {host}/24 dev eth0", "link set eth0 up", "link set lo up"):
            _ip(command, inside)
        return stack.enter_context(contextlib.closing(
            Mongod(["--replSet=trio", "--oplogSize=256"], host=host, prefix=inside)))
