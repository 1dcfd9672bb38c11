"""A body that was changed in the store never gets to its end at the next hop."""

from harness import make_message
from harness.store_tools import change
from harness.stores import CHUNK_SIZE

SMALL = b"A short body.\r\n"
LARGE = (b"x" * 98 + b"\r\n") * 6000


def overwrite(store, queue_id, offset, byte):
    if store.name == "mongodb":
        file = store.db["mail.files"].find_one({"filename": f"message {queue_id}"})
        where = {"files_id": file["_id"], "n": offset // CHUNK_SIZE}
        data = bytearray(store.db["mail.chunks"].find_one(where)["data"])
        data[offset % CHUNK_SIZE] = ord(byte)
        store.db["mail.chunks"].update_one(where, {"$set": {"data": bytes(data)}})
    elif (path := store.path / "bodies" / queue_id).exists():
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(byte)
    else:
        body = store.body(queue_id)
        change(store, "UPDATE messages SET body = ? WHERE id = ?",
               body[:offset] + byte + body[offset + 1:], queue_id)


def set_length(store, queue_id, length):
    if store.name == "mongodb":
        store.db["mail.files"].update_one({"filename": f"message {queue_id}"},
                                          {"$set": {"length": length}})
    else:
        change(store, "UPDATE messages SET length = ? WHERE id = ?", length, queue_id)


def test_an_altered_or_cut_body_is_not_delivered(relay, sink, store):
    relay.expect_error("QUEUE_DAMAGED", "Storage error")
    relay.start({"zones": {"default": {"disabled": True}}})
    offsets = 5, CHUNK_SIZE + 5, len(LARGE) - 5
    altered = [relay.send(make_message(LARGE), sender="") for _ in offsets]
    cut = [relay.send(make_message(LARGE), sender="") for _ in (1, 2)]
    small = relay.send(make_message(SMALL), sender="")
    sound = relay.send(make_message(LARGE))
    relay.stop()
    for queue_id, offset in [*zip(altered, offsets), (small, 3)]:
        overwrite(store, queue_id, offset, b"?")
    for chunks, queue_id in enumerate(cut, 1):
        set_length(store, queue_id, chunks * CHUNK_SIZE)

    relay.start({"zones": {"default": {"disabled": False}}})
    for number, queue_id in enumerate(altered):
        response = relay.wait_for_event("DEFERRED", id=queue_id)["response"]
        assert f"chunk {number} of the body is not as it was stored" in response
    for queue_id in cut:
        assert "`length`" in relay.wait_for_event("REJECTED", id=queue_id)["response"]
    assert "hash" in relay.wait_for_event("REJECTED", id=small)["response"]
    relay.wait_for_event("ACCEPTED", id=sound)
    assert [message.body for message in sink.messages] == [LARGE]

    relay.wait_for(lambda: [row.defer_count for row in store.deliveries()] == [1] * len(altered),
                   "the deferrals to be stored")
    overwrite(store, altered[1], offsets[1], b"x")
    relay.api.post("/queue/actions/retry", {"id": altered[1]}).ok()
    relay.wait_for_event("ACCEPTED", id=altered[1])
    assert [message.body for message in sink.messages] == [LARGE] * 2
