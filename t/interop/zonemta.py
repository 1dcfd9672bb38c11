"""The real ZoneMTA, driven like godwit, and the fixtures that start it."""

import contextlib
import os
import shutil
import signal
import socket
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import DEADLINE, MongoStore, Relay, Sink, free_port, merge

# Both get these, so that only the programs differ.
COMMON = {
    "name": "Relay",
    "mtaSts": {"enabled": False},
    "smtpInterfaces": {"feeder": {"enabled": True, "disableReverseLookup": True}},
    "zones": {"default": {"processes": 1, "connections": 10}},
    "pools": {"default": [{"address": "127.0.0.1", "name": "out.test"}]},
    "domainConfig": {"example.test": {"maxConnections": 10}},
}


class ZoneMta(Relay):
    """Its log has another format, so events() finds nothing."""

    def __init__(self, settings, *, redis, **options):
        own = {"nameservers": [options["dns"].address], "queueServer": {"port": free_port()},
               "api": {"host": "127.0.0.1"}, "log": {"level": "verbose"}}
        super().__init__(merge(COMMON, redis.settings, own, settings), **options)

    def command(self, *args):
        node = shutil.which(os.environ.get("NODE", "node"))
        home = Path(os.environ["ZONEMTA"])
        assert node, "no node: put one on PATH, or name it in NODE"
        assert (home / "app.js").exists(), f"ZONEMTA names {home}, which has no app.js"
        return ["env", f"--chdir={home}", node, "app.js", f"--config={self.config_path}", *args]

    def start(self, settings=None):
        super().start(settings, wait=False)
        self.wait_for(self._is_ready, "ZoneMTA to start", 3 * DEADLINE)
        return self

    def stop(self):
        self.signal(signal.SIGTERM)
        self.wait()
        self.kill()

    def _is_ready(self):
        """It takes mail before its plugins are loaded."""
        if not self.lines("Plugins loaded$", since=self._run_start):
            return False
        with contextlib.suppress(OSError):
            with socket.create_connection(("127.0.0.1", self.port), DEADLINE) as client:
                return client.recv(512).startswith(b"220")


@pytest.fixture
def zonemta(store, sink, dns, redis):
    """Not started yet. It has the same store and next hop as `godwit`."""
    with contextlib.closing(ZoneMta({}, store=store, sink=sink, dns=dns, redis=redis)) as peer:
        yield peer


@pytest.fixture
def godwit(make_relay, store, redis):
    return make_relay(merge(COMMON, redis.settings))


class Side(NamedTuple):
    relay: Relay
    sink: Sink


@pytest.fixture
def twins(shared_mongod, dns, redis):
    """ZoneMTA and godwit, not started yet, each with a database and a next hop of its own."""
    with contextlib.ExitStack() as stack:
        def side(kind, settings, **options):
            sink = stack.enter_context(contextlib.closing(Sink()))
            store = MongoStore(shared_mongod)
            relay = kind(settings, store=store, sink=sink, dns=dns, **options)
            return Side(stack.enter_context(contextlib.closing(relay)), sink)

        yield side(ZoneMta, {}, redis=redis), side(Relay, COMMON)
