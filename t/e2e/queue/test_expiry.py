"""How long mail is tried for: every delivery has its retries, however long it had to wait."""

import json
import time
from datetime import datetime, timedelta

import pytest

from harness import make_message, wait_for
from harness.foreign import insert_message, insert_row
from harness.relay import SENDER

DAY_MS = 86_400_000


def schedule(relay, to, due_ms):
    envelope = {"to": to, "deferDelivery": due_ms}
    return relay.api.post("/send", {"from": SENDER, "envelope": envelope})


def test_holds_pauses_and_schedules_cost_no_retry(relay, sink, store):
    sink.on("RCPT", "451 4.7.1 Greylisted", match="r@")
    relay.start({"queue": {"maxQueueTime": 250, "deferTimes": [100] * 9},
                 "zones": {"other": {"host": sink.host, "port": sink.port}}})
    pauses = ["zone/other", "domain/paused.test", "domain/held.test", "sender/paused@origin.test"]
    for pause in pauses:
        relay.api.put(f"/pauses/{pause}").ok()
    began = time.time()
    ids = [relay.send(to="r@held.test"), relay.send(to="r@paused.test"),
           relay.send(to="r@example.test", sender="paused@origin.test"),
           relay.api.post("/send", {"from": SENDER, "envelope": {
               "to": "r@example.test", "sendingZone": "other"}}).ok()["id"],
           schedule(relay, "r@example.test", int(began * 1000) + 1000).ok()["id"]]
    assert relay.api.post("/queue/actions/hold", {"id": ids[0]}).ok()["changed"] == 1
    wait_for(lambda: time.time() > began + 1.5, "all of it to be old")
    relay.restart()  # It looks for expired mail at once.
    relay.wait_for_event("ACCEPTED", id=relay.send(to="fresh@example.org"))
    for pause in pauses:
        relay.api.delete(f"/pauses/{pause}").ok()
    relay.api.post("/queue/actions/release", {"id": ids[0]}).ok()
    for queue_id in [*ids, relay.send(to="r@example.test")]:
        rejected = relay.wait_for_event("REJECTED", id=queue_id, attempt=4, status="5.4.7")
        assert "Greylisted" in rejected["response"]


def test_retries_go_on_for_five_days(relay):
    assert sum(json.loads(relay.run("--print-config").stdout)["queue"]["deferTimes"]) == 5 * DAY_MS


def test_a_time_too_far_ahead_is_refused(relay, store):
    relay.start({"plugins": {"core/default-headers": {"futureDate": True}}})
    now_ms = int(time.time() * 1000)
    for due in now_ms + 366 * DAY_MS, "2999-01-01T00:00:00Z", 1e300:
        refusal = schedule(relay, "r@example.test", due)
        assert refusal.status == 500 and "more than 365 days ahead" in refusal.json["error"]
    refusal = relay.api.post("/send-raw", body=b"Date: 1 Jan 2999 00:00 +0000\r\n" + make_message())
    assert refusal.status == 500 and "more than 365 days ahead" in refusal.json["error"]
    schedule(relay, "r@example.test", now_ms + 364 * DAY_MS).ok()
    assert [row.due for row in store.deliveries()] == [now_ms + 364 * DAY_MS]


@pytest.mark.store("mongodb")
def test_after_an_outage_mail_waits_for_the_node_that_runs_its_zone(make_relay, sink, store):
    own_zone = {"zones": {"own": {"host": sink.host, "port": sink.port}}}
    late = make_relay(own_zone | {"queue": {"instanceId": "late"}})
    late.start().stop()
    long_ago = datetime.utcnow() - timedelta(days=40)
    store.db["mail.nodes"].update_one({"_id": "late"}, {"$set": {"renewed": long_ago}})
    insert_message(store.db, "old", b"Old.\r\n")
    insert_row(store.db, "old", sendingZone="own", queued=long_ago)
    early = make_relay({"queue": {"instanceId": "early"}}).start()
    early.wait_for_event("ACCEPTED", id=early.send())  # It has looked for expired mail by then.
    assert not early.events("REJECTED")
    late.start().wait_for_event("ACCEPTED", id="old")
