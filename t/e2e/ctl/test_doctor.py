"""godwitctl doctor."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import free_port, wait_for
from tools_support import GODWITCTL, run_tool

V4, V6 = "192.0.2.10", "2001:db8::10"


class Report:
    def __init__(self, relay, *arguments, expect=1, prefix=(), program=GODWITCTL, **options):
        self.findings = json.loads(run_tool(
            *prefix, program, "doctor", "--json", f"--config={relay.config_path}", *arguments,
            expect=expect, **options)[0])["findings"]

    def about(self, check, subject):
        return [f"{each['status']}: {each['message']}" for each in self.findings
                if (each["check"], each["subject"]) == (check, str(subject))]

    def says(self, check, subject, *patterns):
        lines = self.about(check, subject)
        assert len(lines) == len(patterns) and all(map(re.match, patterns, lines)), (subject, lines)


def make_key(relay, domain, selector, *options):
    relay.configure({"dkim": {"keyFolder": str(relay.folder / "keys")}})
    return json.loads(run_tool(GODWITCTL, "dkim-key", "--json", f"--config={relay.config_path}",
                               domain, selector, *options)[0])


def name_address(dns, address, name):
    dns.add_ptr(address, name)
    dns.add(name, "AAAA" if ":" in address else "A", address)


def test_a_sound_set_up_passes_and_an_outage_is_no_missing_record(relay, dns):
    key = make_key(relay, "a.test", "s1")
    dns.add(key["name"], "TXT", key["value"])
    dns.add("a.test", "TXT", "unrelated", "v=spf1 a:relay.test -all")
    dns.add("_dmarc.a.test", "TXT", "v=DMARC1; p=reject")
    name_address(dns, V4, "relay.test")
    dns.add("relay.test", "TXT", "v=spf1 a -all")
    command = [GODWITCTL, "doctor", f"--config={relay.config_path}", f"--address={V4}"]
    absent = Path("/var/tmp") / f"{relay.folder.name}-absent"  # On a disk, unlike many a /tmp.
    relay.configure({"queue": {"path": str(absent / "queue"), "minFree": "1MB"}})
    lines = run_tool(*command)[0].splitlines()
    assert [line.split()[:2] for line in lines[:-2] if " store " not in line] == [
        ["ok", check] for check in ("zone", "zone", "ptr", "ehlo", "spf", "spf", "dkim", "dmarc")]
    assert lines[-1].endswith("failures: 0") and not absent.exists()

    dns.fail("*")
    report = Report(relay, f"--address={V4}")
    for about in ("ptr", V4), ("ehlo", V4), ("spf", "EHLO relay.test"), ("spf", "a.test"):
        report.says(*about, "failure: cannot look up")
    for about in ("dkim", key["name"]), ("dmarc", "a.test"):
        report.says(*about, "warning: is not checked, as the first 4 look-ups all failed")


def test_the_return_domain_and_the_rules_for_bulk_senders(relay, dns, sink):
    key = make_key(relay, "a.test", "s1")
    relay.configure({"returnDomain": "bounces.relay.test"})
    report = Report(relay, f"--address={V4}", "news.a.test")
    report.says("mx", "bounces.relay.test", "failure: has no MX")
    report.says("spf", "bounces.relay.test", "failure: has no SPF")
    report.says("mx", "reports", "warning: is not on port 25", "warning: nothing answers")
    report.says("bulk", "news.a.test", "warning: .* needs SPF .* RSA key .* DMARC .* PTR .* one-cl")
    assert not report.about("spf", "a.test") and not report.about("spf", "EHLO relay.test")
    assert "store" not in {each["check"] for each in report.findings}

    name_address(dns, V4, "relay.test")
    dns.add(key["name"], "TXT", key["value"])
    dns.add("bounces.relay.test", "MX", "10 relay.test.")
    dns.add("bounces.relay.test", "TXT", "v=spf1 mx -all")
    dns.add("_dmarc.a.test", "TXT", "v=DMARC1; p=none")
    dns.add("_dmarc.strict.a.test", "TXT", "v=DMARC1; p=none; adkim=s")
    relay.start({"unsubscribe": {"url": "https://u.test/", "port": free_port()}})
    report = Report(relay, f"--address={V4}", "news.a.test", "strict.a.test", expect=0)
    report.says("mx", "bounces.relay.test", "ok")
    report.says("spf", "bounces.relay.test", f"ok: {V4} passes")
    report.says("mx", "reports", "warning", "ok: answers")
    report.says("bulk", "news.a.test", "ok: meets")
    report.says("bulk", "strict.a.test", "warning: .* needs SPF or DKIM that aligns with it$")

    relay.configure({"smtpInterfaces": {"reports": {"port": sink.port}}})
    report = Report(relay, "--return-domain=own.test", "a.test")
    report.says("mx", "own.test", "failure")
    report.says("mx", "reports", "warning", "failure: something else answers")


def test_a_tenants_domain_is_judged_by_its_own_key_and_return_domain(relay, dns):
    api = relay.start({"returnDomain": "bounces.relay.test",
                       "unsubscribe": {"url": "https://u.test/", "port": free_port()}}).api
    api.put("/tenants/acme", {"returnDomain": "bounces.acme.test"}).ok()
    key, = api.put("/tenants/acme/domains/acme.test", {"verified": True}).ok()["records"]
    dns.add(key["name"], "TXT", key["value"])
    name_address(dns, V4, "relay.test")
    dns.add("bounces.acme.test", "MX", "10 relay.test.")
    dns.add("bounces.acme.test", "TXT", "v=spf1 mx -all")
    dns.add("_dmarc.acme.test", "TXT", "v=DMARC1; p=none")
    report = Report(relay, f"--address={V4}", "news.acme.test", "other.test")
    report.says("dkim", key["name"], "ok: matches")
    report.says("dkim", "news.acme.test")
    report.says("mx", "bounces.acme.test", "ok")
    report.says("bulk", "news.acme.test", "ok: meets")
    report.says("dkim", "other.test", "warning: has no key .* dkim-key$")
    report.says("bulk", "other.test", "warning: .* needs SPF .* RSA key")
    relay.stop()
    Report(relay, "acme.test").says("dkim", "acme.test", "warning: .* while the relay runs")


def test_source_addresses(relay, dns):
    pool = [{"address": f"192.0.2.{n}", "name": f"out{n}.test"} for n in range(1, 5)]
    relay.configure({"zones": {
        "default": {"host": None, "ignoreIPv6": False,
                    "pool": [*pool, {"address": V6, "name": "six.test"}, {"address": "127.0.0.2"}]},
        "own": {"pool": [{"address": "192.0.2.9", "name": "bare"}], "ignoreIPv6": True,
                "senderDomains": ["own.test"]},
    }})
    name_address(dns, "192.0.2.1", "out1.test")
    name_address(dns, V6, "six.test")
    dns.add_ptr("192.0.2.3", "out3.test")
    dns.add("out3.test", "A", "192.0.2.99")
    name_address(dns, "192.0.2.4", "other.test")
    dns.add("out4.test", "A", "192.0.2.4")
    dns.add("own.test", "TXT", "v=spf1 ip4:192.0.2.9 -all")
    dns.add("a.test", "TXT", "v=spf1 ip4:192.0.2.0/30 ~all")
    report = Report(relay, "a.test", "own.test")
    for address, ptr, ehlo in [
        ("192.0.2.1", "ok", "ok"), (V6, "ok", "ok"),
        ("192.0.2.2", "failure: has no PTR", "failure: greets as out2.test, which does not"),
        ("192.0.2.3", "failure: .* does not lead back", "warning: .* does not lead"),
        ("192.0.2.4", "ok", "warning: greets as out4.test, but is named other.test"),
        ("192.0.2.9", "failure", "failure: .* no full host name"),
    ]:
        report.says("ptr", address, ptr)
        report.says("ehlo", address, ehlo)
    report.says("bind", "192.0.2.1", "failure: is not on this machine")
    report.says("bind", "127.0.0.2", "ok")
    report.says("ptr", "127.0.0.2", "warning: cannot tell")
    report.says("spf", "own.test", "ok: 192.0.2.9 passes")
    report.says("spf", "a.test", "ok", "ok", "ok", "failure: 192.0.2.4 gets softfail by ~all",
                f"failure: .* put ip6:{V6} ahead")


def test_the_ehlo_name_has_spf_for_bounces(relay, dns):
    relay.configure({})
    dns.add("good.test", "TXT", "v=spf1 ip4:192.0.2.1 -all")
    report = Report(relay, "--address=192.0.2.1,good.test", "--address=192.0.2.2,good.test",
                    "--address=192.0.2.3,none.test", "--address=192.0.2.4,none.test")
    report.says("spf", "EHLO good.test", "ok: 192.0.2.1 passes", "failure: 192.0.2.2 gets fail")
    report.says("spf", "EHLO none.test", 'warning: has no SPF record.* bounces.*"v=spf1 a -all"')


def test_an_ipv6_address_that_is_never_used_is_not_bound(relay):
    pool = [{"address": V6}, {"address": "127.0.0.2"}]
    relay.configure({"zones": {"default": {"host": None, "pool": pool}}})
    report = Report(relay, expect=0)
    report.says("bind", V6, "warning: is never used, as ignoreIPv6")
    report.says("ptr", V6)

    relay.configure({"domainConfig": {"six.test": {"dnsOptions": {"ignoreIPv6": False}}}})
    report = Report(relay)
    report.says("bind", V6, "failure: is not on this machine")
    report.says("ptr", V6, "failure: has no PTR")


def test_advice_to_give_an_address_ends_once_it_is_taken(relay):
    relay.configure({"zones": {"default": {"host": None, "pool": [{"address": "127.0.0.2"}]}}})
    Report(relay, expect=0).says("ptr", "127.0.0.2", "warning: .* run this with --address=IP")
    Report(relay, f"--address={V4}").says("ptr", "127.0.0.2", "ok: .* stands for it")
    assert "is private" in run_tool(GODWITCTL, "doctor", f"--config={relay.config_path}",
                                    "--address=10.0.0.1", expect=2)[1]


# A record's terms, and what is said of V4 and of V6.
PERMERROR = "failure: .* permerror, as "
SPF = [
    ("ip4:192.0.2.8/29 ip6:2001:db8::/125 -all", "ok", "failure: .* gets fail"),
    ("ip6:::/0 ip6:::ffff:192.0.2.10", "failure: .* neutral by the end", "ok"),
    ("-ip4:192.0.2.10 all", "failure: .* gets fail by -ip4", "ok"),
    ("a:near.test ?all", "failure: .* neutral", "failure: .* neutral"),
    ("a:near.test./24//64 -all", "ok", "ok"),
    ("mx:hosts.test/24 -all", "ok", "failure: .* gets fail"),
    ("mx:crowd.test -all", PERMERROR + ".* more than 10 MX", PERMERROR),
    ("include:four.test ~all", "ok: .* by include:four.test", "failure: .* softfail"),
    ("-include:four.test all", "failure: .* gets fail", "ok"),
    ("redirect=four.test", "ok: .* in four.test", "failure: .* fail by -all in four.test"),
    ("redirect=four.test ?all", "failure: .* neutral", "failure: .* neutral"),
    ("include:none.test all", PERMERROR + "none.test has no SPF", PERMERROR),
    ("redirect=none.test", PERMERROR, PERMERROR),
    ("include:loop.test", PERMERROR + ".* limit of 10", PERMERROR),
    ("a:near.test " * 9 + "include:four.test all", "ok", "ok"),
    ("a:near.test " * 10 + "include:four.test all", PERMERROR + ".* limit of 10", PERMERROR),
    ("a:n1.test mx:n2.test all", "ok", "ok"),
    ("a:n1.test mx:n2.test exists:n3.test all", PERMERROR + "more than 2", PERMERROR),
    ("exists:near.test", "ok", "ok"),
    ("ptr:relay.test -all", "ok", "failure: .* gets fail"),
    ("ip4:192.0.2.10 exists:%{i}.near.test -all", "ok", "warning: cannot tell .* macro"),
    ("include:down.test all", "failure: .* cannot look up down.test", "failure: .* cannot look"),
]


def test_spf_is_evaluated(relay, dns):
    name_address(dns, V4, "relay.test")
    dns.add("near.test", "A", "192.0.2.200")
    dns.add("near.test", "AAAA", "2001:db8::200")
    dns.add("hosts.test", "MX", "5 n1.test.", "10 near.test.")
    dns.add("crowd.test", "MX", *(f"{n} near.test." for n in range(11)))
    dns.add("four.test", "TXT", f"v=spf1 ip4:{V4} -all")
    dns.add("loop.test", "TXT", "v=spf1 include:loop.test")
    dns.fail("down.test")
    domains = [f"d{index}.test" for index in range(len(SPF))]
    for domain, (terms, *_) in zip(domains, SPF):
        dns.add(domain, "TXT", f"v=spf1 {terms}")
    report = Report(relay, f"--address={V4}", f"--address={V6},six.test", *domains)
    for domain, (_, *expected) in zip(domains, SPF):
        report.says("spf", domain, *expected)


def test_faulty_records_and_keys(relay, dns):
    weak = make_key(relay, "a.test", "weak", "--bits=1024")
    keys = {name: make_key(relay, domain, name, "--type=ed25519") for domain, name in (
        ("a.test", "swapped"), ("a.test", "absent"), ("b.test", "testing"))}
    (relay.folder / "keys/empty.test").mkdir()
    relay.configure({"plugins": {"core/dkim": {
        "enabled": "sender", "path": weak["file"], "domain": "single.test", "selector": "one"}}})
    dns.add(weak["name"], "TXT", weak["value"])
    dns.add("one._domainkey.single.test", "CNAME", weak["name"] + ".")
    dns.add(keys["swapped"]["name"], "TXT", keys["absent"]["value"])
    dns.add(keys["testing"]["name"], "TXT", keys["testing"]["value"] + "; t=y")
    dns.add("a.test", "TXT", "v=spf1 all", "v=spf1 -all")
    dns.add("b.test", "TXT", "v=spf1 all \x1b[2J\nok")
    dns.add("single.test", "TXT", "v=spf1 all")
    dns.add("_dmarc.a.test", "TXT", "v=DMARC1; p=reject; sp=quarantine")
    dns.add("_dmarc.b.test", "TXT", "v=DMARC1; p=block")
    report = Report(relay)
    named = Report(relay, "sub.a.test", "bare.test")
    assert not named.about("dkim", "b.test") and "store" not in [
        each["check"] for each in named.findings]
    report.says("dkim", weak["name"], "warning: matches the key, which is weak")
    report.says("dkim", "one._domainkey.single.test", "warning: matches")
    report.says("dkim", keys["swapped"]["name"], "failure: .* p= is not this key")
    report.says("dkim", keys["absent"]["name"], "failure: has no TXT")
    report.says("dkim", keys["testing"]["name"], "warning: has t=y")
    report.says("dkim", "b.test", "warning: has only Ed25519")
    report.says("dkim", "empty.test", "failure: its mail is deferred")
    named.says("dkim", "sub.a.test", "ok: is signed with the keys of a.test")
    named.says("dkim", "bare.test", "warning: has no key")
    report.says("spf", "a.test", "failure: has 2 SPF records")
    named.says("spf", "bare.test", "failure: has no SPF")
    report.says("spf", "single.test", "warning: .* cannot tell")
    report.says("dmarc", "a.test", "ok: has the policy reject")
    named.says("dmarc", "sub.a.test", "ok: has the policy quarantine, from _dmarc.a.test")
    report.says("dmarc", "b.test", "failure: .* not valid")
    named.says("dmarc", "bare.test", "warning: has no DMARC")
    printed = run_tool(GODWITCTL, "doctor", f"--config={relay.config_path}", expect=1)[0]
    assert "\x1b" not in printed and r'b.test: "\x1b[2J' in printed and "\nok\"" not in printed


def test_signing_that_is_off_or_has_a_faulty_key(relay, folder):
    (folder / "key").write_text("No key")
    relay.configure({"plugins": {"core/dkim": {
        "enabled": "sender", "path": str(folder / "key"), "domain": "a.test", "selector": "one"}}})
    Report(relay).says("dkim", folder / "key", "failure: cannot be used: .*; set path of core/dkim")

    make_key(relay, "a.test", "s1", "--type=ed25519")
    relay.configure({"dkim": {"enabled": False}})
    report = Report(relay, "a.test")
    assert [each["subject"] for each in report.findings if each["check"] == "dkim"] == ["a.test"]
    report.says("dkim", "a.test", "warning: is not signed here; set dkim.enabled")


@pytest.mark.root
def test_keys_that_this_user_may_not_read(relay, ca, folder):
    key, identity = make_key(relay, "a.test", "s1", "--type=ed25519"), ca.issue("relay.test")
    (folder / "key").touch(0o600)
    relay.configure({
        "api": {"key": str(folder / "key"), "cert": str(identity.cert)},
        "plugins": {"core/dkim": {"enabled": "sender", "path": key["file"], "selector": "one",
                                  "domain": "example.com"}}})
    # The build may be in a folder that only root can enter.
    program = shutil.copy(GODWITCTL, folder)
    denied = "failure: is not checked, as this user may not read .*; run this as the user that"
    (relay.folder / "keys").chmod(0o755)
    report = Report(relay, program=program, user="nobody")
    for about in ("dkim", key["file"]), ("dkim", "a.test"), ("tls", "api"):
        report.says(*about, denied)
    (relay.folder / "keys").chmod(0o700)
    Report(relay, program=program, user="nobody").says("dkim", relay.folder / "keys", denied)


@pytest.mark.needs("openssl")
def test_certificates(relay, ca, folder):
    def files(*names, **options):
        issued = ca.issue(*names, **options)
        return {"key": str(issued.key), "cert": str(issued.cert)}

    soon = {"key": str(folder / "key"), "cert": str(folder / "cert")}
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "group:P-256", "-nodes",
                    "-days", "5", "-subj", "/CN=other.test", "-keyout", soon["key"],
                    "-out", soon["cert"]], check=True, capture_output=True)
    names = {"*.a.test": files("*.a.test"), "*.b.test": files("mail.b.test"),
             "old.test": files("old.test", expired=True)}
    relay.configure({"api": soon, "smtpInterfaces": {
        "feeder": {"starttls": True, **files("relay.test"), "sniOptions": names},
        "mixed": {"enabled": True, "host": "127.0.0.1", "port": free_port(), "starttls": True,
                  **files("relay.test"), "key": soon["key"]}}})
    report = Report(relay)
    report.says("tls", "smtpInterfaces.feeder", "ok: .* valid until", "ok: .* is for relay.test")
    report.says("tls", "smtpInterfaces.mixed", "failure: .* does not match the certificate")
    report.says("tls", "api", "warning: .* expires on", "warning: .* is not for")
    sni = 'smtpInterfaces.feeder.sniOptions."{}"'.format
    report.says("tls", sni("*.a.test"), "ok", "ok")
    report.says("tls", sni("*.b.test"), "ok", "failure: .* is not for")
    report.says("tls", sni("old.test"), "failure: .* expired on", "ok")


@pytest.mark.root
@pytest.mark.needs("unshare")
def test_the_embedded_stores_file_system(relay, folder):
    (folder / "a disk").mkdir()
    (folder / "link").symlink_to("a disk")
    path = folder / "link/queue"
    relay.configure({"queue": {"path": str(path), "minFree": "8MB"}})
    mounted = ["/usr/bin/unshare", "-m", "sh", "-c",
               'mount -t tmpfs -o ro,size=4m none "$0" && exec "$@"', folder / "a disk"]
    Report(relay, prefix=mounted).says("store", path, "failure: is on tmpfs",
                                       "failure: .* read-only", "failure: has 4 MB free")
    mounted[-2] = ('mount -t tmpfs -o size=64m none "$0" && cd "$0" && mkdir low up work queue && '
                   "mount -t overlay -o lowerdir=low,upperdir=up,workdir=work,volatile none queue "
                   '&& exec "$@"')
    Report(relay, prefix=mounted).says("store", path, "warning: is on overlay",
                                       "failure: is mounted with .*volatile", "warning: .* MB free")


def test_mongodb(relay, make_mongod):
    def use(uri):
        relay.configure({"queue": {"backend": "mongodb"}, "dbs": {"mongo": uri, "sender": "mail"}})

    alone = make_mongod()
    use(alone.uri())
    Report(relay, expect=0).says("store", "MongoDB", "ok: is a standalone", "ok: has a journal")
    assert "mail" not in alone.client.list_database_names()
    alone.kill()
    Report(relay).says("store", "MongoDB", "failure: cannot be used")

    member = make_mongod(replica_set=True)
    use(member.uri())
    Report(relay, expect=0).says("store", "MongoDB", "ok: is the replica set test", "ok", "ok")
    admin = member.client.admin
    config = admin.command("replSetGetConfig")["config"]
    config["writeConcernMajorityJournalDefault"] = False
    config["members"].append({"_id": 1, "host": f"127.0.0.1:{free_port()}", "arbiterOnly": True})
    admin.command("setDefaultRWConcern", defaultWriteConcern={"w": 1})
    admin.command("replSetReconfig", config, force=True)
    wait_for(lambda: admin.command("isMaster").get("arbiters"), "the arbiter to be listed")
    use(f"mongodb://{member.address}/?directConnection=true")
    Report(relay).says("store", "MongoDB", "ok", "warning: has an arbiter",
                       "failure: .* writeConcernMajorityJournalDefault", "ok")
