"""Runs a relay under made-up traffic, all on loopback, to look at the web console or picture it."""

import argparse
import contextlib
import itertools
import math
import random
import shutil
import time
from pathlib import Path

from harness import DEFAULT, Authority, DnsServer, Relay, Sink, make_folder
from harness.api import Api
from harness.browser import DESKTOP, Browser

PROVIDERS = {"bigmail": ["example.com"], "postbox": ["example.net", "post.example"],
             "campus": ["example.org"], "telco": ["telco.example"]}
CUSTOMERS = [("orders@shop.example", "Your order {} has shipped", "default"),
             ("no-reply@bank.example", "Your statement no. {} is ready", "default"),
             ("news@daily.example", "The Daily, issue {}", "bulk")]
NAMES = "ann bob carla dev emeka fay goran hana ivo jun kira luis mei noor olga piet".split()
REFUSALS = [("example.org", 0.3, "451 4.7.1 Greylisted, please try again in a minute"),
            ("telco.example", 0.15, "452 4.2.2 The mailbox is over its quota"),
            ("example.com", 0.04, "550 5.1.1 No such user here")]


def answer_recipient(_, line):
    return next((reply for domain, share, reply in REFUSALS
                 if domain in line and random.random() < share), DEFAULT)


def start(stack):
    def kept(thing):
        return stack.enter_context(contextlib.closing(thing))

    folder = make_folder()
    stack.callback(shutil.rmtree, folder)
    sink = kept(Sink(certificate=Authority(folder).issue("mx.example"), hash_only=True))
    sink.on("RCPT", answer_recipient)
    dns = kept(DnsServer())
    providers = {name: {"mx": [f"{name}.example"]} for name in PROVIDERS}
    providers["bigmail"] |= {"connections": 4, "messagesPerConnection": 50}
    providers["postbox"] |= {"connections": 2, "messageRate": "100/minute"}
    for name, domains in PROVIDERS.items():
        dns.add(f"mx.{name}.example", "A", "127.0.0.1")
        for domain in domains:
            dns.add(domain, "MX", f"10 mx.{name}.example.")
    for sender, _, _ in CUSTOMERS:
        dns.add(sender.partition("@")[2], "MX", "10 mx.bigmail.example.")
    by_mx = {"host": None, "port": sink.port}
    return kept(Relay(sink=sink, dns=dns)).start({
        "hostname": "out1.example.com", "providers": providers,
        "queue": {"instanceId": "out1", "deferTimes": ["1m", "5m", "30m"]},
        "zones": {"default": by_mx, "bounces": by_mx,
                  "bulk": by_mx | {"senderDomains": ["daily.example"]}}})


def add_tenants(relay):
    """Each sends a little through the API."""
    for name in "acme", "bakery":
        relay.api.put(f"/tenants/{name}", {"quota": {"day": 50000}}).ok()
        relay.api.put(f"/tenants/{name}/domains/{name}.example",
                      {"verified": True, "type": "ed25519"}).ok()
        api = Api(relay.api_port, relay.api.post(f"/tenants/{name}/tokens").ok()["token"])
        for person in NAMES:
            api.post("/send", {"from": f"hello@{name}.example", "to": f"{person}@example.net",
                               "subject": "Welcome", "text": "Hello."}).ok()


def make_trouble(relay):
    REFUSALS.insert(0, ("example.com", 1, "451 4.7.0 Too many complaints: https://help.example"))
    relay.api.put("/pauses/tenant/bakery", {"reason": "Its password may be stolen"}).ok()
    relay.api.post("/queue/actions/hold", {"domain": "example.org"}).ok()


def send_traffic(relay, seconds):
    """A steady trickle, and a newsletter that swells and ebbs."""
    domains = ["example.com"] * 3 + list(itertools.chain(*PROVIDERS.values()))
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        sender, subject, zone = random.choice(CUSTOMERS)
        swell = math.exp(-((elapsed % 240 - 130) / 45) ** 2)
        count = 1 + round(10 * swell) if zone == "bulk" else 1
        to = [f"{name}@{random.choice(domains)}" for name in random.sample(NAMES, count)]
        subject = subject.format(random.randrange(1000, 9999))
        relay.send(f"From: {sender}\nSubject: {subject}\n\nHello.\n", sender=sender, to=to)
        time.sleep(random.expovariate(4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=220, help="of traffic")
    parser.add_argument("--screenshot", type=Path, help="where to put a picture of the overview")
    parser.add_argument("--trouble", action="store_true", help="in the second half of the traffic")
    arguments = parser.parse_args()
    random.seed(1)
    with contextlib.ExitStack() as stack:
        relay = start(stack)
        print(f"http://127.0.0.1:{relay.api_port}/console/", flush=True)
        if arguments.screenshot:
            browser = stack.enter_context(contextlib.closing(Browser()))
            browser.open(relay.api_port)
        add_tenants(relay)
        if arguments.trouble:
            send_traffic(relay, arguments.seconds / 2)
            make_trouble(relay)
        send_traffic(relay, arguments.seconds / (2 if arguments.trouble else 1))
        if arguments.screenshot:
            browser.emulate((DESKTOP[0], browser.run("return document.body.scrollHeight")))
            browser.screenshot(arguments.screenshot)


if __name__ == "__main__":
    main()
