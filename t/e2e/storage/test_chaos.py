"""The short form of `make chaos`."""

import pytest

import chaos


@pytest.mark.root
@pytest.mark.parametrize("store_name", ["embedded", "mongodb"])
def test_nothing_is_lost_truncated_or_orphaned(store_name, shared_mongod):
    figures = chaos.run(store_name, kills=15, seed=1)
    assert figures["accepted"] > figures["kills"] >= 15
    assert (figures["lost"], figures["truncated"], figures["orphaned"]) == (0, 0, 0), figures
