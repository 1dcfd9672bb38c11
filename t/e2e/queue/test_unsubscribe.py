"""One-click unsubscription (RFC 8058): the header fields, and the listener behind their link."""

import os
import re
import signal

import pytest

from access_support import add_tenant, send_as
from harness import free_port
from harness.api import Api
from harness.faults import Faults

ONE_CLICK = {"List-Unsubscribe": "One-Click"}
NEWS = b"From: a@origin.test\r\nList-Id: Our news <News.origin.test>\r\n\r\nHi\r\n"


def path_of(message, base):
    assert message.parsed.get_all("List-Unsubscribe-Post") == ["List-Unsubscribe=One-Click"]
    link, = message.parsed.get_all("List-Unsubscribe")
    return re.fullmatch(rf"<{re.escape(base)}(/u/[\w-]+)>", link)[1]


def behind_proxy(relay, **more):
    port = free_port()
    relay.start({"unsubscribe": {"url": "https://u.test/", "port": port}, **more})
    return Api(port)


def test_a_post_unsubscribes_from_one_list_after_the_mail_is_forgotten(relay, sink, store, ca):
    identity, port = ca.issue("bounces.test", "127.0.0.1"), free_port()
    relay.configure({"plugins": {"core/dkim": {"headerFields": ["from", "subject"]}}})
    relay.start({"returnDomain": "bounces.test", "returnPathLifetime": "1s", "unsubscribe": {
        "key": identity.key, "cert": identity.cert, "host": "127.0.0.1", "port": port}})
    acme, web = add_tenant(relay, "acme"), Api(port, None, ca.client_context())
    news = {"list": {"id": "news&co.acme.test"}}
    first = send_as(acme, "acme", to=["ann@example.test", "bob@example.test"], **news)
    ann, bob = (sink.wait_for_message(f"{name}@example.test") for name in ("ann", "bob"))
    path, bobs = (path_of(each, f"https://bounces.test:{port}") for each in (ann, bob))
    signed = re.search(r"\bh=([^;]*)", re.sub(r"\s", "", ann.parsed["DKIM-Signature"]))[1]
    assert path != bobs and {"list-unsubscribe", "list-unsubscribe-post"} <= {*signed.split(":")}
    store.wait_until_empty()
    relay.wait_for(lambda: relay.api.get(f"/return-paths/{ann.sender}").status != 200, "expiry")
    relay.restart()

    page = web.get(path)
    assert page.status == 200 and "<button>" in page.text and "news&amp;co" in page.text
    assert "ann@" not in page.text and web.request("HEAD", path).status == 200
    forged = path[:9] + "AB"[path[9] == "A"] + path[10:]
    for other in forged, path[:-4], "/u/", "/", "/health", "/suppressions":
        assert web.post(other, form=ONE_CLICK).status == web.get(other).status == 404
    assert web.delete(path).status == 405
    assert acme.get("/suppressions").ok()["suppressions"] == []

    for _ in range(2):
        assert "You are unsubscribed" in web.post(path, form=ONE_CLICK).text
    parts = b'--b\r\nContent-Disposition: form-data; name="List-Unsubscribe"\r\n\r\nOne-Click\r\n'
    assert web.post(bobs, body=parts + b"--b--\r\n",
                    headers={"Content-Type": "multipart/form-data; boundary=b"}).status == 200
    relay.wait_for_event("UNSUBSCRIBED", to="bob@example.test")
    assert len(relay.events("UNSUBSCRIBED", id=first, tenant="acme", to="ann@example.test")) == 1

    again = send_as(acme, "acme", to="ann@example.test", **news)
    relay.wait_for_event("REJECTED", id=again, reason="unsubscribe")
    relay.wait_for_event("ACCEPTED", id=send_as(acme, "acme", to="ann@example.test"))


@pytest.mark.store("mongodb")
def test_a_link_works_on_a_node_that_never_sent_mail(make_relay, sink, store):
    first, second = (make_relay({"queue": {"instanceId": name}}) for name in "ab")
    behind_proxy(first)
    first.send(NEWS)
    path = path_of(sink.wait_for_message(), "https://u.test")
    assert behind_proxy(second).post(path, form=ONE_CLICK).status == 200
    second.wait_for_event("REJECTED", id=second.send(NEWS), reason="unsubscribe")


def test_the_event_has_the_tags_without_a_return_domain_too(relay, sink, store):
    web = behind_proxy(relay)
    relay.send(b"X-Godwit-Tags: spring\r\n" + NEWS)
    message = sink.wait_for_message()
    assert "X-Godwit-Delivery" not in message.parsed
    store.wait_until_empty()
    assert web.post(path_of(message, "https://u.test"), form=ONE_CLICK).status == 200
    assert relay.wait_for_event("UNSUBSCRIBED").fields.get("tags") == "spring"


def test_only_list_mail_without_its_own_link_gets_one(relay, sink):
    behind_proxy(relay)
    relay.send(NEWS, to=[f"r{n}@example.test" for n in range(5)])
    assert len({path_of(each, "https://u.test") for each in sink.wait_for_messages(5)}) == 5
    relay.send(b"List-Unsubscribe: <mailto:x@origin.test>\r\n" + NEWS, to="own@example.test")
    own = sink.wait_for_message("own@example.test").parsed
    assert own.get_all("List-Unsubscribe") == ["<mailto:x@origin.test>"]
    assert "List-Unsubscribe-Post" not in own
    relay.send(to="plain@example.test")
    assert b"List-Unsubscribe" not in sink.wait_for_message("plain@example.test").data


def test_there_is_no_link_that_could_not_work(relay, sink, ca):
    relay.start({"returnDomain": "bounces.test"})
    relay.wait_for_event("ACCEPTED", id=relay.send())
    first = relay.send(NEWS, to=["a@example.test", "b@example.test"])
    relay.wait_for_events("ACCEPTED", 3)
    assert not any(b"List-Unsubscribe" in each.data for each in sink.wait_for_messages(3))
    warning, = relay.lines("without the unsubscription link")
    assert first in warning.text and "unsubscribe.cert" in warning.text
    assert not relay.children("unsubscribe")
    wrong = ca.issue("other.test")
    for settings, cause in [({"key": wrong.key, "cert": wrong.cert}, "is not for bounces.test"),
                            ({"url": "http://u.test"}, "https://")]:
        relay.configure({"unsubscribe": settings})
        checked = relay.run("--check-config")
        assert checked.returncode != 0 and cause in checked.stderr


def test_idle_clients_keep_nobody_out_and_only_what_is_stored_is_confirmed(relay, sink, crowd):
    web = behind_proxy(relay, queue={"storeTimeout": "1s"})
    relay.send(NEWS)
    path = path_of(sink.wait_for_message(), "https://u.test")
    crowd.extend(relay.connect(web.port, greet=False) for _ in range(1020))
    assert web.get(path).status == 200 and crowd[0].read_to_end() == b""

    relay.expect_error("store")
    writer = relay.child("store/writer")
    os.kill(writer, signal.SIGSTOP)
    try:
        assert web.post(path, form=ONE_CLICK).status == 503
    finally:
        os.kill(writer, signal.SIGCONT)
    relay.wait_for(lambda: web.post(path, form=ONE_CLICK).status == 200, "the store")
    entry, = relay.api.get("/suppressions").ok()["suppressions"]
    assert (entry["list"], entry["reason"]) == ("news.origin.test", "unsubscribe")


@pytest.mark.faults
def test_an_unsubscription_that_is_stored_too_late_is_still_one_event(relay, sink):
    faults = Faults(relay)
    web = behind_proxy(relay, queue={"storeTimeout": "1s"})
    relay.wait_for_event("ACCEPTED", id=relay.send(NEWS))
    path = path_of(sink.wait_for_message(), "https://u.test")
    relay.restart()  # The delivery's own records must not spring the fault.
    assert web.get(path).status == 200
    relay.expect_error("store")
    writer = relay.child("store/writer")
    faults.arm("record-written", "stop")
    try:
        assert web.post(path, form=ONE_CLICK).status == 503
    finally:
        os.kill(writer, signal.SIGCONT)
    relay.wait_for(lambda: web.post(path, form=ONE_CLICK).status == 200, "the store")
    relay.wait_for_event("UNSUBSCRIBED", list="news.origin.test")
    relay.stop()
    assert len(relay.events("UNSUBSCRIBED")) == 1
