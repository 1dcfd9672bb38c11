"""Processes that run out of descriptors, and crowds at the API: nothing spins, and it passes."""

import contextlib
import os
import resource
import select
import signal
import socket

import pytest

from harness import make_message
from harness.api import Upload
from harness.procfs import file_limits, open_files, peak_megabytes, rests, set_file_limits
from harness.support import reset_on_close
from harness.web_service import WebService

REQUEST = b"GET /zones HTTP/1.1\r\nHost: localhost\r\n\r\n"


@contextlib.contextmanager
def without_descriptors(pid):
    limits = file_limits(pid)
    set_file_limits(pid, (3, limits[1]))
    try:
        yield
    finally:
        set_file_limits(pid, limits)


def wait_for_rest(relay, *pids):
    relay.wait_for(lambda: all(map(rests, pids)), f"the processes {pids} to rest")


def delivered(relay, queue_id):
    relay.wait_for_event("ACCEPTED", id=queue_id)


@pytest.fixture
def connect(relay):
    """Opens connections to the API, which are reset in the end."""
    def connect():
        client = stack.enter_context(socket.create_connection(("127.0.0.1", relay.api_port), 60))
        reset_on_close(client)
        return client

    relay.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("settings", [
    {}, {"zones": {"default": {"host": None}}},
    {"zones": {"default": {"host": None}}, "mtaSts": {"enabled": False}},
], ids=["connect", "policy", "mx"])
def test_a_sender_without_descriptors_uses_up_no_attempt(relay, sink, dns, store, settings):
    dns.add("example.test", "A", sink.host)
    relay.start({"queue": {"deferTimes": ["1ms"]}} | settings)
    with without_descriptors(pid := relay.child("sender/default")):
        queue_id = relay.send()
        relay.wait_for_event("SENDER_SHORTAGE", cause="Too many open files")
        wait_for_rest(relay, pid, relay.child("queue"))
        relay.wait_for(lambda: relay.api.get("/ready").status == 503, "/ready to fail")
    delivered(relay, queue_id)
    relay.api.get("/ready").ok()
    assert not relay.events("DEFERRED") and len(relay.events("SENDER_SHORTAGE")) == 1
    assert relay.events("ACCEPTED", id=queue_id, attempt=1)


def test_a_sender_opens_no_more_connections_than_it_has_descriptors_for(relay, sink, store):
    relay.prefix = ["sh", "-c", 'ulimit -n 40 && exec "$@"', "sh"]
    hold = sink.hold("DOT")
    relay.start({"zones": {"default": {"connections": 60}},
                 "domainConfig": {"default": {"maxConnections": 60}}})
    assert relay.lines("^zone default takes 24 connections")
    relay.send(to=[f"a@{n}.test" for n in range(60)])
    hold.wait_until_reached(24)
    hold.release()
    relay.wait_for_events("ACCEPTED", 60, attempt=1)
    assert not relay.lines("Too many open files")


def test_the_api_takes_no_more_clients_than_it_has_descriptors_for(relay, connect):
    relay.prefix = ["sh", "-c", 'ulimit -n 64 && exec "$@"', "sh"]
    relay.start()
    assert relay.lines("^interface api takes 48 clients")
    first, *_, last = [connect() for _ in range(70)]
    assert last.recv(100).startswith(b"HTTP/1.1 503 ")
    first.sendall(REQUEST)
    assert first.recv(100).startswith(b"HTTP/1.1 200 ")
    assert not relay.lines("Too many open files")


def test_the_api_without_descriptors_lets_newcomers_wait(relay, connect):
    pid = relay.start().child("api")
    with Upload(relay.api, "POST /send-raw", make_message(), hold_back=1) as early:
        relay.api.get("/ready").ok()
        with without_descriptors(pid):
            late = connect()
            late.sendall(REQUEST)
            relay.wait_for_line("cannot accept connections.*Too many open files", level="warn")
            wait_for_rest(relay, pid)
            delivered(relay, early.finish().ok()["id"])
    assert late.recv(100).startswith(b"HTTP/1.1 200 ")


def test_the_queue_without_descriptors_relays_and_takes_workers_later(relay, sink, dns):
    dns.add("example.test", "A", sink.host)
    relay.expect_error("too many open files", "^died sender", "QUEUE_CONNECTION_CLOSED",
                       "sender/default cannot run")
    with contextlib.closing(WebService()) as web:
        relay.start({"zones": {"default": {"host": None}},
                     "webhooks": {"w": {"url": web.url, "secret": "s", "batchTime": 0}}})
        with without_descriptors(pid := relay.child("queue")):
            delivered(relay, relay.send())
            relay.wait_for_event("WEBHOOK_FAILED")
            assert relay.api.get("/metrics").status == 200
            os.kill(relay.child("sender/default"), signal.SIGKILL)
            relay.wait_for_line("a channel from the master was lost")
            queue_id = relay.send()
            wait_for_rest(relay, pid, relay.pid)
        delivered(relay, queue_id)
        relay.wait_for(lambda: web.requests, "the events to be posted")


def test_the_master_without_descriptors_keeps_its_children_and_tries_again(relay):
    relay.expect_error("Too many open files", "^died sender", "^reload refused")
    relay.start()
    with without_descriptors(relay.pid):
        relay.reload(until="Too many open files")
        delivered(relay, relay.send())
        os.kill(relay.child("sender/default"), signal.SIGKILL)
        relay.wait_for_line("sender/default cannot run: Too many open files")
        queue_id = relay.send()
        wait_for_rest(relay, relay.pid)
    delivered(relay, queue_id)


def test_store_workers_without_descriptors_lose_nothing(relay, sink):
    relay.expect_error("Too many open files", "QUEUE_STORE_FAILED")
    relay.start()
    large = make_message(("x" * 78 + "\r\n") * 8000)
    with without_descriptors(reader := relay.child("store/reader")):
        with Upload(relay.api, "POST /send-raw", large) as upload:
            queue_id = upload.reply().ok()["id"]
        relay.wait_for_line("Too many open files")
        wait_for_rest(relay, reader, relay.child("queue"))
    delivered(relay, queue_id)
    assert large.endswith(sink.accepted[0].body)


def test_thousands_of_idle_and_slow_clients_do_not_shut_the_api(relay, connect):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4000:
        pytest.skip("this test needs 4,000 open files")
    pid = relay.start().child("api")
    before = peak_megabytes(pid)
    message = make_message(("x" * 78 + "\r\n") * 1000)
    with Upload(relay.api, "POST /send-raw", message, hold_back=1) as busy:
        openings = (b"", REQUEST[:20], REQUEST,
                    b"POST /send HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
        for count in range(3000):
            with contextlib.suppress(ConnectionError):
                connect().sendall(openings[count % len(openings)])
        wait_for_rest(relay, pid)
        assert len(open_files(pid)) < 1020 and peak_megabytes(pid) - before < 120
        delivered(relay, relay.send())

        def admitted():
            with contextlib.suppress(ConnectionError):
                return relay.api.get("/ready").status == 200

        relay.wait_for(admitted, "an idle client to give way", timeout=30)
        delivered(relay, busy.finish().ok()["id"])


def test_a_client_that_never_reads_is_not_read_either(relay, connect):
    pid = relay.start().child("api")
    before = peak_megabytes(pid)
    client = connect()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    requests, sent = REQUEST.replace(b"zones", b"x" * 700) * 10, 0
    while select.select([], [client], [], 0.5)[1] or not rests(pid):
        with contextlib.suppress(BlockingIOError):
            client.setblocking(False)
            sent += client.send(requests[sent % len(requests):])
        assert sent < 64 << 20
    assert peak_megabytes(pid) - before < 20
    delivered(relay, relay.api.post("/send-raw", body=make_message()).ok()["id"])
