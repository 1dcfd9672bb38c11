"""The table `rules`, on every way in, and the guard against an open relay."""

import contextlib

from access_support import add_tenant, send_as
from dkim_support import Keys
from harness.milter import Milter, packet
from intake_support import feeder, greeted
from lua_support import install
from queue_support import act, report, search
from tools_support import GODWITCTL, run_tool

ARCHIVE, TESTER = "archive@copies.test", "qa@staging.test"
REWRITING = {
    "senders": {"root@*": "ops@origin.test", "*@lan.test": "*@origin.test"},
    "recipients": {"@old.test": "*@new.test"},
    "aliases": {"team@new.test": ["ann@new.test", "bob@new.test"]},
    "removeHeaders": ["X-Internal-*"],
    "addHeaders": {"X-Organization": "Bücher"},
}


def submit(relay, sender, *recipients, header=b"Subject: Hi\r\n"):
    """Each recipient is the rest of a RCPT command."""
    with greeted(relay) as client:
        client.command(f"MAIL FROM:<{sender}>", 250)
        for recipient in recipients:
            client.command(f"RCPT TO:{recipient}", 250)
        return client.data(header + b"\r\nroot@lan.test\r\n").text.split()[-1]


def rcpt_commands(sink):
    return sorted(line[len("RCPT TO:"):] for line in sink.commands if line.startswith("RCPT"))


def test_addresses_and_fields_change_before_routing_and_signing(relay, sink, store):
    keys = Keys(relay.folder)
    keys.file("origin.test", "s")
    sink.extensions.append("DSN")
    relay.start({"rules": REWRITING, "dkim": {"keyFolder": str(relay.folder / "keys")}, "zones": {
        "new": {"host": sink.host, "port": sink.port, "recipientDomains": ["new.test"]},
        "marked": {"host": sink.host, "port": sink.port,
                   "routingHeaders": {"X-Internal-Zone": "marked"}}}})
    relay.api.post("/suppressionlist", {"address": "gone@new.test"}).ok()
    submit(relay, "root@host.test", "<Ann@new.test> NOTIFY=NEVER",
           "<team@old.test> NOTIFY=SUCCESS,FAILURE", "<a+b@old.test>",
           "<c@old.test> ORCPT=rfc822;first@x.test", "<gone@old.test>",
           header=b"From: Cron <root@host.test>\r\nX-Organization: Forged\r\nX-Internal-Id: 7\r\n"
                  b"To: All: team@old.test,\r\n\t\"B, A\" <a+b@old.test>;\r\n")
    assert {line["zone"] for line in relay.wait_for_events("ACCEPTED", 4)} == {"new"}
    store.wait_until_empty()
    assert rcpt_commands(sink) == [
        "<Ann@new.test> NOTIFY=SUCCESS,FAILURE", "<a+b@new.test> ORCPT=rfc822;a+2Bb@old.test",
        "<bob@new.test> NOTIFY=FAILURE ORCPT=rfc822;team@old.test",
        "<c@new.test> ORCPT=rfc822;first@x.test"]
    message = sink.messages[0]
    assert (message.sender, message.body) == ("ops@origin.test", b"root@lan.test\r\n")
    assert message.header.endswith(b"From: Cron <ops@origin.test>\r\n"
                                   b"To: All: team@new.test,\r\n\t\"B, A\" <a+b@new.test>;\r\n")
    assert message.parsed.get_all("X-Organization") == ["Bücher"] and message.header.isascii()
    assert keys.verifies(message.data)

    marked = submit(relay, "", "<m@old.test>", header=b"X-Internal-Zone: marked\r\n")
    relay.wait_for_event("ACCEPTED", id=marked, zone="marked")
    assert b"X-Internal" not in sink.wait_for_message("m@new.test").data

    fields = {"from": "app@lan.test", "subject": "Hi", "text": "Hello"}
    answer = relay.api.post("/send", fields | {"to": "send@old.test"}).ok()
    assert (answer["from"], answer["to"]) == ("app@origin.test", ["send@new.test"])
    relay.api.post("/send-raw", body=b"From: app@lan.test\r\nTo: raw@old.test\r\n\r\nHi\r\n").ok()
    batch = {"template": fields, "recipients": [{"to": "batch@old.test"}]}
    relay.api.post("/send-batch", batch).ok()
    for name in "send", "raw", "batch":
        message = sink.wait_for_message(f"{name}@new.test")
        assert message.sender == message.parsed["From"] == "app@origin.test"
        assert message.parsed["To"] == f"{name}@new.test" and keys.verifies(message.data)

    (relay.folder / "sendmail.toml").write_text(f'relay = "127.0.0.1:{relay.port}"\n')
    run_tool(GODWITCTL, "sendmail", "-t", "-f", "root",
             text=b"From: root (Cron)\nTo: cron@old.test\n\nHi\n",
             env={"GODWIT_SENDMAIL_CONFIG": relay.folder / "sendmail.toml"})
    assert b"From: ops@origin.test (Cron)\r\n" in sink.wait_for_message("cron@new.test").header


def test_a_tenant_is_held_to_what_it_wrote(relay, sink):
    relay.start({"rules": {"senders": {"root@*": "ops@origin.test", "me@acme.test": "me@brand.test",
                                       "*@other.test": "*@acme.test"}}})
    acme = add_tenant(relay, "acme")
    send_as(acme, "acme", to="named@example.test")
    assert sink.wait_for_message("named@example.test").sender == "me@brand.test"
    send_as(acme, "acme", to="any@example.test", **{"from": "root@acme.test"})
    message = sink.wait_for_message("any@example.test")
    assert message.sender == message.parsed["From"] == "root@acme.test"
    forged = b"From: me@other.test\r\nTo: r@example.test\r\n\r\nHi\r\n"
    assert acme.post("/send-raw", body=forged).status == 403


def test_the_sender_never_learns_of_a_blind_copy(relay, sink, store):
    relay.start({"rules": {"blindCopy": [ARCHIVE]}, "queue": {"deferTimes": ["1h"]}})
    submit(relay, "a@origin.test", "<plain@copies.test>")
    copy = sink.wait_for_message(ARCHIVE)
    assert (copy.sender, copy.recipients) == ("", [ARCHIVE])  # The sink offers no DSN.
    assert b"archive" not in sink.wait_for_message("plain@copies.test").data
    store.wait_until_empty()

    sink.extensions.append("DSN")
    sink.on("RCPT", "550 5.1.1 No such user", match="archive|missing")
    relay.reload({"zones": {"default": {"connectionCache": {"reuseCount": 1}}}})
    submit(relay, "a@origin.test", "<missing@example.test>")
    notice = sink.wait_for_message("a@origin.test")
    relay.wait_for_event("REJECTED", to=ARCHIVE)
    store.wait_until_empty()
    assert b"archive" not in notice.data and len(relay.events("QUEUE_BOUNCE")) == 1
    assert len(relay.events("REJECTED", to=ARCHIVE)) == 1  # The notice was not copied.
    assert f"<{ARCHIVE}> NOTIFY=NEVER" in rcpt_commands(sink)

    sink.behave()
    sink.on("RCPT", "451 4.3.0 Later")
    acme = add_tenant(relay, "acme", quota={"hour": 1})
    acme.post("/suppressions", {"address": ARCHIVE}).ok()
    answer = acme.post("/send", {"from": "me@acme.test", "to": "r@example.test", "text": "Hi"}).ok()
    assert answer["to"] == ["r@example.test"]
    relay.wait_for_events("DEFERRED", 2, id=answer["id"])
    assert len(search(relay)) == 2
    for path in "/queue/messages", f"/queue/messages/{answer['id']}", f"/history/{answer['id']}":
        shown = relay.wait_for(lambda: "Later" in (text := str(acme.get(path).json)) and text, path)
        assert "archive" not in shown


def test_nothing_escapes_a_redirection(relay, sink, store):
    sink.extensions.append("DSN")
    sink.on("MAIL", "451 4.3.0 Later", times=1)
    relay.start({"queue": {"deferTimes": ["1h"]}})
    earlier = relay.send()
    relay.wait_for_event("DEFERRED", id=earlier)
    install(relay, """
        app.addHook("message:queue", function(envelope)
            if envelope.from ~= "" then table.insert(envelope.to, "hook@example.test") end
        end)
        app.addHook("queue:route", function(_, routing) routing.recipient = "route@x.test" end)
        local function divert(delivery) delivery.envelope.to = "late@example.test" end
        app.addHook("sender:fetch", divert)
        app.addHook("sender:headers", divert)""")
    with contextlib.closing(Milter()) as milter:
        milter.replies = {"E": packet("+", "<milter@example.test>") + packet("c")}
        relay.reload({"rules": {"redirect": TESTER, "blindCopy": ARCHIVE},
                      "plugins": {"core/milter": {"enabled": True, "servers": milter.address}}})
        submit(relay, "a@origin.test", "<a@example.test> NOTIFY=SUCCESS", "<b@example.test>",
               header=b"To: a@example.test\r\n")
        message, notice = sink.wait_for_messages(2)
    assert message.parsed["X-Godwit-Original-To"].split(", ") == [
        f"{name}@example.test" for name in ("a", "b", "milter", "hook")]
    assert message.parsed["To"] == "a@example.test"
    assert notice.parsed["X-Godwit-Original-To"] == "a@origin.test"
    assert report(notice, TESTER)["Action"] == "relayed"
    relay.wait_for(lambda: len(store.deliveries()) == 1, "only the earlier mail to be left")
    act(relay, "retry", id=earlier)
    assert "rules.redirect" in relay.wait_for_events("DEFERRED", 2, id=earlier)[1]["response"]
    assert [line.split()[:2] for line in rcpt_commands(sink)] == [
        [f"<{TESTER}>", "NOTIFY=NEVER"]] * 2 + [["<recipient@example.test>"]]  # The first attempt.


def test_an_open_relay_stops_the_check_the_start_and_a_reload(relay):
    halves = ["0.0.0.0/1", "128.0.0.0/1"]
    relay.start()
    relay.expect_error("openRelay", "reload")
    relay.reload(feeder(useXClient=True, allowedNetworks=halves), until="openRelay = true")
    relay.send()
    relay.stop()
    for arguments in ["--check-config"], []:
        done = relay.run(*arguments)
        assert done.returncode != 0 and "openRelay = true" in done.stderr
    relay.configure(feeder(openRelay=True))
    assert relay.run("--check-config").returncode == 0
