"""The same mail goes to Postfix and then to godwit, under each set-up in examples/postfix/.

Both run on a machine that has the examples' addresses, in a network namespace. A story is told to
each, and notes facts: what the client is told, and what each next hop gets. The two must agree on
every fact, except as DIFFERENCES says.
"""

import base64
import contextlib
import re
import subprocess
from fnmatch import fnmatchcase

import dkim
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import (DEADLINE, DnsServer, EmbeddedStore, Mongod, MongoStore, Relay, Sink, merge,
                     wait_for)
from harness.client import Client
from harness.milter import OpenDkim
from harness.scanners import Daemon
from harness.settings import to_toml
from manual_support import ADDRESSES, INTERNET, join_networks
from network_support import network_namespace
from postfix_support import EXAMPLES, PASSWORD, Example, StockPostfix

pytestmark = [pytest.mark.root, pytest.mark.needs("postfix", "dovecot", "opendkim", "nsenter")]

FIRST, SECOND = ADDRESSES
STRANGER = "203.0.113.7"
SERVERS = {"mx.example.net": ("198.51.100.1", 25), "hub.example.com": ("198.51.100.2", 25),
           "smtp.example.org": ("198.51.100.3", 587), "spare.example.org": ("198.51.100.4", 587),
           "smtp.shop.example": ("198.51.100.5", 587)}
DOMAINS = "example.net", "example.com", "news.example.com"

# For each example: a pattern of facts, Postfix's value, godwit's, and why they may differ.
# None is an absent fact, and ... is any value. An entry that no longer applies fails too.
DIFFERENCES = {
    "null-client": [
        ("bare recipient: told", "DATA 250 2.0.0", "RCPT 501 5.1.3",
         "RFC 5321 wants a domain, and godwit does not guess one. Its sendmail adds one."),
        ("bare recipient: copies", "ops@example.com", "", "It was refused."),
        ("bare recipient: ops@*", ..., None, "It was refused."),
        ("bare header: * From", "ann@example.com", "<ann@example.com>", "Both mean the same."),
        ("bare header: * order", "Subject From", "From Subject", "Fields have no set order."),
        ("hidden fields: * Return-Path", None, "<old@example.com>",
         "RFC 5321, section 4.4, leaves the field to the last hop. A rule can remove it."),
    ],
    "smarthost": [
        ("stranger: told", "RCPT 454 4.7.1", "CONNECT 554 5.7.1",
         "godwit has no local domains, so there is no recipient that a stranger could name."),
        ("bad address: told", "RCPT 501 5.1.3", "RCPT 553 5.1.3", "RFC 5321 allows both codes."),
        ("loop: told", "DATA 554 5.4.0", "DATA 554 5.4.6", "RFC 3463 has 5.4.6 for a loop."),
    ],
    "submission": [
        ("login without TLS: told", "AUTH 530 5.7.0", "AUTH 538 5.7.11",
         "RFC 3207 has the one reply, and RFC 4954 the other."),
        ("no login: told", "RCPT 554 5.7.1", "MAIL 530 5.7.0", "That is RFC 4954's reply."),
        ("milter down: told", "STARTTLS 454 4.3.0", "MAIL 451 4.3.0",
         "godwit connects to a milter for each message, not for each session."),
    ],
    "relay-by-sender": [
        ("*: * sender", "Sales@EXAMPLE.com", "Sales@example.com", "A domain's case means nothing."),
    ],
    "several-addresses": [
        ("*: * sender", "List@NEWS.example.com", "List@news.example.com",
         "A domain's case means nothing."),
    ],
}

BODY = ".A dot first.\r\n\r\nGrüße, and a space last. \r\nFrom here on.\r\n"
DATE = "Fri, 01 Jan 2021 10:00:00 +0000"


def letter(sender, to, more=""):
    return (f"From: Ann <{sender or 'daemon@example.com'}>\r\nTo: {to}\r\n"
            f"Subject: Folded\r\n\tin two\r\nDate: {DATE}\r\nMessage-ID: <given@client.test>\r\n"
            f"MIME-Version: 1.0\r\nContent-Type: text/plain; charset=utf-8\r\n"
            f"Content-Transfer-Encoding: 8bit\r\n{more}\r\n{BODY}")


def login(password):
    return "AUTH PLAIN " + base64.b64encode(f"\0ann\0{password}".encode()).decode()


class Dovecot(Daemon):
    """Checks Postfix's logins against the file that godwit reads itself."""

    def __init__(self, passwords, socket):
        super().__init__()
        self.socket = socket
        self.start(["dovecot", "-F", "-c", str(self.write("dovecot.conf", f"""
            base_dir = {self.folder}/run
            state_dir = {self.folder}/state
            log_path = /dev/stderr
            protocols = none
            ssl = no
            auth_mechanisms = plain login
            auth_failure_delay = 0
            passdb {{
              driver = passwd-file
              args = {passwords}
            }}
            service auth {{
              unix_listener {socket} {{
                user = postfix
              }}
              inet_listener {{
                address = 127.0.0.1
                port = {self.port}
              }}
            }}
        """))])

    def answers(self):
        return self.socket.exists()


class Trial:
    """One relay's run through a story. `facts` maps "case: what" to text."""

    def __init__(self, servers, public_key, milter):
        self.servers, self.public_key, self.milter = servers, public_key, milter
        self.facts = {}
        self.sendmail = self.is_empty = self.has_deferred = None  # These depend on the relay.

    def send(self, case, sender, to, message=None, *, arrivals=None, port=25, source=None,
             before=(), options=""):
        """Stops at the first refusal. `arrivals` is how many copies to wait for, if not one."""
        message = message or letter(sender, to)
        with Client(port, FIRST if source else "127.0.0.1", source=source) as client:
            said, reply = "CONNECT", client.greeting
            for line in ("EHLO client.test", *before, f"MAIL FROM:<{sender}>{options}",
                         f"RCPT TO:<{to}>", "DATA"):
                if reply.code >= 400:
                    break
                said = line.split()[0]
                reply = client.data(message.encode()) if line == "DATA" else client.command(line)
                if line == "STARTTLS" and reply.code == 220:
                    client.handshake()
                    reply = client.ehlo()
        status = re.match(r"\d\.\d+\.\d+", reply.text)
        self.facts[f"{case}: told"] = f"{said} {reply.code} {status and status[0]}"
        self.collect(case, int(reply.code == 250) if arrivals is None else arrivals)

    def collect(self, case, count):
        def copies():
            return [(name, message, to) for name, server in self.servers.items()
                    for message in server.accepted for to in message.recipients]

        wait_for(lambda: len(copies()) >= count, f"{count} copies of {case}")
        wait_for(self.is_empty, f"an empty queue after {case}")
        self.facts[f"{case}: copies"] = " ".join(sorted(to for _, _, to in copies()))
        for name, message, to in copies():
            for what, value in self._describe(name, message).items():
                self.facts[f"{case}: {to} {what}"] = value
        for server in self.servers.values():
            server.messages.clear()

    def send_in_vain(self, case, sender, to):
        """For mail that must wait. It stays in the queue, so this ends a story."""
        with Client(25) as client:
            client.ehlo()
            client.envelope(sender, to)
            client.data(letter(sender, to).encode(), 250)
        wait_for(self.has_deferred, f"{case} to be deferred")
        self.facts[f"{case}: copies"] = str(sum(len(s.messages) for s in self.servers.values()))

    def _describe(self, server, message):
        session, parsed = message.session, message.parsed
        facts = {"server": server, "source": session.peer, "helo": session.helo,
                 "tls": str(bool(session.tls)), "login": " ".join((session.auth or ())[1:]),
                 "sender": message.sender}
        if parsed.get_content_type() == "multipart/report":  # Each has its own words.
            report = parsed.get_payload(1).get_payload(1)
            return facts | {name: str(report[name]).replace("; ", ";")
                            for name in ("Final-Recipient", "Action", "Status", "Diagnostic-Code")}
        fields = re.findall(r"(?m)^([^\s:]+):(.*\n(?:[ \t].*\n)*)", message.header.decode())
        for name, value in fields:
            name, value = name.title(), value.removeprefix(" ").removesuffix("\r\n")
            if name == "Dkim-Signature":
                tags = dict(re.findall(r"\b([ds])=([^;]*)", value))
                holds = dkim.verify(message.data, dnsfunc=lambda *_, **__: self.public_key)
                value = f"{tags['d']} {tags['s']} {'holds' if holds else 'broken'}"
            elif name in ("Received", "Date", "Message-Id") and not re.search(
                    f"given@|{re.escape(DATE)}", value):
                value = "added"
            facts[name] = f"{facts[name]}, {value}" if name in facts else value
        facts["order"] = " ".join(name for name, _ in fields if name in (
            "From", "To", "Subject", "MIME-Version", "Content-Type"))
        return facts | {"body": message.body.decode()}


# The stories. Each ends with what its example promises, lest the two agree on doing nothing.

def null_client(trial):
    trial.send("plain", "ann@example.com", "bob@example.net")
    trial.send("masquerade", "app@web1.example.com", "bob@example.net")
    trial.send("alias", "ann@example.com", "root@example.com")
    trial.send("bare sender", "app", "bob@example.net",
               letter("app@example.com", "bob@example.net"))
    trial.send("bare recipient", "ann@example.com", "root",
               letter("ann@example.com", "root@example.com"))
    trial.send("bare header", "ann@example.com", "bob@example.net", "Subject: Bare\r\n\r\nHi.\r\n")
    trial.send("hidden fields", "ann@example.com", "bob@example.net", letter(
        "ann@example.com", "bob@example.net",
        "Bcc: eve@example.net\r\nReturn-Path: <old@example.com>\r\n"))
    trial.send("bounce", "ann@example.com", "gone@example.net")
    trial.sendmail(["-i", "-FCronDaemon", "-B8BITMIME", "-oem", "root"],
                   "From: root (Cron Daemon)\nTo: root\nSubject: Cron\n\n.\nDone.\n")
    trial.collect("cron", 1)
    trial.sendmail(["-t", "-i", "-f", "shop@example.com"],
                   "From: shop@example.com\nTo: bob@example.net\nBcc: eve@example.net\n\nHi.\n")
    trial.collect("php", 2)
    with pytest.raises(ConnectionRefusedError):
        Client(25, FIRST)
    return {"masquerade: bob@example.net sender": "app@example.com",
            "cron: ops@example.com server": "hub.example.com",
            "bounce: ann@example.com server": "hub.example.com"}


def smarthost(trial):
    ann, bob = "ann@example.com", "bob@example.net"
    trial.send("office", ann, bob, letter(ann, bob, "X-Internal-Id: 7\r\nX-Kept: 8\r\n"),
               source=SECOND)
    trial.send("stranger", ann, bob, source=STRANGER)
    trial.send("announced too large", ann, bob, options=" SIZE=10485761")
    trial.send("too large", ann, bob, letter(ann, bob) + ("x" * 998 + "\r\n") * 10500)
    trial.send("bad address", ann, "bob@example..net")
    trial.send("loop", ann, bob, f"Received: by a.test; {DATE}\r\n" * 60 + letter(ann, bob))
    trial.send("bounce", ann, "gone@example.net")
    trial.servers["smtp.example.org"].close()
    trial.send("spare", ann, bob)
    trial.servers["spare.example.org"].password = "changed"
    for session in trial.servers["spare.example.org"].open_sessions:
        session.close()
    trial.send_in_vain("wrong password", ann, bob)
    return {f"office: {bob} login": "mailer@example.com change-me",
            f"office: {bob} X-Internal-Id": None, "stranger: copies": "",
            f"spare: {bob} server": "spare.example.org", "wrong password: copies": "0"}


def submission(trial):
    ann, bob = "ann@origin.test", "bob@example.net"  # OpenDKIM signs for that domain.
    remote = {"port": 587, "source": STRANGER}
    user = {"before": ["STARTTLS", login(PASSWORD)], **remote}
    trial.send("signed", ann, bob, arrivals=2, **user)
    trial.send("completed", ann, bob, f"From: {ann}\r\nSubject: Bare\r\n\r\nHi.\r\n", arrivals=2,
               **user)
    trial.send("other domain", "ann@example.com", bob, arrivals=2, **user)
    trial.send("no TLS", ann, bob, **remote)
    trial.send("login without TLS", ann, bob, before=[login(PASSWORD)], **remote)
    trial.send("no login", ann, bob, before=["STARTTLS"], **remote)
    trial.send("wrong password", ann, bob, before=["STARTTLS", login("guess")], **remote)
    trial.milter.close()
    trial.send("milter down", ann, bob, **user)
    return {f"signed: {bob} Dkim-Signature": "origin.test o holds",
            f"completed: {bob} Dkim-Signature": "origin.test o holds",
            "signed: copies": f"archive@example.com {bob}", "milter down: copies": ""}


def relay_by_sender(trial):
    for sender in ("ann@example.com", "sales@example.com", "Sales@EXAMPLE.com", "any@shop.example",
                   "sales+spring@example.com", "any@sub.shop.example", "", "amy@example.com"):
        trial.send(f"<{sender}>", sender, "bob@example.net")
    trial.send("bounce", "any@shop.example", "gone@example.net")
    return {"<sales+spring@example.com>: bob@example.net login": "sales change-me-1",
            "<any@shop.example>: bob@example.net server": "smtp.shop.example",
            "<amy@example.com>: bob@example.net login": "mailer change-me-3"}


def several_addresses(trial):
    ann, news, bob = "ann@example.com", "list@news.example.com", "bob@example.net"
    for sender in ann, news, "List@NEWS.example.com", "a@sub.news.example.com", "":
        trial.send(f"<{sender}>", sender, bob)
    trial.send("news in the header", ann, bob, letter(news, bob))
    trial.send("news in the envelope", news, bob, letter(ann, bob))
    trial.send("bounce", news, "gone@example.net")
    return {f"<{ann}>: {bob} source": FIRST, f"<{news}>: {bob} source": SECOND,
            f"<{news}>: {bob} helo": "news.example.com"}


@contextlib.contextmanager
def new_trial(name, root, ca, key):
    """Yields it, its example, and a function that closes its argument in the end."""
    with contextlib.ExitStack() as stack:
        def keep(thing):
            return stack.enter_context(contextlib.closing(thing))

        stack.enter_context(network_namespace())
        dns, servers = keep(DnsServer(53, "0.0.0.0")), {}
        for host, (address, port) in SERVERS.items():
            subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
            dns.add(host, "A", address)
            servers[host] = server = keep(Sink(address, port, certificate=ca.issue(host)))
            server.on("RCPT", "550 5.1.1 Who?", match="gone@")
            server.extensions += ["DSN", "AUTH PLAIN LOGIN"] if port == 587 else ["DSN"]
        for domain in DOMAINS:
            dns.add(domain, "MX", "10 mx.example.net.")
        internet = stack.enter_context(open("/proc/thread-self/ns/net", "rb"))
        stack.enter_context(network_namespace())
        join_networks(internet)
        subprocess.run(["ip", "address", "add", STRANGER, "dev", "lo"], check=True)

        milter = keep(OpenDkim(key[0])) if name == "submission" else None
        example = Example(name, root, ca, [(":8891", f":{milter.port}")] if milter else [])
        yield Trial(servers, key[1], milter), example, dns, keep


def start_postfix(trial, example, keep):
    postfix = keep(StockPostfix(example.etc / "postfix", INTERNET))
    if trial.milter:
        keep(Dovecot(example.passwords, postfix.folder / "spool/private/auth"))
    trial.sendmail = lambda arguments, text: postfix.run("sendmail", *arguments, text=text)
    trial.is_empty = lambda: not postfix.queue()
    trial.has_deferred = lambda: "status=deferred" in postfix.log()


def start_godwit(trial, example, keep, dns, kind):
    store = MongoStore(keep(Mongod())) if kind == "mongodb" else EmbeddedStore(example.etc / "mail")
    relay = keep(Relay(sink=trial.servers["mx.example.net"], dns=dns, store=store, env={
        "SSL_CERT_FILE": str(example.authorities),
        "GODWIT_SENDMAIL_CONFIG": str(example.etc / "godwit/sendmail.toml")}))
    relay.settings = merge(example.settings, store.settings, {"dns": {"nameservers": [INTERNET]}})
    relay.config_path.write_text(to_toml(relay.settings))
    relay.expect_error("SCAN_FAILED")  # When the milter is down.
    relay.start()
    trial.sendmail = lambda arguments, text: subprocess.run(
        ["sendmail", *arguments], executable=relay.binary.with_name("godwitctl"), input=text,
        text=True, env=relay.environment(), timeout=DEADLINE, check=True)
    trial.is_empty = lambda: store.wait_until_empty() or True
    trial.has_deferred = lambda: relay.events("DEFERRED")


@pytest.fixture(scope="module")
def key():
    """For DKIM: as PEM, and as its record."""
    private = rsa.generate_private_key(65537, 2048)
    public = private.public_key().public_bytes(serialization.Encoding.DER,
                                               serialization.PublicFormat.SubjectPublicKeyInfo)
    return (private.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
                                  serialization.NoEncryption()).decode(),
            b"v=DKIM1; p=" + base64.b64encode(public))


def tell(name, trial):
    trial.sendmail(["-f", "ann@example.com", "bob@example.net"],
                   letter("ann@example.com", "bob@example.net").replace("\r", ""))
    trial.collect("sendmail", 2 if name == "submission" else 1)
    promised = globals()[name.replace("-", "_")](trial)
    assert {fact: trial.facts.get(fact) for fact in promised} == promised
    return trial.facts


@pytest.mark.parametrize("kind", ["embedded", "mongodb"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_does_what_postfix_does(name, kind, folder, ca, key):
    with new_trial(name, folder / "postfix", ca, key) as (trial, example, dns, keep):
        start_postfix(trial, example, keep)
        theirs = tell(name, trial)
    with new_trial(name, folder / "godwit", ca, key) as (trial, example, dns, keep):
        start_godwit(trial, example, keep, dns, kind)
        ours = tell(name, trial)

    unused, unexplained = set(DIFFERENCES[name]), []
    for fact in sorted({*theirs, *ours}):
        pair = theirs.get(fact), ours.get(fact)
        if pair[0] != pair[1]:
            reasons = {entry for entry in DIFFERENCES[name]
                       if fnmatchcase(fact, entry[0])
                       and all(listed in (..., found) for listed, found in zip(entry[1:], pair))}
            unused -= reasons
            if not reasons:
                unexplained.append(f"{fact}: Postfix {pair[0]!r}, godwit {pair[1]!r}")
    assert not unexplained, "\n".join(unexplained)
    assert not unused, "these differences are gone"
