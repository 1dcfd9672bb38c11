"""A stolen password is stopped, an honest campaign is not, and the operator sees who is sending.

GODWIT_FULL_SIZE=1 runs the stories with 20,000 spams and a campaign of 3,000.
"""

import contextlib
import os
import random
import socket
import threading
import time

import pytest

from access_support import add_tenant, logged_in, send_as
from harness import Sink
from harness.api import Api
from harness.ctl import Ctl
from intake_support import feeder
from queue_support import search, why

FULL_SIZE = bool(os.environ.get("GODWIT_FULL_SIZE"))
SPAMS, CAMPAIGN = (20000, 3000) if FULL_SIZE else (1200, 600)
LOGINS = feeder(authentication=True, authOptional=True)
DEAD = "550 5.1.1 No such user"


def addresses(count, dead_percent, domains=20):
    rolls = random.Random(count)
    return [f"{'dead' if rolls.random() * 100 < dead_percent else 'live'}{n}@d{n % domains}.test"
            for n in range(count)]


def send_all(relay, recipients, each):
    """As the login acme. Returns how many were accepted before the first refusal."""
    with logged_in(relay, "acme") as client:
        for start in range(0, len(recipients), each):
            batch = recipients[start:start + each]
            client.write("MAIL FROM:<me@acme.test>\r\n"
                         + "".join(f"RCPT TO:<{to}>\r\n" for to in batch))
            for _ in range(1 + len(batch)):
                client.reply(250)
            reply = client.data(b"From: me@acme.test\r\n\r\nBuy.\r\n")
            if reply.code != 250:
                assert reply.code == 451 and "paused" in reply.text
                return start
    return len(recipients)


def queue_all(relay, recipients, each):
    """Nothing is tried until all are queued, as if the spammer were faster than the verdict."""
    relay.api.put("/pauses/zone/default").ok()
    assert send_all(relay, recipients, each) == len(recipients)
    relay.api.delete("/pauses/zone/default").ok()


def tried(sink):
    return sum(line.startswith(("RCPT TO:<dead", "RCPT TO:<live")) for line in sink.commands)


def totals(api):
    days = api.get("/tenants/acme/figures").ok()["days"]
    return {key: sum(day[key] for day in days) for key in days[0] if key != "date"}


def wait_until_settled(relay, sink):
    def settled():
        figures = totals(relay.api)
        return (relay.api.get("/status").ok()["zones"][0]["sending"] == 0
                and figures["bounced"] + figures["delivered"] >= tried(sink))
    relay.wait_for(settled, "the last attempts to end")


def test_a_stolen_password_is_stopped_and_its_mail_deleted(relay, sink, store):
    sink.on("RCPT", DEAD, match="dead")
    acme = add_tenant(relay.start(LOGINS), "acme")
    other = add_tenant(relay, "other")
    ctl = Ctl(relay.config_path)
    send_all(relay, [f"friend{n}@example.test" for n in range(300)], 100)
    relay.wait_for_events("ACCEPTED", 300)

    queue_all(relay, addresses(SPAMS, 80), 400)
    paused = relay.wait_for_event("PAUSED", tenant="acme", cause="bounces")
    wait_until_settled(relay, sink)
    count = tried(sink)
    print(f"{count} of {SPAMS} were tried")
    assert 100 < count <= 400 and "hard bounces" in paused.fields["reason"]
    assert 'godwit_tenant_paused{tenant="acme",cause="bounces"} 1' in relay.api.get("/metrics").text

    relay.restart()
    assert send_all(relay, ["new@example.test"], 1) == 0
    assert acme.post("/send", {"from": "me@acme.test", "to": "r@example.test"}).status == 429
    assert acme.delete("/pauses/tenant/acme").status == 403
    assert acme.post("/queue/actions/delete", {"all": True}).ok()["changed"] == 0
    relay.wait_for_event("ACCEPTED", id=send_as(other, "other"), tenant="other")
    rows = search(relay, tenant="acme", limit=1000)
    notices = [row for row in rows if row["sender"] == ""]
    assert len(rows) - len(notices) == SPAMS - count and tried(sink) == count
    told = sum(mail.sender == "" for mail in sink.accepted)
    assert len(notices) + told == totals(acme)["bounced"]
    assert notices and "The tenant acme is paused" in why(relay, notices[0]["id"])["text"]
    relay.wait_for(lambda: relay.api.get("/top").ok()["counted"], "the backlogs to be counted")
    first = relay.api.get("/top?by=backlog").ok()["senders"][0]
    assert (first["name"], first["backlog"], first["pause"]["cause"]) == (
        "acme", len(rows), "bounces")
    assert "hard bounces" in ctl("tenant", "figures", "acme")

    ctl("delete", "--tenant=acme")
    store.wait_until_empty()
    ctl("resume", "tenant", "acme")
    send_all(relay, ["dead@example.test", "friend@example.test"], 2)
    relay.wait_for_event("REJECTED", to="dead@example.test")
    assert totals(acme)["received"] == 300 + SPAMS + 2
    assert not relay.api.get("/pauses").ok()["pauses"]


WORDINGS = ("550 5.1.1 The email account that you tried to reach does not exist",
            "550 5.5.0 Requested action not taken: mailbox unavailable (S2017062302)",
            "550 5.4.1 Recipient address rejected: Access denied",
            "554 delivery error: dd This user doesn't have a yahoo.com account",
            "552 1 Requested mail action aborted, mailbox not found",
            "553 sorry, that address is not in my list of allowed recipients",
            "550 Unrouteable address", "550 No", "550 5.7.1 Message rejected as spam",
            "550 5.2.1 This mailbox is disabled", "551 User not local")


def test_every_refusal_for_good_counts_but_a_full_mailbox(relay, sink, dns):
    for n, reply in enumerate((*WORDINGS, "552 5.2.2 Mailbox full")):
        sink.on("RCPT", reply, match=f"<dead{n}@")
    dns.add("example.test", "A", "127.0.0.1")
    dns.add("null.test", "MX", "0 .")
    acme = add_tenant(relay.start(LOGINS | {"zones": {"default": {"host": None}},
                                            "plugins": {"core/email-bounce": False}}), "acme")
    send_all(relay, [f"dead{n}@example.test" for n in range(len(WORDINGS) + 1)]
             + ["r@nowhere.test", "r@null.test"], 100)
    expected = {"bounced": len(WORDINGS) + 2, "failed": 1, "deferred": 0}
    relay.wait_for(lambda: totals(acme).items() >= expected.items(), "the outcomes")


@pytest.mark.parametrize("each", [1, 100] if FULL_SIZE else [100])
def test_dead_addresses_at_one_slow_provider_stop_a_tenant_of_good_standing(relay, sink, dns, each):
    """The live addresses, each at a domain of its own, could all be gone before it answers."""
    slow = Sink(host="127.0.0.2", port=sink.port)
    slow.on("RCPT", DEAD)
    hold = slow.hold("RCPT")
    spam = [f"dead{n}@slow.test" if n % 5 else f"live{n}@d{n // 5 % 1000}.test"
            for n in range(max(SPAMS, 2500))]
    for domain in {to.partition("@")[2] for to in spam}:
        dns.add(domain, "A", "127.0.0.2" if domain == "slow.test" else "127.0.0.1")
    with contextlib.closing(slow):
        add_tenant(relay.start(LOGINS | {"zones": {"default": {"host": None}},
                                         "plugins": {"core/email-bounce": False}}), "acme")
        send_all(relay, [f"friend{n}@d0.test" for n in range(300)], 100)
        relay.wait_for_events("ACCEPTED", 300)
        threading.Timer(2, hold.release, [DEAD]).start()
        send_all(relay, spam, each)
        relay.wait_for_event("PAUSED", tenant="acme")
        relay.wait_for(lambda: relay.api.get("/status").ok()["zones"][0]["sending"] == 0, "the end")
        print(f"{tried(slow)} dead and {tried(sink)} live of {len(spam)} were tried")
        assert tried(slow) + tried(sink) <= 400


def test_released_mail_goes_and_new_mail_is_judged_afresh(relay, sink):
    sink.on("RCPT", DEAD, match="dead")
    add_tenant(relay.start(LOGINS | {"plugins": {"core/email-bounce": False}}), "acme")
    queue_all(relay, addresses(500, 80), 100)
    relay.wait_for_event("PAUSED", tenant="acme")
    wait_until_settled(relay, sink)
    assert tried(sink) < 250
    relay.api.delete("/pauses/tenant/ACME").ok()
    relay.wait_for(lambda: tried(sink) == 500, "the released mail")
    wait_until_settled(relay, sink)
    assert len(relay.events("PAUSED", tenant="acme")) == 1
    fresh = [to.replace("@", "b@") for to in addresses(300, 80)]  # The dead ones are suppressed.
    queue_all(relay, fresh, 10)
    relay.wait_for_events("PAUSED", 2, tenant="acme")
    wait_until_settled(relay, sink)
    assert tried(sink) < 500 + 250

    waiting = 800 - tried(sink)
    relay.api.delete("/tenants/acme").ok()
    relay.wait_for_events("DELETED", waiting)
    send_as(add_tenant(relay, "acme"), "acme")
    assert totals(relay.api)["received"] == 1
    relay.wait_for(lambda: not relay.api.get("/pauses").ok()["pauses"], "the pause to go too")
    assert relay.api.put("/pauses/tenant/nobody").status == 404


@pytest.mark.store("mongodb")
def test_nodes_stop_a_flood_together_and_are_released_together(make_relay, sink, store):
    sink.on("RCPT", DEAD, match="dead")
    nodes = [make_relay({"queue": {"instanceId": name}}).start(LOGINS) for name in ("one", "two")]
    token = add_tenant(nodes[0], "acme").token
    for node in nodes:
        node.wait_for_event("NODE_UP")
        node.wait_for(lambda: Api(node.api_port, token).get("/access").status == 200, "the tenant")
    hold = sink.hold("MAIL")
    spam = addresses(SPAMS, 80)
    for node, half in zip(nodes, (spam[::2], spam[1::2])):
        assert send_all(node, half, 200) == len(half)
    hold.release()
    for node in nodes:
        node.wait_for(lambda: node.api.get("/pauses").ok()["pauses"], "the pause")
    for node in nodes:
        wait_until_settled(node, sink)
    print(f"{tried(sink)} of {SPAMS} were tried")
    assert tried(sink) <= 400 and all(node.events("REJECTED") for node in nodes)
    assert sum(len(node.events("PAUSED")) for node in nodes) == 1

    Ctl(nodes[0].config_path)("delete", "--tenant=acme")
    nodes[0].api.delete("/pauses/tenant/acme").ok()
    nodes[1].wait_for(lambda: not nodes[1].api.get("/pauses").ok()["pauses"], "the release")
    queue_id = send_as(Api(nodes[1].api_port, token), "acme")
    nodes[1].wait_for(lambda: any(node.events("ACCEPTED", id=queue_id) for node in nodes), "it")
    assert not nodes[0].api.get("/pauses").ok()["pauses"]


def test_an_honest_first_campaign_is_not_held_up(relay, sink, dns):
    """One provider greylists, one never greets, and one stalls in the middle."""
    sink.on("RCPT", DEAD, match="dead")
    sink.on("RCPT", "451 4.7.1 Greylisted, try again later", match="@d0.test")
    sink.hold("RCPT", match="@d1.test")
    for n in range(10):
        dns.add(f"d{n}.test", "MX", f"10 mx{n}.test.")
        dns.add(f"mx{n}.test", "A", "127.0.0.2" if n == 2 else "127.0.0.1")
    dns.add("acme.test", "A", "127.0.0.1")
    recipients = addresses(CAMPAIGN, 3, domains=10)
    reachable = [to for to in recipients if not to.endswith(("@d0.test", "@d1.test", "@d2.test"))]
    with socket.create_server(("127.0.0.2", sink.port)):
        acme = add_tenant(relay.start(LOGINS | {"zones": {"default": {"host": None}}}), "acme")
        began = time.monotonic()
        assert send_all(relay, recipients, 100) == CAMPAIGN
        dead = sum(to.startswith("dead") for to in reachable)
        expected = {"delivered": len(reachable) - dead, "bounced": dead, "deferred": CAMPAIGN // 10}
        relay.wait_for(lambda: totals(acme).items() >= expected.items(), "the campaign")
        print(f"{CAMPAIGN} took {time.monotonic() - began:.1f} s")
        assert not relay.events("PAUSED")
        relay.kill()


def test_a_tenant_does_not_wait_behind_anothers_many_domains_and_senders(relay, sink):
    relay.start({"zones": {"default": {"connections": 1}}})
    wide, narrow = add_tenant(relay, "wide"), add_tenant(relay, "narrow")
    hold = sink.hold("DOT")
    for n in range(8):
        wide.post("/send", {"from": f"s{n}@wide.test",
                            "to": [f"r@d{n}-{m}.test" for m in range(25)]}).ok()
    for _ in range(40):
        send_as(narrow, "narrow")
    hold.release()
    senders = [mail.sender for mail in sink.wait_for_messages(240)]
    assert senders[:100].count("me@narrow.test") == 40


def test_plain_logins_are_ranked_and_their_pause_holds_their_bounces(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    hold = sink.hold("RCPT", match="dead")
    relay.start()

    def send(user, *to):
        return relay.api.post("/send", {"from": "me@origin.test", "to": to},
                              headers={"X-Authenticated-User": user}).ok()["id"]

    send("Ann", "dead@example.test")
    send("bob", "a@example.test", "b@example.test")
    hold.wait_until_reached()
    relay.api.put("/pauses/user/ann").ok()
    hold.release(DEAD)
    notice = relay.wait_for_event("QUEUE_BOUNCE").fields["notice"]
    relay.wait_for(lambda: search(relay, user="ann", reply="was paused"), "the notice to be held")
    relay.wait_for_events("DEFERRED", 2)

    def ranking(by):
        state, = Ctl(relay.config_path).json("top", "--count=1", f"--by={by}")
        return [(each["name"], each["received"], each["bounced"], each["backlog"])
                for each in state["senders"]]

    assert ranking("volume") == [("bob", 2, 0, 2), ("ann", 1, 1, 1)] == ranking("bounces")[::-1]
    assert "[paused] user ann" in Ctl(relay.config_path)("top", "--count=1")
    assert not any("me@origin.test" in line for line in sink.commands if line.startswith("RCPT"))
    sink.behave()
    relay.api.delete("/pauses/user/ann").ok()
    relay.wait_for_event("ACCEPTED", id=notice)
