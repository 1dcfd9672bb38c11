"""Tenants' domains: their names, their keys, and what DNS says of them."""

import base64
import json
import time
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric import rsa

from dkim_support import Keys
from harness.tenant_journal import append_changes, read_shelf

DOMAIN = "/tenants/acme/domains/acme.test"
QUICK_KEY = {"type": "ed25519"}


@pytest.fixture
def api(relay):
    relay.start().api.put("/tenants/acme").ok()
    return relay.api


def publish(dns, record):
    dns.add(record["name"], record["type"], record["value"])


def states(domain):
    return {key["selector"]: key["state"] for key in domain["keys"]}


def test_a_domain_is_one_name_however_it_is_typed(api):
    api.put("/tenants/other").ok()
    first = api.put(f"/tenants/acme/domains/{quote('Bücher.Example.')}", QUICK_KEY).ok()
    assert first["domain"] == "xn--bcher-kva.example" and not first["verified"]
    for typed in ("XN--BCHER-KVA.example", "BÜCHER.example", "bücher.example ",
                  "bücher。example"):
        assert api.put(f"/tenants/acme/domains/{quote(typed)}").ok() == first
        assert api.put(f"/tenants/other/domains/{quote(typed)}").status == 409
    for typed in ("", "com", "a..test", "*.acme.test", "ann@acme.test", "https://acme.test",
                  "[127.0.0.1]", "127.0.0.1", "a b.test", "acme.test..", "a" * 64 + ".test"):
        assert api.put(f"/tenants/acme/domains/{quote(typed, safe='')}").status == 400, typed
    assert api.get("/tenants/acme/domains").ok()["domains"] == [first]


def test_dns_verifies_a_domain_and_rotates_its_key(api, relay, dns):
    record, = api.put(DOMAIN, {"selector": "old"}).ok()["records"]
    assert record["name"] == "old._domainkey.acme.test" and "k=rsa" in record["value"]

    def verify():
        domain = api.post(f"{DOMAIN}/verify").ok()
        return domain["verified"], " ".join(domain["problems"]), states(domain)

    assert verify() == (False, f"{record['name']}: there is no such TXT record", {"old": "active"})
    dns.add(record["name"], "TXT", "v=DKIM1; k=rsa; p=AAAA")
    assert verify()[:2] == (False, f"{record['name']}: p= is not this key")
    dns.add(record["name"], "TXT", "p=" + record["value"].split("p=", 1)[1].replace("A", "A ", 1))
    assert verify() == (True, "", {"old": "active"})

    rotating = api.post(f"{DOMAIN}/keys", {"selector": "new", **QUICK_KEY}).ok()
    assert rotating["records"][0] == record
    assert verify()[2] == {"old": "active", "new": "pending"}
    assert api.delete(f"{DOMAIN}/keys/old").status == 409
    publish(dns, rotating["records"][1])
    relay.wait_for(lambda: states(api.get(DOMAIN).ok()) == {"old": "retired", "new": "active"},
                   "the check in the background")
    assert states(api.delete(f"{DOMAIN}/keys/old").ok()) == {"new": "active"}
    urgent = api.post(f"{DOMAIN}/keys", {"selector": "now", "active": True, **QUICK_KEY}).ok()
    assert states(urgent) == {"new": "retired", "now": "active"}


def test_only_a_record_that_is_gone_for_days_unverifies(api, relay, dns):
    record, = api.put(DOMAIN, QUICK_KEY).ok()["records"]
    publish(dns, record)
    api.put("/tenants/acme/domains/vouched.test", {"verified": True, **QUICK_KEY}).ok()

    def verify(path=DOMAIN):
        domain = api.post(f"{path}/verify").ok()
        return domain["verified"], bool(domain["missingSince"])

    assert verify() == verify("/tenants/acme/domains/vouched.test") == (True, False)
    dns.fail("*")
    assert verify() == (True, False)
    dns.recover()
    dns.remove(record["name"])
    assert verify() == verify() == (True, True)

    relay.stop()
    last = json.loads(list(read_shelf(relay.store, "tenants").values())[-1])
    last["value"]["missingSince"] = round(1000 * (time.time() - 3 * 86400))
    append_changes(relay.store, [last])
    dns.fail("*")
    relay.start()
    assert verify() == (True, True)
    dns.recover()
    assert verify() == (False, False)


def test_an_imported_key_keeps_its_record_and_must_be_whole(api, relay, dns, folder):
    keys = Keys(folder)
    body = {"selector": "S1", "privateKey": keys.make("acme.test", "s1").replace("\n", "\r\n")}
    published = keys.records[b"s1._domainkey.acme.test."].decode()
    domain = api.put(DOMAIN, body | {"verified": True}).ok()
    assert [record["value"] for record in domain["records"]] == [published]
    assert api.put(DOMAIN, body).ok() == api.put(DOMAIN).ok() == domain

    # Anybody can read a domain's public key. Beside it, this has another key's private numbers.
    own, other = (rsa.generate_private_key(65537, 1024) for _ in range(2))
    der = own.private_bytes(form.Encoding.DER, form.PrivateFormat.TraditionalOpenSSL,
                            form.NoEncryption())
    mixed = der.replace(*(key.public_key().public_numbers().n.to_bytes(128, "big")
                          for key in (own, other)))
    for wrong, status, cause in [
            ({"privateKey": base64.b64encode(mixed).decode()}, 400, "halves do not match"),
            ({"privateKey": published}, 400, "not a private key"),
            ({"privateKey": 5}, 400, "must be text"),
            (body | {"type": "rsa"}, 400, "type is for"),
            ({"selector": "s1._domainkey"}, 400, "comes before"),
            ({"selector": "s; d=other.test"}, 400, "selector must"),
            (body | {"privateKey": keys.make("acme.test", "e")}, 409, "has another key")]:
        reply = api.put(DOMAIN, wrong)
        assert reply.status == status and cause in reply.json["error"], reply
    assert api.get(DOMAIN).ok() == domain
    relay.wait_for(lambda: len(read_shelf(relay.store, "tenant-keys")) == 1, "spare keys to go")
    assert not api.put(DOMAIN, {"verified": False}).ok()["verified"]
