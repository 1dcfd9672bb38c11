"""After a crash, the history has one QUEUED for each message that was accepted."""

import pytest

from harness import make_message
from harness.faults import Faults


def queued(relay):
    events = relay.api.get("/history?event=QUEUED&limit=1000").ok()["events"]
    return sorted(events, key=lambda event: event["id"])


def check_each_has_its_event(relay, ids):
    relay.wait_for(lambda: len(queued(relay)) >= len(ids), "the events to be in the history")
    assert [event["id"] for event in queued(relay)] == sorted(ids)


def test_mail_that_was_delivered_or_in_flight(relay, sink, store):
    def send():
        return relay.send(make_message(subject="Kept"), to=["a@stuck.test", "b@stuck.test"])

    hold = sink.hold("RCPT", match="stuck.test")
    relay.start()
    ids = [send()]
    [model] = queued(relay)
    ids += [relay.send() for _ in range(20)]
    relay.wait_for(lambda: len(store.deliveries()) == 2, "those to be delivered")
    ids += [send() for _ in range(3)]
    for _ in range(2):
        relay.kill()
        check_each_has_its_event(relay.start(), ids)
    last = queued(relay)[-1]
    assert last["time"] > model["time"]
    own = {key: last[key] for key in ("id", "time", "session", "message-id") if key in last}
    assert last == model | own
    hold.release()


@pytest.mark.store("mongodb")
@pytest.mark.faults
def test_mail_that_another_node_adopts(make_relay, make_sink, store):
    sink = make_sink()
    hold = sink.hold("DOT")
    one = make_relay({"queue": {"instanceId": "one"}}, sink=sink, store=store)
    two = make_relay({"queue": {"instanceId": "two"}}, store=store)
    for node in one, two:
        Faults(node, 4)
        node.start()
    ids = [one.send() for _ in range(3)]
    one.kill()
    hold.release()
    two.wait_for_events("ACCEPTED", 3)
    check_each_has_its_event(two, ids)
