"""POST /send: header fields from what applications really put in them."""

import base64
import random
import re
from email.header import decode_header, make_header

from api_support import BASE, deliver


def raw_field(message, name):
    """The value of the only field of that name, unfolded."""
    value, = re.findall(rf"^{name}:(.*)", re.sub(r"\r\n(?= )", "", message.header.decode()),
                        re.I | re.M)
    return value.strip("\r").removeprefix(" ")


def decoded(value):
    return str(make_header(decode_header(value)))


def test_list_fields_hold_plain_urls(relay, sink):
    relay.start()
    message = deliver(relay, sink, priority="high", list={
        "help": "admin@origin.test?subject=help",
        "Unsubscribe": [{"url": "https://origin.test/ü?a=1,2 3", "comment": "Abmelden (ä)"},
                        ["mailto:stop@origin.test", "origin.test/stop"]],
        "unsubscribe-post": "List-Unsubscribe=One-Click", "post": "NO",
        "id": {"url": "news.origin.test", "comment": "News, daily"}},
        headers={"List-Help": "<https://loses.test>"})
    assert raw_field(message, "List-Help") == "<mailto:admin@origin.test?subject=help>"
    comment = base64.b64encode("Abmelden (ä)".encode()).decode()
    assert raw_field(message, "List-Unsubscribe") == (
        f"<https://origin.test/%C3%BC?a=1,2%203> (=?UTF-8?B?{comment}?=), "
        "<mailto:stop@origin.test>, <http://origin.test/stop>")
    assert raw_field(message, "List-Unsubscribe-Post") == "List-Unsubscribe=One-Click"
    assert raw_field(message, "List-Post") == "NO"
    assert raw_field(message, "List-ID") == '"News, daily" <news.origin.test>'
    assert raw_field(message, "X-Priority") == "1 (Highest)"

    for given, written in [
            ("<https://o.test/jörg>,<mailto:a@o.test> (Stop)",
             "<https://o.test/j%C3%B6rg>, <mailto:a@o.test> (Stop)"),
            ("https://o.test/é, mailto:a@o.test", "<https://o.test/%C3%A9>, <mailto:a@o.test>")]:
        message = deliver(relay, sink, headers={"list-unsubscribe": given,
                                                "List-Id": '"Café" <c.o.test>'})
        assert raw_field(message, "List-Unsubscribe") == written
        assert decoded(raw_field(message, "List-Id")) == "Café <c.o.test>"


def test_every_message_has_a_from(relay, sink):
    relay.start()
    for fields in ({"sender": "s@origin.test"}, {"envelope": {"from": "s@origin.test"}}):
        message = deliver(relay, sink, **{"from": "", "replyTo": "r@else.test"}, **fields)
        assert (message.sender, raw_field(message, "From")) == ("s@origin.test",) * 2
    message = deliver(relay, sink, **{"from": None}, raw="From: S <s@origin.test>\n\nHello.")
    assert message.sender == "s@origin.test"
    for fields in ({}, {"replyTo": "r@else.test"}, {"from": "Nobody:;"}):
        reply = relay.api.post("/send", {"to": "b@example.test"} | fields)
        assert reply.status == 500 and "no sender" in reply.json["error"]


def test_words_and_lines_keep_within_their_limits(relay, sink):
    relay.start()
    chance = random.Random(3)
    pieces = ["a", " ", "word ", "é", "日本語" * 9, "😀" * 20, "x" * 1100, " " * 1000, "Привет "]
    url = "https://origin.test/" + "u" * 3000
    for _ in range(25):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 8))).strip() or "a"
        message = deliver(
            relay, sink, subject=text, to={"name": text, "address": "b@example.test"},
            list={"unsubscribe": url}, attachments=[{"filename": text[:1500], "content": "a"}],
            headers={"X-A-Rather-Long-Name-For-A-Field": text,
                     "X-Ids": {"prepared": True, "value": "12345," * 400}})
        lines = message.data.split(b"\r\n")
        assert message.data.isascii() and max(map(len, lines)) <= 998
        for word in re.findall(rb"=\?[^? ]+\?[BbQq]\?[^? ]*\?=", message.data):
            assert len(word) <= 75 and decoded(word.decode())
        for name in ("Subject", "X-A-Rather-Long-Name-For-A-Field"):
            assert message.parsed[name].strip() == text
        assert decoded(raw_field(message, "To")) == f"{text} <b@example.test>"
        assert raw_field(message, "List-Unsubscribe").replace(" ", "") == f"<{url}>"
        assert raw_field(message, "X-Ids").replace(" ", "") == "12345," * 400
    long = "x" * 1000
    for fields in ({"messageId": long}, {"headers": {"X-A": {"prepared": True, "value": long}}},
                   {"attachments": [{"content": "a", "contentType": f"a/{long}"}]}):
        reply = relay.api.post("/send", BASE | fields)
        assert reply.status == 500 and "998 bytes" in reply.json["error"]


def test_display_names_need_no_quotes(relay, sink):
    relay.start()
    names = ["[Shop] Orders", "Jo Roe [Sales, EU]", "Shop: Orders", "Jo @ Shop", "J. Roe", "Jo :)",
             "Shop <3", "CORP\\jo", "Jörg [IT]", "jo@example.test"]
    for name in [*names, 'Jo "JJ', "Jo (Sales", "ann@else.test via Shop"]:
        author, = deliver(relay, sink, **{"from": f"{name} <jo@example.test>"}) \
            .parsed["From"].addresses
        assert (author.display_name, author.addr_spec) == (name, "jo@example.test")
    message = deliver(relay, sink, cc=", ".join(f"{name} <jo@example.test>" for name in names))
    assert [each.display_name for each in message.parsed["Cc"].addresses] == names
    for text in ("a@example.test Bo <b@example.test>", "A <a@example.test> B <b@example.test>",
                 'A "A <a@example.test>, B <b@example.test>', "[Shop] <nobody>"):
        reply = relay.api.post("/send", BASE | {"to": text})
        assert reply.status == 500 and "Invalid address" in reply.json["error"], text


def test_a_bad_reply_to_is_left_out_and_the_reply_says_so(relay, sink):
    relay.start()
    values = [{"name": "", "address": ""}, "jo at example.org", {"name": "Jo"}, "Jo <>", "jo@",
              {"name": "Jo", "address": "jo@example,org"}]
    for number, value in enumerate(values):
        text = "x" * 600_000 if number == 0 else "x"  # A large one is composed by another process.
        reply = relay.api.post("/send", BASE | {
            "to": f"{number}@example.test", "replyTo": value, "text": text}).ok()
        assert "replyTo" in reply["warning"], value
        assert sink.wait_for_message(f"{number}@example.test").parsed["Reply-To"] is None
        assert relay.api.post("/send", BASE | {"cc": value}).status == 500
    assert "warning" not in relay.api.post("/send", BASE | {"replyTo": "jo@example.org"}).ok()


def test_half_of_a_character_becomes_the_replacement_character(relay, sink):
    relay.start()
    message = deliver(relay, sink, subject="Sale \ud83d", text="\ude00 😀 \ud83d😀 \\ud83d")
    assert message.parsed["Subject"] == "Sale \ufffd"
    assert message.parsed.get_content().strip() == "\ufffd 😀 \ufffd😀 \\ud83d"
