"""Address pools, listed addresses and a zone's throttling, as the next hop sees them."""

import time
import zlib

from harness import DEFAULT

FIRST, SECOND = "127.0.0.11", "127.0.0.12"
POOL = {"pools": {"two": [{"address": FIRST, "name": "first.test"},
                          {"address": SECOND, "name": "second.test", "ratio": 0.25}]},
        "zones": {"default": {"pool": "two"}}}
MANY = [f"{n}@example.test" for n in range(40)]


def zonemtas_choice(key):
    signed = int.from_bytes(zlib.crc32(key.encode()).to_bytes(4, "big"), "big", signed=True)
    return [FIRST, FIRST, FIRST, SECOND][abs(signed) % 4]


def test_a_delivery_and_its_retry_leave_from_zonemtas_address(relay, sink, store):
    tried = {}

    def greylist(session, line):
        again = line in tried
        assert tried.setdefault(line, session.peer) == session.peer
        return DEFAULT if again else "451 4.2.0 Greylisted"

    sink.on("RCPT", greylist)
    queue_id = relay.start(POOL | {"queue": {"deferTimes": [1]}}).send(to=MANY)
    relay.wait_for_events("ACCEPTED", len(MANY))
    for message, recipient in [(m, to) for m in sink.messages for to in m.recipients]:
        address = zonemtas_choice(f"{queue_id}.{MANY.index(recipient) + 1:03x}")
        name = {FIRST: "first.test", SECOND: "second.test"}[address]
        assert (message.session.peer, message.session.helo) == (address, name)
        assert f"by {name} ".encode() in message.header


def test_pool_hash_from_keeps_a_sender_on_one_address(relay, sink):
    relay.configure(POOL)
    relay.start({"zones": {"default": {"poolHash": "from"}}})
    for n in range(12):
        relay.send(sender=f"{n}@origin.test", to=MANY[:3])
    relay.wait_for_events("ACCEPTED", 36)
    for message in sink.messages:
        assert message.session.peer == zonemtas_choice(message.sender)


def test_a_disabled_address_is_kept_off_its_domain_only(relay, sink):
    relay.start(POOL | {"domainConfig": {"example.test": {"disabledAddresses": [FIRST]}}})
    relay.send(to=MANY + [f"{n}@other.test" for n in range(40)])
    relay.wait_for_events("ACCEPTED", 80)
    used = {(m.recipients[0].partition("@")[2], m.session.peer) for m in sink.messages}
    assert ("example.test", FIRST) not in used and ("other.test", FIRST) in used


def test_mail_moves_off_an_address_that_is_refused_at_the_greeting(relay, sink):
    listed = f"554 5.7.1 Service unavailable; client host [{FIRST}] blocked using zen.spamhaus.org"
    sink.on("CONNECT", lambda session, _: listed if session.peer == FIRST else DEFAULT)
    relay.start(POOL | {"queue": {"deferTimes": [1]}}).send(to=MANY)
    relay.wait_for_events("ACCEPTED", len(MANY), ip=SECOND)
    assert len(relay.events("ADDBLADDRESS", ip=FIRST, domain="example.test")) == 1
    assert not relay.events("REJECTED")


def test_a_listing_lapses_and_a_wholly_listed_pool_is_still_tried(relay, sink, store):
    sink.on("CONNECT", "554 5.7.1 Client host blocked using zen.spamhaus.org")
    relay.start(POOL | {"queue": {"deferTimes": [1] * 20}}).send(to=MANY)
    relay.wait_for_events("ADDBLADDRESS", 2)
    sink.behave()
    relay.wait_for_events("ACCEPTED", len(MANY))

    relay.reload({"blacklist": {"ttl": 1}})
    sink.on("RCPT", "554 5.7.1 Client host blocked using zen.spamhaus.org", times=1)
    relay.wait_for_event("ACCEPTED", id=relay.send())
    assert len(relay.events("ADDBLADDRESS")) == 3, "the old listings were still known"


def test_waiting_mail_survives_the_removal_of_its_address(relay, sink, store):
    sink.on("RCPT", lambda session, _: "451 4.2.0 Later" if session.peer == FIRST else DEFAULT)
    relay.start(POOL | {"queue": {"deferTimes": [100] * 100}}).send(to=MANY)
    relay.wait_for_event("DEFERRED", ip=FIRST)
    relay.reload({"pools": {"two": [SECOND]}})
    relay.wait_for_events("ACCEPTED", len(MANY), ip=SECOND)


def test_throttling_holds_across_processes(relay, sink):
    relay.start({"zones": {"default": {"processes": 2, "connections": 2, "maxRecipients": 1,
                                       "throttling": "5 messages/second"}}})
    began = time.monotonic()
    relay.send(to=MANY[:21])
    sink.wait_for_messages(21)
    assert time.monotonic() - began > 0.95, "more than 20 a second"
