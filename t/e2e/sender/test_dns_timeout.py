"""dns.timeout holds, however fast the name server has been so far."""

import time


def start_with_a_fast_server(relay, dns, sink, timeout):
    relay.start({"dns": {"timeout": timeout}, "zones": {"default": {"host": None}}})
    for domain in ("a.test", "b.test", "c.test", "example.test"):
        dns.add(domain, "A", sink.host)
    relay.send(to=["r@a.test", "r@b.test", "r@c.test"])
    relay.wait_for_events("ACCEPTED", 3)
    dns.fail("example.test", "SILENCE")


def test_a_slow_name_gets_its_three_tries(relay, dns, sink):
    start_with_a_fast_server(relay, dns, sink, "1200ms")
    began = time.monotonic()
    assert "timed out" in relay.wait_for_event("DEFERRED", id=relay.send())["response"]
    assert time.monotonic() - began >= 4 * 1.2
