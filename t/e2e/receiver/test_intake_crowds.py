"""Many clients that hold on to connections, memory or descriptors: other mail keeps flowing."""

import contextlib
import resource
import socket
import time

import pytest

from harness import Client, make_message
from harness.procfs import peak_megabytes, rests
from intake_support import ENVELOPE, answered_within, feeder, greeted, in_data, lines_of, submit


def admitted(relay):
    with relay.connect() as client:
        if client.greeting.code == 220:
            client.ehlo()
            return submit(client)
        assert str(client.greeting).startswith("421 4.3.2 Too many connections")
        time.sleep(0.2)
        return None


def test_ten_thousand_idle_and_slow_clients(relay, sink, crowd):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 12_000:
        pytest.skip("this test needs 12,000 open files")
    relay.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    pid = relay.start().child("receiver")
    before = peak_megabytes(pid)
    busy = in_data(relay)
    busy.write(make_message(lines_of(500_000)))
    crowd.append(busy)
    for count in range(1, 10_000):
        crowd.append(Client(relay.port, greet=False))
        if count % 100 == 0:
            crowd[-1].reply(220)
        crowd[-1].write(b"EHLO a.test\r\n" + ENVELOPE + b"DATA\r\nSub" if count % 50 == 0 else
                        b"NO" if count % 2 else b"")
    crowd[-1].reply(220)
    relay.wait_for(lambda: rests(pid), "the receiver to rest")
    assert peak_megabytes(pid) - before < 50
    relay.wait_for(lambda: admitted(relay), "a squatter to give way")
    assert b"421 4.3.2 Too idle or slow" in crowd[1].read_to_end()
    busy.command(".", 250)
    sink.wait_for_messages(2)


def test_clients_leave_descriptors_for_the_process_itself(relay, crowd):
    relay.prefix = ["prlimit", "--nofile=100"]
    relay.start().wait_for_line("takes 75 clients")
    crowd += [relay.connect() for _ in range(120)]
    assert [client.greeting.code for client in crowd[:75]] == [220] * 75
    assert relay.events("TURNED_AWAY") or relay.wait_for_event("EVICTED")
    relay.wait_for(lambda: admitted(relay), "a squatter to give way")
    assert not relay.lines("cannot accept")


RECIPIENTS = b"".join(b"RCPT TO:<%0800d@a.test>\r\n" % n for n in range(900))


@pytest.mark.parametrize("count, hoard", [
    pytest.param(40, ENVELOPE + b"DATA\r\n" + b"X: " + b"x" * 1_500_000, id="header"),
    pytest.param(10, ENVELOPE + RECIPIENTS, id="recipients"),
    pytest.param(40, ENVELOPE + b"BDAT 260000\r\n" + lines_of(260_000), id="chunks"),
])
def test_past_the_memory_cap_the_largest_sessions_go(relay, sink, crowd, count, hoard):
    relay.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    pid = relay.start(feeder(maxMemory="4MB")).child("receiver")
    before = peak_megabytes(pid)
    with in_data(relay) as modest:
        for _ in range(count):
            crowd.append(greeted(relay))
            with contextlib.suppress(ConnectionError):
                crowd[-1].write(hoard)
        relay.wait_for_events("EVICTED", len(crowd) - (4 << 20) // len(hoard) - 1)
        relay.send()
        modest.write(make_message())
        modest.command(".", 250)
    assert peak_megabytes(pid) - before < 35
    for client in crowd:
        client.socket.setblocking(False)
    assert any(b"421 4.3.1 The server is short of memory" in client.socket.recv(1 << 20)
               for client in crowd if answered_within(client, 0))


def test_clients_that_never_read_cost_no_time_and_bounded_memory(relay, crowd):
    pid = relay.start(feeder(maxMemory="1MB", hostname=".".join(["x" * 60] * 4))).child("receiver")
    block = b"EHLO a\r\n" * 900 + ENVELOPE + b"BDAT 0 LAST\r\n"
    for _ in range(6):
        crowd.append(relay.connect())
        crowd[-1].socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        with contextlib.suppress(ConnectionError):
            crowd[-1].write(block * 50)
    relay.wait_for_events("EVICTED", 3)
    relay.wait_for(lambda: rests(pid), "the receiver to rest")
    relay.send()
