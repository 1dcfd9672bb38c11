"""What printers, cron jobs and old libraries send, and what recipients learn of a client."""

import email.utils
import time

from harness import make_message
from intake_support import b64, default_headers, feeder, greeted, password_line, plain

LOOSE = ["a@origin.test", "<Disk Alert <a@origin.test>>", "< a@origin.test >", "A <a@origin.test>"]


def with_logins(folder):
    (folder / "passwords").write_text(password_line("ann", "sesame") + password_line("bo", "other"))
    return feeder(authentication=True, passwordFile=str(folder / "passwords"), authFailureDelay=0)


def test_loose_envelopes_and_greetings(relay, sink):
    relay.start()
    greetings = [None, "HELO ", "EHLO", "HELO \x01", "EHLO " + "x" * 300]
    for n, (greeting, path) in enumerate(zip(greetings, [*LOOSE, "<root>"])):
        with relay.connect() as client:
            if greeting is not None:
                client.command(greeting, 250)
            client.command(f"MAIL FROM:{path}", 250)
            client.command("RCPT TO:<root>", 501)
            client.command("RCPT TO:" + LOOSE[n % 4].replace("a@origin", f"{n}@example"), 250)
            client.data(make_message(), 250)
        message = sink.wait_for_message(f"{n}@example.test")
        assert message.sender == ("root@relay.test" if path == "<root>" else "a@origin.test")
        assert message.header.startswith(b"Received: from [127.0.0.1] ([127.0.0.1])\r\n")


def test_strict_addresses_refuses_loose_envelopes(relay):
    with greeted(relay.start(feeder(strictAddresses=True))) as client:
        for path in *LOOSE, "<root>":
            client.command(f"MAIL FROM:{path}", 501)
        client.command("MAIL FROM:<a@origin.test>", 250)
        for path in LOOSE:
            client.command(f"RCPT TO:{path}", 501)


def test_the_first_slot_of_auth_plain_names_nobody_else(relay, folder):
    relay.start(with_logins(folder))
    for response in "ann\0\0sesame", "shop@example.com\0ann\0sesame", "bo\0ann\0sesame":
        with greeted(relay) as client:
            client.command("AUTH PLAIN " + b64(response), 235)
            client.envelope()
            relay.wait_for_event("QUEUED", id=client.data(make_message()).queue_id, user="ann")
    with greeted(relay) as client:
        for response in "bo\0\0sesame", "ann\0bo\0sesame":
            client.command("AUTH PLAIN " + b64(response), 535)


def test_recipients_learn_nothing_of_a_user_and_the_operator_does(relay, sink, folder):
    def send(to):
        with relay.connect(source="127.0.0.9") as client:
            client.ehlo("laptop.test")
            client.command(plain("ann", "sesame"), 235)
            client.envelope(to=to)
            return client.data(make_message()).queue_id, sink.wait_for_message(to).header.decode()

    relay.start(with_logins(folder))
    queue_id, header = send("hidden@example.test")
    assert queue_id in header
    assert not any(secret in header for secret in ("ann", "127.0.0.9", "laptop"))
    search = f"/history?id={queue_id}&event=QUEUED"
    queued, = relay.wait_for(lambda: relay.api.get(search).ok()["events"], "the history")
    assert (queued["user"], queued["src"]) == ("ann", "127.0.0.9")

    relay.reload(default_headers(showUser=True))
    assert send("shown@example.test")[1].startswith(
        "Received: from laptop.test ([127.0.0.9])\r\n (Authenticated sender: ann)\r\n by ")


def test_headers_are_mended_on_every_way_in(relay, sink):
    relay.start()

    def by_smtp(message, to):
        relay.send(message, to=to)

    def by_http(message, to):
        relay.api.post("/send-raw", body=message).ok()

    for way, sender in (by_smtp, "sender@origin.test"), (by_http, "root@relay.test"):
        def arrived(name, text):
            to = f"{name}.{way.__name__}@example.test"
            way(f"To: {to}\r\n{text}".encode(), to)
            return sink.wait_for_message(to)

        report = "Backup report\r\nDate: last night\r\n"
        message = arrived("a", f"Resent-Bcc: x@secret.test\r\nSubject: alarm\r\n{report}")
        assert message.body == report.encode() and b"secret" not in message.data
        assert message.parsed["From"].addresses[0].addr_spec == (
            message.sender or "mailer-daemon@relay.test")

        message = arrived("b", "From: Cron <root>\r\nMessage-ID: 4711@app.example.com\r\n"
                               "Date: mar., 14 août 2018 09:00:00 +0200\r\n\r\n")
        assert message.sender == sender
        assert f'\r\nFrom: "Cron" <{sender}>\r\n'.encode() in message.header
        assert b"\r\nMessage-ID: <4711@app.example.com>\r\n" in message.header
        date, = message.parsed.get_all("Date")
        assert abs(email.utils.parsedate_to_datetime(date).timestamp() - time.time()) < 120

        message = arrived("c", "Date: 2018-08-14T09:00:00+02:00\r\n\r\n")
        assert b"\r\nDate: Tue, 14 Aug 2018 07:00:00 +0000\r\n" in message.header

        for n, line in enumerate(["12:30 Disk 3 failed\r\n", "[2018-08-14T09:00:00] Full\r\n",
                                  "https://nas.test/disks\r\n", "<HTTP://nas.test:81> Look\r\n"]):
            assert arrived(f"log{n}", f"Subject: alarm\r\n{line}").body == line.encode()

        twice = "".join(f"Date: {n} Jan 2020 00:00 +0000\r\nMessage-ID: <{n}@b.test>\r\n"
                        for n in (1, 2))
        message = arrived("twice", twice + "360-Id:1\r\nX-1:2\r\n\r\n")
        assert message.parsed.get_all("Message-ID") == ["<1@b.test>"]
        assert b"Date: 2 Jan 2020" not in message.data
        assert b"\r\n360-Id:1\r\nX-1:2" in message.header

        valid = "From: A <a@b.test>\r\nmessage-id: <1@b.test> (c)\r\nDate: 1 Jan 20 00:00 EST\r\n"
        assert valid.encode() in arrived("d", valid + "\r\n").data
        signed = "DKIM-Signature: h=from:date\r\nFrom: Roe, A <a@b.test>\r\nDate: 2018-08-14\r\n"
        assert signed.encode() in arrived("e", signed + "\r\n").data


def test_a_hostname_without_a_dot_draws_a_warning(relay):
    relay.start({"hostname": "box", "pools": {"spare": [{"address": "127.0.0.2", "name": "out"}]}})
    for name in "box", "out":
        assert relay.lines(f'{name}.{{1,2}} has no dot', level="warn")
