"""Relays millions of messages, and fails unless each is accounted for and memory, descriptors and
the store's size end flat. Run it with `make soak`; see docs/internals/testing.md."""

import argparse
import contextlib
import itertools
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterator, NamedTuple

from harness import EmbeddedStore, Mongod, MongoStore, Settings
from harness.procfs import open_files, status
from ledger import Ledger
from rig import CONNECTIONS, LOOPBACK, Load, Options, Rig

ROUNDS = 40
# A new worker has forgotten what the last one leaked, so the later rounds are left in peace.
DISTURBED_ROUNDS = 18
RESTS_AFTER = (12, 24, 32, ROUNDS)
DISTURBANCES = ("reload", "sender/default", "store/writer", "receiver", "store/reader", "api")
MESSAGE_SIZE = 2000
LARGE_DOMAINS = 3  # They get nine tenths of a round, and each of the others ten messages.
PROVIDERS = 8
STALLED_PER_ROUND = 4
STALLED_HOST, STALLED_DOMAIN = "127.0.0.2", "stalled.test"
HISTORY_BYTES_PER_MESSAGE = 4  # So that the history is full long before the first rest.
MIB = 1 << 20


class Reading(NamedTuple):
    kind: str
    owner: str  # A process, with its pid, or the store.


# How much more than at first a reading may be in the end: a share, and then an amount.
SLACK = {"MiB": (0.1, 3.0), "descriptors": (0.0, 2.0), "MiB stored": (0.25, 1.0)}


def _settings(ledger: Ledger, count: int, sink_port: int) -> Settings:
    brief: Settings = {"connectionCache": {"ttl": 1}}
    return {
        "queue": {"deferTimes": ["1s"] * 3},
        "zones": {"default": brief | {"host": None, "connectTimeout": "2s",
                                      "greetingTimeout": "2s"},
                  "bounces": brief | {"port": sink_port, "connections": 4}},
        "history": {"maxSize": max(count * HISTORY_BYTES_PER_MESSAGE, 1024)},
        "webhooks": {"soak": {"url": ledger.url, "secret": "soak", "batchSize": 2000,
                              "events": ["ACCEPTED", "REJECTED", "DEFERRED"]}}}


class Soak:
    def __init__(self, rig: Rig, count: int) -> None:
        self.rig, self.relay = rig, rig.relay
        self.per_round = count // ROUNDS
        self.submitted = self.kills = 0
        self.rests: list[dict[Reading, float]] = []
        self.ledger = rig.keep(Ledger(self.per_round * ROUNDS))
        rig.keep(socket.create_server((STALLED_HOST, rig.sink_port)))  # It never greets.
        rig.add_domain(f"d0.{STALLED_DOMAIN}", STALLED_HOST)
        for number in range(PROVIDERS):
            rig.dns.add(f"mx.provider{number}.test", "A", LOOPBACK, ttl=3600)
        self.sink = rig.add_sink(LOOPBACK)
        self.relay.expect_error(r"^died \S+ pid=\d+ signal=9")
        self.relay.start(_settings(self.ledger, count, rig.sink_port))

    def submit(self, load: Load) -> None:
        self.rig.submit(load, self.submitted)
        self.submitted += load.messages

    def submit_spread(self, count: int, domains: int, parent: str) -> None:
        for number in range(domains):
            self.rig.dns.add(f"d{number}.{parent}", "MX",
                             f"10 mx.provider{number % PROVIDERS}.test", ttl=10)
        self.submit(Load(count, size=MESSAGE_SIZE, domains=domains, domain=parent))

    def submit_round(self, number: int) -> None:
        """Each has domains of its own, so that no table of them stays small by luck."""
        self.ledger.stalled.update(range(self.submitted, self.submitted + STALLED_PER_ROUND))
        self.submit(Load(STALLED_PER_ROUND, sessions=1, domain=STALLED_DOMAIN))
        scattered = self.per_round // 10
        self.submit_spread(scattered, scattered // 10 + 1, f"small{number}.soak.test")
        self.submit_spread(self.per_round - STALLED_PER_ROUND - scattered, LARGE_DOMAINS,
                           f"large{number}.soak.test")

    def disturb(self, what: str) -> None:
        """Between submissions, as the load does not try again, and with deliveries under way."""
        if what == "reload":
            self.relay.reload()
            return
        victim = self.relay.child(what)
        os.kill(victim, signal.SIGKILL)
        self.kills += 1
        self.relay.wait_for(lambda: self.relay.child(what) != victim, f"another {what}")

    def wait_for_outcomes(self, count: int) -> None:
        """Fails only if they stop coming."""
        while (seen := self.ledger.outcomes) < count:
            self.relay.wait_for(lambda: self.ledger.outcomes > seen,
                                f"an outcome for {count - seen} more messages")

    def stored_mib(self) -> float:
        """Without the free room that either store keeps for later."""
        store = self.relay.store
        if isinstance(store, MongoStore):
            return float(store.db.command("dbStats")["dataSize"]) / MIB
        assert isinstance(store, EmbeddedStore)
        (size,), = store.query("SELECT (page_count - freelist_count) * page_size FROM "
                               "pragma_page_count, pragma_freelist_count, pragma_page_size")
        return float(size) / MIB

    def readings(self) -> Iterator[tuple[Reading, float]]:
        names = {int(line["pid"]): line.text.split()[1] for line in self.relay.lines("^started ")}
        for pid in self.relay.pids():
            owner = f"{names.get(pid, 'master')} {pid}"
            yield Reading("MiB", owner), int(status(pid)["RssAnon"][0]) / 1024
            yield Reading("descriptors", owner), len(open_files(pid))
        yield Reading("MiB stored", "store"), self.stored_mib()

    def rest(self) -> None:
        self.wait_for_outcomes(self.submitted)
        self.relay.store.wait_until_empty()
        time.sleep(3)  # Idle connections last for one second, and freed memory for two.
        self.rests.append(dict(self.readings()))

    def run(self) -> None:
        began, disturbances = time.monotonic(), itertools.cycle(DISTURBANCES)
        for number in range(1, ROUNDS + 1):
            self.submit_round(number)
            if number <= DISTURBED_ROUNDS:
                self.disturb(next(disturbances))
            self.wait_for_outcomes(self.submitted - self.per_round - 100)
            if number in RESTS_AFTER:
                self.rest()
            self.ledger.note_arrivals(self.sink, MESSAGE_SIZE)
            print(f"{time.monotonic() - began:4.0f} s: {self.submitted:,} submitted, "
                  f"{self.ledger.outcomes:,} done, {self.stored_mib():.0f} MiB stored",
                  file=sys.stderr)

    def report_growth(self) -> bool:
        """Prints each reading at each rest. False if one grew."""
        print(f"{'at rest after':36}", *(f"{n * self.per_round:10,}" for n in RESTS_AFTER))
        flat = True
        for reading, last in sorted(self.rests[-1].items()):
            first = next(rest[reading] for rest in self.rests if reading in rest)
            share, amount = SLACK[reading.kind]
            verdict = "GREW" if last > first * (1 + share) + amount else ""
            verdict += "" if reading in self.rests[1] else "WAS REPLACED"
            flat &= not verdict
            cells = (f"{rest[reading]:10.1f}" if reading in rest else " " * 10
                     for rest in self.rests)
            print(f"{reading.kind:12}{reading.owner:24}", *cells, verdict)
        return flat


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, required=True, help="the build folder")
    add("--count", type=int, default=2_000_000, help="messages (2,000,000)")
    add("--store", choices=("embedded", "mongodb"), default="embedded")
    add("--folder", type=Path, default=Path("/var/tmp"), help="for the queue and log (/var/tmp)")
    args = parser.parse_args()
    if args.count < 1000:
        parser.error("--count must be at least 1000")
    return args


def main() -> int:
    args = _arguments()
    tempfile.tempdir = str(args.folder.absolute())
    os.umask(0o022)  # Unprivileged children read what is written here.
    with contextlib.ExitStack() as stack:
        mongod = None
        if args.store == "mongodb":
            mongod = stack.enter_context(contextlib.closing(Mongod()))
        soak = Soak(Rig(stack, Options(args.build.absolute(), 1, 0, 0, None), mongod), args.count)
        soak.run()
        flat = soak.report_growth()
        print(soak.ledger.balance(most_repeats=soak.kills * CONNECTIONS))
    return 0 if flat else 1


if __name__ == "__main__":
    sys.exit(main())
