"""Deliveries that another program wrote into a MongoDB queue."""

import pytest
from bson import Int64

from harness import wait_for
from rows_support import CHUNK_SIZE, insert, message_of

pytestmark = pytest.mark.store("mongodb")


def test_row_names_its_own_hosts(relay, sink, make_sink, store, dns, ca):
    other = make_sink("127.0.0.2")
    secure = make_sink("127.0.0.3", certificate=ca.issue("any.test"), implicit_tls=True)
    dns.add("hop.test", "A", other.host)
    to_other = [
        insert(store, mx="hop.test", mxPort=other.port),
        insert(store, mx={"exchange": other.host}, mxPort=float(other.port)),
        insert(store, mx=[{"exchange": "hop.test", "priority": 0, "A": [], "AAAA": []}],
               mxPort=Int64(other.port), mxAuth=False, mxSecure=None),
        insert(store, mx=[{"exchange": "unknown.test", "priority": 5, "A": [other.host]},
                          {"exchange": "down.test", "priority": 1, "A": ["127.0.0.4"]}],
               mxPort=str(other.port)),
        insert(store, mx="127.0.0.4", data={"mx": other.host, "mxPort": other.port}),
    ]
    to_secure = insert(store, mx=secure.host, mxPort=secure.port, mxSecure=True)
    to_zone = [insert(store, mx=empty, dkim={"keys": []}) for empty in (None, False, [])]
    relay.start()
    assert all(message_of(other, queue_id) for queue_id in to_other)
    assert message_of(secure, to_secure).session.tls
    assert all(message_of(sink, queue_id) for queue_id in to_zone)
    assert not dns.asked("unknown.test")


def test_connection_is_not_shared_across_credentials(relay, sink, store):
    sink.extensions.append("AUTH PLAIN")
    rows = {("PLAIN", "zone", "z"): {},
            None: {"mx": sink.host},
            ("PLAIN", "a", "1"): {"mx": sink.host, "mxAuth": {"user": "a", "pass": "1"}},
            ("PLAIN", "a", "2"): {"mx": sink.host, "mxAuth": {"user": "a", "pass": "2"}},
            ("PLAIN", "b", "3"): {"mxAuth": {"user": "b", "pass": "3"}}}
    wanted = {insert(store, **row): auth for _ in range(2) for auth, row in rows.items()}
    relay.start({"zones": {"default": {"connections": 2, "auth": {"user": "zone", "pass": "z"}}}})
    assert {queue_id: message_of(sink, queue_id).session.auth for queue_id in wanted} == wanted


def test_lmtp(relay, sink, store):
    def lhlo(session, line):
        session.helo = line[5:]
        return "250-sink.test\r\n250 PIPELINING"

    sink.on("LHLO", lhlo)
    sink.on("LHLO", "500 5.5.1 Unknown command", times=1)
    sink.on("DOT", "250-2.0.0 Saved\r\n250 2.0.0 in INBOX")
    sink.on("DOT", "452-4.2.2 Over\r\n452 4.2.2 quota", match="^full@")
    rows = [insert(store, useLMTP=True) for _ in range(3)]
    insert(store, useLMTP=True, recipient="full@example.test")
    plain = insert(store, useLMTP=False)
    relay.start({"zones": {"default": {"connections": 1, "connectionCache": {"ttl": 600}}}})
    accepted = relay.wait_for_events("ACCEPTED", 3)
    assert {line["response"] for line in accepted} == {"250-2.0.0 Saved in INBOX"}
    not_lmtp, full = relay.wait_for_events("DEFERRED", 2)
    assert not_lmtp["id"] == rows[0] and "does not speak LMTP" in not_lmtp["response"]
    assert full["status"] == "4.2.2"
    assert sink.sessions[1].verbs[:10] == ["LHLO", *["MAIL", "RCPT", "DATA"] * 3]
    assert message_of(sink, plain).session.verbs[0] == "EHLO"


def test_rows_that_cannot_be_sent_say_why(relay, sink, store):
    deferred = {
        insert(store, http=True): "targetUrl field is malformed",
        insert(store, data={"dkim": {"keys": [{"domainName": "origin.test"}]}}): "dkim.keys",
        insert(store, mx=[42]): "mx field is malformed",
        insert(store, mx={"exchange": "hop.test", "A": ["x"]}): "mx field is malformed",
        insert(store, mxPort=70000): "mxPort field is malformed",
        insert(store, mxAuth="secret"): "mxAuth field is malformed",
        insert(store, mx="unknown.test"): "unknown.test has no address",
    }
    rejected = {
        insert(store, recipient="a@example.test>\r\nRCPT TO:<b@example.test"): "5.1.3",
        insert(store, recipient="a@example.test> NOTIFY=NEVER"): "5.1.3",
        insert(store, data={"from": "a@origin.test>\r\nRSET", "skipBounce": True}): "5.1.7",
    }
    relay.start()
    for queue_id, cause in deferred.items():
        assert cause in relay.wait_for_event("DEFERRED", id=queue_id)["response"]
    for queue_id, status in rejected.items():
        assert relay.wait_for_event("REJECTED", id=queue_id)["status"] == status
    assert not sink.sessions


def test_stored_bytes_cannot_end_the_message_early(relay, sink, store):
    hostile = insert(store, [b"a\n.\nMAIL FROM:<x@origin.test>\r.\rb\r\n.\r\nno line end"], data={
        "transhost": "x\r\n\r\n.\r\n", "headers": [{"key": "", "line": "."}]})
    empty = insert(store, [])
    relay.start()
    message = message_of(sink, hostile)
    assert message.body == b"a\r\n.\r\nMAIL FROM:<x@origin.test>\r\n.\r\nb\r\n.\r\nno line end\r\n"
    assert message_of(sink, empty).body == b""
    assert not any("x@origin.test" in command for command in sink.commands)


def test_damaged_body_never_gets_its_final_dot(relay, sink, store):
    full = b"x" * (CHUNK_SIZE - 2) + b"\r\n"
    damaged = {
        insert(store, [b"a\r\n"], length=4): "shorter",
        insert(store, [b"a\r\n"], length=2): "longer",
        insert(store, [None], length=3): "missing",
        insert(store, [full, b"a\r\n", full], length=3 * CHUNK_SIZE): "shorter",
        insert(store, [full, full], length=2 * CHUNK_SIZE - 1): "longer",
        insert(store, [full, None, full], length=3 * CHUNK_SIZE): "missing",
        insert(store, [full, full], length=3 * CHUNK_SIZE): "missing",
    }
    whole = insert(store, [full] * 9)
    relay.expect_error("chunk|body")
    relay.start()
    for queue_id, cause in damaged.items():
        assert cause in relay.wait_for_event("DEFERRED", id=queue_id)["response"]
    assert message_of(sink, whole).body == full * 9
    relay.stop()
    wait_for(lambda: not sink.open_sessions, "every session to end")
    assert len(sink.messages) == 1


@pytest.mark.store("mongodb")
def test_a_rows_password_never_goes_to_the_recipients_mx(relay, sink, store, dns):
    dns.add("example.test", "MX", "1 mx.stranger.test")
    dns.add("mx.stranger.test", "A", sink.host)
    sink.extensions.append("AUTH PLAIN")
    rows = [insert(store, mxAuth={"user": "u", "pass": "p"}, **mx) for mx in ({}, {"mx": []})]
    relay.start({"zones": {"default": {"host": None}}})
    for queue_id in rows:
        assert "mxAuth" in relay.wait_for_event("DEFERRED", id=queue_id)["response"]
    assert not sink.sessions
