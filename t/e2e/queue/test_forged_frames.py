"""What the queue process does with the frames of a child that was taken over."""

import functools
import json
import random
import re
import struct
import subprocess
from pathlib import Path

import pytest

from access_support import HASH, add_tenant, logged_in
from dkim_support import Keys
from harness import Hold, make_message
from harness.memory import memory_of
from harness.procfs import open_files, wait_until_gone
from harness.trespass import Intruder
from intake_support import feeder

pytestmark = [pytest.mark.faults, pytest.mark.needs("ss")]

SERVER = Path(__file__).parents[3] / "server"
HEADER = (SERVER / "ipc/frame.h").read_text()
KEYS_OF_FOLDER = 3
DRAIN_FRAME_TYPES = 3
TYPES = {name: number for number, name in enumerate(
    re.findall(r"^    ([A-Z]+_[A-Z_]+)\b", HEADER, re.MULTILINE), DRAIN_FRAME_TYPES)}


class Raw(bytes):
    """Goes into a frame as it is."""


def packed(*values):
    """Packs numbers, spans and texts as base/wire.c does."""
    payload = b""
    for value in values:
        value = value.encode() + b"\0" if isinstance(value, str) else value
        payload += (struct.pack("=q", value) if isinstance(value, int)
                    else value if isinstance(value, Raw)
                    else struct.pack("=q", len(value)) + value)
    return payload


def frame(name, *values):
    payload = packed(*values)
    return struct.pack("=II", TYPES[name], len(payload)) + payload


def commit(queue_id):
    return frame("LINK_UPLOAD_COMMIT", 1000, queue_id, b"Mine.\r\n", 0, b"\5\0\0\0\0", 0,
                 "thief@example.test", "example.test", "default", b"")


@functools.cache
def channel_of(pid, queue):
    queue_ends = open_files(queue)
    sockets = subprocess.check_output(["ss", "-xpH"], text=True)
    (fd,) = (int(fd) for peer, fd in re.findall(rf"(\d+) +users:.*pid={pid},fd=(\d+)", sockets)
             if f"socket:[{peer}]" in queue_ends)
    return fd


def forge(relay, intruder, pid, frames):
    fd = channel_of(pid, relay.child("queue"))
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


def sign_request(source=KEYS_OF_FOLDER, domain="origin.test", selector="", name="", pem=b"",
                 labels=b"", digests=b""):
    """For the job with the tag 1."""
    return frame("LINK_SIGN", 1 << 40, 1, Raw(struct.pack("=i", source)), domain, selector, name,
                 pem, labels, digests)


@pytest.mark.root
def test_a_sender_has_only_its_own_jobs_signed(relay, intruder, sink, folder):
    keys = Keys(folder)
    keys.file("origin.test", "e")
    bank_key = keys.file("bank.test", "e").read_bytes().splitlines()[1]
    sink.on("RCPT", hold := Hold())
    relay.start({"dkim": {"keyFolder": str(keys.folder)}})
    relay.send("From: a@origin.test\n\nHello.\n")
    hold.wait_until_reached()
    sender = relay.child("sender/default")

    choice = random.Random(1)
    label = packed("origin.test", "e", 1)
    for _ in range(10):
        forge(relay, intruder, sender, b"".join(sign_request(
            source=choice.randrange(4), selector=choice.choice(["", "e"]),
            name=choice.choice(["", "../e", "n" * 512]),
            labels=choice.choice([label, label, label * 9, label[:-1], choice.randbytes(30)]),
            digests=choice.choice([packed(choice.randbytes(size)) for size in (0, 20, 32, 999)]
                                  + [choice.randbytes(9)])) for _ in range(10)))

    def is_refused():
        """Asks anew each time, as a signer's late answer overwrites the last in the sender."""
        forge(relay, intruder, sender, sign_request(
            domain="bank.test", labels=packed("bank.test", "e", 1), digests=packed(bytes(32))))
        return b"not that of the stored From" in memory_of(sender)

    relay.wait_for(is_refused, "the refusal")
    assert not any(bank_key in memory_of(signer) for signer in relay.children("signer"))
    assert_cut_off(relay, intruder, "sender/bounces", sign_request(), "LINK_SIGN")
    hold.release()
    assert keys.signers(sink.wait_for_message()) == ["e/origin.test"]


@pytest.mark.root
def test_a_receiver_never_holds_the_hash_of_a_tenants_login(relay):
    add_tenant(relay.start(feeder(authentication=True, processes=1)), "acme")
    digest = HASH.rpartition("$")[2].encode()
    with logged_in(relay, "acme") as client:
        client.command("MAIL FROM:<me@acme.test>", 250)
        assert digest in memory_of(relay.child("queue"))
        assert digest not in memory_of(relay.child("receiver"))


def any_json(choice, words, depth):
    if depth > 0 and choice.random() < 0.9:
        return {choice.choice(words): any_json(choice, words, depth - choice.randint(1, 2))
                for _ in range(choice.randrange(8))}
    return choice.choice([None, True, 0, -1, 1, 2**63 - 1, -2**63, 0.5, "", "\0", "é" * 300, "-1",
                          "9" * 18, [], [[]], ["a", 1], {}, *choice.sample(words, 6)])


def test_the_queue_survives_any_parameters_of_any_call(relay, intruder, sink):
    sink.on("RCPT", "451 4.3.0 Later")
    add_tenant(relay.start({"queue": {"deferTimes": ["1h"]}}), "acme")
    queue_id, queue, api = relay.send(), relay.child("queue"), relay.child("api")
    receiver = relay.children("receiver")[0]
    routes = (SERVER / "ipc/routes.list").read_text()
    methods = re.findall(r'^IN_QUEUE\("\w+", "(.*?)",[^,]*,\s*(\w+),\s*((?:.|\n )*)', routes, re.M)
    for source in sorted((SERVER / "queue").rglob("*.c")):
        text = source.read_text()
        methods += [("", name, text) for name in re.findall(
            r'method_add(?:\(|_for\(1U << ROLE_RECEIVER[^"]*)"(.*?)"', text)]
    methods.append(("", "limiter.add", ""))
    assert len(methods) > 50
    known = {"tenant": "acme", "domain": "acme.test", "id": queue_id, "seq": "001", "login": "acme",
             "zone": "default", "action": "retry", "kind": "zone", "type": "deferred"}
    choice = random.Random(1)
    # The tenant is deleted last, so that the other calls find it.
    for path, method, source in sorted(methods, key=lambda each: each[1] == "route_delete_tenant"):
        words = [*re.findall(r'"(\w+)"', source), "name", "cursor", "hash", "pem", *known.values()]
        calls = [b"", b"[", b"7", choice.randbytes(20)]
        for _ in range(12):
            parameters = {name: any_json(choice, words, 2) for name in
                          ["query", "body", "next", "made", "ticket", *choice.sample(words, 4)]
                          if choice.random() < 0.9}
            parameters["path"] = {name: choice.choice([known.get(name, "a")] * 5 + [7, "é" * 300])
                                  for name in re.findall(r":(\w+)", path)}
            calls.append(json.dumps(parameters, ensure_ascii=False).encode())
        caller = receiver if method.startswith("identity.") else api
        for call in calls:
            if len(call) < 50_000:
                forge(relay, intruder, caller, frame("LINK_CALL", 0, method, Raw(call)))
        assert relay.api.get("/ready").status in (200, 503), method
        assert relay.child("queue") == queue, method
