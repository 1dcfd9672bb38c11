"""The SMTP client: what it says, and what it makes of the replies."""

import hashlib
import json
import random
import re
from pathlib import Path

import pytest

from harness import CLOSE, DEFAULT, RESET, make_message

CHUNK_SIZE = 261120
ONE_CONNECTION = {"zones": {"default": {"connections": 1}}}


def send(relay, event, *args, **options):
    """Submits a message and returns the log line of its outcome."""
    return relay.wait_for_event(event, id=relay.send(*args, **options))


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def test_body_arrives_byte_for_byte(relay, sink, store):
    body = b"a\r\n.\r\nb\r\n..\r\n.c\r\n \t\r\n\xff\x00\r\n" + b"x" * 998 + b"\r\n\r\n\r\n"
    relay.start()
    outcome = send(relay, "ACCEPTED", make_message(body), sender="s@origin.test", to="r@to.test")
    message = sink.wait_for_message()
    assert (message.sender, message.recipients, message.body) == (
        "s@origin.test", ["r@to.test"], body)
    assert b"a\r\n..\r\nb\r\n" in message.raw
    assert message.session.helo == "relay.test"
    assert outcome["response"] == "250 2.0.0 Ok: queued"
    store.wait_until_empty()


def test_dots_at_chunk_boundaries(relay, sink, store):
    edges = [(b"", b"\r\n"), (b".", b"\r"), (b"\n.", b"\r\n.")]
    lines = (b"x" * 998 + b"\r\n") * (CHUNK_SIZE // 1000)
    body = b"".join((head + b"x\r\n" + lines).ljust(CHUNK_SIZE - len(tail), b"x") + tail
                    for head, tail in edges)
    body += b"\r\n"
    relay.start()
    send(relay, "ACCEPTED", make_message(body))
    assert sink.wait_for_message().body == body


def test_large_body_waits_for_a_slow_peer(relay, sink, store):
    body = b"".join(b".%s\r\n" % random.Random(n).randbytes(400).hex().encode()
                    for n in range(30000))
    sink.hash_only = True
    relay.env["ASAN_OPTIONS"] = "quarantine_size_mb=0"
    relay.start()
    send(relay, "ACCEPTED")
    peak_before = peak_memory(relay.child("sender/default"))
    hold = sink.hold("BODY", times=1)
    queue_id = relay.send(make_message(body))
    hold.wait_until_reached()
    for _ in range(20):
        send(relay, "ACCEPTED")
    hold.release()
    relay.wait_for_event("ACCEPTED", id=queue_id)
    assert sink.messages[-1].body_sha256 == hashlib.sha256(body).hexdigest()
    assert peak_memory(relay.child("sender/default")) - peak_before < len(body) / 2


def test_header_gains_received_and_what_is_missing(relay, sink):
    relay.start({"name": "Test MTA",
                 "plugins": {"core/default-headers": {"addMissing": ["to", "mime-version"]}}})
    queue_id = relay.send("Content-Type: text/plain\n\nHello.\n", to="r@to.test")
    assert re.fullmatch(
        rf"To: r@to.test\r\nReceived: from client.test \(\[127.0.0.1]\)\r\n"
        rf" by relay.test \(Test MTA\) with ESMTP id {queue_id}.001\r\n for <r@to.test>;\r\n"
        r" \w{3}, \d\d \w{3} \d{4} [\d:]{8} \+0000\r\n"
        r"Content-Type: text/plain\r\nMIME-Version: 1.0\r\n",
        sink.wait_for_message().header.decode())


def test_extensions_are_used_when_needed(relay, sink):
    def options(*args, **more):
        send(relay, "ACCEPTED", *args, **more)
        message = sink.messages[-1]
        assert message.options[0] == f"SIZE={len(message.data)}"
        return message.options[1:]

    relay.start()
    assert options() == []
    assert [command[:4] for command in sink.sessions[0].pipelined] == ["MAIL", "RCPT"]
    assert options(make_message("é\r\n")) == ["BODY=8BITMIME"]
    assert options(make_message("line\r\n" * 50000 + "é\r\n")) == ["BODY=8BITMIME"]
    assert options(make_message("line\r\n" * 70000)) == []
    assert options(make_message(subject="é")) == ["BODY=8BITMIME"]
    assert options(options=["SMTPUTF8"]) == ["SMTPUTF8"]
    assert options(to="é@example.test") == ["BODY=8BITMIME", "SMTPUTF8"]  # It is in Received.
    assert options(sender="é@origin.test") == ["SMTPUTF8"]


def test_peer_without_extensions(relay, sink):
    sink.on("EHLO", "502 5.5.1 What?")
    relay.start()
    send(relay, "ACCEPTED", make_message("é\r\n"), options=["SMTPUTF8"])
    message = sink.wait_for_message()
    assert message.session.verbs[:5] == ["EHLO", "HELO", "MAIL", "RCPT", "DATA"]
    assert (message.options, message.session.pipelined) == ([], [])
    assert message.body == "é\r\n".encode()

    assert send(relay, "REJECTED", to="é@example.test")["status"] == "5.6.7"
    assert not any("é" in command for command in sink.commands)


REPLIES = [
    ("CONNECT", "554 5.7.0 Blocked", "DEFERRED", "5.7.0"),
    ("CONNECT", "421 4.3.2 Busy", "DEFERRED", "4.3.2"),
    ("CONNECT", "220-sink.test\r\n521 5.7.1 No", "REJECTED", "5.7.1"),
    ("CONNECT", "SSH-2.0-OpenSSH", "DEFERRED", "4.4.2"),
    ("CONNECT", b"220-more\r\n" * 10000, "DEFERRED", "4.4.2"),
    ("CONNECT", CLOSE, "DEFERRED", "4.4.2"),
    ("EHLO", "450 4.7.1 Later", "DEFERRED", "4.7.1"),
    ("EHLO", ["550 5.7.606 Banned", CLOSE], "DEFERRED", "5.7.606"),
    ("MAIL", "421 RP-001", "DEFERRED", "4.0.0"),
    ("MAIL", "552 5.3.4 Too big", "REJECTED", "5.3.4"),
    ("MAIL", "354 Out of turn", "DEFERRED", "4.5.0"),
    ("RCPT", "452 4.5.3 Too many recipients", "DEFERRED", "4.5.3"),
    ("RCPT", "550 Never heard of them", "REJECTED", "5.0.0"),
    ("RCPT", ["550 5.1.1 Unknown", CLOSE], "REJECTED", "5.1.1"),
    ("RCPT", RESET, "DEFERRED", "4.4.2"),
    ("DATA", "451 4.3.0 Later", "DEFERRED", "4.3.0"),
    ("DATA", "250 2.0.0 Out of turn", "DEFERRED", "4.5.0"),
    ("DATA", "354 Go\r\n250 2.0.0 Before the message", "DEFERRED", "4.5.0"),
    ("DOT", "451 4.7.1 Greylisted", "DEFERRED", "4.7.1"),
    ("DOT", "550-5.7.26 Not\r\n550 5.7.26 signed", "REJECTED", "5.7.26"),
    ("DOT", "250-a\r\n250 b", "ACCEPTED", None),
]


def test_replies_at_every_stage(relay, sink):
    relay.start({"zones": {"default": {"connections": 1, "connectionCache": {"reuseCount": 1}}}})
    for stage, action, event, status in REPLIES:
        sink.behave()
        sink.on(stage, action)
        queue_id = relay.send(sender="")  # No bounce takes a turn at the sink.
        outcome, = relay.wait_for(
            lambda: relay.lines(f"^(ACCEPTED|DEFERRED|REJECTED) .*id={queue_id}"), "an outcome")
        assert outcome.name == event, (stage, action)
        assert status in (None, outcome.fields.get("status")), (stage, action)
    assert relay.events("REJECTED", response="550-5.7.26 Not signed", code=550, category="auth")
    assert sink.sessions[0].verbs == ["QUIT"]


def test_refusal_in_the_middle_of_the_body_is_heard(relay, sink):
    sink.on("BODY", ["552 5.3.4 Enough", CLOSE])
    relay.start()
    outcome = send(relay, "REJECTED", make_message(("x" * 998 + "\r\n") * 8000), sender="")
    assert outcome["response"] == "552 5.3.4 Enough"


def test_no_message_follows_a_refused_recipient(relay, sink):
    sink.on("RCPT", "550 5.1.1 Unknown")
    sink.on("DATA", "354 Go ahead anyway")
    relay.start()
    assert send(relay, "REJECTED", sender="")["status"] == "5.1.1"
    relay.wait_for(lambda: not sink.open_sessions, "the connection to end")
    assert sink.sessions[0].raw.endswith(b"\r\nDATA\r\n")


@pytest.mark.parametrize("ending", [CLOSE, RESET])
def test_close_after_the_dot_is_an_unknown_outcome(relay, sink, ending):
    relay.start(ONE_CONNECTION)
    send(relay, "ACCEPTED")
    sink.on("DOT", ending)
    assert "outcome is unknown" in send(relay, "DEFERRED")["response"]
    assert len(sink.messages) == 2, "not sent again at once, though the connection was a reused one"


def test_unreachable_relay_defers_and_frees_its_slot(relay, sink, store):
    sink.close()
    relay.start(ONE_CONNECTION)
    relay.send(to=[f"r{n}@example.test" for n in range(30)])
    for outcome in relay.wait_for_events("DEFERRED", 30):
        assert outcome.has(category="network", status="4.4.1")
        assert re.fullmatch("Network error: .*Connection refused", outcome["response"])
    sink.start()
    send(relay, "ACCEPTED")


@pytest.mark.parametrize("setting, stage, cause", [
    ("greetingTimeout", "CONNECT", "awaiting the greeting"),
    ("commandTimeout", "EHLO", "at EHLO"),
    ("dataStartTimeout", "DATA", "at DATA"),
    ("dataBlockTimeout", "BODY", "sending the message"),
    ("dataEndTimeout", "DOT", "outcome is unknown"),
])
def test_each_wait_has_its_own_timeout(relay, sink, setting, stage, cause):
    sink.hold(stage)
    relay.start({"zones": {"default": {setting: 200}}})
    body = ("x" * 998 + "\r\n") * (20000 if stage == "BODY" else 1)
    assert re.search(f"{cause}.*timed out", send(relay, "DEFERRED", make_message(body))["response"])


def test_default_timeouts_are_those_of_rfc_5321(relay):
    zone = json.loads(relay.run("--print-config").stdout)["zones"]["default"]
    minutes = {"greeting": 5, "command": 5, "dataStart": 2, "dataBlock": 3, "dataEnd": 10}
    assert {wait: zone[f"{wait}Timeout"] / 60_000 for wait in minutes} == minutes


# Reuse


def test_connection_carries_reuse_count_messages(relay, sink):
    relay.start({"zones": {"default": {
        "connections": 1, "connectionCache": {"reuseCount": 3, "ttl": 600}}}})
    relay.send(to=[f"r@domain{n}.test" for n in range(7)])
    relay.wait_for_events("ACCEPTED", 7)
    assert [len(session.messages) for session in sink.sessions] == [3, 3, 1]
    assert sink.sessions[0].verbs == ["EHLO", *["MAIL", "RCPT", "DATA"] * 3, "QUIT"]


def test_idle_connection_ends_with_quit(relay, sink):
    relay.start({"zones": {"default": {"connectionCache": {"ttl": "100ms"}}}})
    send(relay, "ACCEPTED")
    relay.wait_for(lambda: not sink.open_sessions, "the connection to end")
    assert sink.sessions[0].verbs[-1] == "QUIT"


def test_all_connections_are_used_and_no_more(relay, sink, store):
    hold = sink.hold("DOT")
    relay.start({"zones": {"default": {"connections": 4, "connectionCache": {"ttl": 600}}}})
    relay.send(to=[f"r@domain{n}.test" for n in range(40)])
    hold.wait_until_reached(4)
    hold.release()
    relay.wait_for_events("ACCEPTED", 40)
    assert len(sink.sessions) == 4


@pytest.mark.parametrize("extensions", [["PIPELINING"], []])
def test_refusals_leave_the_connection_in_step(relay, sink, extensions):
    sink.extensions = extensions
    sink.on("RCPT", "550 5.1.1 Unknown", match="<bad")
    sink.on("DOT", "451 4.7.1 Later", match="^late")
    relay.start({"zones": {"default": {"connections": 1, "maxRecipients": 1,
                                       "connectionCache": {"ttl": 600}}}})
    relay.send(sender="", to=[f"{name}{n}@example.test" for n in range(31)
                              for name in ("bad", "good", "late")])
    for event, name in (("ACCEPTED", "good"), ("REJECTED", "bad"), ("DEFERRED", "late")):
        assert all(line["to"].startswith(name) for line in relay.wait_for_events(event, 31))
    assert len(sink.sessions) == 1
    assert sink.sessions[0].verbs.count("RSET") == 31


def test_refused_rset_ends_the_connection(relay, sink):
    sink.on("RCPT", "550 5.1.1 Unknown", times=1)
    sink.on("RSET", "502 5.5.1 No")
    relay.start(ONE_CONNECTION)
    send(relay, "REJECTED", sender="")
    send(relay, "ACCEPTED")
    assert sink.sessions[0].verbs[-2:] == ["RSET", "QUIT"]


def test_whatever_happens_to_an_idle_connection_costs_nothing(relay, sink):
    relay.start({"zones": {"default": {"connections": 1, "connectionCache": {"ttl": 600}}}})
    send(relay, "ACCEPTED")
    for mishap in (lambda session: session.close(),
                   lambda session: session.reset(),
                   lambda session: session.write(b"421 4.4.2 Idle too long\r\n"),
                   lambda session: session.write(b"250 2.0.0 Unasked\r\n"),
                   lambda session: session.write(b"\x00garbage"),
                   lambda session: session.write(b"25")):
        idle = sink.sessions[-1]
        mishap(idle)
        send(relay, "ACCEPTED")
        assert sink.messages[-1].session is not idle
    assert len(sink.messages) == 7


def test_mishap_that_crosses_mail_costs_no_attempt(relay, sink):
    relay.start({"zones": {"default": {"connections": 1, "connectionCache": {"ttl": 600}}}})
    send(relay, "ACCEPTED")
    mishaps = [("MAIL", CLOSE), ("MAIL", RESET), ("MAIL", ["421 4.4.2 Idle", CLOSE]),
               ("MAIL", "554 5.4.2 Timed out"), ("MAIL", "garbage"),
               ("MAIL", ["250 2.0.0 Unasked", DEFAULT]), ("RCPT", "421 4.7.0 Enough"),
               ("RCPT", "452 4.5.3 Enough for one session"), ("DATA", CLOSE)]
    for stage, action in mishaps:
        sink.on(stage, action, times=1)
        send(relay, "ACCEPTED")
    assert [len(session.messages) for session in sink.sessions] == [1] * (len(mishaps) + 1)


def test_silent_reused_connection_is_replaced(relay, sink):
    relay.start({"zones": {"default": {
        "connections": 1, "commandTimeout": "2s", "connectionCache": {"ttl": 600}}}})
    send(relay, "ACCEPTED")
    sink.hold("MAIL", times=1)
    send(relay, "ACCEPTED")
    assert len(sink.sessions) == 2


def test_stray_reply_behind_the_last_is_not_taken_for_the_next(relay, sink):
    sink.on("DOT", "250 2.0.0 Ok\r\n250 2.0.0 Again", times=1)
    relay.start(ONE_CONNECTION)
    relay.send(to=["a@example.test", "b@other.test"])
    relay.wait_for_events("ACCEPTED", 2)
    assert [len(session.messages) for session in sink.sessions] == [1, 1]
    assert not relay.events("DEFERRED")
