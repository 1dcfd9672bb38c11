"""A Debian system of a test's own, which runs in a folder through t/debian-root."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from harness import DEADLINE, wait_for

DEBIAN_ROOT = Path(__file__).resolve().parents[1] / "debian-root"


def run_in(root, suite, script, *options):
    """With this machine's network. debootstrap fills `root` first if it is new."""
    subprocess.run([DEBIAN_ROOT, "--online", *options, suite, root, "sh", "-ec", script],
                   check=True)


@contextlib.contextmanager
def own_control_group():
    """systemd rearranges the control group that it starts in, so it gets an empty one."""
    top = subprocess.check_output(["findmnt", "-fno", "TARGET", "-t", "cgroup2"], text=True).strip()
    group = Path(top) / f"godwit-test-{os.getpid()}"
    group.mkdir()
    try:
        yield group
    finally:
        wait_for(lambda: "populated 0" in (group / "cgroup.events").read_text(), "its end")
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


class System:
    """It shares the test's network. Its pid 1 is systemd, or a shell that only reaps."""

    def __init__(self, root, pid):
        self.root, self.pid = root, pid

    def __call__(self, script, expect=0):
        """Runs a shell command, and returns all that it said. expect=None takes any status."""
        done = subprocess.run(
            ["nsenter", "--all", f"--target={self.pid}", "sh", "-ec", script], text=True,
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND": "noninteractive"},
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            timeout=5 * DEADLINE, check=False)
        assert expect in (None, done.returncode), f"{script}: {done.returncode}: {done.stdout}"
        return done.stdout


SYSTEMD = """mount -t cgroup2 cgroup2 /sys/fs/cgroup
    exec env container=godwit-test setpriv --bounding-set=-sys_time,-sys_module,-syslog,-mknod \\
        /lib/systemd/systemd --unit=basic.target"""


@contextlib.contextmanager
def boot(root, suite, systemd, *options):
    with contextlib.ExitStack() as stack:
        command = [DEBIAN_ROOT, "--online", *options, suite, root, "sh", "-ec",
                   SYSTEMD if systemd else "echo 2 >/run/runlevel; sleep infinity; exit"]
        if systemd:
            procs = stack.enter_context(own_control_group()) / "cgroup.procs"
            command = ["sh", "-ec", 'echo $$ >"$0"; exec unshare --cgroup "$@"', procs, *command]
        outer = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
        stack.callback(outer.kill)
        children = Path(f"/proc/{outer.pid}/task/{outer.pid}/children")

        def first_process():
            assert outer.poll() is None, "the system has ended"
            for pid in children.read_text().split():
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{pid}/root").samefile(root):
                        return int(pid)
            return None

        system = System(root, wait_for(first_process, "the root to be entered"))
        stack.callback(os.kill, system.pid, signal.SIGKILL)
        if systemd:
            wait_for(lambda: system("systemctl is-active basic.target", None) == "active\n",
                     "systemd to start")
        yield system
