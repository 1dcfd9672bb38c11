"""A provider, the store or a node is in trouble: what the console, the API and godwitctl say."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from urllib.parse import quote

import pytest

from harness import MongoStore, free_port
from harness.browser import PROGRAMS
from harness.ctl import Ctl
from harness.faults import Faults
from harness.foreign import insert_message, insert_row
from harness.procfs import frozen

pytestmark = pytest.mark.needs(*PROGRAMS)

BY_MX = {"queue": {"deferTimes": ["1h"]}, "zones": {"default": {"host": None}},
         "providers": {"big": {"mx": ["big.test"]}}}


def confirm(browser, text):
    browser.click("dialog button:enabled", text)


def backlogs(relay):
    totals = {each["name"]: sum(each["backlog"][state] for state in ("queued", "deferred", "held"))
              for each in relay.api.get("/status").ok()["providers"]}
    return {name: total for name, total in totals.items() if total}


def recipients(relay, query):
    found, cursor = [], ""
    while cursor is not None:
        page = relay.api.get(f"/queue/messages?{query}{cursor and '&cursor=' + cursor}").ok()
        found += [row["recipient"] for row in page["rows"]]
        cursor = page["cursor"]
    return sorted(found)


def test_a_provider_that_defers_leads_to_its_mail_and_to_no_other(relay, sink, dns, browser, store):
    for domain, hosts in {"a.test": ["one.big"], "b.test": ["two.big"], "c.test": ["x.sm", "y.sm"],
                          "d.test": ["x.sm"], "e.test": ["one.big"]}.items():
        dns.add(domain, "MX", *(f"10 {host}.test." for host in hosts))
    for host in "one.big", "two.big", "x.sm", "y.sm":
        dns.add(f"{host}.test", "A", "127.0.0.1")
    sink.on("RCPT", "451 4.7.0 Not now")
    browser.open(relay.start(BY_MX).api_port)
    browser.find(".notice", "Nothing needs attention")
    big = sorted(f"r{n}@{domain}.test" for n in range(3) for domain in "ab")
    relay.send(to=["r@c.test", "r@d.test", "r@e.test", *big])
    relay.wait_for_events("DEFERRED", 9)
    browser.driver.refresh()
    assert "451 4.7.0 Not now" in browser.find(".notice", "The provider big is deferring").text
    browser.click(".notice a", "Look at its mail")
    browser.find(".footer", "7 shown")

    dns.fail("e.test")
    relay.restart()
    browser.open(relay.api_port, "providers")
    expected = {"big": 6, "x.sm.test y.sm.test": 1, "x.sm.test": 1, "(not looked up)": 1}
    relay.wait_for(lambda: backlogs(relay) == expected, "the backlogs under their providers")
    assert recipients(relay, f"provider={quote(' Y.sm.test.  x.sm.test')}") == ["r@c.test"]
    assert recipients(relay, "provider=sm.test") == []
    assert relay.api.post("/queue/actions/delete", {"provider": "(not looked up)"}).status == 400
    assert relay.api.post("/queue/actions/delete", {"provider": " "}).status == 400
    ctl = Ctl(relay.config_path)
    assert sorted(row["recipient"] for row in ctl.json("list", "--provider=BIG")) == big
    assert ctl("hold", "--provider=x.sm.test") == "1 matched: 1 held.\n"
    assert recipients(relay, "state=held") == ["r@d.test"]

    browser.click("td.name a", "big")
    browser.find(".footer", "6 shown")
    browser.click(".group button:enabled", "Delete")
    browser.find("dialog .facts", "big")
    confirm(browser, "Delete 6 recipients")
    confirm(browser, "Close")
    assert recipients(relay, "limit=100") == ["r@c.test", "r@d.test", "r@e.test"]

    relay.reload({"providers": {"small": {"mx": ["sm.test"]}}})
    assert recipients(relay, "provider=small") == ["r@c.test", "r@d.test"]


def test_rejections_and_a_listed_address_are_on_the_first_screen(relay, sink, browser):
    sink.on("RCPT", "550 5.7.1 Your mail is not wanted", match="a.test")
    sink.on("RCPT", "554 5.7.1 Client host blocked using zen.spamhaus.org", match="b.test")
    relay.start({"pools": {"one": ["127.0.0.11"]}, "zones": {"default": {"pool": "one"}}})
    relay.send(sender="", to=[f"r{n}@a.test" for n in range(20)])
    browser.open(relay.api_port)
    assert "not wanted" in browser.find(".notice", "is rejecting mail").text
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.wait_for_event("DEFERRED", id=relay.send(to="r@b.test"))
    browser.open(relay.api_port, "?span=day")
    browser.find(".notice:only-child", "b.test refuses the source address 127.0.0.11")


def test_a_full_disk_is_on_the_first_screen(relay, browser):
    browser.open(relay.start({"queue": {"minFree": 1 << 50}}).api_port)
    browser.find(".notice:only-child", "The queue's disk has no more than queue.minFree left")
    assert "MAIL IS HELD UP. The queue's disk" in Ctl(relay.config_path)("status")


def test_redis_and_a_webhook_are_on_the_first_screen_while_they_fail(relay, browser, redis):
    port = free_port()
    hook = {"url": f"http://127.0.0.1:{port}/?key=hidden", "secret": "s", "events": ["QUEUED"]}
    browser.open(relay.start(redis.settings | {"webhooks": {"shop": hook}}).api_port)
    browser.find(".notice:only-child", "Nothing needs attention")
    redis.kill()
    browser.find(".notice:only-child", "cannot reach Redis")
    redis.start()
    browser.find(".notice:only-child", "Nothing needs attention")
    relay.send()
    notice = browser.find(".notice:only-child", "cannot be posted to webhooks.shop").text
    assert "1 event waiting" in notice and "hidden" not in notice
    relay.reload({"webhooks": None})
    browser.find(".notice:only-child", "Nothing needs attention")


def test_mail_for_a_relay_of_its_own_is_not_the_zones_providers(relay, sink, store):
    relays = {"sales": {"senders": ["sales.test"], "host": "relay.test"}}
    relay.start({"zones": {"default": {"relays": relays}}}).api.put("/pauses/zone/default").ok()
    relay.send(sender="me@sales.test", to="one@a.test")
    relay.send(to="two@a.test")
    assert recipients(relay, "provider=relays.sales") == ["one@a.test"]
    assert recipients(relay, f"provider={sink.host}") == ["two@a.test"]


def test_each_of_very_many_domains_is_looked_up_once_and_only_when_asked(relay, dns, store):
    """The largest provider is met last, after more others than the status lists."""
    own, big = [f"a{n}.test" for n in range(1050)], [f"z{n}.test" for n in range(50)]
    for domain in big:
        dns.add(domain, "MX", "10 mx.big.test.")
    relay.start(BY_MX).api.put("/pauses/zone/default").ok()
    for start in range(0, 1100, 550):
        relay.send(to=[f"r@{domain}" for domain in (own + big)[start:start + 550]])
    relay.restart()
    asked = len(dns.queries)
    assert not dns.asked("z49.test")
    assert recipients(relay, "provider=big") == sorted(f"r@{domain}" for domain in big)
    shown = backlogs(relay)
    assert (shown["big"], shown["(others)"], len(shown)) == (50, 51, 1001)
    assert len(dns.queries) - asked == 1100


@pytest.mark.store("mongodb")
def test_zonemtas_rows_are_found_under_their_provider(relay, dns, store):
    dns.add("example.test", "MX", "10 mx.big.test.")
    insert_message(store.db, "f1", b"x\r\n")
    later = datetime.utcnow() + timedelta(hours=1)
    insert_row(store.db, "f1", assigned="old", queued=later)
    insert_row(store.db, "f1", seq="002", recipient="routed@example.test", queued=later,
               mx=[{"priority": 0, "exchange": "elsewhere.test"}])
    insert_row(store.db, "f1", seq="003", sendingZone="unknown-here", queued=later)
    insert_message(store.db, "f2", b"x\r\n", data={"http": True, "targetUrl": "http://web.test/"})
    insert_row(store.db, "f2", recipient="posted@example.test", queued=later)
    relay.start(BY_MX)
    assert recipients(relay, "provider=big") == ["recipient@example.test"]
    assert backlogs(relay)["(not looked up)"] == 1


def state_of(api):
    return ([pause["name"] for pause in api.get("/pauses").ok()["pauses"]],
            [tenant["name"] for tenant in api.get("/tenants").ok()["tenants"]],
            api.get("/suppressionlist").ok(), api.get("/suppressions").ok(),
            [row["state"] for row in api.get("/queue/messages").ok()["rows"]])


def test_a_change_that_is_refused_for_want_of_the_store_never_happens(relay, browser, store):
    api = relay.start({"queue": {"storeTimeout": 1000}}).api
    api.put("/pauses/zone/default").ok()
    api.post("/suppressions", {"address": "old@b.test"}).ok()
    relay.send()
    before = state_of(api)
    browser.open(relay.api_port, "zones")
    browser.click("[aria-label='Pause zone bounces']")
    changes = [("PUT", "/pauses/domain/a.test", {}), ("DELETE", "/pauses/zone/default", {}),
               ("PUT", "/tenants/acme", {}), ("POST", "/suppressionlist", {"address": "a@b.test"}),
               ("POST", "/suppressions", {"address": "a@b.test"}),
               ("DELETE", "/suppressions", {"address": "old@b.test"}),
               ("POST", "/queue/actions/hold", {"all": True})]
    with ThreadPoolExecutor(len(changes)) as pool, frozen(relay.child("store/writer")):
        replies = [pool.submit(api.request, *change) for change in changes]
        confirm(browser, "Pause")
        browser.find("dialog .problem", "The store is unavailable")
        assert [reply.result().status for reply in replies] == [503] * len(changes)
    relay.wait_for(lambda: api.delete("/pauses/user/nobody").status == 200, "the store")
    assert state_of(api) == before
    relay.restart()
    assert state_of(relay.api) == before


@pytest.mark.faults
def test_a_change_that_is_slow_to_be_confirmed_is_pending_and_then_logged(relay, browser, store):
    faults = Faults(relay)
    api = relay.start({"queue": {"storeTimeout": 700}}).api
    put, drop, swap, remove = (
        ("records-update", "records-delete", "records-swap", "rows-claim")
        if isinstance(store, MongoStore)
        else ("record-written", "record-written", "swap-written", "remove-written"))

    @contextlib.contextmanager
    def stalled(step, event):
        relay.wait_for(lambda: api.get("/history").status == 200, "earlier events to be stored")
        faults.arm(step, "stop")
        try:
            yield
            assert event == "DELETED" or not relay.events(event)  # Outcomes are logged first.
        finally:
            os.kill(relay.child("store/writer"), signal.SIGCONT)
        relay.wait_for_event(event)

    browser.open(relay.api_port, "zones")
    browser.click("[aria-label='Pause zone bounces']")
    with stalled(put, "PAUSED"):
        confirm(browser, "Pause")
        browser.find("dialog .pending", "has not confirmed this yet")
    assert state_of(api)[0] == ["bounces"]
    with stalled(drop, "RESUMED"):
        ctl = Ctl(relay.config_path)
        assert "not confirmed" in ctl.refused("resume", "zone", "bounces", expect=6)
    with stalled(swap, "TENANT_CHANGED"):
        assert api.put("/tenants/acme").status == 202
    with stalled(put, "SUPPRESSED"):
        assert api.post("/suppressions", {"address": "a@b.test"}).json["pending"]
    assert state_of(api)[:2] == ([], ["acme"])
    api.put("/pauses/zone/default").ok()
    relay.send()
    with stalled(remove, "DELETED"):
        assert api.post("/queue/actions/delete", {"all": True}).status == 202
    store.wait_until_empty()
    assert len(relay.events("CHANGE_PENDING")) == 5


@pytest.mark.store("mongodb")
@pytest.mark.faults
def test_a_node_that_died_stays_listed_until_it_is_dismissed(make_relay, sink, dns, browser, store):
    def states(node):
        return {each["id"]: each["state"] for each in node.api.get("/nodes").ok()["nodes"]}

    sink.on("RCPT", "451 4.3.0 Later")
    dns.add("example.test", "MX", "10 mx.big.test.")
    dns.add("mx.big.test", "A", "127.0.0.1")
    one, two, three = nodes = [make_relay({"queue": {"instanceId": name}})
                               for name in ("one", "two", "three")]
    for node in nodes:
        Faults(node, speed=4)
        node.start(BY_MX)
    two.wait_for_event("DEFERRED", id=two.send())
    two.wait_for(lambda: not any(row.locked for row in store.deliveries()), "the deferral")
    one.wait_for(lambda: backlogs(one) == {"big": 1}, "another node to know the provider")
    one.wait_for_events("NODE_UP", 2)
    three.stop()
    two.kill()
    one.wait_for(lambda: states(one) == {"one": "live", "two": "dead"}, "both leases to go", 30)
    browser.open(one.api_port)
    browser.find(".notice", "The node one adopted its 1 recipient")

    three.start()
    assert states(three) == {"one": "live", "three": "live", "two": "dead"}
    assert "two is dead. one adopted its mail" in Ctl(three.config_path)("nodes")
    assert "THE NODE two IS DEAD" in Ctl(three.config_path)("status")
    assert [one.api.delete(f"/nodes/{name}").status for name in ("one", "nobody")] == [409, 404]
    browser.click(".notice a", "All nodes")
    browser.find("tr", "one adopted its 1 recipient")
    browser.click("td button", "Dismiss")
    confirm(browser, "Dismiss")
    browser.wait_until_gone(".badge.bad")
    one.wait_for_event("NODE_DISMISSED", node="two")
    assert "two" not in states(three)
