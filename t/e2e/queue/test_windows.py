"""How many connections a site gets: its window, its refusals and its outages."""

import threading
import time

import pytest

from harness import CLOSE, DEFAULT, wait_for
from queue_support import LATER, ONE_EACH, by_mx, wait_until_why

BY_MX = {"zones": {"default": {"host": None} | ONE_EACH}}


class Door:
    """Makes the sink refuse connections beyond a limit, and take a moment for each message."""

    def __init__(self, sink, limit):
        self.limit, self.refused, self.admitted, self.lock = limit, 0, [], threading.Lock()
        sink.on("CONNECT", self._greet)
        sink.on("DOT", lambda *_: time.sleep(0.02))

    def _greet(self, session, _):
        with self.lock:
            inside = sum(not each.closed and "QUIT" not in each.verbs for each in self.admitted)
            if inside < self.limit:
                self.admitted.append(session)
                return DEFAULT
            self.refused += 1
            return ["421 4.7.0 Too many connections from your address", CLOSE]


def campaign(relay, domains, count):
    relay.send(to=[f"{n}@{domains[n % len(domains)]}" for n in range(count)])


def sites(relay):
    return {site["name"]: site for site in relay.api.get("/status").ok()["sites"]}


def test_an_unknown_site_gets_twenty_connections_for_all_its_domains(relay, sink, dns):
    domains = [f"d{n}.test" for n in range(100)]
    by_mx(dns, domains)
    hold = sink.hold("DOT")
    campaign(relay.start(BY_MX), domains, 200)
    hold.wait_until_reached(20)
    waiting = wait_until_why(relay, relay.send(to="last@d0.test"), "limit", "all of its 20")
    assert waiting["site"]["bound"] == "ceiling"
    hold.release()
    relay.wait_for_events("ACCEPTED", 201)
    site = sites(relay)["mx.provider.test"]
    assert len(sink.sessions) == site["window"] == 20 and site["level"] is None
    assert site["messagesPerConnection"] == 201 / 20 and site["roundTripMs"] >= 0


def test_a_number_that_the_operator_sets_is_reached_and_is_a_cap(relay, sink, dns):
    by_mx(dns, ["a.test"])
    hold = sink.hold("DOT")
    relay.start(BY_MX | {"providers": {"big": {"mx": ["provider.test"], "connections": 30}}})
    campaign(relay, ["a.test"], 200)
    hold.wait_until_reached(30)
    hold.release()
    relay.wait_for_events("ACCEPTED", 200)
    assert sink.peak_sessions == 30


def test_refusals_cost_no_attempt_and_the_level_outlives_a_restart(relay, sink, dns, store):
    by_mx(dns, ["a.test"])
    door = Door(sink, 3)
    campaign(relay.start(BY_MX), ["a.test"], 60)
    relay.wait_for_events("ACCEPTED", 60, attempt=1)
    assert 1 <= door.refused <= 4 and not relay.events("SLOWDOWN")
    assert sites(relay)["mx.provider.test"]["level"] == 3

    relay.restart()
    wait_for(lambda: not sink.open_sessions, "the connections to end")
    hold, door.refused = sink.hold("DOT"), 0
    campaign(relay, ["a.test"], 30)
    hold.wait_until_reached(3)
    wait_until_why(relay, relay.send(to="last@a.test"), "limit", "it has refused more")
    assert door.refused == 0
    hold.release()


@pytest.mark.store("mongodb")
def test_nodes_share_a_level(make_redis, redis, make_relay, sink, dns, store):
    by_mx(dns, ["a.test"])
    door = Door(sink, 3)
    nodes = [make_relay(redis.settings | BY_MX | {"queue": {"instanceId": name}}).start()
             for name in ("one", "two")]
    nodes[0].wait_for_event("NODE_UP")
    for node in nodes:
        campaign(node, ["a.test"], 150)
    sink.wait_for_messages(300)
    assert door.refused <= 15 and not any(node.events("DEFERRED") for node in nodes)
    for node in nodes:
        node.wait_for_event("ACCEPTED")
    assert any(item.startswith("level ") for item in redis.client.zrange("godwit:news:", 0, -1))


@pytest.mark.parametrize("outage", ["refuses", "is closed"])
def test_one_probe_speaks_for_a_site_and_its_backlog_follows(relay, sink, dns, store, outage):
    domains = [f"d{n}.test" for n in range(10)]
    by_mx(dns, domains)
    door = Door(sink, 0)
    if outage == "is closed":
        sink.close()
    campaign(relay.start(BY_MX | LATER), domains, 300)
    relay.wait_for_events("DEFERRED", 300, attempt=1)
    assert door.refused < 15 and len(relay.events("SITE_DOWN", site="mx.provider.test")) == 1
    if outage == "refuses":
        refused = door.refused
        wait_for(lambda: door.refused > refused, "another probe")
    else:
        sink.start()
    sink.behave()
    relay.wait_for_events("ACCEPTED", 300)
    assert len(relay.events("DEFERRED")) == 300 and len(relay.events("SITE_UP")) == 1
    assert len(relay.events("ACCEPTED", attempt=1)) >= 299, "they get their attempt back"
    store.wait_until_empty()
    assert len(sink.accepted) == 300


def test_held_mail_stays_held_when_its_site_comes_back(relay, sink, store):
    sink.close()
    held, other = relay.start(LATER).send(), relay.send()
    relay.wait_for_events("DEFERRED", 2)
    relay.wait_for(lambda: relay.api.post("/queue/actions/hold", {"id": held}).ok()["changed"],
                   "the hold")
    sink.start()
    relay.wait_for_event("ACCEPTED", id=other)
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.stop()
    assert [row.id for row in store.deliveries()] == [held]


@pytest.mark.store("mongodb")
def test_nodes_do_not_storm_a_site_that_comes_back(make_redis, redis, make_relay, sink, dns, store):
    by_mx(dns, ["a.test"])
    door = Door(sink, 0)
    nodes = [make_relay(redis.settings | BY_MX | LATER).start({"queue": {"instanceId": name}})
             for name in ("one", "two")]
    nodes[0].wait_for_event("NODE_UP")
    for node in nodes:
        campaign(node, ["a.test"], 100)
    wait_for(lambda: sum(len(node.events("DEFERRED")) for node in nodes) >= 200, "the deferrals")
    door.limit, door.refused = 5, 0
    store.wait_until_empty()
    assert len(sink.accepted) == 200 and door.refused <= 40


def test_a_site_that_is_down_on_one_port_is_not_down_on_another(relay, sink, make_sink, dns):
    by_mx(dns, ["a.test"])
    closed = make_sink()
    closed.close()
    other = {"port": closed.port, "senderDomains": ["other.test"]}
    relay.start(LATER | {"zones": BY_MX["zones"] | {"other": other}})
    relay.wait_for_event("DEFERRED", id=relay.send(sender="a@other.test", to="a@a.test"))
    relay.wait_for_event("ACCEPTED", id=relay.send(to="b@a.test"))
    assert len(relay.events("SITE_DOWN")) == 1 and not relay.events("SITE_UP")
