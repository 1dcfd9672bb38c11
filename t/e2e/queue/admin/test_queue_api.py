"""ZoneMTA's routes on the queue, and the suppression list."""

import re
import time
from datetime import datetime, timedelta

import pytest

from harness import Hold, foreign, make_message

LATER = {"queue": {"deferTimes": ["1h"]}}
MISSING = {"error": "Selected message does not exist"}


def counted(relay, zone=""):
    counter = relay.api.get(f"/counter/zone/{zone}").ok()
    return counter["active"]["rows"], counter["deferred"]["rows"]


def test_a_message_is_counted_listed_shown_fetched_retried_and_deleted(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    api = relay.start(LATER).api
    body = b"".join(b"line %07d\r\n" % n for n in range(50_000))
    long = relay.send(make_message(body), to=["a@example.test", "b@example.test"])
    short = relay.send(to="c@example.test")
    relay.wait_for(lambda: counted(relay) == (0, 3), "three deferred rows")

    entries = [{"key": "bounces", "value": 0}, {"key": "default", "value": 3}]
    assert api.get("/counter/zone/").ok()["deferred"] == {"entries": entries, "rows": 3}
    assert counted(relay, "nowhere") == (0, 0)

    listed = api.get("/queued/deferred/default").ok()
    assert (listed["zone"], listed["type"]) == ("default", "deferred")
    assert [row["recipient"][0] for row in listed["list"]] == ["c", "b", "a"]
    assert list(listed["list"][0]) == ["id", "zone", "recipient", "created", "queued", "deferred"]
    page = api.get("/queued/deferred/default?order=asc&start=1&pageSize=1").ok()
    assert [row["recipient"] for row in page["list"]] == ["b@example.test"]
    assert api.get("/queued/active/default").ok() == {"zone": "default", "type": "queued",
                                                      "list": []}
    assert api.get("/queued/deferred/").ok() == {"zone": "all", "type": "deferred", "list": []}

    shown = api.get(f"/message/{long}").ok()
    assert shown["meta"]["to"] == ["a@example.test", "b@example.test"]
    assert [(row["seq"], row["status"]) for row in shown["messages"]] == [
        ("001", "DEFERRED"), ("002", "DEFERRED")]
    deferred = shown["messages"][0]["deferred"]
    assert (deferred["count"], deferred["response"]) == (1, "451 4.3.0 Later")
    assert "451 4.3.0 Later" in [entry["message"] for entry in deferred["log"]]

    whole = api.get(f"/fetch/{long}")
    assert whole.headers["Content-Type"] == "message/rfc822"
    header, _, fetched = whole.body.partition(b"\r\n\r\n")
    assert b"Subject: Test" in header and fetched == body
    assert api.get(f"/fetch/{short}?body=yes").body == b"Hello.\r\n"
    for path in ("/message/none", "/fetch/none"):
        assert (api.get(path).status, api.get(path).json) == (404, MISSING)

    sink.script.clear()
    assert api.put(f"/message/{long}/002").ok() == {"success": True}
    relay.wait_for_event("ACCEPTED", id=long, seq="002")
    assert api.delete(f"/message/{long}/").ok() == {"success": True}
    assert api.delete("/message/none/").ok() == {"success": True}
    relay.wait_for(lambda: [row.id for row in store.deliveries()] == [short], "one row to be left")
    api.delete(f"/message/{short}/001").ok()
    store.wait_until_empty()
    assert len(relay.events("DELETED", reason="Deletion requested from API")) == 2
    assert len(sink.messages) == 1


def test_a_delete_reaches_the_window_and_spares_what_is_being_sent(relay, sink, store):
    hold = Hold()
    sink.on("DATA", hold)
    api = relay.start({"domainConfig": {"example.test": {"maxConnections": 1}}}).api
    sending = relay.send()
    hold.wait_until_reached()
    waiting = relay.send()
    assert [row.locked for row in store.deliveries()] == [True, True]
    assert counted(relay) == (2, 0)
    assert len(api.get("/queued/active/default").ok()["list"]) == 2
    assert api.get("/skipdomains/default").ok() == {"skipDomains": ["example.test"]}
    assert api.get("/skipdomains/bounces").ok() == {"skipDomains": False}
    lock = api.get(f"/message/{sending}").ok()["messages"][0]["lock"]
    assert (lock["key"], lock["maxConnections"]) == (f"lock {sending} 001", 1)
    assert "lock" not in api.get(f"/message/{waiting}").ok()["messages"][0]
    assert '"claimedRows": 2' in api.get("/internals").text

    for queue_id in (sending, waiting):
        api.delete(f"/message/{queue_id}/").ok()
    assert [row.id for row in store.deliveries()] == [sending]
    hold.release()
    store.wait_until_empty()
    assert [line.fields["id"] for line in relay.events("ACCEPTED")] == [sending]
    assert '"delivered": 1' in api.get("/internals").text
    assert '"delivered": 0' in api.get("/internals/clear-counters").text


def test_the_blacklist_names_its_cause(relay, sink, store):
    sink.on("RCPT", "550 5.7.1 127.0.0.1 listed at spamhaus")
    relay.start(LATER)
    queue_id = relay.send()
    entry, = relay.wait_for(lambda: relay.api.get("/blacklist").ok()["list"], "a listing")
    assert abs(entry.pop("created") / 1000 - time.time()) < 60
    assert entry == {"id": queue_id, "seq": "001", "address": "127.0.0.1", "domain": "example.test",
                     "response": "550 5.7.1 127.0.0.1 listed at spamhaus"}


@pytest.mark.store("mongodb")
def test_no_reply_holds_a_key_or_a_password(relay, store):
    secrets = {"mxAuth": {"user": "u", "pass": "SECRET"}, "http": True,
               "targetUrl": "https://u:SECRET@hook.test/in?key=SECRET",
               "dkim": {"hashAlgo": "sha256", "keys": [{"privateKey": "SECRET"}]}}
    talk = [("client", "AUTH PLAIN SECRET"), ("server", "535 No"), ("client", "AUTH LOGIN"),
            ("server", "334 VXNlcm5hbWU6"), ("client", "SECRET"), ("server", "235 Fine"),
            ("client", "MAIL FROM:<>")]
    foreign.insert_message(store.db, "f1", b"Body\r\n", data=secrets)
    foreign.insert_row(store.db, "f1", queued=datetime.utcnow() + timedelta(hours=1), **secrets,
                       _deferred={"count": 1, "first": 1, "last": 1,
                                  "response": "POST https://u:SECRET@hook.test/in failed",
                                  "log": [{"tnx": who, "message": text} for who, text in talk]})
    relay.start()
    for path in ("/message/f1", "/queue/messages/f1", "/queue/why/f1", "/queue/messages"):
        text = relay.api.get(path).text
        assert "https://hook.test/in" in text and "SECRET" not in text, path
    shown = relay.api.get("/message/f1").ok()
    assert shown["meta"]["dkim"] == {"hashAlgo": "sha256"}
    assert shown["messages"][0]["deferred"]["log"][-1]["message"] == "MAIL FROM:<>"


def test_suppressed_recipients_are_dropped(relay, sink, store):
    api = relay.start().api
    address = api.post("/suppressionlist", {"address": " Gone@Example.Test "}).ok()["suppressed"]
    assert re.fullmatch("[0-9a-f]{24}", address["id"]) and address["address"] == "gone@example.test"
    domain = api.post("/suppressionlist", form={"domain": "Bücher.test"}).ok()["suppressed"]
    assert domain["domain"] == "xn--bcher-kva.test"
    assert api.post("/suppressionlist", {}).ok() == {"error": "No address or domain defined"}
    assert api.delete("/suppressionlist", {"id": "12"}).ok() == {"error": "Invalid entry ID"}
    listed = api.get("/suppressionlist").ok()["suppressed"]
    assert [entry["id"] for entry in listed] == [domain["id"], address["id"]]
    first = api.get("/suppressionlist?limit=1").ok()
    second = api.get(f"/suppressionlist?cursor={first['cursor']}").ok()
    assert first["suppressed"] + second["suppressed"] == listed and second["cursor"] is None
    assert api.get("/suppressionlist?address=GONE@example.test").ok()["suppressed"] == listed[1:]

    recipients = ["kept@example.test", "GONE@example.test", "Jörg@bücher.test"]
    for drops in (1, 2):
        relay.send(to=recipients)
        relay.wait_for_events("DROP", drops, suppressedAddress="gone@example.test")
        relay.wait_for_events("DROP", drops, suppressedDomain="xn--bcher-kva.test")
        store.wait_until_empty()
        if drops == 1:
            relay.restart()
    assert api.delete("/suppressionlist", {"id": address["id"]}).ok() == {"deleted": address["id"]}
    relay.wait_for_event("ACCEPTED", id=relay.send(to="gone@example.test"))
    assert [message.recipients for message in sink.messages] == [
        ["kept@example.test"], ["kept@example.test"], ["gone@example.test"]]


@pytest.mark.store("mongodb")
def test_entries_that_other_programs_write_are_heeded(relay, store):
    entries = store.db["suppressionlist"]
    entries.insert_many({"_id": foreign.object_id(timedelta(days=9)), "address": f"{n}@old.test",
                         "created": datetime.utcnow()} for n in range(4000))
    relay.start()
    assert {"suppressed_address", "suppressed_domain", "list_by_newer"} <= set(
        entries.index_information())
    assert len(relay.api.get("/suppressionlist").ok()["suppressed"]) == 4000

    def is_dropped(recipient):
        queue_id = relay.send(to=recipient)
        return relay.wait_for(lambda: relay.events("DROP", id=queue_id) or relay.events(
            "ACCEPTED", id=queue_id), "an outcome")[0].name == "DROP"

    assert is_dropped("3999@old.test") and not is_dropped("4000@old.test")
    keys = {"new": foreign.object_id(), "imported": foreign.object_id(timedelta(days=30)),
            "odd": "a text"}
    for name in ("imported", "new", "odd"):
        entries.insert_one({"_id": keys[name], "domain": f"{name}.test"})
        relay.wait_for(lambda: is_dropped(f"a@{name}.test"), f"the {name} entry to count")
    entries.delete_one({"address": "7@old.test"})
    assert not is_dropped("7@old.test")
