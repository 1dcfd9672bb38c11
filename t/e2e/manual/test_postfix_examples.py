"""The examples for Postfix's users, and the guide's tables. t/interop runs the examples."""

import subprocess

import pytest

from harness.settings import to_toml
from postfix_support import EXAMPLES, Example, table_rows


def test_every_example_passes_the_check(relay, folder, ca):
    assert len(EXAMPLES) == 5
    for name in EXAMPLES:
        relay.config_path.write_text(to_toml(Example(name, folder / name, ca).settings))
        done = relay.run("--check-config", f"--queue.path={folder}/queue")
        assert done.returncode == 0 and "warn" not in done.stderr, f"{name}: {done.stderr}"


@pytest.mark.needs("postconf")
def test_both_programs_know_the_names_in_the_guide(relay):
    def is_known(setting):
        """Any value will do: a complaint about its type also shows that the setting exists."""
        return "unknown key" not in relay.run("--check-config", f"--{setting}=1").stderr

    assert not is_known("plugins.core/milter.server") and not is_known("zones.default.relayhost")
    parameters = subprocess.check_output(["postconf", "-dH"], text=True).split()
    for heading, table in (("In an interface", "smtpInterfaces.feeder."),
                           ("In a zone", "zones.default."), ("Elsewhere", "")):
        for theirs, ours in table_rows(heading):
            for name in theirs:  # Those for one transport are listed only under "default".
                assert name.replace("smtp_destination", "default_destination") in parameters
            for name in ours:
                assert is_known(table + name.replace('"', "")), name
