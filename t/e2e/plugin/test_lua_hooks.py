"""Every hook, from Lua, and the examples."""

import base64
import contextlib
import json
import re
import signal
from pathlib import Path

import pytest

from harness import CLOSE, make_message
from harness.web_service import Answer, WebService
from harness.collectors import scrape
from lua_support import install, notes, refusal, wait_for_note
from dkim_support import Keys

ROOT = Path(__file__).resolve().parents[3]
HOOKS = re.findall(r'\] = "([a-z]+:\w+)"', (ROOT / "server/hook/hook.c").read_text())
HOOKS.remove("message:rewrite")  # Only built-in plugins can change a body.
LOGIN = {"smtpInterfaces": {"feeder": {"authentication": True}}}


@pytest.fixture
def service():
    with contextlib.closing(WebService()) as server:
        yield server


def example(relay, name, **options):
    relay.configure({"pluginsPath": str(ROOT / "examples/plugins"),
                     "plugins": {name: {"enabled": True, **options}}})
    return relay


def log_in(client, password, expect):
    return client.command(b"AUTH PLAIN " + base64.b64encode(b"\0ann\0" + password), expect)


def test_every_hook_runs_with_its_fields(relay, sink, ca):
    certificate = ca.issue("relay.test")
    install(relay, """
        local function brief(value) -- The log cuts long texts.
            if type(value) ~= "table" then return value end
            local kept = {}
            for key in ("action address envelope id interface method password recipient " ..
                        "remoteAddress response to user username"):gmatch("%a+") do
                kept[key] = value[key]
            end
            return kept
        end
        for _, hook in ipairs(app.config.hooks) do
            app.addHook(hook, function(first, ...)
                local subject = first.headers and first.headers:getFirst("Subject")
                if hook ~= "log:entry" or first.action == "QUEUED" then
                    note(hook, subject or false, brief(first), ...)
                end
                return true
            end)
        end""", hooks=HOOKS)
    relay.configure(LOGIN)
    relay.start({"queue": {"deferTimes": [1, 1]}, "smtpInterfaces": {"feeder": {
        "starttls": True, "key": str(certificate.key), "cert": str(certificate.cert)}}})
    sink.extensions.append("STARTTLS")
    sink.on("STARTTLS", ["220 Go on", CLOSE])
    sink.on("RCPT", "451 4.3.0 Later", match="slow@", times=1)
    sink.on("RCPT", "550 5.1.1 Who?", match="gone@")
    with relay.connect() as client:
        client.ehlo()
        client.starttls()
        client.ehlo()
        log_in(client, b"pw", 235)
        client.envelope(to=["slow@example.test", "gone@example.test"])
        queue_id = client.data(make_message(subject="Hi")).queue_id
    relay.wait_for_event("ACCEPTED", id=queue_id)
    relay.api.post("/send", {"from": "a@origin.test", "to": "b@example.test", "text": "x"},
                   headers={"X-Originating-IP": "192.0.2.9"}).ok()
    for hook in HOOKS:
        wait_for_note(relay, hook)

    def seen(hook, **fields):
        def found():
            return [note for note in notes(relay, hook) if fields.items() <= note[1].items()]
        return relay.wait_for(found, f"{hook} with {fields}")[0]

    assert notes(relay, "smtp:init")[0][1] == "feeder"
    assert notes(relay, "smtp:sni")[0][1] == "relay.test"
    seen("smtp:connect", remoteAddress="127.0.0.1", interface="feeder")
    assert seen("smtp:auth", method="PLAIN", username="ann", password="pw")[2]["secure"]
    assert seen("smtp:mail_from", address="sender@origin.test")[2]["user"] == "ann"
    seen("smtp:rcpt_to", address="gone@example.test")
    seen("smtp:data", id=queue_id, user="ann")
    assert seen("api:mail")[2]["remoteAddress"] == "127.0.0.1"
    seen("message:store", id=queue_id)
    seen("log:entry", id=queue_id)
    for hook in "message:headers", "message:queue", "queue:route":
        assert seen(hook, id=queue_id)[0] == "Hi"
    assert seen("queue:bounce", to="gone@example.test", response="550 5.1.1 Who?")[0] == "Hi"
    seen("queue:delayed", recipient="slow@example.test", response="451 4.3.0 Later")
    assert notes(relay, "queue:release")[0][1] in ("default", "bounces")

    slow = {"id": queue_id, "recipient": "slow@example.test", "user": "ann",
            "envelope": {"from": "sender@origin.test", "to": "slow@example.test"}}
    sent = {hook[7:]: seen(hook, **slow) for hook in HOOKS if hook.startswith("sender:")}
    assert {note[0] for note in sent.values()} == {"Hi"}
    assert sent["connect"][2] == {"host": "127.0.0.1", "hostname": "127.0.0.1", "port": sink.port,
                                  "localHostname": "relay.test"}
    assert "starting TLS" in sent["tlserror"][3]["message"]
    assert sent["connected"][4] is False
    assert sent["headers"][2]["options"]["localAddress"] == "127.0.0.1"
    assert sent["responseError"][3].items() >= {"responseCode": 451, "action": "defer"}.items()
    assert sent["delivered"][2]["accepted"] == ["slow@example.test"]


def test_plugins_run_in_order_and_only_where_enabled(relay, sink):
    source = """for _, hook in ipairs { "message:queue", "sender:fetch" } do
        for _, turn in ipairs { "1", "2" } do app.addHook(hook, function(mail)
            app.sleep(1)
            mail.trail = (mail.trail or "") .. app.config.mark .. turn
            mail.headers:update("X-Trail", mail.trail)
        end) end end"""
    install(relay, source, name="late", mark="b", ordering=2)
    install(relay, source, name="early", mark="a", ordering=1, enabled="receiver").start()
    relay.send()
    assert sink.wait_for_message().parsed["X-Trail"] == "a1a2b1b2b1b2"


def test_a_delivery_knows_its_past(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later", times=2)
    install(relay, """app.addHook("sender:fetch", function(delivery)
        note("past", delivery.created, delivery._deferred or false)
        delivery.isSuppressed = delivery._deferred and delivery._deferred.count == 2
    end)""").start({"queue": {"deferTimes": [1, 5]}})
    relay.wait_for_event("DROP", id=relay.send())
    (created, fresh), (_, once), (same, twice) = notes(relay, "past")
    assert re.fullmatch(r"20[-\d]+T[:.\d]+Z", created) and same == created and fresh is False
    assert (once["count"], twice["count"]) == (1, 2)
    assert once["first"] == once["last"] == twice["first"] < twice["last"] < twice["next"]
    assert scrape(relay)['zonemta_delivery_status{status="unknown",zone="default"}'] == 1


def test_a_login_needs_an_explicit_true(relay):
    relay.expect_error("^HOOK_FAILED")
    install(relay, """app.addHook("smtp:auth", function(auth)
        if auth.password ~= "forgotten" then return auth.password == "right" end
    end)""").start(LOGIN)
    with relay.connect() as client:
        client.ehlo()
        log_in(client, b"forgotten", 454)
        log_in(client, b"wrong", 535)
        log_in(client, b"right", 235)


def test_an_analyzer_reads_the_message(relay, sink):
    relay.expect_error("^HOOK_FAILED")
    install(relay, """
        app.addAnalyzerHook(function(envelope, source)
            if envelope.from == "early@origin.test" then return end
            local size, last = 0, ""
            for piece in source do
                size, last = size + #piece, (last .. piece):sub(-20)
                app.sleep(1)
            end
            if last:find("virus") then app.reject("554 5.7.1 Infected") end
            if last:find("junk") then app.drop() end
            assert(not last:find("crash"))
            envelope.seen = size
        end)
        app.addHook("sender:headers", function(delivery)
            delivery.headers:add("X-Seen", delivery.seen or "nothing")
        end)""").start()
    big = make_message(("x" * 98 + "\r\n") * 20000)
    assert refusal(relay, big + b"virus\r\n") == "554 5.7.1 Infected"
    assert refusal(relay, make_message("crash\r\n")).startswith("451 ")
    relay.send(make_message("junk\r\n"))
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        client.command("DATA", 354)
        client.write(big[:100000])
    relay.send(big, to="a@example.test")
    relay.send(big, to="b@example.test", sender="early@origin.test")
    assert sink.wait_for_message("a@example.test").parsed["X-Seen"] == str(len(big))
    assert sink.wait_for_message("b@example.test").parsed["X-Seen"] == "nothing"
    assert len(sink.messages) == 2


def test_each_recipient_gets_its_own_hooks_and_outcome(relay, sink, make_sink):
    other = make_sink("127.0.0.2", extensions=["AUTH PLAIN"])
    relay.expect_error("^HOOK_FAILED")
    install(relay, r"""
        local cases = {
            suppressed = { fetch = function(d) d.isSuppressed = true end },
            dropped = { headers = function() app.drop("Unsubscribed") end },
            refused = { fetch = function() app.reject("550 5.7.1 Not you") end },
            uncoded = { headers = function() app.reject("Not now") end },
            routed = { fetch = function(d)
                d.mx, d.mxPort = { { exchange = "127.0.0.2" } }, app.config.port
                d.mxAuth = { user = "u", pass = "p" }
                d.zoneAddressIPv4 = { address = "127.0.0.3", name = "tenant.test" }
            end },
            rewritten = { headers = function(d)
                d.envelope = { from = "srs@relay.test", to = "new@example.test" }
                d.headers:add("X-For", d.recipient)
            end },
            from = { headers = function(d) d.envelope.from = "a@b>\r\nRCPT TO:<c@d" end },
            to = { fetch = function(d) d.envelope.to = nil end },
            helo = { fetch = function(d) d.zoneAddressIPv4.name = "a\r\nQUIT" end },
            port = { fetch = function(d) d.mxPort = 70000 end },
            key = { headers = function(d) d.dkim.keys = { { domainName = "a.test" } } end },
            spared = { responseError = function(_, _, e) e.action = "defer" end },
            doomed = { responseError = function(_, _, e) e.action, e.category = "reject", "x" end },
            unsure = { responseError = error },
        }
        for _, hook in ipairs { "fetch", "connection", "headers", "responseError" } do
            cases["broken" .. hook] = { [hook] = error }
            app.addHook("sender:" .. hook, function(delivery, ...)
                local case = cases[delivery.recipient:match("%w+")]
                if case and case[hook] then case[hook](delivery, ...) end
            end)
        end""", port=other.port).start({"plugins": {"core/email-bounce": False}})
    sink.on("RCPT", "550 5.1.1 Who?", match="spared|unsure")
    sink.on("RCPT", "451 4.3.0 Later", match="doomed")
    outcomes = {
        "DROP": ["suppressed", "dropped"],
        "REJECTED": ["refused", "doomed"],
        "ACCEPTED": ["plain", "routed", "rewritten"],
        "DEFERRED": ["uncoded", "from", "to", "helo", "port", "key", "spared", "unsure",
                     "brokenfetch", "brokenconnection", "brokenheaders"],
    }
    relay.send(to=[f"{name}@example.test" for names in outcomes.values() for name in names])
    for event, names in outcomes.items():
        found = relay.wait_for_events(event, len(names))
        assert sorted(line["to"].partition("@")[0] for line in found) == sorted(names)
    relay.wait_for_event("REJECTED", category="x", code=451)
    assert "envelope.from" in relay.events("DEFERRED", to="from@example.test")[0]["response"]
    rewritten = sink.wait_for_message("new@example.test")
    assert rewritten.sender == "srs@relay.test"
    assert rewritten.parsed["X-For"] == "rewritten@example.test"
    assert "X-For" not in sink.wait_for_message("plain@example.test").parsed
    assert len(sink.messages) == 2
    routed = other.wait_for_message("routed@example.test").session
    assert (routed.peer, routed.helo, routed.auth) == (
        "127.0.0.3", "tenant.test", ("PLAIN", "u", "p"))


def test_hooks_can_stop_a_connection(relay, sink):
    relay.expect_error("^HOOK_FAILED")
    install(relay, """
        for _, hook in ipairs { "connecting", "connect", "tlserror", "connected" } do
            app.addHook("sender:" .. hook, function(delivery, options)
                assert(delivery.recipient ~= hook .. "@example.test")
                if hook == "connect" and delivery.recipient == "moved@example.test" then
                    options.port = 1
                end
            end)
        end""").start()
    sink.extensions.append("STARTTLS")
    sink.on("STARTTLS", ["220 Go on", CLOSE])
    for name, sessions in ("connecting", 0), ("connect", 0), ("moved", 0), ("tlserror", 1), (
            "connected", 3):
        relay.wait_for_event("DEFERRED", id=relay.send(to=f"{name}@example.test"),
                             category="plugin")
        assert len(sink.sessions) == sessions, name
    assert not [command for command in sink.commands if command.startswith("MAIL")]


def test_edits_are_made_once_when_a_host_hangs_up_during_a_hook(relay, sink, make_sink, dns):
    backup = make_sink("127.0.0.2", sink.port)
    dns.add("example.test", "MX", "1 a.test.", "2 b.test.")
    dns.add("a.test", "A", sink.host)
    dns.add("b.test", "A", backup.host)
    install(relay, """
        app.addHook("sender:connection", function(delivery)
            delivery.envelope.from = "x-" .. delivery.envelope.from
            delivery.headers:add("X-Via", delivery.mxHostname)
        end)
        app.addHook("sender:headers", function(delivery)
            if delivery.mxHostname == "a.test" then note("waiting") app.sleep(60000) end
        end)""").start({"zones": {"default": {"host": None}}, "hooks": {"timeout": "2m"}})
    relay.send()
    wait_for_note(relay, "waiting")
    sink.sessions[0].close()
    message = backup.wait_for_message()
    assert (message.sender, message.parsed.get_all("X-Via")) == ("x-sender@origin.test", ["b.test"])


def test_a_stop_gives_back_what_waits_and_finishes_what_was_delivered(relay, sink, service, store):
    install(relay, """
        app.addHook("sender:headers", function(delivery)
            if delivery.recipient == "held@example.test" then note("held") app.sleep(60000) end
        end)
        app.addHook("sender:delivered", function()
            app.http { url = app.config.url, body = "" }
            note("told")
        end)""", url=service.url).start({"hooks": {"timeout": "2m"}})
    service.open.clear()
    relay.wait_for_event("ACCEPTED", id=relay.send(to=["held@example.test", "a@example.test"]))
    wait_for_note(relay, "held")
    relay.signal(signal.SIGTERM)
    relay.wait_for(lambda: not sink.open_sessions, "the sender to wind down")
    service.open.set()
    assert relay.wait() == 0 and notes(relay, "told")
    assert [(row.recipient, row.defer_count) for row in relay.store.deliveries()] == [
        ("held@example.test", 0)]


def test_the_auth_example(relay, sink, service):
    def answer(request):
        status = {"right": 200, "wrong": 401, "outage": 500}[json.loads(request.body)["password"]]
        return Answer({"domains": ["Origin.test"]}, status)

    service.answer = answer
    relay.expect_error("the account service answered 500")
    example(relay, "auth", url=service.url).start(LOGIN)
    with relay.connect() as client:
        client.ehlo()
        log_in(client, b"outage", 454)
        log_in(client, b"wrong", 535)
        log_in(client, b"right", 235)
        client.command("MAIL FROM:<ann@other.test>", 550)
        client.envelope("ann@origin.test")
        client.data(make_message(), 250)
    assert sink.wait_for_message().sender == "ann@origin.test"


def test_the_routing_example(relay, sink, make_sink, redis):
    bulk, own = make_sink(), make_sink(extensions=["AUTH PLAIN"])
    redis.client.hset("tenant:bulk.test", "zone", "bulk")
    redis.client.hset("tenant:own.test",
                      mapping={"host": own.host, "port": own.port, "user": "u", "pass": "p"})
    relay.configure({"zones": {"bulk": {"host": bulk.host, "port": bulk.port}}})
    example(relay, "tenant-routing").start(redis.settings)
    for sender, where in ("a@bulk.test", bulk), ("a@own.test", own), ("a@other.test", sink):
        relay.send(sender=sender)
        assert where.wait_for_message().sender == sender
    assert own.sessions[0].auth == ("PLAIN", "u", "p")
    relay.expect_error("Redis")
    redis.kill()
    assert refusal(relay).startswith("451 ")


def test_the_dkim_example(relay, sink, service, folder):
    keys = Keys(folder)
    key = {"selector": "s", "privateKey": keys.make("signed.test", "s")}
    answers = {"signed.test": Answer(key),
               "keyless.test": Answer({}, 404), "down.test": Answer({}, 503)}
    service.answer = lambda request: answers[json.loads(request.body)["domain"]]
    relay.expect_error("the key service answered 503")
    example(relay, "dkim-service", url=service.url, token="t").start()
    for to in "a@example.test", "b@example.test":
        relay.send(sender="a@signed.test", to=to)
        assert keys.signers(sink.wait_for_message(to)) == ["s/signed.test"]
    assert len(service.requests) == 1
    relay.send(sender="a@keyless.test", to="c@example.test")
    assert keys.signers(sink.wait_for_message("c@example.test")) == []
    relay.wait_for_event("DEFERRED", id=relay.send(sender="a@down.test"), category="plugin")


def test_signatures_hold_whatever_hooks_do_to_dkim_and_the_header(relay, sink, folder):
    keys = Keys(folder)
    install(relay, """
        local kept
        app.addHook("sender:headers", function(delivery)
            delivery.headers:update("Subject", "Edited")
            delivery.envelope.from = "other@origin.test"
            kept = kept or { bodyHash = delivery.dkim.bodyHash, keys = { app.config.key } }
            delivery.dkim = delivery.recipient:match("^new") and { keys = kept.keys } or kept
        end)""", key={"domainName": "signed.test", "keySelector": "s",
                      "privateKey": keys.make("signed.test", "s")}).start()
    for name, lines in ("first", 1), ("kept", 2), ("new", 40_000):
        relay.send(make_message("A line.\r\n" * lines), to=f"{name}@example.test")
        assert keys.signers(sink.wait_for_message(f"{name}@example.test")) == ["s/signed.test"]


def test_a_bounce_hook_queues_mail_through_the_api(relay, sink):
    install(relay, """app.addHook("queue:bounce", function(bounce)
        app.http { url = app.config.url, json = {
            from = "relay@origin.test", to = "ops@example.test", subject = bounce.response } }
    end)""", url=f"http://127.0.0.1:{relay.api_port}/send").start()
    sink.on("RCPT", "550 5.1.1 Who?", match="gone@")
    relay.send(to="gone@example.test")
    assert sink.wait_for_message("ops@example.test").parsed["Subject"] == "550 5.1.1 Who?"


def test_routing_does_not_copy_the_recipients_for_each_of_them(relay):
    install(relay, """local lists, count = {}, 0
        app.addHook("queue:route", function(envelope, routing)
            if not lists[envelope.to] then lists[envelope.to], count = true, count + 1 end
            envelope.routed = (envelope.routed or 0) + 1
            assert(envelope.to[envelope.routed] == routing.recipient)
            assert(envelope.parsedEnvelope.from == "sender@origin.test")
            if envelope.routed == #envelope.to then note("routed", #envelope.to, count) end
            envelope.to = nil
        end)
        app.addHook("sender:fetch", function(delivery)
            if delivery.routed == 2 then note("kept", delivery.to, delivery.parsedEnvelope.from) end
        end)""").start()
    relay.send(to=[f"r{n}@example.test" for n in range(200)])
    size, copies = wait_for_note(relay, "routed")
    assert size == 200 and copies < 50
    pair = ["a@example.test", "b@example.test"]
    relay.send(to=pair)
    assert wait_for_note(relay, "kept") == [pair, "sender@origin.test"]
