"""Every way in resolves to one tenant, which sends only as itself."""

import os
import pwd

import pytest

from access_support import Account, add_tenant, connect_as, logged_in, send_as
from harness import Client
from harness.api import Api, Upload
from harness.procfs import frozen
from intake_support import (feeder, greeted, keep_mail_queued, password_line, plain,
                            stored_envelope, submit)
from lua_support import install
from rows_support import insert
from tools_support import GODWITCTL, run_tool

LOGINS = feeder(authentication=True, authOptional=True, authFailureDelay=1, maxBadCommands=100)
UID = 40010

# proto/originators.h has its own table. These show that each way in uses it.
OWN = ["From: me@acme.test", "From: Doe, Jo <ME@News.ACME.test>", "From: Tea @ Home <me@acme.test>",
       'From: "jo@other.test via Shop"\r\n <me@acme.test>\r\nSender: app@acme.test']
FOREIGN = ["From: boss@other.test", "From: me@acme.test,\r\n boss@other.test",
           "From: me@acme.test\r\nfrom : boss@other.test", "From: boss@other.test <me@acme.test>",
           "From: me@acme.test\r\nSender: boss@other.test", "From: me@unverified.test",
           "From: me@notacme.test", "From: me@shop.acme.test", "From: boss@other.test(x).acme.test",
           "From: me@acme.test\rFrom: boss@other.test", "From: me@acme.test\nFrom: boss@other.test"]


def letter(header="From: me@acme.test", body="Hello."):
    return f"{header}\r\nTo: r@example.test\r\n\r\n{body}\r\n".encode()


def by_smtp(client, message=letter(), sender="me@acme.test"):
    client.envelope(sender, "r@example.test")
    return client.data(message)


@pytest.mark.parametrize("hooks", [False, True])
def test_a_tenant_sends_only_from_its_verified_domains(relay, sink, hooks):
    keep_mail_queued(sink)
    if hooks:
        install(relay, 'app.addHook("message:headers", function(e) e.tenant = "other" end) '
                       'app.addHook("smtp:mail_from", function() end)')
    relay.start(LOGINS)
    acme, _ = add_tenant(relay, "acme"), add_tenant(relay, "other")
    relay.api.put("/tenants/acme/domains/unverified.test", {"type": "ed25519"}).ok()
    relay.api.put("/tenants/other/domains/shop.acme.test",
                  {"verified": True, "type": "ed25519"}).ok()
    envelope = {"from": "me@acme.test", "to": "r@example.test"}
    with logged_in(relay, "ACME") as client:
        for header in OWN:
            for queue_id in (by_smtp(client, letter(header)).queue_id,
                             acme.post("/send-raw", body=letter(header)).ok()["id"]):
                assert stored_envelope(relay, queue_id)["_tenant"] == "acme"
        for header in FOREIGN:
            assert by_smtp(client, letter(header)).code == 550, header
            assert acme.post("/send-raw", body=letter(header)).status == 403, header
            raw = {"raw": letter(header).decode(), "envelope": envelope}
            assert acme.post("/send", raw).status == 403, header
        refusal = client.command("MAIL FROM:<boss@other.test>", 550)
        assert "other.test is not a verified domain of the tenant acme" in refusal.text
        for sender in "me", "me@[192.0.2.1]":
            client.command(f"MAIL FROM:<{sender}>", 550)
        assert by_smtp(client, letter("Subject: The sender is the author")).code == 250
        assert by_smtp(client, sender="").code == 250
        assert by_smtp(client, letter("Subject: From nobody"), sender="").code == 550
    for fields in ({"from": "boss@other.test"}, {"sender": "boss@other.test"},
                   {"envelope": {"from": "boss@other.test"}},
                   {"envelope": {"from": "a@[192.0.2.1]"}}):
        assert acme.post("/send", envelope | fields).status == 403, fields
    assert acme.post("/send-raw", body=letter("From: root")).status == 403
    assert len(relay.store.messages()) == 2 * len(OWN) + 2

    relay.api.put("/tenants/acme", {"forward": True}).ok()
    with logged_in(relay, "acme") as client:
        forwarded = by_smtp(client, letter("From: boss@other.test"), "boss@other.test").queue_id
    assert stored_envelope(relay, forwarded)["_tenant"] == "acme"
    with greeted(relay) as client:
        assert "_tenant" not in stored_envelope(relay, submit(client))


def test_a_tenant_chooses_no_user_zone_or_tenant(relay, sink):
    keep_mail_queued(sink)
    zone = {"host": sink.host, "port": sink.port}
    relay.configure({
        "zones": {"own": zone, "vip": zone | {
            "routingHeaders": {"x-class": "vip"}, "originAddresses": ["192.0.2.1", "127.0.0.1"],
            "senderDomains": ["vip.test"]}},
        "plugins": {"core/default-headers": {"allowRoutingHeaders": ["api", "feeder"]}}})
    acme = add_tenant(relay.start(LOGINS), "acme")
    message = letter("From: me@acme.test\r\nX-Sending-Zone: vip\r\nX-Class: vip")
    claims = {"X-Authenticated-User": "boss", "X-Originating-IP": "192.0.2.1"}

    def sent():
        with logged_in(relay, "acme") as client:
            ids = [by_smtp(client, message).queue_id]
        ids.append(acme.post("/send-raw", body=message, headers=claims).ok()["id"])
        ids.append(send_as(acme, "acme", envelope={"sendingZone": "vip", "_tenant": "other",
                                                   "user": "boss", "id": "abc"}))
        rows = [relay.api.get(f"/queue/messages?id={each}").ok()["rows"][0] for each in ids]
        return [(row["zone"], row["user"], row["tenant"]) for row in rows]

    assert sent() == [("default", user, "acme") for user in ("acme", None, None)]
    relay.api.put("/tenants/acme", {"forward": True}).ok()
    relay.wait_for_event("DEFERRED", id=send_as(acme, "vip"), zone="default")
    relay.api.put("/tenants/acme", {"zone": "own"}).ok()
    assert sent() == [("own", user, "acme") for user in ("acme", None, None)]
    relay.wait_for_event("DEFERRED", id=relay.send(message), zone="vip")

    relay.reload({"zones": {"own": None}})
    relay.wait_for(lambda: acme.post("/send-raw", body=message).status == 503, "the zone to go")


@pytest.mark.store("mongodb")
def test_another_programs_key_named_tenant_makes_mail_no_tenants(relay, sink, store):
    acme = add_tenant(relay.start(), "acme")
    add_tenant(relay, "gone")
    relay.api.delete("/tenants/gone").ok()
    for queue_id in [insert(store, data={"from": "a@origin.test", "tenant": name}, tenant=name)
                     for name in ("acme", "gone")]:
        assert "tenant" not in relay.wait_for_event("ACCEPTED", id=queue_id).fields
    assert not acme.get("/history").ok()["events"]


def test_mistakes_get_4xx_for_a_tenant_and_zonemtas_500_for_the_operator(relay):
    install(relay, 'app.addHook("api:mail", function(e) if e.from == "no@acme.test" then '
                   'app.reject("Not this one") end end)')
    relay.configure({"plugins": {"core/api-send": {"enabled": "main", "maxRecipients": 2}}})
    acme = add_tenant(relay.start(LOGINS), "acme", maxSize=2000)
    good = {"from": "me@acme.test", "to": "r@example.test"}
    for fields, status in [({"to": ""}, 400), ({"to": "not an address"}, 400), ({"date": -1}, 400),
                           ({"to": [f"r{n}@example.test" for n in range(3)]}, 400),
                           ({"from": "no@acme.test"}, 403)]:
        refusals = acme.post("/send", good | fields), relay.api.post("/send", good | fields)
        assert [each.status for each in refusals] == [status, 500], fields
        assert refusals[0].json == refusals[1].json and "Retry-After" not in refusals[0].headers

    large = letter(body="A line.\r\n" * 300)
    assert acme.post("/send-raw", body=large).status == 413
    assert acme.post("/send", good | {"text": "x" * 2000}).status == 413
    with logged_in(relay, "acme") as client:
        client.command("MAIL FROM:<me@acme.test> SIZE=2001", 552)
        assert by_smtp(client, large).code == 552
    relay.api.post("/send-raw", body=large).ok()


def test_logins_stand_beside_the_interfaces_own_and_guessing_is_slowed(relay, sink, folder):
    keep_mail_queued(sink)
    (passwords := folder / "passwords").write_text(
        password_line("alice", "hers") + password_line("acme", "old"))
    add_tenant(relay.start(feeder(authentication=True, passwordFile=passwords, useXClient=True,
                                  authFailureDelay="1m")), "acme")
    with logged_in(relay, "alice", "hers") as client:
        assert "_tenant" not in stored_envelope(relay, submit(client))
    with logged_in(relay, "acme") as client:
        client.command("XCLIENT LOGIN=alice", 550)
    with greeted(relay) as client:
        client.command("XCLIENT LOGIN=acme ADDR=192.0.2.1", 220)
        client.ehlo()
        client.command("MAIL FROM:<boss@other.test>", 550)
        assert stored_envelope(relay, by_smtp(client).queue_id)["_tenant"] == "acme"
    with greeted(relay) as client:
        client.command(plain("acme", "old"), 535)
    clients = [greeted(relay) for _ in range(18)]
    for client in clients:
        client.write(plain("acme", "guess") + "\r\n")
    relay.wait_for_events("AUTHFAIL", 19, user="acme")
    assert any("Too many failed" in line["cause"] for line in relay.events("AUTHFAIL"))
    for client in clients:
        client.close()


def test_what_is_revoked_stops_on_open_connections(relay, make_relay, store):
    relay.start(feeder(authentication=True, authFailureDelay=1))
    manager = relay
    if store.name == "mongodb":
        manager = make_relay({"queue": {"instanceId": "manager"}}).start()
    token = add_tenant(manager, "acme").token
    acme = Api(relay.api_port, token)
    relay.wait_for(lambda: acme.get("/access").status == 200, "the token to be known")

    def login_code(password):
        with greeted(relay) as client:
            return client.command(plain("acme", password)).code

    with logged_in(relay, "acme") as idle, logged_in(relay, "acme") as midway:
        assert by_smtp(idle).code == 250
        midway.envelope("me@acme.test")
        manager.api.put("/tenants/acme/logins/acme", {"password": "another"}).ok()
        relay.wait_for(lambda: login_code("secret") == 535, "the old password to fail")
        idle.command("MAIL FROM:<me@acme.test>", 421)
        midway.data(letter(), 421)

    action = b'{"all": true}'
    with Upload(acme, "POST /send-raw", letter(), hold_back=3) as sending, Upload(
            acme, "POST /queue/actions/delete", action, "Content-Type: application/json",
            hold_back=3) as deleting:
        acme.get("/access").ok()
        listed, = manager.api.get("/tenants/acme/tokens").ok()["tokens"]
        manager.api.delete(f"/tenants/acme/tokens/{listed['id']}").ok()
        relay.wait_for(lambda: acme.get("/access").status == 401, "the token to fail")
        assert sending.finish().status == deleting.finish().status == 401

    with logged_in(relay, "acme", "another") as client:
        manager.api.delete("/tenants/acme").ok()
        relay.wait_for(lambda: login_code("another") == 535, "the login to go")
        client.command("MAIL FROM:<me@acme.test>", 421)
    assert acme.post("/send-raw", body=letter()).status == 401
    assert len(relay.events("QUEUED")) == 1


def smtp_as(uid, relay):
    client = Client(relay.port)
    client.close()
    client.socket = connect_as(uid, "127.0.0.1", relay.port)
    client.reply(220)
    client.ehlo()
    return client


@pytest.mark.root
def test_a_local_account_cannot_step_around_its_tenant(relay, sink):
    keep_mail_queued(sink)
    relay.start(feeder(useXClient=True, useXForward=True, allowedNetworks=["127.0.0.1"]))
    add_tenant(relay, "acme")
    relay.api.put(f"/tenants/acme/accounts/{UID}").ok()
    site, stranger = Account(relay.api_port, uid=UID), Account(relay.api_port, uid=UID + 1)
    foreign = letter("From: boss@other.test")
    assert stored_envelope(relay, send_as(site, "acme"))["_tenant"] == "acme"
    assert site.post("/send-raw", body=foreign).status == site.get("/metrics").status == 403
    assert site.get("/access").ok()["tenant"] == "acme"
    assert "_tenant" not in stored_envelope(relay, send_as(stranger, "other"))
    assert relay.api.get("/access").ok() == {"scope": "all"}

    for command, code in ("XCLIENT LOGIN=boss", 220), ("XFORWARD ADDR=192.0.2.1", 250):
        with smtp_as(UID, relay) as client:
            client.command(command, code)
            client.command("MAIL FROM:<me@acme.test>", 550)

    # The kernel names nobody for a socket that has been closed.
    with frozen(relay.child("api")), connect_as(UID, "127.0.0.1", relay.api_port) as gone:
        gone.sendall(b"POST /send-raw HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
                     % (len(foreign), foreign))
    relay.wait_for(lambda: any("does not say" in line["cause"]
                               for line in relay.events("HTTP_DENIED")), "the refusal")
    gone = smtp_as(UID, relay)
    with frozen(relay.child("receiver")), gone:
        gone.write(b"MAIL FROM:<boss@other.test>\r\nRCPT TO:<r@example.test>\r\nDATA\r\n"
                   + foreign + b".\r\n")
    refusal = relay.wait_for_event("SENDER_REFUSED", **{"from": "boss@other.test"})
    assert "does not say" in refusal["cause"]

    with smtp_as(UID, relay) as client:
        assert stored_envelope(relay, by_smtp(client).queue_id)["_tenant"] == "acme"
        assert by_smtp(client, foreign).code == 550
        assert len(relay.store.messages()) == 3
        relay.api.delete("/tenants/acme").ok()
        relay.wait_for(lambda: site.get("/metrics").status == 200, "the account to be released")
        client.command("MAIL FROM:<boss@other.test>", 421)


def test_phps_mail_is_known_by_its_account(relay, sink, folder):
    add_tenant(relay.start(), "acme")
    relay.api.put(f"/tenants/acme/accounts/{pwd.getpwuid(os.getuid()).pw_name}").ok()
    (folder / "sendmail").symlink_to(GODWITCTL)
    command = folder / "sendmail", "-t", "-i"
    env = {"GODWIT_SENDMAIL_RELAY": f"127.0.0.1:{relay.port}"}
    assert run_tool(*command, text=letter(), env=env) == ("", "")
    assert sink.wait_for_message().sender == "me@acme.test"
    relay.wait_for_event("ACCEPTED", tenant="acme")
    for more, text in ([], letter("From: boss@other.test")), (["-fboss@other.test"], letter()):
        _, complaint = run_tool(*command, *more, text=text, env=env, expect=os.EX_UNAVAILABLE)
        assert "other.test is not a verified domain" in complaint
