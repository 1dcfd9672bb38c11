"""godwitctl reload, which waits for the master's result."""

import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from harness import DEADLINE, free_port
from harness.ctl import Ctl


def test_it_waits_for_the_result_and_gives_the_reason(relay):
    ctl = Ctl()
    relay.start()
    relay.expect_error("^reload")
    reload = ("reload", f"--pid={relay.pid}")
    relay.configure({"hostname": "renamed.test"})
    assert ctl(*reload) == "Reloaded.\n"
    with relay.connect() as client:
        assert "renamed.test" in client.greeting.text

    with socket.create_server(("127.0.0.1", free_port())) as taken:
        relay.configure({"api": {"port": taken.getsockname()[1]}})
        said = ctl.refused(*reload, expect=1)
    assert "Address already in use" in said and "reload refused" in said
    relay.configure({"queue": {"minFree": "7MB"}})
    assert "queue.minFree cannot change without a restart" in ctl.refused(*reload, expect=1)
    relay.config_path.write_text("[broken")
    assert str(relay.config_path) in ctl.refused(*reload, expect=1)

    relay.configure({"queue": {"minFree": None}})
    for waiting in [ctl.start(*reload) for _ in range(3)]:
        assert waiting.communicate(timeout=3 * DEADLINE) == (b"Reloaded.\n", b"")

    relay.signal(signal.SIGSTOP)
    said = ctl.refused(*reload, "--timeout=1", expect=3)
    relay.signal(signal.SIGCONT)
    assert "no result after 1 s" in said


def test_no_other_program_is_signalled():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        assert "no godwit master" in Ctl().refused("reload", f"--pid={bystander.pid}", expect=3)
    assert bystander.returncode == 0


@pytest.mark.root
@pytest.mark.needs("nsenter", "setpriv", "unshare")
def test_it_finds_the_only_relay(make_relay, folder):
    """In a network namespace, where the relays of other tests cannot be seen."""
    first, second = make_relay(), make_relay()
    first.prefix = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    first.start()
    second.prefix = ["nsenter", "--net", f"--target={first.pid}"]
    program = shutil.copy(Ctl().binary, folder)

    def reload(*prefix):
        done = subprocess.run([*second.prefix, *prefix, program, "reload"], capture_output=True,
                              text=True, timeout=DEADLINE, check=False,
                              env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
        return done.returncode, done.stdout + done.stderr

    assert reload() == (0, "Reloaded.\n")
    assert reload("setpriv", "--reuid=nobody")[0] == 4
    second.start()
    status, said = reload()
    assert status == 2 and set(map(int, re.findall(r"\d+", said))) == {first.pid, second.pid}
    assert len(first.lines("^reloading")) == 1 and not second.lines("^reloading")
