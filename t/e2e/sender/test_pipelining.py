"""One round trip a message: by BDAT, or with the next commands behind the final dot."""

import signal

import pytest

from harness import CLOSE, DEFAULT, make_message


def start(relay, **zone):
    relay.start({"zones": {"default": {
        "connections": 1, "connectionCache": {"ttl": 600}, **zone}}})


def send(relay, event, *args, **options):
    return relay.wait_for_event(event, id=relay.send(*args, sender="", **options))


def send_backlog(relay, sink, names):
    """One message for each name, all queued before the first can leave."""
    greeting = sink.hold("CONNECT", times=1)
    for name in names:
        relay.send(sender="", to=f"{name}@example.test")
    greeting.release()


def arrivals(sink):
    return sorted(to.partition("@")[0] for message in sink.accepted for to in message.recipients)


# With CHUNKING


@pytest.fixture
def chunking(sink):
    sink.extensions.append("CHUNKING")


def test_a_small_message_leaves_with_its_envelope(relay, sink, chunking):
    mail = sink.hold("MAIL", times=1)
    start(relay)
    relay.send(make_message(".\r\n..\r\nend\r\n"), to=["a@example.test", "b@example.test"])
    mail.wait_until_reached()
    relay.wait_for(lambda: sink.sessions[0].unread.endswith(b"\r\n\r\n.\r\n..\r\nend\r\n"),
                   "the message to arrive before MAIL is answered")
    mail.release()
    relay.wait_for_events("ACCEPTED", 2)
    assert sink.sessions[0].verbs == ["EHLO", "MAIL", "RCPT", "RCPT", "BDAT"]
    assert sink.messages[0].body == b".\r\n..\r\nend\r\n"


def test_what_goes_by_data_after_all(relay, sink, chunking):
    start(relay)
    for body in (("x" * 78 + "\r\n") * 2000, "RSET\r\nmail from:<a@example.test>\r\n"):
        send(relay, "ACCEPTED", make_message(body))
    assert sink.sessions[0].verbs == ["EHLO", *["MAIL", "RCPT", "DATA"] * 2]


def test_refusals_leave_chunks_in_step(relay, sink, chunking):
    sink.on("RCPT", "550 5.1.1 Unknown", match="<bad")
    sink.on("DOT", "554 5.7.1 Spam", match="^spam")
    start(relay)
    send_backlog(relay, sink, [f"{name}{n}" for n in range(4) for name in ("bad", "good", "spam")])
    relay.wait_for_events("REJECTED", 8)
    relay.wait_for_events("ACCEPTED", 4)
    assert arrivals(sink) == [f"good{n}" for n in range(4)]
    assert len(sink.sessions) == 1 and "DATA" not in sink.sessions[0].verbs


@pytest.mark.parametrize("stage, action", [
    ("BDAT", "502 5.5.1 Not implemented"), ("BDAT", CLOSE), ("BDAT", "354 Go ahead"),
    ("DOT", "554 5.5.0 Error"), ("MAIL", ["554 SMTP synchronization error", CLOSE]),
    ("RCPT", "503 5.5.0 Improper use of pipelining"),
], ids=["unknown", "closes", "354", "end", "mail", "rcpt"])
def test_a_host_that_stumbles_over_chunks_gets_data(relay, sink, chunking, stage, action):
    sink.on(stage, action, times=1)
    start(relay)
    send_backlog(relay, sink, "abc")
    assert {line["attempt"] for line in relay.wait_for_events("ACCEPTED", 3)} == {"1"}
    assert arrivals(sink) == list("abc") and len(relay.events("PIPELINING_REDUCED")) == 1
    assert not any("BDAT" in session.verbs for session in sink.sessions[1:])


def test_one_stumble_speaks_for_all_the_hosts_of_a_site(relay, sink, dns, chunking):
    sink.on("BDAT", "502 5.5.1 Not implemented")
    for n in range(6):
        dns.add("example.test", "MX", f"10 mx{n}.example.test")
        dns.add(f"mx{n}.example.test", "A", sink.host)
    start(relay, host=None, connectionCache={"reuseCount": 1})
    for _ in range(10):
        send(relay, "ACCEPTED")
    assert sum("BDAT" in session.verbs for session in sink.sessions) == 1


def test_a_stumble_at_one_recipient_repeats_nothing_to_the_others(relay, sink, chunking):
    sink.on("RCPT", "503 5.5.1 Bad sequence", match="<b", times=1)
    start(relay)
    relay.send(to=[f"{name}@example.test" for name in "abc"])
    relay.wait_for_events("ACCEPTED", 3)
    assert arrivals(sink) == list("abc")


def test_a_host_that_reads_a_refused_chunk_as_commands_gets_data(relay, sink, chunking):
    sink.on("RCPT", "550 5.1.1 Unknown", times=1)
    sink.on("BDAT", "554 5.5.1 No valid recipients")
    start(relay)
    assert send(relay, "REJECTED")["status"] == "5.1.1"
    send(relay, "ACCEPTED")
    assert "BDAT" not in sink.sessions[1].verbs


def test_once_chunks_have_worked_a_break_is_only_a_break(relay, sink, chunking):
    start(relay)
    send(relay, "ACCEPTED")
    sink.on("MAIL", CLOSE, times=1)
    send(relay, "ACCEPTED")
    sink.on("DOT", CLOSE, times=1)
    assert "outcome is unknown" in send(relay, "DEFERRED")["response"]
    send(relay, "ACCEPTED")
    assert len(sink.messages) == 4 and not any(command == "DATA" for command in sink.commands)


def test_quit_goes_behind_the_last_message(relay, sink, chunking):
    start(relay, connectionCache={"reuseCount": 2, "ttl": 600})
    send(relay, "ACCEPTED")
    end = sink.hold("DOT")
    relay.send()
    end.wait_until_reached()
    relay.wait_for(lambda: sink.sessions[0].unread == b"QUIT\r\n", "QUIT to come early")
    end.release()
    relay.wait_for_events("ACCEPTED", 2)
    relay.wait_for(lambda: not sink.open_sessions, "the connection to end")
    assert sink.sessions[0].verbs.count("QUIT") == 1


@pytest.mark.parametrize("extensions", [["PIPELINING"], ["PIPELINING", "CHUNKING"]])
def test_only_one_end_of_message_is_ever_unanswered(relay, sink, extensions):
    """Whatever is unread when the host answers a message holds no later message."""
    sink.extensions = extensions
    unread = []
    sink.on("DOT", lambda session, _: unread.append(session.unread))
    start(relay)
    send_backlog(relay, sink, [f"r{n}" for n in range(30)])
    relay.wait_for_events("ACCEPTED", 30)
    assert len(unread) == 30 and not any(b"Subject" in each for each in unread)


# Without CHUNKING


def hold_until_followed(relay, sink, names):
    """Holds the reply to the second final dot until the next commands have come behind it.

    A connection's first message is never followed.
    """
    dot = sink.hold("DOT", match=f"^{names[1]}", times=1)
    send_backlog(relay, sink, names)
    dot.wait_until_reached()
    relay.wait_for(lambda: dot.sessions[0].unread.endswith(b"DATA\r\n"), "the next envelope")
    return dot


def test_the_next_envelope_goes_behind_the_final_dot(relay, sink):
    sink.on("RCPT", "550 5.1.1 Unknown", match="<[def]@")
    sink.on("DOT", "451 4.3.0 Later", match="^h")
    start(relay)
    hold_until_followed(relay, sink, "abcdefghi").release("554 5.7.1 Spam")
    assert [line["to"][0] for line in relay.wait_for_events("ACCEPTED", 4)] == list("acgi")
    assert [line["to"][0] for line in relay.wait_for_events("REJECTED", 4)] == list("bdef")
    assert [line["to"][0] for line in relay.events("DEFERRED")] == ["h"]
    assert len(sink.sessions) == 1


@pytest.mark.parametrize("reply, next_mail", [
    (["554 5.5.0 SMTP synchronization error", CLOSE], DEFAULT),
    (CLOSE, DEFAULT),
    (DEFAULT, "503 5.5.1 Wait for my reply"),
    (DEFAULT, CLOSE),
], ids=["refuses", "closes", "refuses-next", "closes-on-next"])
def test_a_host_that_stumbles_over_that_gets_one_at_a_time(relay, sink, reply, next_mail):
    start(relay)
    dot = hold_until_followed(relay, sink, "abcd")
    unread = []
    sink.on("DOT", lambda session, _: unread.append(session.unread))
    sink.on("MAIL", next_mail, times=1)
    dot.release(reply)
    assert {line["attempt"] for line in relay.wait_for_events("ACCEPTED", 4)} == {"1"}
    assert arrivals(sink) == list("abcd") and not any(unread)
    assert len(relay.events("PIPELINING_REDUCED")) == 1


def test_a_stray_reply_bounces_nobody(relay, sink):
    sink.on("RCPT", "550 5.1.1 Unknown", match="<bad")
    start(relay)
    greeting, dot = sink.hold("CONNECT"), sink.hold("DOT", match="^a", times=1)
    relay.send(to="first@example.test")
    relay.send(to="a@example.test")
    relay.send(sender="", to=["b@example.test", "bad@example.test"])
    greeting.release()
    dot.wait_until_reached()
    relay.wait_for(lambda: dot.sessions[0].unread.endswith(b"DATA\r\n"), "the next envelope")
    dot.release("250 2.0.0 Ok\r\n250 2.0.0 Again")
    relay.wait_for_events("ACCEPTED", 3)
    assert relay.wait_for_event("REJECTED")["to"] == "bad@example.test"


def test_mail_behind_a_slow_message_moves_to_another_connection(relay, sink, chunking):
    start(relay, connections=2)
    send_backlog(relay, sink, [f"first{n}" for n in range(40)])
    relay.wait_for_events("ACCEPTED", 40)
    slow = sink.hold("DOT", times=1)
    relay.send(to=[f"r@d{n}.test" for n in range(20)])
    relay.wait_for_events("ACCEPTED", 59)
    slow.release()
    assert {line["attempt"] for line in relay.wait_for_events("ACCEPTED", 60)} == {"1"}


def test_a_stop_finishes_both_transactions(relay, sink, store):
    start(relay)
    dot = hold_until_followed(relay, sink, "abcd")
    relay.signal(signal.SIGTERM)
    relay.wait_for_line("^drain: closing workers")
    dot.release()
    relay.wait()
    assert arrivals(sink)[:3] == list("abc")
    assert len(sink.accepted) + len(relay.store.deliveries()) == 4
