"""Which refusals of a transaction send the message on to another host, in the same attempt."""

import pytest

from harness import make_message


def outcome_of(relay, *args, **options):
    queue_id = relay.send(*args, sender="", **options)
    return relay.wait_for_line(rf"^(ACCEPTED|DEFERRED|REJECTED) id={queue_id}")


@pytest.fixture
def backup(sink, make_sink, dns):
    """The second MX host of example.test, behind `sink`."""
    backup = make_sink("127.0.0.2", sink.port)
    dns.add("example.test", "MX", "10 best.example.test", "20 backup.example.test")
    dns.add("best.example.test", "A", sink.host)
    dns.add("backup.example.test", "A", backup.host)
    return backup


def start(relay, reuse_count=1, **zone):
    relay.start({"zones": {"default": {
        "host": None, "connectionCache": {"reuseCount": reuse_count, "ttl": 600}, **zone}}})


@pytest.mark.parametrize("extensions", [["PIPELINING"], []])
def test_only_a_hosts_own_trouble_moves_on(relay, sink, backup, extensions):
    sink.extensions = extensions
    start(relay)
    for stage, reply, event in [
        ("RCPT", "451 4.3.0 Temporary lookup failure", "ACCEPTED"),
        ("RCPT", "450 Try again later", "ACCEPTED"),
        ("MAIL", "452 4.3.1 Insufficient system storage", "ACCEPTED"),
        ("DATA", "451 Cannot make a queue file", "ACCEPTED"),
        ("RCPT", "451 4.7.1 Greylisted", "DEFERRED"),
        ("RCPT", "452 4.2.2 Over quota", "DEFERRED"),
        ("RCPT", "450 4.1.1 Unverified address", "DEFERRED"),
        ("RCPT", "550 No", "REJECTED"),
        ("MAIL", "451 Rate limit exceeded", "DEFERRED"),
    ]:
        sink.behave()
        sink.on(stage, reply)
        before = len(backup.sessions)
        assert outcome_of(relay).name == event, reply
        assert len(backup.sessions) - before == (event == "ACCEPTED"), reply
    assert not sink.messages


def test_it_holds_for_a_reused_connection_and_for_some_recipients(relay, sink, backup, store):
    start(relay, reuse_count=100)
    outcome_of(relay)
    sink.on("RCPT", "451 4.3.0 Temporary lookup failure", match="<late")
    sink.on("RCPT", "550 5.1.1 Unknown", match="<bad")
    relay.send(sender="", to=[f"{name}@example.test" for name in ("late", "good", "bad")])
    relay.wait_for_events("ACCEPTED", 3)
    relay.wait_for_event("REJECTED", to="bad@example.test")
    assert [message.recipients for message in backup.messages] == [["late@example.test"]]
    assert sink.messages[1].recipients == ["good@example.test"] and not relay.events("DEFERRED")


def test_a_backup_that_is_down_or_astray_bounces_nothing(relay, sink, backup):
    sink.on("RCPT", "451 4.3.0 Temporary lookup failure")
    backup.on("RCPT", "554 5.7.1 Relay access denied")
    start(relay)
    assert outcome_of(relay).name == "DEFERRED"
    backup.close()
    assert outcome_of(relay).has(code=451, mx="best.example.test")


def test_a_refusal_of_ipv6_is_tried_again_by_ipv4(relay, sink, make_sink, dns, store):
    by_ipv6 = make_sink("::1", sink.port)
    dns.add("example.test", "A", sink.host)
    dns.add("example.test", "AAAA", by_ipv6.host)
    start(relay, ignoreIPv6=False, preferIPv6=True)
    body = ("x" * 78 + "\r\n") * 8000
    for stage, reply in [
        ("RCPT", "550 5.7.510 Access denied, example.test does not accept email over IPv6"),
        ("MAIL", "554 No IPv6 senders, please"),
        ("DOT", "550 5.7.1 This message does not meet IPv6 sending guidelines"),
    ]:
        by_ipv6.behave()
        by_ipv6.on(stage, reply)
        assert outcome_of(relay, make_message(body)).name == "ACCEPTED", reply
    assert [message.body.decode() for message in sink.messages] == [body] * 3
    assert len(by_ipv6.sessions) == 3


def test_an_ipv4_pool_is_left_only_for_a_domain_without_ipv4(relay, sink, make_sink, dns):
    by_ipv6 = make_sink("::1", sink.port)
    dns.add("example.test", "MX", "10 both.test", "20 six.test")
    dns.add("both.test", "A", sink.host)
    for name in "both.test", "six.test":
        dns.add(name, "AAAA", by_ipv6.host)
    sink.on("MAIL", "421 4.3.2 Not now")
    relay.configure({"pools": {"news": [{"address": "127.0.0.5"}]}})
    start(relay, ignoreIPv6=False, pool="news")
    assert outcome_of(relay).has(code=421, ip="127.0.0.5") and not by_ipv6.sessions
    assert outcome_of(relay, to="r@six.test").name == "ACCEPTED"


def test_a_bare_552_after_other_recipients_means_another_transaction(relay, sink):
    sink.on("RCPT", "552 No more", match="<r1", times=1)
    sink.on("RCPT", "552 5.2.2 Full", match="<r2")
    relay.start()
    relay.send(sender="", to=[f"r{n}@example.test" for n in range(3)])
    relay.wait_for_events("ACCEPTED", 2)
    relay.wait_for_event("REJECTED", to="r2@example.test")
    assert [m.recipients for m in sink.messages] == [["r0@example.test"], ["r1@example.test"]]
