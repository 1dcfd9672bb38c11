"""sendmail's spool, its TLS and login, and mailq."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from access_support import add_tenant
from harness import DEADLINE, make_message, wait_for
from tools_support import GODWITCTL, run_tool

pytestmark = pytest.mark.root

ANN, BOB = 61001, 61002
HELLO = b"Subject: Hi\n\nHello.\n"
EMPTY = "Mail queue is empty\n"
# As Postfix 3.7 prints them.
HEADING = "-Queue ID-  --Size-- ----Arrival Time---- -Sender/Recipient-------\n"
MESSAGE = re.compile(
    r"^([0-9A-F]+)([*!]?) ([ \d]{7}) \w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d  (\S+)\n((?:.+\n)+)\n",
    re.M)


class Machine:
    """sendmail with settings and a spool of its own."""

    def __init__(self, folder):
        self.folder, self.spool = folder, folder / "spool"
        self.spool.mkdir()
        self.spool.chmod(0o1777)
        shutil.copy(GODWITCTL, folder / "sendmail")
        for name in ("mailq", "newaliases"):
            (folder / name).symlink_to("sendmail")
        self.env = {"GODWIT_SENDMAIL_CONFIG": folder / "sendmail.toml", "TZ": "UTC"}

    def configure(self, port, more=""):
        (self.folder / "new.toml").write_text(
            f'relay = "127.0.0.1:{port}"\ndomain = "here.test"\nspool = "{self.spool}"\n{more}\n')
        (self.folder / "new.toml").replace(self.folder / "sendmail.toml")

    def __call__(self, *arguments, name="sendmail", text=HELLO, uid=0, expect=0):
        return run_tool(self.folder / name, *arguments, text=text, env=self.env, expect=expect,
                        user=uid, group=uid, extra_groups=[])

    def mailq(self, *arguments, **options):
        return self("-bp", *arguments, **options)[0]

    def flush(self, **options):
        return self("-Ac", "-q", **options)[1]

    @property
    def files(self):
        return sorted(self.spool.iterdir())

    @contextlib.contextmanager
    def started(self, *arguments):
        with subprocess.Popen([self.folder / "sendmail", *arguments], env=self.env) as process:
            try:
                yield process
            finally:
                process.terminate()


@pytest.fixture
def machine(folder, sink):
    made = Machine(folder)
    made.configure(sink.port)
    return made


@contextlib.contextmanager
def down(sink):
    sink.close()
    yield
    sink.start()


def test_mail_goes_when_the_relay_starts_and_keeps_its_tenant(machine, relay, sink, store):
    add_tenant(relay.start(), "acme")
    relay.api.put(f"/tenants/acme/accounts/{ANN}").ok()
    relay.stop()
    machine.configure(relay.port, '[aliases]\nroot = "ops@a.test"')
    machine.spool.rmdir()
    body = b"".join(b".%d %s\n" % (number, b"x" * 70) for number in range(20_000))
    with machine.started("-q1h"):
        wait_for(machine.spool.exists, "the spool to be made")
        assert machine("-i", "root", text=b"Subject: Cron\n\n" + body, uid=BOB) == ("", "")
        machine("-t", text=b"From: me@acme.test\nTo: a@a.test\nBcc: b@a.test\n\nHi\n", uid=ANN)
        machine("-f", "me@acme.test", "forged@a.test", text=b"From: boss@other.test\n\n", uid=ANN)
        relay.start()
        assert sink.wait_for_message("ops@a.test").body == body.replace(b"\n", b"\r\n")
        assert b"Bcc" not in sink.wait_for_message("b@a.test").data
        assert b"other.test is not a verified domain" in sink.wait_for_message("me@acme.test").data
        relay.wait_for_event("ACCEPTED", tenant="acme", to="a@a.test")
        assert "tenant" not in relay.wait_for_event("ACCEPTED", to="ops@a.test").fields
        wait_for(lambda: not machine.files, "the spool to empty")
    assert not any("forged@a.test" in each.recipients for each in sink.messages)


def test_each_recipient_has_one_outcome_and_someone_is_told(machine, sink):
    machine.configure(sink.port, '[aliases]\npostmaster = "pm@a.test"')
    sink.on("RCPT", "550 5.1.1 No such user", match="gone")
    sink.on("RCPT", "451 4.3.0 Later", match="slow")
    machine("-f", "me", "fast", "fast@here.test", "gone", "slow", uid=ANN)
    assert not sink.messages
    assert "failed for gone@here.test: 550" in machine.flush()
    sent, notice = sink.accepted
    assert sent.recipients == ["fast@here.test"] and sent.parsed["Date"]
    assert (notice.sender, notice.recipients) == ("", ["me@here.test"])
    assert b"rfc822; gone@here.test" in notice.data and b"Hello." in notice.data
    (*_, sender, lines), = MESSAGE.findall(machine.mailq("-Ac"))
    assert sender == "me@here.test"
    assert lines == "(451 4.3.0 Later)".rjust(78) + "\n" + " " * 41 + "slow@here.test\n"

    file, = machine.files
    week_ago = b'"arrival":%d' % ((time.time() - 7 * 86400) * 1000)
    file.write_bytes(re.sub(rb'"arrival":\d+', week_ago, file.read_bytes()))
    with down(sink):
        machine.flush(expect=os.EX_TEMPFAIL)
    assert machine.files == [file]
    machine.flush()
    assert b"rfc822; slow@here.test" in sink.accepted[2].data and not machine.files

    with down(sink):
        machine("-f", "gone", "gone2")
    sink.on("RCPT", "550 5.1.1 No postmaster", match="pm@", times=1)
    assert "stays in the spool" in machine.flush()
    assert "No postmaster" in machine.mailq("-Ac")
    machine.flush(uid=ANN)
    assert len(sink.accepted) == 3
    machine.flush()
    assert b"gone2@here.test" in sink.wait_for_message("pm@a.test").data
    assert len(sink.accepted) == 4 and machine.mailq("-Ac") == EMPTY


def test_two_flushers_and_a_stop_send_once(machine, sink):
    with down(sink):
        machine("a@a.test", uid=ANN)
    hold = sink.hold("DOT")
    with machine.started("-Ac", "-q") as first:
        sink.wait_for_message()
        machine.flush()
        machine.flush(uid=ANN)
        with open(f"/proc/{first.pid}/task/{first.pid}/children") as children:
            child = int(children.read())
        # Its owner can neither signal it nor read its memory.
        for command in f"kill -0 {child}", f"cat /proc/{child}/environ":
            run_tool("/bin/sh", "-c", command, user=ANN, expect=1)
        os.kill(child, signal.SIGTERM)
        hold.release()
        first.wait(DEADLINE)
    assert len(sink.messages) == 1 and not machine.files


def test_only_what_sendmail_wrote_there_is_sent(machine, sink, folder):
    with down(sink):
        machine("real@a.test", uid=ANN)
    real, = machine.files
    text = real.read_bytes()
    run_tool("/bin/cat", real, user=BOB, expect=1)
    run_tool("/bin/rm", "-f", real, user=BOB, expect=1)
    names = (machine.spool / f"{number:019X}" for number in range(100))

    def plant(content, mode=0o1600):
        path = next(names)
        path.write_bytes(content.replace(real.name.encode(), path.name.encode()))
        path.chmod(mode)

    os.link(real, next(names))
    os.link(real, folder / "kept")
    next(names).symlink_to(real)
    os.mkfifo(next(names))
    next(names).mkdir()
    plant(text, 0o600)
    plant(text[:530])
    plant(text.replace(b'"to":', b'"envid":"a\\r\\nRSET","to":'))
    plant(text.replace(b'"real@a.test"', b"7"))
    plant(text.replace(b"\n-\n", b"\n--\n"))
    fresh, stale = machine.spool / "draft.1", machine.spool / "draft.2"
    fresh.write_bytes(text)
    stale.write_bytes(text)
    os.utime(stale, (0, 0))
    assert machine.flush().count("is not sent") == 6
    assert fresh.exists() and not stale.exists()
    os.link(folder / "kept", real)
    machine.flush()
    assert len(sink.messages) == 1
    assert [flag for _, flag, *_ in MESSAGE.findall(machine.mailq("-Ac"))] == ["!"] * 5


def test_what_cannot_be_kept_is_not_called_sent(machine, sink):
    sink.on("MAIL", "451 4.3.0 Later")
    with (machine.spool / ("0" * 19)).open("w") as large:
        large.truncate(1 << 30)
        os.fchown(large.fileno(), ANN, ANN)
    assert "only 10000 messages and 1 GB" in machine("a", uid=ANN, expect=os.EX_TEMPFAIL)[1]
    machine("a", uid=BOB)
    assert len(machine.files) == 2
    machine.spool.chmod(0o777)
    assert "mode 1777" in machine.flush(expect=os.EX_TEMPFAIL)


@pytest.mark.parametrize("tls, mechanism", [("starttls", "PLAIN"), ("implicit", "LOGIN")])
def test_tls_and_a_password_that_users_cannot_read(machine, make_sink, ca, folder, tls, mechanism):
    sink = make_sink(certificate=ca.issue("127.0.0.1"), implicit_tls=tls == "implicit")
    sink.extensions.append(f"AUTH {mechanism}")
    sink.password = "s3 cret"
    password = folder / "password"
    password.touch(0o600)
    password.write_bytes(b"\xef\xbb\xbfs3 cret\r\n")
    shutil.copy(ca.cert, folder / "ca.pem")
    login = f'tls = "{tls}"\nuser = "web"\npasswordFile = "{password}"\n'
    trusting = login + f'tlsCa = "{folder}/ca.pem"'

    def is_held_back(reason):
        machine.flush(expect=os.EX_TEMPFAIL)
        return reason in machine.mailq("-Ac") and not sink.messages

    machine.configure(sink.port, login)
    assert machine("first@a.test", uid=ANN) == ("", "") and not sink.sessions
    assert is_held_back("certificate is not trusted")
    machine.configure(sink.port, trusting)
    good, sink.tls = sink.tls, ca.issue("other.test").server_context()
    assert is_held_back("mismatch")
    if tls == "starttls":
        sink.tls = None
        assert is_held_back("does not offer STARTTLS")
    assert not any(command.startswith("AUTH") for command in sink.commands)
    sink.tls, sink.password = good, "changed"
    assert is_held_back("the login failed: 535")
    sink.password = "s3 cret"

    machine("direct@a.test")
    assert sink.wait_for_message("direct@a.test").session.auth == (mechanism, "web", "s3 cret")
    with machine.started("-q1h"):
        sink.wait_for_message("first@a.test")
        dialogue = (b"EHLO php\r\nDATA\r\nMAIL FROM:<a@b.test> BODY=8BITMIME\r\nRCPT TO:<a b>\r\n"
                    b"rcpt to: <bs@a.test>\r\nDATA\r\nSubject: Hi\r\n\r\n..\r\n.\r\n"
                    b"MAIL FROM:<>\r\nRCPT TO:<cut@a.test>\r\nDATA\r\nSubject: Cut\r\n")
        said = machine("-bs", text=dialogue, uid=BOB, expect=os.EX_DATAERR)[0]
        assert " ".join(re.findall(r"^(\d+) ", said, re.M)) == (
            "220 250 503 250 501 250 354 250 250 250 354 554")
        assert sink.wait_for_message("bs@a.test").body == b".\r\n"
        wait_for(lambda: not machine.files, "the spool to empty")
    assert len(sink.messages) == 3


def test_newaliases_only_checks_the_settings(machine, sink):
    assert machine(name="newaliases", uid=ANN) == machine("-bi") == ("", "")
    for setting, said in [('tls = "yes"', 'must be "starttls"'), ('user = "a"', "needs both"),
                          ('tlsCa = "ca.pem"', "full path")]:
        machine.configure(sink.port, setting)
        assert said in machine(name="newaliases", expect=os.EX_CONFIG)[1]
    (machine.folder / "sendmail.toml").write_text(
        'relay = "smtp.a.test:25"\ntls = "none"\nuser = "a"\npasswordFile = "/p"')
    assert "in the clear" in machine("-bi", expect=os.EX_CONFIG)[1]
    assert not sink.sessions


def test_mailq_and_retrying(machine, relay, sink, store):
    sink.on("RCPT", "451 4.3.0 Later")
    machine.configure(relay.port)
    machine.env["GODWIT_URL"] = f"http://127.0.0.1:{relay.api_port}"
    assert machine.mailq(expect=os.EX_UNAVAILABLE) == ""
    machine("-f", "ann", "spooled", uid=ANN)
    assert "ann@here.test" in machine.mailq(expect=os.EX_UNAVAILABLE)
    assert re.fullmatch(r"-- \d Kbytes in 1 Request\.\n", machine.mailq("-Ac", uid=BOB))

    relay.start({"zones": {"default": {"maxRecipients": 1000}}})
    letter = make_message((b"x" * 70 + b"\r\n") * 100)
    first = relay.send(letter, sender="a@b.test", to=["x@example.test", "y@example.test"])
    held = relay.send(sender="", to="z@example.test")
    relay.wait_for(
        lambda: len(relay.api.get("/queue/messages?state=deferred").ok()["rows"]) == 3, "deferrals")
    run_tool(GODWITCTL, "hold", held.upper(), env=machine.env)
    listing = machine.mailq()
    assert listing == machine(name="mailq")[0]
    spooled, one, two = MESSAGE.findall(listing)
    total = sum(int(each[2]) for each in (spooled, one, two))
    assert MESSAGE.sub("", listing) == f"{HEADING}-- {total // 1024} Kbytes in 3 Requests.\n"
    assert (one[:2], one[3]) == ((first.upper(), ""), "a@b.test")
    assert len(letter) < int(one[2]) < len(letter) + 1000
    assert one[4].split() == "(451 4.3.0 Later) x@example.test y@example.test".split()
    assert (two[1], two[3]) == ("!", "MAILER-DAEMON")

    assert machine.mailq(uid=BOB, expect=os.EX_NOPERM) == ""
    add_tenant(relay, "acme")
    relay.api.put(f"/tenants/acme/accounts/{BOB}").ok()
    machine("-f", "me@acme.test", "own@a.test", text=b"From: me@acme.test\n\n", uid=BOB)
    assert [each[3] for each in MESSAGE.findall(machine.mailq(uid=BOB))] == ["me@acme.test"]

    relay.wait_for(
        lambda: len(relay.api.get("/queue/messages?state=deferred").ok()["rows"]) == 3, "deferrals")
    sink.behave()
    machine("-q")
    relay.wait_for(lambda: " in 1 Request." in machine.mailq(), "all but the held message to go")
    assert sink.wait_for_message("spooled@here.test")
    run_tool(GODWITCTL, "delete", held, env=machine.env)
    assert machine.mailq() == EMPTY

    relay.api.put("/pauses/zone/default").ok()
    for batch in range(2):
        relay.send(to=[f"{number}@example.test" for number in range(700)])
    assert [each[4].count("\n") for each in MESSAGE.findall(machine.mailq())] == [700, 700]
