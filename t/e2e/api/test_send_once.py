"""A message, its Idempotency-Key and its QUEUED event stand or fall together."""

import contextlib
import http.client
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import make_message, wait_for
from harness.collectors import WebhookServer
from harness.faults import Faults, wait_until_frozen

pytestmark = pytest.mark.faults

STEPS = {
    "embedded": ["swap-written", "swap-flushed", "commit-written", "commit-flushed"],
    "mongodb": ["records-update", "records-swap", "files-insert", "rows-insert", "markers-clear"],
}
QUIET = {"history": {"enabled": False}}  # Its writes come at no fixed step.


@pytest.fixture
def web():
    with contextlib.closing(WebhookServer()) as server:
        yield server


def send(relay, key):
    """Alternates between the two routes."""
    headers = {"Idempotency-Key": key}
    if len(key) % 2:
        return relay.api.post("/send-raw", body=make_message(subject=key), headers=headers)
    fields = {"from": "a@origin.test", "to": "b@example.test", "subject": key, "text": "Hi."}
    return relay.api.post("/send", fields, headers=headers)


def crash_at(relay, faults, step, submit):
    faults.arm(step, "kill")
    with pytest.raises((OSError, http.client.HTTPException)):
        submit()
    relay.kill()


def subjects(sink):
    return sorted(message.parsed["Subject"] for message in sink.messages)


def wait_until_sent(relay, sink, store, web):
    """Returns the ids of the messages that had QUEUED, and those that had ACCEPTED."""
    last = relay.send(make_message(subject="last"))
    relay.wait_for(lambda: not store.deliveries() and web.events(event="ACCEPTED", id=last) and
                   len(web.events(event="ACCEPTED")) >= len(sink.messages), "the events")
    return [{event["id"] for event in web.events(event=name)} for name in ("QUEUED", "ACCEPTED")]


def test_a_crash_at_any_step_sends_once(relay, sink, store, web):
    faults = Faults(relay)
    relay.start(QUIET | {"webhooks": web.settings(events=["QUEUED", "ACCEPTED"])})
    for step in STEPS[store.name]:
        crash_at(relay, faults, step, lambda: send(relay, step))
        relay.start()
        reply = send(relay, step).ok()
        assert reply["response"] == f"Message queued as {reply['id']}"
        relay.wait_for(lambda: web.events(event="ACCEPTED", id=reply["id"])
                       and not store.deliveries(), "its delivery")
        assert send(relay, step).ok() == reply
    queued, accepted = wait_until_sent(relay, sink, store, web)
    assert subjects(sink) == sorted([*STEPS[store.name], "last"])
    assert queued == accepted


def test_mail_by_smtp_has_its_event_after_a_crash(relay, sink, store, web):
    faults = Faults(relay)
    relay.start(QUIET | {"webhooks": web.settings()})
    for step in {"embedded": ["commit-written", "commit-flushed"],
                 "mongodb": ["files-insert", "rows-insert"]}[store.name]:
        crash_at(relay, faults, step, lambda: relay.send(make_message(subject=step)))
        relay.start()
    queued, accepted = wait_until_sent(relay, sink, store, web)
    assert subjects(sink) == sorted([step, "last"])
    assert queued == accepted


def test_a_request_that_timed_out_is_sent_by_its_repeat(relay, sink, store):
    relay.expect_error("NOQUEUE")
    faults = Faults(relay)
    relay.start(QUIET | {"queue": {"storeTimeout": "1s"}})
    faults.arm({"embedded": "commit-flushed", "mongodb": "rows-insert"}[store.name], "stop")
    assert send(relay, "slow").status == 500
    writer = relay.child("store/writer")
    wait_until_frozen(writer)
    os.kill(writer, signal.SIGCONT)
    relay.wait_for(lambda: send(relay, "slow").status == 200, "the repeat to be taken")
    store.wait_until_empty()
    assert subjects(sink) == ["slow"]


@pytest.mark.store("mongodb")
def test_two_nodes_send_once_between_them(make_relay, sink, store):
    nodes = [make_relay({"queue": {"instanceId": name}}).start() for name in ("one", "two")]
    keys = [f"key {n}" for n in range(30)]
    with ThreadPoolExecutor(2) as pool:
        for key in keys:
            replies = list(pool.map(send, nodes, [key] * 2))
            assert {reply.status for reply in replies} in ({200}, {200, 409})
            answers = [reply.json for reply in replies if reply.status == 200]
            assert all(send(node, key).ok() == answer for node in nodes for answer in answers)
    store.wait_until_empty()
    assert subjects(sink) == sorted(keys)


@pytest.mark.store("mongodb")
def test_an_adopter_settles_what_a_dead_node_began(make_relay, sink, store, web):
    settings = QUIET | {"webhooks": web.settings()}
    dead, heir = (make_relay(settings | {"queue": {"instanceId": name}}) for name in "ab")
    faults = Faults(dead, speed=4)
    Faults(heir, speed=4)
    heir.start()
    crash_at(dead.start(), faults, "rows-insert", lambda: send(dead, "key"))
    wait_for(lambda: send(heir, "key").status != 409, "the adoption")
    assert send(heir, "key").headers["Idempotent-Replayed"] == "true"
    heir.wait_for(lambda: web.events(event="QUEUED", node="a"), "the dead node's event")
    queued, accepted = wait_until_sent(heir, sink, store, web)
    assert subjects(sink) == ["key", "last"]
    assert queued == accepted
