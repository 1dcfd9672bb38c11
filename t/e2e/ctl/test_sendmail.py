"""godwitctl sendmail, called as cron, PHP and mail(1) call it."""

import contextlib
import os
import pwd
import shutil
import subprocess
from email import message_from_bytes
from email.header import decode_header, make_header

import pytest

from harness import DEADLINE, Sink, free_port
from harness.replica_set import private_network
from tools_support import GODWITCTL, run_tool

USER = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture
def sendmail(folder, sink):
    """Submits to the sink itself, unless given a port."""
    (folder / "sendmail").symlink_to(GODWITCTL)

    def call(*arguments, text=b"Subject: Hi\n\nHello.\n", port=sink.port, expect=0,
             settings='domain = "here.test"'):
        (folder / "sendmail.toml").write_text(f'relay = "127.0.0.1:{port}"\n{settings}\n')
        return run_tool(folder / "sendmail", *arguments, text=text, expect=expect,
                        env={"GODWIT_SENDMAIL_CONFIG": folder / "sendmail.toml"})
    return call


def test_cron_and_php_through_the_relay(relay, sink, sendmail, store):
    relay.start()
    report = b"From: root (Cron Daemon)\nTo: root\nSubject: Cron <root@here> job\n\none\n.\n..two"
    assert sendmail("-FCronDaemon", "-i", "-B8BITMIME", "-oem", "root", text=report,
                    port=relay.port, settings="") == ("", "")
    message = sink.wait_for_message("root@relay.test")
    assert (message.sender, message.body) == (f"{USER}@relay.test", b"one\r\n.\r\n..two\r\n")
    assert b"From: root@relay.test (Cron Daemon)\r\nTo: root@relay.test\r\n" in message.header
    assert message.parsed["Date"] and message.parsed["Message-ID"]

    sendmail("-FCronDaemon", "-i", "-odi", "-oem", "-oi", "-t", "-f", "root", text=report,
             port=relay.port, settings='[aliases]\nroot = "ops@a.test"')
    assert sink.wait_for_message("ops@a.test").sender == "root@relay.test"

    form = ('To: "Doe, Jo" <jo@a.test>\r\nSubject: Order\r\nBcc: secret@a.test,\r\n\tmore@a.test\n'
            "Cc: team: cc@a.test;\r\n\r\nGrüße\r\nBcc: body@a.test\r\n").encode()
    sendmail("-t", "-i", "-fshop@b.test", text=form, port=relay.port)
    for name in ("jo", "secret", "more", "cc"):
        message = sink.wait_for_message(f"{name}@a.test")
    assert message.parsed["From"] == "shop@b.test" and b"Bcc" not in message.header
    assert b"more@" not in message.header and message.body == form.partition(b"\r\n\r\n")[2]

    dialogue = (b"EHLO php\r\nMAIL FROM:<a@b.test>\r\nRCPT TO:<bs@a.test>\r\nDATA\r\n"
                b"Subject: Hi\r\n\r\nHello.\r\n.\r\nQUIT\r\n")
    replies = sendmail("-bs", text=dialogue, port=relay.port)[0].splitlines()
    assert (replies[0][:3], replies[-1][:3]) == ("220", "221")
    assert sink.wait_for_message("bs@a.test").body == b"Hello.\r\n"


@pytest.mark.parametrize("text, header, body", [
    (b"Subject: A\n\none\n.\ntwo\n", b"Subject: A\r\n", b"one\r\n"),
    (b"just text\n\nmore", b"", b"just text\r\n\r\nmore\r\n"),
    (b"Subject: A\nno blank line\n", b"Subject: A\r\n", b"no blank line\r\n"),
    (b"From me Fri Dec 25\nSubject: A", b"Subject: A\r\n", b""),
    (b"From me to you\nwith love\n", b"", b"From me to you\r\nwith love\r\n"),
    (b"Subject: A\rBcc: x@a.test\n\n\r.\rQUIT\n", b"Subject: A Bcc: x@a.test\r\n",
     b"\r\n.\r\nQUIT\r\n"),
    (b"\n" + b"x" * 4096 + b".\nend\n", b"", b"x" * 4096 + b".\r\nend\r\n"),
    (b"", b"", b""),
], ids=range(8))
def test_how_input_is_read(sink, sendmail, text, header, body):
    sendmail("-f", "me", "you", text=text)
    assert sink.wait_for_message().data == b"From: <me@here.test>\r\n" + header + b"\r\n" + body


def test_sendmails_other_spellings(sink, sendmail):
    for number, options in enumerate([
            "-em -oi", "-e m -oitrue", "-ep -d0.1 -OIgnoreDots=Yes",
            "-c -s -x -pSMTP -O IgnoreDots"]):
        sendmail(*options.split(), "-t", text=f"To: {number}@a.test\n\n.\nmore\n".encode())
        assert sink.wait_for_message(f"{number}@a.test").body == b".\r\nmore\r\n"


def test_the_envelope_and_the_author(sink, sendmail):
    sink.extensions.append("DSN")
    name = "Jörg " * 12 + "Ü"
    sendmail("-bm", "-v", "-F", name, "-r", "Me <me@b.test>", "-N", "success,delay", "-R", "hdrs",
             "-V", "id1", "--", "-t@a.test, root", "ROOT", "root@HERE.test",
             text="To: unused@a.test\nBcc: hidden@a.test\n\né\n".encode())
    message = sink.wait_for_message()
    assert message.recipients == ["-t@a.test", "root@here.test", "ROOT@here.test"]
    assert message.sender == "me@b.test" and b"hidden" not in message.data
    assert {"BODY=8BITMIME", "RET=hdrs", "ENVID=id1"} <= set(message.options)
    assert "RCPT TO:<root@here.test> NOTIFY=success,delay" in sink.commands
    assert str(make_header(decode_header(message_from_bytes(message.data)["From"]))) == (
        f"{name} <me@b.test>")

    sendmail("-t", "-f", "<>", "-F", 'a "b" \\', text=b"To: old@a.test\nResent-To: new\n\n")
    message = sink.wait_for_message("new@here.test")
    assert (message.sender, message.recipients) == ("", ["new@here.test"])
    assert message.header.startswith(rb'From: "a \"b\" \\" <mailer-daemon@here.test>')


def test_no_argument_adds_a_command(sink, sendmail):
    extra = "\r\nRCPT TO:<more@a.test>"
    for arguments in (["-f", "a@b.test>" + extra], ["-F", "A" + extra], ["b@a.test>" + extra],
                      ["-N", "never ORCPT=x"], ["-R", "full X"], ["-V", "a b"], ["-bp"], ["-X/log"],
                      ["-f"]):
        sendmail("a@a.test", *arguments, expect=os.EX_USAGE)
    sendmail(expect=os.EX_USAGE)
    assert not sink.commands
    sendmail("-f", "a b", "a@a.test", expect=os.EX_USAGE)
    sendmail("-f", "a@b.test> SIZE=1", "a@a.test> NOTIFY=NEVER")
    assert "RCPT TO:<a@a.test>" in sink.commands
    assert "SIZE=1" not in sink.wait_for_message().options


def test_refusals_have_their_exit_codes(sink, sendmail):
    sink.on("RCPT", "550 5.1.1 No \x1b[2Jone", match="gone")
    said = sendmail("gone", "two words", "kept", expect=os.EX_NOUSER)[1]
    assert "refused gone@here.test: 550 5.1.1" in said and '"two words" is not an address' in said
    assert "\x1b" not in said and sink.wait_for_message().recipients == ["kept@here.test"]
    sendmail("gone", expect=os.EX_NOUSER)
    sendmail("-t", expect=os.EX_DATAERR)
    sendmail("a", text=b"X: y\n" * 400_000, expect=os.EX_DATAERR)
    assert "sendmail.toml:2" in sendmail("a", settings="relais = 1", expect=os.EX_CONFIG)[1]
    sink.on("MAIL", "530 5.7.0 Log in", times=1)
    sendmail("a", expect=os.EX_NOPERM)
    assert len(sink.accepted) == 1


def test_a_long_message_is_tried_again_whole(sink, sendmail):
    sink.on("DOT", "451 4.3.0 Later", times=1)
    sink.on("RCPT", "451 4.3.0 Later", match="second", times=1)
    body = b"".join(b".%d %s\n" % (number, b"x" * 70) for number in range(40_000))
    sendmail("first", "second", text=b"\n" + body)
    message, = sink.accepted
    assert len(message.recipients) == 2 and message.body == body.replace(b"\n", b"\r\n")


def test_a_relay_that_is_down_is_a_temporary_failure(sendmail):
    assert "Connection refused" in sendmail("a", port=free_port(), expect=os.EX_TEMPFAIL)[1]


def test_a_slow_job_does_not_hold_a_connection(sink, folder):
    (folder / "godwit-sendmail").symlink_to(GODWITCTL)
    with subprocess.Popen([folder / "godwit-sendmail", "a@a.test"], stdin=subprocess.PIPE,
                          env={"GODWIT_SENDMAIL_RELAY": f"127.0.0.1:{sink.port}"}) as process:
        process.stdin.write(b"\n" + b"More than a pipe holds.\n" * 20_000)
        process.stdin.flush()
        assert not sink.commands
        process.stdin.close()
        assert process.wait(DEADLINE) == 0
    assert len(sink.wait_for_message().body) == 25 * 20_000


@pytest.mark.root
@pytest.mark.needs("ip")
def test_any_user_finds_the_relay_without_settings(folder):
    shutil.copy(GODWITCTL, folder / "sendmail")
    with private_network(), contextlib.closing(Sink(port=2525)) as sink:
        run_tool(folder / "sendmail", "a@a.test", text=b"Hello.\n", user="nobody")
        assert sink.wait_for_message().sender.startswith("nobody@")
