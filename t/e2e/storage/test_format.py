"""Versions of the embedded store's format."""

import contextlib
import os
import sqlite3
import time

import pytest

from harness import make_message
from queue_support import FIRST, SECOND, warming

pytestmark = pytest.mark.store("embedded")

PAUSED = {"zones": {"default": {"disabled": True}}}
DAY_MS = 86_400_000

VERSION_1 = """
CREATE TABLE messages (id TEXT NOT NULL UNIQUE, created INTEGER NOT NULL,
  length INTEGER NOT NULL, envelope BLOB NOT NULL, body BLOB NOT NULL);
CREATE TABLE pending (id TEXT PRIMARY KEY, state TEXT NOT NULL, expires INTEGER NOT NULL)
  WITHOUT ROWID;
CREATE TABLE deliveries (id TEXT NOT NULL, seq TEXT NOT NULL, zone TEXT NOT NULL,
  domain TEXT NOT NULL, recipient TEXT NOT NULL, session TEXT NOT NULL, due INTEGER NOT NULL,
  created INTEGER NOT NULL, locked INTEGER NOT NULL, defer_count INTEGER NOT NULL,
  first_deferred INTEGER NOT NULL, last_deferred INTEGER NOT NULL, fields BLOB,
  flow TEXT NOT NULL, response TEXT, PRIMARY KEY (id, seq)) WITHOUT ROWID;
CREATE TABLE traces (id TEXT NOT NULL, seq TEXT NOT NULL, trace BLOB NOT NULL, UNIQUE (id, seq));
CREATE TABLE counts (name TEXT PRIMARY KEY, time INTEGER NOT NULL, number INTEGER NOT NULL)
  WITHOUT ROWID;
CREATE INDEX pending_by_expiry ON pending (expires);
CREATE INDEX claimed ON deliveries (locked) WHERE locked = 1;
CREATE INDEX waiting_by_domain ON deliveries (zone, domain, flow, due) WHERE locked = 0;
CREATE INDEX waiting_by_time ON deliveries (zone, due, domain, flow) WHERE locked = 0;
CREATE INDEX waiting_by_age ON deliveries (created) WHERE locked = 0;
PRAGMA application_id = 1734637428; PRAGMA user_version = 1;
"""


def edit(file, script):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.executescript(script)


def schema(store):
    return sorted((name, "".join((sql or "").split()))
                  for name, sql in store.query("SELECT name, sql FROM sqlite_master"))


def rewrite_as_version_1(store):
    old = store.path / "old.db"
    edit(old, f"{VERSION_1} ATTACH '{store.file}' AS new;" + "".join(
        f"INSERT INTO {table} SELECT * FROM new.{table};"
        for table in ("messages", "pending", "deliveries", "traces")))
    owner = store.file.stat()
    for file in store.path.glob("queue.db*"):
        file.unlink()
    old.rename(store.file)
    os.chown(store.file, owner.st_uid, owner.st_gid)


def test_version_1_keeps_its_mail_and_warm_up_counts(
        relay, sink, store, far_from_midnight):
    relay.configure({"pools": {"two": [{"address": FIRST}, warming(days_ago=2)]},
                     "zones": {"default": {"pool": "two"}}})
    relay.start(PAUSED)
    bodies = [b"Short\r\n", (b"x" * 998 + b"\r\n") * 300]
    relay.send(make_message(bodies[0]), to=[f"{n}@example.test" for n in range(80)])
    relay.send(make_message(bodies[1]))
    relay.stop()
    todays = schema(store)
    rewrite_as_version_1(store)
    today = int(time.time() * 1000) // DAY_MS * DAY_MS
    edit(store.file, f"INSERT INTO counts VALUES ('{SECOND} 127.0.0.1', {today}, 5)")

    relay.start({"zones": {"default": {"disabled": False}}})
    relay.wait_for_events("ACCEPTED", 81)
    assert {message.body for message in sink.messages} == set(bodies)
    assert len(relay.events("ACCEPTED", ip=SECOND)) == 8 - 5
    assert store.query("PRAGMA user_version") == [(2,)] and schema(store) == todays


def test_a_conversion_that_fails_changes_nothing(relay, store):
    relay.start(PAUSED).send()
    relay.stop()
    rewrite_as_version_1(store)
    edit(store.file, "ALTER TABLE counts RENAME number TO damaged")
    before = schema(store)
    result = relay.run()
    assert result.returncode != 0 and "no such column: number" in result.stderr
    assert store.query("PRAGMA user_version") == [(1,)] and schema(store) == before
    assert len(store.deliveries()) == 1


def test_version_1_may_have_the_later_tables_already(relay, store):
    relay.start().api.put("/pauses/zone/default").ok()
    relay.stop()
    edit(store.file, "PRAGMA user_version = 1")
    assert relay.start().api.get("/pauses").ok()["pauses"]
    assert store.query("PRAGMA user_version") == [(2,)]


def test_a_newer_format_is_refused(relay, store):
    relay.start(PAUSED).send()
    relay.stop()
    edit(store.file, "PRAGMA user_version = 3")
    result = relay.run()
    assert result.returncode != 0
    assert "format version 3" in result.stderr and "up to version 2" in result.stderr
    assert len(store.deliveries()) == 1
