"""An attempt that an operator forces leaves the retry schedule as it was."""

import pytest


@pytest.mark.parametrize("queue", [{"deferTimes": ["1h", "1h"]}, {"maxQueueTime": "1m"}])
def test_retry_brings_the_bounce_no_nearer(relay, sink, store, queue):
    def waiting():
        return relay.wait_for(lambda: [row for row in store.deliveries() if not row.locked],
                              "the deferral to be stored")[0]

    sink.on("RCPT", "451 4.3.0 First", times=1)
    queue_id = relay.start({"queue": queue}).send()
    first = waiting()
    sink.on("RCPT", "451 4.3.0 Again", times=5)
    for count in range(2, 7):
        assert relay.api.post("/queue/actions/retry", {"id": queue_id}).ok()["changed"] == 1
        relay.wait_for_events("DEFERRED", count)
        row = waiting()
        assert row.defer_count == count and "Again" in row.response
        assert abs(row.due - first.due) < 1000
    relay.api.post("/queue/actions/retry", {"id": queue_id}).ok()
    relay.wait_for_event("ACCEPTED", id=queue_id, attempt=7)


def test_the_schedule_goes_on_afterwards(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    queue_id = relay.start({"queue": {"deferTimes": ["6s", 1, 1]}}).send(sender="")
    relay.wait_for(lambda: relay.api.post("/queue/actions/retry", {"id": queue_id}).ok()["changed"],
                   "the retry")
    relay.wait_for_event("REJECTED", id=queue_id, attempt=5)
