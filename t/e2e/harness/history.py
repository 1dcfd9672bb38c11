"""Fills a store with made-up history, far faster than mail could. A relay then indexes it."""

import contextlib
import ctypes
import hashlib
import itertools
import sqlite3
import struct
import zlib
from datetime import datetime, timezone
from typing import Any, Iterable, Iterator, NamedTuple

import bson

from .store_tools import change
from .stores import EmbeddedStore, MongoStore, Store
from .support import DEADLINE

END_MS = 9_999_999_999_999
MONTH_MS = 30 * 86_400_000
RECORD_OVERHEAD = 128
SEGMENTS = "history-index-segments"

_zstd = ctypes.CDLL("libzstd.so.1")
_zstd.ZSTD_createCCtx.restype = ctypes.c_void_p
_zstd.ZSTD_compressCCtx.restype = ctypes.c_size_t
_zstd.ZSTD_compressCCtx.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t,
                                    ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int]
_compressor = _zstd.ZSTD_createCCtx()


class Record(NamedTuple):
    time_ms: int
    value: bytes


def _secret(number: int) -> bytes:
    return hashlib.blake2b(b"%d" % number, digest_size=48).hexdigest().encode()


def facts(number: int) -> dict[str, str]:
    """What finds that message, by the names of a search's parameters."""
    secret, shop = _secret(number).decode(), number // 200 % 100_000
    return {"id": secret[:18], "messageId": f"<{secret[18:50]}@app.test>",
            "recipient": f"{secret[50:62]}@d{number % 997:03}.test",
            "sender": f"bounces@shop{shop:05}.test", "headerFrom": f"news@shop{shop:05}.test",
            "tenant": f"shop{shop:05}"}


def _template() -> tuple[bytes, list[bytes]]:
    """A message's two events, with the fields that a relay gives them, and what they vary in."""
    widths = {b"I": 18, b"M": 32, b"R": 12, b"S": 16, b"Q": 12, b"D": 3, b"N": 5}
    hole = {key.decode(): "\x7f" + key.decode() * (width - 1) for key, width in widths.items()}
    shared = {"time": bson.Int64(int.from_bytes(b"\x7fTTTTTTT", "little")), "id": hole["I"],
              "from": f"bounces@shop{hole['N']}.test", "to": f"{hole['R']}@d{hole['D']}.test",
              "message-id": f"<{hole['M']}@app.test>", "tenant": f"shop{hole['N']}",
              "user": "app", "interface": "feeder", "zone": "default"}
    queued = {"event": "QUEUED", **shared, "session": hole["S"], "src": "192.0.2.7",
              "body": 48213, "recipients": 1, "subject": f"Your order {hole['Q']} is on its way",
              "headerFrom": f"The Shop <news@shop{hole['N']}.test>", "transtype": "ESMTPSA",
              "originhost": "[192.0.2.7]", "transhost": "app.test"}
    accepted = {"event": "ACCEPTED", **shared, "seq": "001", "domain": f"d{hole['D']}.test",
                "mx": f"mx.d{hole['D']}.test", "host": "198.51.100.25", "ip": "192.0.2.1",
                "tls": "TLSv1.3", "attempt": 1, "code": 250, "status": "2.0.0", "age": 212,
                "response": f"250 2.0.0 Ok: queued as {hole['Q']}", "protocol": "smtp",
                "start": 80, "timer": 110, "size": 48790, "reused": True,
                "tlsCipher": "TLS_AES_256_GCM_SHA384", "tlsAuthorized": True}
    events = (bson.encode(queued) + bson.encode(accepted)).replace(b"\x12time\0", b"\x09time\0")
    first, *pieces = events.replace(b"%", b"%%").split(b"\x7f")
    widths[b"T"] = 8
    return (b"%b".join([first, *(piece[widths[piece[:1]] - 1:] for piece in pieces)]),
            [piece[:1] for piece in pieces])


_TEMPLATE, _HOLES = _template()


def record(time_ms: int, numbers: Iterable[int]) -> Record:
    """With two events for each of those messages."""
    events, digests = [], []
    values = {b"T": struct.pack("<q", time_ms)}
    for number in numbers:
        secret = _secret(number)
        values.update({b"I": secret[:18], b"M": secret[18:50], b"R": secret[50:62],
                       b"S": secret[62:78], b"Q": secret[78:90], b"D": b"%03d" % (number % 997),
                       b"N": b"%05d" % (number // 200 % 100_000)})
        events.append(_TEMPLATE % tuple(map(values.__getitem__, _HOLES)))
        digests.append(struct.pack("<I", zlib.crc32(secret[:18])) * 2)
    plain = b"".join(events)
    packed = ctypes.create_string_buffer(len(plain) + 100)
    size = _zstd.ZSTD_compressCCtx(_compressor, packed, len(packed), plain, len(plain), 1)
    return Record(time_ms, bson.encode({"size": bson.Int64(len(plain)), "ids": b"".join(digests),
                                        "events": ctypes.string_at(packed, size)}))


def fill(store: Store, records: Iterable[Record]) -> None:
    """A relay must have made the store. It need not be stopped."""
    rows: Iterator[tuple[str, int, bytes]] = (
        (f"{END_MS - time_ms:013}-{time_ms:028x}", time_ms + MONTH_MS, value)
        for time_ms, value in records)
    if isinstance(store, EmbeddedStore):
        with contextlib.closing(sqlite3.connect(store.file, timeout=DEADLINE)) as database:
            while some := list(itertools.islice(rows, 5000)):
                with database:
                    database.executemany("INSERT INTO records VALUES ('history', ?, ?, ?)", some)
        return
    assert isinstance(store, MongoStore)
    while some := list(itertools.islice(rows, 5000)):
        store.db["mail.records"].insert_many(
            {"_id": f"history/{key}", "value": value,
             "expires": datetime.fromtimestamp(expires_ms / 1000, timezone.utc)}
            for key, expires_ms, value in some)


def clear(store: Store, name: str = "history") -> None:
    """Only while no relay runs."""
    if isinstance(store, EmbeddedStore):
        change(store, "DELETE FROM records WHERE shelf = ?", name)
    else:
        assert isinstance(store, MongoStore)
        store.db["mail.records"].delete_many({"_id": {"$gt": f"{name}/", "$lt": f"{name}0"}})


def shelf(store: Store, name: str) -> list[Record]:
    """Of the history or its index, newest first."""
    rows: list[Any]
    if isinstance(store, EmbeddedStore):
        rows = store.query("SELECT key, value FROM records WHERE shelf = ? ORDER BY key", name)
    else:
        assert isinstance(store, MongoStore)
        found = store.db["mail.records"].find({"_id": {"$gt": f"{name}/", "$lt": f"{name}0"}})
        rows = [(each["_id"].split("/")[1], each["value"]) for each in found.sort("_id")]
    return [Record(END_MS - int(key[:13]), value) for key, value in rows]


def is_indexed_from(store: Store, time_ms: int) -> bool:
    return any(segment.time_ms <= time_ms for segment in shelf(store, SEGMENTS))


def size(store: Store) -> int:
    """As history.maxSize counts it."""
    return sum(len(each.value) + RECORD_OVERHEAD
               for name in ["history", *(f"history-index-{shard:02}" for shard in range(32))]
               for each in shelf(store, name))
