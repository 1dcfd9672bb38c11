"""Logins at a relay with OAuth tokens that godwit fetches."""

import base64
import contextlib
import json
import time

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness import procfs
from harness.memory import memory_of
from harness.oauth import Dovecot, TokenEndpoint
from harness.postfix import Postfix
from harness.web_service import Answer

USER, SECRET = "mailer@origin.test", "s3cret&of=the+client"
ONE_EACH = {"connectionCache": {"reuseCount": 1}}


@pytest.fixture
def endpoint(ca):
    with contextlib.closing(TokenEndpoint(ca.issue("127.0.0.1"))) as server:
        yield server


@pytest.fixture
def sink(make_sink):
    server = make_sink()
    server.extensions.append("AUTH PLAIN XOAUTH2 OAUTHBEARER")
    return server


@pytest.fixture
def settings(endpoint, ca):
    def make(zone=None, **auth):
        login = {"user": USER, "tokenUrl": endpoint.url, "clientId": "app", "clientSecret": SECRET}
        return {"zones": {"default": {"tlsCa": ca.cert, "auth": login | auth, **(zone or {})}}}

    return make


def deliver(relay, **options):
    return relay.wait_for_event("ACCEPTED", id=relay.send(**options))


@pytest.mark.root
@pytest.mark.needs("postfix", "dovecot")
def test_postfix_with_dovecot_takes_both_mechanisms_and_a_revoked_token_is_replaced(
        relay, endpoint, settings, ca):
    with contextlib.closing(Dovecot(endpoint, USER)) as dovecot, contextlib.closing(
            Postfix(ca.issue("127.0.0.1"), main_cf=dovecot.main_cf)) as postfix:
        relay.start(settings({"port": postfix.port, **ONE_EACH}))
        # Microsoft's tokens are too long to follow the AUTH command on its line.
        for method, length in ("XOAUTH2", 2400), ("OAUTHBEARER", 40):
            endpoint.length = length
            relay.restart(settings({"authMethod": method}))
            before = len(endpoint.issued)
            deliver(relay)
            dovecot.revoked.update(endpoint.issued)
            deliver(relay)
            assert len(endpoint.issued) == before + 2
            relay.wait_for(
                lambda: postfix.log().count(f"sasl_method={method}, sasl_username={USER}") == 2,
                "Postfix to log both logins")
        assert len(postfix.wait_for_messages(4)) == 4
        assert not relay.events("DEFERRED")


def test_connections_share_one_request_and_the_token_is_renewed_while_it_serves(
        relay, sink, endpoint, settings):
    endpoint.open.clear()
    relay.start(settings(ONE_EACH, scope="mail send"))
    for _ in range(6):
        relay.send()
    relay.wait_for(lambda: endpoint.requests, "the request")
    assert not sink.sessions
    endpoint.open.set()
    relay.wait_for_events("ACCEPTED", 6)
    assert endpoint.requests == [{"grant_type": "client_credentials", "client_id": "app",
                                  "client_secret": SECRET, "scope": "mail send"}]
    assert {each.auth for each in sink.sessions} == {("XOAUTH2", USER, endpoint.issued[0])}

    endpoint.lifetime = 8
    relay.restart()
    deliver(relay)
    endpoint.open.clear()
    relay.wait_for(lambda: deliver(relay) and len(endpoint.requests) == 3, "the renewal")
    endpoint.lifetime = 3600
    endpoint.open.set()
    relay.wait_for(lambda: deliver(relay) and sink.accepted[-1].session.auth[2]
                   == endpoint.issued[-1] != endpoint.issued[1], "the new token")
    assert len(endpoint.requests) == 3 and not relay.events("DEFERRED")


def test_a_relay_that_refuses_every_token_costs_one_more_and_nothing_leaks(
        relay, sink, endpoint, settings):
    sink.password = "never"
    sink.on("AUTH", lambda session, line: f"535 5.7.8 Bad {session.auth[2]} in {line}")
    relay.start(settings({"authMethod": "OAUTHBEARER"}, refreshToken=endpoint.refresh_token)
                | {"log": {"level": "debug"}, "domainConfig": {"default": {"logger": True}}})
    ids = [relay.wait_for_event("DEFERRED", id=relay.send(), code=535)["id"] for _ in range(3)]
    assert len(endpoint.issued) == 2
    assert [each.commands[2] for each in sink.sessions] == ["QUIT"] * 4
    relay.wait_for(lambda: all("Bad ****" in relay.api.get(f"/message/{each}").text
                               for each in ids), "the replies to be stored")
    shown = [relay.log.path.read_text(), relay.run("--print-config").stdout,
             *(relay.api.get(f"/message/{each}").text for each in ids)]
    assert "Bad ****" in shown[0] and "tokenUrl" in shown[1] and "Bad ****" in shown[2]
    sent = [each.commands[1].split()[2] for each in sink.sessions]
    for secret in SECRET, endpoint.refresh_token, *endpoint.issued, *sent:
        assert not any(secret in text for text in shown)


def test_a_failing_endpoint_defers_is_left_alone_and_mail_resumes_with_it(
        relay, sink, endpoint, settings, ca):
    trusted, endpoint.context = endpoint.context, ca.issue("other.test").server_context()
    relay.start(settings())
    relay.send()
    assert "no OAuth token for zones.default" in relay.wait_for_event("DEFERRED").raw
    assert not endpoint.requests

    endpoint.refusal = lambda form: Answer(
        {"error": "invalid_client", "error_codes": [7000215], "error_description": SECRET}, 401)
    endpoint.context = trusted
    relay.wait_for_event("OAUTH_FAILED", cause="HTTP status 401, invalid_client, AADSTS7000215")
    for _ in range(9):
        relay.send()
    relay.wait_for_events("DEFERRED", 10)
    assert len(endpoint.requests) < 5 and not sink.sessions
    endpoint.refusal = lambda form: None
    relay.wait_for_events("ACCEPTED", 10)
    assert not relay.events("REJECTED") and SECRET not in relay.log.path.read_text()


@pytest.mark.root
def test_a_rotated_refresh_token_outlives_its_sender_and_only_senders_can_read_it(
        relay, store, endpoint, settings):
    endpoint.rotates = True
    configured = endpoint.refresh_token
    entry = {"senders": "other.test", "auth": {"user": "other", "pass": "password-of-an-entry"}}
    relay.start(settings({"relays": {"other": entry}}, refreshToken=configured))
    deliver(relay)
    retired = relay.children("sender")
    relay.reload()
    procfs.wait_until_gone(*retired)
    deliver(relay)
    relay.restart()
    deliver(relay)
    assert len({each["refresh_token"] for each in endpoint.requests}) == 3
    memories = {pid: memory_of(pid) for pid in relay.children()}
    for secret in (SECRET, configured, endpoint.refresh_token, endpoint.issued[-1],
                   entry["auth"]["pass"]):
        assert [pid for pid, memory in memories.items() if secret.encode() in memory] \
            == relay.children("sender/default")

    endpoint.refresh_token = "granted-anew"
    relay.restart(settings(refreshToken="granted-anew"))
    deliver(relay)
    assert not relay.events("OAUTH_FAILED")


def test_senders_take_turns_with_a_refresh_token_that_serves_once(
        relay, store, sink, endpoint, settings):
    endpoint.rotates = True
    endpoint.open.clear()
    zone = settings(refreshToken=endpoint.refresh_token)["zones"]["default"]
    zone |= {"host": sink.host, "port": sink.port}
    names = "a", "b", "c"
    relay.start({"zones": {name: zone | {"recipientDomains": [f"{name}.test"]} for name in names}})
    queue_id = relay.send(to=[f"r@{name}.test" for name in names])
    relay.wait_for(lambda: endpoint.requests and all(
        each["why"]["code"] == "sending"
        for each in relay.api.get(f"/queue/why/{queue_id}").ok()["rows"]), "all to want a token")
    endpoint.open.set()
    relay.wait_for_events("ACCEPTED", 3)
    assert len({each["refresh_token"] for each in endpoint.requests}) == len(endpoint.requests) == 3
    assert not relay.events("OAUTH_FAILED")


def test_a_service_account_signs_for_each_user(relay, sink, endpoint, ca, folder):
    key, path = rsa.generate_private_key(65537, 2048), folder / "account.json"
    path.touch(0o600)
    path.write_text("{}")
    relay.configure({"zones": {"default": {"tlsCa": ca.cert, "relays": {
        name: {"senders": f"{name}@origin.test",
               "auth": {"user": f"{name}@origin.test", "serviceAccount": path}}
        for name in ("ann", "bob")}}}})
    assert "zones.default.relays.ann.auth.serviceAccount" in relay.run("--check-config").stderr
    path.write_text(json.dumps({
        "client_email": "robot@project.test", "token_uri": endpoint.url,
        "private_key": key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption()).decode()}), encoding="utf-8-sig")
    relay.start()
    for user in "ann@origin.test", "bob@origin.test":
        deliver(relay, sender=user)
        assert sink.accepted[-1].session.auth == ("XOAUTH2", user, endpoint.issued[-1])
        form = endpoint.requests[-1]
        assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
        header, claims, signature = (base64.urlsafe_b64decode(part + "==")
                                     for part in form["assertion"].split("."))
        key.public_key().verify(signature, form["assertion"].rpartition(".")[0].encode(),
                                padding.PKCS1v15(), hashes.SHA256())
        assert json.loads(header) == {"alg": "RS256", "typ": "JWT"}
        claims = json.loads(claims)
        assert claims.pop("iat") <= time.time() < claims.pop("exp") < time.time() + 3600
        assert claims == {"iss": "robot@project.test", "sub": user, "aud": endpoint.url,
                          "scope": "https://mail.google.com/"}
