"""Peers whose reply never ends: godwit hangs up soon, says why, and other mail keeps flowing."""

import contextlib
import smtplib

import pytest

from harness import foreign
from harness.procfs import cpu_seconds, peak_megabytes
from harness.talker import Speech, Talker

DRIP = 0.02
MOST_READ = 8 << 20  # With what the sockets hold.


def http_speeches(status, cue):
    """Each with the cause that it ends in."""
    head = b"HTTP/1.1 %d Hm\r\nContent-Type: text/plain\r\n" % status
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n"
    return [(Speech(opening, refrain, pause, cue), cause) for opening, refrain, pause, cause in (
        (head + b"X: ", b"x", 0, "too long"),
        (head, b"X: x\r\n", 0, "too long"),
        (head, b" \r\n", 0, "too long"),
        (b"", b"HTTP/1.1 102 Processing\r\n\r\n", 0, "too long"),
        (head + b"\r\n", b"x", 0, "too long"),
        (chunked + b"0\r\n", b"X: x\r\n", 0, "too long"),
        (chunked + b"1;", b"x", 0, "too long"),
        (head + b"\r\n", b"x", DRIP, "timed out"))]


@pytest.fixture
def make_talker(relay):
    relay.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    with contextlib.ExitStack() as stack:
        yield lambda *args: stack.enter_context(contextlib.closing(Talker(*args)))


@contextlib.contextmanager
def cheaply(relay, child, talker, megabytes=20, most_read=MOST_READ):
    pid = relay.child(child)
    memory, time = peak_megabytes(pid), cpu_seconds(pid)
    yield
    relay.wait_for(lambda: talker.said, "the relay to hang up")
    assert max(talker.said) < most_read
    assert peak_megabytes(pid) - memory < megabytes
    assert cpu_seconds(pid) - time < 1


def other_mail_flows(relay):
    relay.wait_for_event("ACCEPTED", id=relay.send())


def test_a_next_hop(relay, make_talker):
    greeted = b"220 a\r\n250 a\r\n250 Sender\r\n"
    speeches = [(Speech(b"220 ", b"x"), "too long"),
                (Speech(b"", b"220-a\r\n"), "too long"),
                (Speech(greeted, b"250-a\r\n"), "too long"),
                (Speech(greeted + b"250 Recipient\r\n354 Go on\r\n250 ", b"x"), "too long"),
                (Speech(b"220 ", b"x", DRIP), "timed out"),
                (Speech(greeted, b"250-a\r\n", DRIP), "timed out")]
    talkers = {f"d{n}.test": (make_talker(speech), cause)
               for n, (speech, cause) in enumerate(speeches)}
    relay.start({"zones": {domain[:2]: {
        "host": "127.0.0.1", "port": talker.port, "recipientDomains": [domain],
        "greetingTimeout": "1s", "commandTimeout": "1s"}
        for domain, (talker, _) in talkers.items()}})
    for domain, (talker, cause) in talkers.items():
        with cheaply(relay, f"sender/{domain[:2]}", talker):
            queue_id = relay.send(to=f"r@{domain}")
            other_mail_flows(relay)
            assert cause in relay.wait_for_event("DEFERRED", id=queue_id)["response"]


@pytest.mark.store("mongodb")
def test_the_target_of_a_delivery_by_http(relay, store, make_talker):
    talkers = [make_talker(speech) for speech, _ in http_speeches(503, cue=b"\r\n0\r\n\r\n")]
    relay.start({"zones": {"default": {"dataEndTimeout": "2s"}}})
    with cheaply(relay, "sender/default", talkers[-1]):
        for n, talker in enumerate(talkers):
            foreign.insert_message(store.db, f"m{n}", b"Hello.\r\n")
            foreign.insert_row(store.db, f"m{n}", http=True, domain=f"d{n}.test",
                               targetUrl=f"http://127.0.0.1:{talker.port}/")
        other_mail_flows(relay)
        relay.wait_for_events("DEFERRED", len(talkers))
    for talker in talkers:
        assert relay.wait_for(lambda: talker.said, "the relay to hang up")[0] < MOST_READ


def test_a_webhook_receiver(relay, make_talker):
    speeches = http_speeches(503, cue=b"]}")
    talkers = [make_talker(speech) for speech, _ in speeches]
    relay.start({"webhooks": {f"w{n}": {"url": f"http://127.0.0.1:{talker.port}/", "secret": "s",
                                        "batchTime": 0, "timeout": "2s"}
                              for n, talker in enumerate(talkers)}})
    with cheaply(relay, "queue", talkers[-1]):
        other_mail_flows(relay)
        for n, (speech, cause) in enumerate(speeches):
            failure = relay.wait_for_event("WEBHOOK_FAILED", endpoint=f"webhooks.w{n}")
            assert cause in failure["cause"], speech
        other_mail_flows(relay)


def test_the_host_of_an_mta_sts_policy(relay, sink, dns, ca, make_talker):
    speeches = {f"d{n}.test": row for n, row in enumerate(http_speeches(200, cue=b"\r\n\r\n"))}
    talker = make_talker(speeches["d0.test"][0], ca.issue(*(f"mta-sts.{d}" for d in speeches)))
    relay.start({"mtaSts": {"port": talker.port, "tlsCa": str(ca.cert)},
                 "zones": {"default": {"host": None, "connectTimeout": "3s"}}})
    with cheaply(relay, "sender/default", talker, megabytes=30):
        for domain, (talker.speech, cause) in speeches.items():
            dns.add(domain, "A", sink.host)
            dns.add(f"_mta-sts.{domain}", "TXT", "v=STSv1; id=1")
            dns.add(f"mta-sts.{domain}", "A", "127.0.0.1")
            relay.wait_for_event("ACCEPTED", id=relay.send(to=f"r@{domain}"))
            failure = relay.wait_for_event("STS_FETCH_FAILED", domain=domain)
            assert cause in failure["cause"], talker.speech


def test_clamd(relay, make_talker):
    talker = make_talker(Speech(b"", b"x"))
    relay.expect_error("SCAN_FAILED")
    relay.start({"plugins": {"core/clamav": {"enabled": True, "port": talker.port,
                                             "timeout": "500ms", "onFailure": "defer"}}})
    for talker.speech in (Speech(b"stream: ", b"x"), Speech(b"stream: ", b"x", DRIP)):
        talker.said.clear()
        with cheaply(relay, "receiver", talker), pytest.raises(smtplib.SMTPDataError, match="451"):
            relay.send()


@pytest.mark.parametrize("speech, cause", [
    (Speech(b"+", b"x"), "too long"),
    (Speech(b"$2000000000\r\n", b"x"), "too long"),
    (Speech(b"*2000000000\r\n", b":1\r\n"), "too long"),
    (Speech(b"*60000\r\n", b"*60000\r\n" + b"+\r\n" * 60000, 0.001), "too long"),
    (Speech(b"", b"+PONG\r\n"), None),
    (Speech(b"+", b"x", DRIP), "time"),
], ids=["line", "text", "array", "arrays", "unasked", "drip"])
def test_redis(relay, make_talker, speech, cause):
    talker = make_talker(speech)
    relay.start({"dbs": {"redis": {"host": "127.0.0.1", "port": talker.port,
                                   "commandTimeout": "1s" if cause == "time" else "30s"}},
                 "plugins": {"modules/zonemta-delivery-counters": {"enabled": True}}})
    with cheaply(relay, "queue", talker, megabytes=80, most_read=24 << 20):
        other_mail_flows(relay)
        assert not cause or cause in relay.wait_for_event("REDIS_CONNECTION_ERROR")["cause"]
