"""What intake does while its hooks run, and with what they leave."""

import pytest

from harness import make_message
from lua_support import install, refusal, wait_for_note


def test_every_hook_may_refuse_drop_or_fail_and_leaves_nothing(relay, sink, store):
    hooks = ["smtp:data", "message:store", "message:headers", "message:queue", "queue:route"]
    relay.expect_error("^HOOK_FAILED")
    install(relay, """
        local deeds = { refuse = function() app.reject("No") end, drop = app.drop,
                        fail = function() error("broken") end }
        for n, hook in ipairs(app.config.hooks) do
            app.addHook(hook, function(envelope)
                local deed, at = envelope.from:match("(%a+)(%d)@")
                if tonumber(at) == n then deeds[deed]() end
            end)
        end""", hooks=hooks).start()
    message = make_message("A line.\r\n" * 40_000)
    for n in range(1, len(hooks) + 1):
        assert refusal(relay, message, sender=f"refuse{n}@origin.test").startswith("450 ")
        assert refusal(relay, message, sender=f"fail{n}@origin.test").startswith("451 ")
        relay.wait_for_event("DROP", id=relay.send(message, sender=f"drop{n}@origin.test"))
    relay.wait_for_events("NOQUEUE", 2 * len(hooks))
    store.wait_until_empty()
    assert not sink.messages and not relay.events("QUEUED")


def test_each_recipient_is_routed_and_keeps_its_parameters(relay, sink, make_sink, store):
    other = make_sink("127.0.0.2")
    other.extensions.append("DSN")
    relay.expect_error("^BAD_ENVELOPE")
    install(relay, """
        app.addHook("smtp:connect", function(session) session.sendingZone = "bounces" end)
        app.addHook("message:headers", function(envelope)
            table.insert(envelope.to, 1, "archive@example.test")
            envelope.headers:add("X-Seen", envelope.parsedEnvelope.from)
        end)
        app.addHook("queue:route", function(envelope, routing)
            app.sleep(1)
            local name = routing.recipient:match("%a+")
            if name == "archive" then routing.deliveryZone = "default" end
            if name == "lost" then routing.deliveryZone = "nowhere" end
            if name == "direct" then
                routing.mxData = { mx = "127.0.0.2", mxPort = app.config.port, id = "forged" }
            end
        end)""", port=other.port).start()
    with relay.connect() as client:
        client.ehlo()
        client.envelope(to="plain@example.test")
        client.command("RCPT TO:<direct@example.test> NOTIFY=NEVER", 250)
        queue_id = client.data(make_message()).queue_id
    accepted = relay.wait_for_events("ACCEPTED", 3, id=queue_id)
    assert {line["to"]: line["zone"] for line in accepted} == {
        "archive@example.test": "default", "plain@example.test": "bounces",
        "direct@example.test": "bounces"}
    assert other.wait_for_message().parsed["X-Seen"] == "sender@origin.test"
    assert "RCPT TO:<direct@example.test> NOTIFY=NEVER" in other.commands
    assert refusal(relay, to="lost@example.test").startswith("451 ")
    assert "nowhere" in relay.wait_for_event("BAD_ENVELOPE")["cause"]
    store.wait_until_empty()


def test_a_waiting_hook_holds_back_only_its_client(relay, sink):
    install(relay, """app.addHook("message:store", function(envelope)
        if envelope.from == "slow@origin.test" then app.sleep(50000) end
    end)""").start({"hooks": {"timeout": "1m"}})
    with relay.connect() as client:
        client.ehlo()
        client.envelope("slow@origin.test")
        client.command("DATA", 354)
        client.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(29):  # Less than maxSize, and more than the sockets hold.
                client.write("A line..\r\n" * 100_000)
        relay.send()
        assert sink.wait_for_message().sender == "sender@origin.test"
        assert sum(chunk.size for chunk in relay.store.chunks()) < 1_000_000
        relay.kill()


def test_a_notice_passes_the_hooks_across_a_reload(relay, sink, store):
    sink.on("RCPT", "550 5.1.1 Who?", match="recipient@")
    install(relay, """app.addHook("message:headers", function(envelope)
        app.sleep(1000)
        envelope.headers:add("X-Came-By", envelope.interface)
    end)""", enabled="main").start()
    relay.send()
    relay.wait_for(lambda: any("recipient@" in line for line in sink.commands), "the refusal")
    relay.reload()
    assert sink.wait_for_message("sender@origin.test").parsed["X-Came-By"] == "bounce"
    relay.store.wait_until_empty()


def test_a_hook_may_drop_a_notice_or_give_it_a_sender(relay, sink, store):
    sink.on("RCPT", "550 5.1.1 No such user", match="gone")
    install(relay, """
        app.addHook("message:headers", function(envelope)
            if envelope.interface ~= "bounce" then return end
            if envelope.to[1] == "quiet@origin.test" then app.drop("Unwanted") end
            envelope.from = "bounces@relay.test"
        end)""").start({"plugins": {"modules/zonemta-limiter": {"enabled": True, "limit": 1}}})
    relay.send(sender="loud@origin.test", to=["gone1@example.test", "gone2@example.test"])
    relay.wait_for_events("QUEUE_BOUNCE", 2)
    assert sink.wait_for_message("loud@origin.test").sender == "bounces@relay.test"
    quiet = relay.send(sender="quiet@origin.test", to="gone@example.test")
    relay.wait_for_event("SKIPBOUNCE", id=quiet, cause="Unwanted")
    assert not relay.events("QUEUE_BOUNCE", id=quiet)


def test_what_hooks_store_comes_back_from_either_store(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later", times=1)
    install(relay, """
        app.addHook("message:queue", function(envelope)
            envelope.own = { ["a.b"] = 1 << 40, ["$set"] = 1, [""] = 0.5, no = false, text = "é",
                             list = { 1, { ["$x"] = 1, y = 2 } },
                             none = app.json.array(), map = {} }
            envelope.recipient, envelope._id = "wrong@example.test", 1
        end)
        for _, hook in ipairs { "sender:fetch", "queue:delayed" } do
            app.addHook(hook, function(delivery) note(hook, delivery.recipient, delivery.own) end)
        end""").start({"queue": {"deferTimes": [10]}})
    relay.wait_for_event("ACCEPTED", id=relay.send(to="to@example.test"))
    stored = ["to@example.test", {"a.b": 1 << 40, "": 0.5, "no": False, "text": "é",
                                  "list": [1, {"y": 2}], "none": [], "map": {}}]
    assert wait_for_note(relay, "sender:fetch", 2) == stored
    assert wait_for_note(relay, "queue:delayed") == stored
