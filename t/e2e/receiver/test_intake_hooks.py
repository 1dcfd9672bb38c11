"""Where the receiver runs its hooks, and what it makes of their verdicts."""

import json

import pytest

from harness import make_message
from intake_support import (answered_within, feeder, greeted, keep_mail_queued, password_line,
                            plain, stored_envelope, submit)


@pytest.fixture
def scripted(relay, folder):
    """Starts the relay with this text as its one script. `more` joins app.config."""
    def start(text, settings=None, **more):
        (folder / "mine.lua").write_text(text)
        relay.configure({"pluginsPath": folder,
                         "plugins": {"mine": {"enabled": "receiver", **more}}})
        return relay.start(settings)

    return start


def test_one_session_lasts_and_each_transaction_starts_afresh(scripted, sink):
    keep_mail_queued(sink)
    relay = scripted("""
        local interface
        app.addHook("smtp:init", function(name) app.sleep(50) interface = name end)
        app.addHook("smtp:connect", function(session) session.opened = interface end)
        app.addHook("smtp:mail_from", function(sender, session)
            session.count = (session.count or 0) + 1
            if sender.address == "old@origin.test" then
                sender.address = "new@ORIGIN.test"
                session.envelope.marked = true
                session.sendingZone = "bounces"
            end
        end)
        app.addHook("smtp:rcpt_to", function(recipient)
            recipient.address = recipient.address:gsub("%+.*@", "@")
        end)
        app.addHook("smtp:data", function(envelope, session)
            envelope.seen = app.json.encode(session)
        end)""")
    with greeted(relay) as client:
        client.command("MAIL FROM:<old@origin.test> body=8BITMIME SMTPUTF8", 250)
        for recipient in "a+1@example.test>", "b@example.test>", "A+2@example.test> NOTIFY=NEVER":
            client.command(f"RCPT TO:<{recipient}", 250)
        first = stored_envelope(relay, client.data(make_message()).queue_id)
        assert {row.zone for row in relay.store.deliveries()} == {"bounces"}
        second = json.loads(stored_envelope(relay, submit(client))["seen"])
        port = client.socket.getsockname()[1]
    assert (first["from"], first["to"]) == ("new@origin.test", ["A@example.test", "b@example.test"])
    assert json.loads(first["seen"]) == {
        "id": first["sessionId"], "interface": "feeder", "envelopeId": first["id"],
        "remoteAddress": "127.0.0.1", "remotePort": port, "clientHostname": "[127.0.0.1]",
        "localAddress": "127.0.0.1", "localPort": relay.port, "hostNameAppearsAs": "client.test",
        "transmissionType": "ESMTP", "secure": False, "tlsOptions": False, "user": False,
        "opened": "feeder", "count": 1, "sendingZone": "bounces",
        "envelope": {
            "marked": True,
            "mailFrom": {"address": "new@origin.test",
                         "args": {"BODY": "8BITMIME", "SMTPUTF8": True}},
            "rcptTo": [{"address": "A@example.test", "args": {"NOTIFY": "NEVER"}},
                       {"address": "b@example.test", "args": False}]}}
    assert second["count"] == 2 and "marked" not in second["envelope"]
    assert len(second["envelope"]["rcptTo"]) == 1


def test_verdicts_become_replies_in_order(scripted, sink):
    relay = scripted("""
        app.addHook("smtp:connect", function(session)
            assert(session.remoteAddress ~= "127.0.0.3")
            if session.remoteAddress == "127.0.0.2" then return app.reject("Go away") end
        end)
        local function judge(party)
            local word = party.address:match("^[a-z]*")
            if word == "slow" then app.sleep(50) end
            if word == "no" then return app.reject("Not you") end
            if word == "later" then return app.reject("450 Not now") end
            if word == "bye" then return app.reject("421 Enough") end
            if word == "spoil" then party.address = "a@b.test>\\r\\nDATA" end
            assert(word ~= "broken")
        end
        app.addHook("smtp:mail_from", judge)
        app.addHook("smtp:rcpt_to", judge)""")
    relay.expect_error("HOOK_FAILED")
    for source, reply in [("127.0.0.2", b"554 5.7.1 Go away"), ("127.0.0.3", b"421 4.3.0")]:
        with relay.connect(source=source, greet=False) as client:
            assert client.read_to_end().startswith(reply)
    words = {"no": "550 5.7.1 Not you", "later": "450 4.7.1 Not now", "broken": "451 4.3.0",
             "spoil": "451 4.3.0", "slow": "250"}
    with relay.connect(greet=False) as client:
        client.write("EHLO a.test\r\n" + "".join(
            f"{verb}:<{word}@a.test>\r\n" for verb in ("MAIL FROM", "RCPT TO") for word in words))
        assert [client.reply().code for _ in range(2)] == [220, 250]
        for expected in [*words.values()] * 2:
            assert str(client.reply()).startswith(expected)
        client.data(make_message(), 250)
        client.command("MAIL FROM:<>", 250)
        client.command("RCPT TO:<bye@a.test>", 421)
        assert client.read_to_end() == b""
    assert sink.wait_for_message().recipients == ["slow@a.test"]


@pytest.mark.parametrize("lmtp", [False, True])
def test_a_421_to_a_message_ends_the_session(scripted, lmtp):
    relay = scripted('app.addHook("message:queue", function() app.reject("421 Enough") end)',
                     feeder(lmtp=lmtp))
    with relay.connect() as client:
        client.command("LHLO a.test" if lmtp else "EHLO a.test", 250)
        client.envelope(to=["a@example.test", "b@example.test"])
        client.command("DATA", 354)
        client.write(make_message() + b".\r\nNOOP\r\nQUIT\r\n")
        assert client.read_to_end() == b"421 4.7.1 Enough\r\n"


def test_a_waiting_hook_holds_up_only_its_client_and_ends_with_it(scripted):
    relay = scripted("""
        app.addHook("smtp:mail_from", function(sender)
            if sender.address == "slow@a.test" then app.sleep(600000) end
        end)""", {"hooks": {"timeout": "1h"}, "shutdownTimeout": "1h"})
    with greeted(relay) as closing, greeted(relay) as resetting:
        closing.write("MAIL FROM:<slow@a.test>\r\n")
        resetting.write("MAIL FROM:<slow@a.test>\r\nNOOP\r\n")
        relay.send()
        assert not answered_within(closing, 0) and not answered_within(resetting, 0)
        resetting.reset()
    relay.stop()  # It would wait for a hook that still ran.


def test_a_script_checks_logins(scripted, folder):
    relay = scripted("""
        app.addHook("smtp:connect", function(session)
            if session.remoteAddress == "127.0.0.2" then session.user = "printer" end
        end)
        app.addHook("smtp:auth", function(auth)
            auth.username = auth.username:lower()
            assert(auth.username ~= "broken")
            if auth.username == "banned" or auth.method ~= "XCLIENT" and auth.password ~= "secret"
            then return app.reject("No") end
            return true
        end)""", feeder(authentication=True, useXClient=True))
    relay.expect_error("HOOK_FAILED")
    with greeted(relay) as client:
        assert str(client.command(plain("alice", "wrong"))) == "535 5.7.8 No"
        client.command(plain("broken", "secret"), 454)
        client.command("MAIL FROM:<>", 530)
        client.command(plain("ALICE", "secret"), 235)
        relay.wait_for_event("QUEUED", id=submit(client), user="alice")
        client.command("XCLIENT NAME=far.test", 220)
        client.ehlo()
        client.command("MAIL FROM:<>", 530)
        client.command("XCLIENT LOGIN=Bob", 220)
        client.ehlo()
        relay.wait_for_event("QUEUED", id=submit(client), user="bob")
        client.command("XCLIENT LOGIN=banned", 535)
        assert client.read_to_end() == b""
    with greeted(relay, source="127.0.0.2") as client:
        relay.wait_for_event("QUEUED", id=submit(client), user="printer")
    (folder / "passwords").write_text(password_line("bob", "secret") +
                                      password_line("banned", "secret"))
    relay.restart(feeder(passwordFile=folder / "passwords"))
    with greeted(relay) as client:
        for user, code in [("alice", 535), ("banned", 535), ("bob", 235)]:
            client.command(plain(user, "secret"), code)


def test_a_script_that_checks_no_logins_lets_nobody_in(relay, folder):
    (folder / "mine.lua").write_text('app.addHook("smtp:connect", function() end)')
    relay.configure({"pluginsPath": folder, "plugins": {"mine": {"enabled": "receiver"}},
                     **feeder(authentication=True)})
    with greeted(relay.start()) as client:
        client.command(plain("anyone", "anything"), 535)
        client.command("MAIL FROM:<sender@origin.test>", 530)


def test_a_script_supplies_certificates(scripted, ca):
    own, supplied = ca.issue("relay.test", "bad.test", "broken.test"), ca.issue("shop.test")
    relay = scripted("""
        app.addHook("smtp:sni", function(name, data)
            app.sleep(20)
            assert(name ~= "broken.test")
            if name == "shop.test" then data.key, data.cert = app.config.key, app.config.cert end
            if name == "bad.test" then data.key, data.cert = app.config.cert, app.config.cert end
        end)""", feeder(secure=True, key=own.key, cert=own.cert),
                     key=supplied.key.read_text(), cert=supplied.cert.read_text())
    relay.expect_error("HOOK_FAILED.*smtp:sni")
    for name, expected in [("shop.test", supplied), ("relay.test", own), ("bad.test", own),
                           ("broken.test", own)]:
        with relay.connect(greet=False) as client:
            assert client.handshake(ca.client_context(), name).getpeercert(True) == expected.der()
            client.reply(220)
            client.ehlo()
            submit(client)
    assert len(relay.events("HOOK_FAILED")) == 2
