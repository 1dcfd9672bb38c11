"""The master and its children: who runs, as whom, and what happens when one dies."""

import os
import pwd
import re
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness import free_port
from harness.procfs import frozen, open_files, status, wait_until_gone

ROLES = ["queue", "store/writer", "store/reader", "receiver/feeder", "api", "sender/default"]
IGNORED = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2,
           signal.SIGPIPE, signal.SIGXFSZ]


def replace(relay, name):
    """Kills a child and waits for its successor."""
    old = relay.child(name)
    os.kill(old, signal.SIGKILL)
    relay.wait_for(lambda: set(relay.children(name)) - {old}, f"a new {name}")
    return old


def test_starts_the_configured_children_under_readable_names(relay):
    relay.start({"ident": "outbound", "smtpInterfaces": {"feeder": {"processes": 2}},
                 "zones": {"default": {"processes": 3}, "bounces": {"processes": 1}}})
    titles = [Path(f"/proc/{pid}/cmdline").read_text().rstrip("\0") for pid in relay.children()]
    assert titles == [f"outbound: {name}" for name in [
        "queue", "store/writer", "store/reader", *["receiver/feeder"] * 2, "api",
        *["sender/default"] * 3, "sender/bounces"]]
    assert sorted(relay.pids()) == sorted([relay.pid, *relay.children()])


def test_it_goes_by_its_own_name_unless_given_another(relay, sink):
    relay.start().send()
    assert b" by relay.test (godwit) " in sink.wait_for_message().data
    assert Path(f"/proc/{relay.child('queue')}/cmdline").read_text().startswith("godwit: queue")


def test_the_first_line_names_the_store_before_any_warning(relay, store):
    relay.start({"shutdownTimeuot": 5})
    first, *rest = relay.lines()
    assert first["store"] == store.name
    assert any(line.level == "warn" and "shutdownTimeuot" in line.text for line in rest)


def test_the_first_line_keeps_the_password_to_itself(relay):
    server = f"127.0.0.1:{free_port()}"
    relay.expect_error("")
    relay.start({"queue": {"backend": "mongodb", "path": None},
                 "dbs": {"mongo": f"mongodb://mta:hunter2@{server}/mail?appName=hunter3"}},
                wait=False)
    assert relay.wait_for_line("store=mongodb")["server"] == f"{server}/mail"
    relay.kill()
    assert not relay.lines("hunter")


@pytest.mark.root
def test_children_drop_privileges_and_the_queue_folder_is_theirs(relay, sink, folder):
    nobody = pwd.getpwnam("nobody")
    queue = folder / "not" / "yet" / "queue"
    relay.prefix = ["sh", "-c", 'umask 077 && exec "$@"', "sh"]
    relay.start({"user": "nobody", "queue": {"path": str(queue)}})
    for child in map(status, relay.children()):
        assert child["Uid"] == [str(nobody.pw_uid)] * 4
        assert child["Gid"] == [str(nobody.pw_gid)] * 4
        assert set(map(int, child["Groups"])) == set(os.getgrouplist("nobody", nobody.pw_gid))
        assert child["NoNewPrivs"] == ["1"]
        assert int(child["CapPrm"][0], 16) == 0
    assert (queue.stat().st_uid, queue.stat().st_mode & 0o777) == (nobody.pw_uid, 0o700)
    assert not relay.lines("as root")
    relay.send()
    sink.wait_for_message()


@pytest.mark.root
def test_a_folder_with_other_files_is_not_given_away(relay, folder):
    (folder / "precious").touch()
    relay.configure({"user": "nobody", "queue": {"path": str(folder)}})
    result = relay.run()
    assert result.returncode == 3
    assert "chown" in result.stderr
    assert folder.stat().st_uid == 0


@pytest.mark.root
@pytest.mark.needs("setpriv")
def test_an_unprivileged_master_runs_but_cannot_switch_user(relay, sink, folder):
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    relay.binary = Path(shutil.copy(relay.binary, folder))
    relay.prefix = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}",
                    "--clear-groups"]
    relay.configure({"queue": {"path": str(folder / "queue")}})
    result = relay.run("--user=root")
    assert result.returncode == 1
    assert "only root can switch to another user" in result.stderr
    relay.start().send()
    sink.wait_for_message()


@pytest.mark.parametrize("key", ["user", "group"])
def test_an_unknown_account_stops_the_start(relay, key):
    result = relay.run(f"--{key}=no-such-name")
    assert result.returncode == 1
    assert f'there is no {key} "no-such-name"' in result.stderr


def test_children_ignore_signals_and_hold_no_foreign_socket(relay, folder):
    relay.args = [f"--pidfile={folder}/pid"]
    relay.start()
    masters = {name for name in open_files(relay.pid) if not name.startswith("anon_inode")}
    for name in ROLES:
        pid = relay.child(name)
        ignored = int(status(pid)["SigIgn"][0], 16)
        assert all(ignored >> (number - 1) & 1 for number in IGNORED)
        shared = {re.sub(r":\[\d+\]", "", file) for file in open_files(pid) & masters}
        assert shared == {"receiver": {"socket"}, "api": {"socket"},
                          "store": {str(relay.store.path)}, "queue": {str(relay.store.path)}}.get(
            name.partition("/")[0], set())
    assert "lock:" not in "".join(
        path.read_text() for path in Path(f"/proc/{relay.child('queue')}/fdinfo").iterdir())


def test_raises_the_limit_on_open_files(relay):
    relay.prefix = ["sh", "-c", 'ulimit -Sn 100 && exec "$@"', "sh"]
    relay.start()
    limits = Path(f"/proc/{relay.child('receiver')}/limits").read_text()
    soft, hard = re.search(r"Max open files\s+(\S+)\s+(\S+)", limits).groups()
    assert soft == hard


@pytest.mark.parametrize("name", ROLES[1:])
def test_a_dead_child_is_replaced_and_the_others_stay(relay, sink, store, name):
    relay.expect_error(f"^died {name} ")
    relay.start()
    before = relay.children()
    dead = replace(relay, name)
    assert relay.lines(f"^died {name} pid={dead} signal=9.*restarting in 0 ms", level="error")
    assert set(before) - set(relay.children()) == {dead}
    relay.send()
    sink.wait_for_message()
    store.wait_until_empty()


def test_the_delivery_of_a_dead_sender_is_released_at_once(relay, sink, store):
    relay.expect_error("^died sender/default ")
    relay.start({"zones": {"default": {"processes": 1}}})
    hold = sink.hold("RCPT", times=1)
    relay.send()
    hold.wait_until_reached()
    replace(relay, "sender/default")
    sink.wait_for_message()
    store.wait_until_empty()


def test_restarts_back_off(relay):
    relay.expect_error("^died receiver/feeder ")
    relay.start()
    for _ in range(4):
        replace(relay, "receiver/feeder")
        relay.connect().close()
    waits = [int(re.search(r"in (\d+) ms", line.text)[1]) for line in relay.lines("^died")]
    assert waits == [0, 100, 200, 400]


def test_a_new_queue_starts_only_after_every_old_child_is_gone(relay, sink, store):
    relay.expect_error("^died ", "^QUEUE_CONNECTION_CLOSED")
    relay.start()
    old, writer, receiver = relay.children(), relay.child("store/writer"), relay.child("receiver")
    since = len(relay.lines())
    with frozen(writer):
        replace(relay, "queue")
    assert not set(old) & set(relay.pids())
    order = relay.lines(f"^(cut off|exited) store/writer pid={writer}|^started queue", since=since)
    assert [line.name for line in order] == ["cut", "exited", "started"]
    assert receiver in [line.pid for line in relay.lines("^QUEUE_CONNECTION_CLOSED", level="error")]
    relay.send()
    sink.wait_for_message()


def test_children_that_follow_the_queue_are_not_reported_dead(relay, sink):
    """The master wakes to find them all gone, and hears of them in no useful order."""
    relay.expect_error("^died queue ", "^QUEUE_CONNECTION_CLOSED")
    old = relay.start().children()
    with frozen(relay.pid):
        os.kill(relay.child("queue"), signal.SIGKILL)
        wait_until_gone(*old)
    relay.send()
    sink.wait_for_message()
    assert [line.text.split()[1] for line in relay.lines("^died ")] == ["queue"]
    assert len(relay.lines("^exited ")) == len(old) - 1


@pytest.mark.parametrize("user", [None, pytest.param("nobody", marks=pytest.mark.root)])
def test_children_die_with_a_killed_master_even_when_hung(relay, sink, user):
    relay.expect_error("^QUEUE_CONNECTION_CLOSED", "^died ")
    relay.start({"user": user})
    children = relay.children()
    with frozen(relay.child("store/writer")):
        relay.signal(signal.SIGKILL)
        assert relay.wait() == -signal.SIGKILL
        wait_until_gone(*children)
    relay.start()
    relay.send()
    sink.wait_for_message()


def test_no_host_means_both_address_families(relay):
    relay.start({"smtpInterfaces": {"feeder": {"host": "::", "allowedNetworks": ["127.0.0.1",
                                                                                 "::1"]}}})
    hosts = ["127.0.0.1"]
    if Path("/proc/net/if_inet6").exists() and " lo\n" in Path("/proc/net/if_inet6").read_text():
        hosts.append("::1")
    for host in hosts:
        with relay.connect(host=host) as client:
            assert client.greeting.code == 220


def test_a_port_in_use_is_named(relay):
    with socket.create_server(("127.0.0.1", relay.port)):
        result = relay.run()
    assert result.returncode == 1
    assert (f"smtpInterfaces.feeder: cannot listen on 127.0.0.1:{relay.port}: "
            "Address already in use") in result.stderr


def test_a_second_instance_on_the_same_queue_is_refused(relay, store):
    relay.start()
    result = relay.run(f"--smtpInterfaces.feeder.port={free_port()}")
    assert result.returncode == 1
    assert "another godwit is already running on" in result.stderr
    assert "started" not in result.stderr


@pytest.mark.store("mongodb")
def test_instances_with_their_own_id_share_a_mongodb_queue(relay, make_relay, sink, store):
    relay.start()
    make_relay().start({"queue": {"instanceId": "second"}}).send()
    sink.wait_for_message()


def test_senders_log_at_the_level_of_their_zone(relay):
    relay.expect_error("^died ", "^QUEUE_CONNECTION_CLOSED")
    relay.start({"zones": {"default": {"logLevel": "silent"}}})
    replace(relay, "queue")
    complainers = {line.process for line in relay.lines("^QUEUE_CONNECTION_CLOSED")}
    assert complainers & {"sender/default", "sender/bounces"} == {"sender/bounces"}
