"""MTA-STS, against a real HTTPS server and real certificates."""

import contextlib
import itertools
import threading

import pytest

from harness import CLOSE, foreign, free_port
from harness.https import HttpsServer, Page

DOMAINS = [f"d{n}.test" for n in range(12)]
MX = "mx.hosts.test"


def policy(mode="enforce", mx="*.hosts.test", max_age=600):
    return f"version: STSv1\r\nmode: {mode}\r\nmx: {mx}\r\nmax_age: {max_age}\r\n"


@pytest.fixture
def web(ca):
    certificate = ca.issue(*(f"mta-sts.{domain}" for domain in (*DOMAINS, MX)))
    with contextlib.closing(HttpsServer(certificate)) as server:
        yield server


@pytest.fixture
def publish(dns, web, sink):
    """Each call gives the domain's policy a new id. Its mail host is `sink`, at MX."""
    ids = itertools.count()
    dns.add(MX, "A", sink.host)

    def publish(domain, page=Page(policy()), hosts=(MX,)):
        for name in (domain, f"_mta-sts.{domain}", f"mta-sts.{domain}"):
            with contextlib.suppress(KeyError):
                dns.remove(name)
        dns.add(domain, "MX", *(f"{n} {host}" for n, host in enumerate(hosts)))
        dns.add(f"_mta-sts.{domain}", "TXT", "unrelated", f"v=STSv1; id={next(ids)};", ttl=0)
        dns.add(f"mta-sts.{domain}", "A", "127.0.0.1")
        web.pages[f"mta-sts.{domain}"] = page

    return publish


@pytest.fixture
def start(relay, web, ca):
    def start(settings=None, **zone):
        relay.configure({"mtaSts": {"port": web.port, "tlsCa": str(ca.cert)},
                         "zones": {"default": {"host": None, **zone}}})
        relay.env["https_proxy"] = f"http://127.0.0.1:{free_port()}"  # It must be ignored.
        relay.start(settings)

    return start


def send(relay, event, domain=DOMAINS[0]):
    return relay.wait_for_event(event, id=relay.send(sender="", to=f"r@{domain}"))


def deferred(relay):
    queue_id = relay.send(sender="", to=f"r@{DOMAINS[0]}")
    relay.wait_for_line(rf"^(ACCEPTED|DEFERRED) id={queue_id}")
    return bool(relay.events("DEFERRED", id=queue_id))


def assert_violation(relay, words, domain=DOMAINS[0]):
    outcome = send(relay, "DEFERRED", domain)
    assert outcome.has(category="policy")
    assert "MTA-STS" in outcome["response"] and words in outcome["response"]


def test_enforced_policy_defers_every_violation(relay, start, publish, sink, ca, web):
    publish(DOMAINS[0])
    start(ignoreTLS=True, connectionCache={"ttl": 600})
    assert_violation(relay, "STARTTLS")
    for certificate, words in [(ca.issue(MX, self_signed=True), "self-signed"),
                               (ca.issue(MX, expired=True), "expired"),
                               (ca.issue(DOMAINS[0]), "mismatch")]:
        sink.tls = certificate.server_context()
        assert_violation(relay, words)
    sink.tls = ca.issue("*.hosts.test").server_context()
    for stage, action, words in [("STARTTLS", "554 5.7.0 No", "554"),
                                 ("STARTTLS", CLOSE, "at STARTTLS")]:
        sink.on(stage, action, times=1)
        assert_violation(relay, words)
    assert len(sink.sessions) == 6, "none was tried again in plaintext"
    assert not any("MAIL" in session.verbs for session in sink.sessions)
    assert send(relay, "ACCEPTED")["tls"] == "TLSv1.3"
    send(relay, "ACCEPTED")
    assert len(sink.sessions) == 7
    assert web.requests == [(f"mta-sts.{DOMAINS[0]}", "/.well-known/mta-sts.txt")]


def test_hosts_that_fail_the_policy_are_skipped(relay, start, publish, sink, make_sink, dns, ca):
    sink.tls = ca.issue(MX).server_context()
    stranger = make_sink("127.0.0.2", sink.port, certificate=ca.issue("mx.stranger.test"))
    plain = make_sink("127.0.0.3", sink.port)
    dns.add("mx.stranger.test", "A", stranger.host)
    dns.add("plain.hosts.test", "A", plain.host)
    dns.add("same-address.test", "A", sink.host)
    dns.add("misnamed.hosts.test", "A", sink.host)
    publish(DOMAINS[0], hosts=("mx.stranger.test", "plain.hosts.test", "same-address.test",
                               "misnamed.hosts.test", MX))
    publish(DOMAINS[1], hosts=("mx.stranger.test",))
    publish(DOMAINS[2], hosts=("nowhere.test",))
    publish(DOMAINS[3], hosts=("plain.hosts.test",))
    start()
    assert send(relay, "ACCEPTED")["mx"] == MX
    assert_violation(relay, "does not list", DOMAINS[1])
    assert_violation(relay, "no address", DOMAINS[2])
    assert not stranger.sessions and not plain.messages
    plain.on("CONNECT", "554 5.7.1 Anybody on the path could say this")
    assert_violation(relay, "554", DOMAINS[3])


def test_a_connection_is_shared_only_if_it_meets_the_next_policy(relay, start, publish, sink, ca):
    sink.tls = ca.issue(MX).server_context()
    for domain, text in zip(DOMAINS, (policy("none"), policy(), policy(mx=MX),
                                      policy(mx="other.test"))):
        publish(domain, Page(text))
    start(connectionCache={"ttl": 600})
    for domain in (*DOMAINS[:3], DOMAINS[0]):
        send(relay, "ACCEPTED", domain)
    assert [len(session.messages) for session in sink.sessions] == [1, 3]
    assert_violation(relay, "does not list", DOMAINS[3])


def test_testing_mode_only_logs(relay, start, publish, sink, ca):
    publish(DOMAINS[0], Page(policy("testing")))
    publish(DOMAINS[1], Page(policy("testing")))
    publish(DOMAINS[2], Page(policy("testing", "other.test")))
    publish(DOMAINS[3], Page(policy("testing")))
    start()
    send(relay, "ACCEPTED", DOMAINS[0])
    sink.tls = ca.issue(MX, expired=True).server_context()
    send(relay, "ACCEPTED", DOMAINS[1])
    sink.tls = ca.issue(MX).server_context()
    send(relay, "ACCEPTED", DOMAINS[3])
    send(relay, "ACCEPTED", DOMAINS[2])
    for domain, words in zip(DOMAINS, ("STARTTLS", "expired", "does not list")):
        assert words in relay.wait_for_event("STS_TEST_FAILED", domain=domain)["cause"]
    assert not relay.events("STS_TEST_FAILED", domain=DOMAINS[3])


def test_policy_that_cannot_be_fetched_is_no_policy(relay, start, publish, web, dns):
    elsewhere = f"https://mta-sts.{DOMAINS[9]}:{web.port}/.well-known/mta-sts.txt"
    publish(DOMAINS[9])
    faults = {
        DOMAINS[0]: (Page(policy(), 404), "not 200"),
        DOMAINS[1]: (Page(policy(), 301, (("Location", elsewhere),)), "not 200"),
        DOMAINS[2]: (Page(policy(), 200, (("Content-Type", "text/html"),)), "media type"),
        DOMAINS[3]: (Page(policy() + "x: y\r\n" * 11000), "too long"),
        DOMAINS[4]: (Page(policy("strict")), "mode"),
        DOMAINS[5]: (Page(policy()), "no address"),
        "uncertified.test": (Page(policy()), "subject name"),
    }
    for domain, (page, _) in faults.items():
        publish(domain, page)
    dns.remove(f"mta-sts.{DOMAINS[5]}")
    publish(DOMAINS[6])
    dns.add(f"_mta-sts.{DOMAINS[6]}", "TXT", "v=STSv1; id=rival")
    faults[DOMAINS[6]] = (None, "several")
    start()
    for domain in [*faults] * 2:
        send(relay, "ACCEPTED", domain)
    for domain, (_, words) in faults.items():
        assert words in relay.wait_for_event("STS_FETCH_FAILED", domain=domain)["cause"]
    assert [host for host, _ in web.requests] == [f"mta-sts.{domain}" for domain in DOMAINS[:5]]


def test_failed_look_up_defers_but_bounces_nothing(relay, start, publish, dns, sink, store):
    for domain in DOMAINS[:2]:
        publish(domain)
        dns.fail(f"_mta-sts.{domain}")
    start({"dns": {"caching": False}, "queue": {"deferTimes": ["300ms"]}})
    last_attempt = send(relay, "ACCEPTED")
    deferral, = relay.events("DEFERRED", id=last_attempt["id"])
    assert deferral.has(category="dns", status="4.4.3") and "MTA-STS" in deferral["response"]
    assert relay.events("STS_SKIPPED", id=last_attempt["id"], domain=DOMAINS[0])
    assert len(relay.events("STS_LOOKUP_FAILED", domain=DOMAINS[0])) == 1

    relay.restart({"queue": {"deferTimes": ["1h"]}})
    assert send(relay, "DEFERRED", DOMAINS[1]).has(category="dns")
    dns.recover()
    assert_violation(relay, "STARTTLS", DOMAINS[1])
    assert len(sink.messages) == 1


def test_mail_waits_for_a_slow_first_policy(relay, start, publish, web, sink):
    """The second domain's mail goes after its 2 s of patience, and the first's still waits."""
    gate = threading.Event()
    publish(DOMAINS[0], Page(policy("testing")))
    publish(DOMAINS[1], Page(policy()))
    start({"dns": {"caching": False}})
    send(relay, "ACCEPTED")
    assert_violation(relay, "STARTTLS", DOMAINS[1])
    for domain in DOMAINS[:2]:
        publish(domain, Page(policy(), gate=gate))
    held = relay.send(sender="", to=f"r@{DOMAINS[0]}")
    assert_violation(relay, "STARTTLS", DOMAINS[1])
    gate.set()
    relay.wait_for_event("DEFERRED", id=held, category="policy")
    assert len(sink.messages) == 1


def test_policy_in_use_is_refreshed_without_mail(relay, start, publish, web, dns, store):
    publish(DOMAINS[0], Page(policy(max_age=2)))
    start({"dns": {"caching": False}})
    assert_violation(relay, "STARTTLS")
    dns.fail(f"_mta-sts.{DOMAINS[0]}")
    relay.wait_for(lambda: len(web.requests) >= 4, "the first policy to be outlived")
    assert_violation(relay, "STARTTLS")


def test_policy_host_must_be_trusted_and_not_blocked(relay, start, publish, web):
    publish(DOMAINS[0])
    publish(DOMAINS[1])
    start({"mtaSts": {"tlsCa": None},
           "domainConfig": {DOMAINS[1]: {"dnsOptions": {"blockLocalAddresses": True}}}})
    send(relay, "ACCEPTED")
    assert "certificate" in relay.wait_for_event("STS_FETCH_FAILED", domain=DOMAINS[0])["cause"]
    send(relay, "REJECTED", DOMAINS[1])
    assert "forbids" in relay.wait_for_event("STS_FETCH_FAILED", domain=DOMAINS[1])["cause"]
    assert not web.requests


def test_life_of_a_cached_policy(relay, start, publish, sink, dns, web, ca):
    """The first connection and its TLS session stay at hand, and must not serve the policy."""
    domain = DOMAINS[0]
    sink.tls = ca.issue("other.test").server_context()
    publish(domain, Page(policy("none")))
    start({"dns": {"caching": False}}, tlsCa=str(ca.cert),
          connectionCache={"ttl": 600, "reuseCount": 100000})
    send(relay, "ACCEPTED")
    publish(domain)
    relay.wait_for(lambda: deferred(relay), "the new policy to apply")
    publish(domain, Page("", 500))
    assert_violation(relay, "mismatch")
    relay.wait_for_event("STS_FETCH_FAILED", domain=domain)
    dns.remove(f"_mta-sts.{domain}")
    assert_violation(relay, "mismatch")
    publish(domain, Page(policy(max_age=2)))
    relay.wait_for(lambda: deferred(relay) and len(web.requests) > 3, "the short policy")
    dns.remove(f"_mta-sts.{domain}")
    relay.wait_for(lambda: not deferred(relay), "the policy to expire")


def test_silent_policy_host_delays_only_its_domain(relay, start, publish, web, dns, sink):
    gate = threading.Event()
    publish(DOMAINS[0], Page(policy(), gate=gate))
    dns.add("other.test", "A", sink.host)
    start(connections=2)
    held = relay.send(sender="", to=[f"r{n}@{DOMAINS[0]}" for n in range(3)])
    send(relay, "ACCEPTED", "other.test")
    gate.set()
    relay.wait_for_events("DEFERRED", 3, id=held, category="policy")
    assert web.fetches(f"mta-sts.{DOMAINS[0]}") == 1


def test_waits_end_and_do_not_hold_up_a_stop(relay, start, publish, web, dns):
    for domain in DOMAINS[:3]:
        publish(domain, Page(policy(), gate=threading.Event()))
    dns.fail(f"_mta-sts.{DOMAINS[2]}", "SILENCE")
    start({"dns": {"timeout": "60s"}}, connectTimeout="2s")
    relay.send(to=[f"r@{DOMAINS[0]}", f"r@{DOMAINS[2]}"])
    relay.wait_for_event("ACCEPTED", to=f"r@{DOMAINS[0]}")
    assert "timed out" in relay.wait_for_event("DEFERRED", to=f"r@{DOMAINS[2]}")["response"]
    assert relay.wait_for_event("STS_FETCH_FAILED")["cause"] == "timed out"
    relay.restart({"zones": {"default": {"connectTimeout": "60s"}}})
    relay.send(to=f"r@{DOMAINS[1]}")
    relay.wait_for(lambda: web.fetches(f"mta-sts.{DOMAINS[1]}"), "the fetch to begin")
    relay.stop()
    assert len(relay.store.deliveries()) == 2


def test_relay_is_held_to_its_own_policy(relay, start, publish, sink, dns):
    publish("address.test")
    publish(MX)
    dns.add(MX, "A", sink.host)
    hops = {"address": sink.host, "listed": "localhost", "named": MX}
    start({"zones": {name: {"host": host, "port": sink.port, "recipientDomains": [f"{name}.test"]}
                     for name, host in hops.items()}})
    send(relay, "ACCEPTED", "address.test")
    send(relay, "ACCEPTED", "listed.test")
    assert not [query for query in dns.queries if query.type != "PTR"]
    assert_violation(relay, f"policy of {MX}", "named.test")


def test_it_can_be_turned_off(relay, start, publish, dns):
    publish(DOMAINS[0])
    start({"mtaSts": {"enabled": False}})
    send(relay, "ACCEPTED")
    assert not dns.asked(f"_mta-sts.{DOMAINS[0]}")


@pytest.mark.parametrize("check", [(), ("--check-config",)])
def test_unreadable_authorities_stop_the_start(relay, check):
    done = relay.run(*check, "--mtaSts.tlsCa=/nonexistent.pem")
    assert done.returncode != 0 and "mtaSts.tlsCa" in done.stderr


@pytest.mark.store("mongodb")
def test_row_can_skip_the_policy(relay, start, publish, store, sink):
    publish(DOMAINS[0])
    for queue_id, fields in [("skipping", {"skipSTS": True}), ("routed", {"mx": [MX]}),
                             ("bound", {"skipSTS": False})]:
        foreign.insert_message(store.db, queue_id, b"Hello.\r\n")
        foreign.insert_row(store.db, queue_id, domain=DOMAINS[0], **fields)
    start(connections=1)
    relay.wait_for_event("ACCEPTED", id="skipping")
    relay.wait_for_event("ACCEPTED", id="routed")
    relay.wait_for_event("DEFERRED", id="bound", category="policy")


def test_a_forged_dns_answer_bounces_nothing(relay, start, publish, dns):
    publish(DOMAINS[0])
    start({"dns": {"caching": False}})
    assert_violation(relay, "STARTTLS")
    dns.remove(DOMAINS[0])
    dns.add(DOMAINS[0], "MX", "0 .")
    assert_violation(relay, "null MX")
    for prefix in ("", "_mta-sts.", "mta-sts."):
        dns.remove(prefix + DOMAINS[0])
    assert_violation(relay, "does not exist")


def test_policies_outlive_a_reload_and_a_restart(relay, start, publish, dns, web, store):
    publish(DOMAINS[0])
    start({"dns": {"caching": False}})
    assert_violation(relay, "STARTTLS")
    dns.remove(f"_mta-sts.{DOMAINS[0]}")
    old_sender = relay.child("sender/default")
    relay.reload()
    relay.wait_for(lambda: old_sender not in relay.children(), "the old sender to leave")
    assert_violation(relay, "STARTTLS")
    relay.restart()
    assert_violation(relay, "STARTTLS")
    assert len(web.requests) == 1


def test_senders_share_a_policy(relay, start, publish, dns, sink):
    publish(DOMAINS[0])
    other = {"port": sink.port, "senderDomains": ["other.test"]}
    start({"dns": {"caching": False}, "zones": {"other": other}})
    assert_violation(relay, "STARTTLS")
    dns.remove(f"_mta-sts.{DOMAINS[0]}")
    queue_id = relay.send(b"From: a@other.test\r\n\r\nHello.\r\n", sender="a@other.test",
                          to=f"r@{DOMAINS[0]}")
    outcome = relay.wait_for_line(rf"^(ACCEPTED|DEFERRED) id={queue_id}")
    assert outcome.has(zone="other") and "MTA-STS" in outcome["response"]
