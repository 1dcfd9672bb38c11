"""kill -9 leaves the page cache alone, so these show the flush itself, and that it comes first."""

import hashlib
import json
import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import MongoStore, make_message, wait_for
from harness.faults import Faults, wait_until_frozen

PAUSED = {"zones": {"default": {"disabled": True}}}


@pytest.mark.needs("strace")
@pytest.mark.store("embedded")
def test_the_log_is_flushed_between_the_write_and_the_250(make_relay, folder, store):
    trace = folder / "trace"
    relay = make_relay(PAUSED, env={"ASAN_OPTIONS": "detect_leaks=0"}, prefix=[
        "strace", "-f", "-y", "-s", "65536", "-o", str(trace), "-e",
        "trace=pwrite64,fsync,fdatasync,write,writev,sendto,sendmsg"])
    relay.start()
    ids = [relay.send(make_message(f"Body number {n}.\r\n")) for n in range(5)]
    long_id = relay.send(make_message((b"x" * 98 + b"\r\n") * 3000))
    relay.stop()

    calls = trace.read_text().splitlines()
    flush_returned = re.compile(r"sync\(\d+<.*queue\.db-wal>\) += 0|f(data)?sync resumed>\) += 0")
    for n, queue_id in enumerate(ids):
        written = next(i for i, call in enumerate(calls)
                       if "queue.db-wal>" in call and f"Body number {n}." in call)
        answered = next(i for i, call in enumerate(calls) if f"queued as {queue_id}" in call)
        assert any(map(flush_returned.search, calls[written:answered]))

    # A long body: its marker, then the file, and the file and its name before the rows.
    names = {"queue.db-wal": "log", f"bodies/{long_id}": "file", "bodies": "folder"}
    answered = next(i for i, call in enumerate(calls) if f"queued as {long_id}" in call)
    began = next(i for i, call in enumerate(calls) if "queue.db-wal>" in call and long_id in call)
    steps = [("flush " if "sync" in found[1] else "write ") + names[found[2]]
             for call in calls[began:answered]
             if (found := re.search(r"(pwrite64|sync)\(\d+<[^>]*/queue/([^>]*)>", call))
             and found[2] in names]
    assert steps.index("flush log") < steps.index("write file")
    last_write = len(steps) - steps[::-1].index("write file")
    assert steps[last_write:last_write + 3] == ["flush file", "flush folder", "write log"]
    assert "flush log" in steps[last_write:]


def concern_of(command):
    """The profiler keeps only the start of a long command, as text."""
    if "$truncated" not in command:
        return command["writeConcern"]
    text = re.search(r"writeConcern: (\{.*?\})", command["$truncated"])[1]
    return json.loads(re.sub(r"(\w+):", r'"\1":', text))


def writes_before_the_250(relay, mongo, message):
    """From MongoDB's profiler, in order: (collection, write concern) of each insert."""
    relay.start(PAUSED)
    relay.send()  # The start's own writes are over once this is answered.
    wait_for(lambda: not mongo.deliveries()[0].locked, "the first row's release")
    mongo.db.create_collection("system.profile", capped=True, size=1 << 24)
    mongo.db.command("profile", 2)
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        client.data(message, 250)
        entries = list(mongo.db["system.profile"].find({"op": "insert"}))
    return [(entry["ns"].partition(".")[2], concern_of(entry["command"])) for entry in entries]


@pytest.mark.store("mongodb")
def test_a_standalone_server_journals_each_chunk_batch_and_the_rows(relay, store):
    writes = writes_before_the_250(relay, store, make_message((b"x" * 98 + b"\r\n") * 3000))
    assert writes[0][0] == "mail.pending"
    assert writes[1] == ("mail.chunks", {"w": 1, "j": True})
    assert [name for name, _ in writes[-2:]] == ["mail.files", "zone-queue"]
    assert writes[-1][1] == {"w": 1, "j": True}


def test_a_replica_set_gets_a_majority_at_every_step(make_relay, make_mongod):
    mongo = MongoStore(make_mongod(replica_set=True))
    writes = writes_before_the_250(make_relay(store=mongo), mongo, make_message())
    assert [(name, concern["w"]) for name, concern in writes] == [
        (name, "majority") for name in ("mail.pending", "mail.chunks", "mail.files", "zone-queue")]


@pytest.mark.store("mongodb")
def test_a_delete_goes_marker_row_chunks_file_marker(relay, store):
    relay.start(PAUSED).send()
    relay.stop()
    store.db.command("profile", 2)
    relay.start({"zones": {"default": {"disabled": False}}}).wait_for_event("ACCEPTED")
    relay.stop()
    writes = store.db["system.profile"].find({"op": {"$in": ["insert", "remove"]}})
    assert [(write["op"], write["ns"].partition(".")[2]) for write in writes] == [
        ("insert", "mail.pending"), ("remove", "zone-queue"), ("remove", "mail.chunks"),
        ("remove", "mail.files"), ("remove", "mail.pending")]


@pytest.mark.faults
def test_a_restart_that_the_driver_hides_does_not_pass_for_a_flush(make_relay, make_mongod):
    """At its heartbeat libmongoc reconnects in silence, and the chunk may be forgotten."""
    mongo = MongoStore(make_mongod())
    mongo.settings["dbs"]["mongo"] += "?heartbeatFrequencyMS=500"
    relay = make_relay(PAUSED | {"queue": {"storeTimeout": "5m"}}, store=mongo)
    relay.expect_error("QUEUE_STORE_FAILED")
    faults = Faults(relay)
    writer = relay.start().child("store/writer")
    faults.arm("chunks-insert", "stop")
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        client.command("DATA", 354)
        client.write(make_message("Whole.\r\n") + b".\r\n")
        wait_until_frozen(writer)
        frozen_at = time.monotonic()
        mongo.mongod.restart()
        mongo.db["mail.chunks"].delete_many({})
        wait_for(lambda: time.monotonic() - frozen_at > 1, "the driver's heartbeat to be due")
        os.kill(writer, signal.SIGCONT)
        assert mongo.body(client.reply().queue_id) == b"Whole.\r\n"


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def test_a_gigabyte_passes_through_small_processes(make_relay, make_sink, store):
    sink = make_sink(hash_only=True)
    relay = make_relay({"smtpInterfaces": {"feeder": {"maxSize": "2GB"}},
                        "queue": {"storeTimeout": "2m"}}, sink=sink,
                       env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    relay.start()
    digest = hashlib.sha256()
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        client.command("DATA", 354)
        client.write(make_message(b""))
        for n in range(1000):
            block = (b"%06d" % n + b"x" * 992 + b"\r\n") * 1000
            digest.update(block)
            client.write(block)
            if n == 500:
                relay.wait_for_event("ACCEPTED", id=relay.send())
        client.write(b".\r\n")
        client.reply(250)
    message = sink.wait_for_messages(2, timeout=600)[1]
    assert (message.body_size, message.body_sha256) == (10 ** 9, digest.hexdigest())
    wait_for(lambda: not store.messages() and store.is_empty(), "the delete", timeout=600)
    assert max(map(peak_megabytes, relay.pids())) < 64
