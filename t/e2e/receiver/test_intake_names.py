"""Clients that are not on loopback, in a network namespace of their own."""

import contextlib
import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DnsServer, Relay, Sink, make_message
from harness.milter import Milter
from intake_support import feeder, greeted, keep_mail_queued, stored_envelope

CLONE_NEWNET = 0x40000000
NAMED, UNANSWERED, MISNAMED, BORROWED = (f"192.0.2.{n}" for n in range(1, 5))

pytestmark = [pytest.mark.root, pytest.mark.needs("ip")]


def isolated(scenario):
    """Runs scenario(relay, dns) in a thread. What that thread starts shares its namespace."""
    def run():
        if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
            pytest.skip("no network namespace can be made here")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["ip", "address", "add", "192.0.2.1/24", "dev", "lo"], check=True)
        with contextlib.closing(Sink()) as sink, contextlib.closing(DnsServer()) as dns:
            keep_mail_queued(sink)
            dns.add_ptr(NAMED, "Client.Example.test")
            dns.add_ptr(BORROWED, "client.example.test")
            dns.add("client.example.test", "A", NAMED)
            dns.add_ptr(MISNAMED, "not_a-name-.test")
            dns.fail("2.2.0.192.in-addr.arpa", "SILENCE")
            with contextlib.closing(Relay(sink=sink, dns=dns)) as relay:
                scenario(relay, dns)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def origin_host(relay, client):
    client.envelope()
    return stored_envelope(relay, client.data(make_message()).queue_id)["originhost"]


def test_the_ptr_name_is_used_if_it_is_known_in_time():
    def scenario(relay, dns):
        relay.start(feeder(allowedNetworks=["192.0.2.0/24", "127.0.0.1"]))
        for source in "127.0.0.1", UNANSWERED, MISNAMED:
            with greeted(relay, source=source) as client:
                assert origin_host(relay, client) == origin_host(relay, client) == f"[{source}]"
        with greeted(relay, source=NAMED) as client:
            relay.wait_for(lambda: origin_host(relay, client) == "client.example.test", "the name")
        with greeted(relay, source=BORROWED) as client:
            relay.wait_for(lambda: dns.asked("4.2.0.192.in-addr.arpa"), "the question")
            assert {origin_host(relay, client) for _ in range(3)} == {f"[{BORROWED}]"}
        assert not dns.asked("1.0.0.127.in-addr.arpa")

        relay.restart(feeder(disableReverseLookup=True))
        with greeted(relay, source=NAMED) as client:
            assert origin_host(relay, client) == f"[{NAMED}]"
        assert len(dns.asked("1.2.0.192.in-addr.arpa")) == 1

    isolated(scenario)


def test_a_milter_is_told_the_name_however_fast_the_client_is():
    def scenario(relay, dns):
        dns.fail("1.2.0.192.in-addr.arpa", "SILENCE")
        with contextlib.closing(Milter()) as milter:
            relay.start(feeder(allowedNetworks=["192.0.2.0/24"]) | {
                "plugins": {"core/milter": {"enabled": True, "servers": milter.address}}})
            with greeted(relay, source=UNANSWERED) as leaving:
                leaving.write(b"MAIL FROM:<>\r\n")
            with greeted(relay, source=NAMED) as client:
                client.write(b"MAIL FROM:<>\r\n")
                relay.wait_for(lambda: dns.asked("1.2.0.192.in-addr.arpa"), "the question")
                dns.recover()
                client.reply(250)
            for source in MISNAMED, BORROWED:
                with greeted(relay, source=source) as client:
                    client.envelope()
            told = {talk.macros["{client_addr}"]: (talk.texts["C"][0][0],
                                                   talk.macros["{client_name}"])
                    for talk in milter.talks if "M" in talk.commands}
            assert told[NAMED] == ("client.example.test", "client.example.test")
            for source in MISNAMED, BORROWED:
                assert told[source] == (f"[{source}]", "unknown")

    isolated(scenario)


def test_without_a_list_only_loopback_clients_are_served():
    def scenario(relay, _):
        relay.start().wait_for_line("feeder relays only for loopback clients")
        with relay.connect(source=NAMED) as client:
            assert str(client.greeting).startswith("554 5.7.1")
            assert client.read_to_end() == b""

    isolated(scenario)
