"""A clock that steps back delays no mail, and hides none from the operator."""

import contextlib
import sqlite3
import time
from datetime import timedelta

import pytest

from harness import wait_for
from harness.relay import SENDER
from queue_support import fake_clock

DAY_MS = 86_400_000


def queue_waiting_mail(relay, sink, store):
    """Returns the ids of an untried message and a deferred one, and of a scheduled one."""
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    deferred = relay.send()
    relay.wait_for_event("DEFERRED")
    relay.api.put("/pauses/zone/default").ok()
    envelope = {"to": "later@example.test", "deferDelivery": int(time.time() * 1000) + 3 * DAY_MS}
    scheduled = relay.api.post("/send", {"from": SENDER, "envelope": envelope}).ok()["id"]
    untried = relay.send()
    wait_for(lambda: not any(row.locked for row in store.deliveries()), "the release")
    return [untried, deferred], scheduled


def date_a_day_ahead(store):
    """Makes the rows look as if a clock that was a day ahead had written them."""
    if store.name == "embedded":
        with contextlib.closing(sqlite3.connect(store.file, 10)) as database, database:
            database.execute("UPDATE deliveries SET due = due + ?1, created = created + ?1,"
                             " last_deferred = last_deferred + iif(last_deferred, ?1, 0)", [DAY_MS])
        return
    rows = store.db["zone-queue"]
    for row in list(rows.find()):
        change = {"$set": {key: row[key] + timedelta(days=1) for key in ("queued", "created")}}
        if "_deferred" in row:
            change["$inc"] = {"_deferred.last": DAY_MS}
        rows.update_one({"_id": row["_id"]}, change)


def check_that_only_scheduled_mail_waits(relay, store, ids, scheduled):
    relay.api.delete("/pauses/zone/default").ok()
    for queue_id in ids:
        relay.wait_for_event("ACCEPTED", id=queue_id)
    wait_for(lambda: [row.id for row in store.deliveries()] == [scheduled], "one row to be left")


def test_a_step_before_the_start(relay, sink, store):
    ids, scheduled = queue_waiting_mail(relay.start(), sink, store)
    relay.stop()
    date_a_day_ahead(store)
    check_that_only_scheduled_mail_waits(relay.start(), store, ids, scheduled)


def test_actions_find_mail_from_the_future(relay, sink, store):
    ids, scheduled = queue_waiting_mail(relay.start(), sink, store)
    date_a_day_ahead(store)
    for action, changed in ("hold", 3), ("release", 3), ("retry", 1):
        progress = relay.api.post(f"/queue/actions/{action}", {"all": True}).ok()
        assert (progress["matched"], progress["changed"]) == (3, changed)
    check_that_only_scheduled_mail_waits(relay, store, ids, scheduled)


@pytest.mark.store("embedded")  # MongoDB has a clock of its own.
@pytest.mark.needs("faketime")
def test_a_step_while_it_runs(relay, sink, store):
    step = fake_clock(relay, "+1d")
    ids, scheduled = queue_waiting_mail(relay.start(), sink, store)
    step("+0d")
    relay.wait_for_line("the clock has stepped back by 86[34]", level="warn")
    check_that_only_scheduled_mail_waits(relay, store, ids, scheduled)


@pytest.mark.needs("faketime")
def test_mail_that_comes_just_after_a_step_leaves_at_once(relay, store):
    step = fake_clock(relay, "+0d")
    relay.start()
    for offset in "+1d", "+2d", "+0d", "+3d":
        step(offset)
        relay.wait_for_event("ACCEPTED", id=relay.send())
        store.wait_until_empty()
