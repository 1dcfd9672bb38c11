"""A long history: a search reads little of it and misses nothing, and the oldest goes first."""

import json
import time
from datetime import datetime, timezone
from urllib.parse import urlencode

import pytest

from access_support import add_tenant
from harness import EmbeddedStore, history
from harness.faults import small_disk
from harness.store_tools import change, godwitctl
from queue_support import LATER, fake_clock

HOUR_MS = 3_600_000
RECORDS, EACH = 800, 50  # Two segments' worth.
MESSAGES = RECORDS * EACH
LITTLE = 2000  # Of the 80,000 events.


def fill(store, records=RECORDS):
    """A record every half hour. Returns the time of the first."""
    first_ms = (int(time.time() * 1000) // (24 * HOUR_MS) - 20) * 24 * HOUR_MS
    history.fill(store, (
        history.record(first_ms + n * HOUR_MS // 2, range(n * EACH, (n + 1) * EACH))
        for n in range(records)))
    return first_ms


def fill_and_index(relay, store, records=RECORDS):
    relay.start().stop()
    first_ms = fill(store, records)
    relay.start()
    relay.wait_for(lambda: history.is_indexed_from(store, first_ms), "the index")
    return first_ms


def search(relay, most_examined=LITTLE, **query):
    events, examined = [], 0
    while True:
        page = relay.api.get("/history?" + urlencode({"limit": 1000} | query)).ok()
        events += page["events"]
        examined += page["examined"]
        query["cursor"] = page["cursor"]
        if not page["cursor"]:
            assert examined <= most_examined, query
            return [event["id"] for event in events]


def ids(numbers, events=2):
    return [history.facts(number)["id"] for number in reversed(numbers) for _ in range(events)]


def text_of(time_ms):
    return datetime.fromtimestamp(time_ms / 1000, timezone.utc).isoformat()


def test_a_search_reads_little_and_misses_nothing(relay, store):
    first_ms = fill_and_index(relay, store)
    assert len(history.shelf(store, history.SEGMENTS)) == 2
    for number in 0, *range(149, MESSAGES, 3997), MESSAGES - 1:
        facts = history.facts(number)
        for key in "id", "messageId", "recipient":
            assert search(relay, **{key: facts[key]}) == ids([number])
    shop, its_mail = history.facts(1000), range(1000, 1200)
    for key, value in shop.items():
        assert search(relay, 0, **{key: "x" + value}) == []
    assert search(relay, 0, messageId="<no*star@app.test>") == []
    assert search(relay, sender=shop["sender"].upper()) == ids(its_mail)
    assert search(relay, sender="*@shop00005.test", event="queued") == ids(its_mail, 1)
    assert search(relay, 10 * LITTLE, tenant=shop["tenant"], limit=37) == ids(its_mail)
    for typed in shop["headerFrom"], "The Shop <NEWS@shop00005.test>", " @shop00005.test":
        assert search(relay, headerFrom=typed) == ids(its_mail, 1)
    assert search(relay, 0, tenant="shop00100", recipient=shop["recipient"]) == []
    assert search(relay, 10 * LITTLE, domain="d005.test") == ids(range(5, MESSAGES, 997))

    day = text_of(first_ms + 24 * HOUR_MS)[:10]
    assert search(relay, 5000, since=day, until=day) == ids(range(48 * EACH, 96 * EACH))
    assert search(relay, since=f"{day} 03:00+02:00", until=f"{day}T01:30") == ids(
        range(50 * EACH, 52 * EACH))
    assert search(relay, until=text_of(first_ms), subject="on its way") == ids(range(EACH), 1)
    assert search(relay, 0, until="2001-01-01") == []
    assert search(relay, since=day, newerThan="1h") == []
    assert search(relay, until=day, olderThan="90d") == []
    for wrong in "since=yesterday", "until=2027-02-30", "since=2027-01-02&until=2027-01-01":
        assert relay.api.get("/history?" + wrong).status == 400, wrong
    listed = godwitctl(relay, "history", "--json", f"--header-from={shop['headerFrom']}",
                       f"--since={text_of(first_ms + 11 * HOUR_MS)}", f"--until={day}")
    assert [json.loads(line)["id"] for line in listed.stdout.splitlines()] == ids(
        range(1100, 1200), 1)

    # What is older than a tenant was an earlier one's.
    tenant = add_tenant(relay, shop["tenant"])
    history.fill(store, [history.record(int(time.time() * 1000) + 1, [1000, 2000])])
    for number, expected in (1000, ids([1000], 1)), (2000, []):
        for key, value in history.facts(number).items():
            if key != "tenant":
                query = urlencode({key: value, "event": "QUEUED", "since": "2001-01-01"})
                found = tenant.get("/history?" + query).ok()["events"]
                assert [event["id"] for event in found] == expected, key


def test_real_events_are_found_through_the_index(relay, sink, store):
    """They are given an older key, as only records of some age are indexed."""
    sink.extensions.append("SMTPUTF8")
    relay.start()
    queue_id = relay.api.post("/send", {
        "from": {"name": "Zoë :-( " * 60, "address": "Zoe@bücher.test"}, "text": "Hello.",
        "to": ["ann@one.test", "Ünal@straße.test"], "messageId": "<Mi*xed@Case.test>",
        "tags": ["Spring", "offer"], "envelope": {"from": "bounce@origin.test"}}).ok()["id"]
    relay.wait_for_events("ACCEPTED", 2)
    relay.stop()
    records = history.shelf(store, "history")
    history.clear(store)
    first_ms = fill(store, 200)
    history.fill(store, [history.Record(first_ms + HOUR_MS - 1 - n, each.value)
                         for n, each in enumerate(records)])
    relay.start()
    relay.wait_for(lambda: history.is_indexed_from(store, first_ms), "the index")
    for key, value in [("recipient", "ünal@straße.test"), ("recipient", "ANN@one.test"),
                       ("recipient", "*@xn--strae-oqa.test"), ("domain", "straße.test"),
                       ("headerFrom", "zoe@BÜCHER.test"), ("messageId", "Mi*xed@Case.test"),
                       ("tag", "offer"), ("sender", "bounce@origin.test")]:
        assert search(relay, event="QUEUED", **{key: value}) == [queue_id], (key, value)


def test_an_event_that_is_stored_behind_the_index_is_found(relay, sink, store):
    """A crash loses a QUEUED, and the index has passed its time when it is made again."""
    first_ms = fill_and_index(relay, store, 200)
    hold = sink.hold("DOT")
    queue_id = relay.send(to="late@example.test")
    relay.kill()
    made_ms = first_ms + 10 * HOUR_MS + 1234
    if store.name == "embedded":
        change(store, "UPDATE deliveries SET created = ?", made_ms)
    else:
        made = datetime.fromtimestamp(made_ms / 1000, timezone.utc)
        store.db["zone-queue"].update_many({}, {"$set": {"created": made}})
    relay.start()
    relay.wait_for(lambda: made_ms in dict(history.shelf(store, "history")), "the event")
    assert search(relay, recipient="late@example.test", until=text_of(made_ms)) == [queue_id]
    hold.release()


def test_an_index_that_a_crash_left_in_part_hides_nothing(relay, store):
    first_ms = fill_and_index(relay, store, 200)
    relay.stop()
    for shard in range(0, 32, 2):
        history.clear(store, f"history-index-{shard:02}")
    history.clear(store, history.SEGMENTS)
    relay.start({"history": {"enabled": False}})  # So the index stays as it is.
    for number in range(0, 10_000, 2499):
        assert search(relay, 20_000, recipient=history.facts(number)["recipient"]) == ids([number])
    relay.reload({"history": {"enabled": True}})
    relay.wait_for(lambda: history.is_indexed_from(store, first_ms), "the index")
    assert search(relay, recipient=history.facts(0)["recipient"]) == ids([0])


@pytest.mark.store("embedded")  # MongoDB has a clock of its own.
@pytest.mark.needs("faketime")
def test_a_clock_that_is_set_back_hides_no_event(relay, sink, store):
    """The later events fall before their message's intake, and into a time that is indexed."""
    step = fake_clock(relay, "+2d")
    fill_and_index(relay, store, 200)
    relay.reload(LATER)
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    queue_id = relay.send(to="ann@a.test")
    relay.wait_for_event("DEFERRED")
    step("+0d")
    relay.wait_for_event("ACCEPTED")
    tomorrow = text_of(time.time() * 1000 + 24 * HOUR_MS)

    def reads_little(query):
        page = relay.api.get("/history?" + urlencode(query)).ok()
        assert page["cursor"] or [event["id"] for event in page["events"]] == [queue_id]
        return not page["cursor"] and page["examined"] <= LITTLE

    # The index of what is now the future may be dropped and made again. Meanwhile all is read.
    for more in {}, {"until": tomorrow}:
        query = {"recipient": "ann@a.test", "event": "ACCEPTED", **more}
        assert search(relay, 20_000 + LITTLE, **query) == [queue_id]
        relay.wait_for(lambda: reads_little(query), "the index to serve")
    assert relay.api.get(f"/history/{queue_id}").ok()["recipients"]["001"]["fate"] == "delivered"


def check_the_newest_are_kept(relay, store, bound, most_examined=LITTLE):
    relay.wait_for(lambda: history.size(store) <= bound, "the oldest to go")
    assert history.size(store) > 0.85 * bound
    times = [each.time_ms for each in history.shelf(store, "history")]
    assert times == list(range(times[0], times[-1] - 1, -HOUR_MS // 2))
    for number in MESSAGES - 1, MESSAGES - len(times) * EACH:
        message_id = history.facts(number)["messageId"]
        assert search(relay, most_examined, messageId=message_id) == ids([number])
    assert search(relay, most_examined, messageId=history.facts(0)["messageId"]) == []


def test_the_bounds_hold_for_what_an_earlier_run_wrote(relay, store):
    fill_and_index(relay, store)
    relay.stop()
    relay.start({"history": {"maxSize": 2_000_000}})
    check_the_newest_are_kept(relay, store, 2_000_000)
    relay.wait_for(lambda: len(history.shelf(store, history.SEGMENTS)) == 1, "its index to go")
    relay.reload({"history": {"maxSize": 100_000}})  # Less than the index takes.
    check_the_newest_are_kept(relay, store, 100_000, 2 * LITTLE)
    relay.reload({"history": {"maxAge": "1d"}})
    relay.wait_for(lambda: history.size(store) == 0, "all to be too old")


@pytest.mark.root
def test_it_takes_only_a_quarter_of_a_small_disk(make_relay, folder):
    with small_disk(folder / "disk", "14m") as disk:
        store = EmbeddedStore(disk / "queue")
        relay = make_relay({"queue": {"minFree": 0}}, store=store)
        relay.start().stop()
        fill(store)
        check_the_newest_are_kept(relay.start(), store, (14 << 20) // 4)
        relay.stop()


@pytest.mark.store("mongodb")
def test_nodes_keep_one_index_and_one_bound(make_relay, store):
    fill(store)
    nodes = [make_relay({"queue": {"instanceId": name}, "history": {"maxSize": 3_000_000}})
             for name in "ab"]
    for node in nodes:
        node.start()
    nodes[0].wait_for(lambda: history.shelf(store, history.SEGMENTS), "the index")
    for node in nodes:
        check_the_newest_are_kept(node, store, 3_000_000)
