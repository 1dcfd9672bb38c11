"""What an operator's commands cost in a long queue."""

import json
import subprocess
import time
from typing import Any

from backlog import DAY_MS, FIRST, HELD, HELD_HOST, defer_original
from rig import BY_MX, Rig
from table import Row

DOMAIN = f"d0.{HELD.domain}"


def _timed(rig: Rig, label: str, *arguments: str) -> tuple[Row, list[Any]]:
    """Runs godwitctl once. Returns its JSON lines too."""
    command = [str(rig.options.build / "godwitctl"), *arguments, "--json",
               f"--config={rig.relay.config_path}"]
    with rig.meter() as meter:
        began = time.monotonic()
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        seconds = time.monotonic() - began
    count = rig.options.backlog
    figures = meter.figures(count) | {"rate": count / seconds, "seconds": seconds}
    return (Row(f"steering: {label}", figures, f"{count:,} in {{seconds:.1f}} s"),
            [json.loads(line) for line in output.splitlines()])


def _search(rig: Rig, label: str, option: str, expected: int) -> Row:
    row, found = _timed(rig, label, "list", option)
    assert len(found) == expected, f"{option} found {len(found)}"
    return row


def _act(rig: Rig, action: str, *options: str) -> Row:
    row, (totals,) = _timed(rig, action, action, *options)
    assert totals["changed"] == rig.options.backlog, f"{action} answered {totals}"
    return row


def steering(rig: Rig) -> list[Row]:
    rig.add_domain(DOMAIN, HELD_HOST)
    rig.start(BY_MX)
    defer_original(rig).fill(int(time.time() * 1000) + DAY_MS)
    rig.start()
    last = FIRST + rig.options.backlog - 1
    rows = [_search(rig, "search by recipient", f"--recipient=r{last}@{DOMAIN}", 1),
            _search(rig, "search by sender", "--sender=nobody@else.test", 0),
            _act(rig, "hold", "--sender=*@*.test"),
            _act(rig, "release", "--state=held"),
            _act(rig, "delete", f"--domain={DOMAIN}")]
    rig.relay.store.wait_until_empty()
    return rows
