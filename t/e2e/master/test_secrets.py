"""Looks into the memory of every child for each kind of secret."""

import hashlib
import os
import re
import signal
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from dkim_support import Keys
from harness import free_port
from harness.memory import memory_of
from intake_support import greeted, password_line, plain
from lua_support import install

RECEIVERS = {"receiver/feeder", "receiver/second"}
SENDERS = {"sender/default", "sender/bounces", "sender/bulk"}

# Who holds each, beside the master.
HOLDERS = {
    "database": {"store/writer", "store/reader"},
    "redis": {"queue", *RECEIVERS},  # The script runs in receivers, and may call app.redis().
    "login-in-file": {"sender/bulk"},
    "login-in-argument": {"sender/bounces"},
    "webhook-in-file": {"queue"},
    "webhook-in-variable": {"queue"},
    "webhook-url": {"queue"},
    "other-programs-variable": set(),
    "token-in-argument": set(),
    "token-in-file": set(),
    "token-hash": {"api"},
    "test-auth": {"api"},
    "srs": {"queue", *SENDERS},  # The queue process reverses the addresses of reports.
    "loop-breaker": SENDERS,
    "script-option": RECEIVERS,
    "script-source": RECEIVERS,
    "disabled-script": set(),
    "disabled-zone": set(),
    "password-hash": {"passwords"},
    "feeder-key": {"receiver/feeder"},
    "named-key": {"receiver/feeder"},
    "inline-key": {"receiver/second"},
    "api-key": {"api"},
    "dkim-key": {"signer"},
}


def forms_of_key(pem):
    """A line of its text, and its private number in both byte orders."""
    numbers = serialization.load_pem_private_key(pem, None).private_numbers()
    number = (numbers.private_value if hasattr(numbers, "private_value") else numbers.p) % 256**24
    return [pem.splitlines()[2][:40], number.to_bytes(24, "big"), number.to_bytes(24, "little")]


class Secrets:
    """Gives a relay one of each kind. Each can be found by its name, of whatever edition."""

    def __init__(self, relay, ca, redis):
        self.relay, self.ca, self.edition = relay, ca, 0
        self.keys = Keys(relay.folder)
        self.forms = {name: [] for name in HOLDERS}
        uri = relay.settings["dbs"]["mongo"]
        relay.configure(redis.settings)
        relay.configure({
            "user": "nobody",
            "dbs": {"mongo": f"{uri}{'&' if '?' in uri else '?'}appName={self.text('database')}"},
            "smtpInterfaces": {"second": {"enabled": True, "host": "127.0.0.1", "secure": True,
                                          "port": free_port()}}})
        relay.args = ["--zones.bounces.auth.user=me",
                      f"--zones.bounces.auth.pass={self.text('login-in-argument')}",
                      f"--api.tokens={self.text('token-in-argument')}"]
        relay.env |= {"APPCONF_webhooks_b_secret": self.text("webhook-in-variable"),
                      "CLOUD_PASSWORD": self.text("other-programs-variable"),
                      "ASAN_OPTIONS": "quarantine_size_mb=4"}
        self.renew()

    def text(self, name):
        return f"SECRET.{name}.{self.edition}"

    def private_file(self, name, text):
        path = self.relay.folder / name
        path.write_text(text)
        path.chmod(0o600)
        return path

    def identity(self, name, inline=False):
        files = self.ca.issue("relay.test")
        self.forms[name] += forms_of_key(files.key.read_bytes())
        return {"key": files.key.read_text() if inline else files.key, "cert": files.cert}

    def renew(self):
        """Changes all that a reload can."""
        self.edition += 1
        token, login = self.text("token-in-file"), password_line("alice", "wonder land")
        self.forms["token-hash"].append(hashlib.sha256(token.encode()).hexdigest().encode())
        self.forms["password-hash"].append(login.strip().rpartition("$")[2].encode())
        dkim = self.keys.plugin()
        self.forms["dkim-key"] += forms_of_key((self.relay.folder / "plugin.pem").read_bytes())
        self.relay.configure(dkim)
        install(self.relay, f"local key = '{self.text('script-source')}'", enabled="receiver",
                key=self.text("script-option"))
        webhook = {"url": f"http://127.0.0.1:{free_port()}/{self.text('webhook-url')}",
                   "events": "REJECTED"}
        self.relay.configure({
            "smtpInterfaces": {
                "feeder": {"starttls": True, **self.identity("feeder-key"), "authOptional": True,
                           "sniOptions": {"a.test": self.identity("named-key")},
                           "authentication": True,
                           "passwordFile": self.private_file("passwords", login)},
                "second": self.identity("inline-key", inline=True)},
            "api": {"tokenFile": self.private_file("tokens", token), **self.identity("api-key"),
                    "pass": self.text("test-auth")},
            "zones": {
                "bulk": {"host": "127.0.0.1",
                         "auth": {"user": "me", "pass": self.text("login-in-file")}},
                "off": {"disabled": True, "auth": {"pass": self.text("disabled-zone")}}},
            "webhooks": {"a": {**webhook, "secret": self.text("webhook-in-file")}, "b": webhook},
            "plugins": {
                "unused": {"enabled": False, "key": self.text("disabled-script")},
                "core/srs": {"enabled": "sender", "rewriteDomain": "srs.test",
                             "secret": self.text("srs")},
                "modules/zonemta-loop-breaker": {"enabled": "sender",
                                                 "secret": self.text("loop-breaker")}}})

    def held_by(self, pid):
        memory = memory_of(pid)
        texts = {name.decode() for name in re.findall(rb"SECRET\.([a-z-]+)\.\d", memory)}
        return texts | {name for name, forms in self.forms.items()
                        if any(form in memory for form in forms)}


def role_of(pid):
    if Path(f"/proc/{pid}/comm").read_text() == "passwords\n":
        return "passwords"
    return Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0").removeprefix("godwit: ")


def wait_until_set_up(relay, pid):
    relay.wait_for(lambda: "NoNewPrivs:\t1" in Path(f"/proc/{pid}/status").read_text(),
                   f"{pid} to have read its order")


def check(relay, sink, secrets, count):
    """First puts the keys and the password to use, which only root can read from their files."""
    with greeted(relay) as client:
        client.starttls(secrets.ca.client_context())
        client.ehlo()
        client.command(plain("alice", "wonder land"), 235)
    relay.send()
    assert secrets.keys.verifies(sink.wait_for_messages(count)[-1].data)
    found = {name: set() for name in HOLDERS}
    for pid in set(relay.pids()) - {relay.pid}:
        for name in secrets.held_by(pid):
            found[name].add(role_of(pid))
    assert found == HOLDERS


@pytest.mark.root
@pytest.mark.store("mongodb")
def test_each_secret_is_only_in_the_roles_that_need_it(relay, sink, store, ca, make_redis):
    relay.expect_error("^died ", "^QUEUE_CONNECTION_CLOSED")
    secrets = Secrets(relay, ca, make_redis(password="SECRET.redis.0"))
    relay.start()
    check(relay, sink, secrets, 1)
    # What no child may hold can be found where it is. The master keeps only a file's hashes.
    unshared = {name for name, roles in HOLDERS.items() if not roles} - {"token-in-file"}
    assert secrets.held_by(relay.pid) >= unshared

    retired = relay.children("receiver") + relay.children("api") + relay.children("sender")
    retired += relay.children("signer")
    secrets.renew()
    relay.reload()
    relay.wait_for(lambda: all(relay.lines(f"^exited .* pid={pid} ") for pid in retired),
                   "the old children to end")
    check(relay, sink, secrets, 2)

    # The queue process takes all others with it. Their successors get what the master has checked.
    store.wait_until_empty()
    for name in "passwords", "tokens", "plugins/test.lua":
        (relay.folder / name).unlink()
    relay.settings["smtpInterfaces"]["feeder"]["key"].write_text("half written")
    old = relay.children()
    os.kill(relay.child("queue"), signal.SIGKILL)
    relay.wait_for(lambda: set(relay.children("queue")) - set(old), "a new queue process")
    for name in "api", *RECEIVERS, *SENDERS:
        wait_until_set_up(relay, relay.child(name))
    check(relay, sink, secrets, 3)
