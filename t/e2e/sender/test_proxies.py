"""Pool addresses that belong to a real SOCKS5 or PROXY protocol proxy."""

import contextlib
import signal
import smtplib
import socket
import subprocess

import pytest

from harness import free_port, make_message, wait_for
from harness.ctl import Ctl
from harness.support import DEADLINE, listening
from harness.dnssec import SignedDns
from network_support import network_namespace
from queue_support import act, warming

pytestmark = pytest.mark.needs("microsocks", "haproxy")

SOURCE, REMOTE = "127.0.0.5", "192.0.2.1"
HAPROXY = """
defaults
    mode tcp
    timeout connect 5s
    timeout client 1m
    timeout server 1m
    retries 0
listen out
    bind 127.0.0.1:{port} accept-proxy
    source 0.0.0.0 usesrc clientip
    server out 0.0.0.0
"""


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
def run_proxy(folder):
    """Returns the proxy's process and its settings."""
    with contextlib.ExitStack() as stack:
        def run(protocol, *options, port=None, host="127.0.0.1"):
            port = port or free_port()
            (folder / "haproxy.cfg").write_text(HAPROXY.format(port=port))
            process = stack.enter_context(subprocess.Popen(
                ["haproxy", "-db", "-f", folder / "haproxy.cfg"] if protocol == "haproxy" else
                ["microsocks", "-i", host, "-p", str(port), "-b", SOURCE, *options],
                stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            wait_for(lambda: listening(port, host), f"{protocol} to listen")
            return process, {"protocol": protocol, "host": host, "port": port,
                             "addresses": [SOURCE]}

        yield run


def start(relay, proxy, entry=None, **zone):
    pool = [{"address": SOURCE, "name": "far.test"} | (entry or {})]
    relay.start({"proxies": {"far": proxy}, "queue": {"deferTimes": ["1h"]},
                 "zones": {"default": {"pool": pool, "connections": 1, **zone}}})


def deferral(relay, **options):
    return relay.wait_for_event("DEFERRED", id=relay.send(**options))


@pytest.mark.parametrize("protocol", ["socks5", pytest.param("haproxy", marks=pytest.mark.root)])
def test_mail_leaves_from_the_proxy_and_never_around_it(relay, sink, dns, ca, run_proxy, protocol):
    process, proxy = run_proxy(protocol)
    sink.tls = ca.issue("mx.example.test").server_context()
    dns.add("example.test", "MX", "10 dead.example.test.")
    dns.add("example.test", "MX", "20 mx.example.test.")
    dns.add("dead.example.test", "A", "127.0.0.99")
    dns.add("mx.example.test", "A", sink.host)
    dns.add("six.test", "AAAA", "::1")
    start(relay, proxy, warming(0, address=SOURCE, warmupCap=3), host=None, ignoreIPv6=False,
          connectTimeout=1000, greetingTimeout=1000, connectionCache={"reuseCount": 2, "ttl": 600})
    for _ in range(2):
        outcome = relay.wait_for_event("ACCEPTED", id=relay.send())
        assert outcome.has(ip=SOURCE, host=sink.host, tls="TLSv1.3")
    session, = sink.sessions
    assert (session.peer, session.helo) == (SOURCE, "far.test")
    assert b" by far.test " in sink.messages[0].header
    assert "does not go around the proxy" in deferral(relay, to="r@six.test")["response"]
    assert "takes connections" in doctor(relay)

    process.send_signal(signal.SIGSTOP)
    assert deferral(relay).has(category="proxy")
    process.kill()
    process.wait()
    for _ in range(3):
        outcome = deferral(relay)
        assert outcome.has(category="proxy") and "Connection refused" in outcome["response"]
    assert "cannot be reached" in doctor(relay)
    assert len(sink.sessions) == 1 and not relay.events("SITE_DOWN")
    counts = {each["name"]: each for each in relay.api.get("/status").ok()["providers"]}
    assert "Proxy error" not in str(counts)

    # The failures have used up nothing of the warm-up cap, which has room for one more.
    run_proxy(protocol, port=proxy["port"])
    act(relay, "retry", domain="example.test")
    relay.wait_for_events("ACCEPTED", 3)
    assert "warm-up cap" in relay.wait_for_event("POSTPONED")["cause"]


@pytest.mark.store("mongodb")
def test_a_proxy_may_have_the_port_number_of_mongodb(relay, store, run_proxy):
    _, proxy = run_proxy("socks5", host="127.0.0.6", port=store.mongod.port)
    start(relay, proxy)
    relay.wait_for_event("ACCEPTED", id=relay.send(), ip=SOURCE)


def test_requiretls_and_logins_hold_for_entries_by_proxy(relay, make_sink, dns, ca, run_proxy):
    plain, strict = (make_sink(certificate=ca.issue("relay.test")) for _ in range(2))
    plain.extensions.append("AUTH PLAIN")
    strict.extensions += ["AUTH PLAIN", "REQUIRETLS"]
    dns.add("relay.test", "A", plain.host)
    own, hosts = ca.issue("127.0.0.1"), [f"Relay.Test.:{each.port}" for each in (plain, strict)]
    relay.configure(
        {"smtpInterfaces": {"feeder": {"starttls": True, "key": own.key, "cert": own.cert}}})
    start(relay, run_proxy("socks5")[1], tlsCa=ca.cert, connections=5, relays={
        name: {"senders": f"{name}.test", "host": hosts[:count],
               "auth": {"user": name, "pass": "x"}}
        for name, count in [("ann", 2), ("bob", 2), ("cid", 1)]})
    # Each finds a connection open that it must not use: one for other mail, or another's login.
    for name, options in [("ann", []), ("ann", ["REQUIRETLS"]), ("bob", ["REQUIRETLS"]),
                          ("cid", []), ("cid", ["REQUIRETLS"])]:
        with smtplib.SMTP("127.0.0.1", relay.port, "client.test") as client:
            client.starttls(context=ca.client_context())
            client.sendmail(f"{len(options)}@{name}.test", "r@example.test", make_message(),
                            options)
        relay.wait_for_line(rf"^(ACCEPTED|REJECTED) .* from={len(options)}@{name}.test ")
    assert [[(each.sender, each.session.auth[1], each.session.peer) for each in host.accepted]
            for host in (plain, strict)] == [
        [("0@ann.test", "ann", SOURCE), ("0@cid.test", "cid", SOURCE)],
        [("1@ann.test", "ann", SOURCE), ("1@bob.test", "bob", SOURCE)]]
    assert [each["status"] for each in relay.events("REJECTED")] == ["5.7.30"]


def doctor(relay):
    with Ctl(relay.config_path).start("doctor") as process:
        return process.communicate()[0].decode()


def test_a_socks_login_and_whose_failure_it_is(relay, make_sink, ca, run_proxy):
    sink = make_sink(certificate=ca.issue("mx.test"), implicit_tls=True)
    _, proxy = run_proxy("socks5", "-u", "godwit", "-P", "s3cret")
    start(relay, proxy, port=sink.port, secure=True)
    assert "it wants a login" in deferral(relay)["response"]
    relay.reload({"proxies": {"far": {"user": "godwit", "pass": "wr0ng"}}})
    outcome = deferral(relay)
    assert outcome.has(category="proxy") and "refused the login" in outcome["response"]
    relay.reload({"proxies": {"far": {"pass": "s3cret"}}})
    relay.wait_for_event("ACCEPTED", id=relay.send(), ip=SOURCE)
    assert not relay.lines("s3cret|wr0ng") and not relay.events("SITE_DOWN")

    relay.reload({"zones": {"default": {"port": free_port()}}})
    outcome = deferral(relay)
    assert outcome.has(category="network") and "the host refused" in outcome["response"]
    relay.reload({"zones": {"default": {"port": relay.port}}})
    assert "would loop" in deferral(relay)["response"]
    relay.reload({"zones": {"default": {"port": sink.port}},
                  "proxies": {"far": {"port": relay.port}}})
    assert "The proxy far is this relay's own listener" in deferral(relay)["response"]


@pytest.mark.needs("nsd", "unbound", "ldns-signzone")
def test_dane_holds_for_an_address_that_this_machine_lacks(relay, sink, ca, run_proxy):
    certificate = ca.issue("any.test", self_signed=True)
    sink.tls = certificate.server_context()
    records = "".join(f"{name} A {sink.host}\n_{sink.port}._tcp.{name} TLSA {record}\n"
                      for name, record in [("good", f"3 0 0 {certificate.der().hex()}"),
                                           ("wrong", "3 1 1 " + "ab" * 32)])
    _, proxy = run_proxy("socks5")
    with contextlib.closing(SignedDns(records, "", lambda text: text)) as server:
        relay.configure({"dane": {"enabled": True}, "dns": {"nameservers": [server.address]}})
        start(relay, proxy | {"addresses": [REMOTE]}, {"address": REMOTE}, host=None)
        relay.wait_for_event("ACCEPTED", id=relay.send(to="r@good.signed.test"), ip=REMOTE)
        assert deferral(relay, to="r@wrong.signed.test").has(category="policy")
    assert len(sink.messages) == 1


@pytest.mark.root
def test_a_proxy_elsewhere_is_trusted_with_no_password_or_address(relay, sink):
    with socket.create_server((REMOTE, 0)) as server:
        server.settimeout(DEADLINE)
        start(relay, {"protocol": "socks5", "host": REMOTE, "port": server.getsockname()[1],
                      "addresses": [SOURCE]}, auth={"user": "me", "pass": "secret"})
        for source, cause in (REMOTE, f"it connected from {REMOTE}"), (SOURCE, "verified TLS"):
            queue_id = relay.send()
            with server.accept()[0] as connection:
                connected = b"\5\0\0\1" + socket.inet_aton(source) + b"\4\0"
                for reply in b"\5\0", connected + b"220 Hi\r\n", b"250-Hi\r\n250 AUTH PLAIN\r\n":
                    if connection.recv(1000):
                        connection.sendall(reply)
                assert cause in relay.wait_for_event("DEFERRED", id=queue_id)["response"]
