"""Measures `godwitctl read-report` on labelled mail; see docs/reference/bounces.md.

The folder holds the messages and labels.tsv, whose columns are file, kind and dead (yes, no or
either). The labels count a delay as a bounce.
"""

from __future__ import annotations

import argparse
import csv
import json
import re
import subprocess
from pathlib import Path


def family(file: str) -> str:
    return re.sub(r"-\d+\.eml$", "", file)


def read_labels(folder: Path, part: str) -> list[dict[str, str]]:
    lines = (folder / "labels.tsv").read_text().splitlines()
    rows = list(csv.DictReader((line for line in lines if line[:1] != "#"), delimiter="\t"))
    aside = sorted({family(row["file"]) for row in rows})[1::3]
    return [row for row in rows
            if part == "all" or (family(row["file"]) in aside) == (part == "aside")]


def share(title: str, results: list[bool]) -> str:
    return f"{title}: {sum(results)} of {len(results)} ({sum(results) / max(len(results), 1):.1%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["all", "tuning", "aside"], default="all",
                        help="every third family of servers is set aside")
    parser.add_argument("--godwitctl", default="godwitctl")
    parser.add_argument("--misses", action="store_true", help="show each wrong answer")
    options = parser.parse_args()

    kinds = []
    called_dead: dict[str, list[bool]] = {"yes": [], "no": [], "either": []}
    for row in read_labels(options.folder, options.part):
        report = json.loads(subprocess.run(
            [options.godwitctl, "read-report", "--json"], check=True, stdout=subprocess.PIPE,
            input=(options.folder / row["file"]).read_bytes()).stdout)
        dead = any(recipient["dead"] for recipient in report["recipients"])
        kinds.append(report["kind"].replace("delay", "bounce") == row["kind"])
        called_dead[row["dead"]].append(dead)
        if options.misses and (not kinds[-1] or row["dead"] == ("no" if dead else "yes")):
            print(*row.values(), json.dumps(report))
    print(share("Kind right", kinds))
    print(share("Dead found", called_dead["yes"]))
    print(share("Live called dead", called_dead["no"]))


if __name__ == "__main__":
    main()
