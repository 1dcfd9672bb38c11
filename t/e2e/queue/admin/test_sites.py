"""What operators see of each site: in godwitctl, the metrics and the console."""

import contextlib
import re
import subprocess
import time

import pytest

from harness import DEFAULT
from harness.browser import PROGRAMS, Browser
from harness.collectors import scrape
from harness.ctl import Ctl

SITE = "mx.provider.test"
BY_MX = {"zones": {"default": {"host": None, "maxRecipients": 1}}}
EHLO_MS = 30


def add_site(dns, host, *domains):
    dns.add(host, "A", "127.0.0.1")
    for domain in domains:
        dns.add(domain, "MX", f"10 {host}.")


def labels(site):
    return f'site="{site}",zone="default",source=""'


def fill_the_window(relay, sink, dns):
    """Leaves 20 connections with a message on each. Returns the hold, and a message that waits."""
    add_site(dns, SITE, "a.test", "b.test")
    sink.on("EHLO", lambda *_: time.sleep(EHLO_MS / 1000) or DEFAULT)
    hold = sink.hold("DOT")
    relay.start(BY_MX).send(to=[f"{n}@{'ab'[n % 2]}.test" for n in range(150)])
    hold.wait_until_reached(20)
    return hold, relay.send(to="last@a.test")


@pytest.mark.needs("promtool")
def test_godwitctl_and_the_metrics_show_a_full_window(relay, sink, dns, store):
    hold, waiting = fill_the_window(relay, sink, dns)
    ctl = Ctl(relay.config_path)
    relay.wait_for(lambda: "no setting allows more" in ctl("why", waiting), "the ceiling")
    site, = relay.api.get("/status").ok()["sites"]
    trip, each = site["roundTripMs"], site["messagesPerConnection"]
    assert trip >= EHLO_MS - 1

    assert (f"  Site {SITE}: 20 connections in a window of 20, round trip {trip} ms, "
            f"{each:.1f} messages per connection\n") in ctl("why", waiting)
    row = rf"^{SITE} +default +- +20 +20 +{trip}ms +{each:.1f} +the widest window allowed$"
    for command in (["status"], ["top", "--count=1"]):
        assert re.search(row, ctl(*command), re.M), ctl(*command)

    metrics = scrape(relay)
    assert {name: value for name, value in metrics.items() if "_site_" in name} == {
        f"godwit_site_connections{{{labels(SITE)}}}": 20,
        f"godwit_site_window{{{labels(SITE)}}}": 20,
        f"godwit_site_round_trip_seconds{{{labels(SITE)}}}": trip / 1000,
        f"godwit_site_messages_per_connection{{{labels(SITE)}}}": each,
        f'godwit_site_bound{{{labels(SITE)},bound="ceiling"}}': 1}
    assert metrics['godwit_sites{bound="ceiling"}'] == 1
    subprocess.run(["promtool", "check", "metrics"], input=relay.api.get("/metrics").body,
                   check=True)

    hold.release()
    relay.wait_for_events("ACCEPTED", 151)
    assert re.search(rf"^{SITE} +default +- +\d+ +20 +\d+ms +7\.[56] +-$", ctl("status"), re.M)


def test_a_site_is_listed_once_though_a_domain_of_it_has_a_limit(relay, sink, dns):
    add_site(dns, SITE, "a.test", "b.test")
    hold = sink.hold("DOT")
    relay.start(BY_MX | {"domainConfig": {"a.test": {"connections": 1}}})
    relay.send(to=["1@a.test", "2@a.test", "3@a.test", "4@a.test", "1@b.test"])
    hold.wait_until_reached(2)
    site, = relay.api.get("/status").ok()["sites"]
    assert (site["connections"], site["bound"]) == (2, "connections")
    assert relay.api.get("/metrics").text.count("godwit_site_connections{") == 1
    hold.release()


def test_only_the_busiest_sites_get_metrics_of_their_own(relay, sink, dns):
    for n in range(60):
        add_site(dns, f"mx.d{n}.test", f"d{n}.test")
    add_site(dns, "mx.quiet.test", "quiet.test")
    hold = sink.hold("DOT")
    relay.start(BY_MX | {"domainConfig": {"default": {"connections": 1}}}).send(to="1@quiet.test")
    hold.wait_until_reached(1)
    metrics = scrape(relay)
    assert metrics['godwit_sites{bound="none"}'] == 1
    assert not any("_site_" in name for name in metrics)

    relay.send(to=[f"{n}@d{n % 60}.test" for n in range(240)])
    relay.wait_for(lambda: scrape(relay)['godwit_sites{bound="connections"}'] == 60, "all to wait")
    assert sum(name.startswith("godwit_site_window{") for name in scrape(relay)) == 50
    hold.release()


@pytest.mark.needs(*PROGRAMS)
def test_the_console_shows_a_full_window(relay, sink, dns, store):
    with contextlib.closing(Browser()) as browser:
        hold, waiting = fill_the_window(relay, sink, dns)
        browser.open(relay.api_port, "providers")
        browser.find("td[data-title='Bound by']", "the widest window allowed")
        assert browser.texts("td[data-title='Window']") == ["20"]
        assert int(browser.texts("td[data-title='Round trip']")[0].split()[0]) >= EHLO_MS - 1
        browser.click("input[aria-label='Name']")
        browser.press("elsewhere")
        browser.find(".placeholder", "No site in use has such a name")
        browser.open(relay.api_port, f"message/{waiting}")
        assert "20 connections in a window of 20" in browser.find(".subtext", SITE).text
        assert browser.complaints() == []
    hold.release()
