"""DANE, against a signed zone behind a validating resolver."""

import contextlib
import hashlib

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness import Certificate
from harness.dnssec import SignedDns
from harness.https import HttpsServer, Page

pytestmark = pytest.mark.needs("nsd", "unbound", "ldns-signzone")

WRONG = "3 1 1 " + "ab" * 32
FORGED = "cd" * 32


def key_record(certificate):
    key = x509.load_pem_x509_certificate(certificate.cert.read_bytes()).public_key()
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo))
    return f"3 1 1 {digest.hexdigest()}"


@pytest.fixture
def host(sink):
    """The lines for a domain whose one mail host, mx.NAME, has these TLSA records."""
    def host(name, *records, address=f"A {sink.host}"):
        return (f"{name} MX 10 mx.{name}\nmx.{name} {address}\n"
                + "".join(f"_{sink.port}._tcp.mx.{name} TLSA {record}\n" for record in records))

    return host


@pytest.fixture
def start(relay):
    with contextlib.ExitStack() as stack:
        def start(signed, plain="", settings=None, **zone):
            server = stack.enter_context(contextlib.closing(
                SignedDns(signed, plain, lambda text: text.replace(FORGED, "ef" * 32))))
            relay.configure({"dane": {"enabled": True}, "dns": {"nameservers": [server.address]},
                             "zones": {"default": {"host": None, **zone}}})
            relay.start(settings)
            return server

        yield start


def send(relay, event, name, zone="signed.test"):
    return relay.wait_for_event(event, id=relay.send(sender="", to=f"r@{name}.{zone}"))


def assert_violation(relay, words, name):
    outcome = send(relay, "DEFERRED", name)
    assert outcome.has(category="policy") and words in outcome["response"]


def test_own_key(relay, start, host, sink, make_sink, ca):
    certificate = ca.issue("any.name.test", self_signed=True, expired=True)
    sink.tls = certificate.server_context()
    plain = make_sink("127.0.0.2", sink.port)
    good = key_record(certificate)
    start(host("good", WRONG, good) + host("wrong", WRONG)
          + host("whole", f"3 0 0 {certificate.der().hex()}")
          + host("garbled", "3 0 0 abcd")
          + host("stripped", good, address=f"A {plain.host}")
          + host("unusable", "1 1 1 " + "ab" * 32, "3 1 1 abcd")
          + host("unusable-stripped", "0 0 1 " + "ab" * 32, address=f"A {plain.host}")
          + host("bogus", f"3 1 1 {FORGED}") + host("none", address=f"A {plain.host}")
          + "backup MX 1 mx.bogus\nbackup MX 2 mx.wrong\nbackup MX 3 mx.good\n"
          + f"implicit A {sink.host}\n_{sink.port}._tcp.implicit TLSA {WRONG}\n",
          ignoreTLS=True, connectionCache={"ttl": 600})
    assert_violation(relay, "TLSA look-up", "bogus")
    assert not sink.sessions
    for name in ("good", "whole", "unusable", "garbled", "good"):
        assert send(relay, "ACCEPTED", name)["tls"] == "TLSv1.3"
    assert len(sink.sessions) == 4
    assert {event["domain"].partition(".")[0]: event["tlsAuthorized"]
            for event in relay.api.get("/history?event=ACCEPTED").ok()["events"]} == {
        "good": True, "whole": True, "unusable": False, "garbled": False}
    for name in ("wrong", "implicit"):
        assert_violation(relay, "DANE", name)
    for name in ("stripped", "unusable-stripped"):
        assert_violation(relay, "STARTTLS", name)
    assert not plain.messages
    assert send(relay, "ACCEPTED", "backup")["mx"] == "mx.good.signed.test"
    send(relay, "ACCEPTED", "none")


def test_trust_anchor_checks_the_name(relay, start, host, sink, ca, folder):
    leaf = ca.issue("mx.named.signed.test", "domain.signed.test", "mx.other.signed.test")
    chain = folder / "chain.pem"
    chain.write_bytes(leaf.cert.read_bytes() + ca.cert.read_bytes())
    sink.tls = Certificate(chain, leaf.key).server_context()
    anchor = "2 0 2 " + hashlib.sha512(Certificate(ca.cert, None).der()).hexdigest()
    start(host("named", anchor) + host("domain", anchor) + host("misnamed", anchor)
          + host("other", "2 0 1 " + "ab" * 32), tlsCa=str(ca.cert))
    send(relay, "ACCEPTED", "named")
    send(relay, "ACCEPTED", "domain")
    assert_violation(relay, "mismatch", "misnamed")
    assert_violation(relay, "DANE", "other")


def test_aliases_and_unsigned_zones(relay, start, host, sink, ca):
    certificate = ca.issue("any.name.test", self_signed=True)
    sink.tls = certificate.server_context()
    names = []
    sink.tls.sni_callback = lambda _, name, __: names.append(name)
    good = key_record(certificate)
    server = start(
        host("good", good) + host("none") + host("wrong", WRONG)
        + host("expanded", WRONG, address="CNAME mx.good")
        + host("original", WRONG, address="CNAME mx.none")
        + host("leaving", WRONG, address="CNAME mx.unsigned.plain.test.")
        + "hosted MX 10 mx.unsigned.plain.test.\n"
        + host("shared") + f"_{sink.port}._tcp.mx.shared CNAME _{sink.port}._tcp.mx.wrong\n",
        host("unsigned", WRONG) + "forgeable MX 10 mx.wrong.signed.test.\n",
        {"zones": {"hop": {"host": "mx.wrong.signed.test", "port": sink.port,
                           "recipientDomains": ["relayed.signed.test"]}}})
    send(relay, "ACCEPTED", "expanded")
    assert names == ["mx.good.signed.test"]
    for name in ("original", "leaving", "shared", "relayed"):
        assert_violation(relay, "DANE", name)
    send(relay, "ACCEPTED", "hosted")
    send(relay, "ACCEPTED", "unsigned", "plain.test")
    send(relay, "ACCEPTED", "forgeable", "plain.test")
    assert server.asked(f"_{sink.port}._tcp.mx.leaving.signed.test", "TLSA")
    assert not server.asked(f"_{sink.port}._tcp.mx.unsigned.plain.test", "TLSA")


def test_it_takes_precedence_over_mta_sts(relay, start, host, sink, ca):
    certificate = ca.issue("mx.wrong.signed.test")
    sink.tls = certificate.server_context()
    domains = {"good": [key_record(certificate)], "wrong": [WRONG], "none": []}
    hosts = [f"mta-sts.{name}.signed.test" for name in domains]
    with contextlib.closing(HttpsServer(ca.issue(*hosts))) as web:
        web.pages = dict.fromkeys(hosts, Page(
            "version: STSv1\nmode: enforce\nmx: mx.wrong.signed.test\nmax_age: 600\n"))
        start("".join(f'{host(name, *records)}_mta-sts.{name} TXT "v=STSv1; id=1"\n'
                      f"mta-sts.{name} A 127.0.0.1\n" for name, records in domains.items()),
              settings={"mtaSts": {"port": web.port, "tlsCa": str(ca.cert)}})
        send(relay, "ACCEPTED", "good")
        assert_violation(relay, "DANE", "wrong")
        assert_violation(relay, "MTA-STS", "none")


def test_new_records_end_the_reuse_of_connections_and_sessions(relay, dns, sink, ca):
    certificate = ca.issue("any.name.test", self_signed=True)
    sink.tls = certificate.server_context()
    dns.authentic = True
    dns.add("a.signed.test", "A", sink.host)
    tlsa = f"_{sink.port}._tcp.a.signed.test"
    dns.add(tlsa, "TLSA", key_record(certificate), ttl=0)
    relay.start({"dane": {"enabled": True},
                 "zones": {"default": {"host": None, "connectionCache": {"ttl": 600}}}})
    send(relay, "ACCEPTED", "a")
    send(relay, "ACCEPTED", "a")
    dns.remove(tlsa)
    dns.add(tlsa, "TLSA", WRONG)
    assert_violation(relay, "DANE", "a")


def test_a_connection_serves_only_the_domains_that_its_proof_covers(relay, start, host, sink, ca,
                                                                    folder):
    leaf = ca.issue("named.signed.test")
    chain = folder / "chain.pem"
    chain.write_bytes(leaf.cert.read_bytes() + ca.cert.read_bytes())
    sink.tls = Certificate(chain, leaf.key).server_context()
    anchor = "2 0 2 " + hashlib.sha512(Certificate(ca.cert, None).der()).hexdigest()
    start(host("key", key_record(leaf)) + "guest MX 10 mx.key\n"
          + host("named", anchor) + "unnamed MX 10 mx.named\n",
          "unsigned MX 10 mx.key.signed.test.\n", connectionCache={"ttl": 600})
    send(relay, "ACCEPTED", "unsigned", "plain.test")
    send(relay, "ACCEPTED", "key")
    send(relay, "ACCEPTED", "guest")
    send(relay, "ACCEPTED", "unsigned", "plain.test")
    assert [len(session.messages) for session in sink.sessions] == [1, 3]
    send(relay, "ACCEPTED", "named")
    assert_violation(relay, "mismatch", "unnamed")
