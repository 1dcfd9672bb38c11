"""AUTH against a password file and core/http-auth, and what failures cost."""

import base64
import contextlib
import http.server
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import free_port, make_message
from harness.procfs import frozen
from intake_support import (ENVELOPE, answered_within, b64, feeder, greeted, password_line, plain,
                            submit)


@pytest.fixture
def passwords(folder):
    path = folder / "passwords"
    path.write_text("# Who may send\n\n" + password_line("alice", "wonder land"))
    path.chmod(0o600)
    return path


def guarded(passwords, **more):
    return feeder(authentication=True, passwordFile=passwords, **more)


def log_in(relay, user, password, **options):
    with greeted(relay, **options) as client:
        return client.command(plain(user, password)).code


def checker_of(relay):
    return relay.wait_for(lambda: [pid for pid in relay.pids()
                                   if Path(f"/proc/{pid}/comm").read_text() == "passwords\n"],
                          "the password checker")[0]


def test_a_password_file_from_another_system_or_typed_by_hand(relay, passwords):
    alice, bob = password_line("alice", "one"), password_line("bob", "two")
    passwords.write_text("\ufeff" + alice.replace("\n", "\r") + bob.replace(":", " : "))
    relay.start(guarded(passwords))
    assert [log_in(relay, "alice", "one"), log_in(relay, "bob", "two")] == [235, 235]


def test_an_empty_password_file_is_warned_of(relay, passwords):
    passwords.write_text("# Nobody yet\n")
    relay.start(guarded(passwords))
    assert relay.lines("holds no user")


def test_a_user_logs_in_over_tls_and_is_named_everywhere(relay, sink, ca, passwords):
    certificate = ca.issue("relay.test")
    relay.configure({"log": {"level": "debug"}})
    relay.start(guarded(passwords, starttls=True, key=certificate.key, cert=certificate.cert,
                        logger=True))
    with relay.connect() as client:
        assert not any(line.startswith("AUTH") for line in client.ehlo().lines)
        client.command(plain("alice", "wonder land"), 538)
        client.command(b64("wonder land"), 500)
        client.starttls()
        assert "AUTH LOGIN PLAIN" in client.ehlo().lines
        client.command("MAIL FROM:<>", 530)
        client.command("AUTH CRAM-MD5", 504)
        assert client.command("AUTH LOGIN", 334).text == b64("Username:")
        client.command("*", 501)
        client.command("AUTH LOGIN " + b64("alice"), 334)
        client.write(b64("wonder land").encode() + b"\r\n" + ENVELOPE)
        assert [client.reply().code for _ in range(3)] == [235, 250, 250]
        queue_id = client.data(make_message()).queue_id
        client.command(plain("alice", "wonder land"), 503)
    received = sink.wait_for_message().parsed["Received"]
    assert received.startswith(f"by relay.test (godwit) with ESMTPSA id {queue_id}")
    relay.wait_for_event("QUEUED", id=queue_id, user="alice")
    relay.wait_for_event("AUTHSUCCESS", user="alice", method="LOGIN")
    relay.wait_for_event("SMTP_IN", client="AUTH PLAIN ***")
    relay.wait_for_event("SMTP_IN", server="235 2.7.0 Authentication successful")
    log = relay.log.path.read_text()
    for secret in "wonder", b64("wonder land"), plain("alice", "wonder land").split()[-1]:
        assert secret not in log


def test_a_refused_client_cannot_send(relay, sink, passwords):
    with greeted(relay.start(guarded(passwords, authMethods=["PLAIN"]))) as client:
        client.command("AUTH LOGIN", 504)
        client.write(plain("alice", "wrong").encode() + b"\r\n" + ENVELOPE + b"DATA\r\n")
        assert [client.reply().code for _ in range(4)] == [535, 530, 503, 503]
        client.command(plain("nobody", "wonder land"), 535)
        client.command("AUTH PLAIN not-base64", 501)
        client.command("AUTH PLAIN", 334)
        client.command("A" * 5000, 500)
        client.command(plain("alice", "wonder land"), 235)
    assert log_in(relay, "alice", "wrong") == 535  # Although the right one is remembered by now.
    relay.wait_for_event("AUTHFAIL", user="nobody", src="127.0.0.1")


def test_starttls_forgets_a_login(relay, ca, passwords):
    certificate = ca.issue("relay.test")
    relay.start(guarded(passwords, starttls=True, key=certificate.key, cert=certificate.cert,
                        allowInsecureAuth=True))
    with greeted(relay) as client:
        client.command(plain("alice", "wonder land"), 235)
        client.starttls()
        client.ehlo()
        client.command("MAIL FROM:<>", 530)


def test_networks_and_logins_combine(relay, passwords):
    relay.start(guarded(passwords, allowedNetworks=["127.0.0.9"]))
    with relay.connect() as outsider, greeted(relay, source="127.0.0.9") as insider:
        assert outsider.greeting.code == 554
        insider.command("MAIL FROM:<>", 530)
    relay.restart(feeder(authOptional=True))
    with greeted(relay) as outsider, greeted(relay, source="127.0.0.9") as insider:
        submit(insider)
        outsider.command("MAIL FROM:<>", 530)
        outsider.command(plain("alice", "wonder land"), 235)
        submit(outsider)


@pytest.mark.root
def test_a_file_for_root_only_is_read_again_on_reload(relay, passwords):
    relay.configure({"user": "nobody"})
    relay.start(guarded(passwords))
    assert log_in(relay, "alice", "wonder land") == 235
    passwords.write_text(password_line("bob", "builder"))
    relay.reload()
    relay.wait_for(lambda: len(relay.children("receiver")) == 1, "the old receiver to go")
    assert log_in(relay, "bob", "builder") == 235
    assert log_in(relay, "alice", "wonder land") == 535


def test_what_would_leave_the_door_open_stops_the_start(make_relay, passwords, folder):
    (folder / "plain").write_text("alice:hunter2hunter\n")
    (folder / "twice").write_text(password_line("a", "b") * 2)
    for settings, complaint in [
        (feeder(passwordFile=passwords), "guards nothing"),
        (guarded(folder / "missing"), "No such file"),
        (guarded(folder / "plain"), "line 1 is not USER:HASH"),
        (guarded(folder / "twice"), "name the same user"),
        (guarded(passwords, useProxy=True), "in the clear"),
        (feeder(useProxy=True), "open relay"),
        (feeder(host="192.0.2.1", authentication=True, allowInsecureAuth=True)
         | {"plugins": {"core/http-auth": {"enabled": "receiver"}}}, "default api.pass"),
        (feeder(host="192.0.2.1", allowedNetworks=["::1"], useXClient=True), "list the ones"),
    ]:
        result = make_relay(settings).run("--check-config")
        assert result.returncode != 0 and complaint in result.stderr
        assert "hunter2" not in result.stderr


def test_hashing_holds_up_nobody_and_may_die(relay, passwords):
    relay.expect_error("checks passwords has died")
    checker = checker_of(relay.start(guarded(passwords, authOptional=True)))
    with greeted(relay) as known, greeted(relay) as unknown, greeted(relay) as leaving:
        with frozen(checker):
            known.write(plain("alice", "wonder land") + "\r\n")
            relay.send()
            leaving.write(plain("alice", "wrong") + "\r\n")
            unknown.write(plain("nobody", "wrong") + "\r\n")
            leaving.close()
            relay.send()
            assert not answered_within(known, 0) and not answered_within(unknown, 0)
            os.kill(checker, signal.SIGKILL)
        known.reply(454)
        unknown.reply(535)
        known.command(plain("alice", "wonder land"), 235)


def test_an_unknown_user_costs_a_hash_too(relay, passwords):
    passwords.write_text("alice:$6$rounds=400000$salt$" + "x" * 86 + "\n")
    checker = checker_of(relay.start(guarded(passwords)))

    def cost(user):
        before = int(Path(f"/proc/{checker}/schedstat").read_text().split()[0])
        assert log_in(relay, user, "wrong") == 535
        return int(Path(f"/proc/{checker}/schedstat").read_text().split()[0]) - before

    assert cost("nobody") > cost("alice") / 4


def test_failures_slow_their_address_in_every_process(relay, passwords):
    relay.start(guarded(passwords, authFailureDelay="60s", processes=2))
    first, second = relay.children("receiver")
    with frozen(first):
        assert [log_in(relay, "alice", "wrong") for _ in range(5)] == [535] * 5
    with contextlib.ExitStack() as stack:
        with frozen(second):
            held = [stack.enter_context(greeted(relay)) for _ in range(11)]
        held[0].write(plain("alice", "wonder land") + "\r\n")
        relay.wait_for_event("AUTHSUCCESS")
        for client in held[1:]:
            client.write(plain("alice", "wrong") + "\r\n")
        relay.wait_for_events("AUTHFAIL", 15)
        assert log_in(relay, "alice", "wonder land") == 454
        assert log_in(relay, "alice", "wonder land", source="127.0.0.2") == 235
        assert not any(answered_within(client, 0) for client in held)
        relay.stop()
        assert {client.reply().code for client in held} == {421}


def test_a_penalty_ends(relay, passwords):
    relay.start(guarded(passwords, authFailureDelay="200ms"))
    started = time.monotonic()
    assert [log_in(relay, "alice", "wrong") for _ in range(8)] == [535] * 8
    assert log_in(relay, "alice", "wonder land") == 235
    assert time.monotonic() - started >= 0.75


class Service(http.server.BaseHTTPRequestHandler):
    """Answers with the status that the password spells; "hang" waits until the caller leaves."""

    def do_GET(self):
        user, _, password = base64.b64decode(
            self.headers["Authorization"].split()[1]).decode().partition(":")
        self.server.asked.append((self.path, user))
        if password == "hang":
            self.rfile.read()
            self.server.abandoned.append(user)
            return
        self.send_response(int(password))
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with http.server.ThreadingHTTPServer(("127.0.0.1", free_port()), Service) as server:
        server.asked, server.abandoned = [], []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def asking(port):
    plugin = {"enabled": "receiver", "url": f"http://127.0.0.1:{port}/auth?site=1"}
    return {"plugins": {"core/http-auth": plugin}, **feeder(authentication=True)}


def test_http_auth(relay, service, passwords):
    relay.expect_error("HOOK_FAILED.*core/http-auth")
    port = free_port()
    relay.configure({"smtpInterfaces": {"local": {
        "enabled": True, "host": "127.0.0.1", "port": port, "authentication": True,
        "passwordFile": passwords}}})
    relay.start(asking(service.server_port))
    for status, code in [("200", 235), ("204", 235), ("401", 535), ("500", 454), ("302", 454)]:
        assert log_in(relay, "alice", status) == code
    assert log_in(relay, "alice:200", "x") == 535
    assert log_in(relay, "alice", "wonder land", port=port) == 235
    assert log_in(relay, "alice", "200", port=port) == 535
    assert service.asked == [("/auth?site=1&transport=SMTP", "alice")] * 5
    relay.restart(asking(free_port()))
    assert [log_in(relay, "alice", "200") for _ in range(20)] == [454] * 20


def test_leaving_cancels_the_question_and_counts_as_a_failure(relay, service):
    relay.configure(feeder(authFailureDelay="60s"))
    relay.start(asking(service.server_port))
    for count in range(1, 16):
        with greeted(relay) as client:
            client.write(plain("alice", "hang") + "\r\n")
            relay.wait_for(lambda: len(service.asked) == count, "the question")
        relay.wait_for(lambda: len(service.abandoned) == count, "the question to be withdrawn")
    assert log_in(relay, "alice", "200") == 454


@pytest.mark.needs("swaks")
@pytest.mark.parametrize("method", ["PLAIN", "LOGIN"])
def test_swaks_logs_in(relay, sink, passwords, method):
    relay.start(guarded(passwords))
    subprocess.run(["swaks", "--server", f"127.0.0.1:{relay.port}", "--to", "a@example.test",
                    "--from", "b@origin.test", "--helo", "client.test", "--auth", method,
                    "--auth-user", "alice", "--auth-password", "wonder land"],
                   check=True, capture_output=True)
    assert "ESMTPA" in sink.wait_for_message().parsed["Received"]
