"""Every form of transaction against Postfix, Exim and OpenSMTPD, with refusals at each position."""

import contextlib
import itertools
import re

import pytest

from harness import make_message, wait_for
from harness.mail_server import Exim, OpenSmtpd
from harness.postfix import Postfix

pytestmark = pytest.mark.root

NEEDS_POSTFIX = pytest.mark.needs("postfix")
NEEDS_EXIM = pytest.mark.needs(str(Exim.program))


@pytest.mark.parametrize("kind, options, shows_bdat", [
    pytest.param(Postfix, {}, r"bdat=\d+", marks=NEEDS_POSTFIX, id="postfix"),
    pytest.param(Postfix, {"chunking": False}, None, marks=NEEDS_POSTFIX, id="postfix-data"),
    pytest.param(Exim, {}, r" K S=", marks=NEEDS_EXIM, id="exim"),
    pytest.param(Exim, {"chunking": False}, None, marks=NEEDS_EXIM, id="exim-data"),
    pytest.param(OpenSmtpd, {}, None, marks=pytest.mark.needs(str(OpenSmtpd.program)),
                 id="opensmtpd"),
])
def test_refused_recipients_at_every_position(relay, ca, kind, options, shows_bdat):
    patterns = [each for size in (1, 2, 3)
                for each in itertools.product((True, False), repeat=size)]
    wanted, unknown = {}, set()
    with contextlib.closing(kind(ca.issue("127.0.0.1"), **options)) as server:
        relay.start({"zones": {"default": {"host": server.host, "port": server.port,
                                           "connections": 1, "disabled": True}}})
        for number, pattern in enumerate(patterns * 2):
            to = [f"{'user' if known else 'nobody'}{number}{place}@example.test"
                  for place, known in enumerate(pattern)]
            lines = 3000 if number % 5 == 4 else 1  # Some are too long to go with their envelope.
            body = f"{number}\n.\n..dots\nQUIT\n" + ("x" * 70 + "\n") * lines
            relay.send(make_message(body.replace("\n", "\r\n")), sender="", to=to)
            wanted |= {each: body for each in itertools.compress(to, pattern)}
            unknown |= set(to) - set(wanted)
        relay.reload({"zones": {"default": {"disabled": False}}})

        accepted = relay.wait_for_events("ACCEPTED", len(wanted))
        rejected = relay.wait_for_events("REJECTED", len(unknown))
        assert sorted(line["to"] for line in accepted) == sorted(wanted)
        assert {(line["to"], line["code"]) for line in rejected} == {(to, "550") for to in unknown}
        assert not relay.events("DEFERRED") and not relay.events("PIPELINING_REDUCED")
        assert kind is OpenSmtpd or all("tls" in line.fields for line in accepted)
        arrived = [(re.search(r"^Delivered-To: (.*)", text, re.M)[1], text.partition("\n\n")[2])
                   for text in map(bytes.decode, server.wait_for_messages(len(wanted)))]
        assert sorted(arrived) == sorted(wanted.items())

        relay.stop()
        if shows_bdat:
            wait_for(lambda: re.search(shows_bdat, server.log()), "the server to log BDAT")
        assert not re.search("improper command|synchronization|protocol error", server.log())
