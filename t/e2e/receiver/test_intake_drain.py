"""What clients see when the relay stops, or when a receiver loses the queue."""

import os
import signal
import time

import pytest

from harness import make_message
from intake_support import frozen, greeted, in_data, wait_until_sent

SHUTTING_DOWN = b"421 4.3.2 Server shutting down, try again later\r\n"


@pytest.fixture(autouse=True)
def never_forced(relay):
    relay.configure({"shutdownTimeout": "5m"})


def begin_drain(relay):
    def refuses():
        try:
            relay.connect(greet=False).close()
        except ConnectionError:
            return True
        return False

    relay.signal(signal.SIGTERM)
    relay.wait_for(refuses, "the listener to close")


def test_transactions_under_way_run_to_their_250(relay, store):
    relay.start()
    with in_data(relay) as sending, greeted(relay) as addressing, greeted(relay) as chunking:
        sending.write(make_message())
        addressing.command("MAIL FROM:<>", 250)
        chunking.envelope()
        chunking.command("BDAT 0", 250)
        begin_drain(relay)

        sending.write(".\r\nQUIT\r\n")
        ids = [sending.reply().queue_id]
        sending.reply(221)

        addressing.command("RCPT TO:<a@example.test>", 250)
        ids.append(addressing.data(make_message()).queue_id)
        addressing.command("QUIT", 221)

        chunking.write("BDAT 0 LAST\r\nMAIL FROM:<>\r\nRCPT TO:<a@example.test>\r\nDATA\r\n")
        ids.append(chunking.reply().queue_id)
        assert chunking.read_to_end() == SHUTTING_DOWN
    assert relay.wait() == 0
    assert sorted(row.id for row in store.deliveries()) == sorted(ids)


def test_a_newcomer_gets_to_send_one_message(relay, store):
    with relay.start().connect() as client:
        begin_drain(relay)
        client.ehlo()
        client.envelope()
        queue_id = client.data(make_message()).queue_id
        assert client.read_to_end() == SHUTTING_DOWN
    assert relay.wait() == 0
    assert [row.id for row in store.deliveries()] == [queue_id]


def test_clients_that_were_not_yet_accepted_are_served(relay):
    with frozen(relay.start(), "receiver"):
        clients = [relay.connect(greet=False) for _ in range(40)]
        relay.signal(signal.SIGTERM)
        relay.wait_for_line("SIGTERM")
    for client in clients:
        client.write("QUIT\r\n")
    for client in clients:
        with client:
            assert [client.reply().code, client.reply().code] == [220, 221]
    assert relay.wait() == 0


def test_idle_sessions_get_421_and_do_not_hold_the_stop(relay):
    relay.start()
    with greeted(relay) as used, relay.connect() as unused, greeted(relay) as kept_alive:
        used.envelope()
        used.data(make_message(), 250)
        begin_drain(relay)
        kept_alive.write("NOOP\r\n")
        assert relay.wait() == 0
        for client in used, unused, kept_alive:
            assert client.read_to_end() == SHUTTING_DOWN


def test_no_client_holds_the_stop_by_silence_or_with_idle_commands(relay):
    relay.start()
    with greeted(relay) as quiet, greeted(relay) as resetting, greeted(relay) as pinging:
        for client in quiet, pinging:
            client.command("MAIL FROM:<>", 250)
        begin_drain(relay)
        busy = {resetting: "RSET", pinging: "NOOP"}
        for _ in range(16):
            time.sleep(0.5 if busy else 0)
            busy = {client: verb for client, verb in busy.items()
                    if client.command(verb).code != 421}
        assert not busy
        assert quiet.read_to_end() == SHUTTING_DOWN
    assert relay.wait() == 0


def test_losing_the_queue_is_a_4xx_for_everyone(relay, sink, store):
    relay.expect_error("QUEUE_CONNECTION_CLOSED", "queue")
    old = relay.start().child("receiver")
    with greeted(relay) as idle, in_data(relay) as sending, in_data(relay) as finished:
        with frozen(relay, "queue") as queue:
            finished.write(make_message() + b".\r\n")
            wait_until_sent(finished)
            for _ in range(2):  # The second is read in a later turn than the dot.
                idle.command("NOOP", 250)
            os.kill(queue, signal.SIGKILL)
        finished.reply(451)
        for client in idle, sending, finished:
            assert client.read_to_end().startswith(b"421 4.3.0 The queue is unavailable")
    assert old in [line.pid for line in relay.wait_for_events(
        "QUEUE_CONNECTION_CLOSED", 1, interface="feeder")]
    relay.wait_for(lambda: old not in relay.children("receiver"), "the receiver to exit")
    relay.send()
    sink.wait_for_message()
