"""POST /send and /send-raw: the same requests give the same replies and the same mail."""

import base64
import re

from comparing import as_read, assert_alike

PNG = base64.b64encode(bytes(range(256)) * 3).decode()
CALENDAR = "BEGIN:VCALENDAR\r\nEND:VCALENDAR\r\n"
WHOLE = "From: raw@origin.test\r\nTo: header@example.test\r\nSubject: Raw\r\n\r\nAs it is.\r\n"
BASE = {"from": "ann@origin.test", "to": "bob@example.test", "subject": "Hello", "text": "Hi."}


def attached(**fields):
    return {"attachments": [fields]}


# Each is laid over BASE, where None removes a field.
FIELDS = {
    "plain": {},
    "no text": {"text": None},
    "no subject": {"subject": None},
    "no sender": {"from": None},
    "no recipient": {"to": None},
    "names": {"from": "Ann Lee <ann@origin.test>", "to": '"Bob, Jr." <bob@example.test>'},
    "objects": {"from": {"name": "Änn \"A\" Lee", "address": "ann@origin.test"},
                "to": [{"name": "Bob", "address": "bob@example.test"}, "cy@example.test"]},
    "lists": {"to": "a@example.test, B <b@example.test>; c@example.test",
              "cc": ["d@example.test, e@example.test", "a@example.test"], "bcc": "f@example.test"},
    "only bcc": {"to": None, "bcc": "f@example.test"},
    "group": {"to": "Team: a@example.test, B <b@example.test>;"},
    "comment": {"to": "bob@example.test (Bob)"},
    "bare name": {"to": "Bob Lee bob@example.test"},
    "case": {"from": "Ann@ORIGIN.test", "to": "Bob@EXAMPLE.test"},
    "idn": {"from": "ann@bücher.test", "to": "Jörg <j@münchen.test>"},
    "utf8 local": {"to": "jörg@example.test"},
    "unreadable address": {"to": "bob@example.test, nobody"},
    "sender": {"sender": "Desk <desk@origin.test>", "replyTo": "a@origin.test, b@origin.test"},
    "only sender": {"from": None, "sender": "desk@origin.test"},
    "unicode subject": {"subject": "Grüße aus Köln 🎉 " * 8},
    "long subject": {"subject": "word " * 60 + "end"},
    "broken subject": {"subject": "One\r\nX-Two: three"},
    "number subject": {"subject": 42},
    "thread": {"messageId": "one@origin.test", "inReplyTo": "<zero@origin.test>",
               "references": ["<a@origin.test>", "b@origin.test c@origin.test"]},
    "date": {"date": "Mon, 01 Feb 2021 10:00:00 +0200"},
    "iso date": {"date": "2021-02-01T10:00:00.000Z"},
    "headers": {"headers": {"x-one": "1", "X-Many": ["a", "b"], "X-Text": "Grüße", "X-Number": 7,
                            "X-Ready": {"prepared": True, "value": "=?utf-8?q?a?="},
                            "Subject": "Beaten", "List-Unsubscribe": "<mailto:u@origin.test>"}},
    "header list": {"headers": [{"key": "X-A", "value": "1"}, {"key": "X-A", "value": "2"}]},
    "header recipients": {"headers": {"Cc": "cy@example.test", "Reply-To": "r@origin.test"}},
    "zone header": {"headers": {"X-Sending-Zone": "bounces"}},
    "html": {"text": None, "html": "<p>Hi</p>"},
    "both": {"html": "<p>Grüße</p>", "text": "Grüße\nand a second line\n"},
    "all bodies": {"html": "<p>Hi</p>", "watchHtml": "<b>Hi</b>", "amp": "<html amp></html>"},
    "long line": {"text": "x" * 1500},
    "cyrillic": {"text": "Привет, мир. " * 20},
    "dots": {"text": ".\n..\nFrom here \n"},
    "encoded text": {"text": {"content": "SGku", "encoding": "base64"}},
    "text as base64": {"text": "Grüße", "textEncoding": "base64"},
    "text as qp": {"text": "Привет", "textEncoding": "quoted-printable"},
    "forced encoding": {"encoding": "base64"},
    "boundary": {"html": "<p>Hi</p>", "baseBoundary": "abc", "boundaryPrefix": "--x"},
    "event": {"icalEvent": CALENDAR},
    "request": {"html": "<p>Hi</p>",
                "icalEvent": {"content": CALENDAR, "method": "request", "filename": "m.ics"}},
    "alternative": {"alternatives": [{"contentType": "text/markdown", "content": "*Hi*"}]},
    "text file": attached(filename="a.txt", content="One\ntwo"),
    "binary file": attached(filename="a.png", content=PNG, encoding="base64"),
    "hex file": attached(filename="a.bin", content="00ff10", encoding="hex"),
    "nameless file": attached(content="abc"),
    "typed file": attached(content="abc", contentType="application/pdf"),
    "unicode file": attached(filename="Übersicht für das Jahr, " * 4 + ".pdf", content="abc"),
    "inline file": attached(filename="a.txt", content="abc", contentDisposition="inline"),
    "file headers": attached(filename="a.txt", content="abc", headers={"X-Part": "1"},
                             contentTransferEncoding="quoted-printable"),
    "empty file": attached(filename="a.txt", content=""),
    "data uri": attached(path=f"data:image/png;base64,{PNG}"),
    "mail file": attached(filename="a.eml", content=WHOLE),
    "raw part": attached(raw="Content-Type: text/plain\r\n\r\nA part."),
    "only a file": {"text": None, **attached(filename="a.pdf", content="abc")},
    "path": attached(path="/nonexistent/a.txt"),
    "href": attached(href="http://127.0.0.1:1/a.txt"),
    "bad base64": attached(filename="a.bin", content="a*b$", encoding="base64"),
    "types": {"attachments": [{"filename": f"a.{kind}", "content": "abc"} for kind in (
        "csv docx gif html ics jpg json mp3 mp4 pdf svg xlsx xml zip unheard").split()]},
    "cid": {"html": '<img src="cid:p">', "attachments": [
        {"filename": "p.png", "content": PNG, "encoding": "base64", "cid": "p"},
        {"filename": "a.pdf", "content": "abc"}]},
    "cid without html": attached(filename="p.png", content=PNG, encoding="base64", cid="p"),
    "envelope": {"envelope": {"from": "Back <back@origin.test>", "to": ["x@example.test"],
                              "cc": "y@example.test", "bcc": "z@example.test"}},
    "null sender": {"envelope": {"from": "", "to": "x@example.test"}},
    "raw": {"raw": WHOLE},
    "priority": {"priority": "high"},
    "list": {"list": {"help": "h@origin.test"}},
    "ignored": {"unheard": 1},
}

RAW = {
    "plain": WHOLE,
    "bare lf": WHOLE.replace("\r", ""),
    "copies": "Cc: C <c@example.test>\r\nBcc: d@example.test, header@example.test\r\n" + WHOLE,
    "sender": WHOLE.replace("From", "Sender"),
    "no sender": WHOLE.replace("From", "X-From"),
    "no recipient": WHOLE.replace("To", "X-To"),
    "eight bit": WHOLE + "Grüße\r\n",
    "unfinished": WHOLE + "No line end",
    "loop": "Received: from a by b\r\n" * 40 + WHOLE,
}

DELIBERATE = {
    "What cannot be read is refused, where ZoneMTA guesses or leaves it out": [
        f"{case}.{path}" for case in ("bad base64", "bare name", "unreadable address")
        for path in ("status=500", "reply.*", "wire.*=(absent)", "mail.*=(absent)")],
    "/send refuses a message with no sender": [
        f"no sender.{path}" for path in ("status=500", "reply.error=*has no sender*",
                                         "reply.*=(absent)", "wire.*=(absent)", "mail.*=(absent)")],
    "Nodemailer's `list` and `priority` are obeyed, where ZoneMTA ignores them": [
        "list.mail.list-help=<mailto:h@origin.test>", "priority.mail.x-priority=1 (Highest)",
        "priority.mail.x-msmail-priority=High", "priority.mail.importance=High"],
    "A part in UTF-8 says so, or a reader would guess": ["*.content-type.charset=utf-8"],
    "The shortest transfer encoding is used; the content is the same": [
        f"{case}.mail.*content-transfer-encoding"
        for case in ("both", "form", "encoded text", "mail file", "no text")],
    "Recipients are listed as To, Cc and Bcc": [
        "header recipients.reply.to.*", "header recipients.mail.received=*ID.001*"],
    "Recipients do not learn a user's name or address": [
        "user.mail.received", "user.mail.x-originating-ip=(absent)"],
    "Large providers refuse mail without From": [
        *(f"raw {case}.mail.from.*" for case in ("sender", "no sender")),
        "only sender.mail.from.0.0=None", "only sender.mail.from.0.1= <desk@origin.test>"],
    "An address that is named twice gets one copy": ["raw copies.*=(absent)"],
    "A Date in ISO 8601 is not valid in a header": [
        "iso date.mail.date=Mon, 01 Feb 2021 10:00:00 +0000"],
    "A made-up file name does not end in a dot": ["nameless file.*name=attachment-1.bin"],
    "A Message-ID with no sender to name has `hostname`": [
        "*sender.mail.message-id=<RANDOM@relay.test>"],
    "`from` is always text, and not false for the null sender": ["null sender.reply.from="],
    "Texts that are for people are godwit's own": ["raw loop.reply.message=*loop*"],
}


def requests():
    for name, fields in FIELDS.items():
        message = {key: value for key, value in (BASE | fields).items() if value is not None}
        yield name, "/send", {"json": message}
    yield "form", "/send", {"form": BASE | {"html": "<p>Grüße</p>"}}
    yield "user", "/send", {"json": BASE, "headers": {"X-Authenticated-User": "ann",
                                                      "X-Originating-IP": "192.0.2.1"}}
    for name, message in RAW.items():
        yield f"raw {name}", "/send-raw", {"body": message.encode(),
                                           "headers": {"Content-Type": "message/rfc822"}}


def observe(relay, sink):
    # Each recipient gets a transaction, and so a Received that names it, from both.
    relay.start({"zones": {"default": {"maxRecipients": 1}}})
    seen, by_id = {}, {}
    for name, path, options in requests():
        reply = relay.api.post(path, **options)
        seen[name] = by_id[reply.json.get("id")] = {"status": reply.status, "reply": reply.json}
    relay.wait_for(lambda: not relay.store.deliveries(), "all to be delivered")
    for message in sorted(sink.accepted, key=lambda message: message.recipients):
        case = by_id[re.search(rb" id (\w{18})", message.data)[1].decode()]
        case.setdefault("wire", [message.sender]).extend(message.recipients)
        case.setdefault("mail", as_read(message.data))
    return seen


def test_the_same_mail(twins):
    old, new = (observe(*side) for side in twins)
    assert sum("mail" in case for case in old.values()) > 65
    assert_alike(old, new, DELIBERATE)
