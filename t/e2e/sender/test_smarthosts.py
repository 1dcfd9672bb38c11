"""Client certificates, several relay hosts, and relays by sender or tenant."""

import contextlib
import shutil
import smtplib

import pytest

from access_support import add_tenant, logged_in, send_as
from harness import free_port, make_message, procfs
from harness.memory import memory_of
from harness.postfix import Postfix
from queue_support import wait_until_why


def zone(**settings):
    return {"zones": {"default": settings}}


def deliver(relay, **options):
    return relay.wait_for_event("ACCEPTED", id=relay.send(**options))


def reload_fully(relay, settings=None):
    retired = relay.children("sender")
    relay.reload(settings)
    procfs.wait_until_gone(*retired)


def address_of(sink):
    return f"{sink.host}:{sink.port}"


def login(name):
    return {"user": name, "pass": f"password-of-{name}"}


@pytest.fixture
def make_host(make_sink):
    def make(*args, **options):
        server = make_sink(*args, **options)
        server.extensions.append("AUTH PLAIN")
        return server

    return make


@pytest.mark.root
@pytest.mark.needs("postfix")
def test_postfix_relays_for_a_client_certificate_that_a_reload_replaces(relay, ca, folder):
    key, cert = folder / "client.key", folder / "client.pem"

    def install(issued):
        shutil.copy(issued.key, key)
        shutil.copy(issued.cert, cert)

    main_cf = (f"smtpd_tls_ask_ccert = yes\nsmtpd_tls_CAfile = {ca.cert}\n"
               "smtpd_tls_received_header = yes\n"
               "smtpd_client_restrictions = permit_tls_all_clientcerts, defer\n")
    with contextlib.closing(Postfix(ca.issue("127.0.0.1"), main_cf=main_cf)) as postfix:
        relay.start({"user": "nobody", **zone(host=[f"127.0.0.1:{free_port()}", postfix.host],
                                              port=postfix.port)})
        relay.wait_for_event("DEFERRED", id=relay.send(), code=450)

        install(ca.issue("first.test"))
        assert key.stat().st_mode & 0o077 == 0
        reload_fully(relay, zone(key=key, cert=cert))
        deliver(relay)
        trace = key.read_bytes().splitlines()[2]
        assert {pid for pid in relay.children() if trace in memory_of(pid)} \
            <= set(relay.children("sender/default"))

        install(ca.issue("second.test"))
        reload_fully(relay, zone(requireTLS=True))  # Optional TLS has a context of its own.
        deliver(relay)
        received = b"".join(postfix.wait_for_messages(2))
        assert b'Client CN "first.test"' in received and b'Client CN "second.test"' in received

    shutil.copy(ca.issue("third.test").key, key)
    assert f"zones.default.key: {key}: does not match" in relay.run("--check-config").stderr


def test_hosts_are_tried_in_order(relay, make_host, dns, ca):
    first, second = make_host(), make_host(certificate=ca.issue("second.test"))
    dns.fail("lost.test")
    dns.fail("_mta-sts.lost.test")
    dns.add("second.test", "A", second.host)
    relay.start(zone(host=["lost.test", "unknown.test", f"127.0.0.1:{free_port()}",
                           address_of(first), f" [second.test]:{second.port}"],
                     auth=login("ann"), connectionCache={"reuseCount": 1}, greetingTimeout=500))
    deliver(relay)
    assert len(first.accepted) == 1 and not second.sessions

    troubles = [("CONNECT", "554 5.3.2 No service"), ("CONNECT", "421 4.3.2 Closing"),
                ("CONNECT", b""), ("AUTH", "535 5.7.8 Wrong"), ("MAIL", "451 4.3.0 Broken"),
                ("RCPT", "451 4.3.0 Broken"), ("DOT", "452 4.3.1 Disk full")]
    for count, (stage, reply) in enumerate(troubles, 1):
        first.on(stage, reply, times=1)
        assert deliver(relay)["mx"] == "second.test"
        assert (len(first.accepted), len(second.accepted)) == (1, count)

    first.on("RCPT", "550 5.1.1 No such user", times=1)
    relay.wait_for_event("REJECTED", id=relay.send())
    assert len(second.sessions) == len(troubles) and not relay.events("DEFERRED")

    first.close()
    reload_fully(relay, zone(connectionCache=None))
    for _ in range(3):
        deliver(relay)
    assert len(second.sessions[-1].messages) == 3
    second.close()
    relay.wait_for_event("DEFERRED", id=relay.send())


def test_each_host_is_held_to_its_own_name(relay, make_sink, dns, ca):
    certificate = ca.issue("second.test")
    first, second = make_sink(certificate=certificate), make_sink(certificate=certificate)
    for host, name in (first, "first.test"), (second, "second.test"):
        dns.add(name, "A", host.host)
        host.extensions.append("REQUIRETLS")
    own = ca.issue("127.0.0.1")
    relay.start({"smtpInterfaces": {"feeder": {"starttls": True, "key": own.key, "cert": own.cert}},
                 **zone(host=[f"first.test:{first.port}", f"second.test:{second.port}"],
                        tlsCa=ca.cert)})
    with contextlib.closing(smtplib.SMTP("127.0.0.1", relay.port, "client.test")) as client:
        client.starttls(context=ca.client_context())
        client.sendmail("a@origin.test", "b@example.test", make_message(), ["REQUIRETLS"])
    relay.wait_for_event("ACCEPTED", mx="second.test")
    assert first.sessions and "MAIL" not in first.sessions[0].verbs


def test_each_of_thousands_of_entries_carries_only_its_own_mail(relay, store, make_host, sink):
    shared = make_host()
    sink.extensions.append("AUTH PLAIN")
    table = {f"s{n}": {"senders": f"u{n}@many.test", "host": address_of(shared),
                       "auth": login(f"s{n}")} for n in range(2000)}
    table |= {"domain": {"senders": ["Many.Test.", "@bücher.test", "acme.test"],
                         "auth": login("domain")},
              "acme": {"tenants": "Acme", "host": address_of(shared), "auth": login("acme")},
              "news": {"tenants": "acme", "senders": "news@acme.test", "auth": login("news")}}
    relay.start({"smtpInterfaces": {"feeder": {"authentication": True, "authOptional": True,
                                               "allowedNetworks": ["127.0.0.1"]}},
                 "plugins": {"core/email-bounce": {"sendingZone": "default"}},
                 **zone(auth=login("zone"), relays=table)})
    acme, forger = add_tenant(relay, "acme"), add_tenant(relay, "forger", forward=True)

    senders = {"u7@many.test": "s7", "U1999+detail@MANY.test": "s1999", "x@many.test": "domain",
               "x@xn--bcher-kva.test": "domain", "u7@sub.many.test": "zone", "": "zone",
               "news@acme.test": "domain"}
    for sender, user in [*senders.items()] * 3:
        relay.send(sender=sender, to=f"{user}@example.test")
    for api, sender, user in [(acme, "me@acme.test", "acme"), (acme, "news@acme.test", "news"),
                              (forger, "u7@many.test", "zone"), (forger, "news@acme.test", "zone")]:
        send_as(api, "", **{"from": sender, "to": f"{user}@example.test"})
    with contextlib.closing(logged_in(relay, "acme")) as client:
        client.command("MAIL FROM:<>", 250)
        client.command("RCPT TO:<acme@example.test>", 250)
        client.command("DATA", 354)
        client.command("From: me@acme.test\r\n\r\nHello.\r\n.", 250)
    relay.wait_for_events("ACCEPTED", 3 * len(senders) + 5)
    for host, users in (shared, {"s7", "s1999", "acme"}), (sink, {"domain", "news", "zone"}):
        assert {(each.recipients[0], *each.session.auth[1:]) for each in host.accepted} \
            == {(f"{user}@example.test", *login(user).values()) for user in users}

    shared.on("RCPT", "550 5.1.1 No such user")
    send_as(acme, "acme")
    assert sink.wait_for_message("me@acme.test").session.auth[1] == "zone"


def test_an_entry_in_a_zone_that_goes_by_mx_keeps_its_sender(relay, sink, dns, make_host, ca):
    own = make_host(certificate=ca.issue("127.0.0.1"), implicit_tls=True)
    dns.add("example.test", "A", sink.host)
    relay.start({"returnDomain": "bounces.test", **zone(host=None, relays={"own": {
        "senders": "own.test", "host": address_of(own), "secure": True, "auth": login("own")}})})
    deliver(relay, sender="a@own.test")
    deliver(relay)
    assert [each.sender for each in own.accepted] == ["a@own.test"]
    message, = sink.accepted
    assert message.sender.endswith("@bounces.test") and message.session.auth is None


def test_an_entry_that_fails_delays_only_its_own_mail(relay, store, make_host, sink):
    hanging, strict, dead = make_host(), make_host(), make_host()
    hold = hanging.hold("CONNECT")
    strict.password = "password-of-good"
    dead.close()
    hosts = {"hanging": hanging, "dead": dead, "wrong": strict, "good": strict}
    relay.start(zone(relays={name: {"senders": f"{name}.test", "host": address_of(host),
                                    "auth": login(name)} for name, host in hosts.items()}))
    # More domains than one provider may have active, and more than a window of the others' domain.
    relay.send(sender="a@hanging.test", to=[f"r@d{n}.test" for n in range(300)])
    for _ in range(8):
        relay.send(sender="b@hanging.test")
    hold.wait_until_reached()
    stuck = [relay.send(sender=f"a@{name}.test") for name in ("dead", "wrong")]
    for each in stuck:
        relay.wait_for_event("DEFERRED", id=each)
    deliver(relay, sender="a@good.test")
    deliver(relay)
    deliver(relay, to=[f"r@e{n}.test" for n in range(25)])
    relay.wait_for_events("ACCEPTED", 27)
    assert len(relay.events("DEFERRED")) == 2 and len(sink.accepted) == 26

    relay.stop()
    hold.release()
    dead.start()
    relay.start()
    reload_fully(relay, zone(relays={"wrong": {"auth": login("good")}}))
    for each in stuck:
        relay.api.put(f"/message/{each}/001").ok()
    store.wait_until_empty()
    assert [len(each.accepted) for each in (hanging, dead, strict, sink)] == [308, 1, 2, 26]


def test_an_entry_is_paused_and_counted_as_a_provider_of_its_own(relay, store, make_sink, sink):
    own = make_sink()
    relay.start(zone(relays={"own": {"senders": "own.test", "host": address_of(own)}}))

    def backlogs():
        providers = relay.api.get("/status").ok()["providers"]
        return {each["name"]: count for each in providers if (count := each["backlog"]["queued"])}

    relay.api.put(f"/pauses/provider/{sink.host}").ok()
    usual = relay.send()
    deliver(relay, sender="a@own.test")
    relay.api.put("/pauses/provider/relays.own").ok()
    held = relay.send(sender="a@own.test", to=["r@example.test", "r@other.test"])
    wait_until_why(relay, held, "paused", "relays.own")
    relay.wait_for(lambda: backlogs() == {sink.host: 1, "relays.own": 2}, "both backlogs")

    relay.api.delete(f"/pauses/provider/{sink.host}").ok()
    relay.wait_for_event("ACCEPTED", id=usual)
    relay.restart()
    deliver(relay)
    assert len(own.accepted) == 1
    relay.api.delete("/pauses/provider/relays.own").ok()
    relay.wait_for_events("ACCEPTED", 2, id=held)
    assert len(own.accepted) == 3 and not relay.events("DEFERRED")
