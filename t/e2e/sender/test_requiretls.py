"""What a message says of its own transport (RFC 8689): REQUIRETLS, and "TLS-Required: No"."""

import contextlib
import hashlib
import subprocess

import pytest

from harness import foreign, wait_for
from harness.dnssec import SignedDns
from harness.https import HttpsServer, Page
from harness.postfix import Postfix
from harness.relay import make_message

MX = "mx.hosts.test"
OPTIONAL = b"tls-required:\r\n  nO \r\n" + make_message()


@pytest.fixture
def start(relay, ca):
    def start(settings=None, **zone):
        own = ca.issue("relay.test")
        relay.configure({
            "smtpInterfaces": {"feeder": {"starttls": True, "key": str(own.key),
                                          "cert": str(own.cert)}},
            "zones": {"default": {"tlsCa": str(ca.cert), "connectionCache": {"ttl": 600}, **zone},
                      "bounces": {"tlsCa": str(ca.cert), **zone}}})
        return relay.start(settings)

    return start


@pytest.fixture
def sts(dns, sink, ca):
    """The settings under which each domain that is named for a mode has such a policy."""
    modes = ("enforce", "testing", "missing")
    certificate = ca.issue(*(f"mta-sts.{mode}.test" for mode in modes))
    dns.add(MX, "A", sink.host)
    dns.add("bare.test", "MX", f"1 {MX}")
    with contextlib.closing(HttpsServer(certificate)) as web:
        for mode in modes:
            dns.add(f"{mode}.test", "MX", f"1 {MX}")
            dns.add(f"_mta-sts.{mode}.test", "TXT", "v=STSv1; id=1")
            dns.add(f"mta-sts.{mode}.test", "A", "127.0.0.1")
        for mode in modes[:2]:
            web.pages[f"mta-sts.{mode}.test"] = Page(
                f"version: STSv1\nmode: {mode}\nmx: {MX}\nmax_age: 600\n")
        yield {"mtaSts": {"port": web.port, "tlsCa": str(ca.cert)}}


def submit(relay, to, sender="s@origin.test", message=make_message(), more=""):
    with relay.connect() as client:
        client.ehlo()
        client.starttls()
        assert "REQUIRETLS" in client.ehlo().text
        client.command(f"MAIL FROM:<{sender}> requiretls{more}", 250)
        client.command(f"RCPT TO:<{to}>", 250)
        return client.data(message, 250).queue_id


def outcome(relay, queue_id):
    """The event's name, with the status if it is a failure."""
    relay.wait_for_line(rf"^(ACCEPTED|DEFERRED|REJECTED) id={queue_id}")
    for name in "DEFERRED", "REJECTED":
        for event in relay.events(name, id=queue_id):
            return f"{name} {event['status']}"
    return "ACCEPTED"


def hang_up(sink):
    for session in sink.open_sessions:
        session.close()
    wait_for(lambda: not sink.open_sessions, "the sessions to end")


def test_each_demand_is_checked_at_the_mx(relay, start, sts, sink, dns, ca):
    start(sts, host=None, ignoreTLS=True)
    with relay.connect() as client:
        assert "REQUIRETLS" not in client.ehlo().text
        assert "5.7.10" in client.command("MAIL FROM:<s@origin.test> REQUIRETLS", 530).text
        client.starttls()
        client.ehlo()
        client.command("MAIL FROM:<s@origin.test> REQUIRETLS=yes", 501)

    def required(domain, **options):
        return outcome(relay, submit(relay, f"r@{domain}.test", **options))

    sink.extensions.append("REQUIRETLS")
    assert required("enforce") == "REJECTED 5.7.10", "there is no STARTTLS"
    assert required("testing", message=OPTIONAL) == "REJECTED 5.7.10"
    for certificate in ca.issue(MX, self_signed=True), ca.issue("other.test"):
        sink.tls = certificate.server_context()
        assert required("testing") == "REJECTED 5.7.10"
    assert required("testing", sender="") == "REJECTED 5.7.10"
    sink.tls = ca.issue(MX).server_context()
    sink.on("STARTTLS", "454 4.7.0 Later", times=1)
    assert required("testing") == "DEFERRED 4.7.10"
    assert required("missing") == "DEFERRED 4.7.10", "a policy is announced, and may come back"
    assert not any("MAIL" in session.verbs for session in sink.sessions)

    assert required("enforce") == required("testing") == "ACCEPTED"
    assert all("REQUIRETLS" in message.options for message in sink.messages)
    assert required("bare") == "REJECTED 5.7.10", "an open connection does not vouch for the MX"
    dns.add(MX, "MX", f"1 {MX}")
    assert required("mx.hosts") == "ACCEPTED", "the certificate names the domain itself"

    sink.extensions.remove("REQUIRETLS")
    hang_up(sink)
    assert outcome(relay, relay.send(to="r@enforce.test")) == "ACCEPTED"
    assert required("enforce") == "REJECTED 5.7.30"
    assert required("enforce", sender="") == "ACCEPTED", "a notice is not to be lost for that"
    assert "REQUIRETLS" not in sink.messages[-1].options


def test_it_is_stored_and_holds_for_a_relay(relay, start, sink, store, ca):
    sink.extensions += ["REQUIRETLS", "DSN"]
    sink.tls = ca.issue(sink.host, self_signed=True).server_context()
    start().api.put("/pauses/zone/default").ok()
    secret = make_message("The secret.\r\n")
    refused = submit(relay, "r@example.test", message=secret, more=" RET=FULL")
    relay.restart()
    relay.api.delete("/pauses/zone/default").ok()
    assert outcome(relay, refused) == "REJECTED 5.7.10"
    notice = sink.wait_for_message("s@origin.test")
    assert b"Status: 5.7.10" in notice.data and b"Subject: Test" in notice.data
    assert b"The secret" not in notice.data and "REQUIRETLS" not in notice.options
    assert outcome(relay, relay.send()) == "ACCEPTED"
    assert outcome(relay, submit(relay, "r@example.test", "")) == "REJECTED 5.7.10", (
        "the open connection is unverified")

    sink.tls = ca.issue(sink.host).server_context()
    hang_up(sink)
    sink.on("RCPT", "550 5.1.1 Unknown", match="gone@")
    submit(relay, "gone@example.test", "second@origin.test", secret, " RET=FULL")
    notice = sink.wait_for_message("second@origin.test")
    assert b"The secret" not in notice.data and "REQUIRETLS" in notice.options
    submit(relay, "required@example.test")
    assert "REQUIRETLS" in sink.wait_for_message("required@example.test").options
    relay.send(to="usual@example.test")
    assert "REQUIRETLS" not in sink.wait_for_message("usual@example.test").options


@pytest.mark.store("mongodb")
def test_it_forbids_plain_http(relay, sink, store):
    foreign.insert_message(store.db, "a1", b"Hello.\r\n", data={"_requireTLS": True})
    foreign.insert_row(store.db, "a1", http=True, targetUrl=f"http://{sink.host}:{sink.port}/")
    assert outcome(relay.start(), "a1") == "REJECTED 5.7.10"
    assert not sink.sessions


def test_the_header_sets_only_the_recipients_policy_aside(relay, start, sts, sink, ca):
    def usual():
        return outcome(relay, relay.send(to="r@enforce.test"))

    start(sts, host=None)
    for sink.tls in None, ca.issue(MX, self_signed=True).server_context():
        assert outcome(relay, relay.send(OPTIONAL, to="r@enforce.test")) == "ACCEPTED"
        assert sink.open_sessions and usual() == "DEFERRED 4.7.5"
    by_http = relay.api.post("/send", {"from": "s@origin.test", "to": "r@enforce.test",
                                       "headers": {"TLS-Required": "No"}, "text": "Hi"}).ok()["id"]
    assert outcome(relay, by_http) == "ACCEPTED"
    assert sink.messages[-1].parsed["TLS-Required"] == "No"
    other = b"TLS-Required: Not at all\r\n" + make_message()
    assert outcome(relay, relay.send(other, to="r@enforce.test")) == "DEFERRED 4.7.5"

    sink.on("RCPT", "550 5.1.1 Unknown", match="gone@")
    relay.send(OPTIONAL, sender="back@enforce.test", to="gone@enforce.test")
    assert sink.wait_for_message("back@enforce.test").parsed["TLS-Required"] == "No"

    sink.tls = None
    relay.restart({"zones": {"default": {"requireTLS": True}}})
    assert outcome(relay, relay.send(OPTIONAL, to="r@enforce.test")) == "DEFERRED 4.7.10"


@pytest.mark.needs("nsd", "unbound", "ldns-signzone")
def test_dnssec_and_dane(relay, start, sink, ca):
    certificate = ca.issue("mx.pkix.signed.test", "mx.pkix.plain.test")
    sink.tls = certificate.server_context()
    sink.extensions.append("REQUIRETLS")

    def host(name, digest=None):
        return (f"{name} MX 1 mx.{name}\nmx.{name} A {sink.host}\n"
                + (f"_{sink.port}._tcp.mx.{name} TLSA 3 0 1 {digest}\n" if digest else ""))

    signed = (host("pkix") + host("misnamed") + host("wrong", "ab" * 32)
              + host("dane", hashlib.sha256(certificate.der()).hexdigest()))
    with contextlib.closing(SignedDns(signed, host("pkix"), lambda text: text)) as server:
        start({"dane": {"enabled": True}, "dns": {"nameservers": [server.address]}}, host=None)
        for name, expected in [("pkix.signed", "ACCEPTED"), ("dane.signed", "ACCEPTED"),
                               ("pkix.plain", "REJECTED 5.7.10"),
                               ("misnamed.signed", "REJECTED 5.7.10"),
                               ("wrong.signed", "REJECTED 5.7.10")]:
            assert outcome(relay, submit(relay, f"r@{name}.test", "")) == expected, name
        assert all("REQUIRETLS" in message.options for message in sink.messages)
        to = "r@wrong.signed.test"
        assert outcome(relay, relay.send(OPTIONAL, sender="", to=to)) == "ACCEPTED"
        assert outcome(relay, relay.send(sender="", to=to)) == "DEFERRED 4.7.5"


@pytest.mark.root
@pytest.mark.needs("postfix")
def test_postfix_gets_the_demand_if_it_can_honour_it_and_otherwise_no_mail(relay, start, ca):
    """Postfix has REQUIRETLS from version 3.11 on, which `./bootstrap forky` installs."""
    with contextlib.closing(Postfix(ca.issue("127.0.0.1"))) as postfix:
        start(port=postfix.port)
        result = outcome(relay, submit(relay, "r@example.test"))
        if "requiretls_enable" in subprocess.check_output(["postconf", "-dH"], text=True):
            assert result == "ACCEPTED"
            assert b"\nRequire-TLS-ESMTP: yes\n" in postfix.wait_for_messages(1)[0]
        else:
            assert result == "REJECTED 5.7.30" and "from=<s@origin.test>" not in postfix.log()
