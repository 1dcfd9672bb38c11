"""Tenants in the web console: managing them, a pause, and a tenant's own token."""

import contextlib

import pytest
from selenium.webdriver.common.keys import Keys

from access_support import add_tenant, logged_in, send_as
from harness import wait_for
from harness.api import Api
from harness.browser import PHONE, PROGRAMS, Browser
from intake_support import feeder

MARKUP = "<b id=injected>"
LOGINS = feeder(authentication=True, authOptional=True)

pytestmark = pytest.mark.needs(*PROGRAMS)


@pytest.fixture
def browser():
    with contextlib.closing(Browser()) as browser:
        yield browser
        assert browser.complaints() == []


def confirm(browser, text):
    browser.click("dialog button:enabled", text)


def take_secret(browser):
    secret = browser.find("dialog .copyable span").text
    confirm(browser, "Done")
    browser.wait_until_gone("dialog")
    assert secret not in browser.driver.page_source
    return secret


def fits_a_phone(browser):
    wait_for(lambda: "Loading…" not in browser.texts(".placeholder"), "the page to load")
    assert browser.texts("#injected, .problem") == []
    assert browser.run("return document.documentElement.scrollWidth") <= PHONE[0]


def test_an_operator_manages_a_tenant(relay, dns, browser):
    api = relay.start(LOGINS).api
    for n in range(101):
        api.put(f"/tenants/shop{n:03}").ok()
    browser.open(relay.api_port, "tenants")
    browser.click("a", "Next page")
    browser.find(".footer", "1 shown")
    browser.find("#containing").send_keys("OP09", Keys.ENTER)
    browser.find(".footer", "10 shown")

    browser.click("button", "Add a tenant")
    browser.press("shop000", Keys.TAB, "500", Keys.ENTER)
    browser.find("dialog .problem", "already")
    browser.find("[name=name]").clear()
    browser.find("[name=name]").send_keys("Acme", Keys.ENTER)
    browser.find("h1", "acme")
    browser.click("button", "Change")
    api.put("/tenants/acme", {"quota": {"day": 9000}}).ok()
    browser.find("[name=maxSize]").send_keys("10MB", Keys.ENTER)
    browser.find(".facts", "Largest message")
    assert api.get("/tenants/acme").ok()["quota"] == {"hour": 500, "day": 9000}
    assert api.get("/tenants/shop000").ok()["quota"]["hour"] is None

    # A domain is verified with the record that the page shows, and its key is rotated.
    browser.click("button", "Add a domain")
    browser.press("Acme.Test", Keys.ENTER)
    browser.click("button", "Check DNS now")
    browser.find(".problem", "there is no such TXT record")
    name, value = browser.texts(".copyable span")
    dns.add(name, "TXT", value)
    browser.click("button", "Check DNS now")
    browser.find(".prose", "verified by DNS")
    browser.click("button", "Rotate the key")
    confirm(browser, "Rotate")
    browser.find(".badge", "pending")
    assert len(browser.texts(".copyable")) == 4
    browser.click("td button", "Delete")
    confirm(browser, "Delete")
    wait_for(lambda: len(browser.texts(".copyable")) == 2, "the pending key to go")

    browser.click(".tabs a", "Logins")
    login = "ann/lee?<b>#1"
    browser.click("button", "Add a login")
    browser.press(login, Keys.ENTER)
    logged_in(relay, login, take_secret(browser)).close()
    browser.click("td button", "Change password")
    browser.press(" two words ", Keys.ENTER)
    browser.wait_until_gone("dialog")
    logged_in(relay, login, " two words ").close()

    browser.click(".tabs a", "Tokens")
    browser.click("button", "Add a token")
    browser.press(MARKUP, Keys.ENTER)
    own = Api(relay.api_port, take_secret(browser))
    assert own.get("/access").ok()["tenant"] == "acme"
    browser.click("td button", "Revoke")
    confirm(browser, "Revoke")
    browser.find(".placeholder", "no tokens")
    assert own.get("/access").status == 401

    browser.click(".tabs a", "Local accounts")
    browser.click("button", "Add an account")
    browser.press("4242", Keys.ENTER)
    browser.find("td", "4242")

    api.put("/tenants/acme/webhooks/w", {"url": "https://acme.test/", "events": ["HELD"]}).ok()
    browser.click(".tabs a", "Webhooks")
    browser.find("td", "https://acme.test/")

    # A browser would send a request about this name to another route.
    browser.open(relay.api_port, "tenant/..")
    browser.find(".problem", "cannot use")

    browser.emulate(PHONE)
    for tab in "figures", "domains", "domains&domain=acme.test", "logins", "accounts", "webhooks":
        browser.open(relay.api_port, f"tenant/acme?tab={tab}")
        browser.find("h2")
        fits_a_phone(browser)
    browser.click(".heading button", "Delete")
    confirm(browser, "Delete the tenant")
    browser.find("h1", "Tenants")
    assert api.get("/tenants/acme").status == 404


def test_a_paused_tenant_as_the_operator_and_the_tenant_see_it(relay, sink, browser):
    sink.on("RCPT", "550 5.1.1 No such user", match="dead")
    sink.on("RCPT", "451 4.3.0 Later", match="slow")
    api = relay.start(LOGINS).api
    acme, other = add_tenant(relay, "acme"), add_tenant(relay, "other")
    send_as(other, "other", to="slow@other.test")
    send_as(acme, "acme", to="slow@a.test", subject=MARKUP)
    relay.wait_for_events("DEFERRED", 2)
    send_as(acme, "acme", to=[f"dead{n}@a.test" for n in range(150)])
    relay.wait_for_event("PAUSED")

    browser.open(relay.api_port)
    notice = browser.find(".notice", "The tenant acme was paused for its bounces")
    assert api.get("/pauses").ok()["pauses"][0]["reason"] in notice.text
    browser.click("nav a", "Senders")
    browser.click("a", "Bounces")
    browser.find("tbody tr:first-child", "acme tenant paused")
    browser.click("td a", "acme")
    browser.find("td[data-title=Received]", "151")
    browser.open(relay.api_port, "history?tenant=other")
    browser.find("td", "slow@other.test")
    assert "a.test" not in browser.texts("tbody")[0]

    def sign_in(token):
        browser.run("sessionStorage.clear();"
                    "if (arguments[0]) sessionStorage['godwit.token'] = arguments[0]", token)
        browser.driver.refresh()

    browser.open(relay.api_port, "queue")
    sign_in(acme.token)
    browser.find("#alarm", "Your sending is paused")
    browser.find("td", "slow@a.test")
    assert browser.texts(".group button") == []

    sign_in(None)
    browser.click("nav a", "Overview")
    browser.click(".notice a", "Look at its mail")
    browser.find("td", MARKUP)
    browser.click(".notice button", "Delete all its mail")
    confirm(browser, "Delete ")
    confirm(browser, "Close")
    browser.find(".placeholder", "No waiting mail matches")
    assert len(other.get("/queue/messages").ok()["rows"]) == 1
    browser.click(".notice button", "Resume")
    confirm(browser, "Resume")
    browser.wait_until_gone(".notice")
    assert api.get("/pauses").ok()["pauses"] == []

    # With the tenant's token, every link and button that is offered works.
    waiting = send_as(acme, "acme", to="slow@b.test")
    relay.wait_for_event("DEFERRED", id=waiting)
    browser.failures()
    sign_in(acme.token)
    browser.find("header", "acme")
    browser.emulate(PHONE)
    sections = browser.texts("#sections a")
    assert sections[:3] == ["Overview", "Queue", "History"] and "Tenants" not in sections
    for section in reversed(sections):
        browser.click("#sections a", section)
        fits_a_phone(browser)
    assert browser.texts(".tabs a") == ["Figures", "Domains", "Webhooks"]
    assert browser.texts("main button") == []
    browser.click(".tabs a", "Domains")
    browser.click("td a", "acme.test")
    browser.find(".copyable", "._domainkey.acme.test")
    assert set(browser.texts("main button")) == {"Copy"}
    browser.click(".tabs a", "Webhooks")
    browser.click("button", "Add a webhook")
    browser.press("shop", Keys.TAB, "https://acme.test/events", Keys.TAB, "held", Keys.ENTER)
    assert len(take_secret(browser)) == 32
    assert acme.get("/tenants/acme/webhooks").ok()["webhooks"][0]["events"] == ["HELD"]
    browser.open(relay.api_port, f"message/{waiting}")
    browser.find(".timeline", "451 4.3.0 Later")
    assert browser.texts("main .group button") == ["Retry", "Bounce", "Delete"]
    browser.open(relay.api_port, "zones")
    browser.find("h1", "No such page")
    browser.open(relay.api_port, "queue")
    browser.click("button", "Delete")
    confirm(browser, "Delete 1 recipient")
    browser.find("dialog", "Done: 1 recipient deleted")
    assert browser.failures() == []


def test_a_tenant_sees_its_tags_reports_and_suppressions(relay, sink, browser):
    def report(to, kind, fields):
        with relay.connect(relay.reports_port) as client:
            client.ehlo()
            client.envelope("", sink.wait_for_message(to).sender)
            client.data((f"From: daemon@far.test\nContent-Type: multipart/report; boundary=b; "
                         f"report-type={kind}\n\n--b\nContent-Type: message/{kind}\n\n"
                         f"{fields}\n--b--\n").replace("\n", "\r\n").encode(), 250)

    relay.start({"returnDomain": "bounces.relay.test"})
    acme = add_tenant(relay, "acme")
    queue_id = send_as(acme, "acme", to="gone@a.test,angry@a.test", tags=["spring"])
    send_as(acme, "acme", to="untagged@a.test")
    report("gone@a.test", "delivery-status", "Reporting-MTA: dns; far.test\n\n"
           "Final-Recipient: rfc822; gone@a.test\nAction: failed\nStatus: 5.1.1\n")
    report("angry@a.test", "feedback-report", "Feedback-Type: abuse\nVersion: 1\n")
    relay.wait_for_events("SUPPRESSED", 2)

    browser.open(relay.api_port, "suppressions?tenant=acme")
    browser.find("h2", "the tenant acme")
    assert "all mail" in browser.find("tr", "The address does not exist").text

    browser.run("sessionStorage['godwit.token'] = arguments[0]", acme.token)
    browser.driver.refresh()
    browser.click("[aria-label='Remove angry@a.test']")
    confirm(browser, "Remove")
    browser.find(".footer", "1 shown")
    browser.click("button", "Add an address")
    browser.press("Jo <jo@a.test>", Keys.TAB, "news", Keys.ENTER)
    browser.find("tr", "the list news")
    assert [entry["address"] for entry in acme.get("/suppressions").ok()["suppressions"]] == [
        "gone@a.test", "jo@a.test"]

    browser.open(relay.api_port, f"message/{queue_id}")
    browser.find(".footer", "2 recipients: 1 bounced, 1 delivered")
    browser.find(".timeline li", "bounced later gone@a.test")
    browser.click(".tags a", "spring")
    assert "angry@a.test" in browser.find("tr", "complained").text
    assert "untagged" not in browser.texts("tbody")[0]
    browser.find("#finder input").send_keys("gone@a.test", Keys.ENTER)
    browser.find("h2", "History of mail to")
    assert browser.failures() == []
