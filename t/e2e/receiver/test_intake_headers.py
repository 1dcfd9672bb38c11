"""Header edits, routing, and the envelope as it is stored."""

import base64
import email.utils
import hashlib
import re
import time

import pytest

from harness import make_message
from intake_support import (default_headers, greeted, in_data, keep_mail_queued, stored_envelope,
                            stored_header)

DAY = 86400
COMPLETE = "Date: 1 Jan 2020 00:00 +0000\r\nMessage-ID: <1@origin.test>\r\n"


def send_from(relay, source, header, sender="sender@origin.test", to="recipient@example.test"):
    with greeted(relay, source=source) as client:
        client.envelope(sender, to)
        return client.data(header.encode() + b"\r\nHello.\r\n").queue_id


@pytest.mark.store("mongodb")
def test_the_envelope_is_zonemta_s(relay, sink, store):
    """The expected values are those that ZoneMTA 3.11.0 stored for the same session."""
    keep_mail_queued(sink)
    with relay.start().connect() as client:
        client.ehlo("client.example.org")
        client.envelope("alice@Example.COM", ["Bob@Example.NET", "carol@example.org"])
        queue_id = client.data(
            "From: Alice <alice@example.com>\r\nTo: Bob <bob@example.net>\r\n"
            "Bcc: carol@example.org\r\nSubject: Plain sample,\r\n folded\r\nX-Raw-UTF8: café\r\n"
            "\r\nHello  there. \r\n.leading dot\r\nbare LF\nlast line\r\n\r\n".encode()).queue_id
    data = stored_envelope(relay, queue_id)
    assert re.fullmatch(r"[a-z0-9]{16}", data["sessionId"])
    assert re.fullmatch(r"<[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}@example\.com>",
                        data["messageId"])
    assert data == {
        "sessionId": data["sessionId"], "id": queue_id, "interface": "feeder",
        "from": "alice@example.com", "to": ["Bob@example.net", "carol@example.org"],
        "origin": "127.0.0.1", "originhost": "[127.0.0.1]", "transhost": "client.example.org",
        "transtype": "ESMTP", "user": None, "time": pytest.approx(time.time() * 1000, abs=120_000),
        "dkim": {"hashAlgo": "sha256", "debug": None,
                 "bodyHash": "wH+PXEost+XTL2cGrc2PVMpgXFd/+JacBNs03kf3Q/U="},
        "headers": [
            {"key": "date", "line": f"Date: {data['date']}"},
            {"key": "message-id", "line": f"Message-ID: {data['messageId']}"},
            {"key": "from", "line": "From: Alice <alice@example.com>"},
            {"key": "to", "line": "To: Bob <bob@example.net>"},
            {"key": "subject", "line": "Subject: Plain sample,\r\n folded"},
            {"key": "x-raw-utf8", "line": "X-Raw-UTF8: cafÃ©"}],
        "parsedEnvelope": {"from": "alice@example.com", "to": ["bob@example.net"], "cc": [],
                           "bcc": ["carol@example.org"], "replyTo": False, "sender": False},
        "messageId": data["messageId"], "date": data["date"],
        "bodySize": 52, "sourceMd5": "104399620f8c42e8ea64c3551b282c4b"}
    assert store.db["mail.files"].count_documents({"metadata.data.time": {"$type": "double"},
                                                   "metadata.data.bodySize": {"$type": "int"}})
    assert store.body(queue_id) == b"Hello  there. \r\n.leading dot\r\nbare LF\r\nlast line\r\n\r\n"


@pytest.mark.parametrize("algorithm", ["sha256", "sha1"])
def test_the_body_hash_covers_what_is_sent(relay, sink, algorithm, store):
    keep_mail_queued(sink)
    relay.start({"dkim": {"hashAlgo": algorithm}})
    for body, canonical in [(b"a\r\n\t \r\n", b"a\r\n"), (b"a\rb\n c \r\n", b"a\r\nb\r\n c\r\n"),
                            (b"x  y\r\n" * 60_000, b"x y\r\n" * 60_000), (b"", b"")]:
        with in_data(relay) as client:
            client.write(make_message(body) + b".\r\n")
            dkim = stored_envelope(relay, client.reply().queue_id)["dkim"]
        assert dkim["hashAlgo"] == algorithm
        assert base64.b64decode(dkim["bodyHash"]) == hashlib.new(algorithm, canonical).digest()


def test_the_header_that_arrives(relay, sink, store):
    references = " ".join(f"<{n}@origin.test>" for n in range(200))
    kept = "Subject: café\r\n\tfolded\r\nX-FBL: campaign\r\n"
    send_from(relay.start(default_headers(xOriginatingIP=True)), "127.0.0.9",
              f"X-Originating-IP: [10.0.0.1]\r\nbcc: a@secret.test,\r\n b@secret.test\r\n{kept}"
              f"Date: soon\r\nMessage-ID:\r\nX-Sending-Zone: bounces\r\nBCC: c@secret.test\r\n"
              f"Resent-Bcc: d@secret.test\r\nReferences: {references}\r\n", sender="")
    header = sink.wait_for_message().header.decode()
    found = re.fullmatch(r"Received: .*\r\n(?: .*\r\n)*X-Originating-IP: \[127\.0\.0\.9\]\r\n"
                         r"Date: (.*)\r\nMessage-ID: <[-0-9a-f]{36}@relay\.test>\r\n"
                         r"From: <mailer-daemon@relay\.test>\r\n"
                         rf"{kept}References: (.*\r\n(?: .*\r\n)+)", header)
    assert found, header
    assert abs(email.utils.parsedate_to_datetime(found[1]).timestamp() - time.time()) < 120
    assert found[2].replace("\r\n", "") == references
    assert max(map(len, header.split("\r\n"))) <= 998


def test_parsed_values(relay, sink, store):
    keep_mail_queued(sink)
    header = (COMPLETE + 'From: "Doe, J." <J@Bücher.test>\r\nSender: s@a.test\r\nX-FBL: one\r\n'
              "Reply-To: r@a.test (Desk)\r\nCc: Team: a@a.test, b@a.test;\r\nCc: c@a.test\r\n")
    envelope = stored_envelope(relay, send_from(relay.start(), "127.0.0.1", header))
    assert envelope["parsedEnvelope"] == {
        "from": "J@xn--bcher-kva.test", "to": [], "cc": ["a@a.test", "b@a.test", "c@a.test"],
        "bcc": [], "replyTo": "r@a.test", "sender": "s@a.test"}
    assert (envelope["fbl"], envelope["messageId"]) == ("one", "<1@origin.test>")
    assert "".join(f"{f['line']}\r\n" for f in envelope["headers"]).encode("latin-1") == (
        header.encode())


@pytest.mark.parametrize("settings, expected", [
    ({"addMissing": []}, ["Subject: x"]),
    ({"enabled": False}, ["Subject: x", "Bcc: a@example.test"]),
], ids=["additions off", "plugin off"])
def test_default_headers_can_be_turned_off(relay, sink, settings, expected, store):
    keep_mail_queued(sink)
    relay.start(default_headers(**settings))
    queue_id = send_from(relay, "127.0.0.9", "Subject: x\r\nBcc: a@example.test\r\n")
    assert stored_header(relay, queue_id) == expected


def test_a_future_date_schedules_the_mail(relay, sink, store):
    relay.start(default_headers(futureDate=True))
    now = int(time.time())
    tomorrow, far, soon = (
        send_from(relay, "127.0.0.1", f"Date: {email.utils.formatdate(now + ahead)}\r\n")
        for ahead in (DAY, 360 * DAY, 200))
    relay.wait_for_event("ACCEPTED", id=soon)
    due = {row.id: row.due for row in store.deliveries()}
    assert due[tomorrow] == stored_envelope(relay, tomorrow)["deferDelivery"] == (now + DAY) * 1000
    assert due[far] == pytest.approx((now + 360 * DAY) * 1000, abs=120_000)
    assert len(sink.messages) == 1


def test_mail_that_no_hook_sees_is_stored_and_logged_as_other_mail_is(relay, sink, store):
    """Only SMTP mail goes without JSON, so /send-raw shows the other way."""
    keep_mail_queued(sink)
    relay.start(default_headers(futureDate=True, allowRoutingHeaders=["feeder", "api"]))
    header = "From: a@origin.test\r\nTo: b@example.test\r\nMessage-ID: <1@origin.test>\r\n"

    def send_both_ways(field):
        text = f"{header}{field}\r\n\r\nHello.\r\n".encode()
        with greeted(relay) as client:
            client.envelope()
            return client.data(text), relay.api.post("/send-raw", body=text)

    send_both_ways("Date: 1 Jan 2999 00:00 +0000")
    by_smtp, by_http = relay.wait_for_events("NOQUEUE", 2)
    assert by_smtp["message-id"] == by_http["message-id"] == "<1@origin.test>"
    if store.name == "mongodb":
        assert by_smtp["md5"] == by_http["md5"] == hashlib.md5(b"Hello.\r\n").hexdigest()[:12]
    by_smtp, by_http = send_both_ways("X-Sending-Zone: unknown")
    for queue_id in by_http.json["id"], by_smtp.queue_id:
        assert stored_envelope(relay, queue_id)["sendingZone"] == "unknown"


def test_loops_are_refused(relay):
    with greeted(relay.start()) as client:
        client.envelope()
        client.data(b"Received: by a\r\n" * 35 + make_message(), 250)
        client.envelope()
        reply = client.data(b"Received: by a\r\n" * 36 + make_message())
    assert str(reply) == "554 5.4.6 Mail loop detected: 36 Received fields"
    assert relay.wait_for_event("NOQUEUE", responseText=str(reply)).level == "info"
    assert not relay.events("DISCARDED")


def test_routing_rules_in_their_order(relay, sink, store):
    keep_mail_queued(sink)
    zone = {"host": sink.host, "port": sink.port}
    relay.start({"zones": {
        "origin": zone | {"originAddresses": ["127.0.0.9"]},
        "recipient": zone | {"recipientDomains": ["To.test", "bücher.test"]},
        "sender": zone | {"senderDomains": "from.test", "recipientDomains": ["to.test"]},
        "header": zone | {"routingHeaders": {"x-kind": "bulk"}},
        "named": zone | {"routingHeaders": {"x-kind": "urgent"}},
        "off": zone | {"disabled": True, "senderDomains": ["origin.test"]}}})

    def zones(header="", sender="a@origin.test", source="127.0.0.9"):
        queue_id = send_from(relay, source, COMPLETE + header, sender,
                             ["a@to.test", "a@xn--bcher-kva.test", "a@example.test"])
        return [row.zone for row in relay.store.deliveries() if row.id == queue_id]

    assert zones(source="127.0.0.1") == ["recipient", "recipient", "default"]
    assert zones("From: a@from.test\r\n") == ["recipient", "recipient", "origin"]
    assert zones("X-Sending-Zone: named\r\n", "a@FROM.test") == ["sender"] * 3
    assert zones("X-Kind: urgent\r\nX-Kind: BULK\r\n", "a@from.test") == ["header"] * 3

    relay.restart(default_headers(allowRoutingHeaders=["feeder"]))
    assert zones("X-Sending-Zone: Named\r\nX-Kind: bulk\r\n") == ["named"] * 3
    assert zones("X-Sending-Zone: off\r\nX-Kind: bulk\r\n", "a@from.test") == ["sender"] * 3


def test_a_bare_cr_opens_no_header_field(relay, sink):
    relay.start()
    relay.send(b"From: a@origin.test\r\nSubject: a\rReply-To: x@y.test\r\n\r\none\rtwo\r\n")
    data = sink.wait_for_message().data
    assert b"\r\nSubject: a Reply-To: x@y.test\r\n" in data
    assert data.endswith(b"\r\n\r\none\r\ntwo\r\n")
