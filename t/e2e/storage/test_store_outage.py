"""The store is down, slow or full, or does not say whether a write happened."""

import contextlib
import os
import signal
import smtplib
import time
from datetime import datetime

import pytest

from harness import EmbeddedStore, MongoStore, foreign, make_message, wait_for
from harness.faults import Faults, disk_full, small_disk, wait_until_frozen
from harness.procfs import frozen, status

QUICK = {"queue": {"storeTimeout": "1s", "deferTimes": [100] * 50}}
OUTAGE = ("QUEUE_STORE_FAILED", "NOQUEUE")
LINES = (b"x" * 98 + b"\r\n") * 3000  # More than a chunk.


def refusal(relay, message=None):
    with pytest.raises(smtplib.SMTPDataError) as refused:
        relay.send(message)
    return refused.value.smtp_code


def send_once_recovered(relay):
    def attempt():
        try:
            return relay.send(make_message(subject="Afterwards"))
        except smtplib.SMTPDataError as error:
            assert error.smtp_code in (451, 452)
            return None

    return wait_for(attempt, "mail to be accepted again")


def subjects(sink):
    return [message.parsed["Subject"] for message in sink.accepted]


@pytest.fixture
def mongo(make_mongod):
    return MongoStore(make_mongod(failpoints=True))


def test_a_slow_store_gives_4xx_and_the_upload_is_withdrawn(relay, sink, store):
    relay.expect_error(*OUTAGE)
    relay.start(QUICK)
    writer = relay.child("store/writer")
    os.kill(writer, signal.SIGSTOP)
    assert refusal(relay) == 451
    assert refusal(relay, make_message(LINES * 10)) == 451
    os.kill(writer, signal.SIGCONT)
    send_once_recovered(relay)
    store.wait_until_empty()
    assert subjects(sink) == ["Afterwards"]


def test_mongod_away_at_start_and_again_later(make_relay, mongo, sink):
    mongo.mongod.kill()
    relay = make_relay(QUICK, store=mongo)
    relay.expect_error(*OUTAGE)
    relay.start()
    assert refusal(relay) == 451
    mongo.mongod.start()
    hold = sink.hold("DOT", times=1)
    send_once_recovered(relay)

    wait_for(lambda: hold.sessions, "the delivery to be in flight")
    mongo.mongod.kill()
    hold.release()
    assert refusal(relay) == 451
    mongo.mongod.start()
    mongo.wait_until_empty()
    assert subjects(sink) == ["Afterwards"], "the outcome was not kept for the store's return"


def test_mongod_restarts_between_two_chunks(make_relay, mongo, sink):
    relay = make_relay({"queue": {"storeTimeout": "2m"}}, store=mongo)
    relay.expect_error(*OUTAGE)
    with relay.start().begin_message(make_message(LINES)) as client:
        wait_for(mongo.chunks, "the first chunk")
        client.write(LINES * 3)
        mongo.mongod.restart()
        client.write(LINES + b".\r\n")
        client.reply(250)
    assert sink.wait_for_message().body == LINES * 5
    mongo.wait_until_empty()


def test_no_250_for_a_body_that_lost_a_chunk(relay, sink, store):
    relay.expect_error("NOQUEUE")
    with relay.start().begin_message(make_message(LINES)) as client:
        chunk, = wait_for(lambda: [c for c in store.chunks() if c.size == 261120], "a chunk")
        if store.name == "mongodb":
            store.db["mail.chunks"].delete_many({})
        else:
            os.truncate(store.path / "bodies" / chunk.id, 100)
        client.write(LINES + b".\r\n")
        client.reply(451)
    store.wait_until_empty()
    assert not sink.sessions


def test_mongod_restarts_while_a_body_is_being_fetched(make_relay, mongo, sink):
    relay = make_relay(QUICK, store=mongo)
    relay.expect_error(*OUTAGE)
    hold = sink.hold("BODY", times=1)
    relay.start({"queue": {"storeTimeout": "15s"}}).send(make_message(LINES * 80))
    relay.reload(QUICK)
    wait_for(lambda: hold.sessions, "the body to be on its way")
    mongo.mongod.kill()
    hold.release()
    relay.wait_for_event("SENDER_SHORTAGE")
    assert not relay.events("DEFERRED"), "the outage cost an attempt"
    assert not sink.messages, "a short body got its final dot"
    mongo.mongod.start()
    assert sink.wait_for_message().body == LINES * 80
    mongo.wait_until_empty()


def test_a_write_with_an_unknown_result_is_repeated_without_duplicates(make_relay, mongo, sink):
    relay = make_relay({"zones": {"default": {"disabled": True}}}, store=mongo)
    relay.expect_error("QUEUE_STORE_FAILED")
    relay.start()
    for collection in ("mail.pending", "mail.chunks", "mail.files", "zone-queue"):
        failures = len(relay.events("QUEUE_STORE_FAILED"))
        # The server carries the insert out, and then reports trouble.
        mongo.mongod.failpoint("failCommand", {"times": 1}, failCommands=["insert"],
                               namespace=f"{mongo.db.name}.{collection}",
                               writeConcernError={"code": 91, "errmsg": "shutting down"})
        queue_id = relay.send(to=["a@example.test", "b@example.test"])
        assert len(relay.events("QUEUE_STORE_FAILED")) == failures + 1
        assert [row.seq for row in mongo.deliveries() if row.id == queue_id] == ["001", "002"]
    assert len(mongo.messages()) == len(mongo.chunks()) == 4 and not mongo.markers()


def test_a_stop_leaves_a_delete_that_the_store_refuses_to_its_marker(make_relay, mongo):
    mongo.db["mail.pending"].insert_one({"_id": foreign.object_id(), "id": "dead",
                                         "state": "writing", "expires": datetime(2000, 1, 1)})
    mongo.mongod.failpoint("failCommand", "alwaysOn", failCommands=["delete"],
                           namespace=f"{mongo.db.name}.mail.chunks", closeConnection=True)
    relay = make_relay(store=mongo)
    relay.expect_error("QUEUE_STORE_FAILED")
    relay.start().wait_for_event("QUEUE_STORE_FAILED")
    relay.stop()
    mongo.mongod.failpoint("failCommand", "off")
    assert len(relay.events("COLLECTED")) == len(mongo.markers()) == 1


def test_a_dropped_connection_at_any_insert_duplicates_nothing(make_relay, mongo, sink):
    relay = make_relay(store=mongo)
    relay.expect_error("QUEUE_STORE_FAILED")
    relay.start()
    for skipped in range(4):
        mongo.mongod.failpoint("failCommand", {"skip": skipped}, failCommands=["insert"],
                               closeConnection=True, appName="godwit")
        with relay.begin_message(make_message(LINES)) as client:
            client.write(b".\r\n")
            relay.wait_for_events("QUEUE_STORE_FAILED", skipped + 1)
            mongo.mongod.failpoint("failCommand", "off")
            client.reply(250)
        mongo.wait_until_empty()
    assert [message.body for message in sink.messages] == [LINES] * 4


@pytest.mark.faults
def test_a_repeated_deferral_does_not_undo_the_next_claim(relay, sink, store):
    relay.expect_error("QUEUE_STORE_FAILED")
    faults = Faults(relay)
    hold = sink.hold("DOT")
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    relay.start({"queue": {"deferTimes": [1]}})
    step = {"embedded": "defer-flushed", "mongodb": "rows-update"}[store.name]
    faults.arm(step, "stop")
    faults.arm(step, "fail")
    relay.send()
    writer = relay.child("store/writer")
    wait_until_frozen(writer)
    # The reader finds the row due meanwhile, so a claim waits behind the unsettled deferral.
    frozen_at = time.monotonic()
    wait_for(lambda: time.monotonic() - frozen_at > 1.5, "a poll to pass")
    os.kill(writer, signal.SIGCONT)
    hold.wait_until_reached()
    assert [row.locked for row in store.deliveries()] == [True]
    hold.release()
    store.wait_until_empty()
    assert len(sink.messages) == 1


@pytest.mark.store("mongodb")
def test_a_dropped_collection_gets_its_indexes_back(relay, sink, store):
    relay.expect_error("QUEUE_STORE_FAILED")
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    relay.start({"queue": {"deferTimes": [1]}})
    store.db["zone-queue"].drop()
    relay.wait_for_event("ACCEPTED", id=relay.send(), attempt=2)


@pytest.mark.store("mongodb")
def test_a_row_that_cannot_be_updated_holds_up_no_other(relay, sink, store):
    store.db.create_collection("zone-queue", validator={"_deferred": {"$exists": False}})
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    relay.start().send()
    relay.wait_for_line("refused to update a row", level="warn")
    relay.wait_for_event("ACCEPTED", id=relay.send())


@pytest.mark.store("mongodb")
def test_a_partly_inserted_recipient_list_is_withdrawn(relay, sink, store):
    relay.expect_error(*OUTAGE)
    store.db.create_collection("zone-queue", validator={"recipient": {"$ne": "b@example.test"}})
    relay.start(QUICK)
    with pytest.raises(smtplib.SMTPDataError, match="451"):
        relay.send(to=["a@example.test", "b@example.test", "c@example.test"])
    send_once_recovered(relay)
    store.wait_until_empty()
    assert subjects(sink) == ["Afterwards"]


@pytest.mark.root
@pytest.mark.parametrize("reserve", ["8MB", 0])
def test_a_full_disk_gives_4xx_and_mends_itself(make_relay, folder, sink, reserve):
    with small_disk(folder / "disk", "64m") as disk:
        store = EmbeddedStore(disk / "queue")
        relay = make_relay(QUICK, store=store)
        relay.expect_error(*OUTAGE)
        hold = sink.hold("DOT", times=1)
        relay.start({"queue": {"minFree": reserve}}).send(make_message(subject="Before"))
        with disk_full(disk):
            assert refusal(relay, make_message(LINES)) == 452
            assert relay.api.get("/ready").status == 503
            wait_for(lambda: hold.sessions, "the delivery to be in flight")
            hold.release()
            relay.wait_for_event("ACCEPTED")
        send_once_recovered(relay)
        relay.api.get("/ready").ok()
        store.wait_until_empty()
        relay.stop()
        assert subjects(sink) == ["Before", "Afterwards"]


@pytest.mark.root
def test_clients_are_answered_while_a_crash_leaves_no_room_to_open_the_store(make_relay, folder,
                                                                             sink):
    with small_disk(folder / "disk", "100m") as disk, contextlib.ExitStack() as full:
        relay = make_relay(QUICK, store=EmbeddedStore(disk / "queue"))
        relay.expect_error(*OUTAGE, "QUEUE_CONNECTION_CLOSED", "died", "cannot run")
        with disk_full(disk):
            first_start = relay.run()
        assert first_start.returncode == 3 and "cannot open the queue" in first_start.stderr

        relay.start()
        since = len(relay.lines())
        with frozen(relay.pid):
            # The writer closes the store last, and so gives up the room that its log had.
            reader, writer, queue = map(relay.child, ("store/reader", "store/writer", "queue"))
            for victim, last_to_go in (reader, reader), (queue, writer):
                os.kill(victim, signal.SIGKILL)
                wait_for(lambda: status(last_to_go)["State"][0] == "Z", "the worker to exit")
            full.enter_context(disk_full(disk))
        relay.wait_for_line("cannot open the queue.*No space left", since=since)
        assert refusal(relay, make_message()) == 451
        assert relay.api.get("/ready").status == 503
        full.close()
        send_once_recovered(relay)
        assert sink.wait_for_message().parsed["Subject"] == "Afterwards"


@pytest.mark.root
def test_a_disk_filled_by_the_queue_itself_drains_even_by_bouncing(make_relay, folder, sink):
    sink.on("RCPT", "550 5.1.1 Unknown", match="recipient@")
    with small_disk(folder / "disk", "100m") as disk:
        store = EmbeddedStore(disk / "queue")
        relay = make_relay({"zones": {"default": {"disabled": True}}}, store=store)
        relay.expect_error("NOQUEUE")
        relay.start()
        accepted = 0
        for body in (LINES * 3, LINES[:50000], b""):
            with pytest.raises(smtplib.SMTPDataError, match="452"):
                for _ in range(1000):
                    relay.send(make_message(body))
                    accepted += 1
        relay.reload({"zones": {"default": {"disabled": False}}})
        store.wait_until_empty()
        assert len(sink.accepted) == accepted > 0
        send_once_recovered(relay)
        relay.stop()
