"""The two stores: the settings that select one, and the same read-only view of both."""

import abc
import contextlib
import sqlite3
import uuid
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple, Optional

from .mongod import Mongod
from .settings import Settings
from .support import DEADLINE, wait_for

CHUNK_SIZE = 261120


class Delivery(NamedTuple):
    id: str
    seq: str  # As in the log: "001".
    zone: str
    domain: str
    recipient: str
    due: int  # Unix milliseconds.
    locked: bool
    defer_count: int
    response: Optional[str]


class StoredMessage(NamedTuple):
    id: str
    length: int
    envelope: Any  # In the store's own form.


class Chunk(NamedTuple):
    id: str  # The queue id; for a MongoDB chunk that nothing names, its files_id.
    n: int
    size: int


class Marker(NamedTuple):
    id: str
    state: str
    expires: int  # Unix milliseconds.


class Store(abc.ABC):
    name: str
    settings: Settings

    @abc.abstractmethod
    def deliveries(self) -> list[Delivery]:
        """Ordered by id and seq."""

    @abc.abstractmethod
    def messages(self) -> list[StoredMessage]:
        """Ordered by id."""

    @abc.abstractmethod
    def chunks(self) -> list[Chunk]:
        """Ordered by message and n."""

    @abc.abstractmethod
    def markers(self) -> list[Marker]:
        """Ordered by id."""

    @abc.abstractmethod
    def body(self, queue_id: str) -> bytes:
        """The chunks of one message, joined."""

    def is_empty(self) -> bool:
        return not (self.deliveries() or self.messages() or self.chunks() or self.markers())

    def wait_until_empty(self, timeout: float = DEADLINE) -> None:
        try:
            wait_for(self.is_empty, "the store to be empty", timeout)
        except AssertionError as error:
            left = [*self.deliveries(), *self.messages(), *self.chunks(), *self.markers()]
            raise AssertionError(f"{error}\nstill stored: {left[:20]}") from None


class EmbeddedStore(Store):
    name = "embedded"

    def __init__(self, path: Path) -> None:
        """The relay makes the folder."""
        self.path = path
        self.file = path / "queue.db"
        self.settings = {"queue": {"backend": self.name, "path": str(path)}}

    def query(self, sql: str, *values: Any) -> list[Any]:
        uri = f"{self.file.as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, timeout=DEADLINE, uri=True)) as database:
            return database.execute(sql, values).fetchall()

    def deliveries(self) -> list[Delivery]:
        rows = self.query("SELECT id, seq, zone, domain, recipient, due, locked, defer_count,"
                          " response FROM deliveries ORDER BY id, seq")
        return [row._replace(seq=f"{row.seq:03x}" if isinstance(row.seq, int) else row.seq,
                             locked=bool(row.locked), response=row.response or None)
                for row in map(Delivery._make, rows)]

    def is_empty(self) -> bool:
        return super().is_empty() and not self.query("SELECT 1 FROM traces")

    def messages(self) -> list[StoredMessage]:
        rows = self.query("SELECT id, length, envelope FROM messages ORDER BY id")
        return list(map(StoredMessage._make, rows))

    def chunks(self) -> list[Chunk]:
        sizes = dict(self.query("SELECT id, length(body) FROM messages"))
        for file in (self.path / "bodies").iterdir():
            with contextlib.suppress(FileNotFoundError):
                sizes[file.name] = max(file.stat().st_size, 1)  # An empty file is a leftover too.
        return [Chunk(name, n, min(CHUNK_SIZE, size - start))
                for name, size in sorted(sizes.items())
                for n, start in enumerate(range(0, size, CHUNK_SIZE))]

    def markers(self) -> list[Marker]:
        rows = self.query("SELECT id, state, expires FROM pending ORDER BY id")
        return list(map(Marker._make, rows))

    def body(self, queue_id: str) -> bytes:
        file = self.path / "bodies" / queue_id
        rows = self.query("SELECT body FROM messages WHERE id = ?", queue_id)
        return file.read_bytes() if file.exists() else b"".join(body for body, in rows)


def _unix_ms(date: datetime) -> int:
    return round(date.replace(tzinfo=timezone.utc).timestamp() * 1000)


class MongoStore(Store):
    """A database of its own on that server. self.db is pymongo's handle on it."""

    name = "mongodb"

    def __init__(self, mongod: Mongod) -> None:
        self.mongod = mongod
        self.db = mongod.client[f"test-{uuid.uuid4().hex}"]
        self.settings = {"queue": {"backend": self.name},
                         "dbs": {"mongo": mongod.uri(self.db.name), "sender": self.db.name}}

    def drop(self) -> None:
        self.mongod.client.drop_database(self.db.name)

    def deliveries(self) -> list[Delivery]:
        return [Delivery(row["id"], row["seq"], row["sendingZone"], row["domain"], row["recipient"],
                         _unix_ms(row["queued"]), row["locked"],
                         (row.get("_deferred") or {}).get("count", 0),
                         (row.get("_deferred") or {}).get("response"))
                for row in self.db["zone-queue"].find(sort=[("id", 1), ("seq", 1)])]

    def messages(self) -> list[StoredMessage]:
        return [StoredMessage(file["filename"].removeprefix("message "), file["length"],
                              file.get("metadata", {}).get("data"))
                for file in self.db["mail.files"].find(sort=[("filename", 1)])]

    def chunks(self) -> list[Chunk]:
        found = list(self.db["mail.chunks"].aggregate([
            {"$project": {"files_id": 1, "n": 1, "size": {"$binarySize": "$data"}}}]))
        ids = self._queue_ids()
        return sorted(Chunk(ids.get(chunk["files_id"], str(chunk["files_id"])), chunk["n"],
                            chunk["size"]) for chunk in found)

    def markers(self) -> list[Marker]:
        return [Marker(marker["id"], marker["state"], _unix_ms(marker["expires"]))
                for marker in self.db["mail.pending"].find(sort=[("id", 1)])]

    def body(self, queue_id: str) -> bytes:
        files = [key for key, value in self._queue_ids().items() if value == queue_id]
        chunks = self.db["mail.chunks"].find({"files_id": {"$in": files}}, sort=[("n", 1)])
        return b"".join(chunk["data"] for chunk in chunks)

    def _queue_ids(self) -> dict[Any, str]:
        ids = {marker["_id"]: marker["id"] for marker in self.db["mail.pending"].find()}
        for file in self.db["mail.files"].find(projection=["filename"]):
            ids[file["_id"]] = file["filename"].removeprefix("message ")
        return ids
