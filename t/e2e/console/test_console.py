"""The web console, in a real browser and against the real relay."""

import contextlib
from email.header import Header

import pytest
from selenium.webdriver.common.keys import Keys

from harness import make_message, wait_for
from harness.api import Api
from harness.browser import DESKTOP, PHONE, PROGRAMS, Browser

TOKENS = {scope: f"{scope}-token-0123456789" for scope in ("all", "read", "send")}
MARKUP = "<img src=/x onerror=alert(1)><b id=injected>"
VIEWS = {"": "Overview", "zones": "Zones", "providers": "Providers", "queue": "Queue",
         "history": "History", "suppressions": "Suppressions", "nodes": "Nodes",
         "senders": "Senders", "tenants": "Tenants"}

in_a_browser = pytest.mark.needs(*PROGRAMS)


@pytest.fixture
def browser(relay):
    with contextlib.closing(Browser()) as browser:
        yield browser
        assert browser.complaints() == []
        requests = browser.requests()
        assert any(url.endswith("/status") for url in requests)
        for url in requests:
            assert url.startswith(f"http://127.0.0.1:{relay.api_port}/") and "-token-" not in url


def rows(api, query=""):
    return api.get(f"/queue/messages?limit=1000&{query}").ok()["rows"]


def confirm(browser, text):
    browser.click("dialog button:enabled", text)


def test_the_files_are_served_under_a_strict_policy_until_it_is_turned_off(relay):
    api = relay.start({"api": {"tokens": [TOKENS["all"]]}}).api
    assert api.get("/console").headers["Location"] == "console/"
    page = api.get("/console/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert page.text.startswith("<!doctype html>") and page.text.endswith("</html>\n")
    rules = page.headers["Content-Security-Policy"].split("; ")
    policy = dict(rule.split(" ", 1) for rule in rules)
    assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    for name in ("absent.js", "console.c", "..%2Fstatus", "main.js%00", "main"):
        assert api.get(f"/console/{name}").status == 404
    assert api.get("/console/", headers={"Sec-Fetch-Site": "cross-site"}).status == 403
    assert "script-src" not in api.get("/health").headers["Content-Security-Policy"]

    relay.reload({"api": {"console": False}})
    relay.wait_for(lambda: api.get("/console/").status == 404, "the console to go")
    assert api.get("/health").status == 200


@in_a_browser
def test_an_operator_finds_mail_and_steers_it(relay, make_sink, ca, browser, store):
    sink = make_sink(certificate=ca.issue("mx.test"))
    sink.on("RCPT", f"451 4.3.0 Later {MARKUP}", match="slow")
    hop = {"host": sink.host, "port": sink.port}
    api = relay.start({"zones": {"default": hop, "spare": hop}}).api
    browser.open(relay.api_port, "queue")
    browser.find(".placeholder", "The queue is empty")

    subject = Header(f"{MARKUP}\u2069\u202egnp.exe", "utf-8").encode(linesep="\r\n")
    hostile = relay.send(make_message(subject=subject), to=["slow@a.test", "quick@b.test"])
    relay.send(sender="news@shop.test", to=[f"slow{n}@c.test" for n in range(105)])
    relay.wait_for(lambda: len(rows(api, "state=deferred")) == len(rows(api)) == 106, "deferrals")

    # A message's page, by keyboard.
    browser.press("/")
    browser.press(hostile, Keys.ENTER)
    browser.find("h1", f"{MARKUP}‹U+2069›‹U+202E›gnp.exe")
    browser.find(".why", f"It waits for its next attempt, after: 451 4.3.0 Later {MARKUP}")
    assert "delivered" in browser.find("tr", "quick@b.test").text
    attempt = browser.find(".timeline li", "451").text
    assert "TLSv1.3" in attempt and "Source\n127.0.0.1" in attempt and "MX\n127.0.0.1" in attempt
    browser.click("summary", "Conversation")
    browser.find(".conversation", "RCPT TO:<slow@a.test>")
    browser.click("button", "Reroute")
    browser.find("dialog select").send_keys("spare")
    confirm(browser, "Reroute 1 recipient")
    confirm(browser, "Close")
    browser.find(".timeline", "rerouted")
    assert [row["id"] for row in rows(api, "zone=spare")] == [hostile]
    assert browser.find(".conversation").is_displayed(), "a refresh closed it"

    # A search, its pages, and an action on all that it finds.
    browser.click("nav a", "Queue")
    browser.find("#sender").send_keys("*@shop.test", Keys.ENTER)
    browser.find("h2", "Matching mail")
    browser.click("a", "Next page")
    browser.driver.refresh()
    browser.find(".footer", "5 shown")
    assert browser.find("#sender").get_attribute("value") == "*@shop.test"
    browser.click("button", "Delete")
    browser.find("dialog", "105 recipients would be deleted")
    browser.press(Keys.ESCAPE)
    browser.wait_until_gone("dialog")
    browser.click("button", "Hold")
    browser.find("dialog input").send_keys("Complaints")
    confirm(browser, "Hold 105 recipients")
    browser.find("dialog", "Done: 105 recipients held")
    confirm(browser, "Close")
    browser.find("td .badge", "held")
    assert (len(rows(api)), len(rows(api, "state=held"))) == (106, 105)
    relay.wait_for_events("HELD", 105, reason="Complaints")

    browser.open(relay.api_port, "queue?olderThan=soon")
    browser.find(".problem", "olderThan must be a duration")
    browser.open(relay.api_port, "history?event=ACCEPTED")
    browser.find(".footer", "1 shown")
    browser.find("td", "quick@b.test")
    browser.open(relay.api_port, "message/unknown")
    browser.find("h1", "No such message")

    browser.open(relay.api_port, "zones")
    assert "105" in browser.find("tr", MARKUP).text
    browser.click("[aria-label='Pause zone spare']")
    confirm(browser, "Pause")
    browser.find(".badge", "paused")
    assert [pause["name"] for pause in api.get("/pauses").ok()["pauses"]] == ["spare"]
    browser.click("[aria-label='Resume zone spare']")
    confirm(browser, "Resume")
    browser.find(".placeholder", "Nothing is paused")
    api.put("/pauses/user/shop").ok()
    browser.find("button", "Pause a sender")
    browser.click("[aria-label='Resume user shop']")
    confirm(browser, "Resume")
    browser.find(".placeholder", "Nothing is paused")

    api.post("/suppressionlist", {"address": f'"{MARKUP}"@d.test'}).ok()
    browser.click("nav a", "Suppressions")
    browser.find("td", "onerror")
    browser.click("button", "Add an entry")
    browser.press("gone.test", Keys.ENTER)
    browser.find("h2", "gone.test")
    browser.find("#find").clear()
    browser.find("#find").send_keys("Ann@Gone.test", Keys.ENTER)
    browser.find(".footer", "1 shown")
    browser.click("[aria-label='Remove gone.test']")
    confirm(browser, "Remove")
    browser.find(".placeholder", "No entry covers it")
    assert len(api.get("/suppressionlist").ok()["suppressed"]) == 1

    browser.emulate(PHONE, "dark")
    for view, title in (VIEWS | {f"message/{hostile}": "gnp.exe"}).items():
        browser.open(relay.api_port, view)
        browser.find("h1", title)
        wait_for(lambda: "Loading…" not in browser.texts(".placeholder"), f"{title} to load")
        assert browser.texts("#injected, main img, .problem") == []
        assert browser.run("return document.documentElement.scrollWidth") <= PHONE[0], view
        assert browser.run("return [...document.querySelectorAll('td')].every("
                           "(cell) => getComputedStyle(cell).paddingLeft === '0px')"), view

    browser.emulate(DESKTOP)
    browser.open(relay.api_port)
    browser.find(".tile", "Backlog\n106")
    browser.find(".key", "held 105")
    assert len(browser.texts(".chart polyline")) == 7


@in_a_browser
def test_mail_is_released_retried_and_bounced(relay, sink, browser, store):
    def act(verb, done):
        browser.click("main button:enabled", verb)
        if verb == "Bounce":
            browser.find("dialog input").send_keys("The shop is closed")
        confirm(browser, f"{verb} 1 recipient")
        browser.find("dialog", f"Done: 1 recipient {done}")
        confirm(browser, "Close")
        browser.wait_until_gone("dialog")

    sink.on("RCPT", "451 4.3.0 Later", match="@slow.test")
    api = relay.start({"queue": {"deferTimes": ["1h"]}}).api
    wanted = relay.send(to="ann@slow.test")
    unwanted = relay.send(sender="news@shop.test", to="bob@slow.test")
    relay.wait_for(lambda: len(rows(api, "state=deferred")) == 2, "deferrals")
    api.post("/queue/actions/hold", {"all": True}).ok()
    sink.behave()

    browser.open(relay.api_port, "queue?recipient=ann@slow.test")
    act("Release", "released")
    assert {row["id"]: row["state"] for row in rows(api)} == {wanted: "deferred", unwanted: "held"}
    act("Retry", "retried")
    relay.wait_for_event("ACCEPTED", id=wanted)

    browser.open(relay.api_port, f"message/{unwanted}")
    browser.find(".why", "An operator holds it")
    act("Bounce", "bounced")
    assert b"The shop is closed" in sink.wait_for_message("news@shop.test").data
    relay.wait_for(lambda: rows(api) == [], "an empty queue")


@in_a_browser
def test_the_backlogs_tile_and_legend_agree(relay, browser, store):
    relay.start().api.put("/pauses/zone/default").ok()
    browser.open(relay.api_port)
    browser.find(".key", "queued 0")
    for count in 1, 2:
        relay.send()
        browser.find(".tile", f"Backlog\n{count}")
        assert f"queued {count}" in browser.texts(".key")


@in_a_browser
@pytest.mark.store("mongodb")
def test_it_honours_tokens_and_outlasts_the_relay(relay, sink, store, browser):
    def sign_in(token):
        browser.find("[name=token]").send_keys(token, Keys.ENTER)

    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({"api": {"tokens": [TOKENS["all"]], "readTokens": [TOKENS["read"]],
                         "sendTokens": [TOKENS["send"]]}, "history": {"enabled": False}})
    api = Api(relay.api_port, TOKENS["all"])
    queue_id = relay.send()
    relay.wait_for(lambda: rows(api, "state=deferred"), "the deferral")

    browser.open(relay.api_port, f"message/{queue_id}")
    sign_in("wrong-token-0123456789")
    browser.find(".problem", "The token is not known")
    sign_in(TOKENS["send"])
    browser.find(".problem", "may only send")
    sign_in(TOKENS["read"])
    browser.find("header", "read-only")
    browser.find(".timeline", "451 4.3.0 Later")
    assert "Delete" in browser.texts("main button") and browser.texts("main button:enabled") == []

    browser.click("button", "Sign out")
    assert browser.run("return [sessionStorage.length, localStorage.length, document.cookie]") == [
        0, 0, ""]
    sign_in(TOKENS["all"])
    browser.click("button:enabled", "Delete")
    confirm(browser, "Delete 1 recipient")
    confirm(browser, "Close")
    browser.find("h1", "No such message")
    store.wait_until_empty()

    browser.click("nav a", "Nodes")
    assert "live" in browser.find("tr", "this one").text
    relay.stop()
    browser.find("#alarm", "The relay does not answer")
    relay.start()
    browser.find("#alarm:empty")
    relay.reload({"api": {"tokens": ["another-token-0123456789"]}})
    browser.find(".problem", "no longer valid")
    assert browser.texts("table") == []
