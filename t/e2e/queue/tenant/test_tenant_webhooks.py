"""Tenants' webhooks. Every address here leads to a listener of the test's own."""

import contextlib
import hmac
import itertools
import socket

import pytest

from access_support import add_tenant, send_as
from harness.collectors import WebhookServer
from harness.web_service import Answer, WebService


@pytest.fixture
def web():
    with contextlib.closing(WebhookServer()) as server:
        yield server


def add_webhook(relay, tenant, url, name="hook", **more):
    return relay.api.put(f"/tenants/{tenant}/webhooks/{name}",
                         {"url": url, "allowPrivate": True} | more).ok()


def failure_of(api, name):
    listed = api.get("/tenants/acme/webhooks").ok()["webhooks"]
    return next(each["failure"] for each in listed if each["name"] == name)


def test_it_gets_its_tenants_events_only_also_after_a_restart(relay, web, store):
    acme, other = add_tenant(relay.start(), "acme"), add_tenant(relay, "other")
    secret = add_webhook(relay, "acme", f"{web.url}/acme")["secret"]
    add_webhook(relay, "other", f"{web.url}/other", events=["ACCEPTED"])
    relay.send()
    ids = send_as(acme, "acme"), send_as(other, "other")
    relay.wait_for(lambda: web.events("acme", event="ACCEPTED") and web.events("other"), "events")
    assert [(each["event"], each["id"]) for each in web.events("acme")] == [
        ("QUEUED", ids[0]), ("ACCEPTED", ids[0])]
    assert [(each["event"], each["id"]) for each in web.events("other")] == [("ACCEPTED", ids[1])]
    post = next(post for post in web.posts if post.path == "/acme")
    parts = dict(part.split("=") for part in post.headers["Godwit-Signature"].split(","))
    signed = parts["t"].encode() + b"." + post.body
    assert parts["v1"] == hmac.new(secret.encode(), signed, "sha256").hexdigest()
    assert secret not in acme.get("/tenants/acme/webhooks").text

    web.answer = lambda body: 503
    waiting = send_as(acme, "acme")
    relay.wait_for(lambda: failure_of(acme, "hook") == "the status was 503", "a failure")
    relay.stop()
    web.answer = lambda body: 200
    relay.start({"queue": {"instanceId": "heir"}} if store.name == "mongodb" else None)
    relay.wait_for(lambda: web.events("acme", id=waiting, event="ACCEPTED"), "the stored events")

    acme.delete("/tenants/acme/webhooks/hook").ok()
    unheard, heard = send_as(acme, "acme"), send_as(other, "other")
    relay.wait_for(lambda: web.events("other", id=heard), "the other's event")
    assert not web.events("acme", id=unheard)


def test_it_reaches_no_local_address(relay, web, dns):
    relay.env["http_proxy"] = web.url
    port = web.url.rpartition(":")[2]
    acme = add_tenant(relay.start(), "acme")
    for host in "127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "a@127.1":
        reply = acme.put("/tenants/acme/webhooks/hook", {"url": f"http://{host}:{port}/"})
        assert reply.status == 400 and "private" in reply.json["error"], host
    assert acme.put("/tenants/acme/webhooks/hook",
                    {"url": web.url, "allowPrivate": True}).status == 403

    dns.add("four.test", "A", "127.0.0.1")
    dns.add("six.test", "AAAA", "::ffff:7f00:1")
    dns.add("alias.test", "CNAME", "four.test.")
    add_webhook(relay, "acme", f"http://four.test:{port}/", "four")  # The tenant's PUT ends that.
    for name in "four", "six", "alias":
        acme.put(f"/tenants/acme/webhooks/{name}", {"url": f"http://{name}.test:{port}/"}).ok()
    acme.put("/tenants/acme/webhooks/builtin", {"url": f"http://a.localhost:{port}/"}).ok()
    with contextlib.closing(WebService()) as redirector:
        redirector.answer = lambda request: Answer({}, 307, web.url)
        add_webhook(relay, "acme", redirector.url, "moved")
        assert acme.put("/tenants/acme/webhooks/sixth", {"url": "http://a.test/"}).status == 409
        send_as(acme, "acme")
        for name, cause in [("four", "private"), ("six", "private"), ("alias", "private"),
                            ("builtin", "address"), ("moved", "307")]:
            assert cause in relay.wait_for(lambda: failure_of(acme, name), name)
    assert web.begun == 0


def test_endpoints_that_hang_hold_up_no_other(relay, web):
    acme = add_tenant(relay.start(), "acme")
    add_webhook(relay, "acme", f"{web.url}/acme")
    send_as(acme, "acme")
    relay.wait_for(lambda: web.events("acme"), "the first event")
    with socket.create_server(("127.0.0.1", 0), backlog=200) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        # They have more webhooks than may be tried at once.
        dead = {f"dead{number}": add_tenant(relay, f"dead{number}") for number in range(28)}
        for tenant, name in itertools.product(dead, "abcde"):
            add_webhook(relay, tenant, url, name)
        for tenant, api in dead.items():
            send_as(api, tenant)
        silent.settimeout(30)
        hanging = [silent.accept()[0] for _ in range(128)]
        queue_id = send_as(acme, "acme")
        relay.wait_for(lambda: web.events("acme", id=queue_id), "the next event")
        assert not relay.events("WEBHOOK_FAILED"), "it had to wait for a time-out"
        for connection in hanging:
            connection.close()


def test_nothing_gets_a_name_that_a_browser_would_resolve(relay):
    add_tenant(relay.start(), "acme")
    for dots in ".", "..", "%2e%2E":
        for path, body in [("/tenants/acme/webhooks", {"url": "http://a.test/"}),
                           ("/tenants/acme/logins", {"password": "secret"}), ("/pauses/user", {})]:
            reply = relay.api.put(f"{path}/{dots}", body)
            assert reply.status == 400 and "cannot be" in reply.json["error"], path
