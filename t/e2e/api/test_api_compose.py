"""POST /send: what Nodemailer's fields become, read back by Python's own MIME parser."""

import base64
import email.utils
import random
from api_support import BASE, deliver


def shape(part):
    kind = part.get_content_type()
    return (kind, [shape(each) for each in part.iter_parts()]) if "multipart" in kind else kind


def leaves(message):
    return [part for part in message.parsed.walk() if not part.is_multipart()]


def test_addresses_and_header_fields(relay, sink):
    relay.start()
    reply = relay.api.post("/send", {
        "from": {"name": 'Äli "A", B', "address": "ali@ORIGIN.test"},
        "to": ["Doe, Jo <jo@bücher.test>; two@example.test", {"address": "two@example.test"}],
        "cc": "Team: c1@example.test, c2@example.test;", "bcc": "hidden@example.test",
        "replyTo": "r@origin.test", "subject": "Привет " * 20, "messageId": "m1@origin.test",
        "references": ["<r1@x.test> r2@x.test", "r3@x.test"], "date": "2026-12-25T01:02:03.000Z",
        "headers": {"x-many": ["1", 2], "Subject": "loses", "Bcc": "loses@example.test",
                    "X-As-Is": {"prepared": True, "value": "a\r\n\tb"},
                    "List-Unsubscribe": f"<https://origin.test/{'u' * 200}>"}}).ok()
    assert reply["from"] == "ali@origin.test"
    assert reply["to"] == ["jo@xn--bcher-kva.test", "two@example.test", "c1@example.test",
                           "c2@example.test", "hidden@example.test"]
    message = sink.wait_for_message()
    parsed = message.parsed
    assert message.data.isascii() and b"hidden" not in message.data.split(b"\r\nFrom:")[1]
    assert parsed["From"].addresses[0].display_name == 'Äli "A", B'
    assert parsed["To"].addresses[0].display_name == "Doe, Jo"
    assert parsed["Cc"].groups[0].display_name == "Team"
    assert parsed.get_all("Subject") == [("Привет " * 20).strip()]
    assert parsed["Message-ID"] == "<m1@origin.test>"
    assert parsed["References"] == "<r1@x.test> <r2@x.test> <r3@x.test>"
    assert email.utils.parsedate_to_datetime(parsed["Date"]).isoformat() == \
        "2026-12-25T01:02:03+00:00"
    assert parsed.get_all("X-Many") == ["1", "2"] and parsed["Bcc"] is None
    assert b"X-As-Is: a\r\n b\r\n" in message.header
    assert f"<https://origin.test/{'u' * 200}>\r\n".encode() in message.header


def test_parts_nest_without_needless_levels(relay, sink):
    relay.start()
    assert shape(deliver(relay, sink).parsed) == "text/plain"
    assert shape(deliver(relay, sink, text="a", html="b").parsed) == (
        "multipart/alternative", ["text/plain", "text/html"])
    message = deliver(
        relay, sink, text="a", html={"content": "PGI+", "encoding": "base64"}, amp="c",
        icalEvent={"content": "BEGIN:VCALENDAR", "method": "request"},
        alternatives=[{"raw": "Content-Type: text/markdown\n\n*a*"}],
        attachments=[{"cid": "logo", "path": "data:image/png;base64,AAEC"},
                     {"filename": "счёт " * 20 + ".pdf", "content": "00ff", "encoding": "hex",
                      "headers": {"X-Own": "1"}}])
    assert shape(message.parsed) == ("multipart/mixed", [
        ("multipart/alternative", [
            "text/plain", "text/x-amp-html", ("multipart/related", ["text/html", "image/png"]),
            "text/calendar", "text/markdown"]),
        "application/pdf", "application/ics"])
    _, _, html, logo, event, _, invoice, invitation = leaves(message)
    assert html.get_content() == "<b>" and event.get_param("method") == "REQUEST"
    assert (logo["Content-ID"], logo.get_content_disposition()) == ("<logo>", "inline")
    assert logo.get_content() == b"\0\1\2" and invitation.get_filename() == "invite.ics"
    assert invoice.get_filename() == "счёт " * 20 + ".pdf"
    assert invoice.get_content() == b"\0\xff" and invoice["X-Own"] == "1"


def test_any_text_and_bytes_arrive_unchanged(relay, sink):
    relay.start()
    chance = random.Random(7)
    pieces = ["a", "word " * 30, "x" * 1200, "é", "日本語" * 40, "\n", " \n", ".\n", "\t=--"]
    for _ in range(40):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 12)))
        content = chance.randbytes(chance.randint(0, 300))
        encoding = chance.choice([None, "base64", "quoted-printable"])
        message = deliver(
            relay, sink, text=text, textEncoding=encoding,
            attachments=[{"content": base64.b64encode(content).decode(), "encoding": "base64"}])
        first, second = leaves(message)
        assert first.get_content().replace("\r\n", "\n") == text
        assert second.get_content() == content
        assert message.data.isascii() and max(map(len, message.body.split(b"\r\n"))) <= 78


def test_no_text_can_add_a_field_or_a_part(relay, sink):
    relay.start()
    evil = "x\r\nInjected: 1\nInjected: 2\rInjected: 3\r\n\r\nbody"
    message = deliver(
        relay, sink, subject=evil, messageId=evil, inReplyTo=evil, date=evil, text="a",
        to={"name": evil, "address": "b@example.test"},
        headers={"X-A": evil, "X-B": {"prepared": True, "value": evil}},
        icalEvent={"content": "a", "method": evil},
        attachments=[{"content": "a", "filename": evil, "cid": evil, "contentDisposition": evil,
                      "contentType": "a/b; c=" + evil, "headers": {"X-C": evil}},
                     {"content": "a", "contentType": "a/b; c*=utf-8''x%0D%0AInjected%3A%204",
                      "contentDisposition": 'inline; c="=?utf-8?q?x=0A=0Abody?="'}])
    assert not any(line.startswith((b"Inj", b"body")) for line in message.data.splitlines())
    assert len(leaves(message)) == 5


def test_a_long_list_is_read_whole(relay):
    relay.start({"zones": {"default": {"disabled": True}}})
    forms = ['"Doe, J@" <{}>', "Doe, Jo <{}>", "{} (a, (b@,) c)", "{}", "Team: {}, {};"]
    addresses = [f"u{number}@example.test" for number in range(2000)]
    text = ", ".join(forms[i % 5].format(each, each) for i, each in enumerate(addresses))
    assert relay.api.post("/send", BASE | {"to": text + ", "}).ok()["to"] == addresses


def test_a_whole_message_and_an_envelope_of_its_own(relay, sink, store):
    relay.start({"zones": {"other": {"host": sink.host, "port": sink.port}}})
    raw = "To: unread@example.test\nSubject: Raw\n\n.body\n"
    message = deliver(relay, sink, raw=raw, envelope={
        "from": "bounces@origin.test", "to": "c@example.test", "sendingZone": "other",
        "mx": "192.0.2.1", "http": True, "targetUrl": "http://192.0.2.1/"})
    assert (message.sender, message.recipients) == ("bounces@origin.test", ["c@example.test"])
    assert message.parsed["Subject"] == "Raw" and message.body == b".body\r\n"
    relay.wait_for_event("ACCEPTED", zone="other")


def test_what_cannot_be_composed_is_refused_with_its_cause(relay, sink, store):
    relay.start()
    for fields, cause in [
        ({"to": "b@example.test, two words, c@example.test"}, "Invalid address list"),
        ({"to": {"address": "b@example.test>\r\nRCPT TO:<c@example.test"}}, "Invalid address"),
        ({"cc": "nobody"}, '"nobody" in cc'),
        ({"to": "a," * 100_000}, "too long to parse"),
        ({"to": ["a" * 9000 + " <b@example.test>"] * 100}, "too long to parse"),
        ({"html": {"contentType": "a/b; c=" + "=?a?q?" * 40_000}}, "too long to parse"),
        ({"headers": {"X-A": {"prepared": True, "value": "a\n" * 200_000}}}, "longer than"),
        ({"headers": {"X-A": ["é" * 100_000] * 30}}, "in all"),
        ({"attachments": [{"filename": "a" * 20_000}]}, "filename is too long"),
        ({"subject": ["a"]}, "Subject must be text"),
        ({"headers": {"A: b\r\nC": "d"}}, "Invalid header name"),
        ({"attachments": [{"path": "/etc/passwd"}]}, "File access rejected for /etc/passwd"),
        ({"html": {"href": "http://127.0.0.1:1/"}}, "Url access rejected"),
        ({"attachments": [{"content": "no*base64", "encoding": "base64"}]}, "not valid base64"),
        ({"attachments": [{"content": "a", "encoding": "rot13"}]}, "Unknown encoding"),
        ({"attachments": [{"content": "a"}] * 1001}, "More than 1000 attachments"),
        ({"baseBoundary": "b", "text": "----_NmP-b-Part_1", "html": "a"}, "holds the boundary"),
        ({"baseBoundary": "a\r\nb"}, "valid boundary"),
        ({"envelope": {"deferDelivery": "soon"}}, "deferDelivery"),
    ]:
        reply = relay.api.post("/send", BASE | fields)
        assert reply.status == 500 and cause in reply.json["error"], (fields, reply.body)
    assert not sink.messages and not store.deliveries()
