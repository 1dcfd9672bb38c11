"""What the queue process does with the frames of a receiver or a sender that was taken over."""

import re
import struct
import subprocess
from pathlib import Path

import pytest

from harness import Hold, make_message
from harness.procfs import open_files, wait_until_gone
from harness.trespass import Intruder

pytestmark = [pytest.mark.faults, pytest.mark.needs("ss")]

HEADER = (Path(__file__).parents[3] / "server/ipc/frame.h").read_text()
DRAIN_FRAME_TYPES = 3
TYPES = {name: number for number, name in enumerate(
    re.findall(r"^    ([A-Z]+_[A-Z_]+)\b", HEADER, re.MULTILINE), DRAIN_FRAME_TYPES)}


def frame(name, *values):
    """Packs numbers, spans and texts as base/wire.c does."""
    payload = b""
    for value in values:
        value = value.encode() + b"\0" if isinstance(value, str) else value
        payload += (struct.pack("=q", value) if isinstance(value, int)
                    else struct.pack("=q", len(value)) + value)
    return struct.pack("=II", TYPES[name], len(payload)) + payload


def commit(queue_id):
    return frame("LINK_UPLOAD_COMMIT", 1000, queue_id, b"Mine.\r\n", 0, b"\5\0\0\0\0", 0,
                 "thief@example.test", "example.test", "default", b"")


def forge(relay, intruder, pid, frames):
    queue_ends = open_files(relay.child("queue"))
    sockets = subprocess.check_output(["ss", "-xpH"], text=True)
    (fd,) = (int(fd) for peer, fd in re.findall(rf"(\d+) +users:.*pid={pid},fd=(\d+)", sockets)
             if f"socket:[{peer}]" in queue_ends)
    assert intruder.call(pid, "write", fd, frames, len(frames)) == len(frames)


def assert_cut_off(relay, intruder, role, frames, culprit):
    pid, since = relay.child(role), len(relay.lines())
    forge(relay, intruder, pid, frames)
    relay.wait_for_line(f"malformed frame of type {TYPES[culprit]}$", since=since)
    wait_until_gone(pid)
    relay.reload()  # It starts the next child without the wait that follows repeated deaths.


@pytest.fixture
def intruder(relay):
    relay.expect_error("malformed frame", "QUEUE_CONNECTION_CLOSED", "^died (receiver|sender)",
                       "which its role may not")
    return Intruder(relay)


def test_a_receiver_reaches_no_queued_mail(relay, intruder, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({"queue": {"deferTimes": ["1h"]}})
    victim = relay.send(make_message("A password reset.\r\n"))
    relay.wait_for_event("DEFERRED", id=victim)
    later = "f" + victim[1:]
    for frames, culprit in [
        (frame("LINK_ID_MADE", victim) + commit(victim), "LINK_ID_MADE"),  # Its own, but used.
        (frame("LINK_ID_MADE", later) + commit(later), "LINK_ID_MADE"),  # Another process's.
        (commit(victim), "LINK_UPLOAD_COMMIT"),
    ]:
        assert_cut_off(relay, intruder, "receiver", frames, culprit)
    assert [row.recipient for row in store.deliveries()] == ["recipient@example.test"]
    assert "A password reset." in relay.api.get(f"/fetch/{victim}").text


def test_a_receiver_neither_steers_nor_signs_nor_tells_outcomes(relay, intruder):
    relay.start()
    forge(relay, intruder, relay.child("receiver"), b"".join(
        frame("LINK_EVENT", 3, name, "id", 0, b"forged") for name in ("ACCEPTED", "SPAMCHECK")))
    metrics = relay.wait_for(
        lambda: "SPAMCHECK" in (text := relay.api.get("/metrics").text) and text, "the event")
    assert '"ACCEPTED"' not in metrics
    for name, *values in [("LINK_CALL", 1, "api.reserveId"), ("LINK_BODY_WANTED", 1, 0),
                          ("LINK_SIGN",), ("LINK_SENDER_OFFER", "default", 10)]:
        assert_cut_off(relay, intruder, "receiver", frame(name, *values), name)


def test_a_sender_gets_only_the_bodies_of_its_own_jobs(relay, intruder, sink):
    sink.on("RCPT", hold := Hold())
    relay.start().send()
    hold.wait_until_reached()  # The default zone's sender holds a job with the tag 1.
    assert_cut_off(relay, intruder, "sender/bounces", frame("LINK_BODY_WANTED", 1, 0),
                   "LINK_BODY_WANTED")
    hold.release()
    sink.wait_for_message()
