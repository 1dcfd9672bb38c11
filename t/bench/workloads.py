"""The workloads that start from an empty queue; docs/internals/performance.md describes each."""

import math
import statistics
import time

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import Authority
from rig import BY_MX, LOOPBACK, Load, Rig
from table import Row, medians

SMALL_COUNT = 30_000


def _plain(rig: Rig, label: str, load: Load) -> list[Row]:
    rig.start()
    return [Row(label, rig.run_warm(load).figures)]


def small(rig: Rig) -> list[Row]:
    return _plain(rig, "small", Load(rig.scaled(SMALL_COUNT)))


def connect(rig: Rig) -> list[Row]:
    return _plain(rig, "connect", Load(rig.scaled(10_000), reconnect=True))


def serial(rig: Rig) -> list[Row]:
    return _plain(rig, "serial", Load(rig.scaled(3000), sessions=1))


def large(rig: Rig) -> list[Row]:
    return _plain(rig, "large", Load(rig.scaled(100), sessions=5, size=5_000_000))


def dkim(rig: Rig) -> list[Row]:
    key = rig.relay.folder / "dkim.pem"
    key.write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
        serialization.NoEncryption()))
    rig.start({"plugins": {"core/dkim": {
        "enabled": "sender", "path": key, "domain": "origin.test", "selector": "bench",
        "signTransportDomain": False}}})
    run = rig.run_warm(Load(rig.scaled(5000)))
    assert all(arrival.signed for arrival in run.arrivals), "mail arrived unsigned"
    return [Row("dkim", run.figures)]


def starttls(rig: Rig) -> list[Row]:
    authority = Authority(rig.relay.folder)
    certificate = authority.issue(LOOPBACK)
    rig.start({"smtpInterfaces": {"feeder": {"starttls": True, **certificate._asdict()}},
               "zones": {"default": {"requireTLS": True, "tlsCa": authority.cert}}},
              certificate=certificate)
    run = rig.run_warm(Load(rig.scaled(20_000), starttls=True))
    assert all(arrival.encrypted for arrival in run.arrivals), "mail arrived in the clear"
    return [Row("starttls", run.figures)]


def destinations(rig: Rig) -> list[Row]:
    count = rig.scaled(3000)
    load = Load(count, domains=count)
    for number in range(count):
        rig.add_domain(f"d{number}.{load.domain}")
    rig.start(BY_MX)
    rows = []
    for label, repeats in (("destinations, new", 1), ("destinations, known", 3)):
        before = len(rig.dns.queries)
        figures = rig.run(load._replace(messages=count * repeats)).figures
        figures["queries"] = (len(rig.dns.queries) - before) / (count * repeats)
        rows.append(Row(label, figures, f"{count:,} domains; {{queries:.1f}} DNS queries each"))
    return rows


def latency(rig: Rig) -> list[Row]:
    rig.start()
    run = rig.run_warm(Load(rig.scaled(500), sessions=1, pause_ms=20))
    times = run.latencies_ms()
    figures = run.figures | {"median": statistics.median(times),
                             "p99": times[math.ceil(len(times) * 0.99) - 1]}
    del figures["rate"]  # The pauses set it.
    return [Row("latency", figures, "median {median:.2f} ms; 99th percentile {p99:.2f} ms")]


def recipients(rig: Rig) -> list[Row]:
    rig.start()
    rig.run(Load(1, recipients=1000))
    few, many = (medians([rig.run(Load(1, recipients=count)).figures for _ in range(3)])
                 for count in (1000, 10_000))
    many["time_ratio"] = 10 * few["rate"] / many["rate"]
    many["cpu_ratio"] = 10 * many["cpu"] / few["cpu"]
    note = "{time_ratio:.1f} x the time and {cpu_ratio:.1f} x the CPU of 1,000"
    if "mongod" in many:
        many["mongod_ratio"] = 10 * many["mongod"] / few["mongod"]
        note += "; {mongod_ratio:.1f} x in mongod"
    return [Row("recipients, 1,000", few), Row("recipients, 10,000", many, note)]


def idle(rig: Rig) -> list[Row]:
    rig.start()
    rig.run(Load(100))
    time.sleep(6)  # Kept connections close, and the store gives its space back.
    seconds = rig.scaled(10)
    with rig.meter() as meter:
        time.sleep(seconds)
    figures = meter.figures(seconds)
    figures["share"] = figures["cpu"] / 1e6
    return [Row("idle", figures, "µs a second: {share:.3%} of a core")]
