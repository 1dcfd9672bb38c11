"""The two versions of the plugin in docs/guides/migrating.md do the same."""

import re
from pathlib import Path

from lua_support import refusal

MANUAL = (Path(__file__).resolve().parents[2] / "docs/guides/migrating.md").read_text()


def test_the_plugin_in_both_languages(twins, redis, folder):
    for language in "js", "lua":
        source = re.search(rf"```{language} \S+\n(.*?)```", MANUAL, re.DOTALL)[1]
        (folder / f"pause.{language}").write_text(source)
    redis.client.sadd("paused", "paused@origin.test")
    for relay, sink in twins:
        relay.start({**redis.settings, "pluginsPath": folder,
                     "plugins": {"pause": {"enabled": "receiver", "campaign": "spring"}}})
        assert re.fullmatch("550 .*This sender is paused",
                            refusal(relay, sender="paused@origin.test"))
        relay.send()
        assert sink.wait_for_message().parsed["X-Campaign"] == "spring"
