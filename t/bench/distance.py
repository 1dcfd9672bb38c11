"""The workloads with distance: one campaign by MX to the providers of internet.py.

Each needs a network of its own, as it uses ports 25 and 53.
"""

import contextlib
import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import internet
from harness import DEADLINE, Authority, DnsServer, Settings, wait_for
from harness.settings import merge
from internet import CHUNKING_SINK, PLAIN_SINK, PROVIDERS
from rig import Load, Rig
from table import Figures, Row
from tuned_postfix import TunedPostfix

DNS_PORT = 53
SESSIONS = 16  # Shared out by the providers' amounts of mail, so that all of it comes mixed.
NOTE = ("{seconds:.1f} s, {ratio:.2f} x the least possible; "
        "{taken:,.0f} connections, and {refused:,.0f} refused")

# This takes away all that the rig sets for the other workloads.
AS_SHIPPED: Settings = {
    "smtpInterfaces": {"feeder": {"processes": None, "maxRecipients": None}},
    "zones": {"default": None},
    "domainConfig": None,
}


class Campaign:
    """Starts the providers. The relay is then to listen on the port of the rig's."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.providers = [each._replace(messages=rig.scaled(each.messages),
                                        domains=max(1, round(each.domains * rig.options.scale)))
                          for each in PROVIDERS]
        self.dns = rig.keep(DnsServer(DNS_PORT))
        hosts = set()
        for provider in self.providers:
            for number in range(provider.domains):
                hosts.add(host := provider.host(number))
                self.dns.add(provider.domain(number), "MX", f"10 {host[0]}", ttl=3600)
        for name, address in hosts:
            self.dns.add(name, "A", address, ttl=3600)
        certificate = Authority(rig.relay.folder).issue("sink.test")
        self._sinks = [rig.add_sink(PLAIN_SINK, certificate),
                       rig.add_sink(CHUNKING_SINK, certificate, chunking=True)]
        self._record = rig.relay.folder / "connections"
        with self._record.open("wb") as file:
            self._internet = subprocess.Popen(
                [sys.executable, "-B", internet.__file__, str(rig.sink_port)], stdout=file)
        rig.keep(self)
        wait_for(self._record.read_text, "the providers to listen")

    def close(self) -> None:
        self._internet.kill()
        self._internet.wait()

    def run(self) -> Figures:
        """Checks that each recipient got the whole message once, and encrypted."""
        *firsts, total = itertools.accumulate((each.messages for each in self.providers), initial=0)
        loads = [Load(each.messages, sessions=max(1, round(SESSIONS * each.messages / total)),
                      domains=each.domains, domain=f"{each.name}.test") for each in self.providers]
        began_ns = time.monotonic_ns()
        with ThreadPoolExecutor(len(loads)) as pool:
            list(pool.map(self._rig.submit, loads, firsts))
        while (seen := self._arrived()) < total:
            wait_for(lambda: self._arrived() > seen, f"the last {total - seen} messages", DEADLINE)
            time.sleep(0.1)
        arrivals = [arrival for sink in self._sinks for arrival in sink.arrivals()]
        assert sorted(arrival.recipient for arrival in arrivals) == list(range(total)), (
            f"the {len(arrivals)} arrivals are not the {total} recipients, once each")
        assert all(each.size >= loads[0].size for each in arrivals), "a message was cut short"
        assert all(each.encrypted for each in arrivals), "mail arrived in the clear"
        seconds = (max(arrival.time_ns for arrival in arrivals) - began_ns) / 1e9
        least = max(each.messages * each.round_trip / each.connections
                    for each in self.providers if each.one_site)
        connections = self._record.read_text().split()
        return {"rate": total / seconds, "seconds": seconds, "ratio": seconds / least,
                "taken": connections.count("taken"), "refused": connections.count("refused")}

    def _arrived(self) -> int:
        return sum(sink.count() for sink in self._sinks)


def _godwit(rig: Rig, label: str, settings: Settings) -> list[Row]:
    campaign = Campaign(rig)
    rig.relay.configure(AS_SHIPPED)
    rig.relay.start(merge(settings, {"dns": {"nameservers": [campaign.dns.address]}}))
    with rig.meter() as meter:
        figures = campaign.run()
        meter.settle()
    figures |= meter.figures(sum(each.messages for each in campaign.providers))
    return [Row(label, figures, NOTE)]


def distance(rig: Rig) -> list[Row]:
    return _godwit(rig, "distance, as shipped", {})


def distance_told(rig: Rig) -> list[Row]:
    return _godwit(rig, "distance, told the limits", {"providers": {
        each.name: {"mx": [f"{each.name}.test"], "connections": each.connections}
        for each in PROVIDERS if each.one_site}})


def distance_postfix(rig: Rig) -> list[Row]:
    campaign = Campaign(rig)
    with contextlib.closing(TunedPostfix(rig.relay.folder / "postfix", rig.relay.port, PROVIDERS)):
        return [Row("distance, told the limits", campaign.run(), NOTE)]
