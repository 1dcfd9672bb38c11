"""Very much at once: nothing stays blocked afterwards, and little is in memory meanwhile."""

import itertools
import json
import threading

from harness import CLOSE, DEFAULT, RESET, make_message
from intake_support import in_data
from queue_support import ONE_EACH, act, send_to_all


def internals(relay):
    return json.loads(relay.api.get("/internals").text)


def test_a_thousand_parallel_submissions_to_a_failing_next_hop(
        relay, sink, store, crowd):
    for stage, failures in {"CONNECT": ["421 4.3.2 Busy", RESET], "MAIL": [CLOSE, b"nonsense\r\n"],
                            "RCPT": ["451 4.3.0 Later", "550 5.1.1 No such user"],
                            "DOT": [RESET, "451 4.3.0 Later"]}.items():
        actions = itertools.cycle([DEFAULT] * 5 + failures)
        sink.on(stage, lambda *_, actions=actions: next(actions))
    relay.start({
        "zones": {"default": {"connections": 10} | ONE_EACH},
        "domainConfig": {"example.test": {"connections": 4}}, "queue": {"deferTimes": ["1h"]}})
    crowd.extend(in_data(relay) for _ in range(1000))
    for client in crowd:
        client.write(make_message() + b".\r\n")
    ids = {client.reply(250).queue_id for client in crowd}
    relay.wait_for(lambda: ids <= {line["id"] for name in ("ACCEPTED", "DEFERRED", "REJECTED")
                                   for line in relay.events(name)}, "an outcome for each")
    assert len(ids) == 1000 and len(relay.events("DEFERRED")) > 300

    sink.behave()
    hold = sink.hold("DOT")
    queue_id = relay.send(to=[f"{n}@example.test" for n in range(4)])
    hold.wait_until_reached(4)
    hold.release()
    relay.wait_for_events("ACCEPTED", 4, id=queue_id)


def test_a_backlog_is_bounced_a_little_at_a_time_while_no_notice_can_leave(relay, sink, store):
    count, peaks, over = 2000, [], threading.Event()

    def watch():
        while not over.wait(0.02):
            peaks.append(internals(relay)["claimedRows"])

    sink.hold("MAIL")
    relay.start({"zones": {"default": {"disabled": True}}})
    send_to_all(relay, [f"{n}@example.test" for n in range(count)])
    relay.wait_for(lambda: internals(relay)["claimedRows"] == 0, "the backlog to be let go")
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        assert act(relay, "bounce", zone="default") == {"changed": count}
    finally:
        over.set()
        watcher.join()
    assert 100 < max(peaks) < 600, "a window of notices, and a slice or two of the backlog"
    assert [row.zone for row in relay.store.deliveries()] == ["bounces"] * count
    relay.kill()
