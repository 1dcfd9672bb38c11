"""Suppressions that an earlier version or another program stored as they were pasted."""

import contextlib
import datetime
import sqlite3

ENTRIES = [("<a@example.test>", ""), ("mailto:b@example.test", ""), ("C@Example.Test ", ""),
           ("", "gone.test."), ("", "*.example.test")]


def insert(store):
    if store.name == "mongodb":
        store.db["suppressionlist"].insert_many(
            {"created": datetime.datetime.now(),
             "address" if address else "domain": address + domain}
            for address, domain in ENTRIES)
        return
    with contextlib.closing(sqlite3.connect(store.file)) as database, database:
        database.executemany("INSERT INTO suppressions VALUES (?, 1, ?, ?)",
                             [(b"%12d" % n, *entry) for n, entry in enumerate(ENTRIES)])


def test_they_match_mail_that_was_queued_before_the_start(relay, sink, store):
    relay.start({"zones": {"default": {"disabled": True}}})
    relay.send(to=[*(f"{name}@example.test" for name in ("a", "b", "c", "kept")), "d@gone.test"])
    relay.stop()
    insert(store)
    relay.start({"zones": {"default": {"disabled": False}}})
    store.wait_until_empty()
    assert [message.recipients for message in sink.messages] == [["kept@example.test"]]
    listed = relay.api.get("/suppressionlist").ok()["suppressed"]
    assert sorted(entry.get("address") or entry["domain"] for entry in listed) == [
        "*.example.test", "a@example.test", "b@example.test", "c@example.test", "gone.test"]
