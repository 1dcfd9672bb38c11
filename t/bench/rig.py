"""A relay between the load generator and the sink, all on loopback."""

import contextlib
import re
import socket
import struct
import subprocess
import time
from datetime import datetime
from pathlib import Path
from typing import Callable, NamedTuple, Optional, Protocol, Sequence, TypeVar

from harness import (DEADLINE, Certificate, DnsServer, Line, Mongod, MongoStore, Relay, Settings,
                     Sink, free_port, wait_for)
from harness.log import LogFile
from meter import Meter
from table import ROLES, Figures

CONNECTIONS = 20
BY_MX: Settings = {"zones": {"default": {"host": None}}}
LOOPBACK = "127.0.0.1"

_ARRIVAL = struct.Struct("=qqihh")  # As in sink.c.
_OF_A_MESSAGE = re.compile(
    rb"\] (QUEUED|ACCEPTED|DEFERRED|REJECTED|QUEUE_BOUNCE|HELD|UNHELD|DELETED) ")


class Peer(Protocol):
    def close(self) -> None: ...


P = TypeVar("P", bound=Peer)


class Options(NamedTuple):
    build: Path
    scale: float
    backlog: int
    drain_seconds: float
    domains: Optional[int]


class Load(NamedTuple):
    """The options of load.c."""

    messages: int
    sessions: int = 50
    size: int = 10_000
    recipients: int = 1
    domains: int = 1
    domain: str = "bench.test"
    pause_ms: int = 0
    reconnect: bool = False
    starttls: bool = False

    def arguments(self) -> list[str]:
        return [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
                for name, value in self._asdict().items() if value is not False]


class Arrival(NamedTuple):
    time_ns: int
    recipient: int
    size: int
    signed: bool
    encrypted: bool


class Run(NamedTuple):
    figures: Figures
    arrivals: list[Arrival]  # By recipient.
    body_times_ns: list[int]  # By message.

    def latencies_ms(self) -> list[float]:
        """Sorted. For messages with one recipient."""
        return sorted((arrival.time_ns - sent) / 1e6
                      for arrival, sent in zip(self.arrivals, self.body_times_ns))


class FastSink:
    """Runs sink.c. close() it in the end."""

    def __init__(self, command: Sequence[str], host: str, port: int, record: Path) -> None:
        self._record = record
        with record.open("wb") as file:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file)
        self._address = host, port

    def wait_until_listening(self) -> None:
        def listening() -> bool:
            assert self._process.poll() is None, "the sink did not start"
            with socket.socket() as probe:
                return probe.connect_ex(self._address) == 0

        wait_for(listening, "the sink to listen")

    def count(self) -> int:
        return self._record.stat().st_size // _ARRIVAL.size

    def arrivals(self, since: int = 0) -> list[Arrival]:
        size = (self.count() - since) * _ARRIVAL.size
        with self._record.open("rb") as file:
            file.seek(since * _ARRIVAL.size)
            return list(map(Arrival._make, _ARRIVAL.iter_unpack(file.read(size))))

    def wait_until(self, done: Callable[[int], bool]) -> None:
        """Until done(count) holds. Fails only if the mail stops coming."""
        while not done(seen := self.count()):
            wait_for(lambda: self.count() > seen, f"more than {seen} arrivals", DEADLINE)
            time.sleep(0.02)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class SparseLog(LogFile):
    """Passes over each message's own lines, of which there may be millions."""

    def lines(self) -> list[Line]:
        with contextlib.suppress(FileNotFoundError), self.path.open("rb") as file:
            file.seek(self._offset)
            for raw in file:
                if not raw.endswith(b"\n"):
                    break
                self._offset += len(raw)
                if not _OF_A_MESSAGE.search(raw):
                    self._lines.append(Line(raw[:-1].decode(errors="backslashreplace")))
        return list(self._lines)


class Rig:
    """A new installation with an empty store. What it starts ends with `stack`."""

    def __init__(self, stack: contextlib.ExitStack, options: Options,
                 mongod: Optional[Mongod]) -> None:
        self.options = options
        self._stack, self._mongod = stack, mongod
        self.sink_port = free_port()
        self._sink: Optional[FastSink] = None
        self._submitted = 0
        self._peers = stack.enter_context(contextlib.ExitStack())  # They outlive the relay.
        self.dns = self._peers.enter_context(contextlib.closing(DnsServer()))
        bounces = self._peers.enter_context(contextlib.closing(Sink()))
        store = MongoStore(mongod) if mongod else None
        self.relay = Relay({
            "smtpInterfaces": {"feeder": {"maxRecipients": 10_000}},
            "zones": {"default": {"host": LOOPBACK, "port": self.sink_port,
                                  "connections": CONNECTIONS}},
            "domainConfig": {"default": {"maxConnections": CONNECTIONS}},
        }, sink=bounces, dns=self.dns, store=store, binary=options.build / "godwit")
        self.relay.log = SparseLog(self.relay.log.path)
        stack.callback(self.relay.close)

    def twin(self) -> "Rig":
        """Another installation, which shares only the mongod."""
        return Rig(self._stack, self.options, self._mongod)

    def scaled(self, count: int) -> int:
        return max(2, round(count * self.options.scale))

    def keep(self, peer: P) -> P:
        """Closes it after the relay."""
        self._peers.callback(peer.close)
        return peer

    def add_domain(self, domain: str, address: str = LOOPBACK) -> None:
        self.dns.add(domain, "MX", f"10 mx.{domain}", ttl=3600)
        self.dns.add(f"mx.{domain}", "A", address, ttl=3600)

    def add_sink(self, host: str, certificate: Optional[Certificate] = None, *,
                 chunking: bool = False) -> FastSink:
        command = [self.options.build / "t/bench/sink", *(["--chunking"] if chunking else []),
                   host, self.sink_port, *(certificate or ())]
        sink = FastSink(list(map(str, command)), host, self.sink_port,
                        self.relay.folder / f"arrivals-{host}")
        self.keep(sink).wait_until_listening()
        return sink

    def start(self, settings: Optional[Settings] = None,
              certificate: Optional[Certificate] = None) -> float:
        """Starts the relay, and at first the sink. Returns the seconds until it was ready."""
        self._sink = self._sink or self.add_sink(LOOPBACK, certificate)
        self.relay.configure(settings)
        self.relay.lines()  # Catching up with the log is no part of the start.
        began = time.time()
        self.relay.start()
        ready = self.relay.lines(r"^ready\b")[-1].time.replace("Z", "+00:00")
        return datetime.fromisoformat(ready).timestamp() - began

    def meter(self) -> Meter:
        return Meter(self._roles)

    def _roles(self) -> dict[int, str]:
        names = {int(line["pid"]): line.text.split()[1] for line in self.relay.lines("^started ")}
        names[self.relay.pid] = "master"
        roles = {pid: next(filter(names[pid].startswith, ROLES)) for pid in self.relay.pids()}
        if self._mongod:
            roles[self._mongod.process.pid] = "mongod"
        return roles

    def submit(self, load: Load, first: int = 0) -> str:
        """Returns once all is accepted, with the output of load.c."""
        command = [str(self.options.build / "t/bench/load"), *load.arguments(), f"--first={first}",
                   str(self.relay.port)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout

    def run(self, load: Load, *, settle: bool = True) -> Run:
        """Relays the load, and checks that each recipient got the whole message once."""
        sink = self._sink
        assert sink, "the rig was never started"
        first, count = self._submitted, load.messages * load.recipients
        self._submitted += count
        with self.meter() as meter:
            output = self.submit(load, first)
            sink.wait_until(lambda arrived: arrived >= first + count)
            if settle:
                meter.settle()
        arrivals = sorted(sink.arrivals(first), key=lambda arrival: arrival.recipient)
        assert [arrival.recipient for arrival in arrivals] == list(range(first, first + count)), (
            f"the {len(arrivals)} arrivals are not the {count} recipients, once each")
        assert all(arrival.size >= load.size for arrival in arrivals), "a message was cut short"
        times = list(map(int, output.split()))
        seconds = (max(arrival.time_ns for arrival in arrivals) - min(times)) / 1e9
        return Run(meter.figures(count) | {"rate": count / seconds}, arrivals, times[1::2])

    def run_warm(self, load: Load) -> Run:
        """After a little of the same, which opens connections and fills caches."""
        self.run(load._replace(messages=max(1, load.messages // 20)))
        return self.run(load)
