"""Results, and the table that shows them."""

import statistics
from typing import NamedTuple, Sequence

ROLES = ("receiver", "api", "queue", "store", "sender", "signer", "master")
COLUMNS = {"rate": "msg/s", "cpu": "CPU µs", **{role: role for role in ROLES},
           "mongod": "mongod", "pss": "PSS MiB"}

Figures = dict[str, float]


class Row(NamedTuple):
    label: str
    figures: Figures  # By the keys of COLUMNS, and any that the note names.
    note: str = ""  # For str.format().


def medians(rounds: Sequence[Figures]) -> Figures:
    return {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}


def _cell(figures: Figures, key: str) -> str:
    if key not in figures:
        return ""
    return f"{figures[key]:,.{int(key in ('rate', 'pss') and figures[key] < 100)}f}"


class Table:
    def __init__(self) -> None:
        self._rounds: dict[str, dict[str, list[Row]]] = {}

    def add(self, store: str, row: Row) -> None:
        self._rounds.setdefault(row.label, {}).setdefault(store, []).append(row)

    def render(self) -> str:
        """In Markdown, with the median of each figure's rounds."""
        lines = [["Workload", "Store", *COLUMNS.values(), "Also"]]
        for label, stores in self._rounds.items():
            for store, rounds in stores.items():
                figures = medians([row.figures for row in rounds])
                lines.append([label, store, *(_cell(figures, key) for key in COLUMNS),
                              rounds[0].note.format(**figures)])
        widths = [max(map(len, column)) for column in zip(*lines)][:-1] + [len("Also")]
        aligns = "<<" + ">" * len(COLUMNS) + "<"
        lines.insert(1, ["-" * (width - 1) + (":" if align == ">" else "-")
                         for width, align in zip(widths, aligns)])
        return "\n".join("| " + " | ".join(f"{text:{align}{width}}" for text, align, width
                                           in zip(line, aligns, widths)) + " |" for line in lines)
