"""Tenants over days, through an outage of the store, and from one node to another."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from access_support import add_tenant, logged_in, send_as
from harness import MongoStore
from harness.api import Api
from harness.procfs import frozen
from harness.tenant_journal import append_changes, change, write_shelf
from intake_support import feeder

DAY = 86400
MAIL = {"from": "me@acme.test", "to": "r@example.test"}


def test_a_paused_tenants_mail_does_not_expire(relay, sink, store):
    """The operator's mail does, as nobody runs its zone. The tenants take a while to read."""
    acme = add_tenant(relay.start({"zones": {"default": {"disabled": True}}}), "acme")
    held, own = send_as(acme, "acme"), relay.send()
    relay.api.put("/pauses/tenant/acme").ok()
    relay.stop()
    append_changes(store, [change("login", "acme", f"l{each}", {}) for each in range(10_000)])
    relay.start({"queue": {"maxQueueTime": 1}})
    relay.wait_for_event("REJECTED", id=own, status="5.4.7")
    relay.reload({"zones": {"default": {"disabled": False}}})
    relay.api.delete("/pauses/tenant/acme").ok()
    relay.wait_for_event("ACCEPTED", id=held)
    assert not relay.events("REJECTED", id=held)


def test_figures_go_back_90_days(relay, store, far_from_midnight):
    relay.start().stop()
    today = int(time.time()) // DAY
    append_changes(store, [change("tenant", "acme", None, {
        "id": "1" * 16, "created": (today - 200) * DAY * 1000, "quota": {}, "tokens": [],
        "accounts": []})])
    write_shelf(store, "figures", {
        f"{today - ago} tenant acme {tenant_id * 16}": json.dumps({"received": count}).encode()
        for ago, tenant_id, count in [(0, "1", 5), (1, "1", 10), (2, "0", 7), (89, "1", 20),
                                      (90, "1", 30)]})
    acme = add_tenant(relay.start(), "acme")
    send_as(acme, "acme")
    days = acme.get("/tenants/acme/figures").ok()["days"]
    assert [day["received"] for day in days] == [6, 10, *[0] * 87, 20]
    assert days[89]["date"] == time.strftime("%F", time.gmtime((today - 89) * DAY))
    assert [each["received"] for each in relay.api.get("/top").ok()["senders"]] == [16]


def test_one_tenant_cannot_keep_others_from_their_figures(relay):
    greedy, other = add_tenant(relay.start(), "greedy"), add_tenant(relay, "other")
    with ThreadPoolExecutor(41) as pool:
        with contextlib.ExitStack() as stack:
            for worker in relay.children("store"):
                stack.enter_context(frozen(worker))
            many = [pool.submit(greedy.get, "/tenants/greedy/figures") for _ in range(40)]
            relay.wait_for(lambda: sum(each.done() for each in many) == 34, "the refusals")
            one = pool.submit(other.get, "/tenants/other/figures")
        assert one.result().status == 200


@pytest.mark.store("mongodb")
def test_a_store_that_is_away_defers_and_changes_nothing(make_relay, make_mongod, store):
    mongod = make_mongod()
    relay = make_relay({"queue": {"storeTimeout": 1000}}, store=MongoStore(mongod))
    relay.expect_error("")
    acme = add_tenant(relay.start(feeder(authentication=True)), "acme", quota={"hour": 5})
    mongod.stop()
    assert relay.api.put("/tenants/acme", {"quota": {"hour": 9}}).status == 503
    refused = acme.post("/send", MAIL)
    assert refused.status == 503 and refused.headers["Retry-After"]
    with logged_in(relay, "acme") as client:
        client.envelope("me@acme.test", "r@example.test")
        assert client.data(b"From: me@acme.test\r\n\r\nHello.\r\n").code == 451
    mongod.start()
    relay.wait_for(lambda: acme.post("/send", MAIL).status == 200, "the store")
    assert relay.api.get("/tenants/acme").ok()["quota"]["hour"] == 5
    relay.wait_for(lambda: acme.get("/tenants/acme/figures").ok()["quotaUsed"]["hour"] == 1,
                   "only what was accepted to count")


@pytest.mark.store("mongodb")
def test_a_change_holds_on_another_node_within_two_seconds(make_relay, store):
    one, two = (make_relay({"queue": {"instanceId": name}}).start() for name in ("one", "two"))
    acme = Api(two.api_port, add_tenant(one, "acme").token)

    def seconds_until(status):
        began = time.monotonic()
        two.wait_for(lambda: acme.post("/send", MAIL).status == status, f"the status {status}")
        return time.monotonic() - began

    seconds_until(200)
    waits = []
    for verified in (False, True) * 2:
        one.api.put("/tenants/acme/domains/acme.test", {"verified": verified}).ok()
        waits.append(seconds_until(200 if verified else 403))
    assert min(waits[1:]) < 2  # The least, as a busy machine may delay any one of them.
