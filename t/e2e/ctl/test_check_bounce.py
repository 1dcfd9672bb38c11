"""godwitctl check-bounce."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE


def godwitctl(*arguments, reply="550 No", expect=0):
    done = subprocess.run([Path(os.environ["GODWIT"]).with_name("godwitctl"), *arguments],
                          input=reply, text=True, capture_output=True, timeout=DEADLINE)
    assert done.returncode == expect, done.stderr
    return done


@pytest.mark.parametrize("reply", [
    "550-5.7.1 You are on a block\r\n550 5.7.1 list\r\n",
    "550-5.7.1 You are on a block list",
    "\n  smtp; 550-5.7.1 You are on a\n    block\n\n  550 5.7.1 list\n\n",
])
def test_a_reply_is_judged_however_it_was_pasted(reply):
    assert godwitctl("check-bounce", reply=reply).stdout.splitlines() == [
        "action   : defer", "category : blacklist", "code     : 550", "status   : 5.7.1",
        "message  : The sending address is listed"]


def test_an_address_that_does_not_exist_is_called_dead():
    assert "dead     : yes\n" in godwitctl("check-bounce", reply="550 No such user").stdout


def test_an_operators_rules_replace_the_built_in_ones(folder):
    rules, config = folder / "rules.txt", folder / "godwit.toml"
    rules.write_text("# Mine\n(,reject,other,Bad\n^550 no$,slowdown,rate,One, two\n")
    config.write_text(f'bouncesFile = "{rules}"\n')
    for option in (f"--rules={rules}", f"--config={config}"):
        done = godwitctl("check-bounce", option)
        assert "action   : slowdown\n" in done.stdout and "message  : One, two\n" in done.stdout
        assert f"{rules}:2: rule skipped" in done.stderr
    assert "reject" in godwitctl("check-bounce", "--rules", rules, reply="550 Blacklisted").stdout


def test_bad_input_is_named(folder):
    (folder / "wide.txt").write_text("No,defer,other,No\n", encoding="utf-16")
    for path, cause in [(folder / "none", "No such file"), (folder, "Is a directory"),
                        (folder / "wide.txt", "UTF-8"), ("/dev/zero", "larger than")]:
        said = godwitctl("check-bounce", f"--rules={path}", expect=1).stderr
        assert str(path) in said and cause in said
    for reply, cause in [("", "reply code"), ("Hello\n550 No", "reply code"),
                         ("250 Ok", "no refusal")]:
        assert cause in godwitctl("check-bounce", reply=reply, expect=1).stderr
    assert "dance" in godwitctl("dance", expect=2).stderr
    assert "standard input" in godwitctl("check-bounce", "550 No", expect=2).stderr
    assert "check-bounce" in godwitctl(expect=2).stderr
