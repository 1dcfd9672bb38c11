"""A sender that is told to finish, or that loses the queue."""

import os
import signal

import pytest


def test_delivery_in_flight_is_finished_and_recorded(relay, sink, store):
    hold = sink.hold("RCPT", match="slow")
    relay.start({"shutdownTimeout": "60s",
                 "zones": {"default": {"connectionCache": {"ttl": 600}}}})
    queue_id = relay.send(to="slow@example.test")
    hold.wait_until_reached()
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.signal(signal.SIGTERM)
    relay.wait_for(lambda: sink.sessions[1].verbs[-1] == "QUIT", "the idle connection's QUIT")
    hold.release()
    assert relay.wait() == 0
    assert relay.events("ACCEPTED", id=queue_id)
    assert sink.sessions[0].verbs[-1] == "QUIT"
    assert store.is_empty()


@pytest.mark.parametrize("stage", ["CONNECT", "EHLO"])
def test_delivery_before_mail_goes_back_untried(relay, sink, store, stage):
    hold = sink.hold(stage)
    relay.start()
    queue_id = relay.send()
    hold.wait_until_reached()
    relay.stop()
    assert [(row.defer_count, row.locked) for row in store.deliveries()] == [(0, False)]
    sink.behave()
    relay.start()
    relay.wait_for_event("ACCEPTED", id=queue_id)


def test_delivery_that_awaits_dns_goes_back_untried(relay, dns, store):
    dns.fail("example.test", "SILENCE")
    relay.start({"dns": {"timeout": "60s"}, "zones": {"default": {"host": None}}})
    relay.send()
    relay.wait_for(lambda: dns.asked("example.test"), "the query")
    relay.stop()
    assert [row.defer_count for row in relay.store.deliveries()] == [0]


@pytest.mark.parametrize("stage, event", [("QUIT", "ACCEPTED"), ("RSET", "DEFERRED")])
def test_stop_does_not_wait_for_courtesies(relay, sink, stage, event):
    hold = sink.hold(stage)
    sink.on("RCPT", "451 4.3.0 Later", times=int(stage == "RSET"))
    relay.start({"zones": {"default": {"connectionCache": {"reuseCount": 1}}}})
    queue_id = relay.send()
    hold.wait_until_reached()
    relay.stop()
    assert relay.events(event, id=queue_id)


def test_sender_that_loses_the_queue_sends_no_final_dot(relay, sink, store):
    hold = sink.hold("DATA", times=1)
    relay.expect_error("QUEUE_CONNECTION_CLOSED", "queue")
    relay.start()
    sender = relay.child("sender/default")
    queue_id = relay.send()
    hold.wait_until_reached()
    os.kill(relay.child("queue"), signal.SIGKILL)
    relay.wait_for(lambda: sender not in relay.children(), "the sender to exit")
    hold.release()
    relay.wait_for_event("ACCEPTED", id=queue_id)
    assert sender in [line.pid for line in relay.events("QUEUE_CONNECTION_CLOSED")]
    assert len(sink.messages) == 1
