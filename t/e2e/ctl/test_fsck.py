"""godwitctl fsck: what it finds, what it repairs, and what it leaves alone."""

import threading
from datetime import datetime, timedelta

import pytest

from harness import EmbeddedStore, make_message
from harness.foreign import insert_chunks, insert_message, insert_row, object_id
from harness.store_tools import change, contents, fsck, godwitctl
from harness.stores import CHUNK_SIZE

SMALL = b"A short body.\r\n"
LARGE = b"".join(b"%078d\r\n" % n for n in range(8000))
OLD = timedelta(hours=2)


def damage_embedded(store, ids):
    def file(name):
        return store.path / "bodies" / ids[name]

    file("missingChunk").write_bytes(LARGE[:CHUNK_SIZE])
    file("wrongLength").write_bytes(LARGE[:-1])
    file("surplus").write_bytes(LARGE + b"more")
    change(store, "UPDATE messages SET body = ? WHERE id = ?", SMALL.upper(), ids["wrongHash"])
    change(store, "UPDATE messages SET envelope = x'' WHERE id = ?", ids["noEnvelope"])
    change(store, "DELETE FROM messages WHERE id = ?", ids["noMessage"])
    for table in ("deliveries", "traces"):
        change(store, f"DELETE FROM {table} WHERE id = ?", ids["orphan"])
    change(store, "UPDATE messages SET created = 0")
    change(store, "INSERT INTO pending VALUES ('dead', 'writing', 1)")
    for name in ("dead", "stray%2D1"):
        (store.path / "bodies" / name).write_bytes(b"x")
    return [("expiredMarker", "dead"), ("strayBody", "stray-1")]


def damage_mongodb(store, ids):
    files, chunks = store.db["mail.files"], store.db["mail.chunks"]

    def key(name):
        return files.find_one({"filename": f"message {ids[name]}"})["_id"]

    chunks.delete_one({"files_id": key("missingChunk"), "n": 1})
    chunks.update_one({"files_id": key("wrongLength"), "n": 0}, {"$set": {"data": b"short"}})
    chunks.insert_one({"files_id": key("surplus"), "n": 7, "data": b"more"})
    chunks.update_one({"files_id": key("wrongHash")}, {"$set": {"data": SMALL.upper()}})
    files.update_one({"_id": key("noEnvelope")}, {"$unset": {"metadata": ""}})
    for name in ("noMessage", "orphan"):
        chunks.delete_many({"files_id": key(name)})
        files.delete_one({"_id": key(name)})
    store.db["zone-queue"].delete_many({"id": ids["orphan"]})
    insert_message(store.db, ids["orphan"], SMALL, age=OLD)
    dead = object_id()
    insert_chunks(store.db, dead, b"x")
    store.db["mail.pending"].insert_one(
        {"_id": dead, "id": "dead", "state": "writing", "expires": datetime(2020, 1, 1)})
    insert_chunks(store.db, object_id(OLD), LARGE, age=OLD)
    return [("expiredMarker", "dead"), ("strayBody", "")]


def test_each_damage_is_found_and_each_recipient_gets_an_outcome(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({"queue": {"deferTimes": ["1h"]}})
    bodies = {"sound": LARGE, "missingChunk": LARGE, "wrongLength": LARGE, "surplus": LARGE,
              "wrongHash": SMALL, "noEnvelope": SMALL, "noMessage": SMALL, "orphan": SMALL}
    ids = {name: relay.send(make_message(body), sender=f"{name}@origin.test",
                            to=f"{name}@example.test") for name, body in bodies.items()}
    relay.wait_for(lambda: all(row.defer_count for row in store.deliveries()), "the deferrals")
    assert fsck(relay) == (0, [], {"result": "clean", "messages": 8, "rows": 8, "problems": 0,
                                   "givenUp": 0})
    relay.stop()
    others = (damage_embedded if isinstance(store, EmbeddedStore) else damage_mongodb)(store, ids)
    expected = sorted(others + [pair for pair in ids.items() if pair[0] != "sound"])

    def state():
        return store.deliveries(), store.messages(), store.chunks(), store.markers()

    before = state()
    assert fsck(relay)[:2] == (7, expected)
    table = godwitctl(relay, "fsck").stdout.splitlines()
    assert table[0].split() == ["PROBLEM", "ID", "REPAIR", "DETAIL"]
    assert ["wrongHash", ids["wrongHash"], "bounce"] in [line.split()[:3] for line in table]
    assert table[-1] == "damaged: 9 problems in 7 messages and 7 recipients"
    assert state() == before

    assert fsck(relay, "--repair")[:2] == (8, expected)
    status, problems, summary = fsck(relay)
    assert (status, problems, summary["givenUp"]) == (0, [], 5)

    sink.on("RCPT", "250 Ok")
    relay.start()
    for name in ("missingChunk", "wrongLength", "wrongHash"):
        bounce = sink.wait_for_message(f"{name}@origin.test").data
        assert b"damaged in the queue" in bounce and f"{name}@example.test".encode() in bounce
    for name in ("noEnvelope", "noMessage"):
        relay.wait_for_event("REJECTED", id=ids[name], code=554)
    for name in ("sound", "surplus"):
        relay.api.put(f"/message/{ids[name]}/001")
        assert sink.wait_for_message(f"{name}@example.test").body == LARGE
    store.wait_until_empty()
    assert len(sink.messages) == 5


def test_live_uploads_and_deletes_are_no_damage(relay, sink, store):
    relay.start()
    client = relay.connect()
    client.ehlo()
    client.envelope("a@origin.test", "b@example.test")
    client.command("DATA", 354)
    client.write(b"Subject: Slow\r\n\r\n" + LARGE)
    relay.wait_for(store.chunks, "the upload to begin")
    sent, done = [], threading.Event()

    def send():
        while not done.is_set():
            sent.append(relay.send(make_message(LARGE if len(sent) % 4 == 0 else SMALL)))

    sender = threading.Thread(target=send)
    sender.start()
    try:
        embedded = isinstance(store, EmbeddedStore)
        for _ in range(10):
            assert fsck(relay, *([] if embedded else ["--repair"]))[:2] == (0, [])
    finally:
        done.set()
        sender.join()
    if embedded:
        refusal = godwitctl(relay, "fsck", "--repair")
        assert refusal.returncode == 1 and "stop it first" in refusal.stderr
    client.command(".", 250)
    client.close()
    assert sink.wait_for_message("b@example.test").body == LARGE
    store.wait_until_empty()
    assert len(sink.messages) == len(sent) + 1


@pytest.mark.store("mongodb")
def test_other_programs_uploads_are_spared_and_a_stale_hash_is_mended(relay, store):
    insert_chunks(store.db, object_id(OLD), LARGE)
    insert_message(store.db, "young", SMALL, metadata={})
    right = {"sourceMd5": "d41d8cd98f00b204e9800998ecf8427e",
             "dkim": {"bodyHash": "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=", "keys": []}}
    insert_message(store.db, "md5", b"", data={**right, "sourceMd5": "0" * 32})
    insert_message(store.db, "dkim", b"",
                   data={**right, "dkim": {"bodyHash": "A" * 43 + "=", "keys": []}})
    for queue_id in ("md5", "dkim"):
        insert_row(store.db, queue_id)
    sizes = contents(store)["sizes"]
    assert fsck(relay, "--repair")[:2] == (8, [("staleHash", "dkim"), ("staleHash", "md5")])
    for message in store.messages()[:2]:
        assert {key: message.envelope[key] for key in right} == right
    assert contents(store)["sizes"] == sizes and len(store.messages()) == 3


@pytest.mark.store("embedded")
def test_a_damaged_database_file_is_reported_and_not_touched(relay, store):
    missing = godwitctl(relay, "fsck", "--repair")
    assert missing.returncode == 1 and "cannot find the queue" in missing.stderr
    assert not store.path.exists()
    relay.start().stop()
    change(store, "INSERT INTO pending VALUES ('dead', 'writing', 1)")
    (page,), = store.query("SELECT rootpage FROM sqlite_master WHERE name = 'deliveries'")
    with store.file.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    for args in ([], ["--repair"]):
        status, problems, _ = fsck(relay, *args)
        assert (status, set(problems)) == (7, {("database", "")})
    assert store.markers()
