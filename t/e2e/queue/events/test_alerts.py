"""The metrics of certificates and logins, and the alert rules that are installed with the docs."""

import re
import shutil
import smtplib
import ssl
import subprocess
from pathlib import Path

import pytest

from access_support import HASH, add_tenant
from harness import free_port
from harness.api import Api
from harness.collectors import scrape

HERE = Path(__file__).resolve().parent
RULES = HERE.parents[3] / "examples/prometheus/alerts.yml"
EXPIRY = "godwit_certificate_expiry_timestamp_seconds"
TOKEN = "a-token-0123456789abcdef"


def end_of(certificate):
    text = subprocess.check_output(["openssl", "x509", "-noout", "-enddate", "-in",
                                    certificate.cert], text=True)
    return ssl.cert_time_to_seconds(text.strip().partition("=")[2])


def pair(certificate):
    return {"key": certificate.key, "cert": certificate.cert}


@pytest.mark.needs("openssl")
def test_certificates_expire(relay, ca):
    good, old, chained = ca.issue("a.test"), ca.issue("b.test", expired=True), ca.issue("c.test")
    chained.cert.write_text(chained.cert.read_text() + old.cert.read_text())
    names = {"*.b.test": pair(old), "c.test": pair(chained)}
    relay.start({
        "smtpInterfaces": {"feeder": {"starttls": True, **pair(good), "sniOptions": names}},
        "zones": {"bounces": pair(old)},
        "api": pair(api := ca.issue("127.0.0.1")),
        "unsubscribe": {"url": "https://b.test/u", "host": "127.0.0.1", "port": free_port(),
                        **pair(chained)}})
    relay.api.tls = ca.client_context()

    def ends():
        return {tuple(re.findall('"(.*?)"', name)): value for name, value in scrape(relay).items()
                if name.startswith(EXPIRY)}

    expected = {("smtp", "feeder"): end_of(good), ("api", "api"): end_of(api),
                ("sni", "feeder/*.b.test"): end_of(old), ("sni", "feeder/c.test"): end_of(old),
                ("zone", "bounces"): end_of(old), ("unsubscribe", "unsubscribe"): end_of(old)}
    assert ends() == expected
    shutil.copy(good.cert, old.cert)
    shutil.copy(good.key, old.key)
    assert ends() == expected
    relay.reload({"smtpInterfaces": {"feeder": {"sniOptions": {"c.test": None}}}})
    del expected["sni", "feeder/c.test"]
    assert ends() == expected | {("sni", "feeder/*.b.test"): end_of(good),
                                 ("zone", "bounces"): end_of(good)}


def test_failed_logins_are_counted(relay, sink, folder):
    (folder / "passwords").write_text(f"ann:{HASH}\n")
    sink.password = "right"
    sink.extensions.append("AUTH PLAIN")
    relay.api.token = TOKEN
    relay.start({
        "api": {"tokens": [TOKEN]},
        "smtpInterfaces": {"feeder": {"authentication": True,
                                      "passwordFile": folder / "passwords"}},
        "zones": {"default": {"auth": {"user": "u", "pass": "wrong"}, "allowInsecureAuth": True}}})

    def counts():
        now = scrape(relay)
        return [now[f'godwit_login_failures_total{{kind="{kind}"}}']
                for kind in ("smtp", "api", "relay")]

    assert counts() == [0, 0, 0]
    for token in None, "wrong", "gwt_unknown", TOKEN + "x":
        assert Api(relay.api_port, token).get("/status").status == 401
    with smtplib.SMTP("127.0.0.1", relay.port) as client:
        client.ehlo()
        for credentials in "AGFubgB4", "AGJvYgB4":  # ann and bob, with the password x.
            assert client.docmd("AUTH PLAIN", credentials)[0] == 535
        client.login("ann", "secret")
        client.sendmail("ann@origin.test", "bob@example.test", "Subject: Hi\r\n\r\n")
    relay.wait_for_event("DEFERRED", category="auth")
    relay.wait_for(lambda: counts() == [2, 3, 1], "the counts")
    assert not [name for name in scrape(relay) if "failed login" in name]


@pytest.mark.needs("promtool")
def test_promtool_accepts_the_rules():
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    subprocess.run(["promtool", "test", "rules", HERE / "alerts_test.yml"], check=True)
    tested = set(re.findall(r"Godwit\w+", (HERE / "alerts_test.yml").read_text()))
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == tested


def test_the_rules_name_only_what_is_exposed(relay, sink, ca, store):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({
        "smtpInterfaces": {"feeder": {"starttls": True, **pair(ca.issue("relay.test"))}},
        "webhooks": {"hook": {"url": f"http://127.0.0.1:{free_port()}/", "secret": TOKEN}}})
    add_tenant(relay, "acme")
    relay.api.put("/pauses/tenant/acme").ok()
    relay.wait_for_event("DEFERRED", id=relay.send())

    wanted = []
    for rule in RULES.read_text().split("- alert:")[1:]:
        for name, selector in re.findall(r"\b((?:godwit|zonemta)_\w+)(\{.*?\})?", rule):
            labels = re.findall(r"\$labels\.(\w+)", rule) + re.findall(r"(\w+)!=", selector)
            wanted.append([name, *(f'{label}="' for label in labels),
                           *re.findall(r'\w+="\w+"', selector)])
    assert len(wanted) >= 10

    def missing():
        series = scrape(relay)
        return [parts for parts in wanted
                if not any(each.partition("{")[0] == parts[0] and all(p in each for p in parts)
                           for each in series)]

    try:
        relay.wait_for(lambda: not missing(), "each metric and label")
    finally:
        assert not missing()
