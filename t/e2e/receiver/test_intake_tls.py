"""STARTTLS and implicit TLS."""

import ssl
import subprocess

import pytest

from harness import make_message
from intake_support import ENVELOPE, feeder, greeted, keep_mail_queued, lines_of, stored_envelope


@pytest.fixture
def identity(ca):
    certificate = ca.issue("relay.test")
    return {"key": certificate.key, "cert": certificate.cert}


def submit(relay, client):
    client.ehlo()
    client.envelope()
    return stored_envelope(relay, client.data(make_message()).queue_id)


def test_starttls_begins_the_session_anew(relay, sink, ca, identity):
    body = lines_of(3_000_000)
    with relay.start(feeder(starttls=True, **identity)).connect() as client:
        assert "STARTTLS" in client.ehlo("before.test").lines
        client.command("STARTTLS now", 501)
        client.envelope()
        client.starttls(ca.client_context())
        client.command("DATA", 503)
        client.command("RCPT TO:<a@example.test>", 503)
        assert "STARTTLS" not in client.ehlo("after.test").lines
        client.command("STARTTLS", 503)
        client.envelope()
        client.data(make_message(body), 250)
        client.command("QUIT", 221)
    message = sink.wait_for_message()
    assert message.body == body
    assert all(word in message.parsed["Received"] for word in ("after.test", "ESMTPS", "TLSv1.3"))


def test_plaintext_behind_starttls_is_never_run(relay, identity):
    with greeted(relay.start(feeder(starttls=True, **identity))) as client:
        client.write(b"STARTTLS\r\nEHLO injected.test\r\n" + ENVELOPE + b"QU")
        client.reply(220)
        client.handshake()
        client.command("HELP", 214)
        client.command("DATA", 503)


def test_plaintext_in_place_of_a_handshake_ends_the_session(relay, identity):
    with greeted(relay.start(feeder(starttls=True, **identity))) as client:
        client.command("STARTTLS", 220)
        client.write(ENVELOPE)
        assert b"250" not in client.read_to_end()
    assert "TLS" in relay.wait_for_event("DISCONNECTED")["cause"]


def test_implicit_tls_with_pem_text(relay, sink, ca, identity):
    keep_mail_queued(sink)
    relay.start(feeder(secure=True, ca=[ca.cert], ciphers="ECDHE-ECDSA-AES128-GCM-SHA256",
                       **{name: path.read_text() for name, path in identity.items()}))
    context = ca.client_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with relay.connect(tls=context) as client:
        envelope = submit(relay, client)
    assert envelope["transtype"] == "ESMTPS"
    assert envelope["tls"] == {"name": "ECDHE-ECDSA-AES128-GCM-SHA256", "version": "TLSv1.2",
                               "standardName": "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}


def test_tls_that_a_proxy_has_ended(relay, sink):
    keep_mail_queued(sink)
    with relay.start(feeder(secure=True, secured=True)).connect() as client:
        assert submit(relay, client)["transtype"] == "ESMTPS"


def test_an_old_or_absent_handshake(relay, ca, identity):
    relay.start(feeder(secure=True, minVersion="TLSv1.3", socketTimeout=1000, **identity))
    context = ca.client_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(ssl.SSLError, match="PROTOCOL_VERSION"):
        relay.connect(tls=context)
    with relay.connect(greet=False) as silent:
        assert silent.read_to_end() == b""


def test_unusable_tls_settings_stop_the_start(relay, ca, identity):
    for settings, complaint in [
        ({"key": ca.issue("other.test").key}, "does not match the certificate"),
        ({"key": identity["cert"]}, "holds no PEM private key"),
        ({"cert": identity["key"]}, "is not a list of PEM certificates"),
        ({"cert": relay.folder / "absent.pem"}, "No such file"),
        ({"ciphers": "NONSENSE"}, "names no cipher"),
    ]:
        relay.configure(feeder(starttls=True, **(identity | settings)))
        result = relay.run()
        assert result.returncode != 0 and complaint in result.stderr


@pytest.mark.needs("swaks")
def test_swaks_over_starttls(relay, sink, identity):
    relay.start(feeder(starttls=True, **identity))
    subprocess.run(["swaks", "--server", f"127.0.0.1:{relay.port}", "--tls", "--helo", "a.test",
                    "--from", "a@origin.test", "--to", "b@example.test"],
                   check=True, stdin=subprocess.DEVNULL)
    assert "ESMTPS" in sink.wait_for_message().parsed["Received"]
