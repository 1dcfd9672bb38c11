"""The routes under /tenants: tenants, what identifies them, and how they are stored."""

import ctypes
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from access_support import Account
from harness import EmbeddedStore, wait_for
from harness.store_tools import godwitctl
from harness.tenant_journal import append_changes, change, read_shelf, write_shelf

QUICK_KEY = {"type": "ed25519"}
PARTS = ("", "/logins", "/accounts", "/tokens", "/domains")


def crypt(password, setting):
    function = ctypes.CDLL("libcrypt.so.1").crypt
    function.restype = ctypes.c_char_p
    return function(password.encode(), setting.encode()).decode()


def refusal(reply, status):
    assert reply.status == status, reply
    return reply.json["error"]


def furnish(api, name, uid=4242):
    api.put(f"/tenants/{name}", {"quota": {"hour": 500}}).ok()
    api.put(f"/tenants/{name}/logins/ann@{name}.test", {"password": "Ann's secret"}).ok()
    api.put(f"/tenants/{name}/accounts/{uid}").ok()
    api.put(f"/tenants/{name}/domains/{name}.test", {"verified": True, **QUICK_KEY}).ok()
    return api.post(f"/tenants/{name}/tokens").ok()["token"]


def all_of(api, name):
    return [api.get(f"/tenants/{name}{part}").ok() for part in PARTS]


def test_a_put_changes_only_what_it_names_and_refuses_what_is_wrong(relay):
    api = relay.start().api

    def put(body):
        tenant = api.put("/tenants/Acme", body).ok()
        assert tenant == api.get("/tenants/acme").ok() and tenant["name"] == "acme"
        return (*tenant["quota"].values(), tenant["zone"], tenant["maxSize"], tenant["forward"])

    assert put(None) == (None, None, None, None, False)
    assert put({"quota": {"hour": 500, "day": "5000"}, "zone": "bounces", "maxSize": "1MB",
                "forward": True}) == (500, 5000, "bounces", 1 << 20, True)
    assert put({"quota": {"hour": 0}}) == put({}) == (0, 5000, "bounces", 1 << 20, True)
    assert put({"quota": {"day": None}, "zone": None}) == (0, None, None, 1 << 20, True)
    last = put({"quota": None, "maxSize": 5000, "forward": False})
    assert last == (None, None, None, 5000, False)

    for body, cause in [({"quota": 5}, "an object"), ({"quota": {"week": 1}}, '"hour" and "day"'),
                        ({"quota": {"hour": -1}}, "whole"), ({"quota": {"day": 1.5}}, "whole"),
                        ({"quota": {"hour": 7}, "zone": "nowhere"}, "zone must"),
                        ({"maxSize": "big"}, "maxSize must"), ({"maxSize": 0}, "maxSize must"),
                        ({"maxsize": 1}, "not a parameter")]:
        assert cause in refusal(api.put("/tenants/acme", body), 400)
    assert put({}) == last
    for name in ("", "a%20b", "a%2Fb", "-a", "a" * 65, "%C3%A9", "a%00"):
        assert "name has" in refusal(api.put(f"/tenants/{name}"), 400)
    assert "no tenant other" in refusal(api.put("/tenants/other/logins/a", {"password": "x"}), 404)

    names = [f"t{number:02}" for number in range(7)]
    for name in reversed(names):
        api.put(f"/tenants/{name}").ok()
    first = api.get("/tenants?limit=4").ok()
    api.delete(f"/tenants/{first['cursor']}").ok()
    second = api.get(f"/tenants?limit=4&cursor={first['cursor']}").ok()
    assert [each["name"] for each in first["tenants"] + second["tenants"]] == ["acme", *names]
    assert second["cursor"] is None


def test_json_may_be_labelled_as_a_form_as_curl_does(relay):
    label = {"Content-Type": "application/x-www-form-urlencoded"}
    api = relay.start().api
    made = api.request("PUT", "/tenants/acme", body=b' {"quota": {"hour": 5}}', headers=label)
    assert made.ok()["quota"]["hour"] == 5
    cut_short = api.request("PUT", "/tenants/acme", body=b'{"quota": ', headers=label)
    assert cut_short.status == 400 and "JSON" in cut_short.text
    assert api.request("PUT", "/tenants/acme", form={"maxSize": 9}).ok()["maxSize"] == 9


def test_logins_tokens_and_accounts_have_one_owner_and_no_secret_is_kept(relay):
    api = relay.start().api
    token = furnish(api, "acme")
    api.put("/tenants/other").ok()
    assert "belongs to acme" in refusal(
        api.put("/tenants/other/logins/ANN@acme.test", {"password": "x"}), 409)
    assert "belongs to acme" in refusal(api.put("/tenants/other/accounts/4242"), 409)
    token_id = api.get("/tenants/acme/tokens").ok()["tokens"][0]["id"]
    things = ["logins/Ann@acme.test", "accounts/4242", f"tokens/{token_id}", "domains/acme.test"]
    for thing in things:
        refusal(api.delete(f"/tenants/other/{thing}"), 404)

    good = crypt("old", "$6$salt")
    for body, cause in [({}, "either"), ({"password": "x", "hash": good}, "either"),
                        ({"password": ""}, "password must"), ({"password": 5}, "password must"),
                        ({"hash": "plain"}, "crypt hash"), ({"hash": good[:-1]}, "crypt hash")]:
        assert cause in refusal(api.put("/tenants/other/logins/bob", body), 400)
    refusal(api.put(f"/tenants/other/logins/{quote('b b')}", {"password": "x"}), 400)
    api.put("/tenants/other/logins/bob", {"hash": f"{{SHA512-CRYPT}}{good}\n"}).ok()
    assert api.put("/tenants/other/accounts/nobody").ok() == {"uid": 65534, "name": "nobody"}
    assert "no such account" in refusal(api.put("/tenants/other/accounts/no-one"), 400)
    api.delete("/tenants/other/accounts/65534").ok()

    stored = b"".join(read_shelf(relay.store, "tenants").values()).decode()
    shown = json.dumps(all_of(api, "acme")) + relay.log.path.read_text()
    hashes = {each["name"]: each["value"]["hash"] for each in map(
        json.loads, read_shelf(relay.store, "tenants").values()) if each["kind"] == "login"}
    assert hashes["bob"] == good
    assert crypt("Ann's secret", hashes["ann@acme.test"]) == hashes["ann@acme.test"]
    assert not any(secret in stored + shown for secret in (token, "Ann's secret", "PRIVATE"))
    assert hashes["ann@acme.test"] not in shown

    for thing in things:
        api.delete(f"/tenants/acme/{thing}").ok()
    assert not any(value for part in all_of(api, "acme")[1:] for value in part.values())
    api.put("/tenants/other/accounts/4242").ok()


def test_tenants_outlive_a_restart_and_a_later_one_inherits_nothing(relay, store):
    api = relay.start().api
    furnish(api, "acme")
    furnish(api, "gone", uid=4343)
    api.put("/tenants/acme", {"forward": True}).ok()
    api.delete("/tenants/gone").ok()
    assert api.put("/tenants/gone").ok()["quota"]["hour"] is None
    before = all_of(api, "acme"), all_of(api, "gone")
    assert not any(value for part in before[1][1:] for value in part.values())
    relay.restart()
    assert (all_of(api, "acme"), all_of(api, "gone")) == before
    api.put("/tenants/acme/domains/gone.test", QUICK_KEY).ok()
    api.put("/tenants/acme/accounts/4343").ok()


def test_what_is_outdated_is_swept_and_what_remains_says_the_same(relay, store):
    def domain(tenant, name, key):
        return change("domain", tenant, name, {"verifiedBy": "operator", "keys": [
            {"selector": "s", "name": key, "state": "active", "type": "rsa"}]})

    kept = [domain("a", "a.test", "k2"), change("tenant", "a", None, {"id": "1", "forward": True}),
            change("tenant", "b"), change("login", "a", "bob")]
    relay.start().stop()
    write_shelf(store, "tenant-keys", dict.fromkeys(["k1", "k2", "k3"], b"key"))
    append_changes(store, [
        change("tenant", "a", None, {"id": "1"}), domain("a", "a.test", "k1"), kept[0],
        *(change("login", "a", "ann", {"hash": str(each)}) for each in range(2100)),
        change("login", "a", "ann"), kept[1], change("login", "a", "bob", {"hash": "x"}),
        change("tenant", "b", None, {"id": "2"}), domain("b", "b.test", "k3"), *kept[2:]])
    before = all_of(relay.start().api, "a")
    assert before[0]["forward"] and not before[1]["logins"] and before[4]["domains"]
    relay.wait_for(lambda: list(map(json.loads, read_shelf(store, "tenants").values())) == kept,
                   "the sweep")
    assert list(read_shelf(store, "tenant-keys")) == ["k2"]
    relay.restart()
    assert all_of(relay.api, "a") == before
    refusal(relay.api.get("/tenants/b"), 404)


@pytest.mark.root
def test_no_mail_is_the_operators_while_the_tenants_are_read(relay):
    relay.start().stop()
    append_changes(relay.store, [
        *(change("login", "acme", f"l{each}", {}) for each in range(20_000)),
        change("tenant", "acme", None, {"id": "1", "accounts": [{"uid": 4242}]})])
    relay.start()
    foreign = {"from": "ann@other.test", "to": "bob@example.test"}
    assert Account(relay.api_port, uid=4242).post("/send", foreign).status == 403


@pytest.mark.store("mongodb")
def test_two_nodes_agree_and_lose_no_change(make_relay, store):
    apis = [make_relay({"queue": {"instanceId": name}}, store=store).start().api for name in "ab"]
    apis[0].put("/tenants/t0").ok()
    apis[1].put("/tenants/t1").ok()
    apis[1].put("/tenants/t0", {"quota": {"hour": 1}}).ok()  # At once, on the other node.
    good = crypt("x", "$6$salt")

    def compete(side, number):
        own = f"/tenants/t{side}"
        apis[side].post("/tenants/t0/tokens", {"name": f"{side}-{number}"}).ok()
        return [apis[side].put(f"{own}/accounts/{5000 + number}").status,
                apis[side].put(f"{own}/logins/l{number}", {"hash": good}).status,
                apis[side].put(f"{own}/domains/d{number}.test", QUICK_KEY).status]

    with ThreadPoolExecutor(8) as pool:
        runs = [[pool.submit(compete, side, number) for side in (0, 1)] for number in range(12)]
    for one, other in runs:
        assert all(sorted(pair) == [200, 409] for pair in zip(one.result(), other.result()))
    for name in ("t0", "t1"):
        wait_for(lambda: all_of(apis[0], name) == all_of(apis[1], name), "the nodes to agree")
    assert len(apis[1].get("/tenants/t0/tokens").ok()["tokens"]) == 24
    wait_for(lambda: len(read_shelf(store, "tenant-keys")) == 12, "the losers' keys to go")

    apis[0].delete("/tenants/t1").ok()
    wait_for(lambda: apis[1].get("/tenants/t1").status == 404, "the other node to hear of it")


@pytest.mark.store("mongodb")
def test_move_carries_tenants_and_never_mixes_two_sets(make_relay, store, folder):
    embedded = EmbeddedStore(folder / "queue")
    relay = make_relay({"queue": {"path": str(embedded.path)}}, store=store)
    api = relay.start().api
    furnish(api, "acme")
    before, keys = all_of(api, "acme"), read_shelf(store, "tenant-keys")
    relay.restart({"queue": {"backend": "embedded"}})
    api.put("/tenants/trial").ok()
    relay.stop()
    refused = godwitctl(relay, "move", "--to=embedded")
    assert refused.returncode == 1 and "both stores have tenants" in refused.stderr

    relay.start().api.delete("/tenants/trial").ok()
    relay.stop()
    journal = read_shelf(store, "tenants")
    for _ in ("a move", "the same again, as if the first had been cut short"):
        assert godwitctl(relay, "move", "--to=embedded").returncode == 0
        assert not read_shelf(store, "tenants")
        assert len(read_shelf(embedded, "tenants")) == 2 + len(journal)
        write_shelf(store, "tenants", journal)
    assert all_of(relay.start().api, "acme") == before
    assert read_shelf(embedded, "tenant-keys") == keys
    assert [each["name"] for each in api.get("/tenants").ok()["tenants"]] == ["acme"]
