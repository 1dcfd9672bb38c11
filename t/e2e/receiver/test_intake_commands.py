"""A session cannot go on for ever without bringing a message."""

import pytest

from harness import make_message
from intake_support import feeder, greeted

TOO_MANY = "421 4.7.0 Too many commands without a message"


def repeat(client, command, count, code):
    for done in range(0, count, 1000):
        batch = min(count - done, 1000)
        client.write(f"{command}\r\n" * batch)
        for _ in range(batch):
            client.reply(code)


@pytest.mark.parametrize("command, code, limit", [
    ("NOOP", 250, 1000), ("RSET", 250, 1000), ("DATA", 503, 1000), ("RCPT TO:<a@b>", 503, 100005)])
def test_commands_are_counted_from_the_last_message(relay, command, code, limit):
    with greeted(relay.start(feeder(maxRecipients=5))) as client:
        repeat(client, command, 900, code)
        client.envelope()
        client.data(make_message(), 250)
        repeat(client, command, limit, code)
        assert str(client.command(command)).startswith(TOO_MANY)
        assert client.read_to_end() == b""


def test_chunks_that_bring_something_are_not_counted(relay):
    with greeted(relay.start()) as client:
        client.envelope()
        repeat(client, "BDAT 3\r\nx", 1500, 250)
        repeat(client, "BDAT 0", 998, 250)  # EHLO and MAIL were two.
        assert str(client.command("BDAT 0")).startswith(TOO_MANY)
