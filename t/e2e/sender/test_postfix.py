"""Real clients submit, and a real Postfix receives."""

import contextlib
import email
import email.policy
import re
import smtplib
import subprocess
from email.message import EmailMessage

import pytest

from harness import DEADLINE
from harness.postfix import Postfix

pytestmark = [pytest.mark.root, pytest.mark.needs("postfix")]


@pytest.fixture
def postfix(ca):
    with contextlib.closing(Postfix(ca.issue("127.0.0.1"))) as server:
        yield server


@pytest.fixture
def relay(postfix, make_relay, store, ca):
    own = ca.issue("127.0.0.1")
    return make_relay({
        "smtpInterfaces": {"feeder": {"starttls": True, "cert": own.cert, "key": own.key}},
        "zones": {"default": {"host": postfix.host, "port": postfix.port}},
    }).start()


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=DEADLINE,
                          check=True).stdout


def parse(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


@pytest.mark.needs("swaks")
def test_swaks_reaches_a_mailbox_and_a_refusal_bounces(relay, postfix, sink, store):
    dialogue = run("swaks", f"--server=127.0.0.1:{relay.port}", "--helo=client.test", "--pipeline",
                   "--from=sender@origin.test", "--to=alice@example.test,nobody@example.test",
                   r"--body=first\n.\n..last")
    queue_id = re.search(r"Message queued as (\w+)", dialogue)[1]

    raw, = postfix.wait_for_messages(1)
    assert raw.partition(b"\n\n")[2].rstrip(b"\n") == b"first\n.\n..last"
    message = parse(raw)
    assert message["Return-Path"] == "<sender@origin.test>"
    assert message["Delivered-To"] == "alice@example.test"
    by_postfix, by_godwit = message.get_all("Received")
    assert "from relay.test" in by_postfix and "with ESMTPS" in by_postfix
    assert "from client.test" in by_godwit and queue_id in by_godwit

    bounce = sink.wait_for_message(to="sender@origin.test")
    assert bounce.sender == ""
    _, report, quoted = bounce.parsed.iter_parts()
    per_message, per_recipient = report.get_payload()
    assert per_message["X-ZoneMTA-Queue-ID"] == queue_id
    assert per_recipient["Final-Recipient"] == "rfc822; nobody@example.test"
    assert (per_recipient["Action"], per_recipient["Status"]) == ("failed", "5.1.1")
    assert "User unknown" in per_recipient["Diagnostic-Code"]
    assert message["Message-ID"] in quoted.get_content()
    store.wait_until_empty()


def test_smtplib_sends_international_mail_with_an_attachment(relay, postfix, store, ca):
    attachment = bytes(range(256)) * 4000
    sent = EmailMessage()
    sent["From"], sent["To"], sent["Subject"] = "zoë@origin.test", "jürgen@example.test", "Grüße"
    sent.set_content("Schöne Grüße\n", cte="8bit")
    sent.add_attachment(attachment, "application", "octet-stream")
    with smtplib.SMTP("127.0.0.1", relay.port, "client.test", DEADLINE) as smtp:
        smtp.starttls(context=ca.client_context())
        smtp.send_message(sent)

    raw, = postfix.wait_for_messages(1)
    for line in ("Delivered-To: jürgen@example.test", "Subject: Grüße", "Schöne Grüße"):
        assert f"\n{line}\n".encode() in raw
    assert next(parse(raw).iter_attachments()).get_content() == attachment
    store.wait_until_empty()


@pytest.mark.store("embedded")
def test_postfix_takes_over_a_request_for_notices(relay, postfix, store):
    with relay.connect() as client:
        client.ehlo()
        client.command("MAIL FROM:<sender@example.test> RET=HDRS ENVID=a+2Bb", 250)
        client.command("RCPT TO:<a@example.test> NOTIFY=SUCCESS ORCPT=rfc822;a+2B1@old.test", 250)
        client.data(b"Subject: Hi\r\n\r\nHello.\r\n", 250)

    notice, = (raw for raw in postfix.wait_for_messages(2) if b"Return-Path: <>" in raw)
    per_message, per_recipient = parse(notice).get_payload()[1].get_payload()
    assert per_message["Reporting-MTA"] == "dns; postfix.test"
    assert per_message["Original-Envelope-Id"] == "a+b"
    assert per_recipient["Original-Recipient"].replace(" ", "") == "rfc822;a+1@old.test"
    assert per_recipient["Action"] == "delivered"
    store.wait_until_empty()
    assert not relay.events("QUEUE_BOUNCE")


@pytest.mark.needs("smtp-source")
def test_smtp_source_sends_in_parallel_and_each_arrives_once(relay, postfix, store):
    run("smtp-source", "-s", "8", "-m", "40", "-l", "10000", "-d", "-N", "-M", "client.test",
        "-f", "sender@origin.test", "-t", "user@example.test", f"127.0.0.1:{relay.port}")

    messages = postfix.wait_for_messages(40)
    store.wait_until_empty()
    assert len({parse(raw)["Delivered-To"] for raw in messages}) == 40
    assert len({raw.partition(b"\n\n")[2] for raw in messages}) == 1
    assert len(relay.wait_for_events("ACCEPTED", 40)) == 40
    assert not relay.events("DEFERRED")
