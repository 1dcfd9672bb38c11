"""One MongoDB queue, filled by one program and delivered by the other."""

import random
import time
from collections import Counter
from datetime import datetime

import pytest

from harness import make_message, wait_for
from harness.load import Load

pytestmark = pytest.mark.store("mongodb")

IDS = ("From: a@origin.test\r\nMessage-ID: <{}@origin.test>\r\n"
       "Date: Mon, 1 Feb 2021 10:00:00 +0000\r\n")
MAIL = {name: IDS.format(name).encode() + rest for name, rest in {
    "plain": b"Subject: Plain\r\n\r\nHello.\r\n",
    "eight-bit": "Subject: Grüße €\r\n\tfolded\r\n\r\nÄ\r\n".encode() + b"\xff\r\n",
    "dots": b"\r\n.\r\n..\r\n.x\r\n\r\n\r\n",
    "chunks": b"\r\n" + random.Random(1).randbytes(300_000).hex("\n", 38).replace(
        "\n", "\r\n").encode() + b"\r\n",
}.items()}
LONG_WAIT = {"queue": {"deferTimes": [3_600_000, 3_600_000]}}


def submit(relay, kind):
    """Returns the message that each recipient must get."""
    expected = {}
    for name, message in MAIL.items():
        recipients = [f"{kind}-{name}@example.test", f"{kind}-{name}@other.test"]
        relay.send(message, to=recipients)
        expected |= dict.fromkeys(recipients, message)
    return expected


def fill(relay, sink, store):
    """Leaves deferred rows, and untried ones in a zone that the relay does not run."""
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start(LONG_WAIT)
    expected = submit(relay, "deferred")
    wait_for(lambda: all(row.defer_count == 1 for row in store.deliveries()), "the deferrals")
    relay.stop()
    relay.start({"queue": {"defaultZone": "spare"}, "zones": {"spare": {"disabled": True}}})
    expected |= submit(relay, "untried")
    assert Counter(row.defer_count for row in store.deliveries()) == {0: 8, 1: 8}
    sink.behave()
    return expected


def running_spare(sink):
    return {"zones": {"spare": {"host": sink.host, "port": sink.port, "connections": 2}}}


def let_an_hour_pass(store, **which):
    store.db["zone-queue"].update_many({"_deferred.count": 1, **which},
                                       {"$set": {"queued": datetime.utcnow()}})


def arrivals(sink):
    return Counter(to for message in sink.accepted for to in message.recipients)


def assert_arrived(sink, expected):
    assert arrivals(sink) == Counter(list(expected))
    for message in sink.accepted:
        assert message.sender == "sender@origin.test"
        assert message.data.startswith(b"Received: from client.test")
        for to in message.recipients:
            assert message.data.endswith(b"\r\n" + expected[to]), to


@pytest.mark.parametrize("way", ["takeover", "adoption"])
def test_godwit_delivers_what_zonemta_left(zonemta, godwit, sink, store, way):
    zonemta.configure({"queue": {"instanceId": "old"}})
    expected = fill(zonemta, sink, store)
    zonemta.stop()
    hold = sink.hold("RCPT", match="claimed")
    zonemta.start({"queue": {"defaultZone": None}})
    zonemta.send(MAIL["plain"], to="claimed@example.test")
    expected["claimed@example.test"] = MAIL["plain"]
    hold.wait_until_reached()
    zonemta.kill()
    sink.behave()
    hold.release()
    assert sum(row.locked for row in store.deliveries()) == 1

    godwit.configure(running_spare(sink))
    godwit.start({"queue": {"instanceId": "old" if way == "takeover" else "new"}})
    godwit.wait_for_events("ACCEPTED", 9 if way == "takeover" else 8)
    assert not any(to.startswith("deferred") for to in arrivals(sink))
    let_an_hour_pass(store)
    if way == "adoption":
        marker = godwit.send(MAIL["plain"], to="new@example.test")
        expected["new@example.test"] = MAIL["plain"]
        godwit.wait_for_event("ACCEPTED", id=marker)
        assert sum(arrivals(sink).values()) == 9
        assert godwit.api.post("/nodes/old/adopt").status in (200, 202)
    store.wait_until_empty()
    assert_arrived(sink, expected)
    assert len(godwit.events("ACCEPTED", attempt=2)) == 8


def test_the_way_back(zonemta, godwit, sink, store):
    expected = fill(godwit, sink, store)

    def schedule(to, seconds):
        envelope = {"from": "sender@origin.test", "to": to, "sendingZone": "default",
                    "deferDelivery": int((time.time() + seconds) * 1000)}
        return godwit.api.post("/send", {"envelope": envelope}
                               | {"raw": MAIL["plain"].decode()}).ok()["id"]

    held = godwit.send(to="held@example.test")
    assert godwit.api.post("/queue/actions/hold", {"id": held}).ok()["changed"] == 1
    godwit.api.put("/pauses/zone/default").ok()  # So that godwit cannot be the one to send it.
    schedule("soon@example.test", 2)
    later = schedule("later@example.test", 3600)
    godwit.stop()
    assert not sink.accepted

    let_an_hour_pass(store)
    zonemta.start(running_spare(sink))
    wait_for(lambda: {row.id for row in store.deliveries()} == {held, later}, "all that is due")
    assert zonemta.api.get(f"/message/{later}").ok()["messages"][0]["status"] == "DEFERRED"
    assert len(zonemta.api.get("/queued/deferred/spare").ok()["list"]) == 1
    zonemta.api.put(f"/message/{later}/").ok()
    wait_for(lambda: [message.id for message in store.messages()] == [held], "the scheduled one")
    assert [row.id for row in store.deliveries()] == [held]
    for to in "soon@example.test", "later@example.test":
        message = sink.wait_for_message(to)
        assert message.data.endswith(MAIL["plain"])
        sink.messages.remove(message)
    assert_arrived(sink, expected)


def start_both(zonemta, godwit):
    retries = {"deferTimes": [200] * 50}  # One recipient may get all the deferrals.
    zonemta.start({"queue": {"instanceId": "old", "disableGC": True, **retries}})
    godwit.start({"queue": {"instanceId": "new", **retries}})


def test_side_by_side(zonemta, godwit, sink, store):
    sink.on("RCPT", "451 4.3.0 Later", match="0@", times=40)
    start_both(zonemta, godwit)
    # The two loads number their recipients alike, so each name must arrive once for each.
    with Load(zonemta) as old, Load(godwit, clients=1) as new:
        shared = zonemta.send(make_message(), to=[f"many-{n}@d{n}.test" for n in range(50)])
        old.wait_for_more(200)
        wait_for(lambda: zonemta.lines("ACCEPTED"), "ZoneMTA to deliver")
        godwit.reload()
        old.wait_for_more(100)
        new.wait_for_more(100)
    assert not old.failures and not new.failures
    store.wait_until_empty(120)
    assert arrivals(sink) == Counter(
        [*old.accepted, *new.accepted, *(f"many-{n}@d{n}.test" for n in range(50))])
    own = {event["id"] for event in godwit.events("QUEUED")}
    by_godwit = godwit.events("ACCEPTED")
    assert any(event["id"] not in own | {shared} for event in by_godwit), "it sent only its own"
    assert len(by_godwit) < sum(arrivals(sink).values()), "ZoneMTA delivered nothing"


@pytest.mark.parametrize("writer, reader", [("zonemta", "godwit"), ("godwit", "zonemta")])
def test_suppressions_hold_for_both(zonemta, godwit, sink, store, writer, reader):
    writer, reader = ({"zonemta": zonemta, "godwit": godwit}[name] for name in (writer, reader))
    writer.configure({"zones": {"default": {"disabled": True}}})
    start_both(zonemta, godwit)
    entries = [writer.api.post("/suppressionlist", entry).ok()["suppressed"]
               for entry in ({"address": "Gone@Example.test"}, {"domain": "Bücher.test"})]
    assert reader.api.get("/suppressionlist").ok() == writer.api.get("/suppressionlist").ok()
    godwit.restart()  # Or it would take up to two seconds to see ZoneMTA's entries.
    reader.send(to=["GONE@example.test", "a@xn--bcher-kva.test", "kept@example.test"])
    store.wait_until_empty()
    assert arrivals(sink) == {"kept@example.test": 1}
    writer.api.delete("/suppressionlist", {"id": entries[0]["id"]}).ok()
    reader.send(to="gone@example.test")
    sink.wait_for_message("gone@example.test")
