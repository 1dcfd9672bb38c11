"""MongoDB is shared with ZoneMTA and with programs that write into its queue."""

from datetime import datetime, timedelta

import pytest
from bson import Int64, ObjectId

from harness import wait_for
from harness.foreign import insert_message, insert_row

pytestmark = pytest.mark.store("mongodb")


def test_indexes_have_zonemtas_names(relay, store):
    relay.start()
    assert set(store.db["zone-queue"].index_information()) >= {
        "findall", "search_next", "find_all_queued", "delivery", "message_locking"}
    assert set(store.db["mail.files"].index_information()) >= {
        "mailupload", "mailfile", "filename_1_uploadDate_1"}
    assert store.db["mail.chunks"].index_information()["files_id_1_n_1"]["unique"]
    assert store.db["mail.pending"].index_information()["expires_1"]["key"] == [("expires", 1)]


def test_an_index_under_another_name_is_accepted(relay, sink, store):
    store.db["zone-queue"].create_index("created", name="operators_own")
    relay.start()
    relay.wait_for_event("ACCEPTED", id=relay.send())


def test_a_waiting_row_is_as_zonemta_writes_it(relay, store):
    relay.start({"zones": {"default": {"disabled": True}}})
    queue_id = relay.send(to="Bob@Example.test")
    row = wait_for(lambda: store.db["zone-queue"].find_one({"locked": False}), "the release")
    assert [(key, type(value)) for key, value in row.items()] == [
        ("_id", ObjectId), ("id", str), ("seq", str), ("domain", str), ("sendingZone", str),
        ("recipient", str), ("locked", bool), ("lockTime", int), ("assigned", str),
        ("queued", datetime), ("created", datetime), ("sessionId", str)]
    assert [row[key] for key in ("id", "seq", "domain", "recipient", "lockTime", "assigned")] == [
        queue_id, "001", "example.test", "Bob@example.test", 0, "no"]


def test_a_deferred_row_is_as_zonemta_writes_it(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({"queue": {"instanceId": "node-1"}})
    relay.send()
    row = wait_for(lambda: store.db["zone-queue"].find_one({"locked": False}), "the deferral")
    assert row["assigned"] == "node-1" and isinstance(row["lockTime"], float)
    assert {key: type(value) for key, value in row["_deferred"].items()} == {
        "count": int, "first": float, "last": float, "next": float, "response": str, "log": list}
    assert "451 4.3.0 Later" in [entry["message"] for entry in row["_deferred"]["log"]]


@pytest.mark.parametrize("age", [timedelta(0), timedelta(days=2)])
def test_the_least_that_a_foreign_writer_stores_is_delivered(relay, sink, store, age):
    relay.start()
    insert_message(store.db, "f1", b"Foreign.\r\n" * 30, chunk_size=100,
                   headers=["Subject: caf\u00c3\u00a9"])
    insert_row(store.db, "f1", queued=datetime.utcnow() - age, _deferred=None)
    message = sink.wait_for_message()
    assert message.body == b"Foreign.\r\n" * 30
    assert "Subject: café\r\n".encode() in message.header
    store.wait_until_empty()


def test_numbers_of_any_type_and_a_rows_own_schedule_are_read(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    insert_message(store.db, "f1", b"x\r\n", length=Int64(3), data={"skipBounce": True})
    insert_row(store.db, "f1", _deferred={"count": 1.0, "first": Int64(5), "last": 5},
               deferTimes=[1, Int64(20)])
    relay.start()
    relay.wait_for_event("DEFERRED", attempt=2)
    relay.wait_for_event("REJECTED", attempt=3)
    relay.wait_for_event("SKIPBOUNCE", type="failure")
    store.wait_until_empty()


def test_only_our_own_rows_are_taken(relay, sink, store):
    insert_message(store.db, "f1", b"x\r\n")
    for seq, assigned, locked in [("001", "other", False), ("002", "other", True),
                                  ("003", "default", True)]:
        insert_row(store.db, "f1", seq=seq, recipient=f"{seq}@example.test", assigned=assigned,
                   locked=locked)
    relay.start()
    wait_for(lambda: len(store.deliveries()) == 2, "our own stale claim to be delivered")
    relay.stop()
    assert [message.recipients for message in sink.messages] == [["003@example.test"]]
    assert [(row.seq, row.locked) for row in store.deliveries()] == [("001", False), ("002", True)]
    assert store.body("f1") == b"x\r\n"


def test_two_instances_never_deliver_one_row_twice(make_relay, sink, store):
    insert_message(store.db, "f1", b"x\r\n")
    insert_row(store.db, "f1", seq="fff", sendingZone="nobody")  # Keeps the message meanwhile.
    zones = {"default": {"maxRecipients": 1}}
    relays = [make_relay({"queue": {"instanceId": name}, "zones": zones}).start()
              for name in ("one", "two")]
    hold = sink.hold("DOT")
    for n in range(600):
        insert_row(store.db, "f1", seq=f"{n:03x}", recipient=f"{n}@{n % 3}.test",
                   domain=f"{n % 3}.test", queued=datetime.utcnow())
    hold.wait_until_reached(20)  # More than one instance's connections.
    hold.release()
    wait_for(lambda: len(store.deliveries()) == 1, "the rows to go")
    for relay in relays:
        relay.stop()
    assert sorted(m.recipients[0] for m in sink.messages) == sorted(
        f"{n}@{n % 3}.test" for n in range(600))


def test_a_row_without_a_message_is_dropped_after_a_second_look(relay, sink, store):
    relay.expect_error("DELETED")
    insert_row(store.db, "ghost")
    insert_message(store.db, "f1", b"x\r\n")
    insert_row(store.db, "f1")
    relay.start({"queue": {"deferTimes": [50]}})
    relay.wait_for_event("DELETED", id="ghost")
    assert relay.events("DEFERRED", id="ghost")
    store.wait_until_empty()
    assert len(sink.messages) == 1


def test_rows_of_the_wrong_shape_get_an_outcome(relay, sink, store):
    insert_message(store.db, "f1", b"x\r\n")
    insert_row(store.db, "f1", seq="001", sendingZone=["default"])
    insert_row(store.db, "f1", seq="002", domain=None)
    relay.start().wait_for_events("ACCEPTED", 2)
    store.wait_until_empty()


def test_a_claim_reads_one_page_of_a_backlog(relay, sink, store):
    insert_message(store.db, "f1", b"x\r\n")
    insert_row(store.db, "f1")
    rows = store.db["zone-queue"]
    first = rows.find_one(projection={"_id": False})
    rows.insert_many(first | {"seq": f"{n:03x}"} for n in range(2, 5000))
    store.db.command("profile", 2)
    relay.start().wait_for_events("ACCEPTED", 600)
    relay.stop()
    not_the_census = {f"{field}.min": {"$exists": False}
                      for field in ("command", "originatingCommand")}
    work = [entry["keysExamined"] for entry in store.db["system.profile"].find(
        {"ns": rows.full_name, "op": {"$in": ["query", "update"]}} | not_the_census,
        ["keysExamined"])]
    assert work and max(work) < 1100


def test_expiry_reads_no_held_row_and_no_young_one(relay, store):
    insert_message(store.db, "f1", b"x\r\n")
    rows, long_ago = store.db["zone-queue"], datetime(2000, 1, 1)
    for n in range(200):
        insert_row(store.db, "f1", seq=f"h{n}", created=long_ago, queued=datetime(9000, 1, 1))
        insert_row(store.db, "f1", seq=f"y{n}", sendingZone="nobody")
        insert_row(store.db, "f1", seq=f"s{n}", created=long_ago, queued=datetime(3000, 1, 1))
    old = [{"queued": long_ago}, {"_id": ObjectId.from_datetime(long_ago), "queued": "no date"}]
    for n, fields in enumerate(old):
        insert_row(store.db, "f1", seq=f"00{n}", sendingZone="nobody", **fields)
    store.db.command("profile", 2)
    relay.start().wait_for_events("REJECTED", len(old), status="5.4.7")
    relay.stop()
    expiry = {"ns": rows.full_name, "op": "query",
              "command.filter.$and.$and.$and.$or.lockTime": {"$exists": True}}
    work = [max(entry["keysExamined"], entry["docsExamined"])
            for entry in store.db["system.profile"].find(expiry, ["keysExamined", "docsExamined"])]
    assert work and max(work) < 20
    assert rows.count_documents({"id": "f1"}) == 600


def test_a_dead_instances_locked_rows_are_taken_over(relay, sink, store):
    insert_message(store.db, "f1", b"x\r\n")
    for seq, locked_at in [("001", 1), ("002", datetime.now().timestamp() * 1000)]:
        insert_row(store.db, "f1", seq=seq, assigned="other", locked=True, lockTime=locked_at,
                   queued=datetime(2000, 1, 1))
    relay.start().wait_for_event("ACCEPTED", seq="001")
    sink.wait_for_message()
    relay.stop()
    assert [row.seq for row in store.deliveries()] == ["002"]
