"""What the tests of the queue share: settings for shaping, and ways to search and steer."""

from collections import Counter
from datetime import datetime, timedelta
from urllib.parse import urlencode

from harness.relay import SENDER

FIRST, SECOND = "127.0.0.11", "127.0.0.12"
ONE_EACH = {"maxRecipients": 1}
LATER = {"queue": {"deferTimes": ["1h"]}}
FAKETIME = {"LD_PRELOAD": "/usr/$LIB/faketime/libfaketime.so.1", "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1", "ASAN_OPTIONS": "verify_asan_link_order=0"}


def by_mx(dns, domains, host="mx.provider.test"):
    for domain in domains:
        dns.add(domain, "MX", f"10 {host}.")
    dns.add(host, "A", "127.0.0.1")
    return {"zones": {"default": {"host": None, "processes": 2, "connections": 5} | ONE_EACH}}


def warming(days_ago, **more):
    start = (datetime.utcnow() - timedelta(days=days_ago)).date().isoformat()
    return {"address": SECOND, "warmupStart": start, "warmupCap": 2, "warmupGrowth": 100} | more


def search(relay, **query):
    rows = []
    while True:
        page = relay.api.get(f"/queue/messages?{urlencode(query)}").ok()
        rows += page["rows"]
        if not page["cursor"]:
            return rows
        query["cursor"] = page["cursor"]


def act(relay, action, **body):
    totals = Counter()
    while True:
        progress = relay.api.post(f"/queue/actions/{action}", body).ok()
        totals.update({key: progress[key] for key in ("changed", "unchanged", "busy")})
        if not progress["cursor"]:
            return dict(+totals)
        body["cursor"] = progress["cursor"]


def why(relay, queue_id):
    return relay.api.get(f"/queue/why/{queue_id}").ok()["rows"][0]["why"]


def wait_until_why(relay, queue_id, code, text=""):
    def explained():
        found = why(relay, queue_id)
        return found if found["code"] == code and text in found["text"] else None

    return relay.wait_for(explained, f"{queue_id} to wait because of {code} {text}")


def send_to_all(relay, recipients):
    for start in range(0, len(recipients), 900):
        relay.send(to=recipients[start:start + 900])


def report(message, to=SENDER):
    """The per-recipient fields of a notice."""
    assert message.sender == "" and message.recipients == [to]
    assert message.parsed.get_content_type() == "multipart/report"
    return message.parsed.get_payload()[1].get_payload()[1]


def fake_clock(relay, first):
    """Returns a function that steps the relay's clock to another offset of the same length."""
    def step(later):
        with offset.open("r+") as file:
            file.write(later)

    # Confined children may read the folders of LD_LIBRARY_PATH.
    (folder := relay.folder / "clock").mkdir()
    (offset := folder / "offset").write_text(first)
    relay.env |= FAKETIME | {"FAKETIME_TIMESTAMP_FILE": str(offset), "LD_LIBRARY_PATH": str(folder)}
    return step
