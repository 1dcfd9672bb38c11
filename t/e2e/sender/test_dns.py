"""Finding the next hop: MX records, addresses, loops and the cache."""

import pytest

from harness import CLOSE, free_port

FRESH_CONNECTIONS = {"connectionCache": {"reuseCount": 1}}


def start(relay, settings=None, **zone):
    relay.configure({"zones": {"default": {"host": None, **zone}}})
    relay.start(settings)


def send(relay, event, domain="example.test"):
    """From the null sender, so that no bounce follows."""
    return relay.wait_for_event(event, id=relay.send(sender="", to=f"r@{domain}"))


def add_hosts(dns, domain, *hosts):
    """Each host is a preference and its addresses."""
    for n, (preference, *addresses) in enumerate(hosts):
        dns.add(domain, "MX", f"{preference} mx{n}.{domain}")
        for address in addresses:
            dns.add(f"mx{n}.{domain}", "AAAA" if ":" in address else "A", address)


@pytest.fixture
def hosts(sink, make_sink):
    """Three next hops on the zone's port."""
    return [make_sink(f"127.0.0.{n}", sink.port) for n in (2, 3, 4)]


def test_best_preference_wins(relay, dns, hosts, store):
    add_hosts(dns, "example.test", (20, hosts[0].host), (5, hosts[1].host), (300, hosts[2].host))
    dns.fail("mx0.example.test", "SILENCE")
    start(relay, {"dns": {"timeout": "60s"}})
    assert send(relay, "ACCEPTED")["mx"] == "mx1.example.test"
    assert [len(host.sessions) for host in hosts] == [0, 1, 0]


def test_equal_hosts_share_the_load(relay, dns, hosts):
    add_hosts(dns, "example.test", (10, hosts[0].host), (10, hosts[1].host), (20, hosts[2].host))
    start(relay, maxRecipients=1, **FRESH_CONNECTIONS)
    relay.send(to=[f"r{n}@example.test" for n in range(40)])
    relay.wait_for_events("ACCEPTED", 40)
    assert [bool(host.messages) for host in hosts] == [True, True, False]


def test_every_way_to_name_a_host(relay, dns, hosts):
    address = hosts[0].host
    dns.add("implicit.test", "A", address)
    add_hosts(dns, "real.test", (10, address))
    dns.add("alias.test", "CNAME", "real.test")
    dns.add("aliased-host.test", "MX", "10 host-alias.test")
    dns.add("host-alias.test", "CNAME", "implicit.test")
    add_hosts(dns, "xn--bcher-kva.test", (10, address))
    dns.add("numeric.test", "MX", f"10 {address}")
    dns.add("half-null.test", "MX", "0 .", "10 implicit.test")
    add_hosts(dns, "long.test", (10, address))
    dns.fail("long.test", "TRUNCATE")
    start(relay)
    for domain in ("implicit.test", "alias.test", "aliased-host.test", "bücher.test",
                   "numeric.test", "half-null.test", "long.test", f"[{address}]"):
        send(relay, "ACCEPTED", domain)
    relay.send(to="é@bücher.test")
    assert hosts[0].wait_for_message("é@bücher.test")
    assert hosts[0].wait_for_message("r@alias.test")


def test_dns_failure_is_told_apart_from_no_such_domain(relay, dns, sink):
    dns.add("null.test", "MX", "0 .")
    dns.add("null.test", "A", sink.host)
    dns.add("bare.test", "TXT", "no mail")
    add_hosts(dns, "dangling.test", (10,))
    add_hosts(dns, "lame-host.test", (10,), (20,))
    add_hosts(dns, "six.test", (10, "::1"))
    dns.fail("mx1.lame-host.test")
    dns.add("lame.test", "A", sink.host)
    dns.fail("lame.test", "SERVFAIL", "MX")
    dns.fail("refused.test", "REFUSED")
    dns.fail("referred.test", "REFERRAL")
    start(relay)
    for domain, event, status in [
            ("unknown.test", "REJECTED", "5.1.2"), ("null.test", "REJECTED", "5.1.10"),
            ("bare.test", "REJECTED", "5.1.2"), ("dangling.test", "REJECTED", "5.4.4"),
            ("lame.test", "DEFERRED", "4.4.3"), ("refused.test", "DEFERRED", "4.4.3"),
            ("referred.test", "DEFERRED", "4.4.3"),
            ("lame-host.test", "DEFERRED", "4.4.3"), ("six.test", "DEFERRED", "4.4.4")]:
        outcome = send(relay, event, domain)
        assert outcome.has(status=status, category="dns")
        assert outcome["response"].startswith("DNS Error: ")
    assert not sink.sessions


def test_silent_name_server_defers(relay, dns):
    dns.fail("example.test", "SILENCE")
    start(relay, {"dns": {"timeout": 30}})
    assert "timed out" in send(relay, "DEFERRED")["response"]


def test_next_name_server_is_tried(relay, dns, sink):
    dns.add("example.test", "A", sink.host)
    start(relay, {"dns": {"nameservers": [f"127.0.0.1:{free_port()}", dns.address]}})
    send(relay, "ACCEPTED")


def test_failure_is_not_remembered_for_long(relay, dns, sink, store):
    dns.add("example.test", "A", sink.host)
    dns.fail("example.test")
    start(relay, {"queue": {"deferTimes": [300] * 100}})
    queue_id = send(relay, "DEFERRED")["id"]
    dns.recover()
    relay.wait_for_event("ACCEPTED", id=queue_id)


@pytest.mark.parametrize("settings, ttl, queries", [
    ({}, 600, 1), ({}, 0, 6), ({"caching": False}, 600, 6)])
def test_cache(relay, dns, sink, settings, ttl, queries):
    dns.add("example.test", "MX", f"10 {sink.host}", ttl=ttl)
    start(relay, {"dns": {"timeout": "60s", **settings}}, **FRESH_CONNECTIONS)
    for _ in range(3):
        send(relay, "ACCEPTED")
    # The queue process asks, to learn the site. Only what it may cache spares the sender's query.
    assert len(dns.asked("example.test", "MX")) == queries


def test_cache_ttl_caps_that_of_the_records(relay, dns, sink):
    dns.add("example.test", "MX", f"10 {sink.host}", ttl=600)
    start(relay, {"dns": {"timeout": "60s", "cacheTTL": "1ms"}}, **FRESH_CONNECTIONS)
    for _ in range(3):
        send(relay, "ACCEPTED")
    assert len(dns.asked("example.test", "MX")) >= 3


def test_look_ups_of_one_name_are_shared(relay, dns, sink):
    dns.fail("example.test", "SILENCE")
    dns.add("other.test", "A", sink.host)
    start(relay, {"dns": {"timeout": "60s", "caching": False}})
    relay.send(to=[f"r{n}@example.test" for n in range(5)])
    send(relay, "ACCEPTED", "other.test")
    assert len(dns.asked("example.test")) == 1


def test_hosts_file_and_search_domains_are_only_for_the_relay(relay, dns, sink):
    dns.add("hop.corp.test", "A", sink.host)
    dns.add("example.test", "MX", "10 hop", "20 localhost")
    relay.env["LOCALDOMAIN"] = "corp.test"
    start(relay, {"zones": {
        name: {"host": name, "port": sink.port, "recipientDomains": [f"{name}.test"]}
        for name in ("hop", "localhost")}})
    send(relay, "ACCEPTED", "hop.test")
    send(relay, "ACCEPTED", "localhost.test")
    assert not dns.asked("localhost")
    assert send(relay, "REJECTED")["status"] == "5.4.4"


def test_relay_without_an_address_defers(relay):
    relay.start({"zones": {"default": {"host": "typo.test"}}})
    assert "typo.test has no address" in send(relay, "DEFERRED")["response"]


def test_next_host_after_any_failure_before_mail(relay, dns, hosts):
    add_hosts(dns, "example.test", (1,), (2, "127.0.0.9"), (3, hosts[0].host), (4, hosts[1].host))
    start(relay, **FRESH_CONNECTIONS)
    failures = [("CONNECT", "554 5.7.1 No"), ("CONNECT", "421 4.3.2 Busy"), ("CONNECT", CLOSE),
                ("EHLO", "451 4.3.0 Later"), ("EHLO", "garbage")]
    for stage, action in failures:
        hosts[0].on(stage, action, times=1)
        assert send(relay, "ACCEPTED")["mx"] == "mx3.example.test"
    hosts[0].on("RCPT", "550 5.1.1 Unknown")
    send(relay, "REJECTED")
    assert len(hosts[1].sessions) == len(failures)


def test_next_host_when_one_goes_away_before_the_message(relay, dns, hosts):
    add_hosts(dns, "example.test", (1, hosts[0].host), (2, hosts[1].host))
    start(relay, **FRESH_CONNECTIONS)
    for stage in ("MAIL", "RCPT", "DATA"):
        for action in (["421 4.3.2 Going down", CLOSE], CLOSE):
            hosts[0].on(stage, action, times=1)
            assert send(relay, "ACCEPTED")["mx"] == "mx1.example.test"
    for stage, action in [("MAIL", "451 Greylisted"), ("DOT", "421 4.3.2 Down"), ("DOT", CLOSE)]:
        hosts[0].on(stage, action, times=1)
        send(relay, "DEFERRED")
    assert len(hosts[1].sessions) == 6
    hosts[0].on("MAIL", "421 4.3.2 Going down")
    hosts[1].on("CONNECT", "554 5.3.2 No mail here")
    assert send(relay, "DEFERRED").has(response="421 4.3.2 Going down", mx="mx0.example.test")


def test_refused_greeting_bounces_only_once_every_host_has_refused(relay, dns, hosts):
    add_hosts(dns, "example.test", *enumerate(host.host for host in hosts))
    add_hosts(dns, "half-down.test", (1, "127.0.0.9"), (2, hosts[0].host))
    for host in hosts:
        host.on("CONNECT", "554 5.7.1 No")
    hosts[1].on("CONNECT", "421 4.3.2 Busy", times=1)
    start(relay)
    assert send(relay, "DEFERRED")["response"] == "421 4.3.2 Busy"
    relay.restart()  # So that the deferred message does not probe the site meanwhile.
    before = [len(host.sessions) for host in hosts]
    assert send(relay, "REJECTED")["response"] == "554 5.7.1 No"
    assert all(before) and [len(host.sessions) for host in hosts] == [n + 1 for n in before]
    send(relay, "DEFERRED", "half-down.test")


def test_at_most_twenty_addresses_are_tried(relay, dns, sink, make_sink):
    many = [make_sink(f"127.0.1.{n}", sink.port) for n in range(1, 25)]
    addresses = [host.host for host in many]
    add_hosts(dns, "example.test", (1, *addresses[:12]), (2, *addresses[12:]))
    for host in many:
        host.on("CONNECT", "421 4.3.2 Busy")
    start(relay)
    send(relay, "DEFERRED")
    assert [len(host.sessions) for host in many] == [1] * 20 + [0] * 4


def test_idle_connection_makes_room_for_another_domain(relay, dns, sink):
    for n in range(6):
        dns.add(f"domain{n}.test", "A", sink.host)
    start(relay, connections=2, connectionCache={"ttl": 600})
    for n in (0, 1, 0, 2, 0, 3):
        send(relay, "ACCEPTED", f"domain{n}.test")
    assert [len(session.messages) for session in sink.sessions] == [3, 1, 1, 1]
    relay.wait_for(lambda: len(sink.open_sessions) == 2, "two connections to be left")
    assert [session.verbs[-1] for session in sink.sessions] == ["DATA", "QUIT", "QUIT", "DATA"]


def test_ipv6_settings_and_their_precedence(relay, dns, sink, make_sink):
    make_sink("::1", sink.port)
    for domain in ("zone.test", "domain.test", "ignored.test"):
        add_hosts(dns, domain, (10, sink.host, "::1"))
    add_hosts(dns, "six.test", (10, "::1"))
    start(relay, {"dns": {"ignoreIPv6": True, "preferIPv6": True}, "domainConfig": {
        "domain.test": {"dnsOptions": {"preferIPv6": True}},
        "ignored.test": {"dnsOptions": {"preferIPv6": True, "ignoreIPv6": True}}}},
        ignoreIPv6=False, preferIPv6=False)
    for domain, address in [("zone.test", sink.host), ("domain.test", "::1"), ("six.test", "::1"),
                            ("ignored.test", sink.host), ("[IPv6:::1]", "::1")]:
        assert send(relay, "ACCEPTED", domain)["host"] == address
    assert not dns.asked("mx0.ignored.test", "AAAA")


def test_blocking_spares_the_configured_relay(relay, dns, sink):
    for domain in ("example.test", "allowed.test"):
        dns.add(domain, "A", sink.host)
    start(relay, {
        "dns": {"blockLocalAddresses": True},
        "domainConfig": {"allowed.test": {"dnsOptions": {"blockLocalAddresses": False}}},
        "zones": {"hop": {"host": sink.host, "port": sink.port, "recipientDomains": ["hop.test"]}}})
    for domain in ("example.test", f"[{sink.host}]"):
        assert "blockLocalAddresses" in send(relay, "REJECTED", domain)["response"]
    assert not sink.sessions
    send(relay, "ACCEPTED", "allowed.test")
    send(relay, "ACCEPTED", "hop.test")


def test_no_delivery_to_its_own_listener(relay, dns, make_sink):
    other = make_sink("127.0.0.2", relay.port)
    add_hosts(dns, "example.test", (10, "127.0.0.1"), (10, other.host), (20, other.host))
    add_hosts(dns, "backup.test", (5, other.host), (10, "127.0.0.1"))
    add_hosts(dns, "primary-down.test", (5, "127.0.0.9"), (10, "127.0.0.1"), (20, other.host))
    start(relay, port=relay.port)
    assert send(relay, "REJECTED")["status"] == "5.4.6"
    assert send(relay, "REJECTED", "[127.0.0.1]")["status"] == "5.4.6"
    assert send(relay, "DEFERRED", "primary-down.test")["status"] == "4.4.1"
    assert not other.sessions
    send(relay, "ACCEPTED", "backup.test")


def test_other_server_on_this_machine_may_have_our_name(relay, dns, hosts):
    hosts[0].on("CONNECT", "220 relay.test ESMTP")
    add_hosts(dns, "example.test", (10, hosts[0].host))
    start(relay)
    send(relay, "ACCEPTED")


def test_zone_that_relays_to_our_own_listener_defers(relay):
    relay.start({"zones": {"default": {"port": relay.port}}})
    outcome = send(relay, "DEFERRED")
    assert outcome["status"] == "4.4.6" and "own listener" in outcome["response"]
