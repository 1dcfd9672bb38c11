"""The workload with a long queue, made of copies of one message that godwit itself deferred."""

import contextlib
import sqlite3
import statistics
import time
from datetime import datetime, timezone
from typing import Any, NamedTuple, Union

from harness import EmbeddedStore, MongoStore
from rig import BY_MX, Arrival, Load, Rig
from table import Figures, Row
from workloads import SMALL_COUNT

HELD_HOST = "127.0.0.2"
HELD = Load(1, size=300, domain="held.test")
HELD_PROVIDER = "mx.held.test"
DAY_MS = 86_400_000
FRESH_COUNT = 20
PAIRS = 9  # A machine's speed can drift by more than a backlog costs.

# Copies are numbered from here, so that every number has the same width and, in place of the last
# digits of a queue id or an ObjectId, keeps them in order.
FIRST = 10_000_000
WIDTH = len(str(FIRST))
MOST = 9 * FIRST
BLOCK = 10_000  # Numbers in one document; all of them would pass MongoDB's size limit.


class Spread(NamedTuple):
    """Where the copies go: to that many domains in turn, but for the one that is due first."""

    domains: int = 1
    first_domain: str = f"d0.{HELD.domain}"


class EmbeddedCopies:
    """Takes the store's only message as the original. The relay must be stopped for each call."""

    def __init__(self, store: EmbeddedStore, count: int, spread: Spread) -> None:
        self._file, self._count, self._spread = store.file, count, spread

    def fill(self, due_ms: int) -> None:
        """Replaces the original with copies that fall due a millisecond apart."""
        new_id = f"substr(id, 1, length(id) - {WIDTH}) || number"
        domain = (f"iif(number = {FIRST}, '{self._spread.first_domain}',"
                  f" 'd' || (number % {self._spread.domains}) || '.{HELD.domain}')")
        with self._open() as database, database:
            database.execute("DELETE FROM traces")
            self._copy(database, "messages", id=new_id)
            self._copy(database, "deliveries", id=new_id, due=f"{due_ms - FIRST} + number",
                       domain=domain, recipient=f"'r' || number || '@' || {domain}")

    def reschedule(self, due_ms: int) -> None:
        with self._open() as database, database:
            database.execute(f"UPDATE deliveries SET due = ? + substr(id, -{WIDTH})",
                             [due_ms - FIRST])

    def _open(self) -> "contextlib.closing[sqlite3.Connection]":
        database = sqlite3.connect(self._file)
        database.execute("PRAGMA cache_size = -262144")
        return contextlib.closing(database)

    def _copy(self, database: sqlite3.Connection, table: str, **changes: str) -> None:
        columns = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
        database.execute(f"CREATE TEMP TABLE original AS SELECT * FROM {table}")
        database.execute(f"DELETE FROM {table}")
        database.execute(
            "WITH RECURSIVE numbers(number) AS"
            " (SELECT ? UNION ALL SELECT number + 1 FROM numbers LIMIT ?)"
            f" INSERT INTO {table} SELECT {', '.join(changes.get(name, name) for name in columns)}"
            " FROM numbers CROSS JOIN original", [FIRST, self._count])
        database.execute("DROP TABLE original")


def _numbered(text: str) -> Any:
    return {"$concat": [text[:-WIDTH], {"$toString": "$number"}]}


def _numbered_key(key: object) -> Any:
    return {"$toObjectId": _numbered(str(key))}


class MongoCopies:
    """Like EmbeddedCopies. The server makes the copies, which is far quicker than sending them."""

    def __init__(self, store: MongoStore, count: int, spread: Spread) -> None:
        self._db, self._count, self._spread = store.db, count, spread
        self._originals = {name: self._db[name].find_one()
                           for name in ("zone-queue", "mail.files", "mail.chunks")}

    def fill(self, due_ms: int) -> None:
        file = self._originals["mail.files"]
        self._copy("mail.chunks", {"files_id": _numbered_key(file["_id"])})
        self._copy("mail.files", {"filename": _numbered(file["filename"]),
                                  "metadata.data.id": _numbered(file["metadata"]["data"]["id"])})
        self.reschedule(due_ms)

    def reschedule(self, due_ms: int) -> None:
        row = self._originals["zone-queue"]
        start = datetime.fromtimestamp((due_ms - FIRST) / 1000, timezone.utc)
        domain = {"$cond": [{"$eq": ["$number", FIRST]}, self._spread.first_domain, {"$concat": [
            "d", {"$toString": {"$mod": ["$number", self._spread.domains]}}, f".{HELD.domain}"]}]}
        self._copy("zone-queue", {
            "id": _numbered(row["id"]), "queued": {"$add": [start, "$number"]},
            "domain": domain,
            "recipient": {"$concat": ["r", {"$toString": "$number"}, "@", domain]}})
        self._db.client.admin.command("fsync")  # Or the checkpoint would fall in a measurement.

    def _copy(self, name: str, changes: dict[str, Any]) -> None:
        collection, original = self._db[name], self._originals[name]
        indexes = [index for index in collection.list_indexes() if index["name"] != "_id_"]
        collection.drop_indexes()  # Building one afterwards is quicker than keeping it up.
        end = FIRST + self._count
        collection.aggregate([
            {"$limit": 1},
            {"$project": {"block": {"$range": [FIRST, end, BLOCK]}}},
            {"$unwind": "$block"},
            {"$project": {"number": {
                "$range": ["$block", {"$min": [end, {"$add": ["$block", BLOCK]}]}]}}},
            {"$unwind": "$number"},
            {"$replaceWith": {"$mergeObjects": [{"$literal": original}, {"number": "$number"}]}},
            {"$set": {"_id": _numbered_key(original["_id"]), **changes}},
            {"$unset": "number"},
            {"$out": name}])
        if indexes:
            self._db.command("createIndexes", name, indexes=indexes)


def defer_original(rig: Rig, spread: Spread = Spread()) -> Union[EmbeddedCopies, MongoCopies]:
    """Nothing listens at HELD_HOST yet. Leaves the relay stopped."""
    store = rig.relay.store
    rig.submit(HELD)
    rig.relay.wait_for(lambda: any(row.defer_count for row in store.deliveries()), "the deferral")
    rig.relay.stop()
    assert [row.defer_count for row in store.deliveries()] == [1] and len(store.messages()) == 1, (
        "the store holds more than the deferred message")
    if isinstance(store, MongoStore):
        return MongoCopies(store, rig.options.backlog, spread)
    assert isinstance(store, EmbeddedStore)
    return EmbeddedCopies(store, rig.options.backlog, spread)


def _rates(arrivals: list[Arrival]) -> Figures:
    def rate(first: int, last: int) -> float:
        return (last - first) * 1e9 / (arrivals[last].time_ns - arrivals[first].time_ns)

    marks = [(len(arrivals) - 1) * tenth // 10 for tenth in range(11)]
    return {"rate": rate(0, marks[-1]),
            **{f"tenth{n}": rate(marks[n], marks[n + 1]) for n in range(10)}}


def _drain(rig: Rig) -> list[Row]:
    count, limit = rig.options.backlog, rig.options.drain_seconds
    sink = rig.add_sink(HELD_HOST)
    ready = rig.start()
    began = time.monotonic()
    with rig.meter() as meter:
        before = sink.count()
        sink.wait_until(lambda arrived: arrived > 0)
        fresh = rig.run(Load(FRESH_COUNT, sessions=1, pause_ms=10), settle=False).latencies_ms()
        waiting = count - sink.count()
        sink.wait_until(lambda arrived: arrived >= count or 0 < limit < time.monotonic() - began)
    arrivals = sink.arrivals()
    assert len({arrival.recipient for arrival in arrivals}) == len(arrivals), "mail arrived twice"
    assert all(arrival.size >= HELD.size for arrival in arrivals), "a message was cut short"
    figures = meter.figures(len(arrivals) - before + FRESH_COUNT) | _rates(arrivals)
    tenths = " ".join(f"{{tenth{n}:,.0f}}" for n in range(10))
    return [
        Row("backlog, due: fresh mail",
            {"ready": ready, "median": statistics.median(fresh), "worst": fresh[-1],
             "waiting": waiting},
            "ready in {ready:.2f} s; leaves in {median:.1f} ms, at worst {worst:.1f} ms, "
            "ahead of {waiting:,.0f}"),
        Row("backlog, due: drain", figures | {"drained": len(arrivals)},
            "{drained:,.0f} drained; msg/s by tenths: " + tenths)]


def _restart_and_run(rig: Rig, load: Load) -> Figures:
    ready = rig.start()
    figures = rig.run_warm(load).figures
    rig.relay.stop()
    return figures | {"ready": ready}


def _medians(runs: list[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def backlog(rig: Rig) -> list[Row]:
    load, empty = Load(rig.scaled(SMALL_COUNT)), rig.twin()
    for each in rig, empty:
        each.add_domain(f"d0.{load.domain}")
        each.relay.configure(BY_MX)
    rig.add_domain(f"d0.{HELD.domain}", HELD_HOST)
    rig.start()
    copies = defer_original(rig)
    now_ms = int(time.time() * 1000)

    copies.fill(now_ms + DAY_MS)
    pairs = [(_restart_and_run(empty, load), _restart_and_run(rig, load)) for _ in range(PAIRS)]
    usual = _medians([none for none, _ in pairs])
    figures = _medians([full | {"share": full["rate"] / none["rate"]} for none, full in pairs])
    deferred = Row("backlog, deferred", figures, f"{rig.options.backlog:,} queued; "
                   "ready in {ready:.2f} s; {share:.0%} of the rate with none")

    copies.reschedule(now_ms - rig.options.backlog)
    return [Row("backlog, none", usual), deferred, *_drain(rig)]
