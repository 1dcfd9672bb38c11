"""One stored item is damaged. It fails alone and by name, and the rest flow."""

import os

import pytest

from harness import make_message
from harness.procfs import file_limits, set_file_limits
from harness.store_tools import change, fsck
from queue_support import wait_until_why

pytestmark = pytest.mark.store("embedded")

PAGE = 4096
STOPPED = {"zones": {"default": {"disabled": True}}}
RUNNING = {"zones": {"default": {"disabled": False}}}
LARGE = b"".join(b"%078d\r\n" % n for n in range(8000))


def numbered_body(number):
    return b"".join(b"message %03d line %03d %s\r\n" % (number, n, b"x" * 50) for n in range(250))


def stop(relay, store):
    """Leaves all pages in queue.db, and none in its log."""
    relay.stop()
    change(store, "PRAGMA wal_checkpoint(TRUNCATE)")


def overwrite(store, page, filler):
    with store.file.open("r+b") as file:
        file.seek(page * PAGE)
        file.write(filler * PAGE)


def page_with(store, text):
    return store.file.read_bytes().index(text) // PAGE


def overwrite_page_of_row(store, recipient):
    """Returns what the page held. Those of `deliveries` open with the byte 10."""
    content = store.file.read_bytes()
    pages = [content[start:start + PAGE] for start in range(0, len(content), PAGE)]
    bad = next(n for n, page in enumerate(pages) if page[0] == 10 and recipient.encode() in page)
    overwrite(store, bad, b"\xff")
    return pages[bad]


def root_page(store, name):
    return store.query("SELECT rootpage FROM sqlite_master WHERE name = ?", name)[0][0] - 1


def recipients(sink):
    return sorted(recipient for message in sink.accepted for recipient in message.recipients)


@pytest.mark.parametrize("line, filler", [(120, b"\xff"), (120, b"\0"), (245, b"\0")])
def test_a_bad_page_of_one_body_bounces_that_message_alone(relay, sink, store, line, filler):
    relay.expect_error("QUEUE_DAMAGED")
    relay.start(STOPPED)
    ids = [relay.send(make_message(numbered_body(n)), to=f"{n}@example.test") for n in range(12)]
    stop(relay, store)
    overwrite(store, page_with(store, b"message 006 line %03d" % line), filler)
    status, problems, _ = fsck(relay)
    assert (status, {name for _, name in problems if name}) == (7, {ids[6]})

    relay.start(RUNNING).wait_for_event("REJECTED", id=ids[6], status="5.3.0")
    assert b"damaged in the queue" in sink.wait_for_message("sender@origin.test").data
    relay.wait_for_event("ACCEPTED", id=relay.send(make_message(LARGE), to="new@example.test"))
    relay.wait_for(lambda: not store.deliveries(), "all rows to go")
    for n in set(range(12)) - {6}:
        assert sink.wait_for_message(f"{n}@example.test").body == numbered_body(n)
    assert len(sink.messages) == 13 and relay.events("QUEUE_DAMAGED", id=ids[6])
    relay.api.get("/ready").ok()


def test_a_bad_page_of_rows_holds_up_only_those_rows(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED")
    everyone = [f"{n:03}-{'x' * 50}@example.test" for n in range(150)]
    queue_id = relay.start(STOPPED).send(to=everyone)
    stop(relay, store)
    lost = overwrite_page_of_row(store, everyone[0])
    sound = {each for each in everyone if each.encode() not in lost}

    relay.start(RUNNING).wait_for_event("QUEUE_DAMAGED", id=queue_id)
    relay.wait_for(lambda: sound <= set(recipients(sink)), "the other rows to be sent", 15)
    relay.wait_for_event("ACCEPTED", id=relay.send(to="new@other.test"))
    assert len(recipients(sink)) == len(set(recipients(sink)))


def test_a_bad_page_of_traces_costs_no_outcome(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later", times=2)
    queue_id = relay.start(STOPPED).send()
    stop(relay, store)
    overwrite(store, root_page(store, "traces"), b"\xff")
    relay.start(RUNNING | {"queue": {"deferTimes": [1, 1]}})
    relay.wait_for_event("ACCEPTED", id=queue_id, attempt=3)
    relay.wait_for(lambda: not store.deliveries(), "its row to go")


def test_no_row_is_dropped_while_no_envelope_can_be_read(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED", "NOQUEUE")
    queue_id = relay.start(STOPPED).send()
    stop(relay, store)
    overwrite(store, root_page(store, "messages"), b"\xff")
    relay.start(RUNNING | {"queue": {"deferTimes": [1, 1, "1h"]}})
    assert "damaged" in relay.wait_for_event("DEFERRED", id=queue_id, attempt=3)["response"]
    with pytest.raises(OSError, match="451"):
        relay.send()
    assert relay.api.get("/ready").status == 503 and not sink.sessions


def test_a_relay_that_cannot_find_its_mail_is_not_ready(relay, store):
    relay.expect_error("QUEUE_DAMAGED")
    relay.start(STOPPED).send()
    stop(relay, store)
    overwrite(store, root_page(store, "waiting_by_time"), b"\xff")
    relay.start(RUNNING).wait_for_event("QUEUE_DAMAGED")
    relay.wait_for(lambda: relay.api.get("/ready").status == 503, "/ready to fail")


def test_a_rebuild_keeps_all_that_can_be_read_and_names_the_rest(relay, sink, store):
    relay.start(STOPPED).api.put("/pauses/domain/paused.test").ok()
    ids = [relay.send(make_message(numbered_body(n)), to=f"{n}@example.test") for n in range(6)]
    everyone = [f"{n:03}-{'x' * 50}@example.test" for n in range(150)]
    wide = relay.send(make_message(LARGE), to=everyone)
    stop(relay, store)
    lost = overwrite_page_of_row(store, everyone[100])
    overwrite(store, page_with(store, b"message 002 line 120"), b"\xff")
    overwrite(store, root_page(store, "waiting_by_time"), b"\xff")

    status, problems, _ = fsck(relay, "--rebuild")
    assert status == 8 and ("missingChunk", ids[2]) in problems
    gone = set(everyone) - {row.recipient for row in store.deliveries()}
    assert problems.count(("lost", wide)) == len(gone) > 0
    assert all(each.encode() in lost for each in gone)
    assert fsck(relay)[:2] == (0, []) and (store.path / "queue.damaged").exists()
    assert "paused.test" in str(relay.start(RUNNING).api.get("/pauses").ok())
    store.wait_until_empty()
    assert recipients(sink) == sorted({*everyone, *(f"{n}@example.test" for n in range(6)),
                                       "sender@origin.test"} - {*gone, "2@example.test"})


def test_a_bad_record_hides_no_other(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED")
    relay.start().api.put("/pauses/domain/example.test").ok()
    stop(relay, store)
    (shelf,), = store.query("SELECT shelf FROM records WHERE key LIKE '%example.test%'")
    change(store, "INSERT INTO records VALUES (?, ' first', 0, ?)", shelf, numbered_body(1))
    overwrite(store, page_with(store, b"message 001 line 120"), b"\xff")
    relay.start().wait_for_line("QUEUE_DAMAGED .* first")
    relay.send()
    relay.wait_for_event("ACCEPTED", id=relay.send(to="new@other.test"))
    assert recipients(sink) == ["new@other.test"]


def test_mail_waits_while_the_suppression_list_cannot_be_read(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED")
    relay.start().stop()
    change(store, "INSERT INTO suppressions VALUES (?, 1, 'recipient@example.test', '')", b"k" * 12)
    for name in ("suppressions", "suppressed_address"):
        overwrite(store, root_page(store, name), b"\xff")
    relay.start().send()
    row, = relay.wait_for(lambda: [row for row in store.deliveries() if row.response], "the wait")
    assert "suppression list" in row.response and row.defer_count == 0
    assert relay.api.get("/ready").status == 503 and not sink.sessions


def test_mail_waits_and_says_so_while_the_pauses_cannot_be_read(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED")
    relay.start().api.put("/pauses/domain/paused.test").ok()
    waiting = relay.send(to=["r@paused.test"])
    relay.reload(STOPPED)
    queue_id = relay.send()
    stop(relay, store)
    overwrite(store, root_page(store, "sqlite_autoindex_records_1"), b"\xff")
    relay.start(RUNNING)
    shortage = relay.wait_for(lambda: relay.api.get("/status").ok()["shortage"], "the alarm")
    assert "list of pauses is damaged" in shortage and relay.api.get("/ready").status == 503
    wait_until_why(relay, queue_id, "paused", "list of pauses is damaged")
    assert not sink.sessions

    stop(relay, store)
    fsck(relay, "--rebuild")
    relay.start().wait_for_event("ACCEPTED", id=queue_id)
    assert not relay.events("ACCEPTED", id=waiting) and relay.api.get("/ready").status == 200


@pytest.mark.root
def test_an_unreadable_body_file_fails_alone_and_can_be_removed(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED", "chunk|body")
    relay.start(STOPPED | {"user": "nobody", "queue": {"deferTimes": [1]}})
    ids = [relay.send(make_message(LARGE), to=f"{n}@example.test") for n in range(3)]
    os.chown(store.path / "bodies" / ids[1], 0, 0)
    assert fsck(relay)[:2] == (7, [("unreadable", ids[1])])
    relay.reload(RUNNING)
    assert "Permission denied" in relay.wait_for_event("QUEUE_DAMAGED", id=ids[1])["cause"]
    store.wait_until_empty()
    assert recipients(sink) == ["0@example.test", "2@example.test", "sender@origin.test"]
    assert {line["id"] for line in relay.events("DEFERRED")} == {ids[1]}
    relay.wait_for_event("ACCEPTED", id=relay.send())


def test_a_reader_without_descriptors_costs_no_attempt(relay, sink, store):
    relay.expect_error("QUEUE_STORE_FAILED", "chunk|body")
    relay.start({"queue": {"storeTimeout": "1s", "deferTimes": []}})
    relay.wait_for_event("ACCEPTED", id=relay.send(make_message(LARGE), to="first@example.test"))
    reader = relay.child("store/reader")
    limits = file_limits(reader)
    set_file_limits(reader, (3, limits[1]))
    queue_id = relay.send(make_message(LARGE))
    relay.wait_for(lambda: relay.api.get("/ready").status == 503, "/ready to fail")
    relay.wait_for_event("SENDER_SHORTAGE")
    set_file_limits(reader, limits)
    relay.wait_for_event("ACCEPTED", id=queue_id, attempt=1)
    assert sink.wait_for_message("recipient@example.test").body == LARGE
