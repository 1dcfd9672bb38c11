"""What the WildDuck plugin must do, as one story for two servers: the real WildDuck in t/interop,
and here a stand-in. The story also checks each answer that the plugin relies on, so the stand-in
cannot drift from the real one unnoticed."""

import base64
import contextlib
import email
import http.server
import json
import os
import re
import smtplib
import threading
from urllib.parse import quote, unquote, urlsplit

from harness import DEADLINE, free_port
from harness.api import Api

KEY = "modules/@zone-eu/zonemta-wildduck"
TOKEN = "wildduck-token-0123456789"
PASSWORD = "correct horse battery"


class WildDuckApi:
    """An administrator's client."""

    def __init__(self, port):
        self.port = port

    def ask(self, verb, path, body=None, token=TOKEN):
        reply = Api(self.port).request(verb, path, body, headers={"X-Access-Token": token})
        return reply.status, reply.body if path.endswith(".eml") else json.loads(reply.body)

    def do(self, verb, path, body=None):
        status, answer = self.ask(verb, path, body)
        assert status == 200, answer
        return answer

    def add_user(self, name, **fields):
        user = {"username": name, "password": PASSWORD, "address": f"{name}@duck.test",
                "uploadSentMessages": True}
        return self.do("POST", "/users", user | fields)["id"]

    def sent(self, user):
        folders = self.do("GET", f"/users/{user}/mailboxes?specialUse=true")["results"]
        sent, = (each["id"] for each in folders if each["specialUse"] == "\\Sent")
        path = f"/users/{user}/mailboxes/{sent}/messages"
        listed = sorted(self.do("GET", path)["results"], key=lambda each: each["id"])
        assert all(each["seen"] for each in listed)
        return [self.do("GET", f"{path}/{each['id']}/message.eml") for each in listed]


class StandIn:
    """The part of WildDuck's API that the plugin and the story use."""

    def __init__(self, redis):
        self.port, self._redis = free_port(), redis.client
        self._users, self._addresses = {}, {}
        owner = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                if self.headers["Content-Type"] == "application/json":
                    body = json.loads(body)
                status, value = (owner.answer(self.command, urlsplit(self.path).path, body)
                                 if self.headers["X-Access-Token"] == TOKEN
                                 else (403, {"code": "InvalidToken"}))
                if not isinstance(value, bytes):
                    value = json.dumps(value | {"success": True} if status == 200 else value)
                    value = value.encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(value)))
                self.end_headers()
                self.wfile.write(value)

            do_GET = do_POST = do_PUT = serve

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def require_second_factor(self, user):
        self._users[user]["require2fa"] = ["totp"]

    def answer(self, verb, path, body):
        parts = [unquote(part) for part in path.split("/")[1:]]
        if parts[0] == "users" and len(parts) > 1:
            return self._of_user(verb, self._users[parts[1]], parts[2:], body)
        if parts == ["users"]:
            user = {"id": f"{len(self._users):024x}", "asps": {}, "sent": [], **body}
            self._users[user["id"]] = user
            self._addresses[user["address"]] = {"user": user["id"]}
            return 200, {"id": user["id"]}
        if parts == ["addresses", "forwarded"]:
            self._addresses[body["address"]] = {"targets": body["targets"]}
            return 200, {}
        if parts[0] == "addresses":
            found = self._resolve(parts[2])
            return (200, found) if found else (404, {"code": "AddressNotFound"})
        return self._log_in(body, parts == ["preauth"])

    def _resolve(self, address):
        name, _, domain = address.lower().partition("@")
        plain = name.partition("+")[0].replace(".", "")
        return self._addresses.get(f"{plain}@{domain}")

    def _log_in(self, body, vouched):
        name, password = body["username"], body.get("password")
        if " " in name:
            return 400, {"code": "InputValidationError"}
        user = next((each for each in self._users.values()
                     if name.lower() in (each["username"], each["address"])), None)
        if not user or user.get("disabled") or not (vouched or password == user["password"]
                                                    or password in user["asps"]):
            return 403, {"code": "AuthFailed"}
        factors = user.get("require2fa", False)
        if ("smtp" in user.get("disabledScopes", []) or (factors and password == user["password"])
                or "smtp" not in user["asps"].get(password, ["smtp"])):
            return 403, {"code": "InvalidAuthScope"}
        return 200, {"id": user["id"], "username": user["username"], "require2fa": False,
                     "scope": "master" if password == user["password"] else "smtp"}

    def _of_user(self, verb, user, rest, body):
        if verb == "PUT":
            user.update(body)
            return 200, {}
        if not rest:
            used = int(self._redis.get(f"wdr:{user['id']}") or 0)
            shown = {"address": None, "disabled": False, "suspended": False, "disabledScopes": [],
                     "fromWhitelist": []}
            limits = {"recipients": {"allowed": user.get("recipients", 2000), "used": used}}
            return 200, {key: user.get(key, shown[key]) for key in shown} | {"limits": limits}
        if rest == ["asps"]:
            password = "abcdefghijklmno" + "abc"[len(user["asps"])]
            user["asps"][password] = body["scopes"]
            return 200, {"password": password}
        if rest == ["addresses"] and verb == "POST":
            self._addresses[body["address"]] = {"user": user["id"]}
            return 200, {}
        if rest == ["addresses"]:
            return 200, {"results": [{"address": address} for address, entry in
                                     self._addresses.items() if entry.get("user") == user["id"]]}
        if rest == ["mailboxes"]:
            return 200, {"results": [{"id": "1", "specialUse": None},
                                     {"id": "2", "specialUse": "\\Sent"}]}
        assert rest[:3] == ["mailboxes", "2", "messages"]
        if verb == "POST" and sum(map(len, user["sent"])) > user.get("quota", 1e9):
            return 400, {"code": "OverQuotaError"}
        if verb == "POST":
            user["sent"].append(body)
            return 200, {}
        if rest[3:]:
            return 200, user["sent"][int(rest[3])]
        return 200, {"results": [{"id": at, "seen": True} for at in range(len(user["sent"]))]}


def settings_for(server, redis, **options):
    plugin = {"enabled": ["receiver", "main", "sender"], "interfaces": ["feeder"],
              "apiUrl": f"http://127.0.0.1:{server.port}/", "accessToken": TOKEN, **options}
    return {**redis.settings, "plugins": {KEY: plugin},
            "smtpInterfaces": {"feeder": {"authentication": True, "authFailureDelay": 0,
                                          "useXClient": True}}}


def greeted(relay, port=None):
    client = smtplib.SMTP("127.0.0.1", port or relay.port, "client.test", 2 * DEADLINE)
    client.ehlo()
    return client


def try_login(client, name, password=PASSWORD):
    plain = base64.b64encode(f"\0{name}\0{password}".encode()).decode()
    return client.docmd("AUTH PLAIN", plain)[0]


def login_code(relay, name, password=PASSWORD, port=None):
    with contextlib.closing(greeted(relay, port)) as client:
        return try_login(client, name, password)


@contextlib.contextmanager
def session_of(relay, name):
    with contextlib.closing(greeted(relay)) as client:
        assert try_login(client, name) == 235
        yield client


def check_logins(relay, server, api):
    ann, safe = api.add_user("ann"), api.add_user("safe")
    for_smtp, for_imap = (api.do("POST", f"/users/{safe}/asps", {
        "description": scope, "scopes": [scope]})["password"] for scope in ("smtp", "imap"))
    server.require_second_factor(safe)
    api.do("PUT", f"/users/{api.add_user('gone')}", {"disabled": True})
    api.add_user("reader", disabledScopes=["smtp"])
    for name, password, refusal in [
            ("ann", PASSWORD, None), ("Ann@Duck.test", PASSWORD, None), ("safe", for_smtp, None),
            ("ann", "wrong", "AuthFailed"), ("nobody", PASSWORD, "AuthFailed"),
            ("gone", PASSWORD, "AuthFailed"), ("a b", PASSWORD, "InputValidationError"),
            ("reader", PASSWORD, "InvalidAuthScope"), ("safe", PASSWORD, "InvalidAuthScope"),
            ("safe", for_imap, "InvalidAuthScope")]:
        asked = {"username": name, "password": password, "scope": "smtp"}
        assert api.ask("POST", "/authenticate", asked)[1].get("code") == refusal, name
        assert login_code(relay, name, password) == (535 if refusal else 235), name
    assert not relay.events("AUTHSUCCESS", user="Ann@Duck.test")

    with contextlib.closing(greeted(relay)) as client:
        assert client.docmd("XCLIENT LOGIN=ann")[0] == 220
        client.ehlo()
        assert client.mail("ann@duck.test")[0] == 250
    with contextlib.closing(greeted(relay)) as client:
        assert client.docmd("XCLIENT LOGIN=gone")[0] >= 400
    with session_of(relay, "ann") as client:
        api.do("PUT", f"/users/{ann}", {"disabled": True})
        assert client.mail("ann@duck.test")[0] == 550


def check_addresses(relay, sink, api):
    bea = api.add_user("bea", fromWhitelist=["*@partner.test", "news@*", "one@else.test"])
    for wildcard, user in (("*-vip@wild.test", api.add_user("boss")), ("*@wild.test", bea),
                           ("sales@*", bea), ("shop-*@duck.test", bea)):
        api.do("POST", f"/users/{user}/addresses", {"address": wildcard, "allowWildcard": True})
    api.do("POST", f"/users/{bea}/addresses", {"address": "alias@duck.test"})
    for name, target in ("team", "bea@duck.test"), ("board", "boss@duck.test"):
        api.do("POST", "/addresses/forwarded",
               {"address": f"{name}@duck.test", "targets": [target]})
    unknown = api.ask("GET", f"/addresses/resolve/{quote('a@b.test')}")
    assert (unknown[0], unknown[1]["code"]) == (404, "AddressNotFound"), unknown

    own = "bea@duck.test"
    cases = [(address, f"Bea <{address}>", None, None) for address in (
        own, "B.ea+x@duck.test", "alias@duck.test", "any@wild.test", "team@duck.test",
        "x@partner.test", "news@far.test", "one@else.test", "sales@far.test",
        "shop-1@duck.test")]
    cases += [(address, f"Bea <{address}>", own, f"Bea <{own}>") for address in (
        "boss@duck.test", "board@duck.test", "x@partner.test.evil.test", "a/b?c#d@far.test", "",
        "a-vip@wild.test")]
    cases += [
        (own, f'"boss@duck.test, the boss" <{own}>', None, None),
        (own, f"{own} (Bea)", None, None),
        (own, f"Bea (Sales) <alias@duck.test>, {own}", None, None),
        (own, '"shop-1"@duck.test', None, own),
        (own, f"<boss+(){own}>", None, own),
        (own, f"{'x' * 60}@{'far.' * 40}test", None, own),
        ("alias@duck.test", '"Boss, The" <boss@duck.test>', None, '"Boss, The" <alias@duck.test>'),
        (own, "=?utf-8?q?B=C3=B6ss?= <boss@duck.test>", None, f"=?utf-8?q?B=C3=B6ss?= <{own}>"),
        (own, f"{own}, boss@duck.test", None, own),
        (own, f'{own} (") , boss@duck.test (")', None, own),
        (own, f"{own}\r\nFrom: boss@duck.test", None, own)]
    with session_of(relay, "bea") as client:
        for number, (sender, author, new_sender, new_author) in enumerate(cases):
            recipient = f"case-{number}@example.test"
            client.sendmail(sender, recipient, f"From: {author}\r\nSubject: {number}\r\n\r\nHi\r\n")
            arrived = sink.wait_for_message(recipient)
            header = email.message_from_bytes(arrived.header)
            assert arrived.sender == (new_sender or sender), sender
            assert header.get_all("From") == [new_author or author], author
            assert ("X-WildDuck-Original-From" in header) == bool(new_author), author
        client.sendmail("boss@duck.test", "none@example.test", "Subject: No author\r\n\r\nHi\r\n")
        header = email.message_from_bytes(sink.wait_for_message("none@example.test").header)
        assert [each.strip("<>") for each in header.get_all("From")] == [own]


def check_copies(relay, sink, api):
    cat, full = api.add_user("cat"), api.add_user("full", quota=1)
    long = base64.encodebytes(os.urandom(3_000_000)).replace(b"\n", b"\r\n")
    with session_of(relay, "cat") as client:
        client.sendmail("cat@duck.test", "a@example.test",
                        b"From: boss@duck.test\r\nSubject: One\r\n\r\nTo: not a field\r\n" + long)
        client.sendmail("cat@duck.test", "a@example.test", b"Subject: Two\r\nNo empty line\r\n")
    first, second = (copy.partition(b"\r\n\r\n") for copy in api.sent(cat))
    assert re.findall(rb"(?m)^From: (\S*)", first[0]) == [b"cat@duck.test"]
    # WildDuck adds a line end.
    assert first[2].rstrip() == b"To: not a field\r\n" + long.rstrip()
    assert b"Subject: Two" in second[0] and second[2].rstrip() == b"No empty line"

    with session_of(relay, "full") as client:
        for name in "fits", "over":
            client.sendmail("full@duck.test", f"{name}@example.test", f"Subject: {name}\r\n\r\n")
    sink.wait_for_message("over@example.test")
    assert len(api.sent(full)) == 1 and relay.lines("no copy in Sent.*OverQuota", level="warn")


def check_daily_limit(relay, api):
    dan = api.add_user("dan", recipients=3)
    with session_of(relay, "dan") as client:
        text = "Subject: Hi\r\n\r\n"
        assert not client.sendmail("dan@duck.test", ["a@example.test", "b@example.test"], text)
        refused = client.sendmail("dan@duck.test", ["c@example.test", "d@example.test"], text)
        assert {to: code for to, (code, _) in refused.items()} == {"d@example.test": 550}
    assert api.do("GET", f"/users/{dan}")["limits"]["recipients"]["used"] == 3


def check_outage(relay, server, api):
    """Closes the server."""
    api.add_user("eve")
    relay.expect_error("HOOK_FAILED")
    assert api.ask("POST", "/authenticate", {}, token="wrong")[1]["code"] == "InvalidToken"
    relay.reload({"plugins": {KEY: {"accessToken": "wrong"}}})
    assert login_code(relay, "eve") == 454
    relay.reload({"plugins": {KEY: {"accessToken": TOKEN}}})
    queued = len(relay.events("QUEUED"))
    with session_of(relay, "eve") as idle, session_of(relay, "eve") as busy:
        assert busy.mail("boss@duck.test")[0] == busy.rcpt("a@example.test")[0] == 250
        server.close()
        assert login_code(relay, "eve") == 454
        assert idle.mail("eve@duck.test")[0] // 100 == 4
        assert busy.data("From: boss@duck.test\r\n\r\nHi\r\n")[0] // 100 == 4
    assert len(relay.events("QUEUED")) == queued


def tell_the_story(relay, sink, redis, server):
    api = WildDuckApi(server.port)
    relay.start(settings_for(server, redis))
    check_logins(relay, server, api)
    check_addresses(relay, sink, api)
    check_copies(relay, sink, api)
    check_daily_limit(relay, api)
    check_outage(relay, server, api)
