"""The DSN extension: parameters that come in, go on, and decide the notices."""

import pytest

from harness import make_message
from harness.relay import SENDER
from queue_support import report
from rows_support import insert, message_of

HELD = {"zones": {"default": {"disabled": True}}}
RUNNING = {"zones": {"default": {"disabled": False}}}


def submit(relay, mail, *recipients, message=None):
    """A recipient is a local part and its parameters."""
    with relay.connect() as client:
        client.ehlo()
        client.command(f"MAIL FROM:<{SENDER}> {mail}", 250)
        for recipient in recipients:
            name, _, parameters = recipient.partition(" ")
            client.command(f"RCPT TO:<{name}@example.test> {parameters}", 250)
        return client.data(message or make_message("The body.\r\n")).queue_id


def notices(sink):
    return sorted((report(m)["Final-Recipient"].split()[1].partition("@")[0], report(m)["Action"])
                  for m in sink.messages if m.recipients == [SENDER])


def test_parameters_outlast_a_restart_and_go_on_for_each_recipient(relay, sink, store):
    sink.extensions.append("DSN")
    relay.start(HELD)
    submit(relay, "RET=HDRS ENVID=a+2Bb", "a", "b NOTIFY=DELAY", "c", "d", "e ORCPT=x;e", "f",
           "b NOTIFY=SUCCESS ORCPT=rfc822;b+2B1@example.test")
    relay.restart(RUNNING)
    store.wait_until_empty()
    assert all(m.options[-2:] == ["RET=HDRS", "ENVID=a+2Bb"] for m in sink.messages)
    assert len(sink.messages) < 6 and not notices(sink)
    assert sorted(line[8:] for line in sink.commands if line.startswith("RCPT")) == [
        "<a@example.test>", "<b@example.test> NOTIFY=SUCCESS ORCPT=rfc822;b+2B1@example.test",
        "<c@example.test>", "<d@example.test>", "<e@example.test> ORCPT=x;e", "<f@example.test>"]


def test_a_next_hop_without_dsn_makes_a_relayed_notice(relay, sink, store):
    relay.start()
    submit(relay, "RET=FULL ENVID=a+2Bb", "a NOTIFY=SUCCESS ORCPT=rfc822;a+2B1@example.test", "b",
           message=b"Auto-Submitted: auto-generated\r\n" + make_message("The body.\r\n"))
    store.wait_until_empty()
    assert notices(sink) == [("a", "relayed")]
    notice = sink.wait_for_message(SENDER)
    assert report(notice)["Status"] == "2.0.0"
    assert report(notice)["Original-Recipient"] == "rfc822; a+1@example.test"
    assert b"\r\nOriginal-Envelope-Id: a+b\r\n" in notice.body and b"The body" not in notice.body
    assert not [line for line in sink.commands if "=" in line.replace("SIZE=", "")]


def test_notify_decides_about_delays_and_failures(relay, sink, store):
    sink.on("RCPT", "452 4.2.2 Mailbox full", match="example.test")
    relay.start({"queue": {"deferTimes": [50, 50]},
                 "plugins": {"core/email-bounce": {"delayEmail": {"after": 10}}}})
    submit(relay, "", "a", "d NOTIFY=DELAY", "f NOTIFY=FAILURE", "n NOTIFY=NEVER",
           "s NOTIFY=SUCCESS")
    store.wait_until_empty()
    assert notices(sink) == [("a", "delayed"), ("a", "failed"), ("d", "delayed"), ("f", "failed")]


def test_ret_full_returns_a_message_of_one_chunk(relay, sink, store):
    sink.extensions.append("DSN")
    sink.on("RCPT", "550 5.1.1 Unknown", match="example.test")
    relay.start()
    line = "é" * 49 + "\r\n"
    for ret, name, lines in ("FULL", "whole", 2610), ("FULL", "long", 3000), ("HDRS", "head", 1):
        submit(relay, f"RET={ret}", name, message=make_message(line * lines, subject=name))
    store.wait_until_empty()
    assert {m.parsed["X-Failed-Recipients"]: (m.parsed.get_payload()[2].get_content_type(),
                                              m.body.count(line.encode()))
            for m in sink.messages} == {"whole@example.test": ("message/rfc822", 2610),
                                        "long@example.test": ("text/rfc822-headers", 0),
                                        "head@example.test": ("text/rfc822-headers", 0)}
    assert not [option for m in sink.messages for option in m.options if "RET" in option]


@pytest.mark.store("embedded")
def test_a_success_notice_that_cannot_be_stored_repeats_no_delivery(relay, sink, store):
    relay.expect_error("NOQUEUE", "BOUNCE_SEND_FAILED")
    queue_id = submit(relay.start(HELD), "", "a NOTIFY=SUCCESS")
    relay.restart(RUNNING | {"queue": {"minFree": 1 << 50}})
    relay.wait_for_event("BOUNCE_SEND_FAILED", id=queue_id, type="relayed")
    store.wait_until_empty()
    assert len(sink.messages) == 1


@pytest.mark.store("mongodb")
def test_what_is_stored(relay, store):
    relay.start(HELD)
    plain, asking = submit(relay, "", "a"), submit(relay, "RET=FULL", "a NOTIFY=NEVER")
    for queue_id, in_envelope, in_row in ((plain, None, None),
                                          (asking, {"ret": "FULL"}, {"notify": "NEVER"})):
        file = store.db["mail.files"].find_one({"filename": f"message {queue_id}"})
        assert file["metadata"]["data"].get("dsn") == in_envelope
        assert store.db["zone-queue"].find_one({"id": queue_id}).get("dsn") == in_row


@pytest.mark.store("mongodb")
def test_rows_from_other_programs(relay, sink, make_sink, store):
    def lhlo(session, line):
        session.helo = line[5:]
        return "250 lmtp.test"

    sink.extensions.append("DSN")
    lmtp = make_sink()
    lmtp.on("LHLO", lhlo)
    final = insert(store, data={"from": SENDER}, dsn={"notify": "SUCCESS"}, useLMTP=True,
                   mx=lmtp.host, mxPort=lmtp.port)
    odd = insert(store, data={"dsn": {"ret": 1, "envid": "x\r\nRSET"}},
                 dsn={"notify": "NEVER\0", "orcpt": "rfc822;a b"})
    relay.start()
    store.wait_until_empty()
    assert notices(sink) == [(final, "delivered")]
    assert [option[:4] for option in message_of(sink, odd).options] == ["SIZE"]
    assert f"RCPT TO:<{odd}@example.test>" in sink.commands
