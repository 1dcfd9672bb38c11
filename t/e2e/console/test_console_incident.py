"""What an operator must be able to trust in the web console when things go wrong."""

import signal
from email.message import EmailMessage
from email.policy import SMTP

import pytest
from selenium.webdriver.common.keys import Keys

from harness import make_message
from harness.browser import PROGRAMS

pytestmark = pytest.mark.needs(*PROGRAMS)


def confirm(browser, text):
    browser.click("dialog button:enabled", text)


def test_no_action_is_offered_while_the_filter_is_not_the_pages(relay, browser):
    relay.start().api.put("/pauses/zone/default").ok()
    relay.send(to=["ann@a.test", "bob@b.test"])
    browser.open(relay.api_port, "queue")
    for selector, typed, undone in (("#domain", "a", Keys.BACKSPACE),
                                    ("[name=state]", Keys.DOWN, Keys.UP)):
        browser.find(selector).send_keys(typed)
        assert browser.texts(".group button:enabled") == []
        browser.find(".tools", "Press Search")
        browser.press(undone)
        browser.find(".group button:enabled", "Delete")
    browser.find("#domain").send_keys("a.test", Keys.ENTER)
    browser.click(".group button:enabled", "Delete")
    browser.find("dialog", "1 recipient would be deleted")

    browser.open(relay.api_port, "queue?domian=a.test")
    browser.find(".problem", "domian")
    assert browser.texts(".group button") == []


def test_the_focus_stays_on_its_row_and_the_arrow_keys_walk_the_zones(relay, sink, browser):
    hop = {"host": sink.host, "port": sink.port}
    api = relay.start({"zones": {"default": hop, "one": hop, "two": hop}}).api
    api.put("/pauses/zone/default").ok()
    relay.send()
    browser.open(relay.api_port)
    browser.find("tbody tr:first-child", "default")
    browser.run("arguments[0].focus()", browser.find("tr [aria-label='Resume zone default']"))
    api.put("/pauses/zone/two").ok()
    api.post("/queue/actions/reroute", {"all": True, "toZone": "two"}).ok()
    browser.find("tbody tr:first-child", "two")
    browser.press(Keys.ENTER)
    browser.find("dialog h2", "Resume the zone default")
    browser.press(Keys.ESCAPE)

    browser.run("document.getElementById('zone').focus()")
    for key, zone in ((Keys.DOWN, "bounces"), (Keys.DOWN, "default"), (Keys.DOWN, "one"),
                      (Keys.DOWN, "two"), (Keys.UP, "one"), (Keys.UP, "default")):
        browser.press(key)
        browser.find("#zone option[selected]", zone)


def test_a_frozen_relay_is_marked_stale_before_any_request_has_failed(relay, browser):
    browser.open(relay.start().api_port, "zones")
    browser.find("td", "default")
    relay.signal(signal.SIGSTOP, group=True)
    try:
        browser.run("performance.clearResourceTimings()")
        browser.find("body.stale #alarm", "what you see is stale")
        assert browser.run("return performance.getEntriesByType('resource')"
                           ".filter((request) => request.responseStatus === 0).length") == 0
    finally:
        relay.signal(signal.SIGCONT, group=True)
    browser.find("body:not(.stale) #alarm:empty")


def test_each_figure_of_the_overview_says_what_it_covers(relay, browser):
    relay.start().send()
    relay.wait_for_event("ACCEPTED")
    for view, zones in ("", "all zones"), ("?zone=default", "zone default"):
        browser.open(relay.api_port, view)
        browser.find(".tile", f"/min\n{zones}")
        browser.find(".footer", "All zones together. Rates and failures are this node's")
        assert browser.texts(".tile .subtext")[::2] == (
            4 * [f"{zones}, this node"] + 2 * [f"{zones}, all nodes"])
        assert [text.split(": ")[1] for text in browser.texts(".pair .tools")] == [
            f"{zones}, this node", f"{zones}, all nodes"]
        assert ("bounces" in browser.texts("td.name")) == (view == "")


def test_a_message_with_many_recipients_comes_in_pages_with_a_total(relay, sink, browser):
    sink.on("RCPT", "451 4.3.0 Later", match="slow")
    relay.start({"queue": {"deferTimes": ["1h"]}})
    queue_id = relay.send(to=[f"{'slow' if n % 5 else 'quick'}{n}@a.test" for n in range(700)])
    relay.wait_for_events("DEFERRED", 560)
    relay.wait_for_events("ACCEPTED", 140)
    browser.open(relay.api_port, f"message/{queue_id}")
    browser.find(".footer", "1 to 50 of 700 recipients: 560 deferred, 140 delivered.")
    assert len(browser.texts("tbody tr")) == len(browser.texts(".timeline li")) == 50
    browser.open(relay.api_port, f"message/{queue_id}?page=13")
    browser.click("a", "Next page")
    browser.find(".footer", "651 to 700 of 700")
    assert "451 4.3.0 Later" in browser.find("tr", "slow699@a.test").text


def test_the_search_box_finds_waiting_and_finished_mail(relay, sink, browser, store):
    def search(text):
        browser.open(relay.api_port, "nowhere")
        browser.find("h1", "No such page")
        browser.find("#finder input").send_keys(text, Keys.ENTER)

    def message(name):
        return f"Message-ID: <{name}@shop.test>\r\n".encode() + make_message(subject=f"For {name}")

    sink.on("RCPT", "451 4.3.0 Later", match="jo@")
    relay.start()
    waiting = relay.send(message("one"), to="jo@example.net")
    finished = relay.send(message("two"), to="al@example.org")
    relay.wait_for_event("DEFERRED")
    relay.wait_for_event("ACCEPTED")
    for text in ("Jo <jo@example.net>", '"Lee, Jo" <JO@example.net>,', "mailto:jo@example.net",
                 "@example.net", "<one@shop.test>", "Message-ID: <one@shop.test>", "for one"):
        search(text)
        browser.find(f"a[href$='{waiting}']", "For one")
        browser.find(f"a[href$='{waiting}']", waiting)
        assert browser.texts(f"a[href$='{finished}']") == [], text
    for text in "Al <al@example.org>", "two@shop.test":
        search(text)
        browser.find("tr", "delivered")
        assert browser.texts(f"a[href$='{waiting}']") == [], text
    for text, subject in ((f"250 Ok: queued as {waiting}", "For one"),
                          (f"{finished.upper()}.001", "For two")):
        search(text)
        browser.find("h1", subject)
    search("<three@shop.test>")
    browser.find(".placeholder:not([hidden])", "Neither the queue nor")


def test_any_user_can_be_paused_and_an_unknown_one_gets_a_hint(relay, browser):
    def pause(name):
        browser.click("button", "Pause a user")
        browser.press(name, Keys.ENTER)
        browser.find("td", name)

    api = relay.start().api
    api.post("/send", {"from": "ann@shop.test", "to": "bob@example.test"},
             headers={"X-Authenticated-User": "ann lee"}).ok()
    relay.wait_for_event("ACCEPTED")
    browser.open(relay.api_port, "zones")
    pause("ann lee")
    pause("ann leee")
    browser.find("dialog", "No mail of the user ann leee was found")
    confirm(browser, "Undo the pause")
    browser.wait_until_gone("dialog")
    assert [pause["name"] for pause in api.get("/pauses").ok()["pauses"]] == ["ann lee"]


def test_a_providers_help_address_is_shown_whole(relay, sink, browser):
    reply = "451 4.7.0 See https://help.test/mail/?p=Limit&to=a@b.test or http://help.test/e#421"
    sink.on("RCPT", f"{reply} via https://me:hush@help.test/")
    queue_id = relay.start().send()
    relay.wait_for_event("DEFERRED")
    shown = f"{reply} via https://help.test/"
    for view in "zones", "queue", "history", f"message/{queue_id}":
        browser.open(relay.api_port, view)
        browser.find("h1", "Test" if "/" in view else view.title())
        browser.find("td", shown)
    browser.click("summary", "Conversation")
    browser.find(".conversation", reply)


def test_what_is_done_by_hand_names_the_address_and_who_did_it(relay, browser, store):
    api = relay.start().api
    api.put("/pauses/zone/default").ok()
    queue_id = relay.send(to="ann@a.test")
    browser.open(relay.api_port, f"message/{queue_id}")
    browser.click("button", "Bounce")
    browser.find("dialog", "Mail to ann@a.test")
    confirm(browser, "Bounce 1 recipient")
    confirm(browser, "Close")
    assert "attempt" not in browser.find(".timeline li", "bounced by the operator ann@a.test").text

    api.post("/suppressionlist", {"address": "before@b.test"}).ok()
    browser.open(relay.api_port, "suppressions")
    browser.click("button", "Add an entry")
    browser.press("Bob <bob@b.test>", Keys.ENTER)
    browser.find("h2", "bob@b.test")
    api.post("/suppressionlist", {"address": "after@b.test"}).ok()
    browser.click("td button", "Remove")
    confirm(browser, "Remove")
    browser.wait_until_gone("dialog")
    browser.open(relay.api_port, "history?recipient=bob@b.test")
    browser.find(".footer", "2 shown")
    assert browser.texts("td .badge") == ["unsuppressed", "suppressed"]
    assert browser.texts("td.name") == ["bob@b.test"] * 2


def test_a_queued_messages_text_is_shown_as_text(relay, browser):
    message = EmailMessage(SMTP)
    message["From"], message["Subject"] = "ann@shop.test", "Prize"
    message.set_content("Grüße <b id=injected>", charset="iso-8859-1", cte="quoted-printable")
    message.add_alternative("<style>p {}</style><p>Win &amp; <a href='http://bad.test/'>klick</a>"
                            "<img src=/x onerror=alert(1)>&#x2605;", subtype="html", cte="base64")
    message.add_attachment(b"MZ" * 200_000, "application", "octet-stream", filename="run.exe")
    relay.start().api.put("/pauses/zone/default").ok()
    browser.open(relay.api_port, f"message/{relay.send(message.as_bytes())}")
    browser.click("details:not([hidden]) > summary", "Text")
    browser.find(".header", "Only the first 200 kB")
    assert browser.texts(".part") == [
        "text/plain\nGrüße <b id=injected>", "text/html\nWin & [http://bad.test/] klick★",
        "application/octet-stream · run.exe"]
    assert browser.texts("#injected, main img, .part a") == []
