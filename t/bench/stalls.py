"""The workloads with a long queue that cannot move, which must not hold up other mail."""

import socket
import statistics
import time
from typing import Optional

from backlog import HELD, HELD_HOST, HELD_PROVIDER, Spread, defer_original
from harness import Sink
from rig import BY_MX, Load, Rig
from table import Row

STORED_HOST = "127.0.0.3"
STORED_DOMAIN = "zz.stored.test"  # The last that a walk over the domains comes to.
SAMPLES = 20
PAUSE_MS = 130  # So that they meet the slow provider's replies at every phase.
SLOW_SECONDS = 2
RETRIES = 10
RETRY_SECONDS = 2
MESSAGES_PER_DOMAIN = 20


class _Greylister:
    """Defers each recipient's first attempt, but for the buried message's, and notes the times."""

    def __init__(self, sink: Sink) -> None:
        self.attempts: dict[str, list[float]] = {}
        sink.on("RCPT", self._answer)

    def _answer(self, _: object, line: str) -> Optional[str]:
        times = self.attempts.setdefault(line, [])
        times.append(time.monotonic())
        return "451 4.3.0 Later" if "<retry" in line and len(times) == 1 else None

    def retries_ms(self) -> list[float]:
        """How late each was."""
        return [(times[1] - times[0] - RETRY_SECONDS) * 1000
                for times in list(self.attempts.values()) if len(times) > 1]


def _stalled(rig: Rig, label: str, domains: int, slow: bool) -> list[Row]:
    rig.add_domain(f"d0.{Load(1).domain}")
    rig.add_domain(STORED_DOMAIN, STORED_HOST)
    rig.dns.add(HELD_PROVIDER, "A", HELD_HOST, ttl=3600)
    for number in range(domains):
        rig.dns.add(f"d{number}.{HELD.domain}", "MX", f"10 {HELD_PROVIDER}", ttl=3600)
    rig.start(BY_MX)
    copies = defer_original(rig, Spread(domains, STORED_DOMAIN))
    copies.fill(int(time.time() * 1000) - rig.options.backlog)

    if slow:
        rig.keep(Sink(HELD_HOST, rig.sink_port)).on("DOT", lambda *_: time.sleep(SLOW_SECONDS))
    else:
        rig.keep(socket.create_server((HELD_HOST, rig.sink_port)))  # It never greets.
    stored = _Greylister(rig.keep(Sink(STORED_HOST, rig.sink_port)))
    began = time.monotonic()
    rig.start({"queue": {"deferTimes": [f"{RETRY_SECONDS}s"]}})
    probe = Load(SAMPLES, sessions=1, pause_ms=PAUSE_MS)
    with rig.meter() as meter:
        fresh = rig.run(probe, settle=False).latencies_ms()
        buried, = rig.relay.wait_for(lambda: list(stored.attempts.values()), "the buried message",
                                     timeout=3600)
        fresh += rig.run(probe, settle=False).latencies_ms()
        for n in range(RETRIES):
            rig.relay.send(to=f"retry{n}@{STORED_DOMAIN}")
            time.sleep(PAUSE_MS / 1000)
        rig.relay.wait_for(lambda: len(stored.retries_ms()) == RETRIES, "the retries")
    figures = {"pss": meter.figures(1)["pss"], "median": statistics.median(fresh),
               "worst": max(fresh), "due": max(stored.retries_ms()),
               "oldest": buried[0] - began}
    return [Row(label, figures, f"{rig.options.backlog:,} in {domains:,} domain(s); "
                "fresh mail {median:.1f} ms, at worst {worst:.0f}; a retry at worst "
                "{due:.0f} ms late; buried, {oldest:.2f} s after the start")]


def _many(rig: Rig) -> int:
    return rig.options.domains or rig.options.backlog // MESSAGES_PER_DOMAIN


def dead(rig: Rig) -> list[Row]:
    return _stalled(rig, "dead provider", 1, slow=False)


def slow(rig: Rig) -> list[Row]:
    return _stalled(rig, "slow provider", 1, slow=True)


def dead_domains(rig: Rig) -> list[Row]:
    return _stalled(rig, "dead provider, many domains", _many(rig), slow=False)


def slow_domains(rig: Rig) -> list[Row]:
    return _stalled(rig, "slow provider, many domains", _many(rig), slow=True)
