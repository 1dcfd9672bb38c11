"""What many tenants cost a start, the mail that passes by them, and their own."""

import base64
import os
import time
from typing import Any, Iterator

from harness.tenant_journal import append_changes, change, write_shelf
from rig import Load, Rig
from table import Figures, Row
from workloads import SMALL_COUNT

TENANTS = 10_000
DOMAINS_EACH = 5
QUOTA = {"hour": 10**8, "day": 10**9}
RSA_PUBLIC_BYTES, RSA_PEM_BYTES = 294, 1704


def _changes(count: int) -> Iterator[dict[str, Any]]:
    """Each tenant has a login, a token and domains that DNS verified. No key is ever used."""
    now = round(time.time() * 1000)
    for number in range(count):
        name = f"customer-{number}"
        token = {"id": os.urandom(6).hex(), "digest": os.urandom(32).hex(), "created": now}
        yield change("tenant", name, None, {
            "id": os.urandom(8).hex(), "created": now, "quota": {"hour": 500, "day": 5000},
            "tokens": [token], "accounts": []}, now)
        yield change("login", name, f"mail@{name}.test",
                     {"hash": "$y$j9T$" + os.urandom(33).hex(), "created": now}, now)
        for place in range(DOMAINS_EACH):
            public = base64.b64encode(os.urandom(RSA_PUBLIC_BYTES)).decode()
            key = {"selector": "bench", "name": f"{number}-{place}", "type": "rsa",
                   "record": f"v=DKIM1; k=rsa; p={public}", "created": now, "state": "active"}
            yield change("domain", name, f"d{place}.{name}.test",
                         {"created": now, "keys": [key], "verifiedBy": "dns"}, now)


def _compared(figures: Figures, without: Figures) -> Figures:
    return figures | {"rate_ratio": figures["rate"] / without["rate"],
                      "cpu_ratio": figures["cpu"] / without["cpu"]}


def tenants(rig: Rig) -> list[Row]:
    load = Load(rig.scaled(SMALL_COUNT))
    rig.start()
    without = rig.run_warm(load).figures
    rig.relay.stop()
    append_changes(rig.relay.store, _changes(TENANTS))
    write_shelf(rig.relay.store, "tenant-keys", {
        f"{number}-{place}": bytes(RSA_PEM_BYTES)
        for number in range(TENANTS) for place in range(DOMAINS_EACH)})

    rig.relay.lines()  # Catching up with the log is no part of the start.
    began = time.monotonic()
    rig.start()
    rig.relay.api.get(f"/tenants/customer-{TENANTS - 1}").ok()  # It waits until all are read.
    started = time.monotonic() - began
    passing_by = _compared(rig.run_warm(load).figures, without) | {"start": started}

    # The load's own account is the tenant. It forwards, so that no row pays for signatures.
    rig.relay.api.put("/tenants/customer-0", {"quota": QUOTA, "forward": True}).ok()
    rig.relay.api.put(f"/tenants/customer-0/accounts/{os.getuid()}").ok()
    as_tenant = _compared(rig.run_warm(load).figures, without)
    used = rig.relay.api.get("/tenants/customer-0/figures").ok()["quotaUsed"]["day"]
    assert used >= load.messages, "the mail was not the tenant's"
    ratios = "{rate_ratio:.0%} of the rate and {cpu_ratio:.0%} of the CPU with none"
    return [Row("small, no tenants", without),
            Row(f"small, {TENANTS:,} tenants", passing_by, "starts in {start:.2f} s; " + ratios),
            Row("small, as one with a quota", as_tenant, ratios)]
