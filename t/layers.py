"""Checks that includes run in one direction. Usage: layers.py TOP-OF-THE-SOURCE"""

from __future__ import annotations

import graphlib
import re
import sys
from pathlib import Path

# A folder may include those in earlier rows, and those in its own row if that makes no cycle.
# A subfolder that is not named is in its parent's row.
SHARED = [
    ["base"],
    ["proto", "shutdown"],
    ["storage"],
    ["server/config", "server/ipc"],
    [f"server/{name}" for name in
     "auth compose dkim event hook intake jail lua net plugin system".split()],
]
ROLES = [f"server/{name}" for name in
         "api ctl master parser queue receiver sender signer store unsubscribe".split()]
QUEUE = [[f"server/queue/{name}" for name in row.split()] for row in
         ["sched", "client", "tenant", "limits cluster suppress",
          "events", "mail", "tlsrpt", "dispatch", "admin"]]
ROWS = [*SHARED, *QUEUE, ROLES, ["server"]]
TREES = ["base", "proto", "shutdown", "storage", "server"]
MOST_MODULES = 28


def row_of(folder: Path) -> int | None:
    for each in folder, *folder.parents:
        for number, row in enumerate(ROWS):
            if str(each) in row and (each == folder or str(each) != "server"):
                return number
    return None


def role_of(folder: Path) -> str | None:
    return next((role for role in ROLES if folder.is_relative_to(role)), None)


def problems(top: Path) -> list[str]:
    found = []
    uses: dict[Path, set[Path]] = {}
    modules: dict[Path, set[str]] = {}
    for source in sorted(file.relative_to(top) for name in TREES
                         for file in (top / name).rglob("*.[ch]")):
        folder = source.parent
        modules.setdefault(folder, set()).add(source.stem)
        for header in re.findall(r'^#include "(.*)"', (top / source).read_text(), re.MULTILINE):
            used = Path(header).parent
            if used != folder:
                uses.setdefault(folder, set()).add(used)
            if (row_of(used) or 0) > (row_of(folder) or 0):
                found.append(f"{source} includes {header}, which is in a later row")
            elif role_of(folder) and role_of(used) not in (None, role_of(folder)):
                found.append(f"{source} includes {header}, which is another role's")
    for folder, names in modules.items():
        if row_of(folder) is None:
            found.append(f"{folder} is in no row of t/layers.py")
        if folder.is_relative_to("server") and len(names) > MOST_MODULES:
            found.append(f"{folder} holds {len(names)} modules: split it")
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        found.append("these folders include each other: " + " <- ".join(map(str, error.args[1])))
    return found


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)
