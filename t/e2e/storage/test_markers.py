"""Markers, their heartbeat and the collector."""

import contextlib
import os
import signal
import sqlite3
import time
from datetime import datetime, timedelta

import pytest

from harness import EmbeddedStore, MongoStore, make_message, wait_for
from harness.faults import Faults, wait_until_frozen
from harness.foreign import insert_chunks, insert_message, insert_row, object_id

LINES = (b"x" * 98 + b"\r\n") * 3000  # More than a chunk.
PAUSED = {"zones": {"default": {"disabled": True}}}
OLD = timedelta(hours=2)
on_mongodb = pytest.mark.store("mongodb")


def mark(store, file, queue_id, state, minutes=-1):
    store.db["mail.pending"].insert_one({"_id": file, "id": queue_id, "state": state,
                                         "expires": datetime.utcnow() + timedelta(minutes=minutes)})


def run_collector(relay, store):
    """Returns once a whole pass is over: it ends with a marker that is planted after it began."""
    for _ in range(2):
        file = object_id()
        mark(store, file, "sentinel", "deleting")
        relay.reload() if relay.running else relay.start()
        wait_for(lambda: not store.db["mail.pending"].find_one(file), "the collector")


def test_the_real_beat_keeps_a_stalled_upload_alive(make_relay, folder, shared_mongod, sink):
    """Both stores in one test, as it takes a minute."""
    stores = [EmbeddedStore(folder / "queue"), MongoStore(shared_mongod)]
    relays = [make_relay(store=store).start() for store in stores]
    clients = [relay.begin_message(b"Subject: Slow headers\r\n") for relay in relays]
    first = [wait_for(store.markers, "the marker")[0] for store in stores]
    for marker in first:
        assert marker.state == "writing" and 150 < marker.expires / 1000 - time.time() <= 181
    for store, marker, client in zip(stores, first, clients):
        wait_for(lambda: store.markers()[0] != marker, "the beat", timeout=120)
        assert 55 < (store.markers()[0].expires - marker.expires) / 1000 < 90
        client.write(b"\r\nLate.\r\n.\r\n")
        assert client.reply().queue_id == marker.id
        client.close()
        store.wait_until_empty()
    assert [message.body for message in sink.messages] == [b"Late.\r\n"] * 2


@pytest.mark.faults
def test_a_stalled_upload_outlives_several_leases(relay, sink, store):
    Faults(relay, speed=60)
    with relay.start().begin_message(make_message(LINES)) as client:
        first, = wait_for(store.markers, "the marker")
        wait_for(lambda: time.time() * 1000 > first.expires + 2500, "the first lease to be over")
        client.write(b".\r\n")
        client.reply(250)
    assert sink.wait_for_message().body == LINES
    assert not relay.events("COLLECTED")


def test_a_dead_receivers_chunks_go_at_once(relay, store):
    relay.expect_error("receiver")
    with relay.start().begin_message(make_message(LINES * 40)):
        wait_for(lambda: len(store.chunks()) > 40, "more chunks than one slice")
        os.kill(relay.child("receiver"), signal.SIGKILL)
        store.wait_until_empty()
    assert not relay.events("COLLECTED")


@pytest.mark.faults
@pytest.mark.parametrize("rest", [b"", LINES], ids=["dot", "chunk"])
def test_a_receiver_frozen_past_its_lease_does_not_answer_250(relay, sink, store, rest):
    relay.expect_error("NOQUEUE")
    Faults(relay, speed=90)
    with relay.start().begin_message(make_message(LINES)) as client:
        wait_for(store.chunks, "the first chunk")
        receiver = relay.child("receiver")
        os.kill(receiver, signal.SIGSTOP)
        relay.wait_for_event("COLLECTED", state="writing", removed="message")
        store.wait_until_empty()
        os.kill(receiver, signal.SIGCONT)
        client.write(rest + b".\r\n")
        client.reply(451)
    relay.stop()
    assert store.is_empty() and not sink.sessions


@on_mongodb
@pytest.mark.faults
@pytest.mark.parametrize("step", ["markers-insert", "chunks-insert", "files-insert", "rows-insert"])
def test_a_writer_frozen_within_a_batch_does_not_answer_250(make_relay, sink, store, step):
    frozen = make_relay({"queue": {"instanceId": "frozen", "storeTimeout": "5m"}})
    frozen.expect_error("NOQUEUE")
    faults = Faults(frozen)
    frozen.start()
    faults.arm(step, "stop")
    with frozen.begin_message(make_message() + b".\r\n") as client:
        writer = frozen.child("store/writer")
        wait_until_frozen(writer)
        store.db["mail.pending"].update_many({}, {"$set": {"expires": datetime(2000, 1, 1)}})
        make_relay().start().wait_for_event("COLLECTED", state="writing")
        wait_for(lambda: not store.markers(), "the other node to finish")
        os.kill(writer, signal.SIGCONT)
        client.reply(451)
    store.wait_until_empty()
    assert not sink.sessions


@pytest.mark.faults
def test_a_marker_that_cannot_be_cleared_does_not_fail_the_message(make_relay, make_mongod):
    mongo = MongoStore(make_mongod(failpoints=True))
    relay = make_relay(PAUSED, store=mongo)
    relay.expect_error("QUEUE_STORE_FAILED")
    Faults(relay, speed=30)
    relay.start()
    mongo.mongod.failpoint("failCommand", {"times": 1}, failCommands=["delete"],
                           closeConnection=True)
    queue_id = relay.send(make_message("Stands.\r\n"))
    relay.wait_for_event("COLLECTED", id=queue_id, removed="marker")
    assert mongo.body(queue_id) == b"Stands.\r\n" and len(mongo.deliveries()) == 1
    assert not mongo.markers()


@on_mongodb
@pytest.mark.parametrize("collectors", [1, 2])
def test_the_collectors_rules(make_relay, store, collectors):
    db = store.db
    for n in range(40):  # More than one batch.
        mark(store, insert_message(db, f"deleting{n}", b"x" * 40, chunk_size=1), f"deleting{n}",
             "deleting")
    for state in ("deleting", "writing"):
        file = object_id()
        insert_chunks(db, file, b"no file", 2)
        mark(store, file, f"chunks-{state}", state)
        mark(store, insert_message(db, f"named-{state}", b"kept"), f"named-{state}", state)
        insert_row(db, f"named-{state}")
        mark(store, insert_message(db, f"live-{state}", b"kept"), f"live-{state}", state, minutes=2)
    mark(store, insert_message(db, "never-queued", b"gone"), "never-queued", "writing")
    mark(store, object_id(), "bare", "writing")

    relays = [make_relay(PAUSED | {"queue": {"instanceId": str(n)}}) for n in range(collectors)]
    for relay in relays:
        relay.start(wait=False)
    wait_for(lambda: [m.id for m in store.markers()] == ["live-deleting", "live-writing"],
             "only the live markers to be left")
    kept = ["live-deleting", "live-writing", "named-deleting", "named-writing"]
    assert [message.id for message in store.messages()] == kept
    assert [chunk.id for chunk in store.chunks()] == kept
    assert len(store.deliveries()) == 2
    wait_for(lambda: sum(len(relay.events("COLLECTED")) for relay in relays) == 46,
             "each marker to be taken exactly once")


@on_mongodb
def test_the_age_pass_takes_only_old_orphans(relay, store):
    db = store.db
    insert_message(db, "orphan", b"gone", age=OLD)
    insert_chunks(db, object_id(OLD), b"gone", 2, age=OLD)
    insert_message(db, "young", b"kept")
    insert_message(db, "named", b"kept", age=OLD)
    insert_row(db, "named")
    insert_message(db, "just-finished", b"kept", age=OLD, uploadDate=datetime.utcnow())
    slow, foreign = object_id(OLD), object_id(OLD)
    insert_chunks(db, slow, b"kept", age=OLD)
    mark(store, slow, "slow", "writing", minutes=2)
    insert_chunks(db, foreign, b"kept")
    relay.configure(PAUSED)
    run_collector(relay, store)
    assert [message.id for message in store.messages()] == ["just-finished", "named", "young"]
    assert {chunk.id for chunk in store.chunks()} == {
        "just-finished", "named", "young", "slow", str(foreign)}
    assert [(marker.id, marker.state) for marker in store.markers()] == [("slow", "writing")]


@on_mongodb
def test_disable_gc_leaves_everything(relay, store):
    insert_message(store.db, "orphan", b"x", age=OLD)
    mark(store, insert_message(store.db, "marked", b"x"), "marked", "deleting")
    insert_message(store.db, "expired", b"x")
    insert_row(store.db, "expired", sendingZone="nobody", queued=datetime(2000, 1, 1))
    relay.start({"queue": {"disableGC": True}})
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.stop()
    assert len(store.messages()) == 3 and len(store.markers()) == len(store.deliveries()) == 1
    relay.start({"queue": {"disableGC": False}})
    wait_for(lambda: len(relay.events("COLLECTED")) == 2, "the collector")
    relay.wait_for_event("REJECTED", id="expired")
    store.wait_until_empty()


@on_mongodb
@pytest.mark.faults
def test_two_nodes_remove_the_last_two_rows_and_the_second_crashes(make_relay, make_sink, store):
    insert_message(store.db, "f1", b"x\r\n")
    sinks = {name: make_sink() for name in ("one", "two")}
    holds = {name: sink.hold("DOT") for name, sink in sinks.items()}
    one, two = (make_relay({"queue": {"instanceId": name}}, sink=sinks[name]) for name in sinks)
    faults = Faults(two)
    for seq, name, relay in [("001", "one", one), ("002", "two", two)]:
        insert_row(store.db, "f1", seq=seq, assigned=name)
        relay.start()
        wait_for(lambda: holds[name].sessions, "the delivery to be in flight")

    faults.arm("markers-insert", "stop")
    holds["two"].release()
    writer = two.child("store/writer")
    wait_until_frozen(writer)
    holds["one"].release()
    one.wait_for_event("ACCEPTED")
    one.stop()
    faults.arm("rows-delete", "kill")
    os.kill(writer, signal.SIGCONT)
    two.wait()

    assert not store.deliveries() and store.messages()
    assert [(marker.id, marker.state) for marker in store.markers()] == [("f1", "deleting")]


@on_mongodb
@pytest.mark.needs("faketime")
@pytest.mark.parametrize("skew", ["+2h", "-2h"])
def test_a_node_with_a_wrong_clock_costs_no_mail(make_relay, sink, store, skew):
    skewed = make_relay({"queue": {"instanceId": "skewed"}}, env={
        "LD_PRELOAD": "/usr/$LIB/faketime/libfaketime.so.1", "FAKETIME": skew,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1", "ASAN_OPTIONS": "verify_asan_link_order=0"})
    relays = [relay.start({"queue": {"maxQueueTime": "1h"}}) for relay in (skewed, make_relay())]
    sink.on("RCPT", "451 4.3.0 Later", match="waits@")
    for relay in relays:
        relay.send(to="waits@example.test")
    wait_for(lambda: all(row.defer_count for row in store.deliveries()), "both deferrals")
    assert abs(datetime.fromisoformat(skewed.lines()[0].raw[:19]) - datetime.utcnow()) > OLD / 2
    clients = [relay.begin_message(make_message(LINES)) for relay in relays]
    wait_for(lambda: len(store.chunks()) == 4, "both uploads")
    for relay in relays:
        run_collector(relay, store)
    for client in clients:
        client.write(b".\r\n")
        client.reply(250)
        client.close()
    assert [message.body for message in sink.wait_for_messages(2)] == [LINES] * 2
    assert not any(relay.events("REJECTED") for relay in relays)


@pytest.mark.store("embedded")
def test_the_embedded_age_pass_takes_only_old_messages_without_rows(relay, store):
    relay.start(PAUSED)
    old, young, named = (relay.send(make_message(LINES)) for _ in range(3))
    relay.stop()
    with contextlib.closing(sqlite3.connect(store.file)) as database, database:
        database.execute("DELETE FROM deliveries WHERE id != ?", [named])
        database.execute("UPDATE messages SET created = 1 WHERE id != ?", [young])
    relay.start().wait_for_event("COLLECTED", id=old)
    relay.stop()
    assert [message.id for message in store.messages()] == [young, named]
    assert {chunk.id for chunk in store.chunks()} == {young, named}
