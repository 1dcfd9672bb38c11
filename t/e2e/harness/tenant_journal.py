"""Reads and writes the stored form of tenants, for more of them or older ones than a test could
make through the API."""

import contextlib
import json
import sqlite3
from typing import Any, Iterable, Optional

from .stores import EmbeddedStore, MongoStore, Store
from .support import DEADLINE


def change(kind: str, tenant: str, name: Optional[str] = None, value: Any = None,
           at: int = 1) -> dict[str, Any]:
    fields = {"kind": kind, "tenant": tenant, "name": name, "value": value, "at": at}
    return {key: each for key, each in fields.items() if each is not None}


def read_shelf(store: Store, shelf: str) -> dict[str, bytes]:
    if isinstance(store, EmbeddedStore):
        return dict(store.query("SELECT key, value FROM records WHERE shelf = ? ORDER BY key",
                                shelf))
    assert isinstance(store, MongoStore)
    found = store.db["mail.records"].find({"_id": {"$regex": f"^{shelf}/"}}, sort=[("_id", 1)])
    return {each["_id"].partition("/")[2]: each["value"] for each in found}


def write_shelf(store: Store, shelf: str, records: dict[str, bytes]) -> None:
    """The keys must be new. An embedded store must exist, and its relay be stopped."""
    if isinstance(store, MongoStore):
        store.db["mail.records"].insert_many(
            {"_id": f"{shelf}/{key}", "expires": None, "value": value}
            for key, value in records.items())
        return
    assert isinstance(store, EmbeddedStore)
    with contextlib.closing(sqlite3.connect(store.file, DEADLINE)) as database, database:
        database.executemany("INSERT INTO records VALUES (?, ?, 0, ?)",
                             ((shelf, key, value) for key, value in records.items()))


def append_changes(store: Store, changes: Iterable[dict[str, Any]]) -> None:
    first = int(max(read_shelf(store, "tenants"), default="0")) + 1
    write_shelf(store, "tenants", {f"{serial:016}": json.dumps(each, separators=(",", ":")).encode()
                                   for serial, each in enumerate(changes, first)})
