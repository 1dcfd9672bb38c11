"""Every route of ZoneMTA's API but the two that send, with its errors."""

import base64
import gzip
import json

from comparing import assert_alike

MESSAGE = (b"From: Ann <ann@origin.test>\r\nTo: a@example.test\r\nSubject: Hi\r\n"
           b"Message-ID: <1@origin.test>\r\nDate: Mon, 1 Feb 2021 10:00:00 +0000\r\n\r\nHello.\r\n")
HEADERS = ("Content-Type", "Allow", "WWW-Authenticate", "Content-Encoding")
BOUNCE = {"id": "abc", "to": "a@example.test", "returnPath": "b@origin.test", "seq": "001",
          "category": "recipient", "time": "5", "response": "550 No", "fbl": "f"}

DELIBERATE = {
    "Texts that are for people are godwit's own": [
        "bad json.body.message=Invalid JSON: *", "internals.body", "clear.body"],
    "The conversation is another, as godwit pipelines": ["deferred message.*.deferred.log.*"],
    "A node holds a row, not one of its processes": ["locked message.*.lockOwner=default"],
    "Compressing a small reply makes it larger": ["small gzip.Content-Encoding=None"],
    "HEAD gets the header that another method would": ["head.Content-Type=application/json"],
}


class Recorder:
    def __init__(self, api):
        self.api, self.seen = api, {}

    def __call__(self, name, line, **options):
        reply = self.api.request(*line.split(" "), **options)
        body = gzip.decompress(reply.body) if reply.headers["Content-Encoding"] else reply.body
        is_json = body and reply.headers["Content-Type"] == "application/json"
        assert name not in self.seen
        self.seen[name] = {"status": reply.status, **{key: reply.headers[key] for key in HEADERS},
                           "body": json.loads(body) if is_json else body.decode()}
        return self.seen[name]["body"]


def ask_amiss(ask):
    as_json = {"Content-Type": "application/json"}
    ask("unknown path", "GET /nope")
    ask("trailing slash", "GET /zones/")
    ask("wrong method", "POST /zones")
    ask("head", "HEAD /zones")
    ask("delete without slash", "DELETE /message/abc")
    ask("unknown plugin", "GET /plugin/none/x")
    ask("bad json", "POST /send", body=b"{", headers=as_json)
    ask("empty json", "POST /send", body=b"{}", headers=as_json)
    ask("query is no body", "POST /suppressionlist?address=a@example.test", json={})
    for line in "GET /message/abc", "GET /fetch/abc", "PUT /message/abc/", "DELETE /message/abc/1":
        ask(f"missing {line}", line)


def ask_about_the_instance(ask):
    ask("zones", "GET /zones")
    ask("small gzip", "GET /zones", headers={"Accept-Encoding": "gzip"})
    ask("accept", "GET /zones", headers={"Accept": "text/html"})
    for word in "true", "yes", "1", "no":
        ask(f"zones {word}", f"GET /zones?includeDisabled={word}")
    ask("skipdomains", "GET /skipdomains/default")
    ask("skipdomains unknown", "GET /skipdomains/none")
    ask("internals", "GET /internals")
    ask("clear", "GET /internals/clear-counters")
    ask("no login", "GET /test-auth")
    for name, login in ("login", b"zone:test"), ("bad login", b"zone:no"):
        ask(name, "GET /test-auth",
            headers={"Authorization": "Basic " + base64.b64encode(login).decode()})
    ask("no bounces", "GET /bounces")
    ask("report form", "POST /report-bounce", form=BOUNCE)
    ask("report json", "POST /report-bounce", json={"id": "def", "time": 6})
    ask("bounces", "GET /bounces")
    ask("store", "PUT /store/kept", body=b"A body.\r\n",
        headers={"Content-Type": "application/octet-stream"})
    ask("stored has no rows", "GET /message/kept")
    ask("fetch stored", "GET /fetch/kept?body=yes")


def ask_about_suppressions(ask):
    ask("no entries", "GET /suppressionlist")
    first = ask("address", "POST /suppressionlist", json={"address": " Gone@Bücher.TEST "})
    ask("domain", "POST /suppressionlist", form={"domain": "Bücher.TEST"})
    ask("both", "POST /suppressionlist", json={"address": "a@b.test", "domain": "c.test"})
    ask("neither", "POST /suppressionlist", json={"address": ""})
    ask("entries", "GET /suppressionlist")
    for name, key in ("delete", first["suppressed"]["id"]), ("gone", "0" * 24), ("bad id", "x"):
        ask(name, "DELETE /suppressionlist", json={"id": key})
    ask("fewer entries", "GET /suppressionlist")


def ask_about_the_queue(ask, relay, sink):
    def wait_for_deferrals(*counts):
        relay.wait_for(lambda: tuple(row.defer_count for row in relay.store.deliveries()) == counts,
                       f"the deferrals to be {counts}")

    sink.on("RCPT", "451 4.3.0 Later")
    sink.on("RCPT", "550 Listed in zen.spamhaus.org", match="listed")
    held = sink.hold("RCPT", match="sending")
    later = relay.send(MESSAGE, to=["a@example.test", "b@other.test"])
    relay.send(MESSAGE, to="listed@third.test")
    sending = relay.send(MESSAGE, to="sending@example.test")
    held.wait_until_reached()
    wait_for_deferrals(1, 1, 1, 0)
    ask("blacklist", "GET /blacklist")
    for path in "zone/", "zone/default", "zone/none", "word/default":
        ask(f"counter {path}", f"GET /counter/{path}")
    for path in ("active/default", "deferred/default", "deferred/", "word/none",
                 "deferred/default?order=asc", "deferred/default?start=1&pageSize=1",
                 "deferred/default?pageSize=0&start=x&sort=x"):
        ask(f"queued {path.replace('=', ' ')}", f"GET /queued/{path}")
    ask("deferred message", f"GET /message/{later}")
    ask("locked message", f"GET /message/{sending}")
    ask("fetch", f"GET /fetch/{later}")
    ask("fetch body", f"GET /fetch/{later}?body=yes")
    ask("delete while sending", f"DELETE /message/{sending}/")
    ask("retry one", f"PUT /message/{later}/002")
    wait_for_deferrals(1, 2, 1, 0)
    ask("retry all", f"PUT /message/{later}/")
    wait_for_deferrals(2, 3, 1, 0)
    ask("delete one", f"DELETE /message/{later}/001")
    wait_for_deferrals(3, 1, 0)
    ask("delete all", f"DELETE /message/{later}/")
    wait_for_deferrals(1, 0)
    ask("deleted message", f"GET /message/{later}")
    held.release()


def observe(relay, sink):
    relay.start({"zones": {"off": {"disabled": True}}})
    ask = Recorder(relay.api)
    ask_amiss(ask)
    ask_about_the_instance(ask)
    ask_about_suppressions(ask)
    ask_about_the_queue(ask, relay, sink)
    relay.restart({"api": {"maildrop": False}})
    ask("no maildrop", "POST /send", json={"to": "a@example.test"})
    ask("no raw maildrop", "POST /send-raw", body=MESSAGE,
        headers={"Content-Type": "message/rfc822"})
    return ask.seen


def test_the_same_answers(twins):
    assert_alike(*(observe(*side) for side in twins), DELIBERATE)
