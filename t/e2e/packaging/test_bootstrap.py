"""A copy of ./bootstrap, on a PATH where the programs that change the machine are mocks."""

import shutil
import subprocess
from pathlib import Path

from harness import DEADLINE

MOCKS = ("apt-get", "debconf-set-selections", "service", "update-rc.d", "autoreconf")


def bootstrap_check(folder, more_mocks=(), **env):
    """Of all packages only nsd is missing. The run ends at autoreconf, which fails."""
    scripts = {name: f'echo {name} "$@"; [ {name} != autoreconf ]' for name in MOCKS + more_mocks}
    scripts |= {"dpkg-query": '[ "$4" = nsd ] || echo ok installed', "id": "echo 0"}
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    for name in ("dirname", "env", "grep"):
        (folder / name).symlink_to(shutil.which(name))
    copy = shutil.copy(Path(__file__).resolve().parents[3] / "bootstrap", folder)
    return subprocess.run([copy, "check"], env={"PATH": folder, "HOME": folder, **env}, text=True,
                          capture_output=True, timeout=DEADLINE, check=False)


def test_only_a_server_that_it_installed_is_turned_off(folder):
    ran = bootstrap_check(folder).stdout
    assert ran.endswith(" nsd\nservice nsd stop\nupdate-rc.d nsd disable\nautoreconf --install\n")


def test_mongodb_comes_from_conda_forge_alone(folder):
    done = bootstrap_check(folder, ("micromamba",), MONGOD="none")
    assert " --override-channels -c conda-forge " in done.stdout


def test_ci_without_mongodb_fails_at_once(folder):
    done = bootstrap_check(folder, MONGOD="none", CI="true")
    assert (done.returncode, done.stdout) == (1, "")
    assert "neither mongod nor micromamba" in done.stderr
