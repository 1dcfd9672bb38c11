"""One test for each page of docs/start/ and docs/guides/, named after it.

A test sets the scene that its page describes, has the reader take the page's steps, and checks what
the page promises. manual_support.py says how blocks are run.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import smtplib
import ssl
from pathlib import Path

import pytest

from api_support import TOP
from harness import (CLOSE, DnsServer, Mongod, RedisServer, Relay, Sink, find_mongod, make_folder,
                     merge, wait_for)
from harness.faults import Faults
from harness.foreign import insert_message, insert_row
from harness.mongod import HOW_TO_GET
from harness.oauth import TokenEndpoint
from lua_support import refusal
from manual_support import ADDRESSES, INTERNET, NOT_RUN, Reader, join_networks, pages, steps_of
from network_support import network_namespace
from postfix_support import StockPostfix, table_rows

FIRST, SECOND = ADDRESSES
REPLICA_SET = "mongodb://db1,db2,db3/zone-mta?replicaSet=rs0"
SMARTHOSTS = ("smtp.example.org", "spare.example.org", "smtp.shop.example", "smtp.office365.com",
              "smtp.gmail.com")

pytestmark = [pytest.mark.root, pytest.mark.needs("swaks", "curl", "nsenter")]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as resources:
        yield resources


@pytest.fixture
def newcomer(stack, ca):
    """Has just installed godwit. Beyond the machine are DNS, example.net and a smarthost."""
    def keep(thing):
        return stack.enter_context(contextlib.closing(thing))

    stack.enter_context(network_namespace())
    dns = keep(DnsServer(host="0.0.0.0"))
    provider = keep(Sink("0.0.0.0", 25, certificate=ca.issue("mx.example.net")))
    smarthost = keep(Sink("0.0.0.0", 587, certificate=ca.issue(*SMARTHOSTS)))
    for name in "mx.example.net", *SMARTHOSTS:
        dns.add(name, "A", INTERNET)
    dns.add("example.net", "MX", "10 mx.example.net.")
    internet = stack.enter_context(open("/proc/thread-self/ns/net", "rb"))
    stack.enter_context(network_namespace())
    join_networks(internet)

    root = make_folder(Path("/var/tmp"))  # On a disk, or doctor would object.
    stack.callback(shutil.rmtree, root)
    servers = stack.enter_context(contextlib.ExitStack())
    reader = Reader(keep(Relay(sink=provider, dns=dns)), dns, ca, root)
    reader.provider, reader.smarthost, reader.servers = provider, smarthost, servers
    return reader


@pytest.fixture
def reader(newcomer, request):
    """Has the relay of "Your first message", and this test's page open."""
    newcomer.open("start/first-message.md")
    newcomer.publish(newcomer.through("dkim-key"))
    newcomer.through("PTR")
    newcomer.relay.start()
    page, = (page for page in pages() if name_of_test(page) == request.node.originalname)
    failures = request.session.testsfailed
    yield newcomer.open(page)
    assert request.session.testsfailed > failures or not newcomer.steps, "steps are left"


def name_of_test(page):
    return "test_" + page.stem.replace("-", "_")


def start_mongod(reader):
    if not find_mongod():
        pytest.skip(HOW_TO_GET)
    mongod = reader.servers.enter_context(contextlib.closing(Mongod()))
    reader.real[REPLICA_SET] = mongod.uri("zone-mta")
    return mongod


def start_redis(reader):
    redis = reader.servers.enter_context(contextlib.closing(RedisServer()))
    reader.real["redis.example.com"] = f"127.0.0.1:{redis.port}"
    return redis


def letter(subject, sender="ann@example.com"):
    return f"From: {sender}\nSubject: {subject}\n\nHello.\n"


def test_no_page_is_left_out_and_no_excuse_is_stale():
    steps = {page: steps_of(page) for page in pages()}
    assert not [page.name for page in steps if steps[page] and name_of_test(page) not in globals()]
    for start in NOT_RUN:
        assert any(step.text.startswith(start) for each in steps.values() for step in each), start


def test_the_settings_in_the_reference(newcomer):
    """Each page's are added to those of the first message, with the files that the page shows."""
    newcomer.open("start/first-message.md").through("dkim-key")
    plain, checked = newcomer.relay.settings, 0
    for page in sorted(TOP.glob("docs/reference/*.md")):
        newcomer.steps = [step for step in steps_of(page)
                          if step.kind == "toml" or " " in step.kind]
        checked += len(newcomer.steps)
        newcomer.finish()
        newcomer.replace_settings(plain)
    assert checked > 10


def test_first_message(newcomer):
    relay, provider = newcomer.relay.start(), newcomer.provider
    newcomer.open("start/first-message.md")
    newcomer.publish(newcomer.through("dkim-key"))
    newcomer.through("godwitctl doctor")
    newcomer.through("godwitctl why")
    message = provider.wait_for_message("you@example.net")
    assert newcomer.signer_of(message) == ("example.com", "s1")
    assert (message.session.peer, message.session.helo) == (FIRST, "relay.example.com")
    assert message.sender == message.parsed["From"] == "hello@example.com"

    newcomer.finish()
    assert provider.wait_for_messages(2)[1].parsed["Subject"] == "Hi"
    newcomer.reload()
    with smtplib.SMTP(FIRST, relay.port, "client.test") as other_machine:
        other_machine.sendmail("ann@example.com", "bob@example.net", "Subject: Near\r\n\r\n")
    provider.wait_for_message("bob@example.net")
    assert relay.api.get("/console/").status == 200


def test_concepts(reader):
    reader.finish()
    reader.reload()
    for sender, source in ("a@news.example.com", SECOND), ("a@example.com", FIRST):
        reader.relay.send(sender=sender, to=f"{source}@example.net")
        assert reader.provider.wait_for_message(f"{source}@example.net").session.peer == source


def test_install(reader):
    reader.finish()
    assert reader.provider.wait_for_message("you@example.net").sender == "root@example.com"


def test_smarthost(reader, ca):
    relay, smarthost, plain = reader.relay, reader.smarthost, reader.relay.settings
    smarthost.extensions.append("AUTH PLAIN LOGIN XOAUTH2")
    reader.through("change me")
    reader.reload()
    reader.through("godwitctl show")
    assert smarthost.accepted[0].session.auth[1:] == ("mailer@example.com", "change me")
    smarthost.on("RCPT", "550 5.1.1 Who?", match="gone@")
    relay.send(sender="ann@example.com", to="gone@example.net")
    assert smarthost.wait_for_message("ann@example.com").sender == ""

    tokens = reader.servers.enter_context(contextlib.closing(TokenEndpoint(ca.issue("127.0.0.1"))))
    tokens.refresh_token = "REFRESH-TOKEN"
    for service in "login.microsoftonline.com", "oauth2.googleapis.com":
        reader.real[service] = f"127.0.0.1:{tokens.port}"
    for host, grant in ("smtp.office365.com", "client_credentials"), ("gmail", "refresh_token"):
        reader.replace_settings(plain)
        reader.through(host)
        reader.reload()
        relay.send(to=f"{grant}@example.net")
        assert smarthost.wait_for_message(f"{grant}@example.net").session.auth == (
            "XOAUTH2", "mailer@example.com", tokens.issued[-1])
        assert tokens.requests[-1]["grant_type"] == grant

    reader.replace_settings(plain)
    reader.through("spare.example.org")
    reader.dns.remove("smtp.example.org")
    smarthost.tls.verify_mode = ssl.CERT_REQUIRED
    smarthost.tls.load_verify_locations(ca.cert)
    reader.reload()
    relay.wait_for_event("ACCEPTED", id=relay.send(), mx="spare.example.org")

    smarthost.tls.verify_mode = ssl.CERT_NONE
    reader.replace_settings(plain)
    reader.finish()
    reader.reload()
    for sender in "sales@example.com", "any@shop.example", "ann@example.com":
        relay.send(sender=sender, to=f"{sender.split('@')[0]}@example.net")
    for name in "sales", "any":
        assert smarthost.wait_for_message(f"{name}@example.net").session.auth[1] == "sales"
    assert reader.provider.wait_for_message().recipients == ["ann@example.net"]


def test_customers(reader):
    reader.through("[smtpInterfaces.submission]")
    reader.reload()
    reader.publish(reader.through("add-domain"))
    reader.through("swaks")
    assert reader.signer_of(reader.provider.wait_for_message())[0] == "acme.example"

    reader.relay.env["TOKEN"] = reader.through("add-token").strip()
    assert json.loads(reader.through("curl"))["secret"]
    assert "IN TXT" in reader.through("rotate-key")
    shown = reader.through("tenant show")
    for kind in "Domain", "Login", "Token", "Account", "Webhook":
        assert re.search(f"^{kind} ", shown, re.M)
    reader.through("tenant set")
    tenant = reader.relay.api.get("/tenants/acme").ok()
    assert (tenant["quota"], tenant["maxSize"]) == ({"hour": 500, "day": None}, 10 << 20)
    reader.finish()
    assert len(reader.provider.accepted) == 1 and not reader.run("godwitctl tenant list --json")


def test_campaign(reader, ca):
    relay, provider = reader.relay, reader.provider
    reader.through("godwitctl doctor")
    reader.through("send-batch")
    ann, bob = (provider.wait_for_message(f"{name}@example.net") for name in ("ann", "bob"))
    assert ann.parsed.get_body("html").get_content() == (
        '<p>Hello Ann &amp; Jüri, <a href="https://shop.example/?for='
        'Ann%20%26%20J%C3%BCri">see the range</a>.</p>')
    assert bob.parsed.get_body("plain").get_content() == "Hello Bob, you have 0 points."
    assert bob.parsed["List-ID"] == "<news.example.com>"
    assert ann.sender != bob.sender and ann.sender.endswith("@bounces.example.com")
    assert reader.signer_of(ann) == ("example.com", "s1")
    relay.wait_for_events("ACCEPTED", 2)
    reader.through("godwitctl hold")

    link = re.search("<(https://bounces.example.com/.*?)>", ann.parsed["List-Unsubscribe"])[1]
    reader.run(f"curl -sf --cacert {ca.cert} --resolve bounces.example.com:443:{FIRST} "
               f"-d List-Unsubscribe=One-Click '{link}'")
    reader.through("suppress list")
    with smtplib.SMTP(FIRST, 25, "mx.example.net") as remote:
        remote.ehlo()
        for to, code in (bob.sender, 250), ("fbl@bounces.example.com", 250), ("a@example.net", 550):
            remote.mail("")
            assert remote.rcpt(to)[0] == code
            remote.rset()


def test_warm_up(reader, far_from_midnight):
    relay, provider = reader.relay, reader.provider
    reader.through("warmupStart")
    reader.dns.remove("example.com")
    reader.dns.add("example.com", "TXT", f"v=spf1 ip4:{FIRST} ip4:{SECOND} ~all")
    reader.run("godwitctl doctor")
    reader.reload()
    for number in range(200):
        relay.send(to=f"r{number}@example.net")
    assert sum(each.session.peer == SECOND for each in provider.wait_for_messages(200)) == 50

    reader.replace_settings(
        merge(relay.settings, {"pools": {"default": relay.settings["pools"]["default"][1:]}}))
    reader.reload()
    reader.real["1a2ab0d4b84000cc18"] = relay.send(to="bob@example.net")
    reader.through("godwitctl why")
    reader.finish()
    assert len(provider.messages) == 200


@pytest.mark.needs("redis-server")
def test_several_nodes(reader, stack):
    one, provider = reader.relay, reader.provider
    start_mongod(reader)
    start_redis(reader)
    reader.replace_settings(merge(one.settings, {"queue": {"path": None}}))
    reader.through("instanceId")
    two = stack.enter_context(contextlib.closing(Relay(sink=provider, dns=reader.dns)))
    two.settings = merge(one.settings, {
        "queue": {"instanceId": "out2"}, "api": {"port": two.api_port},
        "smtpInterfaces": {"feeder": {"port": two.port}}})
    for node in one, two:
        node.binary = Path(os.environ["GODWIT_FAULTS"]).absolute()
        Faults(node, speed=4)
    two.configure(None)
    two.start()
    reader.through("godwitctl nodes")
    assert one.api.get("/ready").status == 200

    hold = provider.hold("RCPT", times=1)
    queue_id = two.send(to="bob@example.net")
    hold.wait_until_reached()
    two.kill()
    one.wait_for_event("ACCEPTED", id=queue_id)
    reader.through("godwitctl nodes")
    reader.finish()
    assert "out2" not in reader.run("godwitctl nodes")


@pytest.mark.needs("redis-server")
def test_migrating(reader, stack):
    relay, provider = reader.relay, reader.provider
    relay.stop()
    mongod, redis = start_mongod(reader), start_redis(reader)
    db = mongod.client["zone-mta"]
    for number, instance in enumerate(("zonemta1", "zonemta2")):
        insert_message(db, f"left{number}", b"Hello.\r\n")
        insert_row(db, f"left{number}", assigned=instance, domain="example.net",
                   recipient=f"{instance}@example.net")
    reader.replace_settings(merge(relay.settings, redis.settings, {
        "dbs": {"mongo": mongod.uri("zone-mta")}, "queue": {"path": None, "instanceId": "zonemta1"},
        "pluginsPath": str(reader.home), "log": {"file": str(relay.log.path)}}))
    (reader.home / "config").mkdir()
    shutil.copy(relay.config_path, reader.home / "config/zonemta.toml")

    reader.through("--daemon")
    pidfile = reader.home / "rehearsal.pid"
    stack.callback(lambda: pidfile.exists() and os.kill(int(pidfile.read_text()), signal.SIGKILL))
    reader.through("swaks")
    provider.wait_for_message("you@example.net")
    reader.through("kill")
    wait_for(lambda: not pidfile.exists(), "the rehearsal to end")
    assert len(provider.messages) == 1

    reader.through("systemctl start")
    provider.wait_for_message("zonemta1@example.net")
    assert db["zone-queue"].count_documents({"assigned": "zonemta2"}) == 1
    reader.through("godwitctl adopt")
    provider.wait_for_message("zonemta2@example.net")

    without_wildduck = relay.settings
    reader.through("zonemta-wildduck")
    reader.reload()
    assert refusal(relay).startswith("530 ")  # It wants a login; t/interop has a real WildDuck.
    reader.replace_settings(without_wildduck)

    reader.finish()  # t/interop runs the JavaScript.
    reader.add_settings({"plugins": {"pause": {"enabled": "receiver", "campaign": "spring"}}})
    reader.reload()
    redis.client.sadd("paused", "paused@origin.test")
    assert refusal(relay, sender="paused@origin.test") == "550 5.7.1 This sender is paused"
    relay.send(to="ann@example.net")
    assert provider.wait_for_message("ann@example.net").parsed["X-Campaign"] == "spring"


@pytest.mark.needs("postfix")
def test_postfix(reader, stack):
    relay, provider, old = reader.relay, reader.provider, reader.root / "postfix"
    old.mkdir()
    (old / "main.cf").write_text(
        f"myhostname = relay.example.com\nrelayhost = [{INTERNET}]:587\n"
        f"smtp_bind_address = {FIRST}\nsmtp_tls_security_level = encrypt\n"
        "header_checks = regexp:{ {/^Subject: held/ HOLD} }\n")
    postfix = stack.enter_context(contextlib.closing(StockPostfix(old, "127.0.0.1")))
    relay.env |= postfix.env
    reader.smarthost.on("RCPT", "451 4.3.0 Later")
    for name in "deferred", "held":
        relay.send(letter(name), to=f"{name}@example.net", port=25)
    wait_for(lambda: sorted(each["queue_name"] for each in postfix.queue()) == ["deferred", "hold"],
             "Postfix to keep both")

    reader.through("godwitctl reload")
    relay.wait_for_event("ACCEPTED", id=relay.send(to="new@example.net", port=25))
    postfix.run("sendmail", "cron@example.net", text=letter("cron"))
    postfix.run("sendmail", "loop@example.net", text="Received: by a.test\n" * 40 + letter("loop"))
    reader.through("postqueue -f")
    for name in "deferred", "cron":
        assert provider.wait_for_message(f"{name}@example.net").parsed["Subject"] == name
    assert len(provider.messages) == 3
    wait_for(lambda: any(each["queue_name"] == "deferred" and "554 5.4.6" in str(each)
                         for each in postfix.queue()), "refused mail to stay")
    postfix.run("postsuper", "-d", "ALL", "deferred")
    reader.up_to("postqueue -p")
    provider.wait_for_message("held@example.net")
    wait_for(lambda: not postfix.queue(), "the old queue to empty")
    reader.finish()
    assert len(provider.messages) == 4 and not reader.smarthost.messages

    provider.on("RCPT", "451 4.3.0 Later")
    (reader.home / "sendmail.toml").touch()
    for _, commands in table_rows("Commands"):
        for command in commands:
            queue_id = relay.send(to="bob@example.net")
            relay.wait_for_event("DEFERRED", id=queue_id)
            if "release" in command:
                reader.run(f"godwitctl hold {queue_id}")
            assert reader.run(command.replace("ID", queue_id).replace("/etc/godwit", "."))


def test_mail_is_stuck(reader):
    relay, provider = reader.relay, reader.provider
    provider.on("RCPT", "451 4.3.0 Later", match="bob@")
    queue_id = relay.send(letter("Your order"), sender="ann@example.com", to="bob@example.net")
    relay.send(letter("Your order"), to="amy@example.net")
    reader.through("godwitctl history")

    hold = provider.hold("DOT")
    provider.on("CONNECT", lambda session, line: (
        None if provider.open_sessions.index(session) < 4 else ["421 Too many connections", CLOSE]))
    for number in range(40):
        relay.send(to=f"r{number}@example.net")
    reader.through("godwitctl status")
    hold.release()
    relay.wait_for_events("ACCEPTED", 41)
    reader.through("[providers.google]")
    reader.reload()
    provider.behave()
    reader.through("godwitctl retry")
    relay.wait_for_event("ACCEPTED", id=queue_id)
    reader.through("/ready")


def test_blocklisted(reader):
    relay, provider = reader.relay, reader.provider
    provider.on("RCPT", lambda session, line: (
        f"554 5.7.1 {FIRST} is listed at bl.example.org" if session.peer == FIRST else None))
    relay.wait_for_event("DEFERRED", id=relay.send(to="bob@example.net"))
    reader.through("/blacklist")
    reader.through("godwitctl pause")
    later = relay.send(to="amy@example.net")
    wait_for(lambda: "is paused" in reader.run(f"godwitctl why {later}"), "the pause to hold it")
    reader.add_settings({"pools": {"default": [{"address": SECOND}]}})
    reader.through("disabledAddresses")
    relay.restart()  # It forgets the refusal, so that only the setting keeps the address off.
    reader.finish()
    assert {each.session.peer for each in provider.wait_for_messages(2)} == {SECOND}


def test_spam(reader):
    relay, provider = reader.relay, reader.provider
    reader.add_settings({"smtpInterfaces": {"feeder": {"authentication": True}}})
    reader.reload()
    reader.run("godwitctl tenant add acme && godwitctl tenant add-domain acme acme.example "
               "--verified --type=ed25519")
    stolen = reader.run("godwitctl tenant add-login acme shop@acme.example").split()[-1]
    provider.on("RCPT", "451 4.3.0 Later", match="amy@|bob@")
    provider.on("RCPT", "550 5.1.1 Who?", match="gone")
    with smtplib.SMTP("127.0.0.1", relay.port, "client.test") as client:
        client.login("shop@acme.example", stolen)

        def send(subject, *names):
            client.sendmail("shop@acme.example", [f"{name}@example.net" for name in names],
                            letter(subject, "shop@acme.example"))

        send("Cheap pills", "amy", "ann", "eve", *(f"gone{number}" for number in range(6)))
        send("Invoice", "bob")
        relay.wait_for_events("DEFERRED", 2)
        reader.through("godwitctl top")
        reader.through("godwitctl list")
        reader.through("godwitctl cat")
        details = reader.run(f"godwitctl show {reader.real['1a2ab0d4b84000cc18']}")
        assert "shop@acme.example" in details and "127.0.0.1" in details
        reader.through("--dry-run")
        reader.finish()
        with pytest.raises(smtplib.SMTPException):
            send("More pills", "amy")
    provider.behave()
    reader.run("godwitctl retry --tenant acme")
    assert provider.wait_for_message("bob@example.net").parsed["Subject"] == "Invoice"
    assert not reader.run("godwitctl list --json --subject pills --sender shop@acme.example")


def test_backup_and_upgrade(reader):
    relay, provider = reader.relay, reader.provider
    provider.on("RCPT", "451 4.3.0 Later")
    queue_id = relay.send(to="bob@example.net")
    relay.wait_for_event("DEFERRED", id=queue_id)
    reader.run("godwitctl tenant add acme")
    reader.through("godwitctl backup")
    reader.run(f"godwitctl tenant remove acme && godwitctl delete {queue_id}")

    reader.through("systemctl start")
    started = len(relay.lines("^ready"))
    reader.through("USR2")
    relay.wait_for(lambda: len(relay.lines("^ready")) > started, "the upgrade")
    reader.through("godwitctl fsck")

    mongod = start_mongod(reader)
    reader.through("godwitctl move")
    reader.finish()
    assert mongod.client["zone-mta"]["zone-queue"].find_one()["id"] == queue_id
    provider.behave()
    reader.run(f"godwitctl tenant show acme && godwitctl retry {queue_id}")
    relay.wait_for_event("ACCEPTED", id=queue_id)
