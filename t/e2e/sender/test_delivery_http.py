"""Rows that are delivered by an HTTP POST."""

import email
import http.server
import json
import random
import signal
import threading

import pytest

from harness import foreign, free_port
from harness.procfs import file_limits, set_file_limits

pytestmark = pytest.mark.store("mongodb")


class Handler(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the path names. /early answers 200 without reading."""

    def do_POST(self):
        self.server.begun.append(self.path)
        if self.path == "/early":
            self.answer(200)
            return
        self.server.gate.wait()
        chunks = []
        while (size := int(self.rfile.readline() or b"-1", 16)) > 0:
            chunks.append(self.rfile.read(size + 2)[:-2])
        if size == 0:
            self.rfile.readline()
            self.server.posts.append((self.headers, b"".join(chunks)))
            self.answer(int(self.path[1:]))

    def answer(self, status):
        self.send_response(status)
        self.send_header("Location", "/200")
        self.send_header("Content-Length", "5")
        self.end_headers()
        self.wfile.write(b"Noted")

    def log_message(self, *_):
        pass


@pytest.fixture
def web(request, ca):
    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), Handler) as server:
        if getattr(request, "param", None) == "https":
            server.socket = ca.issue("web.test").server_context().wrap_socket(server.socket, True)
        server.begun, server.posts, server.gate = [], [], threading.Event()
        server.gate.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.gate.set()
        server.shutdown()


def insert(store, queue_id, url, body=b"Hello.\r\n", domain="example.test", **message):
    foreign.insert_message(store.db, queue_id, body, **message)
    foreign.insert_row(store.db, queue_id, http=True, targetUrl=url, domain=domain, skipBounce=True)


def parts_of(post):
    headers, body = post
    *parts, end = (b"\r\n" + body).split(b"\r\n--" + headers.get_boundary().encode())
    assert end == b"--\r\n"
    pairs = (part[2:].split(b"\r\n\r\n", 1) for part in parts[1:])
    return {email.message_from_bytes(head).get_param("name", header="Content-Disposition"): content
            for head, content in pairs}


def test_nothing_is_posted_while_mail_is_redirected(relay, store, web):
    insert(store, "posted", f"{web.url}/200")
    relay.start({"rules": {"redirect": store.db["zone-queue"].find_one()["recipient"]}})
    assert "rules.redirect" in relay.wait_for_event("DEFERRED", id="posted")["response"]
    assert web.begun == []


@pytest.mark.parametrize("web", ["https"], indirect=True)
def test_form(relay, store, web, dns, ca):
    dns.add("web.test", "A", "127.0.0.1")
    body = random.Random(1).randbytes(3_000_000)
    insert(store, "big", f"https://web.test:{web.server_port}/201", body, headers=[
        'From: "Lee, Ann" <ann@origin.test>', "Subject: =?iso-8859-1?q?caf=E9?=\r\n au lait",
        "To: =?utf-8?b?Wm/Dqw==?= <zoe@example.test>, bo@example.test", "Cc:"])
    insert(store, "misnamed", f"https://127.0.0.1:{web.server_port}/200")
    relay.start({"zones": {"default": {"tlsCa": str(ca.cert)}}})
    assert relay.wait_for_event("ACCEPTED", id="big").has(response="HTTP 201 Noted", mx="web.test")
    assert "certificate" in relay.wait_for_event("DEFERRED", id="misnamed")["response"]
    post, = web.posts
    assert post[0]["User-Agent"] == "zone-mta" and b'filename="big.eml"' in post[1]
    parts = parts_of(post)
    message = parts.pop("message")
    assert message.startswith(b"Received: ") and message.endswith(b"\r\n\r\n" + body)
    assert parts.pop("mail_to_http[body]") == message[:512000]
    assert {name: json.loads(parts.pop(name)) for name in list(parts) if "headers" in name} == {
        "headers[from]": {"name": "Lee, Ann", "address": "ann@origin.test"},
        "headers[to]": [{"name": "Zoë", "address": "zoe@example.test"},
                        {"name": "", "address": "bo@example.test"}],
        "headers[subject]": "café au lait"}
    assert parts == {"id": b"big.001", "from": b"sender@origin.test",
                     "to": b"recipient@example.test", "mail_to_http[from]": b"sender@origin.test",
                     "mail_to_http[rcpt]": b"recipient@example.test",
                     "mail_to_http[real_length]": str(len(message)).encode()}


def test_outcomes(relay, store, web, folder):
    urls = {f"{web.url}/404": "404 Noted", f"{web.url}/429": "429", f"{web.url}/503": "503",
            f"{web.url}/307": "307", f"http://127.0.0.1:{free_port()}/": "connect",
            "http://unknown.test/": "no address", f"file://{folder}/none": "not an HTTP"}
    for n, url in enumerate(urls):
        insert(store, f"m{n}", url)
    insert(store, "empty", f"{web.url}/200", b"")
    insert(store, "blocked", f"{web.url}/blocked", domain="blocked.test")
    insert(store, "early", f"{web.url}/early", b"x" * 20_000_000)
    insert(store, "damaged", f"{web.url}/202", b"x" * 2_000_000, length=2_000_001)
    relay.start({"domainConfig": {"blocked.test": {"dnsOptions": {"blockLocalAddresses": True}}}})
    for n, words in enumerate(urls.values()):
        outcome = relay.wait_for_event("DEFERRED" if n else "REJECTED", id=f"m{n}", category="http")
        assert words in outcome["response"]
    relay.wait_for_event("ACCEPTED", id="empty")
    assert "blockLocalAddresses" in relay.wait_for_event("DEFERRED", id="blocked")["response"]
    relay.wait_for_event("DEFERRED", id="early", category="http")
    assert "Storage error" in relay.wait_for_event("DEFERRED", id="damaged")["response"]
    assert "/blocked" not in web.begun and web.begun.count("/200") == 1
    assert len(web.posts) == 5, "the damaged message's form was never ended"


def test_silent_server_defers_and_a_stop_lets_a_post_end(relay, store, web, sink):
    web.gate.clear()
    insert(store, "late", f"{web.url}/200")
    relay.start({"zones": {"default": {"dataEndTimeout": "200ms"}}})
    assert "timed out" in relay.wait_for_event("DEFERRED", id="late")["response"]
    relay.stop()
    insert(store, "held", f"{web.url}/201", b"x" * 2_000_000)
    relay.start({"zones": {"default": {"dataEndTimeout": "60s", "connectionCache": {"ttl": 600}}},
                 "shutdownTimeout": "60s"})
    relay.wait_for(lambda: "/201" in web.begun, "the post to begin")
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.signal(signal.SIGTERM)
    relay.wait_for(lambda: "QUIT" in sink.sessions[0].verbs, "the sender to begin its stop")
    web.gate.set()
    assert relay.wait() == 0
    assert relay.events("ACCEPTED", id="held")


def test_require_tls_forbids_plain_http(relay, store, web):
    insert(store, "plain", f"{web.url}/200")
    relay.start({"zones": {"default": {"requireTLS": True}}})
    assert "requireTLS" in relay.wait_for_event("DEFERRED", id="plain")["response"]
    assert not web.begun


def test_a_post_is_under_no_warm_up_cap(relay, store, web):
    insert(store, "post", f"{web.url}/200")
    relay.start({"pools": {"cold": [{"address": "127.0.0.12", "warmupStart": "2099-01-01"}]},
                 "zones": {"default": {"pool": "cold"}}})
    relay.wait_for_event("ACCEPTED", id="post")


def test_a_post_without_descriptors_uses_up_no_attempt(relay, store, web):
    pid = relay.start().child("sender/default")
    limits = file_limits(pid)
    set_file_limits(pid, (3, limits[1]))
    insert(store, "posted", f"{web.url}/200")
    relay.wait_for_event("SENDER_SHORTAGE", cause="Too many open files")
    set_file_limits(pid, limits)
    relay.wait_for_event("ACCEPTED", id="posted", attempt=1)
