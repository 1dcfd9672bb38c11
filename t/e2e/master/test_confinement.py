"""Tries, from inside each role, what an intruder there would."""

import contextlib
import ctypes
import errno
import fcntl
import os
import shutil
import signal
import socket
import termios
import threading
from pathlib import Path

import pytest

from dkim_support import Keys
from harness import MongoStore, free_port
from harness.procfs import status, wait_until_gone
from harness.trespass import AT_FDCWD, Intruder, loopback
from intake_support import feeder, greeted, password_line, plain
from lua_support import install, wait_for_note

pytestmark = pytest.mark.faults

FORBIDDEN, HIDDEN = -errno.ENOSYS, -errno.EACCES
LANDLOCK = ctypes.CDLL(None).syscall(444, 0, 0, 1)
PTRACE_SEIZE, CLONE_NEWUSER, IPPROTO_MPTCP = 0x4206, 0x10000000, 262

with_landlock = pytest.mark.skipif(LANDLOCK < 4, reason="this kernel's Landlock has no port rules")


def named(relay, name):
    found = []
    for pid in relay.pids():
        with contextlib.suppress(OSError):  # It has just ended.
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                found.append(pid)
    return found


@pytest.fixture(params=[pytest.param("root", marks=pytest.mark.root), "user"])
def intruder(request, relay, folder):
    """The relay is started by root, or by an ordinary account that all its processes share."""
    if request.param == "user" and os.geteuid() == 0:
        relay.binary = Path(shutil.copy(relay.binary, folder))
        relay.prefix = ["setpriv", "--reuid=40001", "--regid=40001", "--clear-groups"]
        for path in folder, relay.folder:
            os.chown(path, 40001, 40001)
    return Intruder(relay)


def acts_on_the_system(file):
    path = os.fsencode(file)
    return [("execve", b"/bin/true", 0, 0), ("unshare", CLONE_NEWUSER), ("setuid", 0),
            ("clone", CLONE_NEWUSER | signal.SIGCHLD, 0, 0, 0, 0), ("chroot", b"/"),
            ("io_uring_setup", 1, bytes(120)), ("bpf", 0, 0, 0), ("listen", 0, 1),
            ("fchmodat", AT_FDCWD, path, 0o777), ("truncate", path, 0),
            ("linkat", AT_FDCWD, path, AT_FDCWD, path + b".link", 0),
            ("ioctl", 2, termios.TIOCSTI, b"x"),
            ("socket", socket.AF_PACKET, socket.SOCK_RAW, 0),
            ("socket", socket.AF_INET, socket.SOCK_STREAM, IPPROTO_MPTCP),
            ("socket", socket.AF_UNIX, socket.SOCK_SEQPACKET, 0),
            ("socketpair", socket.AF_UNIX, socket.SOCK_DGRAM, 0, bytes(8)),
            ("sendto", 0, b"x", 1, socket.MSG_FASTOPEN, loopback(free_port()), 16)]


def acts_on(victim):
    return [("ptrace", PTRACE_SEIZE, victim, 0, 0),
            ("process_vm_readv", victim, bytes(16), 1, bytes(16), 1, 0),
            ("pidfd_open", victim, 0), ("kill", victim, signal.SIGCONT),
            ("tgkill", victim, victim, signal.SIGCONT), ("fcntl", 2, fcntl.F_SETOWN, victim),
            ("prlimit64", victim, 0, 0, bytes(16))]


@with_landlock
@pytest.mark.needs("setpriv")
def test_no_role_reaches_beyond_its_work(relay, intruder, sink, folder, store):
    (passwords := folder / "passwords").write_text(password_line("ann", "sesame"))
    key = Keys(folder).file("origin.test", "e1")
    key.parent.parent.chmod(0o755)
    relay.start(feeder(authentication=True, authOptional=True, passwordFile=passwords)
                | {"dkim": {"keyFolder": key.parent.parent}})
    relay.wait_for_event("ACCEPTED", id=relay.send())  # A sender's first job closes its ports.
    intruder.hold_helpers(True)
    large = {"from": "a@origin.test", "to": "b@example.test", "text": "Large. " * 100_000}
    posting = threading.Thread(target=lambda: relay.api.post("/send", large).ok())
    posting.start()
    composer = relay.wait_for(lambda: named(relay, "compose"), "the composer")[0]
    relay.wait_for(lambda: int(status(composer)["Seccomp_filters"][0])
                   > int(status(relay.child("api"))["Seccomp_filters"][0]), "its own filter")
    roles = {name: relay.child(name) for name in
             "receiver api signer queue store/writer store/reader".split()}
    roles["sender"] = relay.child("sender/default")
    roles |= {"compose": composer, "passwords": named(relay, "passwords")[0]}
    on_mongodb = isinstance(store, MongoStore)

    for role, pid in roles.items():
        for act in acts_on_the_system(passwords):
            assert intruder.call(pid, *act) == FORBIDDEN, (role, act)
        for victim in {relay.pid, *roles.values()} - {pid}:
            if (role, victim) == ("api", composer):
                continue  # It holds nothing but a copy of the API's own memory.
            for act in acts_on(victim):
                assert intruder.call(pid, *act) == FORBIDDEN, (role, act)
            for name in "mem", "environ", "cmdline", "fd", "fd/2":
                assert intruder.open(pid, f"/proc/{victim}/{name}") in (HIDDEN, FORBIDDEN), role
        for path in relay.config_path, passwords, key, "/etc/passwd", "/tmp":
            assert intruder.open(pid, path) in (HIDDEN, FORBIDDEN), (role, path)
        for path in "/tmp", "/dev/shm", "/usr/lib":
            assert intruder.open(pid, path, os.O_TMPFILE | os.O_RDWR) in (HIDDEN, FORBIDDEN), role

        is_store = role.startswith("store")
        if not on_mongodb:
            queue = Path(relay.settings["queue"]["path"])
            assert (intruder.open(pid, queue / "bodies") == 0) == is_store, role
            if not is_store:  # Closing it would cost a store its locks.
                assert intruder.open(pid, queue / "queue.db") in (HIDDEN, FORBIDDEN), role
        if not (is_store and on_mongodb):
            assert intruder.call(pid, "socket", socket.AF_UNIX, socket.SOCK_STREAM, 0) == FORBIDDEN
        if role in ("signer", "compose", "passwords") or (is_store and not on_mongodb):
            assert intruder.connect(pid, sink.port) == FORBIDDEN, role
        if role in ("receiver", "api"):
            assert intruder.connect(pid, sink.port) == HIDDEN, role
        if role in ("receiver", "api", "sender") and on_mongodb:
            assert intruder.connect(pid, store.mongod.port) == HIDDEN, role
        if role in ("receiver", "sender"):
            assert ask_api(intruder, pid, relay) in (HIDDEN, 403), role

    # Each call is logged once, although some were made for every victim, and mail goes on.
    intruder.hold_helpers(False)
    posting.join()
    assert b"DKIM-Signature" in sink.wait_for_message("b@example.test").data
    with greeted(relay) as client:  # The checker logs before its next answer.
        client.command(plain("ann", "sesame"), 235)
    relay.stop()
    for role, pid in roles.items():
        logged = [line["call"] for line in relay.events("FORBIDDEN_CALL") if line.pid == pid]
        assert logged.count("execve") == logged.count("process_vm_readv") == 1, role


@with_landlock
@pytest.mark.store("mongodb")
def test_a_sender_with_scripts_closes_its_ports_before_any_job(relay, store):
    intruder = Intruder(relay)
    install(relay, "", enabled="sender")
    assert intruder.connect(relay.start().child("sender/default"), store.mongod.port) == HIDDEN


def ask_api(intruder, pid, relay):
    """The status of a request that only operators may make, or why it could not be made."""
    fd = intruder.connect(pid, relay.api_port)
    if fd < 0:
        return fd
    since = len(relay.events("HTTP_DENIED"))
    request = b"GET /queue/messages HTTP/1.1\r\nHost: localhost\r\n\r\n"
    assert intruder.call(pid, "write", fd, request, len(request)) == len(request)
    denial = relay.wait_for_events("HTTP_DENIED", since + 1)[-1]
    intruder.call(pid, "close", fd)
    return int(denial["status"])


@pytest.mark.root
def test_a_script_may_post_to_the_api_but_its_process_is_no_operator(relay, sink):
    intruder = Intruder(relay)
    install(relay, f"""app.addHook("smtp:connect", function()
        note("sent", app.http {{ url = "http://127.0.0.1:{relay.api_port}/send",
            json = {{ from = "a@origin.test", to = "b@example.test", text = "Hi" }} }}.status,
            os.date("%H:%M", 0))
    end)""")
    relay.env["TZ"] = "Asia/Kolkata"
    relay.start({"user": "nobody"}).connect().close()
    assert wait_for_note(relay, "sent") == [200, "05:30"]
    assert sink.wait_for_message().recipients == ["b@example.test"]
    assert ask_api(intruder, relay.child("receiver"), relay) == 403


@pytest.mark.sample
def test_the_harness_notices_a_forbidden_call_and_a_leak(relay):
    intruder = Intruder(relay)
    relay.trespasses = False
    relay.expect_error("")
    receiver = relay.start().child("receiver")
    assert intruder.call(receiver, "sync") == FORBIDDEN
    relay.wait_for_event("FORBIDDEN_CALL", call="sync")
    assert "call=sync" in "".join(relay.problems())
    relay.trespasses = True
    if "libasan" not in Path(f"/proc/{receiver}/maps").read_text():
        return
    for _ in range(3):  # The last block's address may linger on the stack.
        intruder.call(receiver, "leak")
    relay.signal(signal.SIGTERM)
    relay.wait()
    (report,) = (relay.folder / "sanitizers").iterdir()
    assert "LeakSanitizer" in report.read_text() and "on_order" in report.read_text()
    report.unlink()


def test_a_composer_that_hangs_ends_although_nobody_may_kill_it(relay):
    Intruder(relay).hold_helpers(True)
    relay.expect_error("composing a large message took longer")
    relay.start({"api": {"timeout": "1s"}})
    large = {"from": "a@origin.test", "to": "b@example.test", "text": "Large. " * 100_000}
    assert relay.api.post("/send", large).status == 500
    wait_until_gone(*named(relay, "compose"))


@pytest.mark.root
@pytest.mark.needs("unshare")
def test_a_hosts_file_that_was_replaced_is_followed(relay, sink, folder, store):
    (etc := folder / "etc").mkdir()
    (folder / "work").mkdir()
    (etc / "hosts").write_text("127.0.0.1 localhost\n")
    relay.prefix = ["unshare", "--mount", "sh", "-c", "mount -t overlay overlay /etc -o "
                    f'lowerdir=/etc,upperdir={etc},workdir={folder}/work && exec "$@"', "sh"]
    relay.start({"zones": {"default": {"host": "next-hop.test"}}, "dns": {"caching": False},
                 "queue": {"deferTimes": ["200ms"] * 200}})
    queue_id = relay.send()
    relay.wait_for_event("DEFERRED", id=queue_id)
    children = relay.children()
    inside = Path(f"/proc/{relay.pid}/root/etc")
    (inside / "hosts.new").write_text(f"# Moved\n{sink.host}\tother Next-Hop.test # here\n")
    (inside / "hosts.new").rename(inside / "hosts")
    relay.wait_for_event("ACCEPTED", id=queue_id)
    assert relay.children() == children
