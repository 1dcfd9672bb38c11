"""The WildDuck plugin, against a stand-in. t/interop tells the same story to the real one."""

import contextlib

import pytest

from access_support import HASH
from harness import free_port
from wildduck_support import (KEY, StandIn, WildDuckApi, greeted, login_code, session_of,
                              settings_for, tell_the_story)


@pytest.fixture
def server(redis):
    with contextlib.closing(StandIn(redis)) as stand_in:
        yield stand_in


def test_the_story(relay, sink, redis, server):
    tell_the_story(relay, sink, redis, server)


def test_it_keeps_to_its_interfaces(relay, sink, redis, server, store, folder):
    api = WildDuckApi(server.port)
    ann = api.add_user("ann")
    (folder / "passwords").write_text(f"bob:{HASH}\n")
    with_file, without_file, local = free_port(), free_port(), free_port()
    logins = {"enabled": True, "host": "127.0.0.1", "processes": 1, "authentication": True}
    relay.configure(settings_for(server, redis, disableUploads=True))
    relay.start({"dbs": {"redis": None}, "smtpInterfaces": {
        "feeder": {"authOptional": True},
        "file": logins | {"port": with_file, "passwordFile": folder / "passwords"},
        "bare": logins | {"port": without_file},
        "local": logins | {"port": local, "authentication": False}}})
    assert login_code(relay, "bob", "secret", with_file) == 235
    assert login_code(relay, "bob", "wrong", with_file) == 535
    assert login_code(relay, "bob", "secret", without_file) == 535
    with contextlib.closing(greeted(relay)) as client:
        assert client.mail("ann@duck.test")[0] == 530
    relay.send(sender="cron@origin.test", port=local)
    assert sink.wait_for_message().sender == "cron@origin.test"

    sink.on("RCPT", "451 4.3.0 Later")
    with session_of(relay, "ann") as client:
        client.sendmail("boss@duck.test", "a@example.test", "Subject: Hi\r\n\r\n")
    queue_id = relay.wait_for_event("DEFERRED", **{"from": "ann@duck.test"})["id"]
    stored, = (each for each in store.messages() if each.id == queue_id)
    assert "keepsCopy" not in repr(stored.envelope)
    assert not api.sent(ann) and relay.lines("set dbs.redis", level="warn")


def test_copies_stay_within_the_scripts_memory(relay, sink, redis, server):
    api = WildDuckApi(server.port)
    ann, sink.hash_only = api.add_user("ann"), True
    relay.configure(settings_for(server, redis))
    relay.start({"smtpInterfaces": {"feeder": {"maxSize": "50MB"}}})
    megabyte = (b"x" * 998 + b"\r\n") * 1000
    with session_of(relay, "ann") as client:
        client.mail("ann@duck.test")
        client.rcpt("a@example.test")
        client.docmd("DATA")
        client.send(b"Subject: Abandoned\r\n\r\n" + 30 * megabyte)
    with session_of(relay, "ann") as client:
        for size in 30, 45:
            client.sendmail("ann@duck.test", "a@example.test", b"\r\n" + size * megabyte)
    sink.wait_for_messages(2)
    copy, = api.sent(ann)
    assert copy.endswith(b"\r\n\r\n" + 30 * megabyte)
    assert len(relay.lines("no copy in Sent.*no memory", level="warn")) == 1


@pytest.mark.parametrize("key", [KEY, "modules/zonemta-wildduck", "wildduck"])
def test_a_public_configuration_is_told_what_to_change(relay, key):
    relay.configure({"plugins": {key: {
        "enabled": ["receiver", "sender"], "interfaces": ["feeder"], "hostname": "example.com",
        "srs": {"enabled": True, "secret": "secret value", "rewriteDomain": "example.com"},
        "dkim": {"signTransportDomain": False}, "gelf": {"enabled": False}}}})
    refused = relay.run("--check-config")
    assert refused.returncode == 1
    assert 'add apiUrl = "' in refused.stderr and "set srs.enabled = false" in refused.stderr
    relay.configure({"plugins": {key: {"apiUrl": "http://127.0.0.1:1", "srs": {"enabled": False}}}})
    assert relay.run("--check-config").returncode == 0
