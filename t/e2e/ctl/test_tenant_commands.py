"""The commands of `godwitctl tenant` that the guide to customers does not run."""

import re

from access_support import HASH, logged_in
from dkim_support import Keys
from harness import free_port
from harness.ctl import Ctl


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
