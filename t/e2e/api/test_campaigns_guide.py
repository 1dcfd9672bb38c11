"""Runs the example of docs/guides/campaign.md."""

import json
import re
import shlex

from api_support import TOP
from harness.ctl import Ctl

GUIDE = (TOP / "docs/guides/campaign.md").read_text()


def without_ids(text):
    return json.loads(re.sub(r"\b[0-9a-f]{18}\b", "", text))


def test_the_example_does_what_the_guide_shows(relay, sink):
    ctl = Ctl(relay.start().config_path)
    (curl, reply), *others = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", GUIDE, re.M)
    path, name, value = re.fullmatch(
        r"curl -s localhost:12080(\S+) -H '(.*): (.*)' --data-binary @spring.json", curl).groups()
    output = relay.api.post(
        path, body=re.search(r"```json\n(.*?)```", GUIDE, re.S)[1].encode(),
        headers={name: value, "Content-Type": "application/x-www-form-urlencoded"}).text
    assert without_ids(output) == without_ids(reply)

    html = sink.wait_for_message("ann@example.com").parsed.get_body("html").get_content()
    assert html == ('<p>Hello Ann &amp; Jüri, <a href="https://shop.example/?for='
                    'Ann%20%26%20J%C3%BCri">see the range</a>.</p>')
    bob = sink.wait_for_message("bob@example.com").parsed
    assert bob.get_body("plain").get_content() == "Hello Bob, you have 0 points."
    assert bob["List-ID"] == "<news.shop.example>"
    relay.wait_for_events("ACCEPTED", 2)
    for command, shown in others:
        assert ctl(*shlex.split(command)[1:]).startswith(shown)
