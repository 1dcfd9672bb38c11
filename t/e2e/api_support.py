"""What the tests of the HTTP API share: its specification, and a message to send."""

from pathlib import Path

import yaml

TOP = Path(__file__).parents[2]
SPEC = yaml.safe_load((TOP / "docs/openapi.yaml").read_text())
OPERATIONS = {f"{verb.upper()} {path}": operation
              for path, verbs in SPEC["paths"].items() for verb, operation in verbs.items()}
BASE = {"from": "a@origin.test", "to": "b@example.test"}


def resolve(node):
    if "$ref" not in node:
        return node
    _, components, kind, name = node["$ref"].split("/")
    return SPEC[components][kind][name]


def deliver(relay, sink, **fields):
    queue_id = relay.api.post("/send", BASE | fields).ok()["id"]
    return relay.wait_for(
        lambda: next((m for m in sink.messages if queue_id.encode() in m.header), None),
        "the message to arrive")
