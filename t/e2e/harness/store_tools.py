"""Runs godwitctl's commands on stores, and reads a store whole, alike for both."""

import contextlib
import json
import sqlite3
import subprocess
from datetime import datetime
from typing import Any, Optional

import bson

from .relay import Relay
from .stores import EmbeddedStore, MongoStore, Store
from .support import DEADLINE


def godwitctl(relay: Relay, *args: str, faults: bool = False) -> "subprocess.CompletedProcess[str]":
    """With the relay's settings. `faults` takes the build that the relay's Faults steer."""
    program = relay.binary.parent / ("t/godwitctl-faults" if faults else "godwitctl")
    return subprocess.run([program, *args, f"--config={relay.config_path}"], text=True,
                          env=relay.environment(), stdin=subprocess.DEVNULL, capture_output=True,
                          timeout=4 * DEADLINE, start_new_session=True, check=False)


def fsck(relay: Relay, *args: str) -> tuple[int, list[tuple[str, str]], dict[str, Any]]:
    """The exit status, each problem with its id in sorted order, and the summary."""
    result = godwitctl(relay, "fsck", "--json", *args)
    assert result.stdout, result.stderr
    *problems, summary = map(json.loads, result.stdout.splitlines())
    return result.returncode, sorted((p["problem"], p["id"] or "") for p in problems), summary


def change(store: EmbeddedStore, sql: str, *values: Any) -> None:
    """Only while no relay runs."""
    with contextlib.closing(sqlite3.connect(store.file)) as database, database:
        database.execute(sql, values)


def _ms(date: Optional[datetime]) -> int:
    return round((date - datetime(1970, 1, 1)).total_seconds() * 1000) if date else 0


def _embedded_lists(store: EmbeddedStore) -> dict[str, Any]:
    rows = store.query(
        "SELECT id, seq, zone, domain, recipient, session, flow, due, created, locked, defer_count,"
        " first_deferred, last_deferred, response, trace, fields"
        " FROM deliveries LEFT JOIN traces USING (id, seq)")
    return {
        "rows": [(*row[:-2], list(bson.decode(row[-2]).values()) if row[-2] else [],
                  bson.decode(row[-1]) if row[-1] else {}) for row in rows],
        "records": store.query("SELECT shelf || '/' || key, expires, value FROM records"),
        "suppressions": store.query("SELECT key, created, address, domain FROM suppressions"),
    }


def _mongo_row(row: dict[str, Any]) -> tuple[Any, ...]:
    for key in ("_id", "lockTime", "assigned"):
        row.pop(key, None)
    deferred = row.pop("_deferred", {})
    return (*(row.pop(key, None) or ""
              for key in ("id", "seq", "sendingZone", "domain", "recipient", "sessionId", "_flow")),
            _ms(row.pop("queued")), _ms(row.pop("created", None)), row.pop("locked"),
            *(deferred.get(key, 0) for key in ("count", "first", "last")),
            deferred.get("response", ""), deferred.get("log", []), row)


def _mongo_lists(store: MongoStore) -> dict[str, Any]:
    return {
        "rows": list(map(_mongo_row, store.db["zone-queue"].find())),
        "records": [(record["_id"], _ms(record["expires"]), record["value"])
                    for record in store.db["mail.records"].find()],
        "suppressions": [(entry["_id"].binary, _ms(entry["created"]), entry.get("address", ""),
                          entry.get("domain", "")) for entry in store.db["suppressionlist"].find()],
    }


def _envelope(stored: Any) -> Any:
    return (bson.decode(stored) if stored else None) if isinstance(stored, bytes) else stored


def contents(store: Store) -> dict[str, Any]:
    """All that a move must keep, and any chunk or marker that it must not leave."""
    if isinstance(store, EmbeddedStore):
        lists = _embedded_lists(store)
    else:
        assert isinstance(store, MongoStore)
        lists = _mongo_lists(store)
    messages = store.messages()
    sizes: dict[str, int] = {}
    for chunk in store.chunks():
        sizes[chunk.id] = sizes.get(chunk.id, 0) + chunk.size
    return {**{name: sorted(items, key=lambda i: repr(i[:5])) for name, items in lists.items()},
            "messages": [(m.id, m.length, _envelope(m.envelope)) for m in messages],
            "sizes": sizes, "markers": store.markers()}
