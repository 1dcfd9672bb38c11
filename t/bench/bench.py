"""Measures godwit for `make bench`, and prints a table; see docs/internals/performance.md."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Collection, Optional

import backlog
import campaign
import distance
import month
import stalls
import steering
import tenants
import workloads
from harness import Mongod, find_mongod
from harness.mongod import HOW_TO_GET
from harness.replica_set import private_network
from rig import Options, Rig
from table import Row, Table

WORKLOADS: dict[str, Callable[[Rig], list[Row]]] = {workload.__name__: workload for workload in (
    distance.distance, distance.distance_told, distance.distance_postfix,
    workloads.small, workloads.connect, workloads.serial, workloads.large, workloads.dkim,
    workloads.starttls, workloads.destinations, workloads.latency, workloads.recipients,
    workloads.idle, backlog.backlog, stalls.dead, stalls.slow, stalls.dead_domains,
    stalls.slow_domains, steering.steering, tenants.tenants, campaign.campaign, month.history)}
WITH_DISTANCE = ("distance", "distance_told", "distance_postfix")
STORES = ("embedded", "mongodb")
FULL_BACKLOG = 1_000_000
LEAST_BACKLOG = 1000


def _names(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    return parse


def _file_system(folder: Path) -> str:
    return subprocess.run(["stat", "--file-system", "--format=%T", folder], check=True,
                          stdout=subprocess.PIPE, text=True).stdout.strip()


def _obstacle(workload: str) -> Optional[str]:
    if workload in WITH_DISTANCE and os.geteuid() != 0:
        return f"{workload} needs root, for a network of its own"
    if workload == "distance_postfix" and not shutil.which("postfix"):
        return f"{workload} needs postfix on PATH"
    return None


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, required=True, help="the build folder")
    add("--workloads", type=_names(WORKLOADS), help=",".join(WORKLOADS))
    add("--stores", type=_names(STORES), default=STORES, help=",".join(STORES))
    add("--scale", type=float, default=1.0, help="multiplies the amount of work")
    add("--rounds", type=int, default=1, help="show the median of this many")
    add("--backlog", type=int, help=f"messages in the backlog ({FULL_BACKLOG:,} times the scale)")
    add("--domains", type=int, help="in a backlog of many domains (a twentieth of its messages)")
    add("--drain-seconds", type=float, default=90, help="stop the drain early (90; 0 for never)")
    add("--folder", type=Path, default=Path("/var/tmp"), help="where queues go (/var/tmp)")
    args = parser.parse_args()
    for obstacle in filter(None, map(_obstacle, args.workloads or WORKLOADS)):
        if args.workloads:
            parser.error(obstacle)
        print(f"Left out: {obstacle}", file=sys.stderr)
    args.workloads = args.workloads or [name for name in WORKLOADS if not _obstacle(name)]
    if args.scale <= 0 or args.rounds < 1 or args.drain_seconds < 0:
        parser.error("--scale and --rounds must be above 0, and --drain-seconds at least 0")
    if args.domains is not None and args.domains < 1:
        parser.error("--domains must be above 0")
    if args.backlog is None:
        args.backlog = min(max(round(FULL_BACKLOG * args.scale), LEAST_BACKLOG), backlog.MOST)
    if not LEAST_BACKLOG <= args.backlog <= backlog.MOST:
        parser.error(f"--backlog must be from {LEAST_BACKLOG} to {backlog.MOST}")
    if not args.folder.is_dir() or _file_system(args.folder) in ("tmpfs", "ramfs"):
        parser.error(f"{args.folder} is not a folder on a disk: name one with --folder")
    if "mongodb" in args.stores and not find_mongod():
        parser.error(f"{HOW_TO_GET}; or give --stores=embedded")
    return args


def _measure(workload: str, store: str, options: Options) -> list[Row]:
    with contextlib.ExitStack() as stack:
        if workload in WITH_DISTANCE:
            stack.enter_context(private_network())
        mongod: Optional[Mongod] = None
        if store == "mongodb":
            mongod = stack.enter_context(contextlib.closing(Mongod()))
            mongod.client.admin.command("setParameter",
                                        wiredTigerEngineRuntimeConfig="cache_size=1G")
        rows = WORKLOADS[workload](Rig(stack, options, mongod))
    return rows


def main() -> int:
    args = _arguments()
    options = Options(args.build.absolute(), args.scale, args.backlog, args.drain_seconds,
                      args.domains)
    tempfile.tempdir = str(args.folder.absolute())
    os.umask(0o022)  # Unprivileged children read what is written here.
    table, status = Table(), 0
    runs = [(workload, store) for workload in args.workloads
            for store in (["Postfix"] if workload == "distance_postfix" else args.stores)]
    for workload, store in runs * args.rounds:
        print(f"{workload} on {store}: ", end="", file=sys.stderr, flush=True)
        began = time.monotonic()
        try:
            for row in _measure(workload, store, options):
                table.add(store, row)
            print(f"{time.monotonic() - began:.0f} s", file=sys.stderr)
        except (AssertionError, OSError, subprocess.CalledProcessError) as error:
            print(f"FAILED: {error}", file=sys.stderr)
            status = 1
    print(table.render())
    return status


if __name__ == "__main__":
    sys.exit(main())
