"""godwitctl reaches a running relay, whatever has become of its settings on disk."""

import shutil
import subprocess

import pytest

from harness import DEADLINE, free_port
from harness.ctl import Ctl

OLD, NEW = "the-old-token-0123456789", "the-new-token-0123456789"


def test_it_follows_the_settings_in_force(relay, ca, folder):
    served = ca.issue("api.test")
    relay.start({"api": {"tokens": [OLD], "key": served.key, "cert": served.cert}})
    ctl = Ctl(relay.config_path)
    copies = (folder / f"copy-{number}" for number in range(9))

    def check():
        for command in ("status",), ("tenant", "list"), ("backup", next(copies)):
            assert ctl.run(*command)[1] == ""

    shutil.copy((renewed := ca.issue("api.test")).cert, served.cert)
    shutil.copy(renewed.key, served.key)
    relay.configure({"api": {"tokens": [NEW], "port": free_port()}})
    check()
    relay.reload()
    relay.config_path.write_text("[broken")
    check()
    relay.config_path.unlink()
    check()
    ctl("status", "--config", relay.folder / "queue/../godwit.toml")

    relay.config_path.write_text("[broken")
    relay.stop()
    assert str(relay.config_path) in ctl.refused("status", expect=1)


@pytest.mark.root
@pytest.mark.needs("setpriv")
def test_another_account_has_only_the_token_that_it_can_read(relay, folder):
    tokens = folder / "tokens"
    tokens.write_text(OLD)
    relay.start({"api": {"tokenFile": tokens}})
    relay.config_path.write_text("[broken")
    program = shutil.copy(Ctl().binary, folder)

    def status():
        return subprocess.run(
            ["setpriv", "--reuid=nobody", program, "status", f"--config={relay.config_path}"],
            env={"ASAN_OPTIONS": "detect_leaks=0", "PATH": "/usr/bin:/bin"}, capture_output=True,
            timeout=DEADLINE, check=False).returncode

    assert status() == 0
    tokens.chmod(0o600)
    assert status() == 4
