"""Mail over HTTP: /send, /send-raw and /store, and the Idempotency-Key."""

import contextlib
import http.client
import json
import os
import random
import select
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DEADLINE, MongoStore, make_message, wait_for
from harness.api import Api, Upload
from harness.procfs import frozen, open_files, refuses_connections, status as process_status
from harness.support import session_members

LINE = b"x" * 98 + b"\r\n"
LINES = LINE * 6000  # More than two chunks.
FIELDS = {"from": "Ann <ann@Origin.test>", "to": "bob@example.test", "subject": "Hi", "text": "Hi."}
PAUSED = {"zones": {"default": {"disabled": True}}}


def key(text):
    return {"Idempotency-Key": text}


def cut_up(data, chance):
    longest = len(data) // 20
    while data:
        size = chance.choice([1, 2, chance.randint(1, longest)])
        yield data[:size]
        data = data[size:]


def test_send_takes_json_and_forms(relay, sink, store):
    api = relay.start().api
    reply = api.post("/send", FIELDS | {"bcc": ["eve@example.test"]}, headers={
        "X-Authenticated-User": "ann", "X-Originating-IP": "192.0.2.7"}).ok()
    assert reply == {"id": reply["id"], "from": "ann@origin.test",
                     "to": ["bob@example.test", "eve@example.test"],
                     "response": f"Message queued as {reply['id']}"}
    message = sink.wait_for_message("bob@example.test")
    assert sink.wait_for_message("eve@example.test")
    assert message.body == b"Hi.\r\n" and b"eve@" not in message.header
    assert b"192.0.2.7" not in message.header and b"with HTTP" in message.header
    relay.wait_for_event("QUEUED", id=reply["id"], interface="api", user="ann", src="192.0.2.7")

    form = FIELDS | {"to": ["a@example.test", "b@example.test"], "text": "1 + 1 = två & 100%"}
    assert api.post("/send", form=form).ok()["to"] == form["to"]
    text = sink.wait_for_message("a@example.test").parsed.get_payload(decode=True)
    assert text.decode().strip() == form["text"]

    parts = [("from", "ann@origin.test"), ("cc", ""), ("to", "c@example.test"),
             ("to", "d@example.test"), ("text", LINES.decode())]
    body = "".join(f'--cut\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
                   for name, value in parts).encode() + b"--cut--\r\n"
    multipart = {"Content-Type": "multipart/form-data; boundary=cut"}
    assert api.post("/send", body=body, headers=multipart).ok()["to"] == [
        "c@example.test", "d@example.test"]
    assert sink.wait_for_message("c@example.test").parsed.get_payload(decode=True) == LINES
    assert api.post("/send", body=body[:-20], headers=multipart).status == 400
    assert api.post("/send", body=b"-" * 2_000_000, headers=multipart).status == 500
    store.wait_until_empty()


def test_send_raw_reads_the_envelope_from_the_header(relay, sink, store):
    api = relay.start().api
    header = b"From: A <a@origin.test>\nTo: b@example.test\nBcc: c@example.test\n\n"
    body = b"\xe4\xf6\n.\nMAIL FROM:<x@origin.test>\n" + LINES.replace(b"\r", b"") + b"end"
    pieces = [header[:9], header[9:], *(body[i:i + 7001] for i in range(0, len(body), 7001))]
    reply = api.post("/send-raw", body=iter(pieces), headers={"Content-Type": "text/plain"}).ok()
    assert (reply["from"], reply["to"]) == ("a@origin.test", ["b@example.test", "c@example.test"])
    message = sink.wait_for_message("c@example.test")
    assert message.body == body.replace(b"\n", b"\r\n") + b"\r\n"
    assert b"Bcc" not in message.header
    store.wait_until_empty()


def test_refusals(relay, sink):
    api = relay.start({"api": {"maxSize": "1MB"}, "plugins": {
        "core/api-send": {"enabled": "main", "maxRecipients": 2}}}).api

    def refusal(*args, **options):
        reply = api.post(*args, **options)
        return reply.status, reply.json.get("error") or reply.json["code"]

    assert refusal("/send", {"from": "a@origin.test"}) == (500, "Empty recipients list")
    assert refusal("/send-raw", body=b"Subject: x\n\n" + LINES) == (500, "Empty recipients list")
    assert refusal("/send-raw", body=b"") == (500, "Empty recipients list")
    assert refusal("/send", FIELDS | {"attachments": [{"path": "/path/file.txt"}]}) == (
        500, "File access rejected for /path/file.txt")
    assert refusal("/send", body=b"Hello", headers={"Content-Type": "text/plain"})[0] == 415
    three = [f"{name}@example.test" for name in "abc"]
    assert refusal("/send", FIELDS | {"to": three})[1].startswith("Too many recipients")
    too_large = make_message(LINES * 2)
    assert refusal("/send-raw", body=too_large) == (413, "PayloadTooLarge")
    assert refusal("/send-raw", body=iter([too_large])) == (413, "PayloadTooLarge")
    for header in ("X-Authenticated-User", "X-Originating-IP"):
        with Upload(api, "POST /send-raw", make_message(), f"{header}: a\x0bBcc: x") as upload:
            assert upload.finish().status == 400
    looped = api.post("/send-raw", body=b"Received: by a.test\r\n" * 40 + make_message()).ok()
    assert list(looped) == ["message"] and "loop" in looped["message"]
    relay.store.wait_until_empty()
    assert not relay.events("QUEUED")
    assert relay.events("NOQUEUE", from_="a@origin.test", error="Empty recipients list")

    assert api.post("/send", FIELDS | {"to": three[:2]}).ok()["to"] == three[:2]
    relay.reload({"api": {"maildrop": False}})
    for path in ("/send", "/send-raw"):
        assert refusal(path, FIELDS) == (404, "Requested service not found")


def test_a_hook_sees_the_caller_and_decides(relay, sink, folder):
    (folder / "gate.lua").write_text("""
        app.addHook("api:mail", function(envelope, session)
          local seen = table.concat({session.transmissionType, session.remoteAddress}, " ")
          if session.user == "refused" then app.reject("Not from " .. seen) end
          if session.user == "dropped" then app.drop("Dropped") end
        end)""")
    api = relay.start({"pluginsPath": folder, "plugins": {"gate": {"enabled": "main"}}}).api
    for path, body in [("/send", {"json": FIELDS | {"text": LINES.decode() * 4}}),
                       ("/send-raw", {"body": make_message(LINES * 4)})]:
        refused, dropped, passed = (
            api.post(path, **body,
                     headers={"X-Authenticated-User": user, "X-Originating-IP": "::1"})
            for user in ("refused", "dropped", "passed"))
        assert (refused.status, refused.json) == (500, {"error": "Not from HTTP 127.0.0.1"})
        assert dropped.ok() == {"message": "Dropped"} and passed.ok()["id"]
    relay.store.wait_until_empty()
    assert len(sink.messages) == 2


def test_a_disconnect_leaves_nothing_behind(relay, store):
    api = relay.start().api
    for line in ("POST /send-raw", "PUT /store/abc"):
        with Upload(api, line, make_message(LINES), hold_back=1000) as upload:
            wait_for(store.chunks, "the first chunk")
            assert [marker.state for marker in store.markers()] == ["writing"]
            # The last bytes and the hang-up arrive as one event.
            with frozen(relay.child("api")):
                upload.socket.sendall(LINE)
                upload.socket.close()
        store.wait_until_empty()
    assert not relay.events("QUEUED") and not relay.events("STORED")
    assert api.put("/store/abc", body=LINES).ok()


def test_a_slow_store_holds_the_client_back(relay, store):
    api = relay.start(PAUSED).api
    sent = 0
    body = LINE * 400_000
    with Upload(api, "POST /send-raw", make_message(body), hold_back=len(body)) as upload:
        with frozen(relay.child("store/writer")), contextlib.suppress(socket.timeout):
            upload.socket.settimeout(1)
            while upload.rest:
                count = upload.socket.send(upload.rest[:1 << 20])
                upload.rest, sent = upload.rest[count:], sent + count
        assert sent < 20_000_000
        upload.socket.settimeout(DEADLINE)
        assert relay.store.body(upload.finish().ok()["id"]) == body


@pytest.mark.parametrize("order", [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2])
def test_an_upload_in_flight_finishes(relay, order, store):
    api = relay.start(PAUSED).api
    old = relay.child("api")
    with contextlib.closing(api.connect()) as idle:
        idle.request("GET", "/health")
        idle.getresponse().read()
        with Upload(api, "POST /send-raw", make_message(LINES), hold_back=1000) as upload:
            wait_for(relay.store.chunks, "the first chunk")
            relay.signal(order)
            assert idle.sock.recv(1) == b""
            reply = upload.finish()
    assert reply.headers["Connection"] == "close"
    assert relay.store.body(reply.ok()["id"]) == LINES
    if order == signal.SIGTERM:
        assert relay.wait() == 0
        exits = [line.text.split()[1] for line in relay.lines("^exited ")]
        assert exits.index("api") < exits.index("queue")
    else:
        assert api.post("/send", FIELDS).ok()
        assert relay.child("api") != old


def test_store_keeps_the_bytes_under_a_new_id(relay, store):
    api = relay.start().api
    raw = b"\x00\xff\n" + LINES
    assert api.put("/store/first", body=raw, headers={"Content-Type": "message/rfc822"}).ok() == {
        "success": True}
    assert store.body("first") == raw and not store.markers() and not store.deliveries()
    assert not store.messages()[0].envelope
    assert api.put("/store/first", body=b"other").status == 409
    assert store.body("first") == raw

    with Upload(api, "PUT /store/second", LINES, hold_back=10) as upload:
        wait_for(store.markers, "the marker")
        assert api.put("/store/second", body=b"other").status == 409
        assert upload.finish().ok()
    assert store.body("second") == LINES

    for bad in ("", "a%00b", "a%0Ab", "%C3%A4", "x" * 65):
        assert api.put(f"/store/{bad}", body=b"x").status == 400
    for last in "AB":
        assert api.put(f"/store/..%2F{'A' * 60}{last}", body=LINES).ok()
    assert [message.id for message in store.messages()] == [
        f"../{'A' * 61}", f"../{'A' * 60}B", "first", "second"]
    if not isinstance(store, MongoStore):
        assert len(list((store.path / "bodies").iterdir())) == 4


def test_a_repeated_key_sends_once_even_after_a_crash(relay, store):
    tokens = ["first-token-0123456789", "other-token-0123456789"]
    relay.start(PAUSED | {"api": {"tokens": tokens}})
    api, other = (Api(relay.api_port, token) for token in tokens)
    requests = {"/send": {"json": FIELDS}, "/send-raw": {"body": make_message(LINES)}}
    first = {path: api.post(path, **body, headers=key(path)) for path, body in requests.items()}
    relay.kill()
    relay.start()
    for path, body in requests.items():
        again = api.post(path, **body, headers=key(path))
        assert again.ok() == first[path].ok()
        assert again.headers["Idempotent-Replayed"] == "true"
        assert not first[path].headers["Idempotent-Replayed"]
    assert api.post("/send", FIELDS | {"text": "Other."}, headers=key("/send")).status == 422
    assert api.post("/send-raw", body=make_message(), headers=key("/send-raw")).status == 422
    assert api.post("/send", FIELDS, headers=key("k" * 256)).status == 400
    assert len(store.messages()) == 2

    assert other.post("/send", FIELDS, headers=key("/send")).ok() != first["/send"].ok()
    assert api.post("/send", {}, headers=key("failed")).status == 500
    assert api.post("/send", FIELDS, headers=key("failed")).ok()

    relay.reload({"api": {"idempotencyTTL": 300}})
    brief = api.post("/send", FIELDS, headers=key("brief")).ok()
    wait_for(lambda: api.post("/send", FIELDS, headers=key("brief")).ok() != brief, "it to expire")


def test_a_key_serves_one_request_at_a_time(relay, store):
    api = relay.start(PAUSED).api
    message = make_message(LINES)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: api.post("/send", FIELDS, headers=key("a")), range(16)))
    assert {reply.status for reply in replies} <= {200, 409}
    assert {reply.json["id"] for reply in replies if reply.status == 200} == {
        stored.id for stored in relay.store.messages()} and len(relay.store.messages()) == 1

    with Upload(api, "POST /send-raw", message, "Idempotency-Key: b", hold_back=10) as upload:
        wait_for(relay.store.markers, "the marker")
        relay.reload()
        assert api.post("/send-raw", body=message, headers=key("b")).status == 409
        assert upload.finish().ok() == api.post("/send-raw", body=message, headers=key("b")).ok()

    relay.expect_error("^died api ")
    with Upload(api, "POST /send-raw", message, "Idempotency-Key: c", hold_back=10):
        wait_for(relay.store.markers, "the marker")
        os.kill(relay.child("api"), signal.SIGKILL)
        relay.wait_for_line("^died api ")
    assert api.post("/send-raw", body=message, headers=key("c")).ok()
    wait_for(lambda: not relay.store.markers(), "the dead upload to go")
    assert len(relay.store.messages()) == 3


def test_a_key_is_given_back_however_far_behind_the_queue_is(relay, store):
    api = relay.start(PAUSED).api
    message, queue = make_message(LINES), relay.child("queue")
    with contextlib.ExitStack() as uploads:
        keyed = uploads.enter_context(
            Upload(api, "POST /send-raw", message, "Idempotency-Key: a", hold_back=10))
        wait_for(relay.store.markers, "the marker")
        with frozen(queue):
            for _ in range(60):
                uploads.enter_context(Upload(api, "POST /send-raw", make_message(LINE * 2000)))
            wait_for(lambda: is_turned_down_at_once(api), "the channel to fill")
            keyed.socket.close()
            relay.wait_for_line("DISCARDED")
    wait_for(lambda: api.get("/ready").status == 200, "the queue to catch up")
    assert api.post("/send-raw", body=message, headers=key("a")).ok()


def is_turned_down_at_once(api):
    with Upload(api, "GET /ready", b"") as probe:
        return select.select([probe.socket], [], [], 0.2)[0] and probe.reply().status == 503


def test_large_bodies_are_composed_as_small_ones_are(relay):
    api = relay.start(PAUSED).api
    padding = {"unknown": "x" * 600_000}
    fields = FIELDS | {"cc": "c@example.test", "text": "Grüße\n" * 20_000,
                       "envelope": {"deferDelivery": int(time.time() + 3600) * 1000}}
    small = api.post("/send", fields).ok()
    with ThreadPoolExecutor(4) as pool:
        large = list(pool.map(lambda _: api.post("/send", fields | padding).ok(), range(4)))
    for reply in large:
        assert (reply["from"], reply["to"]) == (small["from"], small["to"])
        assert relay.store.body(reply["id"]) == relay.store.body(small["id"])
    assert len({line["message-id"] for line in relay.events("QUEUED")}) == 5
    assert {row.due for row in relay.store.deliveries()} == {fields["envelope"]["deferDelivery"]}

    for text, kind in ('{"to": "@"}', "json"), ("[]", "json"), ("{}", "xml"):
        short, long = (api.post("/send", body=text.encode() + b" " * size,
                                headers={"Content-Type": f"application/{kind}"})
                       for size in (0, 600_000))
        assert (long.status, long.json) == (short.status, short.json) and short.status != 200


SLOW_BODY = json.dumps(FIELDS | {"text": "\n" * 24_000_000}).encode()


def composer_of(relay):
    parent = relay.child("api")
    composer, = wait_for(lambda: [process.pid for process in session_members(relay.pid)
                                  if process.parent == parent], "a process that composes")
    filters = int(process_status(parent)["Seccomp_filters"][0])
    wait_for(lambda: int(process_status(composer)["Seccomp_filters"][0]) > filters,
             "it to confine itself")
    assert not [name for name in open_files(composer) if name.startswith("socket:")]
    return composer


def test_a_large_body_holds_up_no_other_request(relay):
    api = relay.start(PAUSED).api
    relay.expect_error("composed a large message has died")
    with Upload(api, "POST /send", SLOW_BODY, "Content-Type: application/json") as upload:
        composer = composer_of(relay)
        with frozen(composer):
            assert api.post("/send", FIELDS).ok()
            os.kill(composer, signal.SIGKILL)
        assert upload.reply().status == 500
    assert len(relay.store.messages()) == 1
    assert api.post("/send", FIELDS | {"text": LINES.decode()}).ok()


def test_a_composer_that_hangs_holds_up_the_others_for_a_limited_time(relay):
    api = relay.start(PAUSED | {"api": {"timeout": "4s"}}).api
    relay.expect_error("took longer than api.timeout")
    with Upload(api, "POST /send", SLOW_BODY, "Content-Type: application/json") as upload:
        with frozen(composer_of(relay)):
            assert api.post("/send", FIELDS | {"text": LINES.decode()}).ok()
            assert upload.reply().status == 500
    assert len(relay.store.messages()) == 1


def test_a_stop_waits_for_the_large_bodies_that_wait(relay):
    api = relay.start(PAUSED).api
    relay.expect_error("composed a large message has died")
    large = json.dumps(FIELDS | {"text": LINES.decode(), "html": "<p>Hi</p>"}).encode()
    with contextlib.ExitStack() as stack:
        def upload(body):
            return stack.enter_context(
                Upload(api, "POST /send", body, "Content-Type: application/json"))

        upload(SLOW_BODY)
        composer = composer_of(relay)
        with frozen(composer):
            waiting = [upload(large), upload(large)]
            os.kill(relay.pid, signal.SIGTERM)
            wait_for(lambda: refuses_connections(api.port), "the stop to begin")
            os.kill(composer, signal.SIGKILL)
        first, second = (relay.store.body(each.reply().ok()["id"]) for each in waiting)
    assert first != second, "the boundaries differ"
    assert relay.wait() == 0


def test_an_outage_is_an_error_and_not_ready(make_relay, make_mongod):
    mongod = make_mongod()
    relay = make_relay({"queue": {"storeTimeout": "1s"}}, store=MongoStore(mongod)).start()
    relay.expect_error("")
    api = relay.api
    assert api.get("/ready").ok() == {"status": "ready"}
    mongod.kill()
    assert api.post("/send", FIELDS).status == 500
    assert api.post("/send", FIELDS, headers=key("a")).status == 500
    assert api.put("/store/abc", body=LINES).status == 500
    wait_for(lambda: api.get("/ready").status == 503, "the outage to show")
    assert api.get("/health").ok() == {"status": "ok"}
    mongod.start()
    relay.reload({"queue": {"storeTimeout": "1m"}})  # A server that has just started is slow.
    wait_for(lambda: api.get("/ready").status == 200, "the store to be back")
    assert api.post("/send", FIELDS, headers=key("a")).ok()


@pytest.mark.parametrize("secure", [False, True])
def test_a_body_arrives_whole_wherever_it_is_cut(relay, ca, secure):
    identity = ca.issue("127.0.0.1")._asdict() if secure else {}
    relay.start(PAUSED | {"api": identity})
    api = Api(relay.api_port, tls=ca.client_context() if secure else None)
    chance = random.Random(1)
    with contextlib.closing(api.connect()) as connection:
        connection.connect()
        for number in range(30):
            body = LINE * chance.choice([1, 3, 3000])
            wire = b"POST /send-raw HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n"
            wire += b"Idempotency-Key: %d\r\n\r\n" % number if number % 2 else b"\r\n"
            for piece in cut_up(make_message(body), chance):
                wire += b"%x\r\n%s\r\n" % (len(piece), piece)
            for piece in cut_up(wire + b"0\r\n\r\n", chance):
                connection.sock.sendall(piece)
                os.sched_yield()
            with http.client.HTTPResponse(connection.sock) as reply:
                reply.begin()
                assert relay.store.body(json.load(reply)["id"]) == body


def test_a_client_may_finish_sending_before_it_reads(relay):
    api = relay.start(PAUSED).api
    for headers in ([], ["Idempotency-Key: a"]):
        with frozen(relay.child("api")):
            upload = Upload(api, "POST /send-raw", make_message(), *headers)
            upload.socket.shutdown(socket.SHUT_WR)
        with upload:
            assert upload.reply().ok()
