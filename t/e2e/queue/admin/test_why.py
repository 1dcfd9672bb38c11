"""Why mail waits when it is due: the causes that lie in this node's scheduler."""

import os
import signal

from queue_support import LATER, wait_until_why


def test_behind_other_mail(relay, sink, store):
    hold = sink.hold("DOT", times=1)
    relay.start({"zones": {"default": {"connections": 1, "processes": 1}}})
    relay.send()
    hold.wait_until_reached()
    wait_until_why(relay, relay.send(to="b@other.test"), "turn", "connections are all in use")
    hold.release()


def test_the_lookup_of_its_hosts(relay, dns, store):
    dns.fail("silent.test", "SILENCE")
    relay.start({**LATER, "zones": {"default": {"host": None}}})
    wait_until_why(relay, relay.send(to="a@silent.test"), "lookup", "silent.test")


def test_a_rate_that_the_provider_lowered(relay, sink, store):
    sink.on("RCPT", "421 4.7.28 Rate limited, slow down")
    relay.start(LATER).send()
    relay.wait_for_event("SLOWDOWN")
    last = [relay.send() for _ in range(10)][-1]
    assert wait_until_why(relay, last, "slowdown", "a minute")["until"].endswith("Z")


def test_a_zone_whose_sender_is_gone(relay, sink, store):
    relay.expect_error("sender")
    relay.start({"zones": {"default": {"processes": 1}}})
    os.kill(relay.pid, signal.SIGSTOP)  # So that it starts no other.
    try:
        os.kill(relay.child("sender/default"), signal.SIGKILL)
        relay.wait_for(lambda: not relay.children("sender/default"), "the sender to end")
        queue_id = relay.send()
        wait_until_why(relay, queue_id, "noSender", "default")
    finally:
        os.kill(relay.pid, signal.SIGCONT)
    relay.wait_for_event("ACCEPTED", id=queue_id)
