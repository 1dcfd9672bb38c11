"""The built-in plugins, other than the scanners, and what intake makes of a plugin's changes."""

import base64
import contextlib
import hashlib
import hmac
import random
import re
import smtplib
import time
from email.message import EmailMessage
from email.policy import SMTP

import bson
import pytest

from harness import make_message
from harness.web_service import Answer, WebService

LIMITER, LOOP_BREAKER = "modules/zonemta-limiter", "modules/zonemta-loop-breaker"


@pytest.fixture
def service():
    with contextlib.closing(WebService()) as server:
        yield server


def plugin(key, enabled=True, **options):
    return {"plugins": {key: {"enabled": enabled, **options}}}


def stored_envelope(store, queue_id):
    envelope = next(message.envelope for message in store.messages() if message.id == queue_id)
    return bson.decode(envelope) if isinstance(envelope, bytes) else envelope


def reply_to_mail(relay):
    with relay.connect() as client:
        client.ehlo()
        return str(client.command("MAIL FROM:<a@origin.test>"))


def test_what_a_plugin_adds_is_stored_but_not_what_would_corrupt(relay, service, store):
    due = round(time.time() + 3600) * 1000
    service.answer = lambda request: Answer({
        "sendingZone": "bounces", "deferDelivery": due, "from": "new@ORIGIN.test",
        "to": ["recipient@example.test", "added@bücher.test", "recipient@EXAMPLE.test"],
        "_tenant": "forged", "_causedBy": "forged", "tenant": "the plugin's own",
        "client": {"plan": "gold", "$set": 1}, "dkim": {"keys": [], "bodyHash": "forged"},
        "id": "forged", "seq": "999", "recipient": "x@y.test", "headers": [], "bodySize": 1})
    relay.start(plugin("core/http-config", url=service.url))
    queue_id = relay.send()
    assert service.requests[0].form | {"originhost": ""} == {
        "from": "sender@origin.test", "origin": "127.0.0.1", "originhost": "",
        "transhost": "client.test", "transtype": "ESMTP", "user": ""}
    assert [(row.seq, row.recipient, row.zone, row.due) for row in store.deliveries()] == [
        ("001", "recipient@example.test", "bounces", due),
        ("002", "added@xn--bcher-kva.test", "bounces", due)]
    envelope = stored_envelope(store, queue_id)
    body_hash = base64.b64encode(hashlib.sha256(b"Hello.\r\n").digest()).decode()
    assert envelope["dkim"] == {"keys": [], "hashAlgo": "sha256", "bodyHash": body_hash}
    assert (envelope["id"], envelope["from"], envelope["bodySize"], envelope["client"]) == (
        queue_id, "new@origin.test", 8, {"plan": "gold"})
    assert envelope["messageId"].endswith("@origin.test>")
    assert "subject" in [field["key"] for field in envelope["headers"]]
    assert not {"seq", "recipient", "_tenant", "_causedBy"} & set(envelope)
    assert envelope["tenant"] == "the plugin's own"


def test_an_unusable_envelope_defers_and_leaves_nothing(relay, sink, service, store):
    relay.expect_error("BAD_ENVELOPE")
    relay.start(plugin("core/http-config", url=service.url))
    for keys, code in (({"from": "a@b.test>\r\nRSET"}, 451), ({"to": ["nobody"]}, 451),
                       ({"to": {"a": 1}}, 451), ({"deferDelivery": "soon"}, 451),
                       ({"to": []}, 554)):
        service.answer = lambda request: Answer(keys)
        with pytest.raises(smtplib.SMTPDataError) as raised:
            relay.send(make_message("A line.\r\n" * 70_000))
        assert raised.value.smtp_code == code, keys
    assert "deferDelivery" in relay.wait_for_events("BAD_ENVELOPE", 4)[3]["cause"]
    relay.store.wait_until_empty()
    assert not sink.messages


def test_http_config_refuses_defers_and_follows_redirects(relay, service):
    relay.expect_error("HTTP_CONFIG_FAILED")
    relay.start(plugin("core/http-config", url=f"{service.url}/0"))
    for answer, reply in ((Answer({"error": "Go\r\naway"}), "550 5.7.1 Go  away"),
                          (Answer({"error": "Wait", "code": 452}), "452 4.7.1 Wait"),
                          (Answer({"error": "No", "code": 250}), "550 5.7.1 No"),
                          (Answer({}, 500), "442 "), (Answer(b"<html>"), "442 "),
                          (Answer([]), "442 ")):
        service.answer = lambda request: answer
        assert reply_to_mail(relay).startswith(reply)
    for hops, reply in ((5, "250 "), (6, "442 ")):
        service.answer = lambda request: (
            Answer({}) if request.path == f"/{hops}"
            else Answer({}, 302, f"/{int(request.path[1:]) + 1}"))
        assert reply_to_mail(relay).startswith(reply)
        assert service.requests[-1].form["from"] == "a@origin.test"
    relay.reload(plugin("core/http-config", timeout=100))
    service.open.clear()
    assert reply_to_mail(relay).startswith("442 ")
    relay.wait_for_event("HTTP_CONFIG_FAILED", cause="timed out")


def test_an_answer_is_for_one_message_and_also_for_http(relay, sink, service):
    service.answer = lambda request: Answer(
        {"sendingZone": "bounces"} if request.form["from"].startswith("vip") else {})
    relay.start(plugin("core/http-config", url=service.url))
    with relay.connect() as client:
        client.ehlo()
        client.command("MAIL FROM:<vip@origin.test>", 250)
        client.command("RSET", 250)
        client.envelope()
        relay.wait_for_event("ACCEPTED", id=client.data(make_message()).queue_id, zone="default")
    fields = {"from": "vip@origin.test", "to": "a@example.test", "text": "."}
    queued = relay.api.post("/send", fields, headers={"X-Authenticated-User": "ann"}).ok()
    relay.wait_for_event("ACCEPTED", id=queued["id"], zone="bounces")
    assert (service.requests[-1].form["user"], service.requests[-1].form["transtype"]) == (
        "ann", "HTTP")


def test_header_plugins_keep_to_their_contexts(relay, sink):
    looping = b"Received: by a\r\n" * 36 + b"Bcc: hidden@example.test\r\n" + make_message()
    relay.start({"plugins": {"core/default-headers": {"enabled": "receiver"},
                             "core/delivery-loop": {"enabled": "receiver"}}})
    with pytest.raises(smtplib.SMTPDataError, match="loop"):
        relay.send(looping)
    assert relay.api.post("/send-raw", body=looping).ok()["to"] == [
        "recipient@example.test", "hidden@example.test"]
    assert not {"Message-ID", "Bcc"} & set(sink.wait_for_message().parsed)

    relay.reload({"plugins": {"core/default-headers": {"enabled": "main"},
                              "core/delivery-loop": {"enabled": "main"}}})
    assert "loop" in relay.api.post("/send-raw", body=looping).ok()["message"]
    relay.send(looping, to="smtp@example.test")
    assert "Message-ID" not in sink.wait_for_message("smtp@example.test").parsed


def test_srs_rewrites_only_foreign_senders(relay, sink, service):
    service.answer = lambda request: Answer({"skipSRS": request.form["from"].startswith("skip")})
    relay.configure(plugin("core/http-config", url=service.url))
    relay.start(plugin("core/srs", "sender", secret="key", rewriteDomain="forwarder.test",
                       excludeDomains=["Own.test"]))
    relay.send(sender="ann@origin.test", to="0@example.test")
    found = re.fullmatch(r"SRS0=(\w{4})=([A-Z2-7]{2})=origin\.test=ann@forwarder\.test",
                         sink.wait_for_message().sender)
    digest = hmac.new(b"key", f"{found[2]}origin.testann".encode(), "sha1").hexdigest()
    assert found[1] == digest[:4]
    for n, sender in enumerate(("", "ann@own.test", "ann@forwarder.test"), 1):
        relay.send(sender=sender, to=f"{n}@example.test")
        assert sink.wait_for_message(f"{n}@example.test").sender == sender
    relay.send(sender="skip@origin.test", to="skip@example.test")
    assert sink.wait_for_message("skip@example.test").sender == "skip@origin.test"

    sink.on("RCPT", "550 5.1.1 No", match="gone@")
    relay.send(sender="ann@origin.test", to="gone@example.test")
    assert sink.wait_for_message("ann@origin.test").sender == ""


def test_the_loop_breaker_bounces_a_second_round_to_one_recipient(relay, sink):
    relay.start(plugin(LOOP_BREAKER, "sender", secret="key"))
    relay.send(to="list@example.test")
    first = sink.wait_for_message()
    assert first.parsed["X-Zone-Loop"] == hmac.new(b"key", b"list@example.test", "md5").hexdigest()
    queue_id = relay.send(first.data, to=["list@example.test", "member@example.test"])
    relay.wait_for_event("REJECTED", id=queue_id, to="list@example.test", code=554)
    assert len(sink.wait_for_message("member@example.test").parsed.get_all("X-Zone-Loop")) == 2
    assert b"5.4.6" in sink.wait_for_message("sender@origin.test").data
    assert [message.recipients for message in sink.messages].count(["list@example.test"]) == 1


def test_image_hashes_are_those_of_the_decoded_parts(relay):
    noise = random.Random(1).randbytes
    picture, document, inner_file = noise(900_000), b"caf\xe9 = \r\n--\r\n" * 300, noise(10)
    inner = EmailMessage(SMTP)
    inner.set_content(inner_file, "application", "zip")
    message = EmailMessage(SMTP)
    message.set_content("Hello.")
    message.add_attachment(picture, "image", "png", filename="grüße.png")
    message.add_attachment(document, "application", "pdf", cte="quoted-printable", filename="a.pdf")
    message.add_attachment(inner)
    relay.start({**plugin("core/image-hashes", "receiver"), "queueServer": {"enabled": False}})
    queue_id = relay.send(message.as_bytes())
    assert stored_envelope(relay.store, queue_id)["attachments"] == [
        {"name": name, "type": kind, "bytes": len(data), "hash": hashlib.md5(data).hexdigest()}
        for name, kind, data in (("grüße.png", "image/png", picture),
                                 ("a.pdf", "application/pdf", document),
                                 (False, "application/zip", inner_file))]
    relay.wait_for_event("ATTACHMENT", id=queue_id, hash=hashlib.md5(picture).hexdigest())
    assert "attachments" not in stored_envelope(relay.store, relay.send())


def rcpt_codes(relay, *recipients, sender="ann@origin.test"):
    with relay.connect() as client:
        client.ehlo()
        client.command(f"MAIL FROM:<{sender}>", 250)
        return [client.command(f"RCPT TO:<{to}@example.test>").code for to in recipients]


def send_as(relay, user, *recipients):
    return relay.api.post(
        "/send", {"from": "app@origin.test", "to": [f"{to}@example.test" for to in recipients],
                  "text": "."}, headers={"X-Authenticated-User": user}).status


def test_the_limiter_counts_pairs_and_users_without_redis(relay):
    relay.start(plugin(LIMITER, ["sender"], limit=2))
    assert [rcpt_codes(relay, to) for to in ("a", "A")] == [[250], [250]]
    assert rcpt_codes(relay, "a", "b") == [451, 250]
    assert rcpt_codes(relay, "a", sender="bob@origin.test") == [250]
    assert [rcpt_codes(relay, "a", sender="") for _ in range(3)] == [[250]] * 3
    assert [send_as(relay, "ann", *to) for to in ("c", "de", "f", "g")] == [200, 500, 200, 500]
    assert send_as(relay, "bob", "c", "d") == 200
    relay.wait_for_event("RATE_LIMITED", key="zl:user:ann", action="defer")

    relay.reload(plugin(LIMITER, per="pair"))
    assert send_as(relay, "ann", "h") == 200
    relay.reload(plugin(LIMITER, debug=True))
    assert rcpt_codes(relay, "a") == [250]
    relay.wait_for_event("RATE_LIMITED", action="accept")
    relay.reload(plugin(LIMITER, debug=False, windowSize=1))
    relay.wait_for(lambda: rcpt_codes(relay, "a") == [250], "the window to pass")


def test_the_limiter_is_shared_through_redis_and_outlasts_it(redis, make_relay):
    settings = {**redis.settings, **plugin(LIMITER, limit=2, prefix="p:", windowSize=600)}
    first, second = make_relay(settings).start(), make_relay(settings).start()
    assert [rcpt_codes(relay, "a") for relay in (first, second, first)] == [[250], [250], [451]]
    assert 0 < redis.client.ttl("p:pair:ann@origin.test:a@example.test") <= 600
    assert [send_as(first, "ann", "b"), send_as(second, "ann", "c", "d")] == [200, 500]
    assert redis.client.get("p:user:ann") == "1"
    for relay in (first, second):
        relay.expect_error("(?i)redis")
    redis.kill()
    assert [rcpt_codes(first, "e") for _ in range(3)] == [[250], [250], [451]]


@pytest.mark.parametrize("key, options, status, text", [
    ("core/http-config", {}, 1, "needs url"),
    ("core/srs", {"secret": "key"}, 1, "needs rewriteDomain"),
    (LOOP_BREAKER, {}, 1, "needs secret"),
    (LOOP_BREAKER, {"secret": "super secret value"}, 0, "published example"),
    (LIMITER, {}, 0, 'set per = "pair"'),
    ("core/clamav", {"enabled": "sender"}, 0, 'add "receiver"'),
])
def test_settings_that_cannot_work_are_named(relay, key, options, status, text):
    relay.configure(plugin(key, **options))
    result = relay.run("--check-config")
    assert (result.returncode, text in result.stderr) == (status, True), result.stderr


def test_the_plugins_of_a_usual_installation_work_together(relay, sink, redis, store):
    relay.start({**redis.settings, "plugins": {
        "core/image-hashes": {"enabled": "receiver"},
        "modules/zonemta-delivery-counters": {"enabled": "main", "prefix": "count"},
        LIMITER: {"enabled": ["sender"], "limit": 1},
        LOOP_BREAKER: {"enabled": "sender", "secret": "key"},
        "modules/zonemta-avast": {"enabled": False, "socket": "/nowhere"}}})
    relay.send(b"Content-Type: image/gif\r\n" + make_message())
    assert "X-Zone-Loop" in sink.wait_for_message().parsed
    relay.wait_for_event("ATTACHMENT", type="image/gif")
    relay.wait_for(lambda: redis.client.keys("count*"), "a counter")
    assert rcpt_codes(relay, "recipient", sender="sender@origin.test") == [451]
    relay.configure(plugin("modules/zonemta-avast"))
    refused = relay.run("--check-config")
    assert refused.returncode == 1
    assert "zonemta-avast" in refused.stderr and "docs/reference/plugins.md" in refused.stderr
