"""Strikes three godwit nodes, a replica set of three and Redis, all under load and a rate limit.

Run it as root, by `make cluster-chaos`. It makes networks of its own, and uses no other.
"""

import argparse
import contextlib
import hashlib
import itertools
import os
import random
import signal
import sys
import threading
import time
from bisect import bisect_left
from collections import Counter
from typing import Any, Callable, NamedTuple

from harness import Client, DnsServer, Relay, Session, Sink, make_message, wait_for
from harness.redis_server import RedisServer
from harness.replica_set import HASTY, ReplicaSet, private_network

LIMIT = 100  # Messages a second, from all nodes together.
DOMAIN = "limited.test"
CONNECTIONS = 5
MOST_IN_FLIGHT = 3 * CONNECTIONS + 16  # Being sent, or with an outcome that waits for the store.
BACKLOG = 5 * LIMIT  # Clients slow down once this many recipients wait.
PEAK_SECONDS = 5
PATIENCE = 300


class Pace(NamedTuple):
    speed: int  # Divides leases and the collector's period.
    election: dict[str, int]
    calm_seconds: float  # For which a rate is measured.


REAL = Pace(speed=1, election={}, calm_seconds=20)
QUICK = Pace(speed=30, election=HASTY | {"electionTimeoutMillis": 2000}, calm_seconds=2)


class Strike(NamedTuple):
    fault: str
    in_flight: set[str]  # Recipients that the node had begun to send, and not recorded.
    seconds: float  # Until the cluster had recovered.


def body_of(name: str) -> bytes:
    """Now and then more than a chunk, but never so much that it sets the rate."""
    lines = random.Random(name).choices([0, 2, 300], weights=[1, 47, 2])[0]
    return (name.encode().ljust(998, b".") + b"\r\n") * lines


class Feeder:
    """One node's client. Each recipient is named once, and nothing is sent again."""

    def __init__(self, node: Relay, name: str, backlog: Callable[[], int]) -> None:
        self.accepted: list[str] = []
        self.deferred = 0  # Messages that got a 4xx.
        self.mishaps: list[str] = []  # Anything worse, unless the node is struck.
        self.node_is_struck = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(node, name, backlog), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self, node: Relay, prefix: str, backlog: Callable[[], int]) -> None:
        chance = random.Random(prefix)
        for number in itertools.count():
            excused, hurries = self.node_is_struck, backlog() < BACKLOG
            try:
                self._submit(node, f"{prefix}-{number}", chance.randint(1, 40 if hurries else 3))
            except (OSError, EOFError, AssertionError) as error:
                if not (excused or self.node_is_struck):
                    self.mishaps.append(repr(error))
            if self._stopping.wait(0.01 if hurries else 0.2):
                return

    def _submit(self, node: Relay, name: str, count: int) -> None:
        to = [f"{name}.{n}@{DOMAIN}" for n in range(count)]
        with Client(node.port) as client:
            client.ehlo()
            client.envelope(to=to)
            reply = client.data(make_message(body_of(name), name))
            assert reply.code == 250 or reply.code // 100 == 4, reply
            if reply.code == 250:
                self.accepted += to
            else:
                self.deferred += 1


class Cluster:
    def __init__(self, pace: Pace, seed: int, stack: contextlib.ExitStack) -> None:
        def keep(thing: Any) -> Any:
            return stack.enter_context(contextlib.closing(thing))

        stack.enter_context(private_network())
        self.pace, self.chance = pace, random.Random(seed)
        self.mongo = ReplicaSet(stack, **pace.election)
        self.store = self.mongo.store()
        self.redis = keep(RedisServer())
        self.begun: set[str] = set()
        self.departures: list[float] = []
        self.rates: dict[str, float] = {}
        self.sink = keep(Sink(hash_only=True))
        self.sink.on("RCPT", self._note_recipient)
        self.sink.on("DOT", lambda *_: time.sleep(0.02))  # So that some are always in flight.
        dns = keep(DnsServer())
        self.nodes: dict[str, Relay] = {}
        for name in ("a", "b", "c"):
            node = self.nodes[name] = keep(Relay(
                {"queue": {"instanceId": name, "deferTimes": [500] * 1000},
                 "zones": {"default": {"processes": 1, "connections": CONNECTIONS,
                                       "maxRecipients": 1}},
                 "domainConfig": {DOMAIN: {"messageRate": f"{LIMIT}/second"}}},
                sink=self.sink, dns=dns, store=self.store, binary=os.environ["GODWIT_FAULTS"],
                env={"GODWIT_FAULT_SPEED": str(pace.speed)}))
            node.expect_error("")
            node.start(self.redis.settings)
        self.feeders: dict[str, Feeder] = {}
        for name, node in self.nodes.items():
            self.feeders[name] = Feeder(node, f"{seed}{name}", self._backlog)
            stack.callback(self.feeders[name].stop)

    def _note_recipient(self, _: Session, line: str) -> None:
        self.departures.append(time.monotonic())
        self.begun.add(line.partition("<")[2].partition(">")[0])

    def _backlog(self) -> int:
        return sum(len(each.accepted) for each in list(self.feeders.values())) - len(self.begun)

    def wait_until_mail_flows(self) -> None:
        """Through every node, in and out. Twice, as an answer may have been on its way."""
        for _ in range(2):
            before = {name: self._progress(name) for name in self.nodes}
            for name, then in before.items():
                wait_for(lambda: all(map(int.__gt__, self._progress(name), then)),
                         f"mail to flow through {name}", PATIENCE)

    def _progress(self, name: str) -> tuple[int, int]:
        return len(self.feeders[name].accepted), len(self.nodes[name].events("ACCEPTED"))

    def measure_rate(self, when: str) -> None:
        """Of several under one name, the worst stays."""
        wait_for(lambda: self._backlog() > BACKLOG / 2, "a backlog", PATIENCE)
        before, began = len(self.departures), time.monotonic()
        time.sleep(self.pace.calm_seconds)
        rate = (len(self.departures) - before) / (time.monotonic() - began)
        self.rates[when] = max(rate, self.rates.get(when, LIMIT), key=lambda it: abs(it - LIMIT))

    def _strike_node(self, stop: Callable[[Relay], object],
                     revive: Callable[[Relay], object]) -> tuple[set[str], float]:
        """It has recovered when the others have sent all that the node held."""
        name, other = self.chance.sample(list(self.nodes), 2)
        witness = self.nodes[other]
        since = len(witness.lines())
        rows = self.store.db["zone-queue"]
        self.feeders[name].node_is_struck = True
        began = time.monotonic()
        stop(self.nodes[name])
        try:
            witness.wait_for_line(f"^NODE_DOWN node={name} ", since=since, timeout=PATIENCE)
            held = set(rows.distinct("recipient", {"assigned": name}))
            in_flight = held & self.begun
            wait_for(lambda: not rows.find_one({"recipient": {"$in": list(held)}}),
                     "its mail to be sent", PATIENCE)
            seconds = time.monotonic() - began
        finally:
            revive(self.nodes[name])
        self.wait_until_mail_flows()
        self.feeders[name].node_is_struck = False
        return in_flight, seconds

    def kill_a_node(self) -> tuple[set[str], float]:
        return self._strike_node(Relay.kill, Relay.start)

    def freeze_a_node(self) -> tuple[set[str], float]:
        return self._strike_node(lambda node: node.signal(signal.SIGSTOP, group=True),
                                 lambda node: node.signal(signal.SIGCONT, group=True))

    def _outlast(self, trouble: Callable[[], object]) -> tuple[set[str], float]:
        """No node is struck, so nothing may be sent twice."""
        began = time.monotonic()
        trouble()
        self.wait_until_mail_flows()
        return set(), time.monotonic() - began

    def kill_the_primary(self) -> tuple[set[str], float]:
        primary = self.mongo.primary()
        result = self._outlast(lambda: (primary.kill(), self.mongo.primary(other_than=primary)))
        primary.start()
        return result

    def freeze_the_primary(self) -> tuple[set[str], float]:
        """As when its machine loses power: nobody's connection is reset."""
        primary = self.mongo.primary()
        try:
            return self._outlast(lambda: (primary.freeze(), self.mongo.primary(other_than=primary)))
        finally:
            primary.thaw()

    def cut_the_primary_off(self) -> tuple[set[str], float]:
        primary = self.mongo.primary()

        def rollbacks() -> Any:
            return primary.log_path.read_bytes().count(b'"msg":"Rollback complete"')

        before = rollbacks()
        with self.mongo.cut_off(primary):
            result = self._outlast(lambda: self.mongo.primary(other_than=primary))
        wait_for(lambda: rollbacks() > before, "the old primary to roll back", PATIENCE)
        return result

    def kill_redis(self) -> tuple[set[str], float]:
        result = self._outlast(self.redis.kill)
        self.measure_rate("without Redis")
        self.redis.start()
        return result

    def run(self, faults: list[str]) -> "Report":
        self.wait_until_mail_flows()
        self.measure_rate("with Redis")
        strikes = []
        for fault in faults:
            strikes.append(Strike(fault, *getattr(self, fault.lower().replace(" ", "_"))()))
            self.mongo.wait_until_whole()
            self.wait_until_mail_flows()
        self.measure_rate("afterwards")
        for feeder in self.feeders.values():
            feeder.stop()
        with contextlib.suppress(AssertionError):
            self.store.wait_until_empty(timeout=60 + PATIENCE / self.pace.speed)
        return Report(self, strikes)


class Report:
    def __init__(self, cluster: Cluster, strikes: list[Strike]) -> None:
        mail, store, feeders = cluster.sink.messages, cluster.store, cluster.feeders.values()
        arrivals = Counter(to for message in mail for to in message.recipients)
        accepted = [to for feeder in feeders for to in feeder.accepted]
        self.strikes = strikes
        self.repeats = arrivals - Counter(set(arrivals))
        excused = Counter(to for strike in strikes for to in strike.in_flight)
        self.mishaps = [mishap for feeder in feeders for mishap in feeder.mishaps]
        self.figures = {
            "accepted": len(accepted),
            "answered 4xx": sum(feeder.deferred for feeder in feeders),
            "duplicated": self.repeats.total(),
        }
        self.harm = {
            "lost": sum(to not in arrivals for to in accepted),
            "truncated": sum(message.body_sha256 != hashlib.sha256(
                body_of(str(message.parsed["Subject"]))).hexdigest() for message in mail),
            "orphaned": sum(map(len, (store.deliveries(), store.messages(), store.chunks(),
                                      store.markers()))),
            "duplicated though not in flight": (self.repeats - excused).total(),
            "clients failed by a sound node": len(self.mishaps),
        }
        times = sorted(cluster.departures)
        self.peak_rate = max(bisect_left(times, start + PEAK_SECONDS) - n
                             for n, start in enumerate(times)) / PEAK_SECONDS
        self.rates = cluster.rates | {f"at most, over {PEAK_SECONDS} s": self.peak_rate}

    def __str__(self) -> str:
        return "\n".join([
            *(f"{strike.fault}: recovered in {strike.seconds:.1f} s, {len(strike.in_flight)} in "
              f"flight, {len(strike.in_flight & set(self.repeats))} duplicated"
              for strike in self.strikes),
            ", ".join(f"{value} {name}" for name, value in (self.figures | self.harm).items()),
            f"under a limit of {LIMIT} a second: "
            + "; ".join(f"{rate:.1f} {when}" for when, rate in self.rates.items()),
            *self.mishaps[:5]])


FAULTS = ["Kill a node", "Freeze a node", "Kill the primary", "Cut the primary off", "Kill Redis"]


def run(pace: Pace, faults: list[str], seed: int) -> Report:
    with contextlib.ExitStack() as stack:
        return Cluster(pace, seed, stack).run(faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="how often each fault strikes")
    parser.add_argument("--quick", action="store_true", help="with short leases and elections")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    report = run(QUICK if args.quick else REAL, [*FAULTS, "Freeze the primary"] * args.rounds,
                 args.seed)
    print(report)
    few_in_flight = all(len(strike.in_flight) <= MOST_IN_FLIGHT for strike in report.strikes)
    kept_to_limit = all(abs(rate - LIMIT) <= LIMIT / 10 for rate in report.rates.values())
    return 0 if kept_to_limit and few_in_flight and not any(report.harm.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
