"""The short form of `make cluster-chaos`."""

import pytest

import cluster_chaos
from cluster_chaos import FAULTS, LIMIT, MOST_IN_FLIGHT, QUICK


@pytest.mark.root
@pytest.mark.needs("ip", "unshare", "nsenter", "redis-server")
def test_any_one_part_can_fail_and_the_mail_still_leaves(shared_mongod):
    report = cluster_chaos.run(QUICK, FAULTS, seed=1)
    print(report)
    assert report.figures["accepted"] > LIMIT
    assert not any(report.harm.values())
    assert all(len(strike.in_flight) <= MOST_IN_FLIGHT for strike in report.strikes)
    assert report.peak_rate <= 1.1 * LIMIT
