"""Bounces, delay warnings and expiry."""

import time

import pytest

from harness import make_message, wait_for
from harness.relay import RECIPIENT, SENDER
from queue_support import report


def test_a_bounce_has_the_real_status_and_leaves_by_its_zone(relay, sink, store):
    sink.on("DOT", "550-5.7.26 Not authenticated\r\n550 5.7.26 See the policy", match=RECIPIENT)
    relay.start()
    queue_id = relay.send(make_message("Secret body.\r\n", subject="Original"),
                          to=[RECIPIENT, "fine@other.test"])
    bounce = sink.wait_for_message(SENDER)
    fields = report(bounce)
    assert (fields["Action"], fields["Status"]) == ("failed", "5.7.26")
    assert fields["Final-Recipient"] == f"rfc822; {RECIPIENT}"
    assert "See the policy" in fields["Diagnostic-Code"]
    assert bounce.parsed["From"] == "Mail Delivery Subsystem <mailer-daemon@relay.test>"
    assert b"Subject: Original" in bounce.body and b"Secret body" not in bounce.body
    notice = relay.wait_for_event("QUEUE_BOUNCE", id=queue_id).fields["notice"]
    relay.wait_for_event("ACCEPTED", id=notice, zone="bounces")
    store.wait_until_empty()


def test_one_delay_warning_and_then_a_bounce_when_retries_run_out(relay, sink, store):
    sink.on("RCPT", "452 4.2.2 Mailbox full", match=RECIPIENT)
    relay.start({"queue": {"deferTimes": [50, 50, 50]},
                 "plugins": {"core/email-bounce": {"delayEmail": {"after": 10}}}})
    queue_id = relay.send()
    relay.wait_for_event("REJECTED", id=queue_id, attempt=4)
    store.wait_until_empty()
    assert [(report(m)["Action"], report(m)["Status"]) for m in sink.messages] == [
        ("delayed", "4.2.2"), ("failed", "4.2.2")]
    assert len(relay.events("DEFERRED", id=queue_id)) == 3


def test_automatic_mail_gets_its_bounce(relay, sink, store):
    sink.on("RCPT", "550 5.1.1 Unknown", match=RECIPIENT)
    headers = [b"Auto-Submitted: auto-generated", b"Auto-Submitted: auto-replied",
               b"X-Auto-Response-Suppress: All", b"Content-Type: multipart/report; boundary=x",
               b"From: MAILER-DAEMON@origin.test", b"\r\n".join([b"Received: by hop"] * 30)]
    relay.start()
    for header in headers:
        relay.send(header + b"\r\n" + make_message())
    assert [report(notice)["Status"] for notice in sink.wait_for_messages(6)] == ["5.1.1"] * 6


@pytest.mark.parametrize("sender", ["", "MAILER-DAEMON@origin.test"])
def test_a_notice_gets_no_bounce(relay, sink, store, sender):
    sink.on("RCPT", "550 5.1.1 Unknown")
    relay.start()
    relay.wait_for_event("SKIPBOUNCE", id=relay.send(sender=sender))
    store.wait_until_empty()
    assert len(relay.events("QUEUED")) == 1


def test_a_bounce_that_bounces_ends_there(relay, sink, store):
    sink.on("RCPT", "550 5.1.1 Unknown")
    relay.start()
    relay.send()
    relay.wait_for_events("REJECTED", 2)
    store.wait_until_empty()
    assert len(relay.events("QUEUED")) == 2


def test_a_loop_and_its_bounce_both_end(make_relay):
    pair = [make_relay({"hostname": name}) for name in ("one.test", "two.test")]
    for relay, other in pair, reversed(pair):
        zone = {"host": "127.0.0.1", "port": other.port}
        relay.start({"zones": {"default": zone, "bounces": zone}})
    pair[0].send()
    wait_for(lambda: any(relay.events("SKIPBOUNCE") for relay in pair), "the bounce to end")
    assert sum(len(relay.events("QUEUE_BOUNCE")) for relay in pair) == 1


def test_bounces_follow_zone_config(relay, sink, store):
    sink.on("RCPT", "550 5.1.1 Unknown", match=RECIPIENT)
    relay.start({"plugins": {"core/email-bounce": {"zoneConfig": {"default": {
        "sendingZone": "default", "mailerDaemon": {"address": "robot@[HOSTNAME]"}}}}}})
    relay.send()
    assert "<robot@relay.test>" in sink.wait_for_message(SENDER).parsed["From"]
    relay.wait_for_event("ACCEPTED", to=SENDER, zone="default")


def test_expired_mail_bounces_even_from_a_zone_that_nobody_runs(relay, sink, store):
    relay.start({"zones": {"default": {"disabled": True}}})
    queue_id = relay.send(to=[f"{n}@example.test" for n in range(130)])
    wait_for(lambda: not any(row.locked for row in store.deliveries()), "the release")
    relay.restart({"queue": {"maxQueueTime": 1}})
    relay.wait_for_events("REJECTED", 130, id=queue_id, status="5.4.7")
    assert report(sink.wait_for_message(SENDER))["Status"] == "5.4.7"
    store.wait_until_empty()
    assert len(relay.events("QUEUE_BOUNCE", id=queue_id)) == 130


def schedule(relay, seconds):
    """Queues a message for that much later. Returns its id and its time."""
    due = int((time.time() + seconds) * 1000)
    fields = {"from": SENDER, "to": RECIPIENT, "envelope": {"deferDelivery": due}}
    return relay.api.post("/send", fields).ok()["id"], due / 1000


def test_scheduled_mail_does_not_expire_before_its_time(relay, store):
    relay.start({"zones": {"default": {"disabled": True}}})
    later, _ = schedule(relay, 3600)
    overdue, due = schedule(relay, 1)
    wait_for(lambda: time.time() > due and not any(row.locked for row in store.deliveries()),
             "its time")
    relay.restart({"queue": {"maxQueueTime": 1}})
    relay.wait_for_event("QUEUE_BOUNCE", id=overdue)
    assert not relay.events("REJECTED", id=later)
    assert later in [row.id for row in store.deliveries()]


@pytest.mark.store("mongodb")
def test_the_wait_for_a_scheduled_time_is_no_delay(relay, sink, store):
    sink.on("RCPT", "451 4.7.1 Greylisted", match=RECIPIENT)
    queue_id, _ = schedule(relay.start(), 3600)
    wait_for(lambda: not any(row.locked for row in store.deliveries()), "the release")
    yesterday = (time.time() - 86400) * 1000
    store.db["zone-queue"].update_one(
        {"id": queue_id}, {"$set": {"_deferred.first": yesterday, "_deferred.last": yesterday}})
    relay.api.post("/queue/actions/retry", {"id": queue_id}).ok()
    wait_for(lambda: any(row.defer_count for row in store.deliveries()), "the deferral")
    relay.stop()
    assert not relay.events("QUEUE_BOUNCE")


@pytest.mark.store("mongodb")
def test_a_row_stays_until_its_bounce_is_stored(relay, sink, store):
    relay.expect_error("QUEUE_STORE_FAILED", "NOQUEUE", "BOUNCE_SEND_FAILED")
    store.db.create_collection("zone-queue", validator={"sendingZone": {"$ne": "bounces"}})
    hold = sink.hold("RCPT")
    queue_id = relay.start().send()
    relay.reload({"queue": {"storeTimeout": "1s"}})
    hold.release("550 5.1.1 Unknown")
    sink.on("RCPT", "550 5.1.1 Unknown")
    relay.wait_for_event("BOUNCE_SEND_FAILED", id=queue_id)
    row, = wait_for(lambda: [r for r in store.deliveries() if r.defer_count], "the deferral")
    assert row.id == queue_id and store.body(queue_id)
