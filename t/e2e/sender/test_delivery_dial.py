"""Hosts that never answer, and what they may cost the others."""

import socket

import pytest


def send(relay, event, domain):
    return relay.wait_for_event(event, id=relay.send(sender="", to=f"r@{domain}"))


def start(relay, settings=None, **zone):
    relay.configure({"zones": {"default": {"host": None, **zone}}})
    relay.start(settings)


@pytest.fixture
def silent(sink, make_sink, dns):
    """The host of silent.test, which accepts connections and does not greet."""
    host = make_sink("127.0.0.2", sink.port)
    dns.add("silent.test", "A", host.host)
    dns.add("example.test", "A", sink.host)
    return host, host.hold("CONNECT")


def test_connect_timeout(relay, sink):
    with socket.create_server(("127.0.0.2", sink.port), backlog=0) as full:
        with socket.create_connection(full.getsockname()):  # Any further SYN is dropped.
            start(relay, connectTimeout=200)
            outcome = send(relay, "DEFERRED", "[127.0.0.2]")
            assert outcome["status"] == "4.4.1"
            assert outcome["response"].endswith("connecting: timed out")


def test_slow_dials_make_room_only_while_they_last(relay, sink, silent):
    host, greeting = silent
    start(relay, connections=2, maxRecipients=1, connectionCache={"ttl": 600})
    relay.send(to=["a@silent.test", "b@silent.test"])
    greeting.wait_until_reached(2)
    relay.wait_for_event("ACCEPTED", id=relay.send(to="first@example.test"))
    dot = sink.hold("DOT")
    relay.send(to=[f"r{n}@example.test" for n in range(4)])
    dot.wait_until_reached(2)
    dot.release()
    relay.wait_for_events("ACCEPTED", 5)
    assert len(sink.sessions) == 2

    greeting.release()
    relay.wait_for_events("ACCEPTED", 7)
    relay.wait_for(lambda: len(sink.open_sessions + host.open_sessions) == 2, "the limit to fall")


def test_one_dial_has_a_deadline(relay, sink, make_sink, dns):
    hosts = [make_sink(f"127.0.1.{n}", sink.port) for n in range(1, 9)]
    for host in hosts:
        host.hold("CONNECT")
        dns.add("example.test", "A", host.host)
    start(relay, connectTimeout=200, greetingTimeout=200, commandTimeout=200)
    assert "timed out" in send(relay, "DEFERRED", "example.test")["response"]
    assert sum(len(host.sessions) for host in hosts) <= 4


def test_one_dial_to_a_silent_host_speaks_for_all_its_mail(relay, silent):
    host, _ = silent
    start(relay, greetingTimeout=500, connections=1, maxRecipients=1)
    relay.send(sender="", to=[f"r{n}@silent.test" for n in range(5)])
    first, *others = relay.wait_for_events("DEFERRED", 5)
    assert first["response"].endswith("awaiting the greeting: timed out")
    assert all("recent attempt" in each["response"] for each in others)
    host.behave()
    relay.wait_for_events("ACCEPTED", 5)


def test_route_with_a_host_that_answers_is_always_tried(relay, sink, dns, silent):
    dns.add("silent.test", "A", sink.host)
    sink.on("CONNECT", "421 4.3.2 Busy", times=1)
    start(relay, greetingTimeout=500)
    send(relay, "DEFERRED", "silent.test")
    send(relay, "ACCEPTED", "silent.test")
