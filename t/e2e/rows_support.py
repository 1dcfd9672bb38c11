"""Puts mail into a MongoDB queue as another program would."""

import itertools
from datetime import datetime, timezone

from bson import ObjectId

CHUNK_SIZE = 1000
_ids = (f"f{n}" for n in itertools.count())


def insert(store, chunks=(b"Hello.\r\n",), *, length=None, data=None, **row):
    """A chunk of None is left out. Returns the queue id."""
    queue_id, files_id, now = next(_ids), ObjectId(), datetime.now(timezone.utc)
    for n, chunk in enumerate(chunks):
        if chunk is not None:
            store.db["mail.chunks"].insert_one({"files_id": files_id, "n": n, "data": chunk})
    store.db["mail.files"].insert_one({
        "_id": files_id, "filename": f"message {queue_id}", "chunkSize": CHUNK_SIZE,
        "length": sum(map(len, chunks)) if length is None else length,
        "metadata": {"data": {"from": "", "headers": [{"key": "subject", "line": "Subject: Hi"}],
                              **(data or {})}}})
    store.db["zone-queue"].insert_one({
        "id": queue_id, "seq": "001", "domain": "example.test",
        "recipient": f"{queue_id}@example.test", "sendingZone": "default", "locked": False,
        "assigned": "no", "queued": now, "created": now, **row})
    return queue_id


def message_of(sink, queue_id):
    return sink.wait_for_message(f"{queue_id}@example.test")
