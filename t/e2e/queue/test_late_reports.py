"""The interface for reports, and what a late bounce or a complaint leads to."""

import contextlib
import errno
import os
import signal
import socket
from urllib.parse import parse_qsl

import pytest

from access_support import add_tenant, send_as
from harness import make_message
from harness.collectors import WebhookServer
from harness.postfix import Postfix
from harness.relay import SENDER
from harness.sink import Sink
from harness.trespass import Intruder
from lua_support import install, notes
from queue_support import report

ON = {"returnDomain": "bounces.relay.test", "feedbackAddresses": ["FBL@relay.test"]}


@pytest.fixture
def web():
    with contextlib.closing(WebhookServer()) as server:
        yield server


def multipart(kind, fields, quoted):
    return (f"From: mailer-daemon@far.test\nSubject: Report\nMIME-Version: 1.0\n"
            f"Content-Type: multipart/report; report-type={kind}; boundary=b\n\n"
            f"--b\nContent-Type: text/plain\n\nSee below.\n--b\nContent-Type: message/{kind}\n\n"
            f"{fields}\n--b\nContent-Type: text/rfc822-headers\n\n").replace(
                "\n", "\r\n").encode() + quoted + b"\r\n\r\n--b--\r\n"


def bounce(*addresses, action="failed", reply="550 5.1.1 User unknown", quoted=b"Subject: x"):
    return multipart("delivery-status", "Reporting-MTA: dns; far.test\n" + "".join(
        f"\nFinal-Recipient: rfc822; {address}\nAction: {action}\nStatus: {reply.split()[1]}\n"
        f"Diagnostic-Code: smtp; {reply}\n" for address in addresses), quoted)


def complaint(quoted):
    return multipart("feedback-report",
                     "Feedback-Type: abuse\nVersion: 1\nOriginal-Rcpt-To: victim@example.test\n",
                     quoted)


def hand_in(relay, to, message, expect=250):
    with relay.connect(relay.reports_port) as client:
        client.ehlo()
        client.envelope("", to)
        client.data(message, expect)


def sent(relay, sink, to, **options):
    relay.send(to=to, **options)
    return sink.wait_for_message(to)


def notices(sink, to=SENDER):
    return [message for message in sink.messages if message.recipients == [to]]


def test_a_late_bounce_and_a_complaint_count_once_for_the_traced_recipient(relay, sink, store):
    relay.start(ON)
    gone, angry, full, team = (sent(relay, sink, f"{name}@example.test")
                               for name in ("gone", "angry", "full", "team"))
    for harmless in (bounce("gone@example.test", action="delayed", reply="451 4.4.1 No answer"),
                     b"Auto-Submitted: auto-replied\r\nSubject: Out of office\r\n\r\nBack.\r\n",
                     b"Content-Type: text/plain; charset=cp874\r\n\r\n"
                     + b"\xa1\xff\0\r\n" * 300000):
        hand_in(relay, gone.sender, harmless)
    hand_in(relay, "fbl@relay.test", complaint(b"X-Godwit-Delivery: b-" + b"0" * 32))
    assert len(relay.wait_for_events("REPORT_IGNORED", 4)) == 4

    for _ in range(2):
        hand_in(relay, gone.sender.upper(), bounce("victim@example.test"))
        hand_in(relay, "fbl@relay.test", complaint(angry.header))
        relay.kill()  # What was answered is on disk.
        relay.start()
    hand_in(relay, full.sender, bounce("full@example.test", reply="552 5.2.2 Mailbox full"))
    hand_in(relay, team.sender, bounce("one@example.test", "two@example.test"))

    def history(event):
        return relay.api.get(f"/history?event={event}").ok()["events"]

    assert sorted((event["to"], event["dead"]) for event in history("BOUNCED")) == [
        ("full@example.test", False), ("gone@example.test", True), ("team@example.test", False)]
    assert [event["to"] for event in history("COMPLAINED")] == ["angry@example.test"]
    assert sorted(event["address"] for event in history("SUPPRESSED")) == [
        "angry@example.test", "gone@example.test"]
    story = relay.api.get(f"/history/{history('BOUNCED')[0]['id']}").ok()
    assert story["recipients"]["001"]["fate"] == "bounced"
    store.wait_until_empty()
    # A kill may repeat a notice that was on its way, but makes no second one.
    told = {notice.parsed["Message-ID"]: report(notice) for notice in notices(sink)}
    assert sorted((each["Final-Recipient"], each["Status"]) for each in told.values()) == [
        ("rfc822; full@example.test", "5.2.2"), ("rfc822; gone@example.test", "5.1.1"),
        ("rfc822; team@example.test", "5.1.1")]
    assert len({tuple(message.recipients) for message in sink.messages}) == 5


@pytest.mark.store("mongodb")
def test_two_nodes_that_get_a_bounce_at_once_count_it_once(relay, make_relay, sink, store):
    path = sent(relay.start(ON), sink, "gone@example.test").sender
    nodes = relay, make_relay().start({**ON, "queue": {"instanceId": "other"}})
    text = bounce("gone@example.test")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(node.connect(node.reports_port)) for node in nodes * 3]
        for client in clients:
            client.ehlo()
            client.envelope("", path)
        for client in clients:
            client.write(b"BDAT %d LAST\r\n" % len(text) + text)
        assert {250} <= {client.reply().code for client in clients} <= {250, 451}
    for node in nodes:
        hand_in(node, path, text)
    store.wait_until_empty()
    assert sum(len(node.events("BOUNCED")) for node in nodes) == len(notices(sink)) == 1


def test_it_relays_nothing_and_honours_notify(relay, sink):
    relay.start(ON)
    with relay.connect() as client:
        client.ehlo()
        client.command(f"MAIL FROM:<{SENDER}>", 250)
        client.command("RCPT TO:<quiet@example.test> NOTIFY=NEVER", 250)
        client.data(make_message())
    path = sink.wait_for_message().sender
    forged = path[:5] + "01"[path[5] == "0"] + path[6:]
    with relay.connect(relay.reports_port, source="127.0.0.9") as client:
        assert "DSN" not in client.ehlo().text
        client.command("MAIL FROM:<stranger@far.test>", 250)
        for to in forged, "bob@example.test", "postmaster", "fbl@example.test":
            client.command(f"RCPT TO:<{to}>", 550)
        client.command("DATA", 503)
        client.command(f"RCPT TO:<{path}> NOTIFY=SUCCESS", 250)
        client.command("RCPT TO:<fbl@relay.test>", 452)
        text = bounce("quiet@example.test")
        client.write(b"BDAT %d LAST\r\n" % len(text) + text)
        client.reply(250)
    relay.wait_for_event("BOUNCED", to="quiet@example.test")
    assert relay.events("SKIPBOUNCE") and len(relay.events("QUEUED")) == 1


def test_a_late_bounce_reaches_the_bounce_hook_and_http_bounce(relay, sink, web):
    install(relay, """app.addHook("queue:bounce", function(bounce)
        note("heard", bounce.to, bounce.headers:getFirst("Subject"))
    end)""").start({**ON, "plugins": {
        "core/email-bounce": {"enabled": False},
        "core/http-bounce": {"enabled": "main", "url": web.url}}})
    daemons = sent(relay, sink, "silent@example.test", sender="mailer-daemon@origin.test")
    hand_in(relay, daemons.sender, bounce("silent@example.test"))
    queue_id = relay.send(b"X-FBL: c7\r\n" + make_message(), to="gone@example.test")
    hand_in(relay, sink.wait_for_message("gone@example.test").sender, bounce("alias@example.test"))
    post, = relay.wait_for(lambda: web.posts, "the form")
    form = dict(parse_qsl(post.body.decode()))
    assert int(form.pop("time")) > 0
    assert form == {"id": queue_id, "seq": "001", "to": "gone@example.test", "fbl": "c7",
                    "sessionId": relay.wait_for_event("QUEUED", id=queue_id)["session"],
                    "returnPath": SENDER, "category": "recipient",
                    "response": "550 5.1.1 User unknown"}
    assert relay.wait_for(lambda: notes(relay, "heard"), "it") == [["gone@example.test", "Test"]]


@pytest.mark.parametrize("sender", [SENDER, "forwarded@home.test"])
def test_a_sender_that_asks_hears_of_success_and_of_a_later_delay(relay, sink, store, sender):
    sink.extensions.append("DSN")
    relay.start({**ON, "plugins": {"core/srs": {
        "enabled": "sender", "secret": "s", "rewriteDomain": "srs.test",
        "excludeDomains": ["origin.test"]}}})
    with relay.connect() as client:
        client.ehlo()
        client.command(f"MAIL FROM:<{sender}>", 250)
        client.command("RCPT TO:<slow@example.test> NOTIFY=SUCCESS,DELAY,FAILURE", 250)
        client.data(make_message())
    left = sink.wait_for_message("slow@example.test")
    assert "DELAY" in next(line for line in sink.commands if line.startswith("RCPT TO:<slow"))
    for _ in range(2):
        hand_in(relay, left.sender,
                bounce("slow@example.test", action="delayed", reply="451 4.4.1 No answer"))
    assert not relay.events("BOUNCED")
    hand_in(relay, left.sender, bounce("slow@example.test"))
    store.wait_until_empty()
    told = [report(notice, sender) for notice in notices(sink, sender)]
    assert sorted((each["Action"], each["Status"][0]) for each in told) == [
        ("delayed", "4"), ("failed", "5"), ("relayed", "2")]
    assert not any(each["Will-Retry-Until"] for each in told)


def parser_of(relay):
    def find():
        for pid in relay.pids():
            with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline") as title:
                if "parser/reports" in title.read():
                    return pid
        return None

    return relay.wait_for(find, "the parser")


@pytest.mark.faults
def test_neither_listener_nor_parser_can_open_or_connect(relay, ca):
    intruder, own = Intruder(relay), ca.issue("127.0.0.1")
    relay.start({**ON, "smtpInterfaces": {"reports": {
        "starttls": True, "cert": own.cert, "key": own.key}}})
    with relay.connect(relay.reports_port) as client:
        client.ehlo()
        client.starttls()
        client.envelope("", "fbl@relay.test")
        client.data(complaint(b"Subject: x"), 250)
    parser = parser_of(relay)
    for pid in parser, relay.child("reports"):
        assert intruder.open(pid, "/etc/passwd") < 0
        assert intruder.call(pid, "socket", socket.AF_INET, socket.SOCK_DGRAM, 0) == -errno.ENOSYS
    assert intruder.call(parser, "socketpair", socket.AF_UNIX, socket.SOCK_STREAM, 0,
                         bytes(8)) == -errno.ENOSYS


def test_a_stuck_or_dead_parser_stalls_nobody(relay, sink):
    relay.start(ON).expect_error("the parser of reports has died")
    path = sent(relay, sink, "gone@example.test").sender
    parser = parser_of(relay)
    os.kill(parser, signal.SIGSTOP)
    with relay.connect(relay.reports_port) as waiting, relay.connect(relay.reports_port) as other:
        waiting.ehlo()
        waiting.envelope("", path)
        waiting.write(b"BDAT 6 LAST\r\nHello\n")
        other.ehlo()
        other.envelope("", path)
        os.kill(parser, signal.SIGKILL)
        waiting.reply(451)
        other.data(bounce("gone@example.test"), 250)
    relay.wait_for_event("BOUNCED")


def test_reports_are_deferred_while_the_store_is_away(relay, sink):
    relay.start({**ON, "queue": {"storeTimeout": "500ms"}}).expect_error("store|writer")
    path = sent(relay, sink, "gone@example.test").sender
    writer = relay.child("store/writer")
    with relay.connect(relay.reports_port) as client:
        client.ehlo()
        client.envelope("", path)
        os.kill(writer, signal.SIGSTOP)
        try:
            client.data(bounce("gone@example.test"), 451)
            client.command("MAIL FROM:<>", 250)
            client.command(f"RCPT TO:<{path}>", 451)
        finally:
            os.kill(writer, signal.SIGCONT)
    assert not relay.events("BOUNCED")


def test_only_srs_addresses_that_were_used_lead_home(relay, sink, store):
    relay.start({"smtpInterfaces": {"in": {"reports": True, "host": "127.0.0.1",
                                           "port": relay.reports_port}},
                 "plugins": {"core/srs": {"enabled": "sender", "secret": "s",
                                          "rewriteDomain": "srs.test"}}})
    address = sent(relay, sink, "gone@example.test", sender="Ann@home.test").sender
    with relay.connect(relay.reports_port) as client:
        client.ehlo()
        client.command("MAIL FROM:<>", 250)
        for to in address.replace("Ann", "bob"), address.replace("srs.test", "example.test"):
            client.command(f"RCPT TO:<{to}>", 550)
    hand_in(relay, address, make_message("Buy now.\r\n"))
    for _ in range(2):
        hand_in(relay, address.lower(), bounce("gone@example.test"))
    store.wait_until_empty()
    notice, = notices(sink, "Ann@home.test")
    assert notice.sender == "" and b"Final-Recipient: rfc822; gone@example.test" in notice.body
    assert len(sink.messages) == 2 and not relay.events("BOUNCED")


def test_tenants_that_share_an_srs_address_each_get_their_own_bounces(relay, sink):
    relay.start({"smtpInterfaces": {"in": {"reports": True, "host": "127.0.0.1",
                                           "port": relay.reports_port}},
                 "plugins": {"core/srs": {"enabled": "sender", "secret": "s",
                                          "rewriteDomain": "srs.test"}}})
    for name in "first", "last":
        add_tenant(relay, name, forward=True).post("/send", {
            "from": "ann@home.test", "to": f"{name}@example.test", "text": "Hi"}).ok()
        sink.wait_for_message(f"{name}@example.test")
    first = sink.messages[0]
    hand_in(relay, first.sender, bounce("first@example.test", quoted=first.header))
    assert relay.wait_for_event("QUEUE_BOUNCE")["tenant"] == "first"
    relay.wait_for_event("BOUNCED", tenant="first", to="first@example.test")


def test_a_drain_finishes_the_report_that_is_coming_in(relay, sink, store):
    path = sent(relay.start(ON), sink, "gone@example.test").sender
    text = bounce("gone@example.test")
    with relay.connect(relay.reports_port) as client, relay.connect(relay.reports_port) as idle:
        client.ehlo()
        client.envelope("", path)
        client.write(b"BDAT 9\r\n" + text[:9])
        client.reply(250)
        os.kill(relay.pid, signal.SIGTERM)
        idle.reply(421)
        client.write(b"BDAT %d LAST\r\n" % len(text[9:]) + text[9:])
        client.reply(250)
    assert relay.wait() == 0
    relay.start()
    hand_in(relay, path, text)
    relay.wait_for_event("REPORT_IGNORED")
    store.wait_until_empty()
    assert len(notices(sink)) == 1


@pytest.mark.root
@pytest.mark.needs("postfix")
def test_postfix_accepts_a_message_and_bounces_it_later(relay, sink, store, ca, web):
    with contextlib.closing(Sink()) as mailboxes, \
            contextlib.closing(Postfix(ca.issue("127.0.0.1"), forward_to=mailboxes.port,
                                       bounce_to=relay.reports_port)) as postfix:
        mailboxes.on("RCPT", "550 5.1.1 User unknown", match="gone@")
        relay.start({**ON, "zones": {"default": {"port": postfix.port}}, "webhooks": {
            "app": {"url": f"{web.url}/app", "secret": "s", "batchTime": 0}}})
        queue_id = relay.send(to=["gone@example.test", "here@example.test"])
        relay.wait_for_events("ACCEPTED", 2, id=queue_id)
        relay.wait_for_event("BOUNCED", id=queue_id, to="gone@example.test", status="5.1.1")
        notice = sink.wait_for_message(SENDER)
        assert report(notice)["Final-Recipient"] == "rfc822; gone@example.test"
        assert b"User unknown" in notice.body and b"Subject: Test" in notice.body
        posted, = relay.wait_for(lambda: web.events("app", event="BOUNCED"), "the webhook")
        assert (posted["id"], posted["dead"]) == (queue_id, True)
        assert 'godwit_events_total{event="BOUNCED"} 1' in relay.api.get("/metrics").text

        again = relay.send(to="gone@example.test")
        relay.wait_for_event("REJECTED", id=again, category="suppressed")
        mailboxes.wait_for_message("here@example.test")


def test_complaints_pause_a_tenant_and_its_notices_wait_with_it(relay, sink, web):
    acme = add_tenant(relay.start(ON), "acme")
    relay.api.put("/tenants/acme/webhooks/own", {
        "url": f"{web.url}/acme", "allowPrivate": True, "events": ["COMPLAINED"]}).ok()
    send_as(acme, "acme", to=[f"r{n}@example.test" for n in range(60)])
    delivered = sink.wait_for_messages(60)
    relay.wait_for_events("ACCEPTED", 60)
    hand_in(relay, "fbl@relay.test", complaint(delivered[0].header).replace(b"abuse", b"opt-out"))
    relay.wait_for_event("UNSUBSCRIBED", tenant="acme")
    for message in delivered[:4]:
        assert not relay.events("PAUSED")
        hand_in(relay, "fbl@relay.test", complaint(message.header))
    relay.wait_for_event("PAUSED")
    assert len(relay.events("COMPLAINED", tenant="acme")) == 4

    hand_in(relay, delivered[4].sender, bounce(delivered[4].recipients[0]))
    assert len(acme.get("/history?event=BOUNCED").ok()["events"]) == 1
    assert acme.get("/tenants/acme/figures").ok()["recent"] == {
        "outcomes": 60, "bounces": 1, "complaints": 4}
    relay.wait_for(lambda: len(web.events("acme", event="COMPLAINED")) == 4, "its own webhook")
    sent(relay, sink, "other@example.test")
    assert not notices(sink, "me@acme.test")
    relay.api.delete("/pauses/tenant/acme").ok()
    sink.wait_for_message("me@acme.test")


@pytest.mark.root
@pytest.mark.needs("unshare")
def test_the_return_domain_alone_opens_port_25_if_that_is_free(relay):
    relay.prefix = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    relay.args = ["--returnDomain=bounces.relay.test"]
    relay.start()

    def listens_everywhere():
        with open(f"/proc/{relay.pid}/net/tcp") as sockets:
            return "00000000:0019" in sockets.read()

    assert listens_everywhere() and relay.lines("relays nothing, and takes reports from any")
    relay.restart({"smtpInterfaces": {"feeder": {"port": 25}}})
    assert not listens_everywhere() and relay.lines("complaints do not reach", level="warn")
