"""What other programs and operators do to a MongoDB queue: odd documents, indexes and URIs."""

import smtplib
import time
from datetime import datetime

import pytest
from bson import Decimal128

from harness.foreign import insert_message, insert_row
from harness.store_tools import fsck

pytestmark = pytest.mark.store("mongodb")

BODY = b"Foreign.\r\n"
MISSING = object()


def edit(collection, where, field, value):
    collection.update_one(where, {"$unset": {field: 1}} if value is MISSING
                          else {"$set": {field: value}})


def insert(store, name, collection, field, value, **data):
    insert_message(store.db, name, BODY, data={"from": f"{name}@origin.test", **data})
    insert_row(store.db, name, recipient=f"{name}@example.test")
    where = {"id": name} if collection == "zone-queue" else {"filename": f"message {name}"}
    edit(store.db[collection], where, field, value)
    return name


def test_a_file_is_sent_whole_or_its_sender_is_told_why_not(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED", "chunk|body")
    relay.start().stop()
    whole = [insert(store, f"whole{n}", "mail.files", field, value, bodySize=size)
             for n, (field, value, size) in enumerate([
                 ("length", "10", None), ("length", Decimal128("10"), None),
                 ("length", MISSING, 10), ("chunkSize", MISSING, None), ("chunkSize", "x", None),
                 ("uploadDate", "today", None), ("metadata.data.time", "now", None)])]
    broken = {insert(store, f"broken{n}", "mail.files", field, value): field.split(".")[-1]
              for n, (field, value) in enumerate([
                  ("length", MISSING), ("length", "ten"), ("length", None), ("length", -1),
                  ("metadata.data.headers", MISSING), ("metadata.data.headers", "Subject: x"),
                  ("metadata.data.headers", ["Subject: x"])])}
    insert(store, "sender", "mail.files", "metadata.data.from", {"address": "a@origin.test"})
    insert(store, "zero", "mail.files", "length", 0)
    assert fsck(relay)[:2] == (7, sorted(
        [("malformedMessage", name) for name in [*broken, "sender"]] + [("wrongLength", "zero")]))

    relay.start({"queue": {"deferTimes": [1]}})
    store.wait_until_empty()
    for name in whole:
        assert sink.wait_for_message(f"{name}@example.test").body == BODY
    for name, field in broken.items():
        assert f"`{field}`" in relay.wait_for_event("QUEUE_DAMAGED", id=name)["cause"]
        assert b"damaged in the queue" in sink.wait_for_message(f"{name}@origin.test").data
    assert "`from`" in relay.wait_for_event("REJECTED", id="sender")["response"]
    assert "longer" in relay.wait_for_event("REJECTED", id="zero")["response"]
    assert len(sink.messages) == len(whole) + len(broken) + 1


@pytest.mark.parametrize("mender", ["relay", "fsck"])
def test_a_malformed_row_is_mended_and_sent(relay, sink, store, mender):
    relay.start().stop()
    names = [insert(store, f"row{n:02}", "zone-queue", field, value)
             for n, (field, value) in enumerate([
                 ("domain", 5), ("queued", time.time() * 1000), ("queued", int(time.time())),
                 ("queued", MISSING), ("queued", "2020-01-01T00:00:00Z"), ("locked", MISSING),
                 ("locked", 0), ("locked", "false"), ("assigned", MISSING), ("assigned", False),
                 ("sendingZone", MISSING), ("sendingZone", None), ("sendingZone", ""),
                 ("assigned", ""), ("locked", True)])]
    later = [insert(store, f"later{n}", "zone-queue", "queued", due)
             for n, due in enumerate([4e12, 4e9, 4_000_000_000, "4000000000000"])]
    problems = [("malformedRow", name) for name in [*later, *names]]
    assert fsck(relay)[:2] == (7, problems)
    if mender == "fsck":
        assert fsck(relay, "--repair")[:2] == (8, problems)
        assert fsck(relay)[:2] == (0, [])
    relay.start()
    for name in names:
        assert sink.wait_for_message(f"{name}@example.test").body == BODY
        assert bool(relay.events("QUEUE_MENDED", id=name)) == (mender == "relay")
    relay.wait_for(lambda: store.db["zone-queue"].count_documents({}) == 4, "the rows to go")
    assert [row.due for row in store.deliveries()] == [4e12] * 4


def test_a_row_that_cannot_be_mended_is_named(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED")
    insert(store, "nobody", "zone-queue", "recipient", MISSING)
    insert_message(store.db, "keyed", BODY)
    insert_row(store.db, "keyed", _id="my own key")
    assert fsck(relay, "--repair")[:2] == (7, [("unusableRow", "keyed"), ("unusableRow", "nobody")])
    assert "`_id`" in relay.start().wait_for_event("QUEUE_DAMAGED", id="keyed")["cause"]
    relay.wait_for_event("REJECTED", id="nobody")


def test_a_row_with_a_mistyped_flow_is_sent(relay, sink, store):
    names = [insert(store, f"row{n}", "zone-queue", "_flow", value)
             for n, value in enumerate([5, False, None, ["a"], [], {"a": 1}, "(mistyped)"])]
    relay.start()
    store.wait_until_empty()
    assert sorted(to for message in sink.messages for to in message.recipients) == [
        f"{name}@example.test" for name in names]


def test_a_due_row_of_an_unknown_instance_is_named(relay, sink, store):
    insert(store, "ours", "zone-queue", "assigned", "default")
    insert(store, "stranded", "zone-queue", "assigned", "gone")
    insert_message(store.db, "later", BODY)
    insert_row(store.db, "later", assigned="zonemta", queued=datetime(3000, 1, 1))
    assert fsck(relay, "--repair")[:2] == (7, [("strandedRow", "stranded")])
    relay.start().api.post("/nodes/gone/adopt").ok()
    sink.wait_for_message("stranded@example.test")
    assert fsck(relay)[:2] == (0, [])


def test_a_length_that_ends_with_an_earlier_chunk_cuts_no_body(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED")
    relay.start().stop()
    for length in 10, 20, 30:
        name = f"length{length}"
        insert_message(store.db, name, 3 * BODY, chunk_size=10, length=length,
                       data={"from": f"{name}@origin.test"})
        insert_row(store.db, name, recipient=f"{name}@example.test")
    assert fsck(relay)[1] == [("wrongLength", "length10"), ("wrongLength", "length20")]
    relay.start()
    store.wait_until_empty()
    assert sorted(message.recipients[0] for message in sink.messages) == [
        "length10@origin.test", "length20@origin.test", "length30@example.test"]
    assert sink.wait_for_message("length30@example.test").body == 3 * BODY
    assert "`length`" in relay.wait_for_event("QUEUE_DAMAGED", id="length20")["cause"]


OUR_KEYS = {"waiting_by_time": "sendingZone assigned queued domain",
            "waiting_by_domain": "sendingZone assigned domain _flow queued",
            "waiting_by_age": "created _id", "find_all_queued": "queued", "delivery": "id seq",
            "search_next": "sendingZone queued locked assigned domain",
            "message_locking": "locked assigned lockTime"}


@pytest.mark.parametrize("options", [
    {}, {"partialFilterExpression": {"locked": False}}, {"collation": {"locale": "en"}}, None])
def test_an_operators_indexes_stop_nothing(relay, sink, store, options):
    for name, fields in OUR_KEYS.items():
        keys = [(field, 1) for field in fields.split()]
        if options is None:
            store.db["zone-queue"].create_index([*keys, ("other", 1)], name=name)
        else:
            store.db["zone-queue"].create_index(keys, name=f"their_{name}", **options)
    insert_message(store.db, "old", BODY, data={"skipBounce": True})
    insert_row(store.db, "old", sendingZone="nobody", created=datetime(2000, 1, 1),
               queued=datetime(2000, 1, 1))
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    relay.start({"queue": {"deferTimes": [1]}})
    relay.wait_for_event("ACCEPTED", id=relay.send(), attempt=2)
    relay.api.get("/queued/deferred/default").ok()
    relay.api.get("/ready").ok()
    assert fsck(relay)[0] == 0


def test_a_row_that_an_operators_unique_index_refuses_gets_no_250(relay, store):
    relay.expect_error("QUEUE_DAMAGED", "NOQUEUE")
    store.db["zone-queue"].create_index("recipient", unique=True)
    relay.start({"zones": {"default": {"disabled": True}}}).send()
    with pytest.raises(smtplib.SMTPDataError, match="451"):
        relay.send()
    relay.send(to="other@example.test")
    assert len(store.deliveries()) == 2


@pytest.mark.parametrize("options", [
    "authMechanism=DEFAULT&authSource=admin&readConcernLevel=majority&w=0&journal=true&",
    "readConcernLevel=linearizable&readPreference=secondary&maxStalenessSeconds=90&w=majority"
    "&retryWrites=true&useNewUrlParser=true&maxPoolSize=0&appName=x&compressors=zlib&ssl=false"])
def test_a_uri_written_for_another_driver_works(relay, sink, store, options):
    store.db.command("createUser", "godwit", pwd="secret", roles=["readWrite"])
    uri = store.settings["dbs"]["mongo"].replace("://", "://godwit:secret@")
    options = options.replace("admin", store.db.name)
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    relay.start({"dbs": {"mongo": f"{uri}{'&' if '?' in uri else '?'}{options}"},
                 "queue": {"deferTimes": [1]}})
    relay.wait_for_event("ACCEPTED", id=relay.send(), attempt=2)
    store.wait_until_empty()
