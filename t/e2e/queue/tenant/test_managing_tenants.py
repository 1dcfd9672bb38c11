"""The routes under /tenants."""


def test_all_that_a_tenant_has_outlives_a_restart(relay, store):
    api = relay.start().api
    api.put("/tenants/acme", {"quota": {"hour": 500}}).ok()
    api.put("/tenants/acme/logins/Ann", {"password": "secret"}).ok()
    api.put("/tenants/acme/accounts/nobody").ok()
    api.post("/tenants/acme/tokens").ok()
    api.put("/tenants/acme/domains/acme.test", {"verified": True}).ok()
    paths = [f"/tenants/acme{rest}" for rest in ("", "/logins", "/accounts", "/tokens", "/domains")]
    before = [api.get(path).ok() for path in paths]
    relay.stop()
    relay.start()
    assert [relay.api.get(path).ok() for path in paths] == before
