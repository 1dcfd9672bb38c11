"""POST /send-batch makes a personal message for each recipient, and only one."""

import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from access_support import add_tenant
from harness import wait_for
from harness.api import Upload
from harness.faults import Faults
from harness.milter import Milter, packet
from lua_support import install

TEMPLATE = {"from": "news@origin.test", "subject": "For {{name}}", "text": "Hello {{name}}."}
KEY = {"Idempotency-Key": "spring"}


def batch_of(count, **fields):
    return {"template": TEMPLATE | fields, "recipients": [
        {"to": f"r{n}@example.test", "values": {"name": n}} for n in range(count)]}


def send(api, batch, **options):
    return api.post("/send-batch", batch, **options)


def statuses(reply):
    return [answer["status"] for answer in reply["recipients"]]


def assert_each_got_one(sink, store, count):
    store.wait_until_empty()
    assert sorted(message.parsed["Subject"] for message in sink.messages) == sorted(
        f"For {n}" for n in range(count))


def test_values_stay_values_and_a_fault_is_one_recipients(relay, sink, store):
    name = 'Jüri "<b>" {{price}} =?utf-8?q?x?=, x@y.test\r\nBcc: z@example.test'
    reply = send(relay.start().api, {
        "template": TEMPLATE | {
            "from": "{{name}} <news@origin.test>", "tags": ["spring"],
            "html": '<a href="https://shop.test/?q={{name}}">{{name}}</a> {{price}}'},
        "values": {"price": 19.99},
        "recipients": [
            {"to": {"name": "J", "address": "j@example.test"}, "values": {"name": name},
             "tags": ["b"]},
            "lacking@example.test",
            {"to": "nobody", "values": {"name": 1}},
            {"to": "a@example.test, b@example.test", "values": {"name": 1}},
            {"email": "a@example.test"},
            {"to": "zero@example.test", "values": {"name": 0, "price": 5}}]}).ok()
    assert (reply["queued"], reply["failed"], reply["deferred"]) == (2, 4, 0)
    first, *failed, last = reply["recipients"]
    for answer, cause in zip(failed, ['"name" is missing', '"nobody"', "exactly one", '"email"']):
        assert cause in answer["error"]
    assert (first["to"], failed[0]["to"]) == ("j@example.test", "lacking@example.test")
    relay.wait_for_event("ACCEPTED", id=first["id"], to="j@example.test", tags="spring,b")
    relay.wait_for_event("ACCEPTED", id=last["id"], tags="spring")

    message = sink.wait_for_message("j@example.test").parsed
    line = name.replace("\r\n", " ")
    assert message["Subject"] == f"For {line}" and "Bcc" not in message
    [author] = message["From"].addresses
    assert author.addr_spec == "news@origin.test"
    assert message.get_body("plain").get_content() == f"Hello {name}."
    html = message.get_body("html").get_content()
    assert "?q=J%C3%BCri%20%22%3Cb" in html and html.endswith("</a> 19.99")
    assert ">Jüri &quot;&lt;b&gt;&quot; {{price}}" in html
    assert sink.wait_for_message("zero@example.test").parsed["Subject"] == "For 0"
    store.wait_until_empty()
    assert len(sink.messages) == 2


def test_a_bad_request_queues_nothing_and_leaves_its_key_free(relay):
    api = relay.start().api
    for batch, cause in [(batch_of(2, html="<a href={{name}}>"), "template's html"),
                         (batch_of(2, subject="{{name"), "no placeholder"),
                         (batch_of(2, **{"from": "nobody"}), "makes no message"),
                         (batch_of(0), "1 to 10000"), (batch_of(10001), "1 to 10000"),
                         (TEMPLATE, 'not "from"')]:
        reply = send(api, batch, headers=KEY)
        assert reply.status == 400 and cause in reply.json["error"]
    assert "Invalid JSON" in api.post("/send-batch", body=b"{").json["error"]
    assert not relay.events("QUEUED")
    assert send(api, batch_of(1), headers=KEY).ok()["queued"] == 1
    assert send(api, batch_of(2), headers=KEY).status == 422
    assert api.post("/send", TEMPLATE | {"to": "a@example.test"}, headers=KEY).status == 422


def test_large_messages_arrive_whole(relay, sink, store):
    filler = "".join(f"{n:070}\n" for n in range(20000))
    assert send(relay.start().api, batch_of(5, text=filler + "{{name}}\n")).ok()["queued"] == 5
    for n in range(5):
        body = sink.wait_for_message(f"r{n}@example.test").body
        assert body.decode().replace("\r\n", "\n") == f"{filler}{n}\n"


def test_a_hook_sees_each_message_and_is_not_asked_twice(relay, sink, store):
    install(relay, """
        local refused = false
        app.addHook("message:queue", function(envelope)
            if envelope.to[1] == "r1@example.test" and not refused then
                refused = true
                return app.reject("550 Not this one")
            end
        end)""")
    reply = send(relay.start().api, batch_of(3), headers=KEY).ok()
    assert statuses(reply) == ["queued", "failed", "queued"]
    assert "Not this one" in reply["recipients"][1]["error"]
    again = send(relay.api, batch_of(3), headers=KEY)
    assert again.ok() == reply and again.headers["Idempotent-Replayed"] == "true"


def test_a_milter_judges_each_message_and_a_repeat_sends_what_it_deferred(relay, sink, store):
    verdicts, batch = {b"Hello 1.": packet("r"), b"Hello 2.": packet("t")}, batch_of(40)
    judged, waiting = [], []

    def judge(body):
        waiting.append(len(milter.talks) - len(judged))
        judged.append(body)
        return verdicts.pop(body.strip(), packet("c"))

    with contextlib.closing(Milter()) as milter:
        milter.replies = {"B": judge, "E": packet("h", "X-Seen", "yes") + packet("c")}
        relay.start({"plugins": {"core/milter": {"enabled": True, "servers": [milter.address]}}})
        first, second = (statuses(send(relay.api, batch, headers=KEY).ok()) for _ in range(2))
    assert max(waiting) <= 16
    assert first == ["queued", "failed", "deferred"] + ["queued"] * 37
    assert second == ["queued", "failed"] + ["queued"] * 38
    store.wait_until_empty()
    assert sorted((each.recipients, each.body.strip(), each.parsed["X-Seen"])
                  for each in sink.messages) == sorted(
        ([f"r{n}@example.test"], b"Hello %d." % n, "yes") for n in range(40) if n != 1)


def test_a_tenant_is_held_to_its_domains_and_its_quota(relay, sink, store):
    acme = add_tenant(relay.start(), "acme", quota={"hour": 3})
    batch = batch_of(6, **{"from": "news@{{domain}}"}) | {"values": {"domain": "acme.test"}}
    batch["recipients"][0]["values"]["domain"] = "other.test"
    first = send(acme, batch, headers=KEY).ok()
    assert (first["queued"], first["failed"], first["deferred"]) == (3, 1, 2)
    assert "other.test" in first["recipients"][0]["error"]
    assert all(answer["retryAfter"] > 0 and "quota" in answer["error"]
               for answer in first["recipients"] if answer["status"] == "deferred")

    relay.api.put("/tenants/acme", {"quota": {"hour": 5}}).ok()
    second = send(acme, batch, headers=KEY).ok()
    assert statuses(second) == ["failed"] + ["queued"] * 5
    assert all(old == new for old, new in zip(first["recipients"], second["recipients"])
               if old["status"] != "deferred")
    store.wait_until_empty()
    assert len(sink.messages) == 5
    assert all("d=acme.test" in message.parsed["DKIM-Signature"] for message in sink.messages)


def test_other_mail_of_the_same_sender_passes_a_batch(relay, sink):
    hold = sink.hold("mail")
    api = relay.start({"zones": {"default": {"connections": 1}}}).api
    assert send(api, batch_of(150)).ok()["queued"] == 150
    api.post("/send", TEMPLATE | {"to": "reset@example.test", "subject": "Reset"}).ok()
    hold.release()
    arrived = [message.parsed["Subject"] for message in sink.wait_for_messages(151)]
    assert arrived.index("Reset") < 20


def test_a_repeat_after_a_cut_connection_sends_nobody_two(relay, sink, store):
    api, batch = relay.start().api, batch_of(550)  # Its answers fill more than one page.
    with Upload(api, "POST /send-batch", json.dumps(batch).encode(), "Idempotency-Key: spring",
                "Content-Type: application/json"):
        relay.wait_for_event("QUEUED")
    wait_for(lambda: send(api, batch, headers=KEY).status != 409, "the first request to end")
    ids = [answer["id"] for answer in send(api, batch, headers=KEY).ok()["recipients"]]
    assert sorted(ids) == sorted(line["id"] for line in relay.wait_for_events("QUEUED", 550))
    assert_each_got_one(sink, store, 550)


def test_a_stop_lets_a_batch_finish(relay):
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(send, relay.start().api, batch_of(300))
        relay.wait_for_event("QUEUED")
        relay.stop()
        assert reply.result().ok()["queued"] == 300


def crash_within(relay, faults, store, batch):
    """With some of the messages on disk."""
    faults.arm({"embedded": "commit-flushed", "mongodb": "rows-insert"}[store.name], "kill")
    with pytest.raises((OSError, http.client.HTTPException)):
        send(relay.api, batch, headers=KEY)
    relay.kill()
    stored = {row.id for row in store.deliveries()}
    assert 0 < len(stored) < len(batch["recipients"])
    return stored


@pytest.mark.faults
def test_a_repeat_after_a_crash_sends_the_rest(relay, sink, store):
    faults, batch = Faults(relay), batch_of(300)
    stored = crash_within(relay.start(), faults, store, batch)
    reply = send(relay.start().api, batch, headers=KEY).ok()
    assert stored < {answer["id"] for answer in reply["recipients"]}
    assert_each_got_one(sink, store, 300)
    assert send(relay.api, batch, headers=KEY).ok() == reply


@pytest.mark.faults
@pytest.mark.store("mongodb")
def test_other_nodes_finish_a_dead_nodes_batch_between_them(make_relay, sink, store):
    dead, *heirs = (make_relay({"queue": {"instanceId": name}}) for name in "abc")
    faults, batch = Faults(dead, speed=4), batch_of(300)
    for heir in heirs:
        Faults(heir, speed=4)
        heir.start()
    stored = crash_within(dead.start(), faults, store, batch)

    def finish(heir):
        wait_for(lambda: send(heir.api, batch, headers=KEY).status != 409, "the adoption", 60)
        return send(heir.api, batch, headers=KEY).ok()

    with ThreadPoolExecutor(2) as pool:
        one, two = pool.map(finish, heirs)
    assert one == two and stored < {answer["id"] for answer in one["recipients"]}
    assert_each_got_one(sink, store, 300)
