"""Where events go, apart from webhooks and the history."""

import contextlib
import hashlib
import json
import os
import random
import signal
import smtplib
import time
import zlib

import msgpack
import pytest

from harness import make_message
from harness.collectors import UdpPort


@pytest.fixture
def udp():
    with contextlib.closing(UdpPort()) as port:
        yield port


def json_lines(relay):
    return [json.loads(line.raw) for line in relay.lines() if line.raw.startswith("{")]


def test_a_reload_turns_every_process_to_json(relay, sink):
    sink.on("RCPT", b'451 4.3.0 "a\\b" \xff \xc3\xa9\r\n', match="odd")
    relay.start()
    relay.reload({"log": {"format": "json"}}, until='"message":"reloaded"')
    since = len(relay.lines())
    queue_id = relay.send(b"Message-ID: <" + b"\x7f" * 900 + b"@a>\r\n\r\n.", to="odd@example.test")

    def event(name):
        return relay.wait_for(lambda: [line for line in json_lines(relay)
                                       if line.get("event") == name], name)[0]

    deferred = event("DEFERRED")
    assert deferred.items() >= {"level": "info", "process": "queue", "id": queue_id, "code": 451,
                                "response": '451 4.3.0 "a\\b" ? é'}.items()
    assert event("QUEUED")["message-id"].endswith("\x7f...")
    relay.stop()
    assert all(line.raw.startswith("{") and len(line.raw) < 4096 for line in relay.lines()[since:])
    assert json_lines(relay)[-1]["message"] == "stopped"


def test_the_udp_log_speaks_as_zonemta(relay, make_sink, udp, ca):
    sink = make_sink(certificate=ca.issue("mx.test"))
    sink.on("RCPT", "451 4.3.0 " + "later " * 70, match="later")
    sink.on("RCPT", "550 5.1.1 No such user", match="gone")
    relay.start({"zones": {"default": {"port": sink.port}},
                 "smtpInterfaces": {"feeder": {"maxSize": 2000}},
                 "log": {"remote": {"protocol": "udp4", "host": "127.0.0.1", "port": udp.port}}})

    def entry(**fields):
        return relay.wait_for(lambda: [
            each for each in map(msgpack.unpackb, udp.datagrams())
            if fields.items() <= each.items()], str(fields))[0]

    hops = b"".join(b"Received: from a (Authenticated sender: %s) by b\r\n" % name
                    for name in (b"second", b"first"))
    queue_id = relay.send(hops + make_message(subject="=?utf-8?q?Caf=C3=A9?="),
                          to=["ok@example.test", "later@example.test", "gone@example.test"])
    queued = entry(action="QUEUED", id=queue_id)
    assert queued.items() >= {
        "from": "sender@origin.test", "to": "ok@example.test,later@example.test,gone@example.test",
        "src": "127.0.0.1", "subject": "Café", "body": 8, "headerFrom": "sender@origin.test",
        "auth": "first", "md5": hashlib.md5(b"Hello.\r\n").hexdigest()[:12],
        "interface": "feeder", "transtype": "ESMTP", "transhost": "client.test"}.items()
    accepted = entry(action="ACCEPTED", id=queue_id, seq="001")
    arrived = sink.wait_for_message()
    assert accepted.items() >= {
        "zone": "default", "returnPath": "sender@origin.test", "host": "127.0.0.1",
        "messageId": queued["message-id"], "size": len(arrived.header + arrived.body) + 2,
        "secure": True, "tls": True, "tlsVersion": "TLSv1.3", "tlsAuthorized": False,
        "tlsAuthorizationError": "not checked", "protocol": "smtp"}.items()
    assert accepted["tlsCipher"].startswith("TLS_") and accepted["timer"] >= 0
    deferred = entry(action="DEFERRED", id=queue_id, defcount=1)
    assert len(deferred["response"]) == 312 and isinstance(deferred["nextattempt"], float)
    assert 200 < deferred["nextattempt"] / 1000 - time.time() <= 300
    assert entry(action="REJECTED", id=queue_id)["category"] == "recipient"
    bounce = entry(action="QUEUE_BOUNCE", id=queue_id, queued="yes", bounceType="failure")
    assert entry(action="QUEUED", id=bounce["bounceId"], interface="bounce")["from"] == "<>"
    # The old dialect has raw16 where the new one has str8.
    assert any(b"\xa2to\xda\x00\x34ok@" in datagram for datagram in udp.datagrams())

    with pytest.raises(smtplib.SMTPDataError):
        relay.send(make_message("x\r\n" * 1000))
    assert "size" in entry(action="NOQUEUE")["error"]

    with contextlib.closing(UdpPort()) as moved:
        relay.reload({"log": {"remote": {"host": "localhost", "port": moved.port}}})
        relay.wait_for(lambda: relay.send(to="ok@example.test") and moved.datagrams(), "the move")


def gelf_messages(udp):
    whole, pieces = [], {}
    for datagram in udp.datagrams():
        if datagram.startswith(b"\x1e\x0f"):
            chunks = pieces.setdefault(datagram[2:10], [None] * datagram[11])
            chunks[datagram[10]] = datagram[12:]
            if None not in chunks:
                whole.append(b"".join(chunks))
        else:
            whole.append(datagram)
    return [json.loads(each if each.startswith(b"{") else zlib.decompress(each)) for each in whole]


def test_gelf_gets_events_and_the_errors_of_any_process(relay, udp):
    relay.expect_error("died sender")
    relay.start({"log": {"gelf": {"enabled": True, "component": "mail", "options": {
        "graylogHostname": "localhost", "graylogPort": udp.port, "connection": "wan",
        "maxChunkSizeWan": 200}}}})

    def message(**fields):
        return relay.wait_for(lambda: [each for each in gelf_messages(udp)
                                       if fields.items() <= each.items()], str(fields))[0]

    subject = random.Random(1).randbytes(100).hex()
    queue_id = relay.send(make_message(subject=subject))
    assert message(_event="QUEUED", _delivery_id=queue_id)["_subject"] == subject
    accepted = message(_event="ACCEPTED", _delivery_id=queue_id, _delivery_seq="001", level=6,
                       host="relay.test", facility="mail", _zone="default", _code=250)
    assert accepted["short_message"].startswith("MTA [ACCEPTED] 250") and "_id" not in accepted
    assert abs(accepted["timestamp"] - time.time()) < 120
    os.kill(relay.child("sender/default"), signal.SIGKILL)
    assert "died sender/default" in message(level=3, _pid=relay.pid)["short_message"]
    assert max(map(len, udp.datagrams())) == 200


def test_delivery_counters(relay, sink, redis):
    sink.on("RCPT", "550 5.1.1 No", match="gone")
    sink.on("RCPT", "451 4.3.0 Later", match="later")
    relay.start({**redis.settings, "plugins": {
        "modules/zonemta-delivery-counters": {"enabled": "main", "prefix": "zmta"}}})
    relay.send(sender="", to=["a@one.test", "b@one.test", "gone@two.test", "later@two.test"])
    relay.wait_for_events("ACCEPTED", 2)
    relay.wait_for_event("REJECTED")
    relay.stop()
    keys = {key.partition("^")[0]: key for key in redis.client.keys("zmta_*")}
    assert keys.keys() == {"zmta_delivered_default", "zmta_bounced_default", "zmta_domains"}
    days = {time.strftime("%Y/%m/%d", time.gmtime(time.time() - ago)) for ago in (0, 120)}
    assert all(key.partition("^")[2] in days and redis.client.ttl(key) > 170_000
               for key in keys.values())
    assert redis.client.mget(keys["zmta_delivered_default"], keys["zmta_bounced_default"]) == [
        "2", "1"]
    assert redis.client.zrange(keys["zmta_domains"], 0, -1, withscores=True) == [
        ("two.test", 1), ("one.test", 2)]


def test_a_transcript_is_logged_for_the_domain_that_asks(relay, sink):
    sink.extensions.append("AUTH PLAIN")
    relay.start({"domainConfig": {"loud.test": {"logger": True}},
                 "zones": {"default": {"auth": {"user": "me", "pass": "hush"}}}})
    loud = relay.send(to="a@loud.test")
    relay.wait_for_event("ACCEPTED", id=loud)
    relay.wait_for_event("ACCEPTED", id=relay.send(to="a@quiet.test"))
    lines = relay.events("TRANSCRIPT")
    assert {line["id"] for line in lines} == {loud}
    said = [line["text"] for line in lines if line["side"] == "client"]
    assert "RCPT TO:<a@loud.test>" in said and "AUTH PLAIN /* secret */" in said
