"""Suppressions that belong to a tenant, or to a list, and have a reason."""

import os
import signal

import pytest

from access_support import add_tenant, send_as
from harness import EmbeddedStore
from harness.ctl import Ctl
from harness.store_tools import godwitctl

DEAD = "550 5.1.1 No such user"


def fate(relay, queue_id):
    """ACCEPTED, or the reason for which it was suppressed, or REJECTED."""
    event = relay.wait_for(lambda: relay.events("ACCEPTED", id=queue_id)
                           or relay.events("REJECTED", id=queue_id), "an outcome")[0]
    return event.fields.get("reason", "REJECTED" if event.fields["code"] != "250" else "ACCEPTED")


def entries(api, query=""):
    return [(each["address"], each["list"], each["reason"])
            for each in api.get(f"/suppressions?{query}").ok()["suppressions"]]


def test_a_dead_address_stops_only_its_tenants_mail_and_the_sender_is_told(relay, sink, store):
    sink.on("RCPT", DEAD, match="gone@")
    sink.on("RCPT", "552 5.2.2 Mailbox full", match="full@")
    acme, other = add_tenant(relay.start(), "acme"), add_tenant(relay, "other")
    for queue_id in (send_as(acme, "acme", to="gone@example.test"),
                     send_as(acme, "acme", to="full@example.test"),
                     relay.send(to="gone@example.test")):
        assert fate(relay, queue_id) == "REJECTED"
    relay.wait_for_event("SUPPRESSED", tenant="acme", reason="dead")
    assert entries(acme) == entries(relay.api, "tenant=acme") == [
        ("gone@example.test", None, "dead")]
    assert entries(other) == entries(relay.api) == []
    assert relay.api.get("/suppressionlist").ok()["suppressed"] == []
    for verb, path in ("GET", "/suppressions"), ("GET", "/suppressions/export"):
        assert other.request(verb, f"{path}?tenant=acme").status == 403
    assert other.post("/suppressions/import?tenant=acme", body=b"a@b.test").status == 403
    assert other.delete("/suppressions", {"address": "gone@example.test"}).ok()["removed"] == []

    sink.behave()
    relay.restart()
    both = send_as(acme, "acme", to=["well@example.test", "GONE@Example.test"])
    relay.wait_for_event("REJECTED", id=both, category="suppressed", reason="dead")
    relay.wait_for_event("ACCEPTED", id=both, to="well@example.test")
    relay.wait_for(lambda: [each for each in sink.messages if each.recipients == ["me@acme.test"]
                            and b"Suppressed (dead)" in each.data], "the notice")
    assert sum(day["bounced"] for day in acme.get("/tenants/acme/figures").ok()["days"]) == 1
    assert fate(relay, send_as(other, "other", to="gone@example.test")) == "ACCEPTED"

    assert acme.delete("/suppressions", {"address": "Al <Gone@example.test>"}).ok()["removed"]
    assert fate(relay, send_as(acme, "acme", to="gone@example.test")) == "ACCEPTED"
    acme.post("/suppressions", {"address": "r@example.test"}).ok()
    relay.api.delete("/tenants/acme").ok()
    assert entries(add_tenant(relay, "acme")) == []


def test_with_a_return_domain_a_dead_address_is_suppressed_until_it_expires(relay, sink, store):
    sink.on("RCPT", DEAD, match="gone@")
    relay.start({"returnDomain": "bounces.test", "suppression": {"deadLifetime": "2s"}})
    relay.api.post("/suppressions", {"address": "kept@example.test", "reason": "complaint"}).ok()
    relay.send(to="gone@example.test")
    relay.wait_for_event("SUPPRESSED", address="gone@example.test")
    relay.wait_for(lambda: len(entries(relay.api)) == 1, "the expiry")
    sink.behave()
    assert fate(relay, relay.send(to="gone@example.test")) == "ACCEPTED"
    assert fate(relay, relay.send(to="kept@example.test")) == "complaint"


def test_csv_goes_in_and_out_and_a_list_stops_only_its_own_mail(relay, store, folder):
    acme = add_tenant(relay.start(), "acme")
    rows = ["Reason;E-Mail;List", "unsubscribed;Ann <ANN@example.test>;News",
            "unsubscribed;ann@example.test;aaa", "unsubscribed;all@example.test;",
            "bounce;=cmd@example.test;", *(f";r{n}@example.test;" for n in range(1100))]
    refused = acme.post("/suppressions/import", body="\n".join([*rows, ";nobody;"]).encode())
    assert refused.status == 400 and "line 1106" in refused.json["error"] and not entries(acme)
    form = acme.post("/suppressions/import", body=b"--b\r\n\r\na@example.test\r\n--b--\r\n",
                     headers={"Content-Type": "multipart/form-data; boundary=b"})
    assert form.status == 400 and "--data-binary" in form.json["error"]
    saved = "\r\n".join(rows).encode("utf-16")
    assert acme.post("/suppressions/import", body=saved).ok() == {"added": 1104}

    relay.restart()
    for to, name, expected in [("ann", "news", "unsubscribe"), ("ann", "offers", "ACCEPTED"),
                               ("ann", None, "ACCEPTED"), ("all", "offers", "unsubscribe"),
                               ("all", None, "ACCEPTED"), ("r999", "news", "manual")]:
        assert fate(relay, send_as(acme, "acme", to=f"{to}@example.test",
                                   list={"id": name} if name else {})) == expected, (to, name)

    ctl, file = Ctl(relay.config_path), folder / "out.csv"
    exported = ctl("suppress", "export", "--tenant=acme")
    assert exported.count("\r\n") == 1105 and "\n'=cmd@example.test,,dead," in exported
    file.write_bytes(exported.encode())
    assert "1104" in ctl("suppress", "import", file)
    assert relay.api.get("/suppressions/export").text == exported
    assert len(ctl.json("suppress", "list", "--own", "--limit=0")) == 1104
    ctl("suppress", "remove", "--list=news", "ann@example.test")
    ctl("suppress", "add", "--list=b", "--reason=unsubscribe", "ann@example.test")
    assert [each["list"] for each in ctl.json("suppress", "list", "--own", "ann@example.test")] == [
        "aaa", "b"]


@pytest.mark.store("mongodb")
def test_an_entry_holds_on_another_node_and_moves_with_the_store(make_relay, store, folder):
    first, second = (make_relay({"queue": {"instanceId": name}}).start() for name in "ab")
    assert fate(second, second.send()) == "ACCEPTED"
    first.api.post("/suppressions", {"address": "ann@example.test"}).ok()
    second.wait_for(lambda: fate(second, second.send(to="ann@example.test")) == "manual", "it", 5)
    store.wait_until_empty()
    first.stop()
    second.stop()

    embedded = EmbeddedStore(folder / "moved")
    first.configure({"queue": {"path": str(embedded.path)}})
    moved = godwitctl(first, "move", "--to=embedded")
    assert moved.returncode == 0, moved
    first.start({"queue": {"backend": "embedded"}})
    assert fate(first, first.send(to="ann@example.test")) == "manual"


def test_mail_that_may_be_suppressed_waits_for_the_store(relay, sink):
    relay.start().api.post("/suppressions", {"address": "ann@example.test"}).ok()
    reader = relay.child("store/reader")
    os.kill(reader, signal.SIGSTOP)
    try:
        waiting = relay.send(to="ann@example.test")
        assert fate(relay, relay.send(to="bob@elsewhere.test")) == "ACCEPTED"
        assert not any("ann@" in command for command in sink.commands)
    finally:
        os.kill(reader, signal.SIGCONT)
    assert fate(relay, waiting) == "manual"
