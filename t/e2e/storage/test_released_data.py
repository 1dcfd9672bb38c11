"""What the released commit 28417bf stored opens whole.

Its own binary wrote the files in released/, by fill() below: the queue's folder as it was left, and
every MongoDB document and index. To make them again, build that commit and run this test with
GODWIT_RELEASED naming its godwit. On loading, the times in rows and the ends of records move on by
the files' age, so that what lay ahead still does. Nothing else is changed.
"""

import io
import json
import lzma
import os
import tarfile
import time
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlencode

import bson

from harness import free_port, make_message
from harness.collectors import WebhookServer
from harness.store_tools import change, fsck

FOLDER = Path(__file__).parent / "released"
LARGE = b"".join(b"%d " % (n // 1000) + b"x" * 95 + b"\r\n" for n in range(6000))
BODIES = {"waiting": b"Waiting.\r\n.\r\n\xff \r\n", "large": LARGE}


def now_ms():
    return int(time.time() * 1000)


def send_once(relay):
    return relay.api.post("/send", {"from": "a@origin.test", "to": "once@paused.test", "text": "x"},
                          headers={"Idempotency-Key": "once"}).ok()


def fill(relay, sink):
    """Returns the id of each message, and the reply that the idempotency key stands for."""
    sink.on("RCPT", "451 4.3.0 Later", match="deferred@", times=1)
    relay.start({"queue": {"deferTimes": ["1h"]},
                 "webhooks": {"all": {"url": f"http://127.0.0.1:{free_port()}/",
                                      "secret": "a secret that is long enough"}}})
    ids = {name: relay.send(to=f"{name}@example.test") for name in ("delivered", "deferred")}
    relay.wait_for_event("ACCEPTED")
    relay.wait_for_event("DEFERRED")
    relay.api.put("/pauses/domain/paused.test").ok()
    for name, body in BODIES.items():
        ids[name] = relay.send(make_message(body), to=f"{name}@paused.test")
    ids["held"] = relay.send(to="held@paused.test")
    assert relay.api.post("/queue/actions/hold", {"id": ids["held"]}).ok()["changed"] == 1
    ids["scheduled"] = relay.api.post("/send", {"from": "a@origin.test", "envelope": {
        "to": "scheduled@example.test", "deferDelivery": now_ms() + 86_400_000}}).ok()["id"]
    relay.api.post("/suppressionlist", {"address": "suppressed@example.test"}).ok()
    reply = send_once(relay)
    relay.stop()
    return {"ids": ids | {"once": reply["id"]}, "reply": reply, "made": now_ms()}


def save(store, facts):
    if store.name == "embedded":
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
            archive.add(store.path, ".")
        data = packed.getvalue()
    else:
        data = bson.encode({name: {"indexes": list(store.db[name].list_indexes()),
                                   "documents": list(store.db[name].find())}
                            for name in store.db.list_collection_names()})
    (FOLDER / f"{store.name}.xz").write_bytes(lzma.compress(data))
    (FOLDER / f"{store.name}.json").write_text(json.dumps(facts, indent=2) + "\n")


def load_embedded(store, data, age_ms):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (store.path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (store.path / member.name).write_bytes(archive.extractfile(member).read())
    for column in "due", "created", "first_deferred", "last_deferred":
        change(store, f"UPDATE deliveries SET {column} = {column} + ? WHERE {column} > 0", age_ms)
    change(store, "UPDATE records SET expires = expires + ? WHERE expires > 0", age_ms)


def load_mongodb(store, data, age_ms):
    for name, collection in bson.decode(data).items():
        for document in collection["documents"]:
            for key in {"queued", "created", "expires"} & document.keys():
                if document[key] and name in ("zone-queue", "mail.records"):
                    document[key] += timedelta(milliseconds=age_ms)
            for key in {"first", "last", "next"} & document.get("_deferred", {}).keys():
                document["_deferred"][key] += age_ms
            store.db[name].insert_one(document)
        store.db.command("createIndexes", name, indexes=collection["indexes"])


def test_it_opens_whole(relay, sink, store):
    if released := os.environ.get("GODWIT_RELEASED"):
        relay.binary = Path(released)
        save(store, fill(relay, sink))
        return
    facts = json.loads((FOLDER / f"{store.name}.json").read_text())
    ids = facts["ids"]
    load = load_embedded if store.name == "embedded" else load_mongodb
    load(store, lzma.decompress((FOLDER / f"{store.name}.xz").read_bytes()),
         now_ms() - facts["made"])
    stored = [(row.id, row.due, row.defer_count) for row in store.deliveries()]
    assert {row[0] for row in stored} == set(ids.values()) - {ids["delivered"]}
    assert fsck(relay)[:2] == (0, [])

    web = WebhookServer()
    try:
        relay.start({"queue": {"deferTimes": ["1h"]}, "webhooks": web.settings(),
                     "history": {"maxAge": "3650d"}})  # Its events keep their times.
        for queue_id in ids.values():
            relay.wait_for(lambda: web.events(event="QUEUED", id=queue_id), "the outbox")
        relay.reload({"webhooks": None})
    finally:
        web.close()
    assert send_once(relay) == facts["reply"]
    for name in "delivered", "deferred":
        history = relay.api.get(f"/history/{ids[name]}").ok()
        assert history["events"][0]["event"] == "QUEUED"
        assert history["recipients"]["001"]["fate"] == name
        query = {"messageId": history["events"][0]["message-id"], "event": "QUEUED",
                 "headerFrom": "@origin.test", "until": history["events"][0]["time"][:10]}
        assert history["events"][0] in relay.api.get("/history?" + urlencode(query)).ok()["events"]
    assert [(row.id, row.due, row.defer_count) for row in store.deliveries()] == stored
    relay.wait_for_event("DROP", id=relay.send(to="suppressed@example.test"))
    assert not sink.messages

    relay.api.delete("/pauses/domain/paused.test").ok()
    for name, body in BODIES.items():
        assert sink.wait_for_message(f"{name}@paused.test").body == body
    relay.wait_for_event("ACCEPTED", id=ids["once"])
    for action, name, attempt in [("release", "held", 1), ("retry", "deferred", 2),
                                  ("retry", "scheduled", 1)]:
        assert relay.api.post(f"/queue/actions/{action}", {"id": ids[name]}).ok()["changed"] == 1
        relay.wait_for_event("ACCEPTED", id=ids[name], attempt=attempt)
    store.wait_until_empty()
    assert len(sink.messages) == 6
