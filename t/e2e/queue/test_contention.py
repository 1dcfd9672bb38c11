"""Mail that competes for one site's connections."""

from queue_support import LATER, ONE_EACH, by_mx, wait_until_why

BY_MX = {"host": None} | ONE_EACH


def test_a_zone_with_a_backlog_leaves_another_its_turn_at_a_provider(relay, sink, dns):
    by_mx(dns, ["a.test"])
    relay.start({"zones": {"default": BY_MX,
                           "receipts": BY_MX | {"port": sink.port, "senderDomains": ["till.test"]}},
                 "providers": {"small": {"mx": ["provider.test"], "connections": 1}}})
    hold = sink.hold("DOT")
    relay.send(to=[f"{n}@a.test" for n in range(80)])
    hold.wait_until_reached()
    receipt = relay.send(sender="r@till.test", to="buyer@a.test")
    wait_until_why(relay, receipt, "limit")
    hold.release()
    order = [line["zone"] for line in relay.wait_for_events("ACCEPTED", 81)]
    assert order.index("receipts") < 30 and sink.peak_sessions == 1


def test_too_many_connections_at_every_mail_command_ends_in_a_deferral(relay, sink, dns, store):
    by_mx(dns, ["a.test"])
    sink.on("MAIL", "421 4.7.0 Too many connections from your address")
    relay.start({"zones": {"default": BY_MX}} | LATER).send(to=[f"{n}@a.test" for n in range(3)])
    relay.wait_for_events("DEFERRED", 3, attempt=1)
    assert len(sink.sessions) <= 8 and not relay.events("SITE_DOWN")
