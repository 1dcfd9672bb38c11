"""Scheduling: limits, backlogs, retries, and claims that end with their owner."""

import os
import signal
import time
from collections import Counter

import pytest

from harness import make_message, wait_for
from harness.faults import Faults

PAUSED = {"zones": {"default": {"disabled": True}}}
RUNNING = {"zones": {"default": {"disabled": False}}}


def recipients(sink):
    return Counter(address for message in sink.accepted for address in message.recipients)


def test_mail_is_relayed_and_nothing_stays(relay, sink, store):
    relay.start()
    queue_id = relay.send(make_message("Body.\r\n"), to=["a@one.test", "b@two.test"])
    relay.wait_for_events("ACCEPTED", 2, id=queue_id)
    assert recipients(sink) == {"a@one.test": 1, "b@two.test": 1}
    assert [message.body for message in sink.messages] == [b"Body.\r\n"] * 2
    assert relay.events("QUEUED", id=queue_id, to="a@one.test,b@two.test")
    store.wait_until_empty()


@pytest.mark.parametrize("size", [0, 261120, 261122, 2 * 261120, 9_000_000])
def test_a_body_survives_a_restart_whatever_its_chunks(relay, sink, store, size):
    body = (b"0123456789abcd\r\n" * (size // 16 + 1))[-size:] if size else b""
    body = b"x" * min(size, 2) + body[2:]
    relay.start(PAUSED)
    queue_id = relay.send(make_message(body))
    assert store.body(queue_id) == body
    assert all(chunk.size == 261120 for chunk in store.chunks()[:-1])
    assert not store.markers()
    relay.restart(RUNNING)
    assert sink.wait_for_message().body == body
    store.wait_until_empty()


def test_a_domain_gets_its_limit_of_connections_and_holds_up_no_other(relay, sink, store):
    hold = sink.hold("DOT", match="slow.test")
    relay.start({"zones": {"default": {"processes": 2, "connections": 3}},
                 "domainConfig": {"slow.test": {"maxConnections": 4}}})
    for first in range(0, 700, 100):
        relay.send(to=[f"{n}@slow.test" for n in range(first, first + 100)])
    wait_for(lambda: len(hold.sessions) == 4, "four held deliveries")
    relay.wait_for_event("ACCEPTED", id=relay.send(to="a@quick.test"))
    assert len(hold.sessions) == 4
    wait_for(lambda: sum(row.locked for row in store.deliveries()) < 700, "the window's overflow")
    hold.release()
    store.wait_until_empty()
    assert set(recipients(sink).values()) == {1} and len(recipients(sink)) == 701


def test_a_zone_uses_all_its_connections_and_no_more(relay, sink, store):
    hold = sink.hold("DOT")
    relay.start({"zones": {"default": {"processes": 2, "connections": 10}}})
    relay.send(to=[f"a@{n}.test" for n in range(60)])
    wait_for(lambda: len(hold.sessions) == 20, "twenty held deliveries")
    hold.release()
    store.wait_until_empty()
    assert len(sink.accepted) == 60 and sink.peak_sessions == 20


def test_a_backlog_behind_a_larger_one_is_found(relay, sink, store):
    """The rows that fell due last all belong to a destination that does not move."""
    hold = sink.hold("DOT", match="stuck.test")
    relay.start(PAUSED)
    relay.send(to=[f"a@{n}.test" for n in range(150)])
    relay.send(to=[f"{n}@stuck.test" for n in range(900)])
    relay.restart({"zones": {"default": {"disabled": False, "maxRecipients": 1}}})
    relay.wait_for_events("ACCEPTED", 150)
    hold.release()
    store.wait_until_empty()
    assert set(recipients(sink).values()) == {1} and len(recipients(sink)) == 1050


def test_the_first_retry_is_after_five_minutes(relay, sink, store):
    sink.on("RCPT", "451 4.7.1 Greylisted")
    relay.start()
    before = time.time()
    relay.send()
    row, = wait_for(lambda: [r for r in store.deliveries() if r.defer_count], "the deferral")
    assert (row.locked, row.defer_count, row.response) == (False, 1, "451 4.7.1 Greylisted")
    assert before + 299 < row.due / 1000 < time.time() + 301


def test_a_deferred_recipient_keeps_the_message_for_itself(relay, sink, store):
    sink.on("RCPT", "451 4.7.1 Greylisted", match="later@", times=2)
    relay.start({"queue": {"deferTimes": [100, 100]}})
    relay.send(make_message("Kept.\r\n"), to=["now@example.test", "later@example.test"])
    relay.wait_for_event("ACCEPTED", to="later@example.test", attempt=3)
    assert sink.wait_for_message("later@example.test").body == b"Kept.\r\n"
    assert recipients(sink) == {"now@example.test": 1, "later@example.test": 1}
    store.wait_until_empty()


def test_scheduled_mail_waits_unclaimed(relay, sink, store):
    relay.start({"plugins": {"core/default-headers": {"futureDate": True}}})
    date = time.strftime("%a, %d %b %Y %H:%M:%S +0000", time.gmtime(time.time() + 3600))
    relay.send(f"Date: {date}\r\n".encode() + make_message())
    row, = wait_for(lambda: [r for r in store.deliveries() if not r.locked], "the release")
    assert row.due / 1000 > time.time() + 3000
    assert (row.defer_count, row.response) == (0, "Deferred by router")
    assert not sink.sessions


@pytest.mark.parametrize("victim", ["sender/default", "queue"])
def test_a_claim_ends_with_its_owner(relay, sink, store, victim):
    relay.expect_error(victim, "QUEUE_CONNECTION_CLOSED")
    hold = sink.hold("RCPT", times=1)
    relay.start()
    queue_id = relay.send()
    wait_for(lambda: hold.sessions, "the delivery to begin")
    os.kill(relay.child(victim), signal.SIGKILL)
    relay.wait_for_event("ACCEPTED", id=queue_id, attempt=1)
    assert len(sink.accepted) == 1
    store.wait_until_empty()


def test_a_message_that_keeps_killing_senders_is_deferred(relay, sink, store):
    relay.expect_error("sender/default")
    hold = sink.hold("RCPT")
    relay.start()
    queue_id = relay.send()
    for deaths in range(1, 4):
        wait_for(lambda: len(hold.sessions) == deaths, "the next attempt")
        os.kill(relay.child("sender/default"), signal.SIGKILL)
    relay.wait_for_event("DEFERRED", id=queue_id, code=451)


def test_a_slow_store_does_not_cause_a_second_delivery(relay, sink, store):
    hold = sink.hold("DOT")
    relay.start({"zones": {"default": {"processes": 4}}})
    relay.send(to=[f"a@{n}.test" for n in range(8)])
    wait_for(lambda: len(hold.sessions) == 8, "all deliveries to be in flight")
    writer = relay.child("store/writer")
    os.kill(writer, signal.SIGSTOP)
    hold.release()
    relay.wait_for_events("ACCEPTED", 8)
    relay.reload()
    assert len(store.deliveries()) == 8
    os.kill(writer, signal.SIGCONT)
    store.wait_until_empty()
    assert len(sink.messages) == 8


@pytest.mark.store("embedded")
def test_disk_space_comes_back_after_a_backlog(relay, sink, store):
    def used():
        return sum(file.stat().st_size for file in store.path.rglob("*"))

    sink.hash_only = True
    relay.start(PAUSED)
    for lines in [200] * 100 + [1000] * 10:
        relay.send(make_message((b"x" * 998 + b"\r\n") * lines))
    assert used() > 30_000_000
    relay.reload(RUNNING)
    store.wait_until_empty()
    wait_for(lambda: used() < 2_000_000, "the files to shrink")


@pytest.mark.faults
@pytest.mark.store("embedded")
def test_disk_space_comes_back_on_a_relay_that_is_never_quiet(relay, sink, store):
    def size_after_one_more():
        relay.wait_for_event("ACCEPTED", id=relay.send())
        return (store.path / "queue.db").stat().st_size

    Faults(relay, speed=6)
    sink.hash_only = True
    relay.start(PAUSED)
    for _ in range(200):
        relay.send(make_message((b"x" * 998 + b"\r\n") * 200))
    assert (store.path / "queue.db").stat().st_size > 30_000_000
    relay.reload(RUNNING)
    wait_for(lambda: size_after_one_more() < 2_000_000, "the file to shrink")
