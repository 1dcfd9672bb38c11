"""Lua scripts: loading, limits, and what `app` offers."""

import base64
import hashlib
import hmac
import json
import re
import signal
import subprocess

import pytest

from lua_support import install, notes, refusal, wait_for_note

FAILED = "451 4.3.0 A local check could not be made, try again later"
SPARSE = "local t = {} for bit = 50, 0, -1 do t[1 << bit] = 1 end assert(#t > 1 << 40)"


def cases_script(cases):
    """Runs case N in smtp:mail_from for the sender N@case.test."""
    bodies = "".join(f"function(address, session) {body} end,\n" for body in cases)
    return f"""local cases = {{ {bodies} }}
        app.addHook("smtp:mail_from", function(address, session)
            local case = cases[tonumber(address.address:match("^(%d+)@case"))]
            if case then return case(address, session) end
        end)"""


def assert_each_fails(relay, cases, settings=None):
    relay.expect_error("^HOOK_FAILED")
    install(relay, cases_script(cases)).start(settings)
    for number, (body, cause) in enumerate(cases.items(), 1):
        assert refusal(relay, sender=f"{number}@case.test") == FAILED, body
        failure = relay.wait_for_events("HOOK_FAILED", number)[-1]
        assert cause in failure["cause"] and failure["plugin"] == "test", body
    relay.wait_for_event("ACCEPTED", id=relay.send())


def test_a_script_may_open_with_a_byte_order_mark(relay):
    install(relay, 'note("loaded")')
    path = relay.folder / "plugins" / "test.lua"
    path.write_text(path.read_text(), encoding="utf-8-sig")
    wait_for_note(relay.start(), "loaded")


@pytest.mark.parametrize("source, cause", [
    ("\n\nlocal x = = 1", "test.lua:3: unexpected symbol"),
    ("\napp.addHook('smtp:nope', print)", 'test.lua:2: there is no hook named "smtp:nope"'),
    ("app.sleep(1)", "only inside a hook"),
    ("while true do end", "hooks.cpuLimit"),
])
def test_a_broken_script_stops_the_start(relay, source, cause):
    result = install(relay, source).run("--check-config")
    assert result.returncode == 1 and cause in result.stderr, result.stderr


def test_javascript_stops_the_start(relay):
    (relay.folder / "plugins").mkdir()
    (relay.folder / "plugins/guard.js").write_text("module.exports.init = () => {};")
    relay.configure({"plugins": {"guard": {"enabled": "receiver"}, "off": {"enabled": False}}})
    result = relay.run()
    assert result.returncode == 1
    assert 'plugins."guard"' in result.stderr and "docs/reference/plugins.md" in result.stderr
    assert '"off"' not in result.stderr


def test_options_reach_the_script_and_are_not_printed(relay):
    install(relay, "app.addHook('smtp:init', function() note('config', app.config) end)",
            name="modules/ported", token="s3cret", deep={"list": [1, 2.5, "http://u:p@h/"]})
    printed = relay.run("--print-config")
    assert "s3cret" not in printed.stdout and "unknown key" not in printed.stderr
    relay.start()
    assert wait_for_note(relay, "config") == [
        {"enabled": True, "token": "s3cret", "deep": {"list": [1, 2.5, "http://u:p@h/"]}}]


@pytest.mark.root
def test_a_reload_takes_a_new_script_and_keeps_the_old_for_a_broken_one(relay):
    source = """for _, hook in ipairs { "smtp:data", "queue:release", "sender:fetch" } do
        app.addHook(hook, function() note(hook, %d) end) end"""

    def versions(count):
        relay.send()
        return [wait_for_note(relay, hook, count)[0]
                for hook in ("smtp:data", "queue:release", "sender:fetch")]

    install(relay, source % 1).start({"user": "nobody", "group": "nogroup"})
    assert versions(1) == [1, 1, 1]
    relay.expect_error("test.lua:1", "reload")
    install(relay, "error('no good')").reload(until="test.lua:1: no good")
    assert versions(2) == [1, 1, 1]
    old = relay.children("sender") + relay.children("receiver")
    install(relay, source % 2).reload()
    relay.wait_for(lambda: not set(old) & set(relay.children()), "the old children to go")
    assert versions(3) == [2, 2, 2]


def test_nothing_that_goes_wrong_is_a_pass(relay):
    # Lua 5.5 does not take such a table for a long one.
    is_lua_54 = b"5.5" not in re.search(rb"liblua\S*", subprocess.check_output(
        ["ldd", relay.binary]))[0]
    sparse = {f"{SPARSE} table.{call}": "too many elements"
              for call in ("insert(t, 1, 0)", "remove(t, 1)")}
    assert_each_fails(relay, {
        "error('boom')": "test.lua:1: boom",
        "error({})": "not a string",
        "error()": "not a string",
        "return false": "returned false",
        "return nil": "returned nil",
        "return nil, 'no such user'": "returned nil, no such user",
        "return '550 No'": "returned 550 No",
        "session.me = session": "holds itself",
        "session.f = print": "not data",
        "session.n = 0 / 0": "not finite",
        "session.list = { 1, x = 2 }": "named keys",
        "local t = {} for _ = 1, 30 do t = { t, t } end session.t = t": "16 MB",
        "local function f() return 1 + f() end f()": "",
        "local t = {} for i = 1, 100 do t[i] = ('x'):rep(1 << 20) .. i end": "hooks.memoryLimit",
        "io.open('/dev/null')": "global 'io'",
        "os.execute('true')": "field 'execute'",
        "load('return 1')": "global 'load'",
        "require('os')": "global 'require'",
        "coroutine.wrap(print)": "global 'coroutine'",
        "setmetatable({}, { __gc = print })": "__gc",
        "(''):rep(1 << 60)": "too many repeats",
        "table.move({}, 1, 1 << 60, 1)": "too many elements",
        **(sparse if is_lua_54 else {}),
        "table.concat(setmetatable({}, { __index = rawlen }), '', 1, 1 << 60)": "too many elements",
        "table.remove(setmetatable({}, { __len = function() return 1 << 60 end }), 1)": "__len",
        "table.sort({ 1, 2 }, function() app.sleep(1) end)": "cannot wait inside",
        "app.addHook('smtp:data', print)": "only while the script loads",
        "app.redis('GET', 'x')": "dbs.redis is not set",
        "app.http { url = 'file:///dev/null' }": "HTTP:",
        "app.http { url = 'http://127.0.0.1:1/', method = 'GET /x' }": "bad method",
        "app.json.decode('{')": "not JSON",
        "app.base64.decode('a*==')": "not base64",
        "app.remotelog('1', false, 'A B')": "not a name",
    }, {"hooks": {"memoryLimit": "8MB", "cpuLimit": "10s"}})


def test_no_loop_escapes_the_limits(relay):
    spin = "function() while true do end end"
    assert_each_fails(relay, {body: "hooks.cpuLimit" for body in (
        "while true do end",
        f"while true do pcall({spin}) end",
        f"pcall({spin})",
        f"while true do xpcall({spin}, {spin}) end",
        f"return setmetatable({{}}, {{ __index = {spin} }}).x",
        f"return pcall(tostring, setmetatable({{}}, {{ __tostring = {spin} }})) or true",
        f"table.sort({{ 1, 2 }}, function() while true do pcall({spin}) end end)",
        f"pcall(function() local x <close> = setmetatable({{}}, {{ __close = {spin} }})"
        " while true do end end)",
        "local t, a = {}, ('a'):rep(1 << 23) for i = 1, 1e5 do t[i] = a end table.sort(t)",
        "pcall(string.find, ('a'):rep(500), '.-.-.-.-.-.-b')",
        "(' '):rep(1 << 20):gsub('%s+x', '')",
        "for _ in ('a'):rep(1 << 20):gmatch('a*b') do end",
        "('a'):rep(1 << 22):find(('a'):rep(1 << 21) .. 'b', 1, true)",
    )}, {"hooks": {"cpuLimit": 40}})


def test_a_hook_that_waits_too_long_fails(relay):
    assert_each_fails(relay, {"pcall(app.sleep, 60000)": "hooks.timeout"},
                      {"hooks": {"timeout": 500}})


def test_a_busy_hook_holds_up_no_other_mail(relay):
    install(relay, cases_script([
        "note('busy') while not done do end", "done = true",
    ])).start({"hooks": {"cpuLimit": "60s", "timeout": "60s"}})
    with relay.connect() as busy:
        busy.ehlo()
        busy.write("MAIL FROM:<1@case.test>\r\n")
        wait_for_note(relay, "busy")
        relay.wait_for_event("ACCEPTED", id=relay.send())
        relay.send(sender="2@case.test")
        busy.reply(250)


def test_a_refusal_ends_the_hook(relay):
    cases = {
        "return app.reject('553 5.1.8 Bad sender')": "553 5.1.8 Bad sender",
        "app.reject('452 Later') note('went on')": "452 4.7.1 Later",
        "pcall(app.reject, '554 5.7.0 Caught') note('went on')": "554 5.7.0 Caught",
        "return app.reject(session, 'spam', {}, '550 As in ZoneMTA')": "550 5.7.1 As in ZoneMTA",
        "app.reject('550 4.2.2 No\\r\\n250 Yes')": "550 5.2.2 No  250 Yes",
        "app.reject('250 Fine')": "550 5.7.1 250 Fine",
    }
    install(relay, cases_script(cases)).start()
    for number, reply in enumerate(cases.values(), 1):
        assert refusal(relay, sender=f"{number}@case.test") == reply
    assert not notes(relay)


def test_helpers(relay):
    install(relay, cases_script(["""
        app.cache.set("kept", { n = 1 }, 60000)
        app.cache.set("expired", 1, 0)
        app.cache.set("removed", 1, 60000) app.cache.set("removed")
        note("cache", app.cache.get("kept"), app.cache.get("expired") == nil,
             app.cache.get("removed") == nil)
        for i = 1, 2000 do app.cache.set(i, i, 60000) end
        note("bounded", app.cache.get("kept") == nil, app.cache.get(2000))
        note("json", app.json.decode('{"a": [], "b": {}, "c": null, "d": [null, 1.5, "é"]}'),
             app.json.array())
        note("codes", app.hash("sha256", "x"), app.hmac("sha1", "k", "x", "base64"),
             app.base64.encode("\\0\\255"), app.base64.decode("YQ=="), app.base64.decode("YW\\nI"),
             app.urlEncode("a/é &"), #app.random(4), app.equal("a", "a"), app.equal("a", "b"))
        note("xpcall", { xpcall(function(a) app.sleep(1) return a, 2 end, print, 1) },
             { xpcall(function() app.sleep(1) error("x", 0) end, string.upper) })
        local up, down = { 2, 3, 1 }, { "a", "c", "b" }
        table.sort(up) table.sort(down, function(a, b) return a > b end) table.insert(up, 1, 0)
        note("tables", table.remove(up, 2), table.concat(up, ","), table.concat(down, "", 2))
        app.remotelog("abc", false, "CUSTOM", { n = 1, text = "a b", flag = true })
    """])).start({"hooks": {"cpuLimit": "10s"}})
    relay.send(sender="1@case.test")
    relay.wait_for_event("CUSTOM", id="abc", n=1, text="a b", flag="true")
    assert notes(relay) == [
        ["cache", {"n": 1}, True, True],
        ["bounded", True, 2000],
        ["json", {"a": [], "b": {}, "d": [False, 1.5, "é"]}, []],
        ["codes", hashlib.sha256(b"x").hexdigest(),
         base64.b64encode(hmac.digest(b"k", b"x", "sha1")).decode(), "AP8=", "a", "ab",
         "a%2F%C3%A9%20%26", 8, True, False],
        ["xpcall", [True, 1, 2], [False, "X"]],
        ["tables", 1, "0,2,3", "ba"],
    ]


def test_waits(relay, redis, dns):
    dns.add("x.test", "A", "192.0.2.1")
    dns.add("x.test", "MX", "5 mx.x.test.")
    dns.add("x.test", "TXT", "v=1")
    dns.add_ptr("192.0.2.1", "x.test.")
    dns.fail("broken.test")
    token = "t" * 32
    install(relay, cases_script(["""
        note("redis", app.redis("INCRBY", "n", 2), app.redis("MGET", "none", "n"),
             (pcall(app.redis, "SUBSCRIBE", "x")), (pcall(app.redis, "NONSENSE")))
        note("dns", app.resolve("x.test"), app.resolve("x.test", "MX"),
             app.resolve("x.test", "TXT"), app.resolve("192.0.2.1", "PTR"),
             app.resolve("none.test"), (pcall(app.resolve, "broken.test")))
        local url = app.config.api .. "/counter/zone/"
        local zones = app.http {
            url = url, headers = { Authorization = "Bearer " .. app.config.token } }
        note("http", zones.status, zones.headers["content-type"], zones.body,
             app.http { url = url }.status,
             (pcall(app.http, { url = url, headers = { A = "b\\r\\nC: d" } })))
    """]), api=f"http://127.0.0.1:{relay.api_port}", token=token)
    relay.configure({"api": {"tokens": [token]}})
    relay.start(redis.settings)
    relay.send(sender="1@case.test")
    assert wait_for_note(relay, "redis") == [2, [False, "2"], False, False]
    assert wait_for_note(relay, "dns") == [
        ["192.0.2.1"], [{"exchange": "mx.x.test", "priority": 5}], ["v=1"], ["x.test"], [], False]
    status, kind, body, without_token, injected = wait_for_note(relay, "http")
    assert (status, kind, without_token, injected) == (200, "application/json", 401, False)
    assert "default" in json.dumps(json.loads(body))


def test_a_client_may_leave_while_its_hook_waits(relay, redis):
    install(relay, cases_script([
        "note('waiting') app.sleep(600000)", "note('waiting') app.redis('PING')",
    ])).start(redis.settings | {"hooks": {"timeout": "10m"}})
    redis.freeze()
    for number in 1, 2:
        with relay.connect() as client:
            client.ehlo()
            client.write(f"MAIL FROM:<{number}@case.test>\r\n")
            wait_for_note(relay, "waiting", number)
            client.reset()
    redis.thaw()
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.signal(signal.SIGTERM)
    assert relay.wait() == 0


def test_header_edits_keep_fields_whole(relay, sink):
    install(relay, r"""
        app.addHook("message:headers", function(envelope)
            local h = envelope.headers
            note("read", h:get("x-a"), h:getFirst("X-Folded"), h:getFirst("none"),
                 h:getDecoded("subject"), h:hasHeader("FROM"), h:getList()[1].key ~= nil)
            h:add("X-Top", "a\r\nBcc: evil@example.test\r\n\r\nbody\0")
            h:add("X-Long", ("word "):rep(40), math.huge)
            h:addFormatted("X-Raw", "X-Raw: a;\r\n\tb", 1)
            h:update("X-A", "new")
            h:remove("x-folded")
            for _, edit in ipairs {
                { "add", "Bcc: a\r\nX", "b" }, { "add", "", "b" }, { "add", "X", ("x"):rep(999) },
                { "addFormatted", "X", "X: a\r\nBcc: b" }, { "addFormatted", "X", "X: a\n b" },
                { "addFormatted", "X", "X: a\r\n\r\n b" }, { "addFormatted", "X", "Bcc: a" },
                { "addFormatted", "X", "X: a\rBcc: b" }, { "addFormatted", "X", "X" },
            } do
                assert(not pcall(h[edit[1]], h, edit[2], edit[3]), edit[3])
            end
            kept = h
        end)
        app.addHook("message:queue", function() note("stale", pcall(kept.build, kept)) end)
    """).start({"plugins": {"core/default-headers": False}})
    relay.send("From: a@origin.test\nX-A: 1\nSubject: =?utf-8?q?=C3=A9?=\nX-Folded: a\n b\n"
               "X-A: 2\n\nHello.\n")
    assert wait_for_note(relay, "read") == [
        ["X-A: 1", "X-A: 2"], "a b", "", [{"key": "subject", "value": "é"}], True, True]
    assert wait_for_note(relay, "stale")[0] is False
    message = sink.wait_for_message()
    assert message.data[message.data.index(b"X-Top"):].decode().split("\r\n") == [
        "X-Top: a Bcc: evil@example.test body", "X-Raw: a;", "\tb", "From: a@origin.test",
        "X-A: new", "Subject: =?utf-8?q?=C3=A9?=", "X-Long:" + " word" * 14, " word" * 15,
        " word" * 11, "", "Hello.", ""]


def test_a_script_serves_routes(relay):
    relay.expect_error("^HOOK_FAILED.*boom")
    install(relay, """
        app.addAPI("POST", "/echo/:name", function(request, response)
            app.sleep(1)
            response.status = 201
            response.json = { request.params.name, request.query.q, app.json.decode(request.body) }
        end)
        app.addAPI("GET", "/text", function(_, response) response.body = "<b>" end)
        app.addAPI("GET", "/no", function() app.reject("Not you") end)
        app.addAPI("GET", "/broken", function() error("boom") end)
    """).start({"api": {"tokens": ["t" * 32], "readTokens": ["r" * 32]}})
    assert relay.api.get("/plugin/test/text").status == 401
    relay.api.token = "r" * 32
    assert relay.api.get("/plugin/test/text").status == 403
    relay.api.token = "t" * 32
    echo = relay.api.post("/plugin/test/echo/a%20b?q=1", {"x": 1})
    assert (echo.status, echo.json) == (201, ["a b", "1", {"x": 1}])
    text = relay.api.get("/plugin/test/text")
    assert (text.text, text.headers.get_content_type()) == ("<b>", "text/plain")
    assert relay.api.get("/plugin/test/no").json == {"error": "Not you"}
    statuses = [relay.api.get(f"/plugin/test/{path}").status for path in ("broken", "echo/a", "x")]
    assert statuses == [500, 405, 404]


def test_memory_may_run_out_anywhere(relay):
    """Each message leaves a little less, so the limit is met at another point each time."""
    relay.expect_error("hooks.memoryLimit")
    install(relay, """
        local reserve, hoard = ("x"):rep(30000), nil
        local function grow() while true do hoard = { hoard } end end
        pcall(grow)
        reserve = nil
        app.addHook("message:headers", function(envelope)
            for _ = 1, 8 do hoard = { hoard } end
            envelope.copy = app.json.decode(app.json.encode(envelope.headers:getList()))
            app.sleep(0)
            envelope.headers:add("X-Hash", app.hash("sha256", envelope.headers:build()))
        end)""", enabled="receiver").start({"hooks": {"memoryLimit": "1MB", "cpuLimit": "10s"}})
    with relay.connect() as client:
        client.ehlo()
        codes = []
        for _ in range(100):
            client.envelope()
            codes.append(client.data(b"Subject: Hi\r\n\r\n").code)
    assert (codes[0], codes[-1], set(codes)) == (250, 451, {250, 451})
