"""The searchable history of events."""

import random
from urllib.parse import urlencode

import pytest

from harness import foreign, make_message


def search(relay, **query):
    """Follows the cursors."""
    events = []
    while True:
        page = relay.api.get("/history?" + urlencode(query)).ok()
        events += page["events"]
        query["cursor"] = page["cursor"]
        if not page["cursor"]:
            return events


def test_attempts_and_fates_outlast_a_restart(relay, sink, store):
    sink.extensions.append("AUTH PLAIN")
    sink.on("RCPT", "451 4.3.0 Mailbox busy", match="slow", times=1)
    sink.on("RCPT", "550 5.1.1 No such user", match="gone")
    relay.start({"queue": {"deferTimes": [1]},
                 "zones": {"default": {"auth": {"user": "me", "pass": "hush"}}}})
    queue_id = relay.send(make_message(subject="Invoice 7"), to=["slow@one.test", "gone@two.test"])
    other = relay.send(sender="other@elsewhere.test", to=[f"r{n}@many.test" for n in range(25)])
    relay.wait_for_events("ACCEPTED", 27)
    relay.restart()

    story = relay.api.get(f"/history/{queue_id}").ok()
    assert {seq: (each["to"], each["fate"]) for seq, each in story["recipients"].items()} == {
        "001": ("slow@one.test", "delivered"), "002": ("gone@two.test", "rejected")}
    assert story["events"][0].items() >= {"event": "QUEUED", "subject": "Invoice 7"}.items()
    deferred, delivered = (event for event in story["events"] if event.get("seq") == "001")
    assert deferred.items() >= {"attempt": 1, "mx": "127.0.0.1", "ip": "127.0.0.1"}.items()
    said = [line["message"] for line in deferred["conversation"]]
    assert said.index("RCPT TO:<slow@one.test>") < said.index("451 4.3.0 Mailbox busy")
    assert delivered["attempt"] == 2 and "conversation" not in delivered
    everything = relay.api.get("/history?limit=1000").text
    assert "AUTH PLAIN" in everything and "AG1lAGh1c2g" not in everything

    def found(**query):
        return [(event["event"], event["id"]) for event in search(relay, **query)]

    assert found(reply="no such") == [("REJECTED", queue_id)]
    assert found(subject="invoice") == [("QUEUED", queue_id)]
    assert found(domain="ONE.test") == [
        (name, queue_id) for name in ("ACCEPTED", "DEFERRED", "QUEUED")]
    assert found(recipient="r7@*") == [("ACCEPTED", other), ("QUEUED", other)]
    assert len(found(zone="bounces", event="ACCEPTED")) == 1
    assert found(olderThan="1h") == found(user="nobody") == []
    whole = search(relay, sender="*@elsewhere.test", newerThan="1h")
    assert len(whole) == 26 and search(relay, sender="*@elsewhere.test", limit=4) == whole

    assert relay.api.get("/history/unknown").status == 404
    for wrong in "limit=0", "cursor=x", "sendr=a", "state=held", "olderThan=soon":
        assert relay.api.get("/history?" + wrong).status == 400, wrong


def test_the_history_is_bounded(relay, store):
    relay.start({"history": {"maxSize": "8kB"}})
    numbers = random.Random(1)
    ids = []
    for _ in range(30):
        ids.append(relay.send(make_message(subject=numbers.randbytes(120).hex())))
        assert relay.api.get(f"/history/{ids[-1]}").status == 200
    relay.wait_for(lambda: relay.api.get(f"/history/{ids[0]}").status == 404, "the first to go")
    if store.name == "embedded":
        (size,), = store.query("SELECT sum(length(value)) FROM records WHERE shelf = 'history'")
    else:
        records = store.db["mail.records"].find({"_id": {"$regex": "^history/"}})
        size = sum(len(record["value"]) for record in records)
    assert 3000 < size < 12000

    relay.reload({"history": {"maxAge": "1s"}})
    brief = relay.send()
    relay.wait_for(lambda: relay.api.get(f"/history/{brief}").status == 404, "it to expire")
    relay.reload({"history": {"enabled": False, "maxAge": "1d"}})
    assert relay.api.get(f"/history/{relay.send()}").status == 404


@pytest.mark.store("mongodb")
def test_nodes_share_it_and_it_hides_a_urls_secrets(make_relay, store):
    one, other = (make_relay({"queue": {"instanceId": name}}).start() for name in "ab")
    queue_id = one.send()
    other.wait_for(lambda: search(other, id=queue_id, event="ACCEPTED"), "the other node's event")

    place = f"127.0.0.1:{one.api_port}/nowhere"
    foreign.insert_message(store.db, "web", b"Hello.\r\n")
    foreign.insert_row(store.db, "web", http=True, targetUrl=f"http://me:hush@{place}?token=hush")
    event = other.wait_for(lambda: search(other, id="web", domain="example.test"), "its event")[-1]
    assert event.items() >= {"protocol": "http", "httpUrl": f"http://{place}"}.items()
    assert event["httpResponse"] >= 400 and "hush" not in str(event)
