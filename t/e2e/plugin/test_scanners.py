"""core/rspamd and core/clamav, against the real daemons."""

import contextlib
import smtplib

import pytest

from harness import free_port, make_message
from harness.scanners import VIRUS, VIRUS_NAME, Clamd, Rspamd
from harness.web_service import Answer, WebService

FILLER = ("x" * 78 + "\r\n") * 1000  # 80 kB.
needs_clamd, needs_rspamd = pytest.mark.needs("clamd"), pytest.mark.needs("rspamd")


@pytest.fixture(scope="module")
def clamd():
    with contextlib.closing(Clamd()) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def rspamd():
    with contextlib.closing(Rspamd()) as daemon:
        yield daemon


def plugin(name, **options):
    return {"plugins": {f"core/{name}": {"enabled": True, **options}}}


def refusal(relay, message):
    with pytest.raises(smtplib.SMTPDataError) as raised:
        relay.send(message)
    return f"{raised.value.smtp_code} {raised.value.smtp_error.decode()}"


def send_from(relay, source, message):
    with relay.connect(source=source) as client:
        client.ehlo()
        client.envelope()
        return client.data(message)


@needs_clamd
def test_clamav_refuses_a_virus_wherever_it_is(relay, sink, clamd):
    relay.start(plugin("clamav", host="localhost", port=clamd.port, ignoreOrigins=["127.0.0.8/31"]))
    for body in (VIRUS + "\r\n", FILLER * 40 + VIRUS + "\r\n"):
        assert refusal(relay, make_message(body)) == (
            "550 5.7.1 This message contains a virus and may not be delivered")
    assert "virus" in relay.api.post("/send-raw", body=make_message(VIRUS),
                                     headers={"X-Originating-IP": "127.0.0.9"}).json["error"]
    relay.wait_for_events("VIRUSCHECK", 3, result="infected", response=VIRUS_NAME)
    relay.wait_for_events("NOQUEUE", 3, subject="Test", to="recipient@example.test")

    clean = relay.send(make_message(FILLER * 40))
    assert sink.wait_for_message().body == FILLER.encode() * 40
    relay.wait_for_event("VIRUSCHECK", id=clean, result="clean")
    excused = send_from(relay, "127.0.0.9", make_message(VIRUS + "\r\n")).queue_id
    relay.wait_for_event("VIRUSCHECK", id=excused, result="infected")
    relay.wait_for_event("ACCEPTED", id=excused)
    relay.store.wait_until_empty()
    assert len(sink.messages) == 2


@needs_clamd
def test_a_stalled_clamd_holds_back_the_client_and_the_reply(relay, sink, clamd):
    relay.start(plugin("clamav", port=clamd.port))
    with relay.connect() as small, relay.connect() as large:
        clamd.freeze()
        try:
            for client in (small, large):
                client.ehlo()
                client.envelope()
                client.command("DATA", 354)
            small.write(make_message(VIRUS + "\r\n") + b".\r\n")
            large.write(make_message())
            large.socket.settimeout(1)
            with pytest.raises(TimeoutError):
                for _ in range(360):  # Less than maxSize, and more than the sockets hold.
                    large.write(FILLER)
            large.reset()
        finally:
            clamd.thaw()
        small.reply(550)
    relay.wait_for_event("DISCARDED", reason="ClientDisconnect")
    relay.store.wait_until_empty()
    assert not sink.messages


@needs_clamd
def test_clamds_errors_and_silence_are_failures(relay, clamd):
    relay.expect_error("SCAN_FAILED")
    relay.start(plugin("clamav", port=clamd.port))
    assert refusal(relay, make_message(FILLER * 300)).startswith("451 4.3.0")
    relay.reload(plugin("clamav", timeout=200))
    clamd.freeze()
    try:
        assert refusal(relay, make_message()).startswith("451 4.3.0")
    finally:
        clamd.thaw()
    relay.wait_for_event("SCAN_FAILED", scanner="clamav", action="defer", cause="timed out")


@pytest.mark.parametrize("name", ["clamav", "rspamd"])
def test_an_outage_defers_every_way_in_unless_told_to_accept(relay, sink, name):
    port = free_port()
    where = {"port": port} if name == "clamav" else {"url": f"http://127.0.0.1:{port}/check"}
    relay.expect_error("SCAN_FAILED")
    relay.start(plugin(name, enabled="receiver", **where))
    assert refusal(relay, make_message()).startswith("451 4.3.0")
    fields = {"from": "a@origin.test", "to": "b@example.test", "text": "Hi."}
    for reply in relay.api.post("/send-raw", body=make_message()), relay.api.post("/send", fields):
        assert reply.status == 500 and "could not be scanned" in reply.json["error"]
        assert int(reply.headers["Retry-After"]) > 0
    relay.wait_for_events("SCAN_FAILED", 3, scanner=name, action="defer")

    relay.reload(plugin(name, onFailure="accept"))
    sink.on("RCPT", "550 5.1.1 Unknown", times=1)
    relay.wait_for_event("SCAN_FAILED", id=relay.send(), scanner=name, action="accept")
    assert sink.wait_for_message().sender == ""
    assert len(relay.events("SCAN_FAILED")) == 4  # The bounce did not depend on the scanner.


@needs_rspamd
@pytest.mark.parametrize("path", ["/check", "/checkv2"])
def test_rspamd_refuses_marks_and_passes(relay, sink, rspamd, path):
    relay.start(plugin("rspamd", url=rspamd.url(path), rewriteSubject=True, ip="192.0.2.7",
                       maxSize="100kB", ignoreOrigins=["127.0.0.9"]))
    assert refusal(relay, make_message(subject="blatant")) == (
        "550 5.7.1 This message was classified as SPAM and may not be delivered")
    relay.wait_for_event("SPAMCHECK", result="reject", score="20.00", tests="BLATANT=20")
    relay.wait_for_event("NOQUEUE", subject="blatant", score="20.00", tests="BLATANT=20")

    queue_id = relay.send(make_message(FILLER, subject="dubious"), to="marked@example.test")
    search = f"/history?id={queue_id}&event=QUEUED"
    queued, = relay.wait_for(lambda: relay.api.get(search).ok()["events"], "the history")
    assert (queued["score"], queued["tests"]) == ("6.50", "DUBIOUS=6.5")
    marked = sink.wait_for_message("marked@example.test").parsed
    assert marked.get_all("Subject") == ["[***SPAM(6.50)***] dubious"]
    assert marked["X-Zone-Spam-Resolution"] == "add header"
    assert marked["X-Zone-Spam-Status"] == "Yes, score=6.5, required=15, tests=[DUBIOUS=6.5]"

    relay.send(to=["ham@example.test", "other@example.test"])
    ham = sink.wait_for_message("ham@example.test").parsed
    assert ham["Subject"] == "Test"
    assert ham["X-Zone-Spam-Status"] == "No, score=-1, required=15, tests=[KNOWN_CLIENT=-1]"

    assert refusal(relay, make_message(FILLER * 2, subject="blatant")).startswith("550 5.7.1")
    assert refusal(relay, make_message(subject="hasty")).startswith("451 4.7.1")
    assert send_from(relay, "127.0.0.9", make_message(subject="blatant")).code == 250


def test_only_actions_that_mean_ham_let_mail_pass(relay, sink):
    with contextlib.closing(WebService()) as service:
        relay.start(plugin("rspamd", url=service.url + "/checkv2"))
        for action, code in [("discard", "550"), ("quarantine", "550"), ("soft reject", "451"),
                             ("phishing", "451")]:
            service.answer = lambda request, action=action: Answer({"action": action, "score": 1})
            assert refusal(relay, make_message()).startswith(code), action
            reply = relay.api.post("/send-raw", body=make_message())
            assert (reply.status, "Retry-After" in reply.headers) == (500, code == "451"), action
        large = make_message(FILLER * 80)
        refusal(relay, large)
        assert service.requests[-1].body == large  # By default nothing goes unscanned.
    assert not relay.events("QUEUED")


@needs_rspamd
def test_dropped_spam_is_answered_as_if_queued(relay, sink, rspamd, store):
    relay.start(plugin("rspamd", url=rspamd.url("/checkv2"), dropSpam=True))
    queue_id = relay.send(make_message(FILLER * 8, subject="blatant"))
    relay.wait_for_event("DROP", id=queue_id, description="spam")
    assert relay.api.post("/send-raw", body=make_message(subject="blatant")).ok() == {
        "message": "spam"}
    relay.store.wait_until_empty()
    assert not sink.messages and not relay.events("QUEUED")
