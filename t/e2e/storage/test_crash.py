"""Stops godwit after each storage step in turn: what is answered 250 arrives, and nothing stays."""

import contextlib
import hashlib
import re
import smtplib
from datetime import datetime, timedelta

import pytest

from harness import make_message, wait_for
from harness.faults import Faults
from harness.foreign import insert_message, insert_row
from harness.relay import SENDER

pytestmark = pytest.mark.faults

SPEED = 90  # Leases of two seconds.
LINE = b"x" * 998 + b"\r\n"
SETTINGS = {"queue": {"deferTimes": [50] * 20}, "zones": {"default": {"maxRecipients": 5}},
            "domainConfig": {"many.test": {"maxConnections": 5}},
            "history": {"enabled": False}}  # Its writes come at no fixed step.

UPLOAD_AND_DELETE = {
    "embedded": [f"{kind}-{when}" for when in ("written", "flushed")
                 for kind in ("append", "commit", "remove", "purge", "defer", "release", "claim")
                 ] + ["markers-flushed"],
    "mongodb": ["markers-insert", "markers-take-over", "marker-extend", "chunks-insert",
                "files-insert", "rows-insert", "markers-clear", "rows-found", "rows-claim",
                "rows-update", "rows-delete", "chunks-slice", "chunks-delete", "files-delete",
                "markers-delete"],
}
DELIVERY = {  # The uploads among these are of a bounce.
    "embedded": [f"{kind}-{when}" for when in ("written", "flushed")
                 for kind in ("commit", "remove", "purge")],
    "mongodb": ["markers-insert", "files-insert", "rows-insert", "rows-delete", "chunks-delete",
                "files-delete", "markers-delete"],
}
COLLECTION = {
    "embedded": ["collect-take", "purge-written", "purge-flushed"],
    "mongodb": ["marker-take", "collect-take", "collect-look", "marker-extend", "chunks-slice",
                "chunks-delete", "files-delete", "markers-delete"],
}


def for_each(steps):
    return pytest.mark.parametrize("store, step", [(name, step) for name in steps
                                                   for step in steps[name]], indirect=["store"])


def submit(relay, subject, body, to):
    """The recipients that were promised the message."""
    with contextlib.suppress(OSError, EOFError, smtplib.SMTPException):
        relay.send(make_message(body, subject), to=to)
        return {(subject, address): hashlib.sha256(body).hexdigest() for address in to}
    return {}


def abandon_upload(relay, store, lines):
    """Leaves the client open, mid-message, once its chunks are stored."""
    client = relay.connect()
    client.ehlo()
    client.envelope()
    client.command("DATA", 354)
    client.write(make_message(LINE * lines, "Abandoned"))
    wait_for(lambda: not relay.running or len(store.chunks()) >= lines // 262, "its chunks")
    return client


def work(relay, sink, store):
    """Passes every step: an abort, a deferral, a bounce, a full window and a sliced delete."""
    with contextlib.suppress(OSError, EOFError):
        abandon_upload(relay, store, 300).close()
    promised = submit(relay, "Small", LINE,
                      ["a@example.test", "later@example.test", "unknown@example.test"])
    hold = sink.hold("RCPT", match="many.test")
    for first in (0, 300):  # The second finds the window full, and is released to the store.
        promised |= submit(relay, "Many", LINE, [f"{first + n}@many.test" for n in range(300)])
    hold.release()
    return promised | submit(relay, "Large", LINE * 9000, ["b@example.test"])


def prepare(relay, sink):
    sink.hash_only = True
    sink.on("RCPT", "451 4.3.0 Later", match="later@", times=1)
    sink.on("RCPT", "550 5.1.1 Unknown", match="unknown@")
    relay.expect_error("")
    relay.configure(SETTINGS)
    return Faults(relay, SPEED)


def check(sink, store, promised):
    store.wait_until_empty()
    whole = {subject: hashlib.sha256(LINE * lines).hexdigest()
             for subject, lines in {"Small": 1, "Many": 1, "Medium": 300, "Large": 9000}.items()}
    mail = [message for message in sink.messages if message.sender]
    assert all(m.body_sha256 == whole[m.parsed["Subject"]] for m in mail), "a body was cut short"
    arrived = {(m.parsed["Subject"], to): m.body_sha256 for m in mail for to in m.recipients}
    if promised.pop(("Small", "unknown@example.test"), None):
        assert any(message.recipients == [SENDER] for message in sink.messages), "no bounce"
    assert promised.items() <= arrived.items()


def test_the_lists_name_every_step(relay, sink, store):
    faults = prepare(relay, sink)
    promised = work(relay.start(), sink, store)
    check(sink, store, promised)
    assert len(promised) == 603
    assert set(faults.seen()) == set(UPLOAD_AND_DELETE[store.name])


@for_each(UPLOAD_AND_DELETE)
def test_a_crash_after_each_step(relay, sink, store, step):
    faults = prepare(relay, sink)
    relay.start()
    faults.arm(step, "kill")
    promised = work(relay, sink, store)
    assert relay.wait() == -9
    relay.kill()
    relay.start()
    check(sink, store, promised)


@for_each(COLLECTION)
def test_a_crash_after_each_step_of_the_collector(relay, sink, store, step):
    faults = prepare(relay, sink)
    with abandon_upload(relay.start(), store, 9000):
        relay.kill()
    faults.arm(step, "kill")
    relay.start(wait=False)
    assert relay.wait() == -9
    relay.kill()
    relay.start()
    check(sink, store, {})
    assert not sink.messages


@for_each(DELIVERY)
def test_a_crash_after_each_step_of_delivering_what_was_answered(relay, sink, store, step):
    faults = prepare(relay, sink)
    relay.start({"zones": {"default": {"disabled": True}}})
    promised = submit(relay, "Small", LINE, ["a@example.test", "unknown@example.test"])
    promised |= submit(relay, "Medium", LINE * 300, ["b@example.test"])
    assert len(promised) == 3
    faults.arm(step, "kill")
    relay.reload({"zones": {"default": {"disabled": False}}}, until=None)
    assert relay.wait() == -9
    relay.kill()
    relay.start()
    check(sink, store, promised)


@pytest.mark.store("mongodb")
@pytest.mark.parametrize("step", ["sweep-mark", "marker-drop"])
def test_a_crash_among_orphans_spares_live_mail(relay, sink, store, step):
    faults = prepare(relay, sink)
    insert_message(store.db, "orphan", LINE, age=timedelta(hours=2))
    file = insert_message(store.db, "live", LINE)
    insert_row(store.db, "live", sendingZone="nobody")
    store.db["mail.pending"].insert_one({"_id": file, "id": "live", "state": "writing",
                                         "expires": datetime(2000, 1, 1)})
    faults.arm(step, "kill")
    assert relay.start(wait=False).wait() == -9
    relay.kill()
    relay.start()
    wait_for(lambda: len(store.chunks()) == 1 and not store.markers(), "the collector")
    assert [message.id for message in store.messages()] == ["live"] and store.body("live") == LINE


@pytest.mark.parametrize("order", ["exit", "fail"])
def test_a_worker_that_dies_or_fails_at_any_step_duplicates_nothing(relay, sink, store, order):
    faults = prepare(relay, sink)
    relay.start({"queue": {"storeTimeout": "2m"}})
    steps = UPLOAD_AND_DELETE[store.name]
    if order == "exit":  # Each death lengthens the master's back-off, so only the decisive ones.
        steps = [step for step in steps if re.match("rows-|markers-clear|(c|r|d).*flushed", step)]
    for step in steps:
        faults.arm(step, order)
    promised = work(relay, sink, store)
    check(sink, store, promised)
    faults.wait_until_sprung()
    arrived = [(m.parsed["Subject"], to) for m in sink.messages for to in m.recipients]
    assert len(arrived) == len(set(arrived))
