"""godwitctl read-report, with no relay and no settings. t/unit/report_test.c has the formats."""

import json
import subprocess
from pathlib import Path

from harness import DEADLINE
from harness.ctl import Ctl

SAMPLES = Path(__file__).parents[2] / "fuzz/seeds/reports"
NOTICE = (SAMPLES / "notice").read_bytes()


def read_report(message, *options, expect=0):
    with Ctl().start("read-report", *options, stdin=subprocess.PIPE) as process:
        out, err = process.communicate(message, timeout=DEADLINE)
    assert process.returncode == expect, err
    return (err if expect else out).decode()


def test_json_has_the_kind_and_each_recipient():
    for saved in NOTICE, NOTICE.decode().encode("utf-16"), NOTICE + b"x" * 3_000_000:
        assert json.loads(read_report(saved, "--json")) == {"kind": "bounce", "recipients": [
            {"address": "ann@b.test", "status": "5.1.1", "category": "recipient", "dead": True},
            {"address": "zoë@b.test", "status": "5.2.2", "category": "capacity", "dead": False}]}
    assert json.loads(read_report((SAMPLES / "complaint").read_bytes(), "--json")) == {
        "kind": "complaint",
        "recipients": [{"address": "ann@b.test", "status": None, "category": "abuse",
                        "dead": False}]}
    assert json.loads(read_report((SAMPLES / "away").read_bytes(), "--json")) == {
        "kind": "auto-reply", "recipients": []}


def test_people_get_the_reason_too():
    assert read_report(NOTICE).splitlines()[:9] == [
        "kind        : bounce", "message id  : <1@a.test>", "return path : shop@a.test", "",
        "recipient   : ann@b.test", "status      : 5.1.1", "category    : recipient",
        "dead        : yes", "reason      : 550 5.1.1 User unknown"]


def test_missing_input_is_named():
    assert "standard input is empty" in read_report(b"\n", expect=1)
    assert "standard input" in read_report(b"", "bounce.eml", expect=2)
