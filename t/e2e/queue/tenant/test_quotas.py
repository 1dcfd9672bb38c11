"""Quotas count the recipients that were accepted, by any way in and on any node."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from access_support import add_tenant, logged_in
from harness.api import Api
from harness.faults import Faults
from harness.relay import make_message
from intake_support import feeder

LOGINS = feeder(authentication=True)
LETTER = b"From: me@acme.test\r\nTo: r@example.test\r\n\r\nHello.\r\n"


def to(count):
    return [f"r{n}@example.test" for n in range(count)]


def by_http(api, count=1, **options):
    return api.post("/send", {"from": "me@acme.test", "to": to(count)}, **options)


def by_smtp(client, count=1, message=LETTER):
    client.envelope("me@acme.test", to(count))
    return client.data(message)


def used(api):
    return api.get("/tenants/acme/figures").ok()["quotaUsed"]


def test_smtp_and_http_share_a_quota_that_outlives_a_crash(relay, sink, store):
    sink.on("RCPT", "550 5.1.1 No such user", match="r0@")
    acme = add_tenant(relay.start(LOGINS), "acme", quota={"hour": 10, "day": 13})
    with logged_in(relay, "acme") as client:
        assert by_smtp(client, 4).code == 250
        assert by_smtp(client, 5, LETTER.replace(b"me@acme", b"me@other")).code == 550
        reply = by_smtp(client, 11)
        assert reply.code == 451 and "send it in parts" in reply.text
        client.envelope("me@acme.test", to(5))
        client.command("DATA", 354)
        client.write(make_message())
    for _ in range(2):
        by_http(acme, 4, headers={"Idempotency-Key": "once"}).ok()
    reply = by_http(acme, 3)
    assert reply.status == 429 and 3500 < int(reply.headers["Retry-After"]) <= 3600
    assert "10 recipients in one hour" in reply.json["error"]
    relay.wait_for_events("QUEUE_BOUNCE", 2)  # Notices count for nothing.
    relay.kill()
    relay.start()
    with logged_in(relay, "acme") as client:
        assert [by_smtp(client, count).code for count in (3, 2, 1)] == [451, 250, 451]
    assert acme.post("/send-raw", body=LETTER).status == 429
    assert used(acme) == {"hour": 10, "day": 10}

    relay.api.put("/tenants/acme", {"quota": {"hour": 100, "day": 13}}).ok()
    by_http(acme, 3).ok()
    reply = by_http(acme)
    assert reply.status == 429 and int(reply.headers["Retry-After"]) > 23 * 3600
    assert 'tenant_refused_recipients_total{cause="quota"} 6' in relay.api.get("/metrics").text


def test_mail_that_the_store_refuses_does_not_count(relay):
    acme = add_tenant(relay.start(), "acme", quota={"hour": 5})
    relay.expect_error("NOQUEUE")
    relay.restart({"queue": {"minFree": "900000GB"}})
    assert by_http(acme, 5).status == 503
    relay.wait_for(lambda: used(acme)["hour"] == 0, "the quota to be given back")
    relay.restart({"queue": {"minFree": "1MB"}})
    by_http(acme, 5).ok()


@pytest.mark.faults
def test_a_store_worker_that_dies_with_the_answer_counts_nothing_twice(relay, store):
    faults = Faults(relay)
    acme = add_tenant(relay.start(), "acme", quota={"hour": 6})
    relay.expect_error("store/writer", "QUEUE_STORE_FAILED")
    faults.arm("swap-flushed" if store.name == "embedded" else "records-swap", "exit")
    by_http(acme, 3).ok()
    faults.wait_until_sprung()
    assert [by_http(acme, count).status for count in (3, 1)] == [200, 429]


@pytest.mark.store("mongodb")
def test_clients_on_two_nodes_cannot_overshoot(make_relay, store):
    one, two = (make_relay({"queue": {"instanceId": name}}).start() for name in ("one", "two"))
    token = add_tenant(one, "acme", quota={"day": 60}).token
    apis = [Api(node.api_port, token) for node in (one, two)]
    two.wait_for(lambda: apis[1].get("/tenants/acme").status == 200, "the other node to know")
    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(lambda n: by_http(apis[n % 2], 2).status, range(60)))
    assert sorted(statuses) == [200] * 30 + [429] * 30

    def today(api):
        days = api.get("/tenants/acme/figures").ok()["days"]
        return [sum(day[key] for day in days) for key in ("received", "refused", "delivered")]

    for api in apis:
        one.wait_for(lambda: today(api) == [60, 60, 60], "both nodes' figures")
