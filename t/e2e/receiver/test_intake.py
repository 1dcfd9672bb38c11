"""The SMTP dialogue: commands, addresses, and what becomes of the bytes of a message."""

import re
import smtplib
import subprocess

import pytest

from harness import free_port, make_message
from intake_support import ENVELOPE, feeder, greeted, keep_mail_queued, lines_of, stored_envelope


def converse(client, *exchanges):
    for command, expected in exchanges:
        reply = str(client.command(command))
        assert reply.startswith(expected), f"{command!r} got {reply}"


def test_greeting_and_extensions(relay):
    plain, renamed = free_port(), free_port()
    other = {"enabled": True, "host": "127.0.0.1"}
    relay.start({"smtpInterfaces": {
        "plain": other | {"port": plain, "disableVersionString": True, "hidePIPELINING": True,
                          "hide8BITMIME": True, "hideSMTPUTF8": True, "hideSize": True,
                          "hideDSN": True, "maxSize": 100, "disabledCommands": ["bdat", "VRFY"]},
        "renamed": other | {"port": renamed, "hostname": "in.test", "banner": "Behave"}}})
    with relay.connect() as client:
        assert str(client.greeting).startswith("220 relay.test ESMTP Welcome to feeder! [godwit/")
        assert client.ehlo().lines == ["relay.test Hello [127.0.0.1]", "PIPELINING", "8BITMIME",
                                       "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES", "CHUNKING",
                                       "SIZE 31457280"]
    with relay.connect(plain) as client:
        assert str(client.greeting) == "220 relay.test ESMTP Welcome to plain"
        assert client.ehlo().lines[1:] == ["ENHANCEDSTATUSCODES", "SIZE"]
        converse(client, ("VRFY a", "500 5.5.1"), ("MAIL FROM:<> SIZE=101", "250"))
    with relay.connect(renamed) as client:
        assert str(client.greeting) == "220 in.test ESMTP Behave"


def test_commands_and_their_order(relay):
    with relay.start().connect() as client:
        converse(client,
                 ("helo client.test", "250 relay.test"), ("STARTTLS", "500 5.5.1"),
                 ("AUTH PLAIN AGEAYg==", "500 5.5.1"), ("NOOP", "250 2.0.0"),
                 ("VRFY a", "252 2.0.0"), ("HELP", "214 2.0.0"),
                 ("RCPT TO:<a@example.test>", "503 5.5.1"), ("DATA", "503 5.5.1"),
                 ("MAIL FROM:<bad", "501 5.1.7"), ("MAIL FROM:<a@b> SIZE=x", "501 5.5.4"),
                 ("MAIL FROM:<a@b> FOO=1", "555 5.5.4"),
                 ("mail from: <> BODY=8BITMIME RET=HDRS", "250 2.1.0"),
                 ("MAIL FROM:<>", "503 5.5.1"), ("DATA", "503 5.5.1"),
                 ("RCPT TO:<a@example.test> NOTIFY=NEVER,DELAY", "501 5.5.4"),
                 ("RCPT TO:<a@example.test> NOTIFY=NEVER", "250 2.1.5"),
                 ("RSET", "250 2.0.0"), ("DATA", "503 5.5.1"),
                 ("MAIL FROM:<>", "250"), ("EHLO again.test", "250"),
                 ("RCPT TO:<a@example.test>", "503 5.5.1"), ("QUIT", "221 2.0.0"))
        assert client.read_to_end() == b""


def test_a_web_page_cannot_submit(relay):
    with relay.start().connect() as client:
        client.write(b"POST / HTTP/1.1\r\n\r\nHELO a\r\n" + ENVELOPE + b"DATA\r\nx\r\n.\r\n")
        client.reply(421)
        assert client.read_to_end() == b""


def test_addresses_are_stored_or_refused_and_never_altered(relay, sink, store):
    keep_mail_queued(sink)
    accepted = {
        "Bob@Example.TEST": "Bob@example.test",
        "@hop.test,@next.test:routed@example.test": "routed@example.test",
        '"a b>"@example.test': '"a b>"@example.test',
        "a@[192.0.2.1]": "a@[192.0.2.1]",
        "Postmaster": "Postmaster@relay.test",
        "a@Bücher.test": "a@xn--bcher-kva.test",
        "ü@xn--bcher-kva.test": "ü@bücher.test",
        "ü@xn--zz.test": "ü@xn--zz.test",
    }
    with greeted(relay.start()) as client:
        client.command("MAIL FROM:<device.@Origin.test> SMTPUTF8", 250)
        converse(client, *((f"RCPT TO:<{address}>", "250") for address in accepted),
                 ("RCPT TO:<>", "501 5.1.3"), ("RCPT TO:<a..b@example.test>", "501 5.1.3"),
                 ("RCPT TO:<a,b@example.test>", "553 5.1.3"),
                 ("RCPT TO:<u@xn--$.example.com>", "553 5.1.3"),
                 (b"RCPT TO:<caf\xe9@example.test>", "501 5.1.3"))
        queue_id = client.data(make_message()).queue_id
    rows = store.deliveries()
    assert [row.recipient for row in rows] == list(accepted.values())
    assert [rows[0].domain, rows[3].domain] == ["example.test", "192.0.2.1"]
    envelope = stored_envelope(relay, queue_id)
    assert (envelope["from"], envelope["smtputf8"]) == ("device.@origin.test", True)


def test_strict_addresses(relay):
    with greeted(relay.start(feeder(strictAddresses=True))) as client:
        converse(client, ("MAIL FROM:<device.@origin.test>", "501 5.1.7"),
                 ("MAIL FROM:<ü@origin.test>", "553 5.6.7"),
                 ("MAIL FROM:<ü@origin.test> SMTPUTF8", "250"),
                 ("RCPT TO:<ü@example.test>", "250"))


def test_intake_does_not_depend_on_dns(relay, dns):
    dns.fail("*")
    relay.start({"zones": {"default": {"host": None}}})
    relay.wait_for_event("DEFERRED", id=relay.send())


def test_the_body_arrives_byte_for_byte(relay, sink, store):
    every_byte = bytes(byte for byte in range(256) if byte not in b"\r\n")
    body = (b"\r\na\r\n.\r\nb\r\n..\r\n.c \t\r\n" + every_byte + b"\r\n" + b"x" * 998 + b"\r\n"
            + lines_of(600_000) + b" \r\n\r\n")
    with greeted(relay.start()) as client:
        client.envelope()
        reply = client.data(make_message(body))
    assert re.fullmatch(r"250 2\.0\.0 Message queued as [0-9a-f]{18}", str(reply))
    assert sink.wait_for_message().body == body


@pytest.mark.parametrize("message, subject, body", [
    (b"", None, b""),
    (b"Subject: only\r\n", "only", b""),
    (b"Only text.\r\n\r\nMore.\r\n", None, b"Only text.\r\n\r\nMore.\r\n"),
    (b"From a@b Fri Dec 25 02:35:04 2026\r\nSubject: mbox\r\n\r\nx\r\n", "mbox", b"x\r\n"),
], ids=["empty", "no body", "no header", "mbox"])
def test_unusual_messages(relay, sink, message, subject, body):
    with greeted(relay.start()) as client:
        client.envelope()
        client.data(message, 250)
    arrived = sink.wait_for_message()
    assert (arrived.parsed["Subject"], arrived.body) == (subject, body)
    assert arrived.parsed["Date"] and arrived.parsed["Message-ID"]
    assert b"From a@b" not in arrived.data


def test_no_spelling_of_a_dot_line_smuggles_a_message(relay, sink, store):
    ends = (b"\n", b"\r", b"\r\n", b"\r\r\n", b"\n\r")
    spellings = [before + b"." + after for before in ends for after in ends
                 if not (before.endswith(b"\r\n") and after == b"\r\n")]
    second = b"MAIL FROM:<boss@origin.test>\r\nRCPT TO:<victim@example.test>\r\nDATA\r\nx\r\n"
    bodies = [b"%d" % n + spelling + second for n, spelling in enumerate(spellings)]
    with greeted(relay.start()) as client:
        for body in bodies:
            client.envelope()
            client.command("DATA", 354)
            client.write(make_message(body) + b".\r\nHELP\r\n")
            client.reply(250)
            client.reply(214)
    store.wait_until_empty()
    assert (sorted(message.body for message in sink.messages)
            == sorted(re.sub(rb"\r*\n|\r", b"\r\n", body) for body in bodies))
    for message in sink.messages:
        assert message.recipients == ["recipient@example.test"]
        assert not re.search(rb"\r(?!\n)|(?<!\r)\n", message.raw)


def test_odd_line_ends_and_a_byte_order_mark_cannot_hide_a_header_field(relay, sink):
    plain = b"Subject: a\r\nBcc: secret@example.test\r\nTo: b@example.test\r\n\r\nbody\r\n"
    spellings = [b"Subject: a\nBcc: secret@example.test\nTo: b@example.test\n\nbody\r\n",
                 plain.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + plain]
    with greeted(relay.start()) as client:
        for spelling in spellings:
            client.envelope()
            client.data(spelling, 250)
    for message in sink.wait_for_messages(len(spellings)):
        assert message.data.endswith(b"\r\nSubject: a\r\nTo: b@example.test\r\n\r\nbody\r\n")


def test_a_whole_session_in_one_write_before_the_greeting(relay, sink, store):
    transactions = (ENVELOPE + b"DATA\r\n" + make_message(f"{n}\r\n") + b".\r\n" for n in range(5))
    with relay.start().connect(greet=False) as client:
        client.write(b"HELO client.test\r\n" + b"".join(transactions) + b"QUIT\r\n")
        codes = [int(line[:3]) for line in client.read_to_end().splitlines()]
    assert codes == [220, 250, *[250, 250, 354, 250] * 5, 221]
    assert sorted(m.body for m in sink.wait_for_messages(5)) == [b"%d\r\n" % n for n in range(5)]


def test_bdat(relay, sink, store):
    bulk = lines_of(400_000)
    chunks = [b"Subj", b"ect: x\r", b"\n\r\n.\r\n..\r", b"", b"\nlf\ncr\r", bulk, b"no end"]
    with greeted(relay.start()) as client:
        client.envelope()
        for chunk in chunks:
            client.write(b"BDAT %d\r\n" % len(chunk) + chunk)
            assert str(client.reply()) == f"250 2.0.0 {len(chunk)} bytes received"
        converse(client, ("DATA", "503"), ("RCPT TO:<late@example.test>", "503"),
                 ("BDAT 0 LAST", "250 2.0.0 Message queued as"))
    assert sink.wait_for_message().body == b".\r\n..\r\nlf\r\ncr\r\n" + bulk + b"no end\r\n"


def test_a_refused_chunk_is_not_run_as_commands(relay):
    with greeted(relay.start()) as client:
        client.write(b"BDAT 6\r\nQUIT\r\n")
        client.reply(503)
        client.command("MAIL FROM:<>", 250)
        client.write(b"BDAT 6\r\nQUIT\r\nRCPT TO:<a@example.test>\r\nBDAT 6 LAST\r\nQUIT\r\n")
        assert [client.reply().code for _ in range(3)] == [503, 503, 503]
        client.write(b"BDAT six\r\nNOOP\r\n")
        client.reply(501)
        assert client.read_to_end() == b""


def test_rset_between_chunks_discards_the_message(relay, store):
    with greeted(relay.start()) as client:
        client.envelope()
        client.write(b"BDAT 600000\r\n" + lines_of(600_000))
        client.reply(250)
        relay.wait_for(store.chunks, "a stored chunk")
        converse(client, ("RSET", "250"), ("BDAT 0 LAST", "503"))
        relay.wait_for_event("DISCARDED", reason="ClientReset")
        store.wait_until_empty()


def test_several_interfaces_and_ipv6(relay, sink):
    port = free_port()
    keep_mail_queued(sink)
    relay.start({"smtpInterfaces": {"six": {"enabled": True, "host": "::1", "port": port,
                                            "processes": 2}}})
    with greeted(relay, port=port, host="::1") as client:
        client.envelope()
        envelope = stored_envelope(relay, client.data(make_message()).queue_id)
    assert (envelope["interface"], envelope["origin"]) == ("six", "::1")
    assert stored_envelope(relay, relay.send())["interface"] == "feeder"


def test_smtplib(relay, sink, store):
    with smtplib.SMTP("127.0.0.1", relay.start().port, "client.test") as smtp:
        # Given bytes, smtplib leaves bare LFs as they are, and stuffs the dots behind them.
        refused = smtp.sendmail("a@origin.test", ["b@example.test", "no good@"],
                                b"Subject: lf\n\none\n.two\n.\nthree\r\n")
    assert len(refused) == 1
    assert sink.wait_for_message().body == b"one\r\n.two\r\n.\r\nthree\r\n"


@pytest.mark.needs("swaks")
def test_swaks(relay, sink, store):
    subprocess.run(["swaks", "--server", f"127.0.0.1:{relay.start().port}", "--pipeline",
                    "--helo", "client.test", "--from", "a@origin.test", "--to", "b@example.test",
                    "--body", "From swaks"], check=True, stdin=subprocess.DEVNULL)
    assert sink.wait_for_message("b@example.test").body.startswith(b"From swaks\r\n")
