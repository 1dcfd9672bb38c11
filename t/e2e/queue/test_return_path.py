"""Signed return paths: what the next hop sees, and what is known of a delivery afterwards."""

import re

import pytest

from harness import make_message
from harness.ctl import Ctl
from harness.relay import SENDER
from queue_support import report
from rows_support import insert, message_of

ON = {"returnDomain": "bounces.relay.test"}
SIGNED = re.compile(r"b-[0-9a-f]{32}@bounces\.relay\.test")
OPT_OUT = b"X-Godwit-Return-Path: Off\r\n" + make_message()


def trace(relay, path):
    return relay.api.get(f"/return-paths/{path}")


def test_each_delivery_has_its_own_path_which_outlasts_its_message(relay, sink, store):
    recipients = [f"r{n}@example.test" for n in range(30)]
    sink.on("RCPT", "451 4.3.0 Later", match="r0@")
    relay.start({**ON, "queue": {"deferTimes": ["1h"]}})
    queue_id = relay.send(b"List-Id: <news.a.test>\r\nMessage-ID: <1@a.test>\r\n\r\nHi\r\n",
                          to=recipients)
    sink.wait_for_messages(29)
    relay.wait_for(lambda: [row.defer_count for row in store.deliveries()] == [1], "one deferral")
    tried = {re.search("<(.*)>", line)[1] for line in sink.commands if line.startswith("MAIL")}
    assert len(tried) == 30 and all(SIGNED.fullmatch(path) for path in tried)

    sink.behave()
    relay.restart()
    relay.api.post("/queue/actions/retry", {"id": queue_id}).ok()
    store.wait_until_empty()
    assert {message.sender for message in sink.messages} == tried
    for message in sink.messages:
        assert message.sender.startswith(message.parsed["X-Godwit-Delivery"] + "@")
        known = trace(relay, message.sender.upper()).ok()
        assert [known["recipient"]] == message.recipients
        assert (known["id"], known["sender"], known["list"], known["messageId"]) == (
            queue_id, SENDER, "<news.a.test>", "<1@a.test>")

    path = sink.messages[0].sender
    forged = path[:5] + "01"[path[5] == "0"] + path[6:]
    for stranger in forged, queue_id, "postmaster@bounces.relay.test":
        assert "no return path" in trace(relay, stranger).json["error"]


def test_a_path_expires(relay, sink, store):
    relay.start({**ON, "returnPathLifetime": "1s"})
    relay.send()
    path = sink.wait_for_message().sender
    relay.wait_for(lambda: "expired" in trace(relay, path).json.get("error", ""), "the expiry")


def test_null_senders_and_those_that_opt_out_keep_their_sender_and_share(relay, sink):
    relay.start({**ON, "zones": {"default": {"disabled": True}}})
    relay.send(sender="", to="null@example.test")
    relay.send(OPT_OUT, to=[f"out{n}@example.test" for n in range(20)])
    relay.reload({**ON, "zones": {"default": {"disabled": False}}})
    relay.wait_for_events("ACCEPTED", 21)
    assert sink.wait_for_message("null@example.test").sender == ""
    assert {message.sender for message in sink.messages} == {"", SENDER} and len(sink.messages) < 21

    relay.reload({**ON, "zones": {"default": {"disabled": False, "useReturnDomain": False}}})
    relay.send(to="zone@example.test")
    assert sink.wait_for_message("zone@example.test").sender == SENDER
    assert not any(message.parsed["X-Godwit-Delivery"] for message in sink.messages)


def test_the_original_sender_gets_the_notices_that_it_asked_for(relay, sink):
    sink.extensions.append("DSN")
    sink.on("RCPT", "550 5.1.1 User unknown", match="gone@")
    relay.start(ON)
    with relay.connect() as client:
        client.ehlo()
        client.command(f"MAIL FROM:<{SENDER}> RET=FULL ENVID=mine", 250)
        client.command("RCPT TO:<here@example.test> NOTIFY=SUCCESS", 250)
        client.command("RCPT TO:<gone@example.test>", 250)
        client.data(make_message())
    sink.wait_for_messages(3)
    notices = [message for message in sink.messages if message.recipients == [SENDER]]
    assert sorted(report(notice)["Action"] for notice in notices) == ["failed", "relayed"]
    assert all(notice.sender == "" and b"Envelope-Id: mine" in notice.body for notice in notices)
    sent = sink.wait_for_message("here@example.test")
    assert sent.options[-2:] == ["RET=HDRS", "ENVID=" + sent.parsed["X-Godwit-Delivery"]]
    assert "RCPT TO:<here@example.test>" in sink.commands
    known = trace(relay, sent.sender).ok()
    assert (known["notify"], known["envid"]) == ("SUCCESS", "mine")


def test_srs_keeps_the_senders_that_it_rewrites(relay, sink):
    relay.start({**ON, "plugins": {"core/srs": {
        "enabled": "sender", "secret": "s", "rewriteDomain": "srs.test",
        "excludeDomains": ["own.test"]}}})
    relay.send(sender="a@other.test", to="forwarded@example.test")
    relay.send(sender="a@own.test", to="own@example.test")
    forwarded = sink.wait_for_message("forwarded@example.test")
    assert forwarded.sender.startswith("SRS0=")
    assert trace(relay, forwarded.parsed["X-Godwit-Delivery"]).ok()["sender"] == "a@other.test"
    assert SIGNED.fullmatch(sink.wait_for_message("own@example.test").sender)


def test_a_tenant_has_its_own_domain_and_cannot_shed_its_token(relay, sink):
    api = relay.start().api
    unheard = api.put("/tenants/acme", {"returnDomain": "bounces.acme.test"})
    assert unheard.status == 400 and "No interface would take" in unheard.json["error"]
    interface = {"reports": True, "host": "127.0.0.1", "port": relay.reports_port}
    relay.reload({"smtpInterfaces": {"reports": interface}})
    for wrong in "a@b.test", "", "localhost", 7:
        assert api.put("/tenants/acme", {"returnDomain": wrong}).status == 400
    said = Ctl(relay.config_path)("tenant", "add", "acme", "--return-domain", "Rück.Acme.test.")
    assert "Its return domain is xn--rck-hoa.acme.test." in said
    api.put("/tenants/acme/domains/acme.test", {"verified": True, "type": "ed25519"}).ok()
    token = api.post("/tenants/acme/tokens").ok()["token"]
    for name, headers in ("in", {}), ("out", {"X-Godwit-Return-Path": "off"}):
        api.post("/send", {"from": "a@acme.test", "to": f"{name}@example.test", "text": "Hi",
                           "headers": headers},
                 headers={"Authorization": f"Bearer {token}"}).ok()
    relay.send(to="operator@example.test")

    path = sink.wait_for_message("in@example.test").sender
    assert path.endswith("@xn--rck-hoa.acme.test") and trace(relay, path).ok()["tenant"] == "acme"
    out = sink.wait_for_message("out@example.test")
    assert out.sender == "a@acme.test"
    assert trace(relay, out.parsed["X-Godwit-Delivery"]).ok()["recipient"] == "out@example.test"
    assert sink.wait_for_message("operator@example.test").sender == SENDER
    assert api.get(f"/return-paths/{path}",
                   headers={"Authorization": f"Bearer {token}"}).status == 403

    relay.reload({"smtpInterfaces": {"reports": None}})
    api.put("/tenants/acme", {"returnDomain": "rück.acme.test"}).ok()
    api.post("/send", {"from": "a@acme.test", "to": "unheard@example.test", "text": "Hi"},
             headers={"Authorization": f"Bearer {token}"}).ok()
    assert sink.wait_for_message("unheard@example.test").sender == "a@acme.test"
    api.delete("/tenants/acme").ok()
    assert trace(relay, path).status == 404


@pytest.mark.store("mongodb")
def test_another_node_knows_the_path_of_another_programs_row(relay, make_relay, sink, store):
    extras = {"from": "a@own.test", "list": "news", "tags": "spring"}
    queue_id = insert(store, data=extras, seq="Ünusual " * 20)
    kept = insert(store, data={"from": "a@own.test"}, skipReturnPath=True)
    relay.start(ON)
    path = message_of(sink, queue_id).sender
    assert SIGNED.fullmatch(path) and message_of(sink, kept).sender == "a@own.test"
    store.wait_until_empty()
    other = make_relay().start({"queue": {"instanceId": "other"}})
    known = trace(other, path).ok()
    assert (known["id"], known["list"], known["tags"]) == (queue_id, "news", ["spring"])
