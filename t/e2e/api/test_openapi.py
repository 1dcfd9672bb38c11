"""docs/openapi.yaml against the router's tables and against real replies."""

import base64
import re
from datetime import datetime

import jsonschema

from harness import make_message
from harness.api import Api
from api_support import OPERATIONS, SPEC, TOP, resolve

TOKENS = {scope: f"{scope}-token-0123456789" for scope in ("all", "read", "send")}


def strict(node):
    """A schema in which objects have no other properties than those listed, and by default all."""
    if isinstance(node, list):
        return [strict(item) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return strict(resolve(node))
    node = {key: strict(value) for key, value in node.items()}
    if "properties" in node:
        return {"additionalProperties": False, "required": list(node["properties"])} | node
    return node


class Checked:
    """Makes requests by an operation's name, and holds both directions to its description."""

    def __init__(self, api):
        self.api, self.succeeded = api, set()

    def __call__(self, name, *values, query="", json=None, status=200, **options):
        operation = OPERATIONS[name]
        if json is not None:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.validate(json, schema | {"components": SPEC["components"]})
        verb, template = name.split()
        path = re.sub(r"{\w+}", "{}", template).format(*values)
        reply = self.api.request(verb, f"{path}?{query}", json, **options)
        assert reply.status == status, (name, reply)
        responses = operation["responses"]
        content = resolve(responses.get(str(status), responses["default"]))["content"]
        media = content[reply.headers.get_content_type()]
        if status < 400:
            self.succeeded.add(name)
        if "schema" not in media:
            return reply.body
        jsonschema.validate(reply.json, strict(media["schema"]))
        return reply.json


def test_it_describes_just_the_routes_that_exist():
    routes = re.findall(r'^IN_\w+\("([A-Z]+)", "(/[^"]*)"',
                        (TOP / "server/ipc/routes.list").read_text(), re.M)
    assert {re.sub(r":(\w+)", r"{\1}", " ".join(route)) for route in routes} == set(OPERATIONS)
    for name, operation in OPERATIONS.items():
        in_path = [each["name"] for each in operation.get("parameters", []) if each["in"] == "path"]
        assert in_path == re.findall(r"{(\w+)}", name)
    for schema in SPEC["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_each_route_needs_the_scope_that_it_gives(relay):
    relay.start({"api": {"tokens": [TOKENS["all"]], "readTokens": [TOKENS["read"]],
                         "sendTokens": [TOKENS["send"]]}})
    for name, operation in OPERATIONS.items():
        verb, path = re.sub(r"{\w+}", "x", name).split()
        for scope in (None, *TOKENS):
            reply = Api(relay.api_port, TOKENS.get(scope)).request(verb, path)
            denied = b'"code":"Unauthorized"' in reply.body or reply.status == 403
            assert denied != (scope == "all" or operation["x-scope"] in ("none", scope)), name


def test_real_replies_fit_it(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    call = Checked(relay.start().api)
    queued = call("POST /send", json={
        "from": {"name": "Ann", "address": "ann@origin.test"}, "to": ["bob@example.test"],
        "text": "Hi.", "attachments": [{"content": "00", "encoding": "hex"}]})["id"]
    relay.wait_for(lambda: store.deliveries()[0].defer_count == 1, "the deferral")
    call("POST /send", json={}, status=500)
    call("POST /send", body=b"x", status=415)
    call("POST /send-raw", body=b"Received: by a.test\r\n" * 40 + make_message())
    call("POST /send-batch", json={"template": {"from": "ann@origin.test", "text": "{{name}}"},
                                   "recipients": ["bob@example.test"]})
    call("GET /tags/{tag}", "spring")
    call("PUT /store/{id}", "abc", body=b"x")

    assert call("PUT /pauses/{kind}/{name}", "zone", "default", json={"reason": "A test"})["pauses"]
    for path in ("health", "ready", "metrics", "status", "status/series", "zones", "pauses",
                 "blacklist", "internals", "internals/clear-counters", "history", "access"):
        call(f"GET /{path}")
    call("GET /console", status=302)
    call("GET /console/{file}", "")
    assert call("GET /queue/messages", query="state=deferred")["rows"]
    for path in ("queue/messages", "queue/why", "history", "message", "fetch"):
        call(f"GET /{path}/{{id}}", queued)
        call(f"GET /{path}/{{id}}", "unknown", status=404)
    call("GET /counter/{type}/{zone}", "zone", "")
    assert call("GET /queued/{type}/{zone}", "deferred", "default")["list"]
    call("GET /skipdomains/{zone}", "default")
    call("POST /queue/actions/{action}", "hold", json={"id": queued, "dryRun": True})
    call("PUT /message/{id}/{seq}", queued, "001")
    call("DELETE /message/{id}/{seq}", queued, "")
    call("DELETE /pauses/{kind}/{name}", "zone", "default")

    entry = call("POST /suppressionlist", json={"domain": "example.test"})["suppressed"]
    assert call("POST /suppressionlist", json={})["error"]
    assert call("GET /suppressionlist")["suppressed"]
    call("GET /suppressionlist", query="limit=1")
    call("DELETE /suppressionlist", json={"id": entry["id"]})
    call("POST /suppressions", json={"address": "a@b.test", "list": "news", "reason": "dead"})
    call("POST /suppressions/import", body=b"c@d.test")
    assert len(call("GET /suppressions")["suppressions"]) == 2
    call("GET /suppressions/export")
    assert call("DELETE /suppressions", json={"address": "a@b.test"})["removed"]

    login = {"Authorization": f"Basic {base64.b64encode(b'zone:test').decode()}"}
    call("GET /test-auth", headers=login)
    call("GET /test-auth", status=401)
    call("POST /report-bounce", json={"id": queued, "time": 1}, status=202)
    assert call("GET /bounces")["bounces"]

    tenant, domain = "/tenants/{tenant}", "/tenants/{tenant}/domains/{domain}"
    call(f"PUT {tenant}", "a", json={"quota": {"hour": 5, "day": None}, "maxSize": "1MB"})
    call(f"PUT {tenant}/logins/{{login}}", "a", "ann", json={"password": "secret"})
    call(f"PUT {tenant}/accounts/{{account}}", "a", 4242)
    token = call(f"POST {tenant}/tokens", "a", json={"name": "shop"})["id"]
    call(f"PUT {tenant}/webhooks/{{name}}", "a", "w", json={"url": "https://hooks.test/"})
    assert call(f"GET {tenant}/webhooks", "a")["webhooks"]
    call(f"DELETE {tenant}/webhooks/{{name}}", "a", "w")
    call(f"PUT {domain}", "a", "a.test", json={"verified": True, "type": "ed25519"})
    call(f"POST {domain}/keys", "a", "a.test", json={"selector": "next", "type": "ed25519"})
    assert call(f"POST {domain}/verify", "a", "a.test")["problems"]
    for path in ("/tenants", tenant, domain, *(
            f"{tenant}/{each}" for each in ("logins", "tokens", "accounts", "domains", "figures"))):
        call(f"GET {path}", "a", "a.test")
    call("POST /send", headers={"X-Authenticated-User": "ann"},
         json={"from": "a@origin.test", "to": "b@example.test"})
    assert call("GET /top")["senders"]
    call(f"DELETE {domain}/keys/{{selector}}", "a", "a.test", "next")
    call(f"DELETE {domain}", "a", "a.test")
    call(f"DELETE {tenant}/logins/{{login}}", "a", "ann")
    call(f"DELETE {tenant}/accounts/{{account}}", "a", 4242)
    call(f"DELETE {tenant}/tokens/{{id}}", "a", token)
    call(f"DELETE {tenant}", "a")

    sink.behave()
    relay.reload({"returnDomain": "bounces.test"})
    relay.send(to="traced@traced.test")
    call("GET /return-paths/{path}", sink.wait_for_message("traced@traced.test").sender)

    def state_of_gone():
        return {node["id"]: node["state"] for node in call("GET /nodes")["nodes"]}.get("gone")

    nodes = {"GET /nodes", "POST /nodes/{id}/adopt", "DELETE /nodes/{id}"}
    shared = store.name == "mongodb"
    if shared:
        store.db["mail.nodes"].insert_one({"_id": "gone", "holder": "x", "host": "h", "lease": 1,
                                           "renewed": datetime(2020, 1, 1)})
        relay.wait_for(lambda: state_of_gone() == "lapsed", "the lease to be seen")
        call("POST /nodes/{id}/adopt", "gone")
        relay.wait_for(lambda: state_of_gone() == "dead", "the lease to go")
        call("GET /status")
    for name in {"DELETE /nodes/{id}"} if shared else nodes:
        call(name, "gone", status=200 if shared else 409)
    assert call.succeeded == set(OPERATIONS) - (set() if shared else nodes)
