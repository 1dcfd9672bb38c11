"""Runs the commands of docs/guides/customers.md, and the rest of `godwitctl tenant`."""

import re
import shlex
import subprocess
import tomllib

import dkim
import pytest

from access_support import HASH, logged_in
from api_support import TOP
from dkim_support import Keys
from harness import free_port
from harness.ctl import Ctl

GUIDE = (TOP / "docs/guides/customers.md").read_text()
INVENTED = r"gw\d{6}-\w{4}|\b[0-9a-f]{24}\b"


def steps_of(*headings):
    """Each command, with the lines that the guide shows after it."""
    sections = dict(re.findall(r"^## ([^\n]*)\n(.*?)(?=^## |\Z)", GUIDE, re.M | re.S))
    text = "".join(sections[heading] for heading in headings)
    return [(command, output.splitlines())
            for command, output in re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", text, re.M)]


@pytest.mark.needs("swaks")
def test_from_nothing_to_a_signed_message(relay, sink, dns, ca):
    settings, port = tomllib.loads(re.search(r"```toml\n(.*?)```", GUIDE, re.S)[1]), free_port()
    settings["smtpInterfaces"]["submission"] |= {
        "host": "127.0.0.1", "port": port, **ca.issue("relay.example")._asdict()}
    ctl = Ctl(relay.start(settings).config_path)
    real = {"relay.example:587": f"127.0.0.1:{port}"}
    records = {}
    for command, shown in steps_of("A customer's first signed message", "Other ways in",
                                   "Domains and keys", "Changing and removing a tenant"):
        program, *words = (real.get(word, word) for word in shlex.split(command))
        if program == "swaks":
            subprocess.run([program, *words], check=True, stdin=subprocess.DEVNULL, timeout=30)
            message = sink.wait_for_message()
            assert b"d=acme.example" in message.data
            assert dkim.verify(message.data, dnsfunc=lambda name, **_: records.get(name))
            continue
        assert program == "godwitctl"
        output = ctl(*words)
        for line in shown:
            assert re.sub(INVENTED, "", line).removesuffix('..."') in re.sub(INVENTED, "", output)
        real |= zip(re.findall(INVENTED, "\n".join(shown)), re.findall(INVENTED, output))
        for name, strings in re.findall(r"^(\S+) IN TXT \((.*?)\)", output, re.M | re.S):
            records[name.encode()] = "".join(shlex.split(strings)).encode()
            dns.add(name, "TXT", records[name.encode()].decode())
    assert len(sink.accepted) == 1 and not ctl.json("tenant", "list")


def test_the_other_commands(relay, folder):
    ctl = Ctl(relay.start({"smtpInterfaces": {"feeder": {"authentication": True}}}).config_path)

    def tenant(verb, *words, expect=0):
        return ctl.json("tenant", verb, "acme", *words, expect=expect)[0]

    assert "no tenant acme" in ctl.refused("tenant", "set", "acme", "--zone=default", expect=5)
    tenant("add", "--quota-hour=5", "--quota-day=9", "--forward=yes")
    changed = tenant("set", "--quota-day=none", "--max-size=2kB")
    assert (changed["quota"], changed["maxSize"], changed["forward"]) == (
        {"hour": 5, "day": None}, 2048, True)
    assert ctl("tenant", "list").split("\n")[1].split() == ["acme", "5", "none", "2048", "-", "yes"]

    (folder / "password").write_bytes(b"\xef\xbb\xbf two words \r\n")
    (folder / "hash").write_text(HASH + "\n")
    assert "password" not in tenant("add-login", "ann", "--password-file", folder / "password")
    tenant("add-login", "bob", "--hash-file", folder / "hash")
    logged_in(relay, "ann", " two words ").close()
    logged_in(relay, "bob").close()

    key = Keys(folder).file("acme.test", "s1")
    assert tenant("add-domain", "acme.test", "--verified", "--selector=s1", "--key-file", key) == (
        tenant("records", "acme.test"))
    tenant("rotate-key", "acme.test", "--selector=s2", "--type=ed25519")
    assert len(tenant("verify", "acme.test", expect=1)["problems"]) == 2
    assert len(tenant("remove-key", "acme.test", "s2")["keys"]) == 1
    token = tenant("add-token")["id"]
    tenant("add-account", "nobody")
    assert tenant("add-webhook", "shop", f"http://127.0.0.1:{free_port()}/", "--allow-private",
                  "--events=REJECTED, DROP")["events"] == ["REJECTED", "DROP"]
    things = {"domain": "acme.test", "login": "ann", "token": token, "account": "nobody",
              "webhook": "shop"}
    for kind, name in things.items():
        assert re.search(rf"^{kind.title()} .*\b{name}\b", ctl("tenant", "show", "acme"), re.M)
        tenant(f"remove-{kind}", name)
    assert [len(tenant("show")[f"{kind}s"]) for kind in things] == [0, 1, 0, 0, 0]
