"""Runs godwitctl's tools."""

import os
import subprocess
from pathlib import Path

from harness import DEADLINE

GODWITCTL = Path(os.environ["GODWIT"]).with_name("godwitctl")


def run_tool(*command, expect=0, env=None, text=b"", **options):
    """Only what `env` holds is in the environment, as under cron."""
    done = subprocess.run(command, input=text, capture_output=True, timeout=2 * DEADLINE,
                          env=env or {}, **options)
    assert done.returncode == expect and b"Sanitizer" not in done.stderr, done
    return done.stdout.decode(), done.stderr.decode()
