"""A tenant's token reaches only what is its own, over the whole table of routes."""

import re

from access_support import add_tenant, send_as
from api_support import OPERATIONS
from harness.api import Api
from intake_support import keep_mail_queued
from lua_support import install

OPEN = {name for name, operation in OPERATIONS.items() if operation.get("x-tenants")}


def ask(api, name, json=None, query="", **values):
    verb, path = re.sub(r"{(\w+)}", lambda found: values.get(found[1], "x"), name).split()
    return api.request(verb, path + query, json)


def test_a_route_is_closed_until_it_is_opened(relay):
    install(relay, 'app.addAPI("GET", "/text", function(_, response) response.body = "Hi" end)')
    acme, _ = add_tenant(relay.start(), "acme"), add_tenant(relay, "other")

    def check():
        for name, operation in OPERATIONS.items():
            reply = ask(acme, name, tenant="acme", action="retry")
            is_open = name in OPEN or operation["x-scope"] == "none"
            assert (reply.status == 403) != is_open, name
            if "{tenant}" in name:
                others, nobodys = ask(acme, name, tenant="other"), ask(acme, name, tenant="nobody")
                assert others.status == 403 and others.body == nobodys.body, name
        assert acme.get("/plugin/test/text").status == 403
        assert relay.api.get("/plugin/test/text").text == "Hi"
        for token in acme.token[:-1], acme.token[1:]:
            assert Api(relay.api_port, token).get("/queue/messages").status == 401

    check()
    access = acme.get("/access").ok()
    assert (access["scope"], access["tenant"]) == ("tenant", "acme")
    assert {re.sub(r":(\w+)", r"{\1}", route) for route in access["routes"]} == OPEN
    relay.api.token = "a-token-0123456789"
    relay.restart({"api": {"tokens": [relay.api.token]}})
    check()


def test_anothers_mail_looks_like_none(relay, sink, store):
    keep_mail_queued(sink)
    acme, other = add_tenant(relay.start(), "acme"), add_tenant(relay, "other")
    own = send_as(acme, "acme")
    foreign = [send_as(other, "other", subject="Private"), relay.send()]
    relay.wait_for(lambda: [row.defer_count for row in store.deliveries()] == [1] * 3, "deferrals")
    unknown = "f" * len(own)

    for name in sorted(OPEN - {"POST /send", "POST /send-raw", "POST /send-batch"}):
        takes_filter = name.startswith(("GET /queue", "GET /history"))
        body = {"id": unknown} if "{action}" in name else None
        for query in ["", "?id={}", "?cursor=2.61.61"] if takes_filter else [""]:
            def reply_about(queue_id):
                reply = ask(acme, name, body and {"id": queue_id}, query.format(queue_id),
                            id=queue_id, seq="001", action="delete", tenant="acme")
                return reply.status, reply.text
            for queue_id in foreign:
                assert reply_about(queue_id) == reply_about(unknown), name
                assert not re.search(f"{queue_id}|other.test|origin.test", reply_about(queue_id)[1])
        if name.startswith("GET") and "{id}" in name:
            assert ask(acme, name, id=own).status == 200, name
        if takes_filter:
            assert ask(acme, name, query="?tenant=other", id=own).status == 403, name
    assert [row["id"] for row in acme.get("/queue/messages").ok()["rows"]] == [own]
    assert {event["id"] for event in acme.get("/history").ok()["events"]} == {own}

    relay.api.post("/queue/actions/hold", {"id": own}).ok()
    for action in "hold", "release", "reroute":
        assert acme.post(f"/queue/actions/{action}", {"all": True}).status == 403
    for action in "retry", "bounce", "delete":
        assert acme.post(f"/queue/actions/{action}", {"all": True}).ok()["changed"] == 0
    acme.put(f"/message/{own}/001").ok()
    acme.delete(f"/message/{own}/001").ok()
    assert acme.get("/queue/messages").ok()["rows"][0]["state"] == "held"
    deleted = send_as(acme, "acme")
    relay.wait_for_event("DEFERRED", id=deleted)
    relay.wait_for(lambda: acme.post("/queue/actions/delete", {"all": True}).ok()["changed"], "it")
    assert {row.id for row in store.deliveries()} == {own, *foreign}

    relay.api.delete("/tenants/acme").ok()
    heir = add_tenant(relay, "acme")
    assert heir.get("/queue/messages").ok()["rows"] == heir.get("/history").ok()["events"] == []
    assert heir.get(f"/fetch/{own}").status == 404


def test_an_idempotency_key_is_the_tenants_own(relay):
    acme, other = add_tenant(relay.start(), "acme"), add_tenant(relay, "other")
    renewed = Api(relay.api_port, relay.api.post("/tenants/acme/tokens").ok()["token"])
    ids = [api.post("/send", {"from": f"me@{name}.test", "to": "r@example.test"},
                    headers={"Idempotency-Key": "1"}).ok()["id"]
           for api, name in [(acme, "acme"), (other, "other"),
                             (relay.api, "acme"), (renewed, "acme")]]
    assert len(set(ids)) == 3 and ids[0] == ids[3]
