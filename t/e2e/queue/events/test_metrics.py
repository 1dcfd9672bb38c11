"""GET /metrics."""

import smtplib
import subprocess
import time
from datetime import datetime

import pytest

from harness import MongoStore, foreign, make_message
from harness.collectors import scrape


@pytest.mark.needs("promtool")
def test_metrics(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later", match="later")
    sink.on("RCPT", "550 5.1.1 No such user", match="gone")
    odd = 'a "b" \\ é'
    relay.start({
        "smtpInterfaces": {"feeder": {"maxSize": 2000}},
        "zones": {"default": {"connectionCache": {"ttl": 600}},
                  odd: {"host": sink.host, "port": sink.port, "recipientDomains": ["odd.test"]}}})
    for to in "ok@example.test", "later@example.test", "gone@example.test", "ok@odd.test":
        queue_id = relay.send(to=to)
        relay.wait_for(lambda: relay.lines(f"^(ACCEPTED|DEFERRED|REJECTED) id={queue_id}"), to)
    with pytest.raises(smtplib.SMTPDataError):
        relay.send(make_message("x\r\n" * 1000))
    relay.wait_for_events("ACCEPTED", 3)
    # ZoneMTA's names count none of these.
    relay.api.post("/suppressionlist", {"address": "never@example.test"}).ok()
    no_notices = {"from": "a@origin.test", "envelope": {"from": ""}}
    relay.api.post("/send", no_notices | {"to": "never@example.test"}).ok()
    relay.wait_for_event("DROP")
    assert relay.api.post("/send", {"subject": "To nobody"}).status == 500
    scheduled = {"from": "", "to": "a@example.test", "deferDelivery": time.time() * 1000 + 1e9}
    queue_id = relay.api.post("/send", no_notices | {"envelope": scheduled}).ok()["id"]
    relay.api.post("/queue/actions/bounce", {"id": queue_id}).ok()
    expected = {
        'zonemta_delivery_status{status="delivered",zone="default"}': 1,
        'zonemta_delivery_status{status="deferred",zone="default"}': 1,
        'zonemta_delivery_status{status="rejected",zone="default"}': 1,
        'zonemta_delivery_status{status="delivered",zone="bounces"}': 1,
        'zonemta_delivery_status{status="delivered",zone="a \\"b\\" \\\\ é"}': 1,
        'zonemta_message_push{result="success"}': 4, "zonemta_message_drop": 1,
        'zonemta_delivery_status{status="unknown",zone="default"}': 0,
        'godwit_messages_total{result="success"}': 7,
        'godwit_outcomes_total{status="dropped",zone="default"}': 1,
        'godwit_outcomes_total{status="rejected",zone="default"}': 2,
        "zonemta_bounce_generation": 1, "zonemta_connection_reuses": 2, "zonemta_blacklisted": 0,
        'zonemta_queue_size{type="queued"}': 0, 'zonemta_queue_size{type="deferred"}': 1,
        "godwit_commit_duration_seconds_count": 7, "godwit_queue_to_delivery_seconds_count": 3,
        'godwit_attempt_duration_seconds_bucket{le="600"}': 5,
        'godwit_events_total{event="QUEUE_BOUNCE"}': 1, 'godwit_store_up{worker="writer"}': 1,
        'godwit_oldest_due_seconds{zone="default"}': 0}
    relay.wait_for(lambda: (now := scrape(relay))["zonemta_connection_pool_size"] > 0
                   and now['zonemta_queue_size{type="deferred"}'] == 1
                   and now['zonemta_queue_size{type="queued"}'] == 0, "the queue to settle")
    values = scrape(relay)
    assert {name: values.get(name) for name in expected} == expected
    assert values["process_open_fds"] > 5 and values["process_resident_memory_bytes"] > 1e6
    assert "godwit_last_stop_drain_seconds" not in values

    relay.reload()
    relay.wait_for(lambda: scrape(relay)["godwit_reload_drain_seconds_count"] == 5, "the drains")
    held = sink.hold("RCPT")
    nowhere = f"http://127.0.0.1:{relay.api_port}/nowhere"
    relay.restart({"webhooks": {"x": {"url": nowhere, "secret": "s"}}})
    relay.send()
    held.wait_until_reached()
    relay.wait_for(lambda: scrape(relay)['godwit_oldest_due_seconds{zone="default"}'] > 0, "an age")
    held.release()
    assert 0 <= scrape(relay)["godwit_last_stop_drain_seconds"] < 10
    check = subprocess.run(["promtool", "check", "metrics"], input=relay.api.get("/metrics").body,
                           capture_output=True, check=False)
    assert (check.returncode, check.stdout + check.stderr) == (0, b"")


def test_the_collector_and_the_store(make_relay, make_mongod):
    mongod = make_mongod()
    store = MongoStore(mongod)
    store.db["mail.pending"].insert_one({"_id": foreign.object_id(), "id": "dead",
                                         "state": "writing", "expires": datetime(2000, 1, 1)})
    relay = make_relay(store=store).start()
    relay.wait_for_event("COLLECTED")
    assert scrape(relay)['godwit_collected_total{state="writing",removed="message"}'] == 1
    relay.expect_error("QUEUE_STORE_FAILED")
    mongod.kill()
    relay.wait_for(lambda: scrape(relay)['godwit_store_up{worker="writer"}'] == 0, "the outage")
