"""Several nodes on one MongoDB queue: sharing the work, leases, and adoption."""

import os
import signal
from datetime import datetime, timedelta

import pytest

from harness import MongoStore, make_message, wait_for
from harness.faults import Faults, wait_until_frozen
from harness.foreign import insert_message, insert_row

pytestmark = [pytest.mark.store("mongodb"), pytest.mark.faults]

QUICK = 4  # Leases of five seconds.
LATER = "451 4.3.0 Later"
STARTING_AFRESH = ("LEASE_LOST", "died queue", "QUEUE_CONNECTION_CLOSED")


@pytest.fixture
def rows(store):
    return store.db["zone-queue"]


@pytest.fixture
def make_node(make_sink, make_relay, store):
    """A relay that is not started, with a sink of its own as node.sink."""
    sinks = [make_sink() for _ in range(3)]

    def make(name, settings=None, speed=QUICK):
        sink = sinks.pop()
        node = make_relay({"queue": {"instanceId": name}}, sink=sink, store=store)
        node.configure(settings)
        node.sink, node.faults = sink, Faults(node, speed)
        return node

    return make


def start_together(*nodes):
    for node in nodes:
        node.start()
    for node in nodes:
        node.wait_for_events("NODE_UP", len(nodes) - 1)
    return nodes


def wait_until_started_afresh(node):
    node.wait_for_event("LEASE_LOST")
    node.wait_for(lambda: len(node.lines("^started receiver")) == 2, "the node to start afresh")


def arrivals(*nodes):
    return sorted(to for node in nodes for mail in node.sink.accepted for to in mail.recipients)


def elsewhere(store):
    """Settings for the same queue that the lock on one machine does not see through."""
    return {"dbs": {"mongo": store.settings["dbs"]["mongo"] + "?appName=elsewhere"}}


@pytest.mark.parametrize("shape", ["deep", "wide", "one message"])
def test_a_backlog_that_one_node_accepted_is_sent_by_all(make_node, store, shape):
    zone = {"zones": {"default": {"processes": 1, "connections": 2, "maxRecipients": 2}}}
    one, two = start_together(make_node("one", zone), make_node("two", zone))
    to = [f"{n}@{n if shape == 'wide' else 0}.test" for n in range(40)]
    hold = one.sink.hold("DOT")
    for recipients in [to] if shape == "one message" else to:
        one.send(to=recipients)
    two.wait_for(lambda: len(arrivals(two)) >= 28, "the other node to send most of it")
    hold.release()
    store.wait_until_empty()
    assert arrivals(one, two) == sorted(to)


def test_an_action_reaches_the_rows_that_another_node_has_claimed(make_node, rows):
    one = make_node("one", {"zones": {"default": {"disabled": True}}})
    two = make_node("two", {"zones": {"default": {"processes": 1, "connections": 1,
                                                  "maxRecipients": 1}}})
    start_together(one, two)
    hold = two.sink.hold("DOT", times=1)
    two.send(to="first@example.test")
    hold.wait_until_reached()
    stopped = two.send(to=[f"{n}@example.test" for n in range(5)])
    two.send(to="last@example.test")
    assert rows.count_documents({"id": stopped, "locked": True, "assigned": "two"}) == 5
    answer = one.api.post("/queue/actions/hold", {"id": stopped}).ok()
    assert (answer["changed"], answer["busy"]) == (5, 0)
    assert not two.api.get("/pauses").ok()["pauses"]
    hold.release()
    two.wait_for_event("ACCEPTED", to="last@example.test")
    assert arrivals(two) == ["first@example.test", "last@example.test"]


@pytest.mark.parametrize("change", [
    {"locked": True, "assigned": "zonemta"}, {"queued": datetime(9000, 1, 1)},
    {"sendingZone": "elsewhere"}], ids=["claimed", "held", "rerouted"])
def test_a_row_that_changes_while_it_is_claimed_is_left(make_node, store, rows, change):
    """And the renewal that shares that batch keeps its list of nodes."""
    no_chores = {"queue": {"disableGC": True}}  # They would come between the two.
    one, _ = start_together(make_node("one", no_chores, speed=1),
                            make_node("two", {"zones": {"default": {"disabled": True}}}, speed=1))
    writer = one.child("store/writer")
    insert_message(store.db, "f1", b"x\r\n")

    def go_on_to_the_next_claim():
        one.faults.arm("rows-found", "stop")
        os.kill(writer, signal.SIGCONT)

    def add_row(seq):
        insert_row(store.db, "f1", seq=seq, domain=f"{seq}.test", recipient=f"to@{seq}.test")

    go_on_to_the_next_claim()
    add_row("001")
    wait_until_frozen(writer)
    add_row("002")
    one.reload()  # Asks for a renewal, and looks for due rows.
    for _ in range(2):  # These follow that look through the reader.
        one.api.get("/queue/why/f1").ok()
    go_on_to_the_next_claim()
    one.faults.wait_until_sprung()
    wait_until_frozen(writer)
    rows.update_one({"seq": "002"}, {"$set": change})
    os.kill(writer, signal.SIGCONT)
    wait_for(lambda: not rows.find_one({"seq": "001"}), "the other row to be sent")
    assert [node["state"] for node in one.api.get("/nodes").ok()["nodes"]][:2] == ["live"] * 2
    one.stop()
    assert len(one.events("NODE_UP")) == 1
    assert arrivals(one) == ["to@001.test"]


def test_a_retry_stays_with_its_node_while_that_runs_the_zone(make_node):
    retries = {"queue": {"deferTimes": [300] * 200}}
    one, two = start_together(make_node("one", retries), make_node("two", retries))
    one.sink.on("RCPT", LATER)
    one.send()
    one.wait_for_event("DEFERRED", attempt=4)
    assert not two.sink.sessions
    one.reload({"zones": {"default": {"disabled": True}}})
    two.wait_for_event("ACCEPTED")


def test_a_node_that_stops_hands_over_what_is_due_at_once(make_node, rows):
    one, two = start_together(
        make_node("one", {"queue": {"deferTimes": ["1h"]}}, speed=1), make_node("two"))
    one.sink.on("RCPT", LATER)
    one.send(to=["soon@example.test", "later@example.test"])
    wait_for(lambda: rows.count_documents({"locked": False}) == 2, "both deferrals")
    one.stop()
    rows.update_one({"recipient": "soon@example.test"}, {"$set": {"queued": datetime.utcnow()}})
    two.wait_for_event("ACCEPTED", to="soon@example.test")
    assert two.events("NODE_LEFT", node="one") and not two.events("NODE_DOWN")
    assert rows.find_one({"recipient": "later@example.test"})["assigned"] == "one"
    assert not one.start().lines("waiting up to")


def test_a_dead_nodes_rows_are_adopted_in_slices(make_node, store, rows):
    one, two = start_together(make_node("one"), make_node("two"))
    hold = one.sink.hold("DATA")
    one.send(to="locked@example.test")
    hold.wait_until_reached()
    one.kill()
    insert_message(store.db, "f1", b"x\r\n")
    tomorrow = datetime.utcnow() + timedelta(days=1)
    # The last is of a ZoneMTA that has been started under the dead node's name.
    insert_row(store.db, "f1", assigned="zonemta", locked=True, lockTime=1)
    insert_row(store.db, "f1", assigned="one", locked=True, lockTime=tomorrow.timestamp() * 1000)
    rows.insert_many({"id": "f1", "seq": str(n), "sendingZone": "default", "locked": False,
                      "domain": "example.test", "recipient": f"{n}@example.test",
                      "assigned": "one", "queued": tomorrow} for n in range(1200))
    two.wait_for_event("ADOPTED", node="one", rows=1201)
    two.wait_for_event("ACCEPTED", to="locked@example.test")
    assert two.faults.seen().count("rows-adopt") == 3
    assert sorted(row["assigned"] for row in rows.find({"id": "f1", "locked": True})) == [
        "one", "zonemta"]
    assert store.db["mail.nodes"].distinct("_id") == ["two"]


@pytest.mark.parametrize("stays_frozen", ["", "queue"])
def test_a_frozen_node_finishes_nothing_that_it_has_lost(make_node, store, rows, stays_frozen):
    one, two = start_together(make_node("one"), make_node("two"))
    one.expect_error(*STARTING_AFRESH)
    holds = [one.sink.hold("DATA", times=1), one.sink.hold("RCPT", match="deferred@")]
    for hold, to in zip(holds, ["unsent@example.test", "deferred@example.test"]):
        one.send(to=to)
        hold.wait_until_reached()
    taken_over = two.sink.hold("DOT")
    pids = one.pids()
    one.signal(signal.SIGSTOP, group=True)
    try:
        for pid in pids:
            wait_until_frozen(pid)
        holds[0].release()
        holds[1].release(LATER)
        taken_over.wait_until_reached(2)
        if stays_frozen:  # The senders have nobody to tell them.
            for pid in set(pids) - set(one.children(stays_frozen)):
                os.kill(pid, signal.SIGCONT)
            wait_for(lambda: holds[0].sessions[0].closed, "the sender to give up")
    finally:
        one.signal(signal.SIGCONT, group=True)
    wait_until_started_afresh(one)
    one.wait_for_event("ACCEPTED", id=one.send(to="afterwards@example.test"))
    assert [message.recipients for message in one.sink.messages] == [["afterwards@example.test"]]
    assert [(row["assigned"], row["locked"], row.get("_deferred")) for row in rows.find(
        {"recipient": {"$ne": "afterwards@example.test"}})] == [("two", True, None)] * 2
    taken_over.release()
    store.wait_until_empty()
    assert len(two.sink.messages) == 2


def test_a_batch_that_was_frozen_past_the_lease_goes_no_further(make_node, store):
    one, two = start_together(make_node("one", {"queue": {"storeTimeout": "5m"}}), make_node("two"))
    one.expect_error(*STARTING_AFRESH)
    one.faults.arm("markers-insert", "stop")
    with one.connect() as client:
        client.ehlo()
        client.envelope()
        client.command("DATA", 354)
        client.write(make_message() + b".\r\n")
        writer = one.child("store/writer")
        wait_until_frozen(writer)
        wait_for(lambda: not store.db["mail.nodes"].find_one("one"), "the lease to be revoked")
        os.kill(writer, signal.SIGCONT)
        assert client.reply().code // 100 == 4
    wait_until_started_afresh(one)
    assert not store.chunks() and not store.deliveries()


def test_an_outage_longer_than_the_lease_costs_no_node_its_rows(make_mongod, make_relay, sink):
    mongo = MongoStore(make_mongod())
    nodes = [make_relay({"queue": {"instanceId": name}}, store=mongo) for name in ("one", "two")]
    for node in nodes:
        node.expect_error("QUEUE_STORE_FAILED")
        Faults(node, QUICK)
    start_together(*nodes)
    holds = [sink.hold("DOT", match="sent@"), sink.hold("DATA", times=1)]
    for hold, to in zip(reversed(holds), ["waits@example.test", "sent@example.test"]):
        nodes[1].send(make_message(subject=to), to=to)
        hold.wait_until_reached()
    mongo.mongod.kill()
    nodes[1].wait_for_event("LEASE_EXPIRED")
    for hold in holds:
        hold.release()
    wait_for(lambda: holds[1].sessions[0].closed, "the unfinished delivery to be given up")
    mongo.mongod.start()
    nodes[1].wait_for_event("LEASE_RENEWED")
    mongo.wait_until_empty()
    assert [mail.recipients[0] for mail in sink.messages] == [
        "sent@example.test", "waits@example.test"]
    assert not nodes[0].events("ADOPTED")


def test_one_name_is_for_one_live_node(make_node, store, rows):
    first, twin = make_node("one").start(), make_node("one", elsewhere(store))
    hold = first.sink.hold("DATA")
    first.send()
    hold.wait_until_reached()
    result = twin.run()
    assert result.returncode == 3
    assert 'is running on this MongoDB queue as "one": give each its own' in result.stderr
    assert rows.find_one()["locked"] and not twin.sink.sessions

    first.kill()
    assert not first.start().lines("waiting up to")
    hold.wait_until_reached(2)
    first.kill()
    twin.start().wait_for_event("ACCEPTED")
    assert twin.lines("waiting up to", level="warn")


def test_zonemtas_rows_are_adopted_on_command_only(make_node, store):
    insert_message(store.db, "f1", b"x\r\n")
    ahead = (datetime.now() + timedelta(minutes=10)).timestamp() * 1000
    insert_row(store.db, "f1", seq="001", assigned="old", locked=True, lockTime=ahead)
    insert_row(store.db, "f1", seq="002", assigned="old")
    insert_row(store.db, "f1", seq="003", sendingZone="nobody")
    one, two = start_together(make_node("one"), make_node("two"))
    listed = one.api.get("/nodes").ok()
    assert listed["unassigned"] == 1
    assert [[node[key] for key in ("id", "state", "self", "waiting", "claimed")]
            for node in listed["nodes"]] == [
        ["one", "live", True, 0, 0], ["two", "live", False, 0, 0], ["old", "foreign", False, 1, 1]]
    assert sorted(listed["nodes"][1]["zones"]) == ["bounces", "default"]
    assert [one.api.post(f"/nodes/{name}/adopt").status for name in ("one", "two", "no")] == [
        409, 409, 400]
    assert not arrivals(one, two)
    assert one.api.post("/nodes/old/adopt").ok() == {"instance": "old", "adopted": 2, "done": True}
    wait_for(lambda: len(arrivals(one, two)) == 2, "both deliveries")
    assert [node["id"] for node in one.api.get("/nodes").ok()["nodes"]] == ["one", "two"]
