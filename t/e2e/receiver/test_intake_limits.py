"""Every limit of an SMTP interface, and clients that are slow, deaf or gone."""

import select
import socket

import pytest

from harness import make_message
from harness.procfs import cpu_seconds, file_limits, set_file_limits
from intake_support import (ENVELOPE, answered_within, feeder, frozen, greeted, in_data,
                            keep_mail_queued, lines_of, wait_until_sent)


def write_until_blocked(client, block, most):
    """Writes `block` over and over until the server takes no more. Returns the bytes written."""
    written = 0
    while select.select([], [client.socket], [], 0.5)[1]:
        written += client.socket.send(block[written % len(block):])
        assert written < most, "the server goes on reading"
    return written


def test_size_limit(relay, sink, store):
    relay.start(feeder(maxSize=1_000_000))
    header = make_message(b"")
    with greeted(relay) as client:
        assert str(client.command("MAIL FROM:<> SIZE=1000001")).startswith("552 5.3.4")
        client.envelope()
        reply = client.data(header + lines_of(1_000_001 - len(header)))
        assert str(reply) == ("552 5.3.4 Message size of 1000001 bytes exceeds the maximum of "
                              "1000000")
        client.envelope()
        client.write(b"BDAT 1000001 LAST\r\n" + lines_of(1_000_001))
        client.reply(552)
        client.envelope()
        client.data(header + lines_of(1_000_000 - len(header)), 250)
    store.wait_until_empty()
    assert [message.body_size for message in sink.messages] == [1_000_000 - len(header)]
    discarded = relay.wait_for_events("DISCARDED", 2, reason="MessageTooLarge")
    assert {line.level for line in discarded} == {"info"} and not relay.events("NOQUEUE")


def test_an_oversize_message_leaves_the_store_before_its_dot(relay, store):
    with in_data(relay.start(feeder(maxSize=1_000_000))) as client:
        client.write(make_message(lines_of(900_000)))
        relay.wait_for(store.chunks, "a stored chunk")
        client.write(lines_of(2_000_000))
        store.wait_until_empty()
        assert not answered_within(client, 0)
        client.command(".", 552)


def test_header_limits(relay):
    def field(size):
        return b"X: " + b"x" * (size - 5) + b"\r\n"

    with greeted(relay.start(feeder(maxHeaderSize=100_000))) as client:
        for message, expected in [
            (field(100_000) + b"\r\nbody\r\n", "250"),
            (field(100_001) + b"\r\nbody\r\n", "552 5.3.4 Message header exceeds the maximum"),
            (field(1_000_000), "552 5.3.4 Message header exceeds the maximum"),
            (b"X:\r\n" * 10_001, "552 5.3.4 Message header has more than 10000 fields"),
        ]:
            client.envelope()
            assert str(client.data(message)).startswith(expected)


@pytest.mark.store("mongodb")
def test_no_header_makes_an_envelope_too_large_for_mongodb(relay, sink, store):
    keep_mail_queued(sink)
    with greeted(relay.start(feeder(maxHeaderSize="4MB"))) as client:
        client.envelope()
        client.data(b"X-FBL: " + b"\xff" * 4_190_000 + b"\r\n", 250)  # Each is stored as two.
        client.envelope()
        client.data(b"To: " + b"a@b," * 1_000_000 + b"\r\n", 250)


def test_long_lines_are_refused_on_request(relay):
    with greeted(relay.start(feeder(refuseLongLines=True))) as client:
        for message, expected in [(make_message(b"x" * 998 + b"\r\n"), "250"),
                                  (make_message(b"x" * 999 + b"\r\n"), "550 5.6.0"),
                                  (make_message(subject="word " * 500), "250"),
                                  (make_message(subject="x" * 999), "550 5.6.0")]:
            client.envelope()
            assert str(client.data(message)).startswith(expected)


def test_recipient_limit_and_repeats(relay, sink, store):
    keep_mail_queued(sink)
    with greeted(relay.start(feeder(maxRecipients=2))) as client:
        client.envelope(to=["a@example.test", "A@EXAMPLE.test", "b@example.test"])
        assert str(client.command("RCPT TO:<c@example.test>")) == "452 4.5.3 Too many recipients"
        client.command("RCPT TO:<B@example.test>", 250)
        client.data(make_message(), 250)
    assert [row.recipient for row in store.deliveries()] == ["A@example.test", "B@example.test"]


def test_command_length(relay):
    with greeted(relay.start()) as client:
        client.command("NOOP " + "x" * 4089, 250)
        client.write("NOOP " + "x" * 4091)
        assert str(client.reply()) == "500 5.5.2 Command line is longer than 4096 bytes"
        client.write("x" * 1_000_000 + "QUIT\r\n")
        client.command("HELP", 214)


def test_bad_commands(relay):
    with greeted(relay.start(feeder(maxBadCommands=3))) as client:
        client.command("MAIL FROM:<>", 250)
        for _ in range(5):
            client.command("RCPT TO:<not an address>", 501)
        client.command("WHAT", 500)
        client.command("NOOP\0", 500)
        assert str(client.command("WHAT")).startswith("421 4.7.0 Too many bad commands")
        assert client.read_to_end() == b""


def test_connection_limit(relay):
    relay.start(feeder(maxClients=2))
    with relay.connect() as first, relay.connect():
        with relay.connect() as third:
            assert str(third.greeting).startswith("421 4.3.2 Too many connections")
        first.command("QUIT", 221)
        first.read_to_end()
        relay.send()


def test_allowed_networks(relay):
    relay.start(feeder(allowedNetworks=["127.0.1.0/24", "127.0.0.9"]))
    relay.wait_for_line(r"feeder relays only for 127\.0\.1\.0/24, 127\.0\.0\.9$", level="info")
    for source, code in [("127.0.1.200", 220), ("127.0.0.9", 220), ("127.0.0.1", 554)]:
        with relay.connect(source=source) as client:
            assert client.greeting.code == code
    relay.wait_for_event("TURNED_AWAY", src="127.0.0.1")


def test_an_open_relay_does_not_pass_the_check(relay):
    relay.configure(feeder(host="0.0.0.0"))
    result = relay.run("--check-config")
    assert result.returncode != 0 and "allowedNetworks" in result.stderr


def test_running_out_of_descriptors_neither_spins_nor_lasts(relay):
    pid = relay.start().child("receiver")

    with greeted(relay) as early:
        limits = file_limits(pid)
        set_file_limits(pid, (3, limits[1]))
        with relay.connect(greet=False) as late:
            relay.wait_for_line("cannot accept connections", level="warn")
            before = cpu_seconds(pid)
            assert not answered_within(late, 1)
            assert cpu_seconds(pid) - before < 0.1
            early.command("NOOP", 250)
            set_file_limits(pid, limits)
            late.reply(220)


def test_silent_clients_time_out(relay, store):
    relay.start(feeder(socketTimeout=2000))
    with relay.connect() as idle, in_data(relay) as stuck:
        stuck.write(make_message(lines_of(600_000)))
        for client in idle, stuck:
            assert client.read_to_end() == b"421 4.4.2 Timeout, closing connection\r\n"
    relay.wait_for_event("DISCARDED", reason="ClientTimeout")
    store.wait_until_empty()


def test_dribbling_does_not_keep_a_session_open(relay):
    relay.start(feeder(socketTimeout=2000, minDataRate=1000))
    with relay.connect() as in_command, in_data(relay) as in_message:
        waiting = [in_command, in_message]
        for _ in range(600):
            waiting = [client for client in waiting if not answered_within(client, 0.05)]
            for client in waiting:
                client.write("x")
        assert not waiting
        assert str(in_command.reply()).startswith("421 4.4.2 Timeout")
        assert str(in_message.reply()).startswith("421 4.4.2 The message is coming too slowly")


def test_a_steady_message_may_take_longer_than_the_timeout(relay):
    with in_data(relay.start(feeder(socketTimeout=2000, minDataRate=1000))) as client:
        for _ in range(25):
            client.write(lines_of(2000))
            assert not answered_within(client, 0.1)
        client.command(".", 250)


def test_a_stalled_queue_holds_clients_back_and_times_none_out(relay, sink):
    block = lines_of(80_000)
    relay.start(feeder(socketTimeout=1500, maxSize=0))
    with in_data(relay) as sending, in_data(relay) as finished:
        with frozen(relay, "queue"):
            finished.write(make_message() + b".\r\n")
            written = write_until_blocked(sending, block, most=30_000_000)
            assert not answered_within(sending, 2) and not answered_within(finished, 0)
        finished.reply(250)
        sending.write(block[written % len(block):])
        sending.command(".", 250)
    assert block * (written // len(block) + 1) in [m.body for m in sink.wait_for_messages(2)]


def test_a_frozen_receiver_does_not_blame_its_clients(relay):
    with greeted(relay.start(feeder(socketTimeout=1500))) as idle, in_data(relay) as sending:
        with frozen(relay, "receiver"):
            idle.write("NOOP\r\n")
            sending.write(make_message())
            assert not answered_within(idle, 2.5)
        idle.reply(250)
        sending.command(".", 250)


def test_a_client_that_never_reads_is_not_read_either(relay):
    command = b"EHLO client.test\r\n"
    block = command * 900 + ENVELOPE + b"BDAT 0 LAST\r\n"  # Or the commands would be too many.
    with relay.start().connect() as client:
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        written = write_until_blocked(client, block, most=30_000_000)
        relay.send()
        client.socket.shutdown(socket.SHUT_WR)
        replies = b"".join(iter(lambda: client.socket.recv(1 << 20), b""))
    sent = (block * (written // len(block) + 1))[:written]
    assert replies.count(b"250 SIZE") == sent.count(command)


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_disconnect_within_a_message_is_an_outcome(relay, sink, store, how):
    client = in_data(relay.start())
    client.write(make_message(lines_of(600_000)) + b".\r")
    relay.wait_for(store.chunks, "a stored chunk")
    getattr(client, how)()
    assert relay.wait_for_event("DISCARDED", reason="ClientDisconnect").level == "info"
    store.wait_until_empty()
    assert not (sink.messages or relay.events("NOQUEUE"))


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_message_is_queued_though_its_client_left_at_the_dot(relay, sink, store, how):
    client = in_data(relay.start())
    with frozen(relay, "receiver"):
        client.write(make_message() + b".\r\n")
        wait_until_sent(client)
        getattr(client, how)()
    assert sink.wait_for_message().body == b"Hello.\r\n"


def test_a_departed_client_s_message_is_queued_after_a_stall(relay, sink, store):
    body = lines_of(1_330_000)  # More than the receiver takes on, and less than it can buffer.
    client = in_data(relay.start())
    with frozen(relay, "queue"):
        client.write(make_message(body) + b".\r\n")
        wait_until_sent(client)
        client.reset()
    assert sink.wait_for_message().body == body


def test_a_departed_client_s_backlog_is_queued(relay, sink, store):
    transaction = ENVELOPE + b"DATA\r\n" + make_message(lines_of(10_000)) + b".\r\n"
    client = greeted(relay.start())
    with frozen(relay, "queue"):
        client.write(transaction * 30 + transaction[:-3])  # The last few wait in the kernel.
        wait_until_sent(client)
        client.reset()
    relay.wait_for_event("DISCARDED", reason="ClientDisconnect")
    store.wait_until_empty()
    assert len(sink.messages) == 30
