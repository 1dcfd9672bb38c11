"""Runs the store's unit tests, which by themselves use the embedded store, against MongoDB."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import MongoStore


def run_unit_tests(store, **env):
    program = Path(os.environ["GODWIT"]).parent / "t/unit/store.test"
    env["GODWIT_TEST_MONGO_URI"] = store.settings["dbs"]["mongo"]
    result = subprocess.run([program], env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert store.db.list_collection_names(), "the tests did not use MongoDB"


@pytest.mark.store("mongodb")
def test_mongodb_keeps_the_contract(store):
    run_unit_tests(store)


def test_storing_without_queueing_fails_if_the_marker_cannot_be_cleared(make_mongod):
    mongod = make_mongod(failpoints=True)
    mongod.failpoint("failCommand", "alwaysOn", failCommands=["delete"], closeConnection=True)
    run_unit_tests(MongoStore(mongod), GODWIT_TEST_DELETES_FAIL="1")
