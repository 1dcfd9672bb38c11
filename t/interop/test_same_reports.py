"""What others hear of the same mail: the UDP log, web services, the sender and Prometheus."""

import base64
import contextlib
import http.server
import json
import re
import threading
from urllib.parse import parse_qsl

import msgpack

from comparing import as_read, assert_alike
from harness import free_port
from harness.collectors import UdpPort, scrape

SCORE = {"default": {"score": 6.5, "required_score": 15, "is_spam": False, "action": "add header",
                     "T1": {"name": "T1", "score": 6.5}}}
ANSWERS = {"/config": {"tenant": "one"}, "/check": SCORE}
HEADER = ("Received: from a (Authenticated sender: first) by b\r\n"
          "From: Ann <ann@origin.test>\r\nSubject: =?utf-8?q?Caf=C3=A9?=\r\nX-FBL: loop-1\r\n"
          "Message-ID: <1@origin.test>\r\nDate: Mon, 1 Feb 2021 10:00:00 +0000\r\n")
REQUEST_HEADERS = ("Authorization", "From", "Deliver-To", "Queue-Id", "User", "IP")
BY_CHANCE = ("timer", "start", "reused")
REMOTE_MTA = re.compile(rb"Remote-MTA: .*\n")  # ZoneMTA knows it only on a new connection.

DELIBERATE = {
    "Entries of the UDP log have more keys": [
        *(f"udp.*ED.{key}" for key in ("age", "attempt", "code", "domain", "interface", "status",
                                       "retry", "user")),
        *(f"udp.* QUEUED.{key}" for key in ("recipients", "session", "zone")),
        *(f"udp.* D[ER][LO]*.{key}" for key in ("domain", "from", "message-id", "to", "user",
                                                "zone")),
        "udp.* DELETED.recipient", "udp.* DELETED.by", "udp.* NOQUEUE.responseText"],
    "A key that does not apply is left out": ["udp.refused api all NOQUEUE.to=(absent)"],
    "A message that is too large is logged too": ["udp.refused feeder *"],
    "`size` is the whole message's, even if the recipient was refused": [
        "udp.* DEFERRED.size", "udp.* REJECTED.size"],
    "Received has the client's address in parentheses, as in RFC 5321": [
        "mail.ok.received.0=from client.test ([[]127.0.0.1]) (Authenticated sender: ann) "
        "by out.test (Relay) with ESMTPA id ID.001 for <ok@example.test>; NOW"],
    "Those parentheses add two bytes, and so does a fold before the user's name": [
        "udp.smtp 001 ACCEPTED.size=497", "udp.http 001 ACCEPTED.size=422"],
    "A notice has its own words, the real status, and the header as it was submitted": [
        "mail.ann.parts.[02].content*", "mail.ann.parts.1.content-description",
        "mail.ann.*.status=5.1.1", "mail.ann.*.last-attempt-date=NOW",
        "mail.ann.parts.1.parts.2.content=(absent)", "udp.notice *.size", "udp.notice *.body",
        "udp.notice *.md5"],
    "A notice's Message-ID holds its queue id": ["*.message[-I]*d=<ID@out.test>"],
}


@contextlib.contextmanager
def web_service(requests):
    class Handler(http.server.BaseHTTPRequestHandler):
        def read_body(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
                body += self.rfile.read(size + 2)[:-2]
            return body.decode()

        def do_GET(self):
            path, _, query = self.path.partition("?")
            body = self.read_body()
            is_form = "urlencoded" in self.headers.get("Content-Type", "")
            requests.setdefault(path, []).append({
                "method": self.command, "query": query,
                "body": dict(parse_qsl(body, keep_blank_values=True)) if is_form else body,
                **{name: ", ".join(self.headers.get_all(name, [])) for name in REQUEST_HEADERS}})
            answer = json.dumps(ANSWERS.get(path, {})).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def unpack(datagram):
    """In ZoneMTA's dialect, a value that is the lone byte 0xc4 is "undefined"."""
    values, rest = [], datagram[3 if datagram[0] == 0xde else 1:]
    while rest:
        value, rest = (None, rest[1:]) if rest[0] == 0xc4 else unpack_one(rest)
        values.append(value)
    # ZoneMTA writes false for a key that does not apply, and godwit leaves it out.
    return {key: value for key, value in zip(values[::2], values[1::2])
            if value and key not in BY_CHANCE}


def unpack_one(data):
    try:
        return msgpack.unpackb(data), b""
    except msgpack.ExtraData as more:
        return more.unpacked, more.extra


def settings(url, udp):
    return {
        "log": {"remote": {"protocol": "udp4", "host": "127.0.0.1", "port": udp.port}},
        "smtpInterfaces": {"feeder": {"authentication": True, "allowInsecureAuth": True,
                                      "maxSize": 5000}},
        "zones": {"default": {"maxRecipients": 1}},
        "plugins": {
            "core/http-auth": {"enabled": "receiver", "url": f"{url}/auth"},
            "core/http-config": {"enabled": ["receiver", "main"], "url": f"{url}/config"},
            "core/http-bounce": {"enabled": "main", "url": f"{url}/bounce"},
            # `showUser` and `interfaces` make godwit do what ZoneMTA does by default.
            "core/default-headers": {"showUser": True},
            "core/rspamd": {"enabled": ["receiver", "main", "sender"], "url": f"{url}/check",
                            "interfaces": ["feeder"]}}}


def submit(relay):
    """Returns a name for each queue id."""
    relay.api.post("/suppressionlist", {"address": "never@example.test"}).ok()
    with relay.connect() as client:
        def send(message, *recipients, expect=250):
            client.command("MAIL FROM:<ann@origin.test>", 250)
            for name in recipients:
                client.command(f"RCPT TO:<{name}@example.test>", 250)
            return client.data(message.encode(), expect)

        client.ehlo()
        client.command("AUTH PLAIN " + base64.b64encode(b"\0ann\0secret").decode(), 235)
        by_smtp = send(HEADER + "\r\nHello.\r\n", "ok", "later", "gone", "never").queue_id
        send(HEADER + "\r\n" + "x\r\n" * 3000, "big", expect=552)
    by_http = relay.api.post("/send", {"from": "ann@origin.test", "to": "web@example.test",
                                       "text": "Hi."}, headers={"X-Authenticated-User": "ann"})
    relay.api.post("/send", {"from": "ann@origin.test", "subject": "To nobody", "text": "Hi."})
    return {by_smtp: "smtp", by_http.ok()["id"]: "http"}


def comparable(metrics):
    """ZoneMTA shows a labelled series only once it has counted."""
    return {name.replace("=", " "): "(some)" if re.match("process_|zonemta_conn", name) else value
            for name, value in metrics.items()
            if name.startswith(("process_", "zonemta_")) and (value or "{" not in name)}


def observe(relay, sink):
    sink.on("RCPT", "451 4.7.1 Greylisted, try again later", match="later")
    sink.on("RCPT", "550 5.1.1 User unknown", match="gone")
    requests = {}
    with web_service(requests) as url, contextlib.closing(UdpPort()) as udp:
        def entries(action=None):
            return [entry for entry in map(unpack, udp.datagrams())
                    if action in (None, entry["action"])]

        relay.start(settings(url, udp))
        names = submit(relay)
        relay.wait_for(lambda: len(entries("ACCEPTED")) == 3 and "/bounce" in requests, "outcomes")
        settled = {'zonemta_queue_size{type="queued"}': 0, 'zonemta_queue_size{type="deferred"}': 1}
        relay.wait_for(lambda: settled.items() <= scrape(relay).items(), "the queue to be counted")
        metrics = comparable(scrape(relay))
        relay.api.delete(f"/message/{next(iter(names))}/").ok()
        relay.wait_for(lambda: entries("DELETED"), "the deletion to be logged")
        names[entries("QUEUE_BOUNCE")[0]["bounceId"]] = "notice"
        log = {}
        for entry in entries():
            name = names.setdefault(entry["id"], f"refused {entry.get('interface', '')}".strip())
            log[f"{name} {entry.get('seq', 'all')} {entry['action']}"] = entry
    return {"udp": log, "web": requests, "metrics": metrics,
            "mail": {message.recipients[0].partition("@")[0]:
                     as_read(REMOTE_MTA.sub(b"", message.data)) for message in sink.accepted}}


def test_the_same_reports(twins):
    assert_alike(*(observe(*side) for side in twins), DELIBERATE)
