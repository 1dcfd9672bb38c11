"""Limits across nodes that share a MongoDB queue and a Redis, measured at the next hop."""

import bisect
import time

import pytest

from harness import DEFAULT, wait_for
from queue_support import FIRST, ONE_EACH, SECOND, warming

pytestmark = pytest.mark.store("mongodb")

WINDOW = 3  # Seconds.


@pytest.fixture
def start_nodes(make_redis, redis, make_relay, sink, store):
    """All run the default zone. Each also has one to itself, for mail from `own(node)`."""
    def start(count, settings, **zone):
        nodes = []
        for name in (f"node{n}" for n in range(count)):
            shared = {"host": sink.host, "port": sink.port, "connections": 4} | ONE_EACH | zone
            nodes.append(make_relay(redis.settings | {
                "hostname": f"{name}.test", "queue": {"instanceId": name},
                "zones": {"default": shared, name: shared | {"senderDomains": [f"{name}.test"]}}}))
            nodes[-1].start(settings)
        return nodes

    return start


def send_own(node, count=1):
    """Mail that no other node can take."""
    return node.send(b"Subject: Test\r\n\r\nHello.\r\n", sender=f"a@{node.settings['hostname']}",
                     to=[f"{n}@example.test" for n in range(count)])


def limited(**limits):
    return {"domainConfig": {"example.test": limits}}


class Arrivals:
    def __init__(self, sink):
        self.all = []
        sink.on("MAIL", self._note)

    def _note(self, session, _):
        self.all.append((time.monotonic(), session.helo))
        return DEFAULT

    def best_rate(self, since):
        times = sorted(when for when, _ in self.all if when >= since)
        return max((bisect.bisect_left(times, when + WINDOW) - n for n, when in enumerate(times)),
                   default=0) / WINDOW

    def assert_ceiling(self, rate, nodes):
        """How near to it the nodes come is the machine's doing; cluster_chaos.py measures that."""
        def names():
            return [name for when, name in list(self.all) if when >= since]

        since = time.monotonic()
        wait_for(lambda: len(names()) > 1.2 * rate * WINDOW and len(set(names())) == nodes,
                 f"more than a window's worth of mail, from {nodes} node(s)")
        assert self.best_rate(since) <= 1.1 * rate


def test_one_busy_node_is_not_held_to_a_share(start_nodes, sink):
    """The rate is one that any machine can reach. A share would be 2 a second."""
    nodes = start_nodes(2, limited(messageRate="4/second"))
    nodes[0].wait_for_event("NODE_UP")
    arrivals = Arrivals(sink)
    send_own(nodes[0], 300)
    wait_for(lambda: arrivals.best_rate(0) >= 0.9 * 4, "the whole rate")


def test_a_rate_holds_with_one_backlog_with_all_and_without_redis(start_nodes, sink, redis):
    nodes = start_nodes(3, limited(messageRate="100/second"))
    arrivals = Arrivals(sink)
    for _ in range(3):
        send_own(nodes[0], 1000)
    arrivals.assert_ceiling(100, nodes=1)

    for node in nodes * 2:
        node.send(to=[f"{n}@example.test" for n in range(1000)])
    arrivals.assert_ceiling(100, nodes=3)
    assert all(key.startswith("godwit:") and redis.client.pttl(key) != -1
               for key in redis.client.keys())

    for node in nodes:
        node.wait_for_events("NODE_UP", 2)
    redis.kill()
    for node in nodes:
        node.wait_for_line("keeps to an equal share", level="warn")
    arrivals.assert_ceiling(100, nodes=3)

    redis.start()
    for node in nodes:
        node.wait_for_line("shared through Redis again")
        assert len(node.lines("keeps to an equal share")) == 1
        assert len(node.events("NODE_UP")) == 2, "it never lost sight of the others"


def test_connections_are_divided_and_those_of_a_dead_node_lapse(start_nodes, sink):
    first, second = start_nodes(2, limited(connections=2))
    hold = sink.hold("DOT")
    send_own(first, 5)
    hold.wait_until_reached(2)
    queue_id = send_own(second)
    second.wait_for_event("QUEUED", id=queue_id)
    first.kill()
    killed = time.monotonic()
    hold.wait_until_reached(3)
    assert time.monotonic() - killed > 1
    hold.release()
    second.wait_for_event("ACCEPTED", id=queue_id)


@pytest.mark.parametrize("limit", [1, 3])
def test_a_busy_node_leaves_connections_for_another(start_nodes, sink, limit):
    first, second = start_nodes(2, limited(connections=limit),
                                connectionCache={"reuseCount": 10000})
    sink.on("DOT", lambda *_: time.sleep(0.1 * limit))
    send_own(first, 900)
    wait_for(lambda: sink.peak_sessions == limit, "the first node to have them all")
    send_own(second, 3)
    second.wait_for_events("ACCEPTED", 3)
    sent = len(first.events("ACCEPTED"))
    first.wait_for_events("ACCEPTED", sent + 5)
    assert sink.peak_sessions == limit and sent < 800


def test_a_frozen_redis_holds_up_nothing_for_long(start_nodes, sink, redis):
    node, = start_nodes(1, limited(connections=2, connectionRate="50/second"))
    node.wait_for_event("ACCEPTED", id=node.send(to="a@other.test"))
    assert not [key for key in redis.client.keys() if "news" not in key]
    redis.freeze()
    node.wait_for_event("ACCEPTED", id=node.send())
    node.wait_for_line("keeps to an equal share")
    redis.thaw()
    node.wait_for_line("shared through Redis again")


def test_clusters_with_their_own_prefixes_share_nothing(start_nodes, make_relay, redis):
    first, second = start_nodes(2, limited(messageRate="1/hour"))
    first.wait_for_event("ACCEPTED", id=send_own(first))
    queue_id = send_own(second)
    second.wait_for_event("ACCEPTED", id=second.send(to="a@other.test"))
    second.stop()
    assert not second.events("ACCEPTED", id=queue_id)
    second.start({"shaping": {"redisPrefix": "other:"}})
    second.wait_for_event("ACCEPTED", id=queue_id)


def test_a_warm_up_cap_is_for_all_nodes(start_nodes, sink, far_from_midnight):
    nodes = start_nodes(2, {"pools": {"one": [warming(days_ago=0, warmupCap=45)]}}, pool="one")
    send_own(nodes[0], 10)
    sink.wait_for_messages(10)
    for node in nodes:
        send_own(node, 50)
    for node in nodes:
        node.wait_for_event("POSTPONED")
    assert len(sink.wait_for_messages(45)) == 45

    nodes[1].restart()
    nodes[1].wait_for_events("POSTPONED", len(nodes[1].events("POSTPONED")) or 1)
    nodes[1].reload({"pools": {"one": [warming(days_ago=0, warmupCap=50)]}})
    sink.wait_for_messages(50)
    for node in nodes:
        node.stop()
    assert len(sink.messages) == 50


def test_listings_and_slowdowns_reach_the_other_nodes(start_nodes, sink, redis):
    first, second = start_nodes(2, {"pools": {"two": [FIRST, SECOND]},
                                    "shaping": {"recoveryTime": "1h"}}, pool="two")
    refusals = {FIRST: "554 5.7.1 Your IP address is listed at zen.spamhaus.org",
                SECOND: "450 4.7.28 Rate limited, slow down"}
    sink.on("RCPT", lambda session, _: refusals.pop(session.peer, DEFAULT))
    while refusals:
        first.wait_for_line(f"^(ACCEPTED|DEFERRED) id={send_own(first)}")
    first.wait_for_event("ADDBLADDRESS", ip=FIRST)
    first.wait_for_event("SLOWDOWN", ip=SECOND)
    wait_for(lambda: redis.client.zcard("godwit:news:") == 2, "both to be told")
    first.stop()
    for _ in range(2):  # The second look is proof that it has read the first.
        redis.client.delete("godwit:news:read")
        wait_for(lambda: redis.client.get("godwit:news:read") == "node1", "its look at the news")

    began = time.monotonic()
    send_own(second, 12)
    assert {line["ip"] for line in second.wait_for_events("ACCEPTED", 12)} == {SECOND}
    assert time.monotonic() - began > 1
