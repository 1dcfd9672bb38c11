"""The system's name servers may change while godwit runs, as with DHCP or a VPN."""

import contextlib

import pytest

from harness.dns import DnsServer
from harness.relay import Relay
from harness.replica_set import private_network
from harness.sink import Sink


@pytest.mark.root
@pytest.mark.needs("ip", "unshare")
def test_a_change_of_resolv_conf_needs_no_restart(folder, monkeypatch):
    monkeypatch.setattr("harness.dns.free_port", lambda: 53)
    (resolv_conf := folder / "resolv.conf").write_text("nameserver 127.0.0.9\n")
    with (private_network(), contextlib.closing(DnsServer()) as dns,
          contextlib.closing(Sink()) as sink,
          contextlib.closing(Relay(sink=sink, dns=dns, prefix=[
              "unshare", "--mount", "sh", "-c",
              f'mount --bind {resolv_conf} /etc/resolv.conf && exec "$@"', "sh"])) as relay):
        dns.add("example.test", "A", sink.host)
        relay.start({"dns": {"nameservers": None, "timeout": 100},
                     "zones": {"default": {"host": None}},
                     "queue": {"deferTimes": ["200ms"] * 200}})
        children = relay.children()
        queue_id = relay.send()
        relay.wait_for_event("DEFERRED", id=queue_id)
        assert not dns.queries
        resolv_conf.write_text("nameserver 127.0.0.1\n")
        relay.wait_for_event("ACCEPTED", id=queue_id)
        assert relay.children() == children
