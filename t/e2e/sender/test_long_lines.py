"""Lines over 998 bytes, which a real Postfix would break on its way out, and the signature too."""

import base64
import contextlib
import email
import email.policy
import random
import smtplib

import dkim
import pytest

from harness import make_message
from harness.postfix import Postfix
from harness.procfs import frozen
from tools_support import GODWITCTL, run_tool
from dkim_support import Keys

TEXT = ("short = line \r\n.\r\n" + "<p>Grüße = 1</p> " * 400 + "\r\n--\r\nend\r\n").encode()
DATA = bytes(range(256)) * 20
PEOPLE = [f"person{n}@example.test" for n in range(120)]
SUBJECT = "件名" * 400
MULTIPART = b"\r\n".join([
    b'MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary="b"\r\n',
    b"--b\r\nContent-Type: text/plain\r\n\r\nUntouched = so. ",
    b"--b\r\nContent-Type: text/html; charset=utf-8\r\nContent-Transfer-Encoding: 8bit\r\n", TEXT,
    b"--b\r\nContent-Type: image/png\r\nContent-Transfer-Encoding: base64\r\n",
    base64.b64encode(DATA),
    b"--b\r\nContent-Transfer-Encoding: quoted-printable\r\n", b"a=C3=A9" * 400,
    b"--b\r\nContent-Type: message/rfc822\r\n\r\nSubject: Inner\r\n", TEXT, b"--b--\r\n"])


def parse(raw):
    return email.message_from_bytes(raw, policy=email.policy.default)


def contents(raw):
    return [part.get_payload(decode=True) for part in parse(raw).walk() if not part.is_multipart()]


def longest(raw):
    return max(map(len, raw.split(b"\r\n")))


@pytest.mark.root
@pytest.mark.needs("postfix")
def test_a_signature_survives_postfix_from_every_way_in(make_relay, sink, store, ca, folder):
    keys = Keys(folder)
    (folder / "sendmail").symlink_to(GODWITCTL)
    with contextlib.closing(Postfix(ca.issue("127.0.0.1"), forward_to=sink.port)) as postfix:
        relay = make_relay({**keys.plugin("origin.test"), "zones": {
            "default": {"host": postfix.host, "port": postfix.port}}}).start()
        (folder / "sendmail.toml").write_text(f'relay = "127.0.0.1:{relay.port}"\n')
        ways = {
            "smtp": lambda text, to: relay.send(text, to=to),
            "http": lambda text, to: relay.api.post("/send-raw", body=text).ok(),
            "sendmail": lambda text, to: run_tool(
                folder / "sendmail", "-i", to, text=text.replace(b"\r\n", b"\n"),
                env={"GODWIT_SENDMAIL_CONFIG": folder / "sendmail.toml"})}
        fields = f"Subject: {SUBJECT}\r\nReply-To: {','.join(PEOPLE)}\r\n\r\nHi.\r\n".encode()
        kinds = {"plain": b"\r\n" + TEXT * 60, "parts": MULTIPART, "fields": fields,
                 "unparted": b"Subject: alarm\r\nBackup report\r\nDate: last night\r\n"}
        for way, send in ways.items():
            for kind, rest in kinds.items():
                to = f"{way}.{kind}@example.test"
                sent = f"From: a@origin.test\r\nTo: {to}\r\n".encode() + rest
                send(sent, to)
                arrived = sink.wait_for_message(to)
                assert b"by postfix.test" in arrived.header
                assert keys.signers(arrived) == ["p/origin.test"]
                assert contents(arrived.data) == contents(sent) and longest(arrived.data) <= 998
            assert b"\r\n\r\nUntouched = so. \r\n" in sink.wait_for_message(
                f"{way}.parts@example.test").body
            parsed = parse(sink.wait_for_message(f"{way}.fields@example.test").data)
            assert parsed["Subject"] == SUBJECT
            assert [entry.addr_spec for entry in parsed["Reply-To"].addresses] == PEOPLE


def test_any_text_decodes_to_what_was_sent(relay, sink):
    rng = random.Random(998)
    pieces = [b"x" * 70, b"x" * 990, b"=", b"=3D", b" ", b"\t", b"\r\n", b"--b", b"\xff", b"."]
    relay.start()
    for n in range(20):
        text = b"." + b".\r\n.".join(b"".join(rng.choices(pieces, k=40)).split(b"\r\n")) + b"\r\n"
        sent = b'Content-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\n%s--b--\r\n' % text
        relay.send(sent, to=f"{n}@example.test")
        arrived = sink.wait_for_message(f"{n}@example.test").data
        assert contents(arrived) == [text[:-2]] and longest(arrived) <= 998


def test_what_the_client_has_signed_is_left_alone(relay, sink, folder):
    keys = Keys(folder)
    sent = make_message(TEXT, subject="word " * 400 + "end")
    signature = dkim.sign(sent, b"c", b"origin.test", keys.make("origin.test", "c").encode(),
                          canonicalize=(b"simple", b"simple"),
                          include_headers=[b"from", b"subject"])
    relay.start().send(signature + sent)
    arrived = sink.wait_for_message()
    assert arrived.data.endswith(sent) and keys.signers(arrived) == ["c/origin.test"]


def test_a_long_line_far_into_a_part_is_encoded_without_loss(relay, sink, store, folder):
    keys = Keys(folder)
    rows = b"".join("row = {}, größe \r\n".format(n).encode() for n in range(70_000))  # 1.5 MB.
    late = rows + b"word " * 400 + b"end\r\n"
    parts = b"\r\n".join([
        b'Content-Type: multipart/mixed; boundary="b"\r\n',
        b"--b\r\nContent-Type: text/plain\r\n", rows[:rows.index(b"row = 15000,")],
        b"--b\r\nContent-Type: text/csv\r\n", late + b"last = row",
        b"--b\r\nContent-Type: text/html\r\n", late[late.index(b"row = 55000,"):], b"--b--\r\n"])
    relay.start(keys.plugin())
    for to, rest in ("smtp@example.test", b"\r\n" + late), ("http@example.test", parts):
        sent = f"From: a@origin.test\r\nTo: {to}\r\n".encode() + rest
        if to.startswith("smtp"):
            relay.send(sent, to=to)
        else:
            relay.api.post("/send-raw", body=sent).ok()
        arrived = sink.wait_for_message(to)
        assert contents(arrived.data) == contents(sent) and longest(arrived.data) <= 998
        assert keys.signers(arrived) == ["p/example.com"]
    assert b"\r\n\r\n" + rows[:200_000] in arrived.body  # The first part needed nothing.
    store.wait_until_empty()


def test_only_mail_that_needs_the_temporary_folder_waits_for_it(relay, sink, folder):
    relay.env["TMPDIR"] = str(folder / "missing")
    body = b"a short line\r\n" * 30_000
    relay.start().send(make_message(body))
    assert sink.wait_for_message().body == body
    with pytest.raises(smtplib.SMTPDataError, match="452.*998 bytes"):
        relay.send(make_message(body + b"x" * 999 + b"\r\n"))
    relay.wait_for_line("could not be kept in .*missing", level="warn")
    relay.store.wait_until_empty()


def test_a_late_long_line_waits_for_a_stalled_store(relay, sink, store):
    body = b"a = short line\r\n" * 100_000 + b"x" * 999 + b"\r\n"
    relay.start()
    with relay.begin_message(make_message(body[:-1001])) as client:
        relay.wait_for(lambda: len(relay.store.chunks()) == 6, "the part to be stored as it came")
        with frozen(relay.child("store/writer")):
            client.write(body[-1001:] + b".\r\nQUIT\r\n")
            with relay.connect() as other:
                other.ehlo()
        client.reply(250)
    assert contents(sink.wait_for_message().data) == [body]
