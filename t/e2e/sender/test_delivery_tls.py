"""TLS and AUTH towards the next hop."""

import ctypes
import ctypes.util
import os
import ssl
import subprocess

import pytest

from harness import CLOSE, DEFAULT, RESET, MongoStore, free_port
from network_support import network_namespace
from rows_support import insert

AUTH = {"user": "alice", "pass": "open sesame"}
ALL_MECHANISMS = "AUTH CRAM-MD5 LOGIN PLAIN"
REMOTE = "192.0.2.10"
SSL_CTRL_SET_SIGALGS_LIST = 98


def zone(**settings):
    return {"zones": {"default": settings}}


def send(relay, event):
    return relay.wait_for_event(event, id=relay.send())


@pytest.fixture(autouse=True)
def own_network(request):
    """For root's tests: a network namespace that has REMOTE, an address that is not loopback."""
    if not request.node.get_closest_marker("root"):
        yield
        return
    with network_namespace():
        subprocess.run(["ip", "address", "add", REMOTE, "dev", "lo"], check=True)
        yield


@pytest.fixture
def tls_sink(sink, ca):
    sink.tls = ca.issue("other.test", self_signed=True, expired=True).server_context()
    return sink


def test_starttls_takes_any_certificate_and_says_ehlo_again(relay, tls_sink, dns):
    names = []
    tls_sink.tls.sni_callback = lambda _, name, __: names.append(name)
    tls_sink.on("EHLO", lambda session, _: "250 sink.test" if session.tls else DEFAULT)
    dns.add("hop.test", "A", "127.0.0.1")
    relay.start(zone(host="hop.test"))
    assert send(relay, "ACCEPTED")["tls"] == "TLSv1.3"
    message, = tls_sink.messages
    assert message.session.verbs[:4] == ["EHLO", "STARTTLS", "EHLO", "MAIL"]
    assert message.options == [], "what was offered before TLS is forgotten"
    assert names == ["hop.test"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_old_tls_is_better_than_none(relay, tls_sink):
    tls_sink.tls.set_ciphers("ECDHE-ECDSA-AES128-SHA:@SECLEVEL=0")
    tls_sink.tls.minimum_version = tls_sink.tls.maximum_version = ssl.TLSVersion.TLSv1
    relay.start()
    send(relay, "ACCEPTED")
    assert tls_sink.messages[0].session.tls == "TLSv1"


@pytest.mark.needs("openssl")
def test_server_that_only_signs_with_rsa_sha1(relay, sink, folder):
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:1024", "-sha1", "-nodes", "-subj",
                    "/CN=old.test", "-keyout", "key.pem", "-out", "cert.pem"],
                   cwd=folder, check=True, capture_output=True)
    sink.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    sink.tls.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256:@SECLEVEL=0")
    sink.tls.maximum_version = ssl.TLSVersion.TLSv1_2
    sink.tls.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    # Python has no call for this. The SSL_CTX is the first member of its object.
    context = ctypes.c_void_p.from_address(id(sink.tls) + object.__basicsize__)
    libssl = ctypes.CDLL(ctypes.util.find_library("ssl"))
    assert libssl.SSL_CTX_ctrl(context, SSL_CTRL_SET_SIGALGS_LIST, ctypes.c_long(0), b"RSA+SHA1")
    relay.start()
    assert send(relay, "ACCEPTED")["tls"] == "TLSv1.2"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_sessions_are_resumed_until_one_fails(relay, tls_sink, version):
    tls_sink.tls.maximum_version = version
    relay.start(zone(connectionCache={"reuseCount": 1}))
    for _ in range(3):
        send(relay, "ACCEPTED")
    assert tls_sink.tls.session_stats()["hits"] == 2
    tls_sink.on("HANDSHAKE", CLOSE, times=1)
    assert [bool(send(relay, "ACCEPTED").fields.get("tls")) for _ in range(2)] == [False, True]
    assert tls_sink.tls.session_stats()["hits"] == 2


def test_replies_behind_the_go_ahead_are_not_believed(relay, tls_sink):
    tls_sink.on("STARTTLS", "220 Go ahead\r\n554 5.7.1 Injected")
    relay.start()
    send(relay, "ACCEPTED")
    assert [session.tls for session in tls_sink.sessions] == ["TLSv1.3"]


BROKEN_TLS = [("HANDSHAKE", [b"this is not TLS\r\n", CLOSE]),
              ("HANDSHAKE", [b"\x15\x03\x03\x00\x02\x02\x28", CLOSE]),  # handshake_failure
              ("HANDSHAKE", CLOSE),
              ("STARTTLS", CLOSE),
              ("EHLO", lambda session, _: CLOSE if session.tls else DEFAULT)]


def test_broken_tls_falls_back_on_a_new_connection(relay, tls_sink):
    relay.start(zone(connectionCache={"reuseCount": 1}))
    for stage, action in BROKEN_TLS:
        tls_sink.behave()
        tls_sink.on(stage, action)
        send(relay, "ACCEPTED")
        broken, plain = tls_sink.sessions[-2:]
        assert "STARTTLS" in broken.verbs and "MAIL" not in broken.verbs
        assert plain.verbs[:2] == ["EHLO", "MAIL"]


def test_refused_starttls_goes_on_in_the_clear(relay, tls_sink):
    tls_sink.on("STARTTLS", "454 4.7.0 Not now")
    relay.start()
    send(relay, "ACCEPTED")
    assert tls_sink.sessions[0].verbs[:3] == ["EHLO", "STARTTLS", "MAIL"]


@pytest.mark.parametrize("stage, mishap", [("STARTTLS", "454 4.7.0 Not now"), ("HANDSHAKE", RESET)])
def test_downgrade_neither_bounces_nor_lasts(relay, tls_sink, stage, mishap):
    relay.start(zone(connections=1, connectionCache={"ttl": 600}))
    for command, refusal, event in [("MAIL", "530 Must issue a STARTTLS command first", "DEFERRED"),
                                    ("RCPT", "554 5.7.1 Access denied", "DEFERRED"),
                                    ("RCPT", "550 5.1.1 Unknown", "REJECTED"),
                                    ("DOT", "550 5.7.29 Not sent over TLS", "DEFERRED"),
                                    ("RCPT", DEFAULT, "ACCEPTED")]:
        tls_sink.on(stage, mishap, times=1)
        tls_sink.on(command, refusal, times=1)
        relay.wait_for_event(event, id=relay.send(sender=""))
    send(relay, "ACCEPTED")
    assert [message.session.tls for message in tls_sink.accepted] == [None, "TLSv1.3"]


def test_421_at_starttls_is_no_reason_for_plaintext(relay, tls_sink):
    tls_sink.on("STARTTLS", ["421 4.3.2 Restarting", CLOSE])
    relay.start()
    assert send(relay, "DEFERRED")["response"] == "421 4.3.2 Restarting"
    assert len(tls_sink.sessions) == 1


def test_require_tls_never_falls_back(relay, tls_sink):
    relay.start(zone(requireTLS=True))
    for stage, action in [*BROKEN_TLS, ("STARTTLS", "554 5.7.0 Never"), ("EHLO", "250 sink.test")]:
        tls_sink.behave()
        tls_sink.on(stage, action)
        outcome = send(relay, "DEFERRED")
    assert "zones.default.requireTLS" in outcome["response"]
    assert not any(command.startswith("MAIL") for command in tls_sink.commands)
    tls_sink.behave()
    send(relay, "ACCEPTED")


def test_ignore_tls(relay, tls_sink):
    relay.start(zone(ignoreTLS=True))
    send(relay, "ACCEPTED")
    assert "STARTTLS" not in tls_sink.commands


def test_secure_is_tls_from_the_first_byte_or_nothing(relay, tls_sink):
    relay.start(zone(secure=True))
    assert "starting TLS" in send(relay, "DEFERRED")["response"]
    assert len(tls_sink.sessions) == 1
    tls_sink.implicit_tls = True
    send(relay, "ACCEPTED")
    assert tls_sink.messages[0].session.tls


def test_unreadable_trust_file_stops_the_start(relay):
    relay.configure(zone(tlsCa="missing.pem"))
    result = relay.run()
    assert result.returncode != 0
    assert "missing.pem: No such file" in result.stderr


@pytest.mark.parametrize("offer, method, used", [
    (ALL_MECHANISMS, None, "PLAIN"), ("AUTH=LOGIN", None, "LOGIN"),
    (ALL_MECHANISMS, "CRAM-MD5", "CRAM-MD5")])
def test_auth_mechanisms(relay, sink, offer, method, used):
    sink.extensions.append(offer)
    sink.password = AUTH["pass"]
    relay.start(zone(auth=AUTH, authMethod=method, connectionCache={"ttl": 600}))
    send(relay, "ACCEPTED")
    send(relay, "ACCEPTED")
    session, = sink.sessions
    assert session.auth[:2] == (used, "alice")
    assert session.verbs.count("AUTH") == 1


def test_failed_auth_defers_and_is_never_reused(relay, sink):
    relay.start(zone(auth=AUTH))
    assert "does not offer AUTH" in send(relay, "DEFERRED")["response"]
    sink.extensions.append(ALL_MECHANISMS)
    sink.password = "another"
    for _ in range(2):
        assert send(relay, "DEFERRED").has(code=535, status="5.7.8", category="auth")
    assert len(sink.sessions) == 3
    assert not any(command.startswith("MAIL") for command in sink.commands)


@pytest.mark.store("mongodb")
def test_trace_is_kept_without_credentials(relay, sink, store):
    sink.extensions.append(ALL_MECHANISMS)
    sink.on("AUTH", lambda _, line: f"500-5.5.1 {line}\r\n500 5.5.1 \udcff Unknown: {line}")
    relay.start(zone(auth=AUTH))
    send(relay, "DEFERRED")
    deferred = relay.wait_for(lambda: store.db["zone-queue"].find_one().get("_deferred"), "the row")
    assert [entry["tnx"] for entry in deferred["log"]] == [
        "network", "server", "client", "server", "client", "server"]
    assert deferred["log"][4]["message"] == "AUTH PLAIN /* secret */"
    assert abs(deferred["log"][0]["time"] - deferred["last"]) < 600_000
    secret = sink.sessions[0].commands[1].split()[2]
    assert secret not in str(deferred) + relay.log_tail()


@pytest.mark.root
@pytest.mark.needs("ip")
@pytest.mark.parametrize("host, trust", [("hop.test", "tlsCa"), (REMOTE, "system")])
def test_credentials_go_only_over_verified_tls(relay, make_sink, dns, ca, host, trust):
    sink = make_sink(REMOTE, extensions=[ALL_MECHANISMS])
    dns.add("hop.test", "A", REMOTE)
    relay.env["SSL_CERT_FILE"] = str(ca.cert) if trust == "system" else os.devnull
    relay.start(zone(host=host, port=sink.port, auth=AUTH,
                     tlsCa=str(ca.cert) if trust == "tlsCa" else None))
    for certificate, reason in [(None, "STARTTLS is not offered"),
                                (ca.issue("other.test"), "mismatch"),
                                (ca.issue(host, expired=True), "expired"),
                                (ca.issue(host, self_signed=True), "self-signed")]:
        sink.tls = certificate and certificate.server_context()
        response = send(relay, "DEFERRED")["response"]
        assert "zones.default.allowInsecureAuth" in response and reason in response
    sink.tls = ca.issue(host).server_context()
    sink.on("HANDSHAKE", CLOSE, times=1)
    send(relay, "DEFERRED")
    assert [session.auth for session in sink.sessions] == [None] * 5

    send(relay, "ACCEPTED")
    assert sink.sessions[-1].auth == ("PLAIN", "alice", "open sesame")


@pytest.mark.root
@pytest.mark.needs("ip")
def test_a_message_cannot_waive_the_protection_of_credentials(relay, make_sink, ca):
    sink = make_sink(REMOTE, extensions=[ALL_MECHANISMS])
    relay.start(zone(host=REMOTE, port=sink.port, auth=AUTH))
    for sink.tls in None, ca.issue(REMOTE, self_signed=True).server_context():
        outcome = relay.wait_for_event("DEFERRED", id=relay.send("TLS-Required: No\n\nHello.\n"))
        assert "allowInsecureAuth" in outcome["response"]
    assert [session.auth for session in sink.sessions] == [None, None]


@pytest.mark.root
@pytest.mark.needs("ip")
def test_unverified_session_does_not_pass_for_a_verified_one(make_relay, make_mongod, make_sink,
                                                             ca):
    sink = make_sink(REMOTE, extensions=[ALL_MECHANISMS], certificate=ca.issue("other.test"))
    store = MongoStore(make_mongod())
    unchecked, checked = insert(store), insert(store, mxAuth=AUTH)
    relay = make_relay(zone(host=REMOTE, port=sink.port, tlsCa=ca.cert, connections=1), store=store)
    relay.start()
    assert "mismatch" in relay.wait_for_event("DEFERRED", id=checked)["response"]
    assert relay.events("ACCEPTED", id=unchecked)
    assert [session.auth for session in sink.sessions] == [None, None]


@pytest.mark.root
@pytest.mark.needs("ip")
def test_allow_insecure_auth(relay, make_sink):
    sink = make_sink(REMOTE, extensions=[ALL_MECHANISMS])
    relay.start(zone(host=REMOTE, port=sink.port, auth=AUTH, allowInsecureAuth=True))
    send(relay, "ACCEPTED")
    assert sink.sessions[0].auth == ("PLAIN", "alice", "open sesame")


@pytest.mark.root
@pytest.mark.needs("ip")
def test_wildcard_listener_is_this_relay_at_every_address(relay, dns):
    dns.add("example.test", "A", REMOTE)
    relay.start({"smtpInterfaces": {"feeder": {"host": "0.0.0.0",
                                               "allowedNetworks": ["127.0.0.1"]}},
                 **zone(host=None, port=relay.port)})
    assert send(relay, "REJECTED")["status"] == "5.4.6"


@pytest.mark.root
@pytest.mark.needs("ip")
def test_credentials_in_a_url_need_https(make_relay, make_mongod):
    store = MongoStore(make_mongod())
    port = free_port()  # Nothing listens, so a post that is allowed fails to connect.
    refused, on_loopback, anonymous = (
        insert(store, http=True, targetUrl=f"http://{authority}:{port}/a@b")
        for authority in (f"u:p@{REMOTE}", "u:p@127.0.0.1", REMOTE))
    relay = make_relay(zone(), store=store)
    relay.start()
    assert "allowInsecureAuth" in relay.wait_for_event("DEFERRED", id=refused)["response"]
    for queue_id in (on_loopback, anonymous):
        assert "connect" in relay.wait_for_event("DEFERRED", id=queue_id)["response"]
