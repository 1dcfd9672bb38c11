"""A backlog that cannot move must not hold up mail that can."""

from harness import DEFAULT, wait_for
from queue_support import FIRST, ONE_EACH, SECOND, by_mx, send_to_all

STOPPED = {"zones": {"default": {"disabled": True}}}
RUNNING = {"zones": {"default": {"disabled": False}}}


def test_stored_mail_is_found_behind_thousands_of_stalled_domains(relay, sink, dns, store):
    stalled = [f"d{n}.test" for n in range(2700)]
    by_mx(dns, stalled, host="mx.stalled.test")
    by_mx(dns, ["zy.test"], host="mx.early.test")
    relay.configure(by_mx(dns, ["zz.test"]))
    sink.hold("RCPT", match="@d")
    relay.start(STOPPED)
    oldest = relay.send(to="a@zy.test")
    send_to_all(relay, [f"a@{domain}" for domain in stalled[:900]])
    buried = relay.send(to="a@zz.test")  # In the middle, and the last by name: the hardest to find.
    send_to_all(relay, [f"a@{domain}" for domain in stalled[900:]])
    relay.restart(RUNNING)
    for queue_id in (oldest, buried):
        relay.wait_for_event("ACCEPTED", id=queue_id)
    looked_up = [query.name for query in list(dns.queries) if query.type == "MX"]
    assert len(set(looked_up[:looked_up.index("zy.test")])) < 700
    assert sum(row.locked for row in store.deliveries()) < 300

    # Having taken mail, the healthy provider gets more than one connection.
    hold = sink.hold("DOT")
    relay.send(to=["b@zz.test", "c@zz.test"])
    hold.wait_until_reached(2)
    relay.kill()


def test_a_provider_gains_no_turns_by_its_domains(relay, sink, dns, store):
    many = [f"d{n}.test" for n in range(60)]
    by_mx(dns, many, host="mx.many.test")
    relay.configure(by_mx(dns, ["one.test"]))
    hold = sink.hold("DOT", times=1)
    relay.start({"zones": {"default": {"processes": 1, "connections": 1}}})
    relay.send(to=[f"a@{domain}" for domain in many] + [f"{n}@one.test" for n in range(10)])
    hold.wait_until_reached()
    relay.wait_for_providers()
    hold.release()
    first = [message.recipients[0] for message in sink.wait_for_messages(25)[:25]]
    assert sum(address.endswith("@one.test") for address in first) == 10


def test_dormant_domains_get_their_turns(relay, sink, store):
    recipients = [f"a@d{n}.test" for n in range(400)]
    hold = sink.hold("DOT")
    relay.start().send(to=recipients)
    hold.wait_until_reached()
    wait_for(lambda: sum(row.locked for row in store.deliveries()) < 300, "the rest to be released")
    hold.release()
    store.wait_until_empty()
    assert sorted(message.recipients[0] for message in sink.messages) == sorted(recipients)


def test_domains_at_their_own_limits_keep_no_others_dormant(relay, sink, store):
    relay.start({"domainConfig": {"default": {"messageRate": "1/hour"}},
                 "zones": {"default": ONE_EACH}})
    relay.send(to=[f"{name}@d{n}.test" for n in range(300) for name in "ab"])
    relay.wait_for_events("ACCEPTED", 300)


def test_a_slowed_address_does_not_hold_up_its_pool(relay, sink, store):
    sink.on("RCPT", lambda session, _: "450 4.7.28 Slow down" if session.peer == FIRST else DEFAULT)
    relay.start({"pools": {"two": [FIRST, SECOND]}, "shaping": {"recoveryTime": "1h"},
                 "zones": {"default": {"pool": "two", "disabled": True} | ONE_EACH}})
    relay.send(to=[f"{n}@example.test" for n in range(900)])
    relay.restart(RUNNING)
    relay.wait_for_events("ACCEPTED", 380, ip=SECOND)
    relay.stop()
    postponed = [row for row in store.deliveries() if "message rate" in (row.response or "")]
    assert len(postponed) > 100 and not any(row.defer_count for row in postponed)
    assert len(relay.events("DEFERRED")) < 30


def test_a_backlog_on_one_address_is_not_rewritten(relay, sink, store):
    relay.start({"pools": {"two": [FIRST, SECOND]},
                 "domainConfig": {"example.test": {"messageRate": "20/second"}},
                 "zones": {"default": {"pool": "two", "poolHash": "from"} | ONE_EACH}})
    relay.send(to=[f"{n}@example.test" for n in range(900)])
    relay.wait_for_events("ACCEPTED", 20)
    relay.stop()
    assert sum(row.response is not None for row in relay.store.deliveries()) <= 64
