"""What an init script and a service manager rely on: the command line, the pidfile, logs."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, wait_for
from harness.log import LogFile
from harness.procfs import open_files, wait_until_gone
from harness.support import find_process, session_members


class Datagrams:
    """Stands in for syslog or systemd."""

    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(address))
        self.socket.settimeout(DEADLINE)

    def next(self):
        return self.socket.recv(8192).decode()

    def wait_for(self, pattern):
        while not re.search(pattern, text := self.next()):
            pass
        return text

    def close(self):
        self.socket.close()


@pytest.fixture
def pidfile(relay):
    """Also ends a daemon that a failed test left behind."""
    path = relay.folder / "godwit.pid"
    relay.args.append(f"--pidfile={path}")
    yield path
    if not relay.process and path.exists():
        pid = int(path.read_text())
        os.kill(pid, signal.SIGKILL)
        wait_until_gone(pid)


def stop_daemon(pidfile):
    pid = int(pidfile.read_text())
    os.kill(pid, signal.SIGTERM)
    wait_until_gone(pid)
    assert not pidfile.exists()
    assert not session_members(pid)


def test_help_and_version(relay):
    assert "--check-config" in relay.run("--help").stdout
    assert re.fullmatch(r"godwit \d+\.\d+\.\d+\n", relay.run("--version").stdout)


@pytest.mark.parametrize("word", ["--frobnicate", "start", "--config", "--pidfile=", "--daemon=no"])
def test_a_bad_argument_is_named(relay, word):
    result = relay.run(word)
    assert result.returncode == 1
    assert f'"{word}"' in result.stderr


def test_check_config_starts_nothing_and_checks_certificates(relay):
    assert relay.run("--check-config").returncode == 0
    assert not relay.store.path.exists()
    relay.configure({"smtpInterfaces": {"feeder": {
        "starttls": True, "key": "missing.key", "cert": "missing.pem"}}})
    result = relay.run("--check-config")
    assert result.returncode == 1
    assert "missing." in result.stderr


@pytest.mark.parametrize("settings, cause", [
    ({"log": {"file": "no/such.log"}}, "log.file: cannot open no/such.log: No such file"),
    ({"log": {"syslog": True, "syslogSocket": "x" * 200}}, "log.syslogSocket: cannot use"),
    ({"queue": {"path": "godwit.toml"}}, "queue.path: cannot use the folder"),
    ({"smtpInterfaces": {"feeder": {"port": 2525},
                         "twin": {"enabled": True, "host": "127.0.0.1", "port": 2525}}},
     "has the same port"),
])
def test_check_config_finds_what_would_stop_a_start(relay, settings, cause):
    relay.configure(settings)
    result = relay.run("--check-config")
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.root
@pytest.mark.needs("unshare", "ip")
@pytest.mark.parametrize("host, cause", [("absent.invalid", "cannot resolve"),
                                         ("192.0.2.1", "Cannot assign requested address")])
def test_check_config_finds_a_host_that_is_not_this_one(relay, host, cause):
    relay.prefix = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    relay.configure({"smtpInterfaces": {"feeder": {"host": host, "allowedNetworks": ["::1"]}}})
    result = relay.run("--check-config")
    assert result.returncode == 1
    assert cause in result.stderr


def test_check_config_passes_beside_a_running_relay_and_makes_no_log(relay):
    assert relay.start().run("--check-config", "--log.file=new.log").returncode == 0
    assert not (relay.folder / "new.log").exists()


@pytest.mark.root
@pytest.mark.parametrize("setting", [
    "log.file=theirs/to-file", "log.file=theirs/hard", "log.file=theirs/to-folder/log",
    "log.file=ours", "queue.path=theirs/to-folder", "queue.path=theirs/to-folder/queue/"])
def test_root_follows_no_link_in_a_folder_of_somebody_else(relay, setting):
    theirs, file, folder = (relay.folder / name for name in ("theirs", "file", "folder"))
    theirs.mkdir()
    folder.mkdir()
    file.touch()
    os.chown(theirs, 65534, 65534)
    (theirs / "to-file").symlink_to(file)
    (theirs / "to-folder").symlink_to(folder)
    (relay.folder / "ours").symlink_to("theirs/to-folder/log")
    os.link(file, theirs / "hard")
    for mode in [], ["--check-config"]:
        result = relay.run("--user=nobody", f"--{setting}", *mode)
        assert result.returncode == 1
        assert "root does not follow a link" in result.stderr
    assert (file.read_text(), list(folder.iterdir()), folder.stat().st_uid) == ("", [], 0)


def test_links_of_our_own_and_dev_stdout_are_followed(relay):
    (relay.folder / "real").mkdir()
    (relay.folder / "link").symlink_to("real")
    relay.prefix = ["sh", "-c", 'exec "$@" 2>/dev/null', "sh"]
    relay.start({"log": {"file": "/dev/stdout"}, "queue": {"path": "link/queue"}})
    assert (relay.folder / "real" / "queue").is_dir()


def test_no_shared_memory_is_left_to_outlive_a_kill(relay):
    assert not Path(f"/dev/shm/mongoc-{relay.start().pid}").exists()


def test_a_daemon_lets_go_of_the_descriptors_of_its_caller(relay, pidfile):
    with open(relay.folder / "callers", "w") as file:
        subprocess.run(relay.command("--daemon", "--log.file=godwit.log"), cwd=relay.folder,
                       env=relay.environment(), pass_fds=[file.fileno()], check=True)
    assert file.name not in open_files(int(pidfile.read_text()))
    stop_daemon(pidfile)


def test_prints_the_merged_settings(relay):
    other = relay.folder / "other.toml"
    other.write_text('name = "from the file"\n')
    printed = relay.run("--config", str(other), "--ident=overridden", "--print-config").stdout
    assert json.loads(printed).items() >= {"name": "from the file", "ident": "overridden"}.items()
    relay.env["NODE_CONFIG_ONLY"] = "true"
    assert relay.run(f"--config={other}", "--ident=overridden").stdout == printed


def test_the_daemon_is_ready_when_its_command_returns(relay, sink, pidfile):
    log = LogFile(relay.folder / "godwit.log")
    relay.configure({"log": {"file": str(log.path)}})
    result = relay.run("--daemon")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert "ready" in [line.text for line in log.lines()]
    pid = int(pidfile.read_text())
    assert find_process(pid).session == pid

    second = relay.run("--daemon")
    assert second.returncode == 1
    assert f"already running as pid {pid}" in second.stderr

    os.kill(pid, signal.SIGUSR2)
    wait_for(lambda: [line.pid for line in log.lines() if line.text == "ready"] == [pid, pid],
             "the upgraded daemon")
    relay.send()
    sink.wait_for_message()
    stop_daemon(pidfile)


def test_a_daemon_that_cannot_listen_says_why(relay, pidfile):
    with socket.create_server(("127.0.0.1", relay.port)):
        result = relay.run("--daemon", "--log.file=godwit.log")
    assert result.returncode == 1
    assert "Address already in use" in result.stderr
    assert not pidfile.exists()


def test_a_daemon_whose_store_is_unusable_says_why(relay, pidfile):
    relay.store.path.mkdir()
    relay.store.file.write_text("This is not a database. " * 100)
    result = relay.run("--daemon", "--log.file=godwit.log")
    assert result.returncode == 3
    assert re.search("store/.* cannot run: .*not a database", result.stderr)
    assert not pidfile.exists()


def test_a_stale_pidfile_is_replaced(relay, pidfile):
    pidfile.write_text(f"{os.getpid()}\n")
    relay.start()
    assert relay.lines(f"stale pidfile {pidfile}: pid {os.getpid()} ", level="warn")
    assert pidfile.read_text() == f"{relay.pid}\n"
    relay.stop()
    assert not pidfile.exists()


def test_a_daemon_logs_to_syslog_and_survives_its_restart(relay, pidfile):
    address = relay.folder / "syslog"
    relay.configure({"log": {"syslogSocket": str(address)}})
    with contextlib.closing(Datagrams(address)) as syslog:
        assert relay.run("--daemon").returncode == 0
        assert re.match(r"<22>godwit\[\d+\]: info .* store=embedded", syslog.next())
        syslog.wait_for(r"\] ready")
    address.unlink()

    def hears_a_child():
        relay.send()
        with contextlib.suppress(socket.timeout):
            return syslog.wait_for("QUEUED")

    with contextlib.closing(Datagrams(address)) as syslog:
        syslog.socket.settimeout(0.3)
        wait_for(hears_a_child, "the log to find the new syslog")
    stop_daemon(pidfile)


def test_a_missing_syslog_is_a_warning(relay, pidfile):
    result = relay.run("--daemon", "--log.syslogSocket=absent")
    assert result.returncode == 0
    assert "nothing is logged until syslog answers at absent" in result.stderr
    stop_daemon(pidfile)


@pytest.mark.parametrize("user", [None, pytest.param("nobody", marks=pytest.mark.root)])
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGHUP])
def test_every_process_follows_a_turned_log_file(relay, number, user):
    log = LogFile(relay.folder / "godwit.log")
    relay.start({"user": user, "log": {"file": str(log.path)}}, wait=False)
    relay.wait_for(lambda: [line for line in log.lines() if line.text == "ready"], "ready")
    turned = log.path.rename(relay.folder / "godwit.log.1")
    relay.signal(number)

    def still_open():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            return any(str(turned) in open_files(pid) for pid in relay.pids())
        return True

    relay.wait_for(lambda: not still_open(), "every process to let go of the old file")
    queue_id = relay.send()
    log = LogFile(log.path)
    relay.wait_for(lambda: {"QUEUED", "ACCEPTED"} <= {
        line.name for line in log.lines() if line.has(id=queue_id)}, "events in the new file")
    assert not relay.lines()


@pytest.mark.parametrize("abstract", [False, True])
def test_notifies_the_service_manager(relay, abstract):
    name = str(relay.folder / "notify")
    relay.env["NOTIFY_SOCKET"] = f"@{name}" if abstract else name
    relay.expect_error("^reload")
    with contextlib.closing(Datagrams(f"\0{name}" if abstract else name)) as manager:
        relay.start(wait=False)
        assert manager.next() == "READY=1"
        relay.send()
        for number, settings in ((signal.SIGHUP, {}), (signal.SIGUSR2, {}),
                                 (signal.SIGHUP, {"shutdownTimeout": "soon"})):
            relay.configure(settings)
            relay.signal(number)
            assert re.fullmatch(r"RELOADING=1\nSTATUS=\nMONOTONIC_USEC=\d+", manager.next())
            if settings:
                assert re.match("STATUS=The last reload failed: .*shutdownTimeout", manager.next())
            assert manager.next() == "READY=1"
        relay.stop()
        assert manager.next() == "STOPPING=1"
