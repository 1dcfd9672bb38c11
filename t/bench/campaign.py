"""How soon one POST /send-batch is on disk, and how long other mail waits meanwhile."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from rig import Rig
from table import Row

RECIPIENTS = 5000
PAUSE_SECONDS = 0.02
PARAGRAPH = "Our spring range is in, and we have put a few things aside for you.\n"
SENDER = "Shop <news@origin.test>"
TEMPLATE = {
    "from": SENDER, "subject": "{{name}}, spring is here", "tags": ["spring"],
    "text": "Hello {{name}},\n" + PARAGRAPH * 30 + "https://shop.test/?code={{code}}\n",
    "html": "<h1>Hello {{name}}</h1>\n" + f"<p>{PARAGRAPH}</p>" * 100
            + '<a href="https://shop.test/?code={{code}}">Shop</a>\n'}


def _send(rig: Rig, label: str, headers: dict[str, str]) -> Row:
    api, count = rig.relay.api, rig.scaled(RECIPIENTS)
    body = json.dumps({"template": TEMPLATE, "recipients": [
        {"to": f"r{n}@bench.test", "values": {"name": f"Jüri {n}", "code": n}}
        for n in range(count)]}).encode()

    def send_batch() -> float:
        began = time.monotonic()
        assert api.post("/send-batch", body=body, headers=headers).ok()["queued"] == count
        return time.monotonic() - began

    waits = []
    with rig.meter() as meter, ThreadPoolExecutor(1) as pool:
        batch = pool.submit(send_batch)
        while not batch.done():
            began = time.monotonic()
            api.post("/send", {"from": SENDER, "to": f"r{count}@bench.test", "text": "Hi."}).ok()
            waits.append(time.monotonic() - began)
            time.sleep(PAUSE_SECONDS)
    figures = meter.figures(count) | {"rate": count / batch.result(), "seconds": batch.result(),
                                      "wait": 1000 * max(waits, default=0)}
    meter.settle()
    return Row(label, figures, "on disk in {seconds:.2f} s; a /send meanwhile took up to "
                               "{wait:.0f} ms")


def campaign(rig: Rig) -> list[Row]:
    rig.start()
    return [_send(rig, "campaign", {}),
            _send(rig, "campaign, with a key", {"Idempotency-Key": "bench"})]
