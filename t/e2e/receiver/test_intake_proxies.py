"""PROXY, XCLIENT and XFORWARD; certificates by server name; LMTP."""

import socket
import ssl
import struct
import subprocess

import pytest

from harness import make_message
from intake_support import (default_headers, feeder, greeted, password_line, plain, submit,
                            wait_until_sent)

V2 = b"\r\n\r\n\0\r\nQUIT\n"


def v1(address):
    return f"PROXY TCP4 {address} 192.0.2.25 1234 25\r\n".encode()


def v2(address):
    return V2 + struct.pack(">BBH16s16sHH", 0x21, 0x21, 36,
                            socket.inet_pton(socket.AF_INET6, address), bytes(16), 1234, 25)


def through_proxy(relay, header, **options):
    client = relay.connect(greet=False, **options)
    client.write(header)
    return client


def test_the_rules_apply_to_the_client_behind_a_proxy(relay, sink):
    relay.start(feeder(useProxy=["127.0.0.1"],
                       allowedNetworks=["192.0.2.0/24", "2001:db8::/32", "127.0.0.1", "127.0.0.2"]))
    for header, origin in [(v1("192.0.2.7"), "192.0.2.7"), (v2("2001:db8::7"), "2001:db8::7"),
                           (v2("::ffff:192.0.2.8"), "192.0.2.8")]:
        with through_proxy(relay, header[:9]) as client:
            wait_until_sent(client)
            client.write(header[9:] + b"EHLO client.test\r\n")
            assert [client.reply().code for _ in range(2)] == [220, 250]
            relay.wait_for_event("QUEUED", id=submit(client), src=origin)
    assert "[192.0.2.7]" in "".join(m.parsed["Received"] for m in sink.wait_for_messages(3))
    for header, reply in [(v1("198.51.100.1"), b"554 5.7.1"), (b"EHLO a\r\n", b"421 4.5.0")]:
        with through_proxy(relay, header) as client:
            assert client.read_to_end().startswith(reply)
    for nobody in b"PROXY UNKNOWN\r\n", V2 + b"\x20\0\0\0":
        with through_proxy(relay, nobody) as client:
            client.reply(220)
            client.ehlo()
            client.command("MAIL FROM:<>", 554)
    with greeted(relay, source="127.0.0.2") as untrusted:
        untrusted.command(v1("192.0.2.7").strip(), 500)
        relay.wait_for_event("QUEUED", id=submit(untrusted), src="127.0.0.2")


def test_a_proxy_header_may_share_a_packet_with_the_tls_hello(relay, ca):
    certificate = ca.issue("relay.test")
    relay.start(feeder(useProxy=True, allowedNetworks=["192.0.2.0/24"], secure=True,
                       key=certificate.key, cert=certificate.cert))
    with relay.connect(greet=False) as client:
        client.socket.send(v1("192.0.2.7"), socket.MSG_MORE)
        client.handshake(ca.client_context())
        client.reply(220)
        client.ehlo()
        relay.wait_for_event("QUEUED", id=submit(client), src="192.0.2.7")
    with through_proxy(relay, v1("198.51.100.1")) as client:
        assert client.read_to_end() == b""


def test_optional_auth_does_not_make_a_proxy_an_open_relay(relay, folder):
    (folder / "passwords").write_text(password_line("alice", "secret"))
    relay.start(feeder(useProxy=True, authentication=True, authOptional=True,
                       allowInsecureAuth=True, passwordFile=folder / "passwords"))
    with through_proxy(relay, v1("192.0.2.7")) as client:
        client.reply(220)
        client.ehlo()
        client.command("MAIL FROM:<>", 530)
        client.command(plain("alice", "secret"), 235)
        relay.wait_for_event("QUEUED", id=submit(client), src="192.0.2.7", user="alice")


def test_xclient(relay, sink):
    relay.start(feeder(useXClient=["127.0.0.1"], allowedNetworks=["192.0.2.0/24", "127.0.0.2"])
                | default_headers(showUser=True))
    with relay.connect() as client:
        assert "XCLIENT NAME ADDR PORT PROTO HELO LOGIN" in client.ehlo().lines
        client.command("MAIL FROM:<>", 554)
        client.command("XCLIENT ADDR=nonsense", 501)
        client.command("XCLIENT LOGIN=alice HELO=laptop.test", 220)
        client.command("XCLIENT ADDR=192.0.2.7 NAME=far.test", 220)
        assert "XCLIENT" not in client.ehlo("proxy.test").text
        client.command("XCLIENT LOGIN=root", 550)
        relay.wait_for_event("QUEUED", id=submit(client), src="192.0.2.7", user="alice")
    assert "from laptop.test (far.test [192.0.2.7])" in sink.wait_for_message().parsed["Received"]
    with greeted(relay) as client:
        client.command("XCLIENT ADDR=198.51.100.1", 554)
        assert client.read_to_end() == b""
    with relay.connect(source="127.0.0.2") as untrusted:
        assert "XCLIENT" not in untrusted.ehlo().text
        untrusted.command("XCLIENT ADDR=192.0.2.7", 550)


def test_xforward_describes_one_message(relay, sink):
    relay.start(feeder(useXForward=["127.0.0.1"]))
    with greeted(relay) as client:
        client.command("XFORWARD ADDR=198.51.100.1 NAME=[UNAVAILABLE] IDENT=1A2B", 250)
        client.command("XFORWARD HELO=far.test SOURCE=REMOTE", 250)
        client.command("XFORWARD LOGIN=alice", 501)
        relay.wait_for_event("QUEUED", id=submit(client), src="198.51.100.1")
        assert "from far.test ([198.51.100.1])" in sink.wait_for_message().parsed["Received"]
        relay.wait_for_event("QUEUED", id=submit(client), src="127.0.0.1")
        client.envelope()
        client.command("XFORWARD NAME=late.test", 503)
        client.command("XCLIENT ADDR=192.0.2.7", 500)
    with greeted(relay, source="127.0.0.2") as untrusted:
        untrusted.command("XFORWARD ADDR=192.0.2.7", 550)


@pytest.mark.needs("swaks")
@pytest.mark.parametrize("version, family", [("1", "TCP4"), ("2", "AF_INET")])
def test_swaks_as_a_proxy(relay, version, family):
    relay.start(feeder(useProxy=True, useXClient=["192.0.2.1"], allowedNetworks=["192.0.2.7"]))
    subprocess.run(["swaks", "--server", f"127.0.0.1:{relay.port}", "--to", "a@example.test",
                    "--from", "b@origin.test", "--helo", "client.test",
                    "--proxy-version", version, "--proxy-family", family,
                    "--proxy-source", "192.0.2.1", "--proxy-source-port", "1234",
                    "--proxy-dest", "192.0.2.25", "--proxy-dest-port", "25",
                    "--xclient-addr", "192.0.2.7", "--xclient-login", "alice"],
                   check=True, capture_output=True)
    relay.wait_for_event("QUEUED", src="192.0.2.7", user="alice")


def test_the_certificate_follows_the_server_name(relay, ca):
    own, wild, exact = (ca.issue(name) for name in ("relay.test", "*.shop.test", "a.shop.test"))
    relay.start(feeder(starttls=True, key=own.key, cert=own.cert, sniOptions={
        "*.shop.test": {"key": wild.key, "cert": wild.cert},
        "A.shop.test": {"key": exact.key, "cert": exact.cert}}))
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for context.maximum_version in ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3:
        for name, expected in [("a.shop.test", exact), ("b.shop.test", wild),
                               ("a.b.shop.test", own), (None, own)]:
            with greeted(relay) as client:
                client.command("STARTTLS", 220)
                assert client.handshake(context, name).getpeercert(True) == expected.der()
    relay.stop()
    relay.configure(feeder(sniOptions={"*.shop.test": {"key": own.key}}))
    assert '"*.shop.test".key' in relay.run("--check-config").stderr


def test_lmtp_answers_for_each_recipient(relay, sink):
    with relay.start(feeder(lmtp=True, maxSize=1000)).connect() as client:
        client.command("EHLO client.test", 500)
        assert "PIPELINING" in client.command("LHLO client.test", 250).lines
        for message, code in [(make_message("x" * 2000 + "\r\n"), 552), (make_message(), 250)]:
            client.envelope(to=["a@example.test", "b@example.test", "A@example.test"])
            client.command("RCPT TO:<not an address>", 501)
            client.data(message, code)
            assert [client.reply().code for _ in range(2)] == [code, code]
        client.command("QUIT", 221)
    assert "with LMTP id" in " ".join(sink.wait_for_message().parsed["Received"].split())
