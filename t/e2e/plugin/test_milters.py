"""core/milter, against OpenDKIM, Rspamd's proxy and a scripted milter."""

import contextlib
import errno
import quopri
import signal
import socket
import threading

import pytest

from access_support import add_tenant, send_as
from dkim_support import Keys
from harness import free_port, make_message
from harness.milter import HANG_UP, Milter, OpenDkim, packet
from harness.procfs import peak_megabytes, refuses_connections
from harness.scanners import Rspamd
from harness.trespass import Intruder
from intake_support import default_headers, feeder, greeted, password_line, plain
from lua_support import install, wait_for_note
from queue_support import act

FILLER = (b"x" * 78 + b"\r\n") * 1000  # 80 kB.
CONTINUE = packet("c")
NOT_FILTERED = "451 4.3.0 The message could not be filtered, try again later"


@pytest.fixture
def milter():
    with contextlib.closing(Milter()) as scripted:
        yield scripted


@pytest.fixture
def second(relay):
    with contextlib.closing(Milter(relay.folder / "milter.sock")) as scripted:
        yield scripted


def milters(*servers, **options):
    return {"plugins": {"core/milter": {"enabled": True, "servers": list(servers), **options}}}


def first_refusal(relay, message=make_message()):
    """The command that was refused and its reply, or else None."""
    with greeted(relay) as client:
        for line in "MAIL FROM:<sender@origin.test>", "RCPT TO:<recipient@example.test>":
            if (reply := client.command(line)).code != 250:
                return line[:4], str(reply)
        reply = client.data(message)
        return None if reply.code == 250 else ("DATA", str(reply))


def delivered(relay, sink, message=None, **options):
    count = len(sink.messages)
    relay.send(message, **options)
    return sink.wait_for_messages(count + 1)[-1]


def with_logins(relay, ca):
    passwords, certificate = relay.folder / "passwords", ca.issue("relay.test")
    passwords.write_text(password_line("alice", "secret"))
    passwords.chmod(0o600)
    relay.configure(feeder(authentication=True, passwordFile=str(passwords), starttls=True,
                           key=certificate.key, cert=certificate.cert))


def logged_in(relay):
    client = greeted(relay, source="127.0.0.9")
    client.starttls()
    client.ehlo()
    client.command(plain("alice", "secret"), 235)
    return client


@pytest.mark.needs("opendkim")
def test_opendkims_signature_verifies_beside_godwits(relay, sink, ca):
    keys = Keys(relay.folder)
    with contextlib.closing(OpenDkim(keys.make("origin.test", "o"))) as opendkim:
        with_logins(relay, ca)
        relay.configure(keys.plugin())
        relay.configure(default_headers(addMissing=["message-id", "date", "to", "mime-version"]))
        relay.start(milters(f"inet:{opendkim.port}@localhost"))
        messages = [
            make_message(),
            make_message(b""),
            # A sender would add To and MIME-Version, and both are oversigned.
            b"From:sender@origin.test\r\nSubject:  two\r\n\tlines \xc3\xa4 \r\n"
            b"Bcc: b@example.test\r\nContent-Type: text/plain\r\n\r\n..dot \r\n\r\n\r\n",
            make_message(b"word " * 400 + b"\r\n", subject="long " * 300),
            make_message(FILLER * 5 + b"y" * 2000 + b"\r\n" + FILLER),
        ]
        with logged_in(relay) as client:
            for message in messages:
                client.envelope()
                client.data(message, 250)
        relay.api.post("/send-raw", body=make_message()).ok()
        relay.api.post("/send", {"from": "sender@origin.test", "to": "recipient@example.test",
                                 "subject": "Grüße", "text": "Hello"}).ok()
        for message in sink.wait_for_messages(len(messages) + 2):
            assert keys.signers(message) == ["p/example.com", "o/origin.test"]
            assert max(map(len, message.data.split(b"\r\n"))) <= 998
    large = max(sink.messages, key=lambda message: len(message.data))
    assert quopri.decodestring(large.body) == FILLER * 5 + b"y" * 2000 + b"\r\n" + FILLER


@pytest.mark.needs("rspamd")
def test_rspamds_proxy_refuses_defers_and_marks(relay, sink):
    with contextlib.closing(Rspamd()) as rspamd:
        relay.start(milters(f"inet:localhost:{rspamd.milter_port}"))
        assert first_refusal(relay, make_message(subject="blatant")) == (
            "DATA", "554 5.7.1 Spam message rejected")
        assert first_refusal(relay, make_message(subject="hasty")) == ("DATA", "451 4.7.1 Later")
        assert "Spam" in relay.api.post("/send-raw", body=make_message(subject="blatant")).text
        assert delivered(relay, sink, make_message(subject="dubious")).parsed["X-Spam"] == "Yes"
        clean = delivered(relay, sink, make_message(FILLER * 10))
        assert (clean.parsed["X-Spam"], clean.body) == (None, FILLER * 10)


def test_a_milter_is_told_who_sends_what(relay, sink, ca, milter):
    with_logins(relay, ca)
    relay.start(milters(milter.address))
    with logged_in(relay) as client:
        client.command("MAIL FROM:<left@origin.test>", 250)
        client.command("RSET", 250)
        client.command("MAIL FROM:<sender@origin.test> BODY=8BITMIME SMTPUTF8", 250)
        client.command("RCPT TO:<a@example.test> NOTIFY=NEVER", 250)
        queue_id = client.data(make_message(subject="two\r\n lines")).queue_id
        client.command("MAIL FROM:<gone@origin.test>", 250)
    relay.wait_for(lambda: all(talk.closed for talk in milter.talks), "the connections to close")
    assert [talk.commands for talk in milter.talks] == ["OCHMAQ", "OCHMRTLLLLLNBEQ", "OCHMAQ"]
    talk = milter.talks[1]
    assert talk.texts["H"] == [["client.test"]]
    assert talk.texts["C"][0][-1].endswith("127.0.0.9")
    assert talk.texts["M"] == [["<sender@origin.test>", "BODY=8BITMIME", "SMTPUTF8"]]
    assert talk.texts["R"] == [["<a@example.test>", "NOTIFY=NEVER"]]
    assert dict(talk.texts["L"])["Subject"] == "two\n lines"
    assert dict(talk.texts["L"])["Message-ID"] == sink.wait_for_message().parsed["Message-ID"]
    assert talk.body == b"Hello.\r\n"
    assert talk.macros.items() >= {
        "i": queue_id, "j": "relay.test", "{daemon_name}": "feeder", "{client_addr}": "127.0.0.9",
        "{auth_authen}": "alice", "{auth_type}": "PLAIN", "{tls_version}": "TLSv1.3",
        "{mail_addr}": "sender@origin.test", "{rcpt_addr}": "a@example.test"}.items()

    sent = relay.api.post("/send-raw", body=make_message(),
                          headers={"X-Originating-IP": "192.0.2.7"}).ok()
    talk = milter.talks[-1]
    assert talk.texts["R"] == [["<recipient@example.test>"]]
    assert talk.macros.items() >= {"i": sent["id"], "{daemon_name}": "api",
                                   "{client_addr}": "127.0.0.1"}.items()
    assert "{auth_type}" not in talk.macros


def test_verdicts_at_each_step(relay, sink, milter, second):
    relay.start(milters(milter.address, second.address))
    for step, command in zip("CHMRTLNBE", ["MAIL"] * 3 + ["RCPT"] + ["DATA"] * 5):
        for reply, expected in [
            (packet("r"), "550 5.7.1 Refused by a mail filter"),
            (packet("t"), "451 4.7.1 Deferred by a mail filter, try again later"),
            (packet("y", "553-5.1.8 100%% no\r\n553 5.1.8 Really"), "553 5.1.8 100% no Really"),
        ]:
            milter.replies = {step: reply}
            assert first_refusal(relay) == (command, expected)
            assert expected[10:] in relay.api.post("/send-raw", body=make_message()).json["error"]
        milter.replies = {step: packet("d")}
        assert first_refusal(relay) is None
        # An acceptance is the first milter's last word, and does not bind the second.
        milter.replies, second.replies = {step: packet("a")}, {"E": packet("y", "554 Second")}
        assert first_refusal(relay) == ("DATA", "554 5.7.1 Second")
        assert milter.talks[-1].commands.rstrip("AQ")[-1] == step
        second.replies = {}
    relay.wait_for_events("DROP", 9)

    milter.replies = {"R": lambda data: packet("r") if b"bad" in data else CONTINUE}
    with greeted(relay) as client:
        client.command("MAIL FROM:<>", 250)
        client.command("RCPT TO:<bad@example.test>", 550)
        client.command("RCPT TO:<good@example.test>", 250)
        client.data(make_message(), 250)
    assert second.talks[-1].texts["R"] == [["<good@example.test>"]]
    refused = relay.api.post("/send", {"from": "sender@origin.test", "text": "Hello",
                                       "to": "good@example.test, bad@example.test"})
    assert refused.json["error"] == "<bad@example.test>: Refused by a mail filter"
    sink.wait_for_message()
    relay.store.wait_until_empty()
    assert [message.recipients for message in sink.messages] == [["good@example.test"]]


def test_changes_reach_the_next_milter_the_signature_and_the_receiver(relay, store, sink, milter,
                                                                      second):
    keys = Keys(relay.folder)
    relay.configure(keys.plugin())
    relay.start(milters(milter.address, second.address))
    milter.replies["E"] = b"".join([
        packet("p"), packet("m", 1, "subject", "New"), packet("h", "X-Last", "a\nBcc: b"),
        packet("i", 0, "X-First", "1"), packet("e", "<other@origin.test>", "SIZE=1"),
        packet("-", "<Recipient@Example.test>"), packet("2", "<new@example.test>", "NOTIFY=NEVER"),
        packet("b", b"short\r"), packet("b", b"\n.\n" + b"z" * 1200), CONTINUE])
    relay.send(make_message(FILLER * 10))
    relay.api.post("/send-raw", body=make_message(FILLER * 10)).ok()
    for message, talk in zip(sink.wait_for_messages(2), second.talks):
        assert (message.sender, message.recipients) == ("other@origin.test", ["new@example.test"])
        assert message.parsed.get_all("Subject") == ["New"]
        assert b"\r\nX-Last: a\r\n\tBcc: b\r\n" in message.header
        assert talk.texts["L"][0] == ["X-First", "1"]
        assert quopri.decodestring(message.body) == b"short\r\n.\r\n" + b"z" * 1200 + b"\r\n"
        assert talk.body == message.body
        assert keys.signers(message) == ["p/example.com"]

    milter.replies["E"] = b"".join([
        packet("e", "Other <other@origin.test>"), packet("+", '"Roe, Ann" <ann@example.test>'),
        packet("+", "RECIPIENT@example.test"), CONTINUE])
    relay.send()
    for recipient in "ann@example.test", "recipient@example.test":
        assert sink.wait_for_message(recipient).sender == "other@origin.test"

    milter.replies["E"] = packet("-", "<recipient@example.test>") + CONTINUE
    relay.wait_for_event("DROP", id=relay.send())
    relay.store.wait_until_empty()


def test_quarantined_mail_is_held_until_it_is_released(relay, store, sink, milter):
    relay.start(milters(milter.address))
    milter.replies["E"] = packet("q", "Looks odd") + packet("a")
    held = relay.send(make_message(subject="Held"))
    relay.wait_for_event("QUARANTINED", id=held, reason="Looks odd", milter=milter.address)
    milter.replies = {}
    relay.restart()
    assert delivered(relay, sink).parsed["Subject"] == "Test"
    assert act(relay, "release", state="held") == {"changed": 1}
    assert sink.wait_for_messages(2)[-1].parsed["Subject"] == "Held"


def test_a_milter_that_is_down_slow_or_senseless_defers(relay, sink, milter, second):
    relay.expect_error("SCAN_FAILED")
    relay.start(milters(milter.address))
    for step, reply, command in [
        ("O", b"220 mx.example.test ESMTP\r\n", "MAIL"), ("O", HANG_UP, "MAIL"),
        ("R", HANG_UP, "RCPT"), ("R", CONTINUE * 2, "RCPT"), ("B", HANG_UP, "DATA"),
        ("E", packet("+", "<not an address>") + CONTINUE, "DATA"),
        ("E", packet("h", "X", "y") * 20001 + CONTINUE, "DATA"),
    ]:
        milter.replies = {step: reply}
        assert first_refusal(relay) == (command, NOT_FILTERED)
    milter.replies = {}
    oversized = b"X-Big: a\r\n" + (b" " + b"a" * 900 + b"\r\n") * 80 + make_message()
    assert first_refusal(relay, oversized)[1].startswith("552 5.3.4 A header field")

    milter.replies = {"E": b""}
    relay.reload(milters(milter.address, timeout=500))
    assert first_refusal(relay)[1] == NOT_FILTERED
    relay.wait_for_event("SCAN_FAILED", milter=milter.address, action="defer", cause="timed out")

    down = [f"inet:127.0.0.1:{free_port()}", f"unix:{relay.folder}/none"]
    relay.reload(milters(*down, timeout="30s"))
    assert first_refusal(relay) == ("MAIL", NOT_FILTERED)
    assert relay.api.post("/send-raw", body=make_message()).headers["Retry-After"]
    assert not sink.messages

    milter.replies = {"E": packet("h", "X-Half", "1") + packet("b", b"Half") + HANG_UP}
    second.replies = {"E": packet("h", "X-Whole", "1") + CONTINUE}
    relay.reload(milters(*down, milter.address, second.address, onFailure="accept"))
    message = delivered(relay, sink)
    assert (message.parsed["X-Half"], message.parsed["X-Whole"]) == (None, "1")
    assert message.body == b"Hello.\r\n"


def test_large_bodies_are_not_held_in_memory(relay, sink, milter):
    relay.env["ASAN_OPTIONS"] = "quarantine_size_mb=1"
    relay.configure(feeder(processes=1))
    relay.start(milters(milter.address))
    delivered(relay, sink, make_message(FILLER * 20))
    before = peak_megabytes(relay.child("receiver"))
    old, new = FILLER * 300, FILLER.upper() * 300
    milter.replies = {"O": packet("O", 6, 0x1ff, 1 << 19), "B": b"",
                      "E": packet("b", new) + CONTINUE}
    with greeted(relay) as client:
        client.envelope()
        client.data(make_message(old), 250)
    assert sink.wait_for_messages(2)[-1].body == new
    assert milter.talks[-1].body == old
    assert peak_megabytes(relay.child("receiver")) - before < 12


def test_other_interfaces_and_notices_pass_by_and_a_caller_may_leave(relay, sink, milter):
    relay.start(milters(milter.address, interfaces=["feeder", "bounce"]))
    sink.on("RCPT", "550 5.1.1 Unknown", match="recipient@")
    relay.api.post("/send-raw", body=make_message()).ok()
    assert sink.wait_for_message().sender == ""
    assert not milter.talks

    go_on = threading.Event()
    milter.replies["R"] = lambda _: go_on.wait() and CONTINUE
    with greeted(relay) as client:
        client.command("MAIL FROM:<>", 250)
        client.write("RCPT TO:<a@example.test>\r\n")
        relay.wait_for(lambda: "R" in milter.talks[0].commands, "the recipient")
        client.reset()
    go_on.set()
    relay.wait_for(lambda: milter.talks[0].closed, "the connection to close")


def test_milters_come_between_the_hooks_of_scripts(relay, sink, milter):
    install(relay, """
        app.addAnalyzerHook(function(envelope, source)
            envelope.read = 0
            for piece in source do envelope.read = envelope.read + #piece end
        end)
        app.addHook("message:headers", function(envelope) envelope.headers:add("X-Early", "1") end)
        app.addHook("message:queue", function(envelope)
            note("queue", envelope.read, envelope.bodySize, envelope.headers:getFirst("X-Milter"))
        end)""")
    relay.start(milters(milter.address))
    milter.replies["E"] = packet("h", "X-Milter", "2") + packet("b", FILLER * 30) + CONTINUE
    message = make_message(FILLER * 5)
    assert delivered(relay, sink, message).body == FILLER * 30
    assert ["X-Early", "1"] in milter.talks[0].texts["L"]
    assert wait_for_note(relay, "queue") == [len(message), len(FILLER) * 30, "2"]


def test_a_tenant_has_a_login_and_cannot_release_its_quarantined_mail(relay, milter):
    relay.start(milters(milter.address))
    milter.replies["E"] = packet("q", "Looks odd") + CONTINUE
    api = add_tenant(relay, "acme")
    held = send_as(api, "acme")
    assert milter.talks[0].macros["{auth_authen}"] == "acme"
    assert api.post("/queue/actions/release", {"id": held}).status == 403
    assert act(relay, "delete", state="held") == {"changed": 1}


def test_a_stop_waits_for_the_milters_verdict(relay, sink, milter):
    relay.start(milters(milter.address))
    go_on = threading.Event()
    milter.replies["E"] = lambda _: go_on.wait() and CONTINUE
    with relay.begin_message(make_message(FILLER * 20) + b".\r\n") as client:
        relay.wait_for(lambda: "E" in milter.talks[0].commands, "the message's end")
        relay.signal(signal.SIGTERM)
        relay.wait_for(lambda: refuses_connections(relay.port), "the drain to begin")
        go_on.set()
        client.reply(250)
    assert relay.wait() == 0
    relay.start()
    assert sink.wait_for_message().body == FILLER * 20


@pytest.mark.faults
def test_only_roles_with_a_unix_milter_may_open_such_sockets(relay, second):
    intruder = Intruder(relay)
    relay.configure(feeder(processes=1))
    relay.start(milters(second.address, interfaces=["feeder"]))
    forbidden = {role for role in ("receiver", "api", "queue") if intruder.call(
        relay.child(role), "socket", socket.AF_UNIX, socket.SOCK_STREAM, 0) == -errno.ENOSYS}
    assert forbidden == {"api", "queue"}


@pytest.mark.parametrize("servers, complaint", [
    ([], "needs servers"), (["unix:opendkim/opendkim.sock"], "a path that starts with /"),
    (["inet:a b:1"], "inet:HOST:PORT")])
def test_a_bad_list_of_milters_stops_the_start(relay, servers, complaint):
    relay.configure(milters(*servers))
    assert complaint in relay.run("--check-config").stderr
