"""Tags come back in a message's events, and can be searched, acted on and counted."""

import contextlib

from access_support import add_tenant, send_as
from harness import free_port, make_message
from harness.api import Api
from harness.collectors import WebhookServer
from harness.ctl import Ctl
from test_late_reports import ON, bounce, complaint, hand_in
from test_unsubscribe import ONE_CLICK, path_of

MAIL = {"from": "a@origin.test", "to": "b@example.test", "text": "Hi."}
NOTHING = dict.fromkeys(
    ["queued", "delivered", "deferred", "bounced", "dropped", "complained", "unsubscribed"], 0)


def counts(api, tag, query=""):
    answer = api.get(f"/tags/{tag}{query}").ok()
    del answer["tag"]
    return answer


def test_tags_by_every_way_in(relay, sink, store):
    with contextlib.closing(WebhookServer()) as web:
        api = relay.start({"webhooks": web.settings(events=["QUEUED", "ACCEPTED"])}).api
        tagged = b"X-Godwit-Tags: spring ,\r\n =?utf-8?q?gr=C3=BCn?=\r\nx-godwit-tags: spring\r\n"
        ids = [relay.send(tagged + make_message()),
               api.post("/send-raw", body=tagged + make_message()).ok()["id"],
               api.post("/send", MAIL | {"tags": ["spring", "grün"]}).ok()["id"],
               api.post("/send", MAIL | {"tags": "spring",
                                         "headers": {"X-Godwit-Tags": "grün"}}).ok()["id"]]
        relay.wait_for(lambda: len(web.events(event="ACCEPTED")) == 4, "the events")
        for name in "QUEUED", "ACCEPTED":
            assert {event["id"]: event["tags"] for event in web.events(event=name)} == \
                dict.fromkeys(ids, ["spring", "grün"])
        assert not any(b"tags" in message.header.lower() for message in sink.messages)
        found = api.get("/history?tag=gr%C3%BCn&event=ACCEPTED").ok()["events"]
        assert sorted(event["id"] for event in found) == sorted(ids)
        assert api.get("/history?tag=spr").ok()["events"] == []

        for tags, cause in (["x" * 101], "100 bytes"), (list(range(11)), "10 tags"), \
                           ([{}], "must be text"), (["a\nb"], "one line"), ("a, ..", "cannot be"):
            assert cause in api.post("/send", MAIL | {"tags": tags}).json["error"]
        long = b"X-Godwit-Tags: " + b"x" * 101 + b"\r\n" + make_message()
        assert "100 bytes" in api.post("/send-raw", body=long).json["error"]
        relay.restart()
    assert counts(relay.api, "spring") == NOTHING | {"queued": 4, "delivered": 4}


def test_each_tenant_counts_and_steers_its_own(relay, sink, store):
    api = relay.start().api
    sink.on("rcpt", "550 5.1.1 No such user", match="gone@")
    sink.on("rcpt", "450 4.2.0 Later", match="slow@")
    one, two = add_tenant(relay, "one"), add_tenant(relay, "two")
    send_as(one, "one", to="fine@example.test, gone@example.test", tags=["sale"])
    slow = send_as(one, "one", to="slow@example.test", tags=["sale", "late"])
    untagged = send_as(one, "one", to="slow@example.test")
    theirs = send_as(two, "two", to="slow@example.test", tags=["sale"])
    relay.wait_for_events("DEFERRED", 3)
    relay.wait_for_event("QUEUE_BOUNCE", tags="sale")
    relay.wait_for_event("ACCEPTED", tags="sale")
    relay.wait_for(lambda: len(api.get("/queue/messages?state=deferred").ok()["rows"]) == 3, "rows")

    [row] = one.get("/queue/messages?tag=sale&state=deferred").ok()["rows"]
    assert (row["id"], row["tags"]) == (slow, ["sale", "late"])
    one.post("/queue/actions/delete", {"tag": "sale", "state": "deferred"}).ok()
    relay.wait_for_event("DELETED", id=slow, tags="sale,late")
    left = api.get("/queue/messages?state=deferred").ok()["rows"]
    assert {row["id"] for row in left} == {untagged, theirs}

    own = NOTHING | {"queued": 3, "delivered": 1, "bounced": 1, "deferred": 1, "dropped": 1}
    assert counts(one, "sale") == counts(api, "sale", "?tenant=one") == own
    assert counts(two, "sale") == NOTHING | {"queued": 1, "deferred": 1}
    assert counts(two, "late") == counts(api, "sal") == NOTHING
    assert two.get("/tags/sale?tenant=one").status == 403
    ctl = Ctl(relay.config_path)
    assert ctl("tag", "sale").split()[:6] == ["queued", "4", "delivered", "1", "deferred", "2"]
    assert theirs in ctl("list", "--tag=sale") and untagged not in ctl("list", "--tag=sale")


def test_what_comes_back_from_a_batch_has_its_tags(relay, sink, store):
    port, names = free_port(), ("gone", "angry", "bored")
    api = relay.start(ON | {"unsubscribe": {"url": "https://u.test/", "port": port}}).api
    template = {"from": "a@origin.test", "list": {"id": "news.origin.test"}, "tags": ["sale"]}
    api.post("/send-batch", {"template": template,
                             "recipients": [f"{name}@example.test" for name in names]}).ok()
    gone, angry, bored = (sink.wait_for_message(f"{name}@example.test") for name in names)
    store.wait_until_empty()
    hand_in(relay, gone.sender, bounce("gone@example.test"))
    hand_in(relay, "fbl@relay.test", complaint(angry.header))
    assert Api(port).post(path_of(bored, "https://u.test"), form=ONE_CLICK).status == 200
    for event, name in zip(("BOUNCED", "COMPLAINED", "UNSUBSCRIBED"), names):
        relay.wait_for_event(event, to=f"{name}@example.test", tags="sale")
    assert counts(api, "sale") == NOTHING | {"queued": 3, "delivered": 3, "bounced": 1,
                                             "complained": 1, "unsubscribed": 1}
