"""Limits by domain and provider, slowdowns, warm-up, fairness and shared transactions.

Everything is measured at the next hop. A rate is checked from below only: a busy machine may be
slower, and never faster.
"""

import os
import signal
import time
from collections import Counter

import pytest

from harness import DEFAULT, make_message, wait_for
from queue_support import FIRST, ONE_EACH, SECOND, by_mx, warming


def note_times(sink, stage):
    times = []

    def note(session, _):
        times.append((time.monotonic(), session.peer))
        return DEFAULT

    sink.on(stage, note)
    return times


def test_a_providers_connections_hold_across_domains_and_processes(relay, sink, dns):
    domains = [f"{n}.test" for n in range(6)]
    relay.configure(by_mx(dns, domains))
    relay.start({"providers": {"big": {"mx": ["provider.test"], "connections": 3,
                                       "messagesPerConnection": 4}}})
    hold = sink.hold("DOT")
    relay.send(to=[f"{n}@{domain}" for domain in domains for n in range(10)])
    hold.wait_until_reached(3)
    hold.release()
    relay.wait_for_events("ACCEPTED", 60)
    assert sink.peak_sessions == 3
    assert max(len(session.messages) for session in sink.sessions) <= 4


def test_a_limited_connection_is_reused_up_to_its_count(relay, sink):
    relay.start({"zones": {"default": {"processes": 2} | ONE_EACH},
                 "domainConfig": {"example.test": {"connections": 1, "messagesPerConnection": 4}}})
    relay.send(to=[f"{n}@example.test" for n in range(12)])
    relay.wait_for_events("ACCEPTED", 12)
    assert [len(session.messages) for session in sink.sessions] == [4, 4, 4]
    assert sink.peak_sessions == 1


def test_domains_take_turns_at_a_providers_one_connection(relay, sink, dns):
    relay.configure(by_mx(dns, ["a.test", "b.test"]))
    relay.start({"providers": {"default": {"connections": 1}}})
    hold = sink.hold("DOT")
    relay.send(to=[f"{n}@b.test" for n in range(60)])
    hold.wait_until_reached()
    relay.send(to="one@a.test")
    relay.wait_for_providers()
    hold.release()
    order = [message.recipients[0] for message in sink.wait_for_messages(61)]
    assert order.index("one@a.test") < 20 and sink.peak_sessions == 1


@pytest.mark.parametrize("domains, connections", [(2, 1), (4, 1), (4, 2)])
def test_no_domain_is_passed_over_at_a_distant_provider(relay, sink, dns, domains, connections):
    """A domain that is starved gets nothing until half of all the mail has left."""
    names = [f"d{n}.test" for n in range(domains)]
    relay.configure(by_mx(dns, names))
    relay.start({"providers": {"default": {"connections": connections}}})
    sink.on("MAIL", lambda *_: time.sleep(0.005))
    hold = sink.hold("DOT")
    relay.send(to=[f"{n}@{name}" for name in names for n in range(100)])
    hold.wait_until_reached(connections)
    relay.wait_for_providers()
    hold.release()
    early = 40 * domains
    first = [message.recipients[0] for message in sink.wait_for_messages(early)[:early]]
    assert {address.partition("@")[2] for address in first} == set(names)


def test_urgent_mail_that_waits_for_a_connection_does_not_idle_an_open_one(relay, sink, dns):
    relay.configure(by_mx(dns, ["a.test", "b.test"]))
    relay.start({"providers": {"default": {"connectionRate": "1/hour"}}})
    hold = sink.hold("DOT")
    relay.send(to=[f"{n}@b.test" for n in range(5)])
    hold.wait_until_reached()
    relay.send(b"Priority: urgent\r\n" + make_message(), to="one@a.test")
    relay.wait_for_providers()
    hold.release()
    relay.wait_for_events("ACCEPTED", 5)
    assert len(sink.sessions) == 1


@pytest.mark.parametrize("providers", [1, 3, 10])
def test_stalled_providers_do_not_stop_the_zone(relay, sink, dns, providers):
    for n in range(10):
        dns.add(f"slow{n}.test", "MX", f"10 mx{n % providers}.slow.test")
    for n in range(providers):
        dns.add(f"mx{n}.slow.test", "A", "127.0.0.1")
    relay.configure(by_mx(dns, ["fine.test"]))
    hold = sink.hold("RCPT", match="@slow")
    # So the spare connection must be used again.
    relay.start({"domainConfig": {"fine.test": {"connectionRate": "1/hour"},
                                  "default": {"maxConnections": 1 if providers == 10 else 5}}})
    relay.send(to=[f"{n}@slow{n % 10}.test" for n in range(42)])
    hold.wait_until_reached(10)
    for _ in range(3):
        relay.wait_for_event("ACCEPTED", id=relay.send(to="a@fine.test"))
    assert len(hold.sessions) < 10 + providers
    hold.release()
    relay.wait_for_events("ACCEPTED", 45)


def test_a_lost_connection_is_not_replaced_faster_than_the_rate(relay, sink):
    sink.on("MAIL", lambda session, _: "421 4.3.2 Bye" if session.messages else DEFAULT)
    relay.start({"zones": {"default": ONE_EACH},
                 "domainConfig": {"example.test": {"connectionRate": "1/hour"}}})
    relay.send(to=[f"{n}@example.test" for n in range(3)])
    wait_for(lambda: sink.sessions and sink.sessions[0].closed, "the first connection to end")
    relay.wait_for_event("ACCEPTED", id=relay.send(to="a@other.test"))
    assert len(sink.sessions) == 2 and not relay.events("DEFERRED")

    relay.reload({"domainConfig": {"example.test": {"connectionRate": "100/second"}}})
    relay.wait_for_events("ACCEPTED", 4, attempt=1)


def test_a_throttling_reply_on_a_reused_connection_counts(relay, sink):
    sink.on("MAIL", lambda session, _: "421 4.7.28 Rate limited" if session.messages else DEFAULT)
    relay.start({"zones": {"default": {"connections": 1} | ONE_EACH}})
    relay.send(to=["a@example.test", "b@example.test"])
    relay.wait_for_event("SLOWDOWN")
    relay.wait_for_events("ACCEPTED", 2, attempt=1)


def test_a_line_ends_with_its_sender(relay, sink, store):
    relay.expect_error("sender/default")
    relay.start({"domainConfig": {"example.test": {"connections": 1}}})
    relay.wait_for_event("ACCEPTED", id=relay.send())
    hold = sink.hold("RCPT", times=1)
    queue_id = relay.send()
    hold.wait_until_reached()
    os.kill(relay.child("sender/default"), signal.SIGKILL)
    relay.wait_for_event("ACCEPTED", id=queue_id)
    relay.reload()
    relay.wait_for_event("ACCEPTED", id=relay.send())


def test_domains_with_the_same_mx_set_share_the_default_rate(relay, sink, dns):
    relay.configure(by_mx(dns, ["a.test", "b.test"]))
    relay.start({"providers": {"default": {"messageRate": "20/second"}}})
    times = note_times(sink, "MAIL")
    began = time.monotonic()
    relay.send(to=[f"{n}@{domain}" for domain in ("a.test", "b.test") for n in range(10)])
    relay.wait_for_events("ACCEPTED", 20)
    assert all(when - began > 0.05 * n - 0.015 for n, (when, _) in enumerate(sorted(times)))


def test_the_connection_rate(relay, sink):
    relay.start({"zones": {"default": ONE_EACH}, "domainConfig": {"example.test": {
        "connectionRate": "10/second", "messagesPerConnection": 1}}})
    began = time.monotonic()
    relay.send(to=[f"{n}@example.test" for n in range(8)])
    relay.wait_for_events("ACCEPTED", 8)
    assert len(sink.sessions) == 8 and time.monotonic() - began > 0.65


def test_each_address_has_its_own_limit_and_other_domains_none(relay, sink):
    relay.start({"pools": {"two": [FIRST, SECOND]},
                 "zones": {"default": {"pool": "two"} | ONE_EACH},
                 "domainConfig": {"example.test": {"messageRate": "1/hour"}}})
    queue_ids = [relay.send(to=[f"{n}@example.test" for n in range(4)]) for _ in range(8)]
    relay.wait_for_event("ACCEPTED", id=relay.send(to="a@other.test"))
    relay.wait_for(lambda: len(sink.messages) == 3, "one message from each address")
    relay.stop()
    assert sorted(line["ip"] for line in relay.events("ACCEPTED") if line["id"] in queue_ids) == [
        FIRST, SECOND]


def test_a_preset_applies_and_can_be_overridden(relay, sink, dns):
    relay.configure(by_mx(dns, ["mail.test"], host="mta5.am0.yahoodns.net"))
    relay.start({"providers": {"yahoo": {"connections": 1, "messageRate": "0/second"}}})
    relay.send(to=[f"{n}@mail.test" for n in range(25)])
    relay.wait_for_events("ACCEPTED", 25)
    assert [len(session.messages) for session in sink.sessions] == [20, 5]


def test_a_throttling_reply_slows_the_provider_and_the_rate_recovers(relay, sink, store):
    relay.start({"zones": {"default": {"connections": 1} | ONE_EACH},
                 "shaping": {"recoveryTime": "1h"}})
    sink.on("RCPT", "450 4.7.28 Rate limited, slow down", times=2)
    began = time.monotonic()
    relay.send(to=[f"{n}@example.test" for n in range(7)])
    relay.wait_for_events("ACCEPTED", 5)
    assert [line["perMinute"] for line in relay.events("SLOWDOWN")] == ["600", "300"]
    assert time.monotonic() - began > 0.1 + 5 * 0.2 - 0.05

    # At 300 a minute, these would outlast the wait.
    relay.reload({"shaping": {"recoveryTime": "100ms"}})
    relay.send(to=[f"{n}@example.test" for n in range(600)])
    relay.wait_for_events("ACCEPTED", 605)


def test_a_warming_address_keeps_its_cap_across_a_restart(relay, sink, store, far_from_midnight):
    relay.start({"pools": {"two": [{"address": FIRST}, warming(days_ago=2)]},
                 "zones": {"default": {"pool": "two"}}})
    for sent in (80, 160):
        relay.send(to=[f"{n}@example.test" for n in range(80)])
        relay.wait_for_events("ACCEPTED", sent)
        assert len(relay.events("ACCEPTED", ip=SECOND)) == 8
        relay.restart()

    relay.reload({"pools": {"two": [warming(days_ago=2, warmupDays=2)]}})
    relay.wait_for_event("ACCEPTED", id=relay.send(), ip=SECOND)


def test_with_no_warm_address_mail_waits_and_each_provider_has_its_cap(
        relay, sink, dns, store, far_from_midnight):
    by_mx(dns, ["a.test"], host="mx.a.test")
    relay.configure(by_mx(dns, ["b.test"]))
    relay.start({"pools": {"one": [warming(days_ago=0)]}, "zones": {"default": {"pool": "one"}}})
    relay.send(to=[f"{n}@{domain}" for domain in ("a.test", "b.test") for n in range(3)])
    relay.wait_for_events("POSTPONED", 2)
    relay.wait_for_events("ACCEPTED", 4)
    relay.stop()
    assert sorted((row.domain, row.defer_count, row.response) for row in store.deliveries()) == [
        ("a.test", 0, None), ("b.test", 0, None)]


@pytest.mark.needs("faketime")
def test_the_cap_grows_at_midnight(make_relay, sink):
    """On the embedded store only: on MongoDB the server's clock counts."""
    midnight = time.time() + 6
    relay = make_relay(env={
        "LD_PRELOAD": "/usr/$LIB/faketime/libfaketime.so.1",
        "FAKETIME": f"+{86400 - int(midnight) % 86400}", "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "ASAN_OPTIONS": "verify_asan_link_order=0"})
    relay.start({"pools": {"one": [warming(days_ago=0)]}, "zones": {"default": {"pool": "one"}}})
    relay.send(to=[f"{n}@example.test" for n in range(10)])
    relay.wait_for(lambda: "T00:0" in "".join(line.time for line in relay.events("POSTPONED")),
                   "the new day's cap to be reached")
    relay.stop()
    by_day = Counter(line.time[11:13] for line in relay.events("ACCEPTED"))
    assert by_day["00"] == 4 and by_day["23"] == 2 * ("T23" in relay.events("POSTPONED")[0].time)


def test_limits_follow_the_family_that_is_used(relay, sink, dns):
    relay.configure(by_mx(dns, ["example.test"]))  # It has no IPv6 address.
    relay.start({"pools": {"both": [FIRST, "::1", "2001:db8::1", "2001:db8::2"]},
                 "shaping": {"recoveryTime": "1h"},
                 "zones": {"default": {"pool": "both", "ignoreIPv6": False, "preferIPv6": True}}})
    sink.on("RCPT", "450 4.7.28 Rate limited, slow down", times=1)
    relay.send()
    assert relay.wait_for_event("SLOWDOWN")["ip"] == FIRST
    began = time.monotonic()
    relay.send(to=[f"{n}@example.test" for n in range(12)])
    relay.wait_for_events("ACCEPTED", 12)
    assert time.monotonic() - began > 1


def test_mail_goes_by_ipv4_while_the_ipv6_address_is_capped(relay, sink, make_sink, dns, store):
    over_ipv6 = make_sink("::1", sink.port)
    relay.configure(by_mx(dns, ["example.test"]))
    dns.add("mx.provider.test", "AAAA", "::1")
    relay.start({"pools": {"both": [{"address": FIRST}, warming(days_ago=-2, address="::1")]},
                 "zones": {"default": {"pool": "both", "ignoreIPv6": False, "preferIPv6": True}}})
    relay.wait_for_event("ACCEPTED", id=relay.send(), ip=FIRST)
    assert not over_ipv6.sessions


def test_only_delivered_mail_uses_up_a_cap(relay, sink, store, far_from_midnight):
    sink.on("RCPT", "550 5.1.1 Unknown", match="<gone")
    relay.start({"pools": {"one": [warming(days_ago=0)]}, "zones": {"default": {"pool": "one"}}})
    relay.send(sender="", to=[f"{name}@example.test" for name in ("gone1", "gone2", "a", "b")])
    relay.wait_for_events("ACCEPTED", 2)


def test_flows_at_an_unsettled_cap_wait_quietly(relay, sink, far_from_midnight, store):
    hold = sink.hold("DOT")
    relay.start({"pools": {"one": [warming(days_ago=0, warmupCap=1)]},
                 "zones": {"default": {"pool": "one"}}}).send()
    hold.wait_until_reached()
    for header in (b"", b"Priority: urgent\r\n", b""):
        relay.send(header + make_message())
    hold.release()
    relay.wait_for_events("POSTPONED", 2)  # Once for each flow.
    assert len(sink.messages) == 1


def test_urgent_mail_and_other_senders_overtake_a_stored_campaign(relay, sink, store):
    relay.start({"zones": {"default": {"disabled": True, "connections": 1} | ONE_EACH}})
    for sender in ("news+1", "news+2", "other"):
        relay.send(sender=f"{sender}@origin.test", to=[f"{n}@example.test" for n in range(400)])
    relay.send(sender="person@origin.test")
    relay.send(b"Priority: urgent\r\n" + make_message(), sender="news+3@origin.test")
    hold = sink.hold("DOT", times=1)
    relay.restart({"zones": {"default": {"disabled": False}},
                   "domainConfig": {"example.test": {"messageRate": "100/second"}}})
    hold.wait_until_reached()
    wait_for(lambda: {row.id for row in store.deliveries() if row.locked} >= {
        line["id"] for line in relay.events("QUEUED")[2:]}, "every flow to be found")
    hold.release()
    senders = [message.sender.partition("@")[0] for message in sink.wait_for_messages(40)[:40]]
    assert "news+3" in senders[:3] and "person" in senders[:6]
    assert 15 <= Counter(senders)["other"] <= 23


@pytest.mark.parametrize("extensions", [["PIPELINING"], []])
def test_recipients_share_a_transaction_and_each_has_its_outcome(relay, sink, store, extensions):
    sink.extensions = extensions
    sink.on("RCPT", "550 5.1.1 Unknown", match="<gone")
    sink.on("RCPT", "451 4.2.1 Later", match="<later")
    relay.start({"plugins": {"core/email-bounce": False}})
    queue_id = relay.send(to=[f"{name}@example.test" for name in ("gone", "a", "later", "b")])
    message = sink.wait_for_message()
    assert message.recipients == ["a@example.test", "b@example.test"]
    assert b" for <" not in message.header and f"id {queue_id};".encode() in message.header
    relay.wait_for_event("REJECTED", to="gone@example.test", status="5.1.1")
    relay.wait_for_events("ACCEPTED", 2)
    wait_for(lambda: [(row.seq, row.defer_count) for row in store.deliveries()] == [("003", 1)],
             "only the deferred row to be left")


@pytest.mark.parametrize("stage, reply, event", [("MAIL", "451 4.3.0 Later", "DEFERRED"),
                                                 ("RCPT", "550 5.1.1 Unknown", "REJECTED"),
                                                 ("DOT", "554 5.6.0 Bad", "REJECTED")])
def test_a_refusal_of_all_leaves_the_connection_in_step(relay, sink, stage, reply, event):
    relay.start({"plugins": {"core/email-bounce": False}, "zones": {"default": {"connections": 1}}})
    sink.on(stage, reply)
    relay.send(to=[f"{n}@example.test" for n in range(3)])
    relay.wait_for_events(event, 3, response=reply)
    sink.behave()
    relay.wait_for_event("ACCEPTED", id=relay.send())
    assert len(sink.sessions) == 1


@pytest.mark.parametrize("reply", ["452 4.5.3 Too many recipients", "452 Too many recipients",
                                   "552 5.5.3 No"])
def test_too_many_recipients_splits_the_batch(relay, sink, reply, store):
    def allow_four(session, _):
        since_mail = session.verbs[::-1].index("MAIL")
        return reply if since_mail > 4 else DEFAULT

    sink.on("RCPT", allow_four)
    to = [f"{n}@example.test" for n in range(10)]
    relay.start({"zones": {"default": {"connections": 1}}}).send(to=to)
    relay.wait_for_events("ACCEPTED", 10, attempt=1)
    assert sum(command.startswith("RCPT") for command in sink.commands) == 10 + 6
    assert sorted(len(message.recipients) for message in sink.messages) == [2, 4, 4]
    assert sorted(address for message in sink.messages for address in message.recipients) == to


def test_one_full_mailbox_does_not_shrink_later_transactions(relay, sink):
    sink.on("RCPT", "452 4.2.2 Mailbox full", match="<1@")
    relay.start({"zones": {"default": {"connections": 1, "maxRecipients": 20}}})
    relay.send(to=[f"{n}@example.test" for n in range(60)])
    relay.wait_for_events("ACCEPTED", 59)
    relay.wait_for_event("DEFERRED", to="1@example.test")
    assert len(sink.messages) <= 4
