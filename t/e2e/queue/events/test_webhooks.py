"""Webhooks and core/http-bounce."""

import contextlib
import hmac
import json
import smtplib
import time
from urllib.parse import parse_qsl

import pytest

from harness import DnsServer, make_message
from harness.collectors import SECRET, WebhookServer, scrape
from harness.faults import Faults
from lua_support import install

BACKLOG = 'godwit_webhook_backlog_events{endpoint="webhooks.all"}'


@pytest.fixture
def web():
    with contextlib.closing(WebhookServer()) as server:
        yield server


def recipients(count):
    return [f"r{n}@example.test" for n in range(count)]


def test_every_outcome_is_posted_signed_and_in_batches(relay, sink, web, store):
    sink.on("RCPT", "451 4.3.0 Later", match="later")
    sink.on("RCPT", "550 5.1.1 No such user", match="gone")
    relay.start({"smtpInterfaces": {"feeder": {"maxSize": 2000}},
                 "webhooks": web.settings(batchSize=10) | web.settings("few", events=["REJECTED"])})
    queue_id = relay.send(to=["later@example.test", "gone@example.test", *recipients(30)])
    with pytest.raises(smtplib.SMTPDataError):
        relay.send(make_message("x\r\n" * 1000))
    relay.wait_for_event("DEFERRED")
    relay.wait_for(lambda: relay.api.delete(f"/message/{queue_id}/001").status == 200, "a delete")
    relay.wait_for(lambda: len(web.events(event="ACCEPTED")) == 31 and web.events("few")
                   and web.events(event="DELETED") and web.events(event="DISCARDED"), "the events")

    names = [event["event"] for event in web.events(id=queue_id)]
    assert names[0] == "QUEUED" and sorted(names) == [
        *["ACCEPTED"] * 30, "DEFERRED", "DELETED", "QUEUED", "QUEUE_BOUNCE", "REJECTED"]
    assert len({event["eventId"] for event in web.events()}) == len(web.events())
    rejected, = web.events("few")
    assert rejected in web.events() and rejected.items() >= {
        "node": "default", "to": "gone@example.test", "code": 550, "status": "5.1.1"}.items()
    assert max(len(json.loads(post.body)["events"]) for post in web.posts) == 10
    for post in web.posts:
        signature = dict(part.split("=") for part in post.headers["Godwit-Signature"].split(","))
        assert abs(int(signature["t"]) - time.time()) < 120
        assert signature["v1"] == hmac.new(
            SECRET.encode(), signature["t"].encode() + b"." + post.body, "sha256").hexdigest()


def test_an_outage_a_stop_and_a_kill_lose_nothing(relay, store, web):
    web.answer = lambda body: 503
    relay.start({"webhooks": web.settings(batchSize=7, timeout="10m")})
    first = relay.send(to=recipients(20))
    store.wait_until_empty()
    relay.wait_for_event("WEBHOOK_FAILED", endpoint="webhooks.all", status=503)

    web.gate.clear()
    begun = web.begun
    relay.wait_for(lambda: web.begun > begun, "a request that gets no answer")
    relay.restart()
    relay.wait_for(lambda: scrape(relay)[BACKLOG] == 21, "the backlog to be counted")
    last = relay.send()
    relay.kill()

    web.answer = lambda body: 200
    web.gate.set()
    relay.start()
    relay.wait_for(lambda: web.events(event="ACCEPTED", id=last), "the last event")
    assert [event["event"] for event in web.events(id=first)] == ["QUEUED", *["ACCEPTED"] * 20]
    assert web.events(event="QUEUED", id=last)
    relay.wait_for(lambda: scrape(relay)[BACKLOG] == 0, "the backlog to go")


def test_a_refused_event_holds_up_no_other_and_is_kept(relay, store, web):
    def answer(body):
        return 413 if body.count(b"eventId") > 5 else 400 if b"odd" in body else 200

    def taken():
        return [event["to"] for event in web.events()]

    web.answer = lambda body: 503
    relay.start({"webhooks": web.settings(events=["ACCEPTED"])})
    odd = ["odd1@example.test", "odd2@example.test"]
    relay.send(to=[odd[0], *recipients(20)[:9], odd[1], *recipients(20)[9:]])
    store.wait_until_empty()
    relay.stop()
    web.answer = answer
    relay.start()
    relay.wait_for(lambda: len(taken()) >= 20, "the other events")
    relay.send(to="later@example.test")
    relay.wait_for(lambda: "later@example.test" in taken(), "a later event")
    assert taken() == [line["to"] for line in relay.events("ACCEPTED") if line["to"] not in odd]
    assert len(relay.events("WEBHOOK_REFUSED", endpoint="webhooks.all", status=400)) == 2
    assert scrape(relay)[BACKLOG.replace("webhooks.", "refused.webhooks.")] == 2

    relay.kill()
    web.answer = lambda body: 400 if b"odd1" in body else 200
    relay.start()
    relay.wait_for(lambda: odd[1] in taken(), "the one that is now welcome")


def test_an_endpoint_that_refuses_everything_loses_nothing(relay, web, store):
    web.answer = lambda body: 400
    relay.start({"webhooks": web.settings(events=["ACCEPTED"])})
    relay.send(to=recipients(12))
    relay.wait_for_events("WEBHOOK_REFUSED", 12)
    web.answer = lambda body: 200
    relay.wait_for(lambda: {event["to"] for event in web.events()} == set(recipients(12)),
                   "every event")


def test_an_open_look_up_moves_to_the_new_name_server(relay, dns, web):
    dns.fail("hooks.example.test", "SILENCE")
    url = web.url.replace("127.0.0.1", "hooks.example.test") + "/all"
    relay.start({"webhooks": web.settings(url=url, timeout="10m"), "dns": {"timeout": "1m"}})
    queue_id = relay.send()
    relay.wait_for(lambda: dns.asked("hooks.example.test"), "the question")
    with contextlib.closing(DnsServer()) as other:
        other.add("hooks.example.test", "A", "127.0.0.1")
        relay.reload({"dns": {"nameservers": [other.address]}})
        relay.wait_for(lambda: web.events(id=queue_id), "the events")
    assert not relay.events("WEBHOOK_FAILED")


def test_look_ups_follow_a_reload(relay, dns, web):
    dns.add("hooks.example.test", "A", "127.0.0.2")  # Where the server is not.
    url = web.url.replace("127.0.0.1", "hooks.example.test") + "/all"
    relay.start({"webhooks": web.settings(url=url)})
    queue_id = relay.send()
    relay.wait_for_event("WEBHOOK_FAILED")
    with contextlib.closing(DnsServer()) as other:
        other.add("hooks.example.test", "A", "127.0.0.1")
        relay.reload({"dns": {"nameservers": [other.address]}})
        relay.wait_for(lambda: web.events(id=queue_id), "the events")


@pytest.mark.faults
@pytest.mark.store("mongodb")
def test_an_event_is_stored_before_its_row_goes(relay, store, web):
    faults = Faults(relay)
    web.answer = lambda body: 503
    relay.start({"webhooks": web.settings(events=["ACCEPTED"])})
    faults.arm("rows-delete", "kill")
    with contextlib.suppress(OSError):
        relay.send(to=recipients(40))
    relay.wait()
    relay.kill()
    assert len(store.deliveries()) < 40
    web.answer = lambda body: 200
    relay.start()
    relay.wait_for(lambda: {event["to"] for event in web.events()} == set(recipients(40)),
                   "an event for each recipient")


@pytest.mark.store("mongodb")
def test_one_node_posts_what_a_stopped_one_left(make_relay, store, web):
    def node(name):
        return make_relay({"queue": {"instanceId": name},
                           "webhooks": web.settings(events=["QUEUED"])}).start()

    first, second, leaver = node("a"), node("b"), node("c")
    web.answer = lambda body: 503 if b'"node":"c"' in body else 200
    left = leaver.send()
    leaver.stop()
    own = second.send()
    web.answer = lambda body: 200
    first.wait_for(lambda: web.events(id=left), "the stopped node's event")
    records = store.db["mail.records"]
    first.wait_for(lambda: not records.count_documents({"_id": {"$regex": "^outbox"}}), "no more")
    assert sorted((event["node"], event["id"]) for event in web.events()) == [
        ("b", own), ("c", left)]


@pytest.mark.faults
@pytest.mark.store("mongodb")
def test_one_node_posts_what_a_killed_one_left(make_relay, store, web):
    heir, victim = (make_relay({"queue": {"instanceId": name},
                                "webhooks": web.settings(events=["QUEUED"])}) for name in "ab")
    for node in heir, victim:
        Faults(node, 4)  # Leases of five seconds.
        node.start()
    heir.wait_for_event("NODE_UP", node="b")
    web.answer = lambda body: 503
    left = [victim.send() for _ in range(3)]
    victim.kill()
    web.answer = lambda body: 200
    heir.wait_for(lambda: web.events(id=left[-1]), "the killed node's events")
    # A crash may repeat an event, and then it has the same eventId.
    distinct = {event["eventId"]: (event["node"], event["id"]) for event in web.events()}
    assert list(distinct.values()) == [("b", id) for id in left]
    assert heir.events("NODE_DOWN", node="b")


@pytest.mark.store("mongodb")
def test_what_stays_refused_of_a_stopped_node_holds_up_no_other(make_relay, store, web):
    def node(name):
        return make_relay({"queue": {"instanceId": name},
                           "webhooks": web.settings(events=["ACCEPTED"])}).start()

    def waiting(outbox):
        return store.db["mail.records"].count_documents({"_id": {"$regex": f"^outbox {outbox}"}})

    web.answer = lambda body: 400
    leavers = node("b"), node("c")
    for count, (leaver, to) in enumerate(
            zip([leavers[0], *leavers], ["odd", "same-node", "other-node"]), 1):
        leaver.send(to=f"{to}@example.test")
        leaver.wait_for(lambda: (waiting("refused"), waiting("webhooks")) == (count, 0), "refusal")
    for leaver in leavers:
        leaver.stop()
    web.answer = lambda body: 400 if b"odd@" in body else 200
    heir = node("a")
    heir.wait_for(lambda: len(web.events()) >= 2, "the events that are now welcome")
    assert {event["to"] for event in web.events()} == {"same-node@example.test",
                                                       "other-node@example.test"}
    heir.wait_for(lambda: waiting("refused") == 1, "only the odd one to be left")


def test_a_burst_that_takes_several_writes_keeps_its_order(relay, web, store):
    install(relay, """app.addHook("queue:release", function()
        string.gsub("x", "x", function() -- Here it cannot be suspended.
            for n = 1, 8000 do app.remotelog("burst", false, "HELD", { n = n }) end
        end)
    end)""").start({"webhooks": web.settings(batchSize=1, events=["HELD"]),
                    "hooks": {"cpuLimit": "60s"}})
    relay.send()
    relay.wait_for(lambda: len(web.events()) >= 20, "the first of them")
    assert [event["n"] for event in web.events()[:20]] == list(range(1, 21))


def test_http_bounce(relay, sink, web, store):
    sink.on("RCPT", "550 5.1.1 No & never", match="gone")
    web.answer = lambda body: 500 if b"gone-unwanted" in body else 200
    relay.start({"plugins": {"core/http-bounce": {"enabled": "main", "url": web.url}}})
    relay.send(sender="", to="gone-silent@example.test")
    relay.wait_for_event("REJECTED", id=relay.send(to="gone-unwanted@example.test"))
    travelled = relay.send(b"X-FBL: c7\r\nAuto-Submitted: auto-generated\r\n"
                           + b"Received: by hop\r\n" * 26 + make_message(), to="gone@example.test")
    relay.wait_for_event("QUEUE_BOUNCE", id=travelled)

    post, = relay.wait_for(lambda: [post for post in web.posts if post.status == 200], "the form")
    assert post.headers["Content-Type"] == "application/x-www-form-urlencoded"
    form = dict(parse_qsl(post.body.decode()))
    assert abs(int(form.pop("time")) / 1000 - time.time()) < 120
    assert form == {"id": travelled, "seq": "001", "to": "gone@example.test", "fbl": "c7",
                    "sessionId": relay.wait_for_event("QUEUED", id=travelled)["session"],
                    "returnPath": "sender@origin.test", "category": "recipient",
                    "response": "550 5.1.1 No & never"}
    web.answer = lambda body: 200
    relay.restart()
    relay.wait_for(lambda: [post for post in web.posts
                            if b"gone-unwanted" in post.body and post.status == 200], "the retry")
    assert not any(b"gone-silent" in post.body for post in web.posts)


def test_an_endpoint_needs_a_secret_and_known_events(relay, web):
    for wrong, error in ({"secret": None}, "needs both url and secret"), (
            {"secret": SECRET, "events": ["DELIVERED"]}, "ACCEPTED"):
        relay.configure({"webhooks": web.settings(**wrong)})
        result = relay.run("--check-config")
        assert result.returncode != 0 and error in result.stderr
    relay.configure({"webhooks": web.settings(secret="short", events=["*"])})
    result = relay.run("--check-config")
    assert result.returncode == 0 and "secret of under 16 bytes" in result.stderr
