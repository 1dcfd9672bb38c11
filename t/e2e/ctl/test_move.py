"""godwitctl move: from MongoDB to the embedded store and back."""

import os
import pwd
import random
import time
from datetime import datetime, timedelta

import pytest

from harness import EmbeddedStore, history, make_message
from harness.faults import Faults
from harness.foreign import insert_message, insert_row, object_id
from harness.store_tools import contents, fsck, godwitctl
from harness.stores import CHUNK_SIZE

pytestmark = pytest.mark.store("mongodb")

LONG_AGO = datetime(2020, 2, 2)
EMPTY = {"rows": [], "records": [], "suppressions": [], "messages": [], "sizes": {}, "markers": []}


def left_in(source, before):
    """Other programs may share MongoDB's suppression list, so that stays."""
    return EMPTY | {"suppressions": before["suppressions"]} if source.name == "mongodb" else EMPTY


def text(size):
    noise = random.Random(size).randbytes(size // 2 + 1).hex().encode()
    lines = b"\r\n".join(noise[at:at + 76] for at in range(0, size, 76))
    return lines[:size - 3] + b"x\r\n" if size else b""


@pytest.fixture
def embedded(folder):
    return EmbeddedStore(folder / "queue")


@pytest.fixture
def relay(make_relay, store, embedded):
    """Its settings name both stores, and choose MongoDB."""
    return make_relay({"queue": {"path": str(embedded.path), "maxQueueTime": 0}})


def move(relay, to, *args, status=0):
    result = godwitctl(relay, "move", f"--to={to}", *args)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def fill(db, sizes):
    """Mail as ZoneMTA and godwit leave it. Returns the bodies by id."""
    bodies = {f"m{size}": text(size) for size in sizes}
    soon = datetime.utcnow() + timedelta(hours=1)
    for queue_id, body in bodies.items():
        insert_message(db, queue_id, body, chunk_size=100_000, age=timedelta(days=3),
                       data={"to": ["a@example.test"], "odd": {"when": LONG_AGO, "n": [1.5, None]}})
        insert_row(db, queue_id, created=LONG_AGO, recipient=f"{queue_id}@example.test")
        insert_row(db, queue_id, seq="002", created=LONG_AGO, queued=soon, sessionId="s",
                   assigned="old", _flow="bulk x", mxPort=26, dsn={"notify": "NEVER"},
                   _deferred={"count": 2, "first": 1e12, "last": 2e12, "response": "451 Later",
                              "log": [{"time": 2e12, "tnx": "server", "message": "451 Later"}]})
    insert_row(db, queue_id, seq="003", created=LONG_AGO, queued=datetime(9000, 1, 1))  # Held.
    bodies["bare"] = text(300_000)
    insert_message(db, "bare", bodies["bare"], metadata={})
    db["suppressionlist"].insert_many([
        {"created": LONG_AGO, "address": "no@example.test"},
        {"created": LONG_AGO, "domain": "no.test"}])
    db["mail.records"].insert_many([
        {"_id": name, "expires": expires, "value": b"\0" + name.encode()} for name, expires in
        [("a/1", None), ("a/2/x", soon), ("a b/1", None), ("a0/é", None), ("z/", None)]])
    return bodies


def test_everything_moves_there_and_back_and_is_delivered(relay, sink, store, embedded):
    bodies = fill(store.db, [0, 50, 150_000, CHUNK_SIZE, CHUNK_SIZE + 1, 2 * CHUNK_SIZE, 9_000_000])
    before = contents(store)

    for source, target in ((store, embedded), (embedded, store), (store, embedded)):
        said = move(relay, target.name).stdout
        assert "Moved 8 messages, 15 recipients, 2 suppressions and 5 records." in said
        assert ('queue.backend = "embedded"' in said) == (target is embedded)
        assert contents(source) == left_in(source, before)
        assert contents(target) == before
        assert all(target.body(queue_id) == body for queue_id, body in bodies.items())
        if target is store:
            # ZoneMTA's collector goes by the time in each key.
            recent = {"_id": {"$lt": object_id(timedelta(minutes=5))}}
            for name in ("zone-queue", "mail.files", "mail.chunks"):
                assert store.db[name].count_documents(recent) == 0
            assert store.db["zone-queue"].distinct("assigned") == ["no"]

    relay.start(embedded.settings)
    sink.wait_for_messages(7)
    assert {m.recipients[0].partition("@")[0]: m.body for m in sink.messages} == {
        queue_id: body for queue_id, body in bodies.items() if queue_id != "bare"}


def test_a_relays_own_queue_moves_under_a_running_cluster(make_relay, sink, store, embedded):
    sink.on("RCPT", "451 4.3.0 Later")
    old = make_relay({"dbs": None, "queue": {"deferTimes": ["1h"]}}, store=embedded).start()
    body = text(600_000)
    queue_id = old.send(make_message(body))
    old.wait_for(lambda: embedded.deliveries()[0].defer_count == 1, "the deferral")
    assert old.api.put("/pauses/domain/paused.test").status == 200
    uri = "--mongo=" + store.settings["dbs"]["mongo"]
    assert "--mongo=URI" in move(old, "mongodb", status=2).stderr
    assert "stop it first" in move(old, "mongodb", uri, status=1).stderr
    old.stop()

    new = make_relay({"queue": {"instanceId": "new"}}).start()
    assert 'dbs.sender = ""' in move(old, "mongodb", uri).stdout
    row = new.api.get(f"/queue/messages/{queue_id}").json["rows"][0]
    assert (row["attempts"], row["reply"]) == (1, "451 4.3.0 Later") and row["trace"]
    new.wait_for(lambda: new.api.get("/pauses").json["pauses"], "the pause")
    assert '"new" on ' in move(old, "embedded", uri, status=1).stderr
    sink.on("RCPT", "250 Ok")
    new.api.put(f"/message/{queue_id}/001")
    assert sink.wait_for_message().body == body
    store.wait_until_empty()


def test_the_targets_index_hides_no_history_that_moves(make_relay, relay, store, embedded):
    first_ms = int(time.time() * 1000) - 86_400_000
    make_relay({"dbs": None}, store=embedded).start().stop()
    history.fill(embedded, [history.record(first_ms + 10_500, [10_000])])
    history.fill(store, (history.record(first_ms + 1000 * n, range(50 * n, 50 * n + 50))
                         for n in range(200)))
    relay.start().wait_for(lambda: history.is_indexed_from(store, first_ms), "the index")
    relay.stop()
    move(relay, "mongodb")
    relay.start()
    for number in 0, 10_000:
        assert relay.api.get(f"/history/{history.facts(number)['id']}").status == 200


def test_long_queues_and_long_lists_of_recipients_go_page_by_page(relay, store, embedded):
    files = {f"m{n:04}": object_id() for n in range(1200)}
    store.db["mail.files"].insert_many(
        {"_id": file, "filename": f"message {queue_id}", "length": 7, "chunkSize": CHUNK_SIZE,
         "metadata": {"data": {"from": "", "headers": []}}} for queue_id, file in files.items())
    store.db["mail.chunks"].insert_many(
        {"files_id": file, "n": 0, "data": f"{queue_id}\r\n".encode()}
        for queue_id, file in files.items())
    counts = {"m0100": 500, "m0101": 1234, **{f"m{n:04}": n % 3 + 1 for n in range(102, 650)}}
    store.db["zone-queue"].insert_many(
        {"id": queue_id, "seq": f"{seq:03x}", "domain": "d", "recipient": f"{seq}@d",
         "sendingZone": "default", "locked": False, "queued": LONG_AGO, "created": LONG_AGO}
        for queue_id, count in counts.items() for seq in range(1, count + 1))
    store.db["suppressionlist"].insert_many(
        {"created": LONG_AGO, "domain": f"{n}.test"} for n in range(1001))
    store.db["mail.records"].insert_many(
        {"_id": f"shelf/{n}", "expires": None, "value": b""} for n in range(1000))
    before, rows = contents(store), sum(counts.values())

    for source, target in ((store, embedded), (embedded, store)):
        assert f"Moved 1200 messages, {rows} recipients" in move(relay, target.name).stdout
        assert contents(source) == left_in(source, before)
        assert contents(target) == before
        relay.configure(target.settings)
        status, problems, summary = fsck(relay)
        assert (status, problems, summary["messages"], summary["rows"]) == (0, [], 1200, rows)


@pytest.mark.parametrize("to", ["embedded", "mongodb"])
def test_a_kill_at_any_step_loses_nothing(relay, store, embedded, to):
    bodies = fill(store.db, [50, 2 * CHUNK_SIZE])
    before = contents(store)
    source, target = (store, embedded) if to == "embedded" else (embedded, store)
    faults = Faults(relay)
    if source is embedded:
        move(relay, "embedded")
    assert godwitctl(relay, "move", f"--to={to}", faults=True).returncode == 0
    steps = list(dict.fromkeys(faults.seen()))
    assert len(steps) >= 14, steps

    def kill_at(step):
        faults.arm(step, "exit")
        assert godwitctl(relay, "move", f"--to={to}", faults=True).returncode == -9, step

    stored = "rows-insert" if to == "mongodb" else "commit-flushed"
    twice = [[stored, "rows-add"], ["chunks-insert" if to == "mongodb" else "append-flushed",
                                    "collect-take"]]
    for kills in [[step] for step in steps] + twice:
        move(relay, source.name)
        for step in kills:
            kill_at(step)
        move(relay, to)
        assert contents(source) == left_in(source, before), kills
        assert contents(target) == before, kills
        assert all(target.body(queue_id) == body for queue_id, body in bodies.items()), kills


def test_a_node_sends_nothing_that_the_source_still_has(relay, sink, store, embedded):
    insert_message(store.db, "one", b"One\r\n")
    insert_row(store.db, "one")
    move(relay, "embedded")
    Faults(relay).arm("markers-clear", "exit")
    assert godwitctl(relay, "move", "--to=mongodb", faults=True).returncode == -9
    assert len(store.deliveries()) == len(embedded.deliveries()) == 1

    relay.start()
    relay.wait_for_event("ACCEPTED", id=relay.send())
    assert len(sink.messages) == 1
    move(relay, "mongodb")
    store.wait_until_empty()
    assert [message.body for message in sink.messages[1:]] == [b"One\r\n"]


def test_what_cannot_move_whole_stays_and_is_named(relay, sink, store, embedded):
    db = store.db
    insert_message(db, "taken", b"First\r\n")
    move(relay, "embedded")
    for queue_id, body in {"taken": b"Other\r\n", "holed": text(6_000_000), "twins": b"T\r\n",
                           "good": b"Old\r\n"}.items():
        file = insert_message(db, queue_id, body, uploadDate=LONG_AGO)
        insert_row(db, queue_id)
        db["mail.chunks"].delete_one({"files_id": file, "n": 20})
    insert_message(db, "good", b"Good\r\n", uploadDate=datetime.utcnow())
    insert_row(db, "twins", recipient="twin@example.test")
    insert_row(db, "lone", locked=True, assigned="zonemta")
    assert '"zonemta" has recipients locked' in move(relay, "embedded", status=1).stderr
    assert not embedded.deliveries()

    for _ in range(2):
        result = move(relay, "embedded", "--ignore-locks", status=6)
        assert sorted(line.split()[1] for line in result.stderr.splitlines()) == [
            "holed", "lone", "taken", "twins"]
        assert "3 messages and 4 recipients are still in the old store" in result.stdout
    assert {m.id: embedded.body(m.id) for m in embedded.messages()} == {
        "taken": b"First\r\n", "good": b"Good\r\n", "twins": b"T\r\n"}
    assert contents(embedded)["sizes"].keys() == {"taken", "good", "twins"}

    assert fsck(relay, "--repair")[:2] == (8, [("missingChunk", "holed"), ("noMessage", "lone")])
    said = move(relay, "embedded", "--ignore-locks", status=6).stdout
    assert "2 messages and 2 recipients" in said
    relay.start(embedded.settings)
    relay.wait_for_event("REJECTED", id="lone")
    assert b"a chunk of its body is missing" in sink.wait_for_message("sender@origin.test").data


@pytest.mark.root
@pytest.mark.parametrize("named", [True, False], ids=["by_settings", "by_folder"])
def test_root_leaves_only_files_of_the_relays_user(relay, store, embedded, named):
    nobody = pwd.getpwnam("nobody")
    fill(store.db, [300_000])
    if named:
        relay.configure({"user": "nobody"})
    else:
        embedded.path.mkdir()
        os.chown(embedded.path, nobody.pw_uid, nobody.pw_gid)
    move(relay, "embedded")
    relay.configure(embedded.settings)
    assert fsck(relay)[0] == fsck(relay, "--repair")[0] == 0
    owners = [path.stat().st_uid for path in [embedded.path, *embedded.path.rglob("*")]]
    assert len(owners) >= 5 and set(owners) == {nobody.pw_uid}
