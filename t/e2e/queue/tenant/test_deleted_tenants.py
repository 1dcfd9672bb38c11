"""What becomes of the queued mail of a tenant that is deleted."""

from access_support import add_tenant, send_as
from harness.tenant_journal import append_changes, change


def defer_mail_of(relay, store, *names):
    ids = [send_as(add_tenant(relay, name), name, to=f"{name}@example.test") for name in names]
    relay.wait_for(lambda: [row.defer_count for row in store.deliveries()] == [1] * len(names),
                   "the deferrals")
    return ids


def test_it_is_bounced_or_deleted_and_a_later_tenant_hears_nothing(relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later", times=3)
    relay.start({"queue": {"deferTimes": ["1h"]}})
    honest, spam, held = defer_mail_of(relay, store, "honest", "spam", "again")
    relay.api.post("/queue/actions/hold", {"id": held}).ok()

    relay.api.delete("/tenants/honest").ok()
    relay.api.delete("/tenants/spam", {"mail": "delete"}).ok()
    relay.api.delete("/tenants/again").ok()
    relay.wait_for_event("REJECTED", id=honest, code=554)
    relay.wait_for_event("DELETED", id=spam)
    later = add_tenant(relay, "again")
    for verb in ("release", "retry"):
        relay.api.post(f"/queue/actions/{verb}", {"id": held}).ok()
    store.wait_until_empty()
    assert sorted(mail.recipients[0] for mail in sink.accepted) == [
        "me@again.test", "me@honest.test"]
    assert all(b"account has been closed" in mail.data for mail in sink.accepted)
    assert not later.get("/history").ok()["events"]

    relay.wait_for_event("ACCEPTED", id=send_as(later, "again"), tenant="again")


def test_it_does_not_slip_out_while_the_tenants_are_read(relay, sink, store):
    relay.start().api.put("/pauses/zone/default").ok()
    queue_id = send_as(add_tenant(relay, "gone"), "gone")
    relay.restart({"zones": {"default": {"disabled": True}}})
    relay.api.delete("/pauses/zone/default").ok()
    relay.stop()
    append_changes(store, [*(change("login", "gone", f"l{each}", {}) for each in range(10_000)),
                           change("tenant", "gone")])
    relay.start({"zones": {"default": {"disabled": False}}})
    relay.wait_for_event("REJECTED", id=queue_id, code=554)
    assert not relay.events("ACCEPTED", id=queue_id)


def test_a_paused_tenants_mail_goes_without_notices_and_the_pause_with_it(relay, sink):
    spammer = add_tenant(relay.start(), "spam")
    relay.api.put("/pauses/zone/default").ok()
    queue_id = send_as(spammer, "spam")
    relay.api.put("/pauses/tenant/spam").ok()
    relay.api.delete("/pauses/zone/default").ok()
    relay.api.delete("/tenants/spam").ok()
    relay.wait_for_event("DELETED", id=queue_id)
    relay.wait_for_event("ACCEPTED", id=send_as(add_tenant(relay, "spam"), "spam"))
    assert len(sink.accepted) == 1
