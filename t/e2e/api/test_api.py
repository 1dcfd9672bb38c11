"""The HTTP API's general behaviour, its guards and limits, and the routes that need no queue."""

import base64
import contextlib
import gzip
import http.client
import json
import os
import select
import signal
import socket
import ssl
import time

import pytest

from harness import DEADLINE, free_port, make_message, wait_for
from harness.api import Api, Upload
from harness.procfs import frozen, refuses_connections

FULL, READ, SEND = "full-token-0123456789", "read-token-0123456789", "send-token-0123456789"
FIELDS = {"from": "ann@origin.test", "to": "bob@example.test", "text": "Hi."}
JSON = {"Content-Type": "application/json"}


def basic(login):
    return {"Authorization": f"Basic {base64.b64encode(login).decode()}"}


def connect(relay):
    return socket.create_connection(("127.0.0.1", relay.api_port), DEADLINE)


def test_errors_have_zonemtas_shapes(relay):
    api = relay.start().api
    for path in ("/nope", "/zones/", "/", "/store", "/store/a/b"):
        reply = api.get(path)
        assert (reply.status, reply.json) == (
            404, {"code": "ResourceNotFound", "message": f"{path} does not exist"})
    reply = api.post("/zones")
    assert (reply.status, reply.headers["Allow"], reply.body) == (
        405, "GET", b'{"code":"MethodNotAllowed","message":"POST is not allowed"}')
    assert api.request("HEAD", "/zones").status == 405

    for body, cause in [(b'{"a":', "at byte 5"), (b"[1]", "an object"), (b'{"a":"\xff"}', "0xff"),
                        (b'{"a":' + b"[" * 40 + b"]" * 40 + b"}", "32 levels"),
                        (b'{"a":[' + b"0," * 200_000 + b"0]}", "200000 values")]:
        reply = api.post("/send", body=body, headers=JSON)
        assert (reply.status, reply.json["code"]) == (400, "InvalidContent")
        assert reply.json["message"].startswith("Invalid JSON: ") and cause in reply.text
    assert api.post("/report-bounce", {"id": "x" * (1 << 20)}).status == 413
    assert api.post("/send", FIELDS, headers={"Content-Encoding": "gzip"}).status == 415
    # A newer libmicrohttpd refuses this itself, with 501.
    assert api.post("/send-raw", headers={"Transfer-Encoding": "gzip"}).status in (400, 501)


def test_the_routes_of_its_own(relay, store):
    api = relay.start({"zones": {"alpha": {"disabled": True}}, "api": {"pass": "s:cret"}}).api
    assert api.get("/zones").ok() == [{"name": "bounces"}, {"name": "default"}]
    assert api.get("/zones?includeDisabled=%79es").ok()[0] == {"name": "alpha"}

    assert api.get("/test-auth", headers=basic(b"zone:s:cret")).ok()["user"] == "zone"
    for headers in ({}, basic(b"zone:test"), basic(b"other:s:cret")):
        reply = api.get("/test-auth", headers=headers)
        assert (reply.status, reply.json["error"]) == (401, "Authentication required")
        assert reply.headers["WWW-Authenticate"] == 'Basic realm="Secure Area"'

    assert api.get("/bounces").ok() == {"bounces": []}
    with contextlib.closing(api.connect()) as connection:
        connection.connect()
        first_socket = connection.sock
        for number in range(152):
            bounce = {"id": str(number), "response": "550 no", "unknown": "x"}
            connection.request("POST", "/report-bounce", json.dumps(bounce), JSON)
            reply = connection.getresponse()
            assert (reply.status, json.load(reply)) == (202, str(number))
        assert connection.sock is first_socket
    plain = api.get("/bounces", headers={"Accept-Encoding": "gzip;q=0"})
    assert plain.ok()["bounces"] == [{"id": str(n), "response": "550 no"} for n in range(2, 152)]
    packed = api.get("/bounces", headers={"Accept-Encoding": "br, gzip"})
    assert packed.headers["Content-Encoding"] == "gzip"
    assert gzip.decompress(packed.body) == plain.body


def test_wrong_passwords_slow_their_address(relay):
    api = relay.start({"api": {"authFailureDelay": "60s"}}).api

    def log_in(login):
        return Upload(api, "GET /test-auth", b"", f"Authorization: {basic(login)['Authorization']}")

    assert [api.get("/test-auth").status for _ in range(20)] == [401] * 20, "no guess, no debt"
    assert [api.get("/test-auth", headers=basic(b"zone:no")).status for _ in range(5)] == [401] * 5
    with contextlib.ExitStack() as stack:
        held = []
        for login in [b"zone:test"] + [b"zone:no"] * 10:
            held.append(stack.enter_context(log_in(login)))
            api.get("/ready").ok()
        assert api.get("/test-auth", headers=basic(b"zone:test")).status == 429
        with contextlib.closing(api.connect()) as other:
            other.source_address = ("127.0.0.2", 0)
            other.request("GET", "/test-auth", headers=basic(b"zone:test"))
            assert other.getresponse().status == 200
        assert select.select([each.socket for each in held], [], [], 0)[0] == []
        relay.stop()
        assert {each.reply().status for each in held} == {503}
    relay.wait_for_events("HTTP_DENIED", 16, src="127.0.0.1")


def test_an_answer_that_is_held_back_comes_in_the_end(relay):
    api = relay.start({"api": {"authFailureDelay": "200ms"}}).api
    started = time.monotonic()
    assert [api.get("/test-auth", headers=basic(login)).status
            for login in [b"zone:no"] * 8 + [b"zone:test"]] == [401] * 8 + [200]
    assert time.monotonic() - started >= 0.75


def test_a_page_in_a_browser_is_refused(relay):
    api = relay.start({"api": {"allowedHosts": ["mail.test"]}}).api
    own = f"127.0.0.1:{relay.api_port}"
    for headers in [{"Origin": "http://page.test"}, {"Origin": "null"},
                    {"Origin": "http://127.0.0.1:8000"}, {"Origin": f"http://{own}.page.test"},
                    {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"},
                    {"Host": "page.test:12080"}, {"Host": "localhost.page.test"},
                    {"Host": "page.test", "Origin": "http://page.test",
                     "Sec-Fetch-Site": "same-origin"}]:
        assert api.post("/send", form=FIELDS, headers=headers).status == 403, headers
        assert api.get("/zones", headers=headers).status == 403, headers
    assert not relay.events("QUEUED")
    for headers in [{"Origin": f"http://{own}", "Sec-Fetch-Site": "same-origin"},
                    {"Sec-Fetch-Site": "none"}, {"Sec-Fetch-Mode": "cors"}, {"Host": "[::1]:1"},
                    {"Host": "LOCALHOST:1"}, {"Host": "relay.test"}, {"Host": "mail.test:80"}]:
        reply = api.post("/send", FIELDS, headers=headers)
        assert reply.ok() and reply.headers["X-Content-Type-Options"] == "nosniff"
        assert not any(name.startswith("Access-Control") for name in reply.headers)


def test_tokens_and_their_scopes(relay, folder):
    file = folder / "tokens"
    file.write_text(f"\ufeff# For the shop\r{SEND}\tsend\r\n\n")
    file.chmod(0o600)
    relay.start({"api": {"tokens": [FULL], "readTokens": [READ], "tokenFile": file}})

    def statuses(token):
        api = Api(relay.api_port, token)
        return [api.get("/zones", headers={"Host": "any.test"}).status,
                api.post("/send", FIELDS).status, api.post("/report-bounce").status,
                api.get("/health").status, api.get("/ready").status]

    assert statuses(FULL) == [200, 200, 202, 200, 200]
    assert statuses(READ) == [200, 403, 403, 200, 200]
    assert statuses(SEND) == [403, 200, 403, 200, 200]
    for wrong in (None, FULL[:-1], FULL + "0", FULL.upper()):
        assert statuses(wrong) == [401, 401, 401, 200, 200]
    assert [Api(relay.api_port, token).get("/internals/clear-counters").status
            for token in (READ, FULL)] == [403, 200]
    assert relay.api.get("/metrics").headers["WWW-Authenticate"] == "Bearer"
    assert relay.api.get("/test-auth", headers=basic(b"zone:test")).ok()

    file.write_text(f"{SEND}-new\n")
    relay.reload()
    assert (statuses(SEND)[1], statuses(f"{SEND}-new")[2]) == (401, 202)
    assert "0123456789" not in relay.log.path.read_text() + relay.run("--print-config").stdout


def test_https(relay, sink, ca):
    identity = ca.issue("127.0.0.1")
    relay.start({"api": {"tokens": [FULL], "key": identity.key, "cert": identity.cert}})
    api = Api(relay.api_port, FULL, ca.client_context())
    body = (b"x" * 98 + b"\r\n") * 30_000
    origin = {"Origin": f"https://127.0.0.1:{api.port}"}
    assert api.post("/send-raw", body=make_message(body), headers=origin).ok()
    assert sink.wait_for_message().body == body
    with pytest.raises(OSError):
        relay.api.get("/health")

    relay.expect_error("api.key and api.cert", "reload refused")
    relay.reload({"api": {"key": ca.issue("other.test").key}}, until="reload refused")
    assert api.get("/zones").ok()
    with pytest.raises(ssl.SSLCertVerificationError):
        Api(api.port, FULL, ssl.create_default_context()).get("/zones")


def test_unsafe_settings_stop_the_start(relay, folder):
    (folder / "empty").write_text("# None yet\n")
    (folder / "bad").write_text(f"{FULL} everything\n")
    (folder / "torn").write_text(f"{FULL}\n\0{SEND}\n")
    everywhere, tokens = "--api.host=0.0.0.0", f"--api.tokens={FULL}"
    for args, cause in [
        ([everywhere, "--api.secured=true"], "api.host: on 0.0.0.0, anyone could send mail"),
        (["--api.host=", "--api.secured=true"], "api.host: on all addresses, anyone"),
        ([everywhere, tokens], "would travel in the clear"),
        (["--api.sendTokens=short"], "api.sendTokens: a token is 16 or more"),
        ([f"--api.tokenFile={folder}/empty"], "holds no token"),
        ([f"--api.tokenFile={folder}/bad"], "bad:1: expected a token"),
        ([f"--api.tokenFile={folder}/torn"], "NUL bytes"),
        ([f"--api.tokenFile={folder}/none"], "No such file"),
        ([f"--api.key={folder}/bad"], "each needs the other"),
        ([f"--api.port={relay.port}"], "api: cannot listen on 127.0.0.1"),
    ]:
        result = relay.run("--check-config", *args)
        assert result.returncode == 1 and cause in result.stderr and FULL not in result.stderr
    assert relay.run("--check-config", everywhere, tokens, "--api.secured=true").returncode == 0
    assert relay.run("--check-config", everywhere, "--api.enabled=false").returncode == 0


def test_a_reload_moves_it_or_turns_it_off(relay):
    moved = Api(free_port())
    relay.start().reload({"api": {"port": moved.port}})
    assert moved.get("/health").ok() and refuses_connections(relay.api_port)
    relay.reload({"api": {"enabled": False}})
    wait_for(lambda: not relay.children("api"), "the API to go")
    assert refuses_connections(moved.port) and relay.send()


def test_a_request_is_answered_when_the_queue_dies(relay, store):
    api = relay.start().api
    relay.expect_error("^died queue ", "QUEUE_CONNECTION_CLOSED")
    with frozen(relay.child("store/writer")):
        with Upload(api, "POST /send-raw", make_message()) as upload, connect(relay):
            assert api.get("/ready").ok()
            os.kill(relay.child("queue"), signal.SIGKILL)
            assert upload.reply().status == 500
            relay.wait_for_line(r"^exited api pid=\d+ status=1")
    assert api.post("/send", FIELDS).ok()


def test_slow_clients_are_cut_off(relay):
    api = relay.start({"api": {"timeout": 700}}).api
    with connect(relay) as silent, connect(relay) as in_header, Upload(
            api, "POST /send-raw", make_message("x" * 5000), hold_back=5000) as upload:
        in_header.sendall(b"GET /zones HTTP/1.1\r\nX-Slow: ")
        trickling = [in_header, upload.socket]
        for _ in range(int(DEADLINE) * 10):
            for client in trickling:
                with contextlib.suppress(OSError):
                    client.send(b"x")
            ended = select.select(trickling, [], [], 0.1)[0]
            trickling = [client for client in trickling if client not in ended]
            if not trickling:
                break
        assert not trickling and silent.recv(1) == b""
    relay.store.wait_until_empty()
    assert not relay.events("QUEUED")


def test_connections_and_memory_are_bounded(relay):
    api = relay.start({"api": {"maxClients": 2, "maxBuffered": "1MB"}}).api
    with connect(relay), connect(relay), connect(relay) as third:
        assert third.recv(100).startswith(b"HTTP/1.1 503 ")
    relay.reload({"api": {"maxClients": 10}})

    large = FIELDS | {"text": "0123456789 abcdefghi\r\n" * 25_000}
    body = json.dumps(large).encode()
    with Upload(api, "POST /send", body, "Content-Type: application/json", hold_back=1):
        wait_for(lambda: api.post("/report-bounce", large).status == 503, "memory to run out")
    wait_for(lambda: api.post("/send", large).status == 200, "it to be free again")
    assert api.post("/send", FIELDS | {"text": "x" * (1 << 20)}).status == 413

    with Upload(api, "POST /send-raw", bytes(51 << 20), "Expect: 100-continue",
                hold_back=51 << 20) as upload:
        assert upload.reply().status == 413
    assert api.get("/zones", headers={"X-Long": "x" * 66_000}).status == 431


def test_a_long_reply_streams_and_is_cut_if_its_message_goes(relay, store):
    api = relay.start({"zones": {"default": {"disabled": True}}}).api
    body = base64.encodebytes(os.urandom(15_000_000)).replace(b"\n", b"\r\n")
    queue_id = api.post("/send-raw", body=make_message(body)).ok()["id"]
    path = f"/fetch/{queue_id}?body=yes"
    assert api.get(path).body == body
    assert gzip.decompress(api.get(path, headers={"Accept-Encoding": "gzip"}).body) == body
    with Upload(api, f"GET {path}", b"") as leaving:
        assert leaving.socket.recv(12) == b"HTTP/1.1 200"
    with Upload(api, f"GET {path}", b"") as slow:
        assert slow.socket.recv(1, socket.MSG_PEEK)
        assert api.delete(f"/message/{queue_id}/").ok()
        relay.store.wait_until_empty()
        with pytest.raises(http.client.IncompleteRead):
            slow.reply()
