"""The mail of paused senders costs nothing while it waits, and leaves when the pause ends."""

import time

from queue_support import search


def pause_and_send(relay, count):
    senders = [f"s{n}@shop.test" for n in range(count)]
    for sender in senders:
        relay.api.put(f"/pauses/sender/{sender}").ok()
        relay.send(sender=sender)
    relay.wait_for(lambda: len(search(relay, reply="was paused")) == count, "all to be put off")
    return senders


def test_it_is_not_looked_at_again_and_many_pauses_can_end_at_once(relay, sink, store):
    senders = pause_and_send(relay.start(), 41)
    assert min(row.due for row in store.deliveries()) / 1000 > time.time() + 3000
    for sender in senders[1:]:
        relay.api.delete(f"/pauses/sender/{sender}").ok()
    relay.wait_for_events("ACCEPTED", 40)
    relay.wait_for(
        lambda: [row["sender"] for row in search(relay, state="deferred")] == senders[:1],
        "the last to be put off again")


def test_a_restart_right_after_the_resume_does_not_leave_it_waiting(relay, sink, store):
    sender, = pause_and_send(relay.start(), 1)
    relay.api.delete(f"/pauses/sender/{sender}").ok()
    relay.restart()
    relay.wait_for_event("ACCEPTED")
