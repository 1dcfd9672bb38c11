"""The processes that hold DKIM keys."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from access_support import add_tenant, send_as
from dkim_support import Keys
from harness import procfs
from lua_support import install
from rows_support import insert, message_of


@pytest.fixture
def keys(folder):
    return Keys(folder)


def mail_from(author):
    return f"From: {author}\nSubject: Hi\n\nHello.\n"


def traces_of(pem):
    """A line of an RSA key's text, and part of a prime as OpenSSL keeps it and as DER has it."""
    prime = serialization.load_pem_private_key(pem.encode(), None).private_numbers().p
    return [pem.splitlines()[6].encode(),
            *(prime.to_bytes(64, order)[16:48] for order in ("little", "big"))]


def memory_of(pid):
    """The writable mappings that are in use. A sanitizer's shadow of the others is left out."""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            addresses, modes = line.split()[:2]
            start, end = (int(each, 16) for each in addresses.split("-"))
            if modes.startswith("rw") and end - start < 200 << 20:
                yield os.pread(memory.fileno(), end - start, start)


def holders_of(relay, traces):
    names = {relay.pid: "master"}
    for line in relay.lines("^started "):
        names[int(line["pid"])] = line.text.split()[1]
    return {names[pid] for pid in relay.pids()
            if any(trace in part for part in memory_of(pid) for trace in traces)}


def test_key_files_reach_only_signers_and_only_when_needed(relay, sink, keys, folder):
    used, unused = keys.file("a.test", "r"), keys.file("b.test", "r")
    settings = {**keys.plugin(), "dkim": {"keyFolder": str(keys.folder)}}
    if os.geteuid() == 0:
        settings["user"] = "nobody"
    relay.start(settings)
    retired = relay.children("signer") + relay.children("sender")
    relay.reload()
    procfs.wait_until_gone(*retired)
    relay.send(mail_from("x@sub.a.test"))
    assert keys.signers(sink.wait_for_message()) == ["p/example.com", "r/a.test"]
    for path in used, folder / "plugin.pem":
        assert holders_of(relay, traces_of(path.read_text())) == {"signer"}
    assert holders_of(relay, traces_of(unused.read_text())) == set()
    signer = relay.child("signer")
    assert procfs.status(signer)["Uid"][0] != "0"
    unix_sockets = {f"socket:[{line.split()[6]}]"
                    for line in Path("/proc/net/unix").read_text().splitlines()}
    sockets = {name for name in procfs.open_files(signer) if name.startswith("socket:")}
    assert len(sockets) == 2 and sockets <= unix_sockets


@pytest.mark.store("mongodb")
def test_stored_keys_pass_senders_by_and_hooks_can_still_use_them(relay, sink, store, keys):
    of_message, of_row = keys.entry("meta.test", "m"), keys.entry("row.test", "r")
    keys.records[b"m._domainkey.copy.test."] = keys.records[b"m._domainkey.meta.test."]
    keys.file("edited.test", "e")
    headers = [{"key": "from", "line": "From: a@origin.test"}]
    first = insert(store, data={"headers": headers, "dkim": {"keys": [of_message]}})
    second = insert(store, data={"headers": headers}, dkim={"keys": [of_row]})
    install(relay, """local kept
    app.addHook("sender:headers", function(delivery)
        local key = delivery.dkim.keys[1]
        if not key then
            delivery.dkim.keys = { kept }
        elseif key.keySelector == "m" then
            kept = { domainName = "copy.test", keySelector = "m", privateKey = key.privateKey }
            table.insert(delivery.dkim.keys, kept)
            delivery.headers:update("From", "a@edited.test")
        end
    end)""")
    relay.start({"dkim": {"keyFolder": str(keys.folder)}})
    assert keys.signers(message_of(sink, first)) == ["m/meta.test", "m/copy.test", "e/edited.test"]
    assert keys.signers(message_of(sink, second)) == ["r/row.test"]
    for entry in of_message, of_row:
        holders = holders_of(relay, traces_of(entry["privateKey"]))
        assert holders - {"queue", "store/reader", "store/writer"} == {"signer"}
    deferred = relay.wait_for_event("DEFERRED", id=relay.send())
    assert "names no key of this message" in deferred["response"]


def test_signers_start_on_demand_and_their_failures_cost_no_attempt(relay, sink, keys):
    relay.start()
    relay.send(to="unsigned@example.test")
    sink.wait_for_message("unsigned@example.test")
    assert not relay.children("signer")

    def send_while_all_are_stopped(name, count):
        stopped = relay.children("signer")
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        recipients = [f"{name}{number}@example.test" for number in range(count)]
        for to in recipients:
            relay.send(mail_from("x@a.test"), to=to)
        return stopped, recipients

    def assert_signed(recipients):
        for to in recipients:
            assert keys.signers(sink.wait_for_message(to)) == ["p/example.com"]

    relay.reload(keys.plugin())
    relay.expect_error("died signer")
    [stopped], recipients = send_while_all_are_stopped("killed", 1)
    os.kill(stopped, signal.SIGKILL)
    assert_signed(recipients)
    [stopped], recipients = send_while_all_are_stopped("hung", 8)
    assert_signed(recipients)
    relay.wait_for_line(f"cut off signer pid={stopped}")
    cores = len(os.sched_getaffinity(0))
    relay.wait_for(lambda: len(relay.children("signer")) >= min(cores, 2), "a second signer")

    stopped, recipients = send_while_all_are_stopped("reloaded", 1)
    relay.reload(keys.plugin(), until="^reloading")
    for pid in stopped:
        os.kill(pid, signal.SIGCONT)
    relay.wait_for_line("^reloaded", since=relay.lines().index(relay.lines("^reloading")[-1]))
    sink.wait_for_message(recipients[0])
    relay.send(mail_from("x@a.test"), to="renewed@example.test")
    assert_signed(["renewed@example.test"])
    assert not relay.events("DEFERRED") and len(sink.messages) == 12


def test_a_signature_can_cover_received(relay, sink, keys):
    relay.start(keys.plugin(additionalHeaderFields=["Received"]))
    for _ in range(6):
        relay.send(mail_from("x@a.test"))
    for message in sink.wait_for_messages(6):
        [tags] = keys.signatures(message)
        assert "received" in tags["h"].split(":")


def test_a_key_file_that_hangs_delays_only_its_own_mail(relay, sink, keys):
    keys.file("a.test", "e")
    ends = os.openpty()
    (keys.folder / "slow.test").mkdir()
    (keys.folder / "slow.test/s.pem").symlink_to(os.ttyname(ends[1]))
    relay.start({"dkim": {"keyFolder": str(keys.folder)}})
    slow = relay.send(mail_from("x@slow.test"), to="slow@example.test")
    [reader] = relay.wait_for(lambda: {*relay.pids()} - {relay.pid, *relay.children()}, "a reader")
    relay.send(mail_from("x@a.test"))
    assert keys.signers(sink.wait_for_message()) == ["e/a.test"]
    os.kill(reader, signal.SIGALRM)
    assert "DKIM keys" in relay.wait_for_event("POSTPONED", id=slow)["cause"]
    assert not relay.events("DEFERRED") and len(sink.messages) == 1
    for end in ends:
        os.close(end)


def test_a_tenants_mail_is_signed_only_for_its_own_domains(relay, sink, store, keys):
    for domain in "other.test", "host.test", "filed.test", "relay.test":
        keys.file(domain, "efile")
    hooked = keys.entry("other.test", "ehook")
    install(relay, """app.addHook("message:queue", function(envelope)
        if envelope.to[1]:match("^hooked") then envelope.dkim.keys = { app.config.key } end
    end)""", key=hooked)
    settings = keys.plugin()
    relay.start({**settings, "dkim": {"keyFolder": str(keys.folder)}})
    acme, _ = add_tenant(relay, "acme", forward=True), add_tenant(relay, "other")
    pems = {}
    for domain, selector in ("acme.test", "rnew"), ("shop.host.test", "e"), ("filed.test", "e"):
        pems[domain] = keys.make(domain, selector)
        key = {"selector": selector, "privateKey": pems[domain]}
        if domain != "acme.test":
            relay.api.put(f"/tenants/acme/domains/{domain}", {"verified": True, **key}).ok()
    [record] = relay.api.get("/tenants/acme/domains/acme.test").ok()["records"]
    keys.records[record["name"].encode() + b"."] = record["value"].encode()

    def signers(author, name="", sender=None, api=acme):
        to = f"{name}{len(sink.messages)}@example.test"
        envelope = {"from": sender or author, "to": to}
        send_as(api, "acme", to=to, envelope=envelope, **{"from": author})
        return keys.signers(sink.wait_for_message(to))

    fixed = "p/example.com"
    assert signers("me@news.acme.test") == [fixed, record["name"].replace("._domainkey.", "/")]
    relay.api.post("/tenants/acme/domains/acme.test/keys",
                   {"selector": "rnew", "privateKey": pems["acme.test"], "active": True}).ok()
    assert signers("me@acme.test") == [fixed, "rnew/acme.test"]
    assert signers("me@filed.test") == [fixed, "e/filed.test", "efile/filed.test"]
    assert signers("me@shop.host.test") == [fixed, "e/shop.host.test"]
    assert signers("me@host.test", api=relay.api) == [fixed, "efile/host.test"]
    assert signers("me@acme.test", api=relay.api) == [fixed]
    assert signers("boss@other.test") == signers("boss@host.test") == [fixed]
    assert signers("me@acme.test", "hooked") == [fixed, "rnew/acme.test"]
    assert signers("me@acme.test", "hooked", api=relay.api) == ["ehook/other.test", fixed]
    assert "sender/default" not in holders_of(relay, traces_of(pems["acme.test"]))

    sink.on("RCPT", "550 5.1.1 Who?", match="gone@")
    send_as(acme, "acme", to="gone@example.test")
    assert keys.signers(sink.wait_for_message("me@acme.test")) == [fixed, "efile/relay.test"]

    relay.restart({"plugins": {"core/dkim": {"domain": ""}}})
    for name in b"p._domainkey.acme.test.", b"p._domainkey.other.test.":
        keys.records[name] = keys.records[b"p._domainkey.example.com."]
    assert signers("me@acme.test") == ["p/acme.test", "rnew/acme.test"]
    assert signers("me@acme.test", sender="boss@other.test") == ["rnew/acme.test"]
    assert signers("boss@other.test") == []


@pytest.mark.needs("ss")
def test_a_stop_returns_the_mail_that_waits_for_a_signature(relay, sink, keys, store):
    relay.start(keys.plugin())
    os.kill(signer := relay.child("signer"), signal.SIGSTOP)
    for _ in range(3):
        relay.send(mail_from("x@a.test"))
    relay.wait_for(lambda: unread_bytes(signer), "a request to reach the signer")
    relay.signal(signal.SIGTERM)
    relay.wait_for_line("^exited sender/default .*status=0")
    os.kill(signer, signal.SIGCONT)
    assert relay.wait() == 0
    assert not sink.messages and len(store.deliveries()) == 3
    assert not relay.events("DEFERRED") and not relay.lines("^cut off")
    relay.start()
    assert [keys.signers(each) for each in sink.wait_for_messages(3)] == [["p/example.com"]] * 3


def unread_bytes(pid):
    sockets = subprocess.check_output(["ss", "-xpH"], text=True).splitlines()
    return sum(int(line.split()[2]) for line in sockets if f"pid={pid}," in line)
