"""Which domains may share a connection. The policies' own tests show what else keeps them apart."""

import pytest


def send(relay, event, domain):
    return relay.wait_for_event(event, id=relay.send(sender="", to=f"r@{domain}"))


@pytest.fixture
def start(relay):
    """All of hosts.test is one provider, so the queue offers its connection to each domain."""
    return lambda: relay.start({
        "providers": {"hosts": {"mx": ["hosts.test"], "connections": 1}},
        "zones": {"default": {"host": None, "connectionCache": {"ttl": 600}}}})


def test_the_domains_of_one_host_share_a_connection_but_no_transaction(relay, start, sink, dns):
    domains = [f"d{n}.test" for n in range(20)]
    dns.add("mx.hosts.test", "A", sink.host)
    for domain in domains:
        dns.add(domain, "MX", "10 MX.hosts.test" if domain == "d7.test" else "5 mx.hosts.test")
    start()
    relay.send(to=[f"{name}@{domain}" for domain in domains for name in "ab"])
    relay.wait_for_events("ACCEPTED", 40)
    assert len(sink.sessions) == 1
    assert all(len({to[2:] for to in message.recipients}) == 1 for message in sink.messages)


def test_hosts_that_only_share_an_address_share_nothing(relay, start, sink, dns):
    for tenant in "ab":
        dns.add(f"{tenant}.test", "MX", f"10 {tenant}.hosts.test")
        dns.add(f"{tenant}.hosts.test", "A", sink.host)
    start()
    for tenant in "abba":
        assert send(relay, "ACCEPTED", f"{tenant}.test").has(mx=f"{tenant}.hosts.test", attempt=1)
    assert all(len({message.recipients[0] for message in session.messages}) == 1
               for session in sink.sessions)


def test_a_backup_is_shared_only_by_those_whose_better_hosts_failed(relay, start, sink, make_sink,
                                                                    dns):
    own = make_sink("127.0.0.2", sink.port)
    for host, address in [("down", "127.0.0.3"), ("own", own.host), ("backup", sink.host)]:
        dns.add(f"{host}.hosts.test", "A", address)
    for domain, best in [("a", "down"), ("b", "down"), ("c", "own")]:
        dns.add(f"{domain}.test", "MX", f"10 {best}.hosts.test", "20 backup.hosts.test")
    start()
    for domain, host in [("a", "backup"), ("b", "backup"), ("c", "own")]:
        assert send(relay, "ACCEPTED", f"{domain}.test")["mx"] == f"{host}.hosts.test"
    assert len(sink.sessions) == 1
