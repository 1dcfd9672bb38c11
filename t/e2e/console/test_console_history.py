"""Subjects in any charset, and last week's mail, in the web console."""

import base64
import time
from datetime import datetime, timedelta, timezone

import pytest
from selenium.webdriver.common.keys import Keys

from harness import history, make_message
from harness.browser import PROGRAMS
from harness.store_tools import godwitctl

pytestmark = pytest.mark.needs(*PROGRAMS)

# The label, what Windows really writes under it, and a text that the standard cannot hold.
SUBJECTS = [("ks_c_5601-1987", "cp949", "똠방각하 주문"), ("iso-8859-8-i", "iso-8859-8", "שלום"),
            ("gb2312", "gbk", "朱镕基的订单"), ("shift_jis", "cp932", "①髙橋様のご注文"),
            ("latin1", "cp1252", "“Œuvre” – 5 €"), ("utf-8", "utf-8", "Ваш СЧЁТ " + "€" * 90)]


def word(label, codec, text):
    return f"=?{label}?B?{base64.b64encode(text.encode(codec)).decode()}?="


def search(browser, relay, text):
    browser.open(relay.api_port, "nowhere")
    browser.find("h1", "No such page")
    browser.find("#finder input").send_keys(text, Keys.ENTER)


def test_subjects_and_names_are_readable_and_found_in_any_case(relay, browser, store):
    relay.start().api.put("/pauses/zone/default").ok()
    ids = [relay.send(make_message(subject=word(*each))) for each in SUBJECTS]
    listed, told = (godwitctl(relay, command).stdout for command in ("list", "history"))
    for view in "queue", "history":
        browser.open(relay.api_port, view)
        for _, _, text in SUBJECTS:
            browser.find("td", text[:12])
            assert text[:12] in listed and text[:12] in told
    browser.open(relay.api_port, f"message/{ids[0]}")
    browser.find("h1", SUBJECTS[0][2])
    assert relay.api.get(f"/history/{ids[-1]}").ok()["events"][0]["subject"] == (
        "Ваш СЧЁТ " + "€" * 80)

    search(browser, relay, "ваш счёт")
    browser.find("tr", ids[-1])
    browser.find("td a", "Ваш СЧЁТ")

    name = word(*SUBJECTS[3])
    parts = [f'Content-Type: application/pdf; name="{name}\r\n {word("utf-8", "utf-8", ".pdf")}"',
             "Content-Type: image/png; name*0*=latin1''%80; name*1=\"%41.png\""]
    queue_id = relay.send((f"From: {name} <a@origin.test>\r\n"
                           "Content-Type: multipart/mixed; boundary=b\r\n"
                           + "".join(f"\r\n--b\r\n{part}\r\n\r\n" for part in parts)).encode())
    [event] = relay.api.get("/history?headerFrom=%E9%AB%99%E6%A9%8B").ok()["events"]
    assert (event["id"], event["headerFrom"]) == (queue_id, "①髙橋様のご注文 <a@origin.test>")
    browser.open(relay.api_port, f"message/{queue_id}")
    browser.click("details:not([hidden]) > summary", "Text")
    browser.find(".part", "application/pdf · ①髙橋様のご注文.pdf")
    browser.find(".part", "image/png · €%41.png")


def test_last_weeks_mail_is_found_by_the_browsers_day_and_its_from(relay, browser):
    zone = timezone(timedelta(hours=5, minutes=30))
    day = datetime.fromtimestamp(time.time() - 7 * 86400, zone).date()
    midnight_ms = int(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp() * 1000)
    relay.start()
    history.fill(relay.store, [history.record(midnight_ms + after_ms, [number]) for number, after_ms
                               in {0: -1, 1: 0, 200: 5, 2: 86_399_999, 3: 86_400_000}.items()])
    browser.driver.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Kolkata"})
    browser.open(relay.api_port, "history")
    browser.find("#since").send_keys(str(day))
    browser.find("#until").send_keys(str(day))
    browser.find("#headerFrom").send_keys("news@shop00000.test", Keys.ENTER)
    browser.find(".footer", "2 shown")
    assert browser.texts("td a.code") == [history.facts(number)["id"] for number in (2, 1)]
    assert browser.find("#until").get_attribute("value") == str(day)

    for text in "The Shop <news@shop00001.test>", "From: news@shop00001.test":
        search(browser, relay, text)
        browser.find("tr", history.facts(200)["id"])
        assert len(browser.texts("td a.code")) == 1
