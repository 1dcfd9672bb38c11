"""Searching the queue, asking why mail waits, acting on it in bulk, pauses and status."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest

from harness import foreign, make_message
from harness.faults import Faults
from queue_support import LATER, act, search, wait_until_why, why


def names(rows):
    return [row["recipient"].partition("@")[0] for row in rows]


def status_of(relay, kind, name):
    return {entry["name"]: entry for entry in relay.api.get("/status").ok()[kind]}[name]


def test_search_hold_release_retry_reroute_and_bounce(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    sink.on("RCPT", "452 4.2.2 Mailbox full", match="<b@")
    relay.start(LATER)
    first = relay.send(make_message(subject="=?utf-8?q?Gr=C3=BC=C3=9Fe?="), sender="ann@one.test",
                       to=["a@example.test", "b@other.test"])
    second = relay.send(sender="bob@two.test", to="c@example.test")
    relay.send(sender="", to="d@example.test")
    relay.wait_for(lambda: len(search(relay, state="deferred")) == 4, "four deferred rows")

    for query, expected in [
            ({}, "abcd"), ({"order": "newest"}, "dcba"), ({"sender": "*@ONE.test"}, "ab"),
            ({"sender": "<>"}, "d"), ({"sender": "ann"}, ""), ({"user": "*"}, ""),
            ({"recipient": "c@example.test"}, "c"), ({"domain": "example.test"}, "acd"),
            ({"zone": "bounces"}, ""), ({"reply": "mailbox FULL"}, "b"), ({"subject": "üße"}, "ab"),
            ({"id": first, "order": "newest"}, "ba"), ({"id": first, "seq": "002"}, "b"),
            ({"olderThan": "1h"}, ""), ({"newerThan": "1h"}, "abcd"), ({"state": "queued,held"}, "")
    ]:
        assert names(search(relay, **query)) == list(expected), query
        assert names(search(relay, limit=1, **query)) == list(expected), query
    shown = relay.api.get(f"/queue/messages/{first}").ok()
    assert (shown["sender"], shown["subject"]) == ("ann@one.test", "Grüße")
    row = shown["rows"][1]
    assert (row["attempts"], row["why"]["code"], row["why"]["until"]) == (1, "retry", row["due"])
    assert "452 4.2.2 Mailbox full" in [entry["message"] for entry in row["trace"]]

    assert act(relay, "hold", sender="ann@one.test", dryRun=True) == {"changed": 2}
    assert not search(relay, state="held")
    assert act(relay, "hold", sender="ann@one.test", reason="Under review") == {"changed": 2}
    assert act(relay, "hold", id=first) == {"unchanged": 2}
    relay.wait_for_events("HELD", 2, id=first, reason="Under review")
    assert len(relay.api.get("/history?sender=ann@one.test&event=held").ok()["events"]) == 2
    assert not relay.api.get("/history?sender=%3C%3E&event=held").ok()["events"]
    assert relay.api.get("/history?sender=%3C%3E&event=deferred").ok()["events"]
    sink.behave()
    relay.restart()
    assert why(relay, first)["code"] == "held"
    backlog = status_of(relay, "zones", "default")["backlog"]
    assert backlog == {"queued": 0, "deferred": 2, "held": 2, "oldestDue": None}

    assert act(relay, "reroute", id=second, toZone="bounces") == {"changed": 1}
    assert act(relay, "retry", domain="example.test") == {"changed": 2, "unchanged": 1}
    relay.wait_for_event("ACCEPTED", id=second, zone="bounces")
    assert act(relay, "release", recipient="b@*") == {"changed": 1}
    released, = search(relay, recipient="b@*")
    assert {key: row[key] for key in ("due", "attempts", "reply")}.items() <= released.items()

    relay.wait_for(lambda: len(store.deliveries()) == 2, "the retried mail to go")
    assert act(relay, "bounce", all=True, reason="Closed account") == {"changed": 2}
    store.wait_until_empty()
    notices = [message for message in sink.accepted if message.recipients == ["ann@one.test"]]
    assert len(notices) == 2 and b"Closed account" in notices[0].data
    for event in ("UNHELD", "RETRIED", "REROUTED"):
        assert relay.events(event)


def test_a_mistaken_order_does_nothing(relay, store):
    relay.start()
    for path, body, error in [
            ("delete", {}, "Give a filter"), ("delete", {"sender": ""}, "sender must be text"),
            ("delete", {"zone": "default", "sendr": "a@b"}, "sendr is not a parameter"),
            ("delete?dryRun=true", {"all": True}, "not the query"),
            ("delete", {"all": True, "dryRun": "yes"}, "true or false"),
            ("delete", {"olderThan": "soon"}, "duration"), ("hold", {"state": "odd"}, "queued,"),
            ("hold", {"all": True, "cursor": "1.zz"}, "cursor"),
            ("reroute", {"all": True}, "toZone"),
            ("reroute", {"all": True, "toZone": "typo"}, "not a zone")]:
        reply = relay.api.post(f"/queue/actions/{path}", body)
        assert reply.status == 400 and error in reply.json["error"], (path, body)
    assert relay.api.post("/queue/actions/explode", {"all": True}).status == 404
    assert relay.api.put("/pauses/zone/typo").status == 400
    for name in ("sender/shop.test", "sender/ann@", "sender/ann*@shop.test", "user/*",
                 "sender/Ann <ann@shop.test>", "sender/ ann@shop.test", "sender/@.shop.test",
                 "sender/ann@shop.test,bob@shop.test", "domain/*.test", "domain/@a.test",
                 "domain/bob@a.test", "domain/a.test.", "domain/[127.0.0.1]"):
        assert relay.api.put(f"/pauses/{quote(name)}").status == 400, name
    assert relay.api.get("/queue/messages?limit=5000").status == 400


def test_a_large_queue_is_walked_in_slices(relay, store):
    relay.start({"smtpInterfaces": {"feeder": {"maxRecipients": 1000}}})
    relay.api.put("/pauses/zone/default").ok()
    relay.api.put("/pauses/zone/bounces").ok()
    sent = [(relay.send(to=[f"{n}@{batch}.test" for n in range(750)]), batch) for batch in range(7)]
    # A row that is released between two slices of a count is in both.
    relay.wait_for(lambda: not any(row.locked for row in store.deliveries()), "the claims to end")
    assert status_of(relay, "zones", "default")["backlog"]["queued"] == 5250
    assert len(search(relay, domain="6.test", limit=400)) == 750
    for order, start in (("asc", 1499), ("desc", 3749)):
        for sort in ("id", "queued"):
            page = relay.api.get(f"/queued/active/default?sort={sort}&order={order}&start={start}"
                                 "&pageSize=2").ok()["list"]
            assert sorted(row["id"] for row in page) == [sent[1][0], sent[2][0]], (sort, order)
    progress = relay.api.post("/queue/actions/reroute",
                              {"id": sent[0][0], "sender": "*", "toZone": "bounces"}).ok()
    assert progress["examined"] == progress["changed"] >= 500
    assert act(relay, "hold", recipient="1*@3.test") == {"changed": 111}
    assert act(relay, "delete", state="held") == {"changed": 111}
    assert len(store.deliveries()) == 5250 - 111


def test_held_mail_does_not_expire(relay, store):
    relay.start({"zones": {"default": {"disabled": True}}})
    held, other = relay.send(sender=""), relay.send(sender="")
    relay.wait_for(lambda: not any(row.locked for row in store.deliveries()), "the release")
    act(relay, "hold", id=held)
    relay.restart({"queue": {"maxQueueTime": 1}})
    relay.wait_for_event("REJECTED", id=other)
    relay.wait_for(lambda: [row.id for row in store.deliveries()] == [held], "one row to be left")
    assert not relay.events("REJECTED", id=held)


def test_a_bounce_that_cannot_be_stored_keeps_the_hold(relay, sink, store):
    relay.expect_error("NOQUEUE", "BOUNCE_SEND_FAILED")
    relay.start().api.put("/pauses/zone/default").ok()
    held = relay.send()
    assert act(relay, "hold", id=held) == {"changed": 1}
    if store.name == "embedded":
        relay.restart({"queue": {"minFree": 1 << 50}})
    else:
        relay.expect_error("QUEUE_STORE_FAILED")
        store.db.command("collMod", "mail.files", validator={"absent": {"$exists": True}})
        relay.restart({"queue": {"storeTimeout": "1s"}})
    assert act(relay, "bounce", id=held) == {"busy": 1}
    assert why(relay, held)["code"] == "held"


def test_a_filter_may_spell_a_domain_either_way(relay, store):
    relay.start().api.put("/pauses/zone/default").ok()
    relay.send(sender="ann@xn--mnchen-3ya.test", to=["a@xn--bcher-kva.test", "b@other.test"])
    relay.api.post("/send", {"from": "x@y.test", "to": "ü@bücher.test", "text": "Hello"}).ok()
    for query, expected in [
            ({"domain": "Bücher.test"}, "aü"), ({"recipient": "*@bücher.*"}, "aü"),
            ({"recipient": "*@xn--bcher-kva.test"}, "aü"), ({"domain": "bücher.test."}, "aü"),
            ({"sender": "ann@münchen.test"}, "ab"), ({"sender": "*@bücher.test"}, ""),
            ({"recipient": " Bo <B@other.test>, "}, "b"), ({"recipient": "@bücher.test"}, "aü"),
            ({"domain": "＊.test"}, ""), ({"domain": "*."}, ""), ({"domain": "."}, ""),
            ({"sender": "<>"}, ""), ({"sender": "@"}, ""), ({"recipient": "mailto:*%00"}, "")]:
        assert names(search(relay, **query)) == list(expected), query


@pytest.mark.store("mongodb")
def test_rows_that_are_due_at_once_are_each_counted_once(relay, store):
    relay.start()
    due = datetime.utcnow() + timedelta(days=1)
    store.db["zone-queue"].insert_many(
        {"id": f"f{n}", "seq": "001", "domain": f"{n % 7}.test", "sendingZone": "default",
         "queued": due, "created": due, "locked": False, **({"assigned": "no"} if n % 5 else {})}
        for n in range(12000))
    relay.wait_for(lambda: status_of(relay, "zones", "default")["backlog"]["deferred"] == 12000,
                   "the count")


@pytest.mark.store("mongodb")
def test_a_deep_page_among_rows_that_are_due_at_once_is_reached_in_leaps(relay, store):
    relay.start()
    due = datetime.utcnow() + timedelta(days=1)
    ids = [f"f{n:05}" for n in range(21000)]
    store.db["zone-queue"].insert_many(
        {"id": queue_id, "seq": "001", "domain": "a.test", "sendingZone": "default", "created": due,
         "queued": due + timedelta(seconds=max(0, n - 19000) // 700), "locked": False,
         "recipient": "a@a.test", "assigned": "no"}
        for n, queue_id in enumerate(ids))
    store.db.command("profile", 2)
    page = relay.api.get("/queued/deferred/default?sort=queued&order=asc&start=19900").ok()["list"]
    store.db.command("profile", 0)
    assert [row["id"] for row in page] == ids[19900:20900]
    slices = list(store.db["system.profile"].find({"command.skip": {"$gt": 0}}))
    assert 0 < sum(each["command"]["skip"] for each in slices) < 8 * len(ids)


def submit(relay, user, sender, to="a@example.test"):
    return relay.api.post("/send", {"from": sender, "to": to, "text": "Hello"},
                          headers={"X-Authenticated-User": user}).ok()["id"]


def test_a_paused_customer_is_stopped_whenever_the_mail_comes(relay, sink, store):
    api = relay.start().api
    api.put("/pauses/zone/default").ok()
    stopped = {submit(relay, "shop", "ann@free.test"): "user Shop is paused: Spam"}
    assert api.put("/pauses/user/Shop", {"reason": "Spam"}).ok()["changed"]
    for name in ("*@b%C3%BCcher.test", "Bob@free.test", "%3C%3E"):
        api.put(f"/pauses/sender/{name}").ok()
    api.delete("/pauses/zone/default").ok()
    relay.restart()
    stopped |= {submit(relay, "SHOP", "eve@free.test"): "user Shop is paused",
                relay.send(sender="ann@xn--bcher-kva.test"): "sender @bücher.test is paused",
                relay.send(sender="bob@FREE.test"): "sender Bob@free.test is paused",
                relay.send(sender=""): "sender <> is paused"}
    for other in (submit(relay, "shopper", "ann@free.test"),
                  relay.send(sender="bob@sub.xn--bcher-kva.test")):
        relay.wait_for_event("ACCEPTED", id=other)
    relay.wait_for(lambda: len(search(relay, reply="was paused")) == 5, "all to be put off")
    for queue_id, text in stopped.items():
        wait_until_why(relay, queue_id, "paused", text)
    assert len(sink.messages) == 2 and {row["attempts"] for row in search(relay)} == {0}

    for name in ("user/shop", "sender/@xn--bcher-kva.test", "sender/bob@free.test"):
        assert relay.api.delete(f"/pauses/{name}").ok()["changed"]
    relay.wait_for_events("ACCEPTED", 6)
    relay.wait_for(lambda: [row["sender"] for row in search(relay)] == [""], "one to be left")
    relay.api.delete("/pauses/sender/%3C%3E").ok()
    store.wait_until_empty()
    assert len(sink.accepted) == 7


@pytest.mark.parametrize("pause", ["user/shop", "sender/@shop.test"])
def test_a_paused_backlog_is_looked_at_slowly_and_leaves_at_the_resume(relay, sink, store, pause):
    relay.start().api.put(f"/pauses/{pause}").ok()
    submit(relay, "shop", "ann@shop.test", to=[f"{n}@example.test" for n in range(600)])
    relay.wait_for(lambda: len(search(relay, reply="was paused")) == 600, "all to be put off")
    dues = sorted(datetime.fromisoformat(row["due"][:-1]) for row in search(relay))
    assert dues[-1] - dues[0] >= 599 * timedelta(milliseconds=5)
    assert not sink.messages
    relay.api.delete(f"/pauses/{pause}").ok()
    relay.wait_for_event("RETRIED", reason="The pause has ended")
    store.wait_until_empty()
    assert sum(len(message.recipients) for message in sink.accepted) == 600


def test_a_pause_can_be_repeated_when_there_is_no_room_for_another(relay, store):
    api = relay.start().api
    for n in range(1000):
        api.put(f"/pauses/domain/{n}.test").ok()
    assert "too many" in api.put("/pauses/domain/more.test").json["error"]
    assert api.put("/pauses/domain/7.TEST").ok()["changed"] is False


def test_a_domains_provider_is_remembered_for_as_long_as_it_has_mail(relay, sink, dns, store):
    dns.add("a.test", "MX", "10 mx.big.test.")
    dns.add("mx.big.test", "A", "127.0.0.1")
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start(LATER | {"zones": {"default": {"host": None}}})

    def providers_after_counts(deferred):
        def backlogs():
            return {each["name"]: each["backlog"]["deferred"]
                    for each in relay.api.get("/status").ok()["providers"]}

        relay.wait_for(lambda: not any(row.locked for row in relay.store.deliveries()), "claims")
        counts = [backlogs() for _ in range(4)]
        assert sum(counts[-1].values()) == deferred
        return [name for name, count in counts[-1].items() if count]

    relay.wait_for_event("DEFERRED", id=relay.send(to="x@a.test"))
    assert providers_after_counts(1) == ["mx.big.test"]
    act(relay, "delete", domain="a.test")
    assert providers_after_counts(0) == []
    relay.api.post("/send", {"from": "a@origin.test", "text": "Later", "envelope": {
        "to": "y@a.test", "deferDelivery": int(time.time() + 86400) * 1000}}).ok()
    assert providers_after_counts(1) == ["mx.big.test"]


def test_odd_names_that_mail_can_have_can_be_paused(relay, store):
    relay.start()
    for kind, name, address in (("domain", "127.0.0.9", "a@[127.0.0.9]"),
                                ("domain", "IPv6:::1", "a@[IPv6:::1]"),
                                ("domain", "a_b.test", "a@a_b.test"),
                                ("sender", "@[127.0.0.9]", "a@[127.0.0.9]"),
                                ("sender", '"a b"@shop.test', '"a b"@shop.test')):
        relay.api.put(f"/pauses/{kind}/{quote(name)}").ok()
        queue_id = relay.send(**{"to" if kind == "domain" else "sender": address})
        wait_until_why(relay, queue_id, "paused", f"{kind} {name} is paused")


def test_pauses_last_and_spare_other_mail(relay, sink, dns, store):
    for domain, host in (("a.test", "mx.big.test"), ("b.test", "mx.b.test"),
                         ("c.test", "mx.b.test")):
        dns.add(domain, "MX", f"10 {host}.")
        dns.add(host, "A", "127.0.0.1")
    api = relay.start({"zones": {"default": {"host": None}},
                       "providers": {"big": {"mx": ["big.test"], "connections": 3}}}).api
    assert api.put("/pauses/provider/big", {"reason": "Complaints"}).ok()["changed"]
    api.put("/pauses/domain/C.test").ok()
    by_provider, by_domain = relay.send(to="x@a.test"), relay.send(to="x@c.test")
    relay.restart()
    relay.wait_for_event("ACCEPTED", id=relay.send(to="x@b.test"))
    wait_until_why(relay, by_provider, "paused", "The provider big is paused: Complaints")
    wait_until_why(relay, by_domain, "paused", "domain")
    big = status_of(relay, "providers", "big")
    assert (big["backlog"]["queued"], big["pause"]["reason"]) == (1, "Complaints")
    assert big["limits"]["connections"] == 3 and len(sink.messages) == 1

    api.put("/pauses/zone/default").ok()
    api.delete("/pauses/provider/big").ok()
    api.delete("/pauses/domain/c.test").ok()
    assert [pause["kind"] for pause in api.get("/pauses").ok()["pauses"]] == ["zone"]
    wait_until_why(relay, by_provider, "paused", "zone")
    relay.wait_for(lambda: not any(row.locked for row in store.deliveries()), "the claims to end")
    assert len(sink.messages) == 1
    api.delete("/pauses/zone/default").ok()
    store.wait_until_empty()
    assert len(relay.events("PAUSED")) == len(relay.events("RESUMED")) == 3


@pytest.mark.store("mongodb")
def test_other_nodes_heed_pauses_and_keep_their_claims(make_relay, sink, store):
    one, two = (make_relay(store=store).start({"queue": {"instanceId": name}})
                for name in ("one", "two"))
    one.api.put("/pauses/zone/default").ok()
    two.wait_for(lambda: two.api.get("/pauses").ok()["pauses"], "the pause to be heard of")
    paused = two.send()
    assert why(two, paused)["code"] == "paused"
    two.wait_for(lambda: not store.deliveries()[0].locked, "the row to be released")
    hold = sink.hold("DOT")
    one.api.delete("/pauses/zone/default").ok()
    hold.wait_until_reached()
    two.wait_for(lambda: not two.api.get("/pauses").ok()["pauses"], "the end to be heard of")
    codes = {why(relay, paused)["code"]: relay for relay in (one, two)}
    assert set(codes) == {"sending", "otherNode"}
    assert act(codes["otherNode"], "delete", id=paused) == {"busy": 1}
    hold.release()
    store.wait_until_empty()

    one.api.put("/pauses/sender/@shop.test").ok()
    two.wait_for(lambda: two.api.get("/pauses").ok()["pauses"], "the pause to be heard of")
    put_off = two.send(sender="ann@shop.test")
    two.wait_for(lambda: search(two, reply="was paused"), "the other node to put it off")
    act(one, "delete", id=put_off)

    foreign.insert_message(store.db, "f1", b"Body\r\n", data={"user": "carol"})
    foreign.insert_row(store.db, "f1", sendingZone="lost")
    assert why(one, "f1")["code"] == "noZone"
    act(one, "hold", user="carol")
    assert store.db["zone-queue"].find_one()["queued"] > datetime.utcnow() + timedelta(days=10**6)
    act(one, "reroute", zone="lost", toZone="default")
    assert act(two, "release", all=True) == {"changed": 1}
    store.wait_until_empty()
    assert len(sink.accepted) == 2


def test_why_and_status_name_the_limits_in_force(relay, sink, store):
    hold = sink.hold("DOT", times=1)
    relay.start({**LATER, "domainConfig": {"example.test": {"maxConnections": 1},
                                           "slow.test": {"messageRate": "1/hour"}}})
    sending = relay.send()
    hold.wait_until_reached()
    assert why(relay, sending)["code"] == "sending"
    behind = relay.send()
    wait_until_why(relay, behind, "limit", "all of its 1 connections")
    assert act(relay, "hold", domain="example.test") == {"changed": 1, "busy": 1}
    assert status_of(relay, "zones", "default")["sending"] == 1
    hold.release()

    relay.wait_for_event("ACCEPTED", id=relay.send(to="a@slow.test"))
    limited = wait_until_why(relay, relay.send(to="b@slow.test"), "limit", "rate limit")
    assert limited["until"] > (datetime.utcnow() + timedelta(minutes=50)).isoformat()
    sink.on("RCPT", "421 4.7.28 Rate limited, slow down")
    slowed = relay.send(to="c@other.test")
    relay.wait_for_event("SLOWDOWN")
    wait_until_why(relay, slowed, "retry")

    status = relay.api.get("/status").ok()
    gates = {gate["kind"]: gate for gate in status["shaping"]}
    assert gates["domain"]["holdsMail"] and gates["provider"]["slowedToPerMinute"] > 0
    zone = status_of(relay, "zones", "default")
    assert zone["counters"] == {"received": 5, "delivered": 2, "deferred": 1, "rejected": 0}
    assert (zone["lastFailure"]["id"], zone["lastFailure"]["domain"]) == (slowed, "other.test")
    assert zone["backlog"].pop("oldestDue") < status["time"]
    assert zone["backlog"] == {"queued": 1, "deferred": 1, "held": 1}
    points = relay.api.get("/status/series?zone=default").ok()["points"]
    assert sum(point["counts"]["delivered"] for point in points) == 2
    assert points[-1]["backlog"]["held"] == 1
    assert relay.api.get("/status/series?zone=bounces&span=day").ok()["stepSeconds"] == 240


def test_a_slowed_provider_at_its_connection_limit_is_not_said_to_be_at_a_rate(relay, sink, dns,
                                                                               store):
    dns.add("example.test", "MX", "10 mx.big.test.")
    dns.add("mx.big.test", "A", "127.0.0.1")
    sink.on("RCPT", "450 4.7.28 Rate limited, slow down", times=1)
    relay.start({**LATER, "zones": {"default": {"host": None}}, "shaping": {"recoveryTime": "1h"},
                 "providers": {"big": {"mx": ["big.test"], "connections": 1}}})
    relay.send()
    relay.wait_for_event("SLOWDOWN")
    hold = sink.hold("DOT")
    relay.send()
    hold.wait_until_reached()
    wait_until_why(relay, relay.send(), "limit", "provider big is at its connection limit")
    hold.release()


def test_why_names_a_stalled_zone(relay, sink, dns, store):
    for n in range(3):
        dns.add(f"{n}.test", "MX", f"10 mx{n // 2}.slow.test.")
        dns.add(f"mx{n}.slow.test", "A", "127.0.0.1")
    hold = sink.hold("RCPT")
    relay.start({"zones": {"default": {"host": None, "processes": 1, "connections": 4,
                                       "maxRecipients": 1}}})
    relay.send(to=[f"{n}@0.test" for n in range(4)])
    hold.wait_until_reached(4)
    crowded_out = relay.send(to="a@1.test")
    relay.send(to="a@2.test")
    wait_until_why(relay, crowded_out, "limit", "The zone default is stalled")
    hold.release()


@pytest.mark.store("mongodb")
def test_why_names_a_zone_that_yields(make_relay, sink, store):
    one, two = (make_relay(store=store).start({
        "queue": {"instanceId": name},
        "zones": {"default": {"processes": 1, "connections": 1, "disabled": name == "one"}}})
        for name in ("one", "two"))
    one.wait_for_event("NODE_UP")
    hold = sink.hold("DOT")
    sending = two.send()
    hold.wait_until_reached()
    behind = two.send()
    with ThreadPoolExecutor() as pool:
        action = pool.submit(act, one, "hold", id=sending)
        wait_until_why(two, behind, "paused", "yields to another node's action")
        assert action.result() == {"busy": 1}
    hold.release()


@pytest.mark.store("mongodb")
@pytest.mark.faults
def test_why_names_a_lapsed_lease(relay, sink, store):
    Faults(relay, speed=4)
    hold = sink.hold("DOT")
    relay.start({"queue": {"storeTimeout": "5m"},
                 "zones": {"default": {"processes": 1, "connections": 1}}}).send()
    hold.wait_until_reached()
    behind = relay.send()
    writer = relay.child("store/writer")
    os.kill(writer, signal.SIGSTOP)
    try:
        wait_until_why(relay, behind, "noSender", "until it has renewed its lease")
    finally:
        os.kill(writer, signal.SIGCONT)
    hold.release()
    relay.kill()


def test_scheduled_and_capped_mail_says_so(relay, store):
    tomorrow = datetime.utcnow() + timedelta(days=2)
    relay.start({"pools": {"cold": [{"address": "127.0.0.12", "warmupCap": 1,
                                     "warmupStart": tomorrow.date().isoformat()}]},
                 "zones": {"default": {"pool": "cold"}},
                 "plugins": {"core/default-headers": {"futureDate": True}}})
    assert wait_until_why(relay, relay.send(), "warmup")["until"].endswith("Z")
    scheduled = relay.send(f"Date: {tomorrow:%a, %d %b %Y %H:%M:%S} +0000\n\nBody\n")
    wait_until_why(relay, scheduled, "scheduled")
    assert act(relay, "retry", state="deferred") == {"unchanged": 1}
    assert act(relay, "retry", id=scheduled) == {"changed": 1}
