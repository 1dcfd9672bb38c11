"""Domains whose MX hosts change, or are slow to be found."""

import threading

import pytest

from harness import wait_for
from queue_support import by_mx, wait_until_why


def test_a_domain_moves_between_two_providers_with_full_backlogs(relay, sink, dns):
    crowds = {name: [f"{name}{n}.test" for n in range(count)]
              for name, count in (("a", 265), ("b", 300))}
    for name, domains in crowds.items():
        by_mx(dns, domains, host=f"mx.{name}.test")
    dns.add("moving.test", "MX", "10 mx.a.test.")
    first = sink.hold("DOT", times=1)
    rest = sink.hold("RCPT", match="<crowd@")
    relay.start({"zones": {"default": {"host": None, "connections": 10}}})
    campaign = [f"{n}@moving.test" for n in range(21)]
    relay.send(sender="one@origin.test", to=campaign)
    first.wait_until_reached()
    for domains in crowds.values():
        relay.send(sender="one@origin.test", to=[f"crowd@{domain}" for domain in domains])
        wait_for(lambda: all(map(dns.asked, domains)), "the look-ups")
    relay.send(sender="two@origin.test", to=campaign)

    dns.remove("moving.test")
    dns.add("moving.test", "MX", "10 mx.b.test.")
    relay.reload()
    first.release()
    relay.wait_for_events("ACCEPTED", 21)
    rest.release()
    relay.store.wait_until_empty()
    assert sum(len(message.recipients) for message in sink.accepted) == 265 + 300 + 2 * 21
    assert len(relay.events("ACCEPTED", mx="mx.b.test")) == 300 + 21


@pytest.mark.parametrize("fault", ["SILENCE", "SERVFAIL"])
def test_a_paused_providers_mail_stays_while_dns_does_not_answer(relay, sink, dns, fault):
    relay.configure(by_mx(dns, ["a.test"], host="mx.big.test"))
    relay.start({"providers": {"big": {"mx": ["big.test"]}}, "queue": {"deferTimes": [500] * 50}})
    relay.api.put("/pauses/provider/big").ok()
    dns.fail("a.test", fault, "MX")
    threading.Timer(2.5 if fault == "SILENCE" else 0.5, dns.recover).start()
    queue_id = relay.send(to="x@a.test")
    wait_until_why(relay, queue_id, "paused", "The provider big")
    assert not sink.sessions
    relay.api.delete("/pauses/provider/big").ok()
    relay.wait_for_event("ACCEPTED", id=queue_id)
