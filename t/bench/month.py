"""Searches in a month's history of ten million events."""

import time
from datetime import datetime, timezone
from typing import Iterator
from urllib.parse import urlencode

import bson
from harness import history as stored
from rig import Rig
from table import Row

MESSAGES = 5_000_000
SPAN_MS = 29 * 86_400_000
# The messages in each record of a round: four fifths come in bursts, and the rest trickle.
ROUND = [20] * 10 + [100] * 2 + [2] * 50
INDEXING_SECONDS = 300


def _records(rounds: int, first_ms: int) -> Iterator[stored.Record]:
    number = 0
    for index in range(rounds * len(ROUND)):
        count = ROUND[index % len(ROUND)]
        yield stored.record(first_ms + index * SPAN_MS // (rounds * len(ROUND)),
                            range(number, number + count))
        number += count


def _search(rig: Rig, label: str, expected: int, **query: str) -> Row:
    """Until it has a full page, or knows that there is no more."""
    found, began = 0, time.monotonic()
    while True:
        page = rig.relay.api.get("/history?" + urlencode(query)).ok()
        found += len(page["events"])
        if found >= 100 or page["cursor"] is None:
            break
        query["cursor"] = page["cursor"]
    assert found == expected, f"{label} found {found}"
    return Row(f"history: {label}", {"ms": (time.monotonic() - began) * 1000}, "{ms:.0f} ms")


def history(rig: Rig) -> list[Row]:
    rounds = max(rig.scaled(MESSAGES // sum(ROUND)), 40)
    first_ms = int(time.time() * 1000) - SPAN_MS - 60_000
    store = rig.relay.store
    rig.start()
    rig.relay.stop()
    stored.fill(store, _records(rounds, first_ms))
    began = time.monotonic()
    rig.start()
    with rig.meter() as meter:
        while not stored.is_indexed_from(store, first_ms):
            assert time.monotonic() - began < INDEXING_SECONDS, "the history was not indexed"
            time.sleep(0.5)
    segments = [bson.decode(each.value) for each in stored.shelf(store, stored.SEGMENTS)]
    rows = [Row("history: indexing",
                {"seconds": time.monotonic() - began, **meter.figures(rounds * sum(ROUND)),
                 **{key: sum(each[key] for each in segments) / 1e6
                    for key in ("records", "index")}},
                f"{2 * rounds * sum(ROUND):,} events in {{seconds:.0f}} s; "
                "{records:.0f} MB, and {index:.0f} MB of index")]
    oldest = stored.facts(0)
    for key, value in oldest.items():
        expected = 2 if key in ("id", "messageId", "recipient") else 100
        rows += [_search(rig, f"{key}, the oldest", expected, **{key: value}),
                 _search(rig, f"{key}, a miss", 0, **{key: "x" + value})]
    day = datetime.fromtimestamp(first_ms / 1000 + 86_400, timezone.utc).date().isoformat()
    return [*rows, _search(rig, "a day", 100, since=day, until=day),
            _search(rig, "a day, a miss", 0, since="2001-01-01", until="2001-01-01"),
            _search(rig, "a domain", 100 if rounds > 100 else 2 * -(-rounds * sum(ROUND) // 997),
                    recipient="*@d000.test"),
            _search(rig, "another tenant's recipient", 0, tenant="shop00001",
                    recipient=oldest["recipient"])]
