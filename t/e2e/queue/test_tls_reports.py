"""Daily TLS reports (RFC 8460), read with Python's own MIME, gzip and JSON readers."""

import collections
import contextlib
import gzip
import hashlib
import json
import re
import signal
import time
from datetime import datetime, timezone

import jsonschema
import pytest

from dkim_support import Keys
from harness import CLOSE, make_message
from harness.dnssec import SignedDns
from harness.https import HttpsServer, Page
from queue_support import FAKETIME, fake_clock

pytestmark = pytest.mark.needs("faketime")

DAY = 86400
MX = "mx.hosts.test"
FROM = "reports@origin.test"
POLICY = ["version: STSv1", "mode: enforce", f"mx: {MX}", "max_age: 600"]


def only(required, optional=None):
    return {"type": "object", "properties": required | (optional or {}),
            "required": list(required), "additionalProperties": False}


def each(items):
    return {"type": "array", "items": items}


# After RFC 8460 4.3 and 4.4.
TEXT, COUNT = {"type": "string", "minLength": 1}, {"type": "integer", "minimum": 0}
TIME = {"type": "string", "pattern": r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$"}
SCHEMA = only({
    "organization-name": TEXT, "contact-info": TEXT, "report-id": TEXT,
    "date-range": only({"start-datetime": TIME, "end-datetime": TIME}),
    "policies": each(only({
        "policy": only({"policy-type": {"enum": ["sts", "tlsa", "no-policy-found"]},
                        "policy-domain": TEXT},
                       {"policy-string": each(TEXT), "mx-host": each(TEXT)}),
        "summary": only({"total-successful-session-count": COUNT,
                         "total-failure-session-count": COUNT}),
        "failure-details": each(only(
            {"result-type": TEXT, "failed-session-count": COUNT, "receiving-mx-hostname": TEXT,
             "receiving-ip": TEXT}, {"sending-mta-ip": TEXT, "failure-reason-code": TEXT}))}))})


class Clock:
    """A relay's time from its next start, in days from the last real midnight. At first, noon."""

    def __init__(self, *relays):
        self.midnight, self._relays = int(time.time()) // DAY * DAY, relays
        self.set(0.5)

    def offset(self, days):
        return f"{int(self.midnight + days * DAY - time.time()):+09d}"

    def set(self, days):
        for relay in self._relays:
            relay.env |= FAKETIME | {"FAKETIME": self.offset(days)}


def read(packed):
    report = json.loads(gzip.decompress(packed))
    jsonschema.validate(report, SCHEMA)
    return report


def attached(message):
    text, file = message.parsed.iter_parts()
    assert (text.get_content_type(), file.get_content_type()) == (
        "text/plain", "application/tlsrpt+gzip")
    return read(file.get_content())


def results(report):
    counts = collections.Counter()
    for entry in report["policies"]:
        kind, details = entry["policy"]["policy-type"], entry["failure-details"]
        counts[f"{kind} success"] += entry["summary"]["total-successful-session-count"]
        for detail in details:
            counts[f"{kind} {detail['result-type']}"] += detail["failed-session-count"]
        assert entry["summary"]["total-failure-session-count"] == sum(
            detail["failed-session-count"] for detail in details)
    return dict(+counts)


def settings(**reports):
    return {"tlsReports": {"from": FROM, **reports},
            "zones": {"default": {"host": None, "connectionCache": {"reuseCount": 1}}}}


def attempt(relay, domain, message=None):
    queue_id = relay.send(message, sender="", to=f"r@{domain}")
    relay.wait_for_line(rf"^(ACCEPTED|DEFERRED) id={queue_id}")
    relay.api.post("/queue/actions/delete", {"all": True}).ok()


def publish(dns, domain, *records):
    dns.add(domain, "MX", f"1 {MX}")
    if records:
        dns.add(f"_smtp._tls.{domain}", "TXT", *records)


def test_a_day_is_reported_by_mail(relay, sink, dns, ca, store, folder):
    dns.add(MX, "A", sink.host)
    domains = ["sts", "testing", "unlisted", "missing", "garbled", "forged", "plain"]
    for name in domains:
        publish(dns, f"{name}.test", "other", f"v=TLSRPTv1; rua=mailto:{name}@sts.test")
    publish(dns, "silent.test")
    publish(dns, "twice.test", *(f"v=TLSRPTv1; rua=mailto:{n}@sts.test" for n in "ab"))
    for name in domains[:6]:
        dns.add(f"_mta-sts.{name}.test", "TXT", "v=STSv1; id=1")
        dns.add(f"mta-sts.{name}.test", "A", "127.0.0.1")
    keys = Keys(folder)
    clock = Clock(relay)
    with contextlib.closing(
            HttpsServer(ca.issue(*(f"mta-sts.{name}.test" for name in domains[:5])))) as web:
        web.pages = {"mta-sts.sts.test": Page("\n".join(POLICY)), "mta-sts.garbled.test": Page("?"),
                     "mta-sts.testing.test": Page("\n".join(POLICY).replace("enforce", "testing")),
                     "mta-sts.unlisted.test": Page("\n".join(POLICY).replace(MX, "other.test"))}
        relay.configure({"mtaSts": {"port": web.port, "tlsCa": str(ca.cert)}}
                        | keys.plugin("origin.test"))
        relay.start(settings(organization="Bücher & Co"))
        sink.tls = ca.issue(MX).server_context()
        for name in *domains, "STS", "silent", "twice":
            attempt(relay, f"{name}.test")
        attempt(relay, "sts.test", b"TLS-Required: No\r\n" + make_message())
        sink.on("STARTTLS", CLOSE, times=1)
        attempt(relay, "plain.test")
        relay.restart()
        for certificate in (ca.issue(MX, expired=True), ca.issue("other.test"),
                            ca.issue(MX, self_signed=True), None, None):
            sink.tls = certificate and certificate.server_context()
            attempt(relay, "sts.test")
        attempt(relay, "testing.test")
    relay.stop()
    assert not relay.events("TLS_REPORT_SENT") and not sink.messages[-1].parsed["TLS-Report-Domain"]

    clock.set(1.5)
    relay.start()
    mails = {name: sink.wait_for_message(f"{name}@sts.test") for name in domains}
    reports = {name: attached(mail) for name, mail in mails.items()}
    assert {name: results(report) for name, report in reports.items()} == {
        "sts": {"sts success": 2, "sts certificate-expired": 1, "sts certificate-host-mismatch": 1,
                "sts certificate-not-trusted": 1, "sts starttls-not-supported": 2},
        "testing": {"sts success": 1, "sts starttls-not-supported": 1},
        "unlisted": {"sts validation-failure": 1}, "missing": {"sts sts-policy-fetch-error": 1},
        "garbled": {"sts sts-policy-invalid": 1}, "forged": {"sts sts-webpki-invalid": 1},
        "plain": {"no-policy-found success": 1, "no-policy-found validation-failure": 1}}

    report, mail, day = reports["sts"], mails["sts"], clock.midnight
    date = datetime.fromtimestamp(day, timezone.utc).date()
    assert report["date-range"] == {"start-datetime": f"{date}T00:00:00Z",
                                    "end-datetime": f"{date}T23:59:59Z"}
    assert (report["organization-name"], report["contact-info"]) == ("Bücher & Co", FROM)
    (entry,) = report["policies"]
    assert entry["policy"] == {"policy-type": "sts", "policy-string": POLICY,
                               "policy-domain": "sts.test", "mx-host": [MX]}
    assert entry["failure-details"][0] == {
        "result-type": "certificate-expired", "sending-mta-ip": "127.0.0.1",
        "receiving-mx-hostname": MX, "receiving-ip": sink.host, "failed-session-count": 1,
        "failure-reason-code": "certificate has expired"}
    header = mail.parsed
    assert mail.sender == FROM and not header.defects and mail.session.tls is None
    assert (header.get_content_type(), header.get_param("report-type")) == (
        "multipart/report", "tlsrpt")
    assert header["Subject"] == (
        f"Report Domain: sts.test Submitter: origin.test Report-ID: <{report['report-id']}>")
    assert (header["TLS-Report-Domain"], header["TLS-Report-Submitter"]) == (
        "sts.test", "origin.test")
    assert re.fullmatch(rf"origin\.test!sts\.test!{day}!{day + DAY - 1}![a-z0-9]+\.json\.gz",
                        next(header.iter_attachments()).get_filename())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: day + 2 * DAY)
        (signature,) = keys.signatures(mail)
    assert signature["d"] == "origin.test" and "tls-report-domain" in signature["h"].lower()

    # The next day has one session of its own, and none of the reports'.
    attempt(relay, "plain.test")
    relay.stop()
    clock.set(2.5)
    relay.start().wait_for_events("ACCEPTED", 2, to="plain@sts.test")
    assert results(attached(sink.messages[-1])) == {"no-policy-found starttls-not-supported": 1}
    relay.stop()
    assert len(relay.events("TLS_REPORT_SENT")) == len(domains) + 1


def test_reports_by_https_are_guarded_and_retried(relay, sink, dns, ca):
    dns.add(MX, "A", sink.host)
    dns.add("web.test", "A", "127.0.0.1")
    dns.add("down.test", "A", "127.0.0.1")
    clock = Clock(relay)
    relay.env["SSL_CERT_FILE"] = str(ca.cert)
    with contextlib.closing(HttpsServer(ca.issue("web.test", "down.test"))) as web:
        url, down = (f"https://{host}.test:{web.port}/v1?a=b" for host in ("web", "down"))
        publish(dns, "a.test", f"v=TLSRPTv1; rua={url},mailto:reports@a.test,{down}")
        web.pages["web.test"] = Page("", 201)
        attempt(relay.start({"zones": {"default": {"host": None}}}), "a.test")
        assert not dns.asked("_smtp._tls.a.test"), "it is off by default"
        relay.restart(settings())
        attempt(relay, "a.test")
        relay.stop()
        clock.set(days := 1.5)
        relay.start()
        for destination in url, down:
            assert "private" in relay.wait_for_event("TLS_REPORT_DEFERRED", to=destination)["cause"]
        assert not web.requests
        mailed = attached(sink.wait_for_message("reports@a.test"))
        assert results(mailed) == {"no-policy-found starttls-not-supported": 1}

        relay.configure(settings(allowPrivate=True))
        for retry in range(8):
            relay.stop()
            clock.set(days := days + (5.5 * 60 * 2 ** retry) / DAY)
            relay.start().wait_for(lambda: web.fetches("down.test") == retry + 1, "the retry")
            relay.wait_for(lambda: len(relay.lines("^TLS_REPORT_.*down")) == retry + 2, "its end")
        assert "404" in relay.wait_for_event("TLS_REPORT_DROPPED", to=down)["cause"]
        assert web.fetches("web.test") == 1 and len(relay.events("TLS_REPORT_SENT")) == 2
        assert web.requests[0] == ("web.test", "/v1?a=b")
        for media_type, body in web.posted:
            assert media_type == "application/tlsrpt+gzip" and read(body) == mailed


def test_no_report_escapes_a_redirection(relay, sink, dns):
    dns.add(MX, "A", sink.host)
    clock = Clock(relay)
    publish(dns, "a.test", "v=TLSRPTv1; rua=https://web.test/v1,mailto:reports@a.test")
    attempt(relay.start(settings()), "a.test")
    relay.stop()
    clock.set(1.5)
    relay.start({"rules": {"redirect": "qa@a.test"}})
    reports = sink.wait_for_messages(3)[1:]
    assert [report.recipients for report in reports] == [["qa@a.test"]] * 2
    assert attached(reports[0]) == attached(reports[1]) and not dns.asked("web.test")


@pytest.mark.store("mongodb")
def test_nodes_send_one_report_between_them(make_relay, sink, dns, store):
    dns.add(MX, "A", sink.host)
    domains = [f"d{n}.test" for n in range(20)]
    for domain in domains:
        publish(dns, domain, f"v=TLSRPTv1; rua=mailto:reports@{domain}")
    nodes = [make_relay({"queue": {"instanceId": name}}, store=store) for name in "ab"]
    clock = Clock()
    steps = [fake_clock(node, clock.offset(0.5)) for node in nodes]
    for node in nodes:
        node.start(settings())
    for domain in domains:
        for node in nodes:
            node.send(sender="", to=f"r@{domain}")
    sink.wait_for_messages(2 * len(domains))
    for node in nodes:
        node.restart()

    # A reload makes both look at once.
    for step in steps:
        step(clock.offset(1.5))
    for node in nodes:
        node.signal(signal.SIGHUP)
    for domain in domains:
        assert results(attached(sink.wait_for_message(f"reports@{domain}"))) == {
            "no-policy-found starttls-not-supported": 2}
    for node in nodes:
        node.stop()
    assert sum(len(node.events("TLS_REPORT_SENT")) for node in nodes) == len(domains)


@pytest.mark.needs("nsd", "unbound", "ldns-signzone")
def test_dane_results(relay, sink, ca):
    certificate = ca.issue(MX, self_signed=True)
    sink.tls = certificate.server_context()
    good, forged = f"3 0 1 {hashlib.sha256(certificate.der()).hexdigest()}", "cd" * 32
    records = {"good": good, "wrong": "3 0 1 " + "ab" * 32, "unusable": "1 1 1 " + "ab" * 32,
               "bogus": f"3 0 1 {forged}"}
    zone = "".join(f"{name} MX 1 mx.{name}\nmx.{name} A {sink.host}\n"
                   f"_{sink.port}._tcp.mx.{name} TLSA {record}\n"
                   f'_smtp._tls.{name} TXT "v=TLSRPTv1;" "rua=mailto:{name}@wrong.signed.test"\n'
                   for name, record in records.items())
    clock = Clock(relay)
    with contextlib.closing(
            SignedDns(zone, "", lambda text: text.replace(forged, "ef" * 32))) as server:
        relay.configure({"dane": {"enabled": True}, "dns": {"nameservers": [server.address]}})
        relay.start(settings())
        for name in records:
            attempt(relay, f"{name}.signed.test")
        relay.stop()
        clock.set(1.5)
        relay.start()
        reports = [attached(sink.wait_for_message(f"{name}@wrong.signed.test")) for name in records]
    assert [results(report) for report in reports] == [
        {"tlsa success": 1}, {"tlsa validation-failure": 1}, {"tlsa tlsa-invalid": 1},
        {"tlsa dnssec-invalid": 1}]
    assert reports[0]["policies"][0]["policy"]["policy-string"] == [good]
