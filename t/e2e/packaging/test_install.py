"""make install, and the init script, systemd unit and logrotate file that it installs."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import DEADLINE, wait_for
from harness.service import Service


def run(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          timeout=10 * DEADLINE, check=False, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


def make(target, root, *options):
    return run("make", "-C", Path(os.environ["GODWIT"]).parent, target, f"DESTDIR={root}", *options,
               env={**os.environ, "MAKEFLAGS": ""})


def files_below(root):
    return [path for path in root.rglob("*") if path.is_file() or path.is_symlink()]


def put_first_on_path(service, name, script):
    program = service.root / name
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    service.env["PATH"] = f"{service.root}:{service.env['PATH']}"


@pytest.fixture
def service(folder, relay):
    """Runs with the settings, port and log of `relay`, which itself is never started."""
    make("install", folder)
    relay.configure({"log": {"file": relay.log.path}})
    with contextlib.closing(Service(folder, relay.environment())) as installed:
        installed.set(CONFIG=relay.config_path)
        yield installed


def test_uninstall_removes_all_that_install_made(folder):
    make("install", folder)
    installed = files_below(folder)
    for tail in ("sbin/godwit", "man8/godwit.8", "man5/godwit.toml.5", "godwit/godwit.toml",
                 "init.d/godwit", "system/godwit.service", "logrotate.d/godwit",
                 "init.d/godwit-spool", "system/godwit-spool.service",
                 "bin/godwitctl", "man1/godwitctl.1", "godwit/reply_rules.txt",
                 "godwit/README.md", "godwit/docs/guides/install.md", "godwit/docs/openapi.yaml"):
        assert any(path.match(tail) for path in installed), tail
    for path in installed:
        if not path.match("*bin/*"):
            assert not re.search(rf"@\w+dir@|{folder}".encode(), path.read_bytes()), path
    check_bounce, = folder.glob("**/bin/check-bounce")
    assert "action   : slowdown" in run(check_bounce, input="421 Too many connections")
    make("uninstall", folder)
    assert not files_below(folder)


def test_on_red_hat_the_init_script_goes_below_rc_d(folder):
    def plan():
        return make("install", folder, "--dry-run", f"sysconfdir={folder}")

    assert f"{folder}/init.d/godwit" in plan()
    (folder / "redhat-release").touch()
    assert f"{folder}/rc.d/init.d/godwit" in plan() and f"{folder}/init.d" not in plan()


def test_fedoras_linker_flags_do_not_hide_the_libraries_from_rpm(folder):
    plan = make("godwitctl", folder, "--dry-run", "--what-if=libgodwit.a",
                "LDFLAGS=-Wl,--as-needed")
    link, = (line for line in plan.splitlines() if " -o godwitctl " in line)
    assert re.findall(r"--\S*as-needed", link)[-1] == "--no-as-needed"


def test_a_home_prefix_keeps_everything_below_it(folder):
    make("install", folder, "prefix=/home/ann")
    assert all(path.is_relative_to(folder / "home/ann") for path in files_below(folder))
    assert (folder / "home/ann/var/spool").is_dir()


@pytest.mark.root
@pytest.mark.needs("unshare", "swaks")
def test_a_bare_install_and_the_step_that_it_prints_end_in_a_running_relay(folder):
    """On overlays of this machine's folders, which only the test sees, and with no network."""
    build = Path(os.environ["GODWIT"]).parent
    if re.search("prefix|dir=", run(build / "config.status", "--config")):
        pytest.skip("configure was given folders")
    said = run("unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", f"""
        ip link set lo up
        mount -t tmpfs tmpfs /run
        for top in etc usr/local var/lib var/log var/spool; do
            mkdir -p /run/new/$top /run/work/$top
            mount -t overlay -o lowerdir=/$top,upperdir=/run/new/$top,workdir=/run/work/$top x /$top
        done
        ! id godwit >/dev/null 2>&1 || userdel --force godwit
        rm -rf /etc/godwit /etc/default/godwit /var/lib/godwit
        MAKEFLAGS= make -s --no-print-directory -C {build} install >{folder}/said
        sh -ec "$(tail -n 1 {folder}/said)"
        swaks --server 127.0.0.1:2525 --from a@origin.test --to b@example.test
        stat -c 'queue of %U' /var/lib/godwit/queue.db
        ls /etc/logrotate.d/godwit
        /etc/init.d/godwit stop
        until [ -d /var/spool/godwit ]; do sleep 0.05; done
        echo Hello | setpriv --reuid=65534 /usr/local/bin/godwit-sendmail kept@example.test
        /usr/local/bin/godwitctl mailq -Ac
        /etc/init.d/godwit-spool stop""", env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})
    assert re.search(r"250 .*queued", said, re.IGNORECASE) and "queue of godwit" in said
    assert "kept@example.test" in said and " in 1 Request." in said


def test_edited_settings_outlive_install_and_uninstall(folder):
    make("install", folder)
    edited = [path for path in files_below(folder) if "doc" not in path.parts
              and (path.suffix == ".toml" or "logrotate.d" in path.parts)]
    assert len(edited) == 2
    for path in edited:
        path.write_text("# mine\n")
    make("install", folder)
    make("uninstall", folder)
    assert {path: path.read_text() for path in files_below(folder)} == dict.fromkeys(
        edited, "# mine\n")


def test_the_sample_states_true_defaults_and_valid_examples(service, relay):
    def effect_of(text):
        relay.config_path.write_text(text)
        done = relay.run("--print-config")
        assert done.returncode == 0 and "unknown" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    sample = service.config.read_text()
    without_examples = re.sub(r"Examples?:\n(#\S.*\n)+", "\n", sample)
    assert effect_of(re.sub(r"(?m)^#(?=\S)", "", without_examples)) == effect_of(sample)
    everything = re.sub(r"(?m)^#(?=\S)(?!syslog)", "", sample)
    assert effect_of(everything)["zones"]["default"]["host"] == ["smtp.example.com"]


@pytest.mark.smoke
def test_start_relay_and_stop(service, relay, sink):
    service.init("status", 3)
    service.init("start")
    queue_id = relay.send()
    assert queue_id.encode() in sink.wait_for_message().header
    pid = service.pid
    assert str(pid) in service.init("status")
    assert "already running" in service.init("start")
    assert service.pid == pid
    service.init("stop")
    assert service.pid is None
    service.init("status", 3)
    service.init("stop")


def test_stop_waits_for_the_drain(service, relay, sink):
    relay.configure({"shutdownTimeout": "5m"})
    hold = sink.hold("DOT")
    service.init("start")
    queue_id = relay.send()
    hold.wait_until_reached()
    pauses = service.root / "pauses"
    put_first_on_path(service, "sleep", f'echo >>{pauses}; exec {shutil.which("sleep")} "$@"')
    with ThreadPoolExecutor() as pool:
        stopping = pool.submit(service.init, "stop")
        wait_for(lambda: stopping.done() or pauses.exists() and pauses.stat().st_size >= 3,
                 "the script to look three times")
        returned_early = stopping.done()
        hold.release()
        stopping.result()
    assert not returned_early
    assert relay.events("ACCEPTED", id=queue_id)
    assert relay.store.is_empty()


def test_a_stop_that_runs_out_of_time_fails(service, relay, sink):
    relay.configure({"shutdownTimeout": "5m"})
    hold = sink.hold("DOT")
    service.init("start")
    relay.send()
    hold.wait_until_reached()
    service.set(STOP_TIMEOUT=0)
    assert "still draining" in service.init("stop", 1)
    service.init("status")
    service.set(STOP_TIMEOUT=60)
    hold.release()
    wait_for(lambda: not service.pidfile.exists(), "the drain to end")


def test_the_defaults_file_sets_the_environment(service):
    service.set(APPCONF_zones_default_connections="many")
    assert "zones.default.connections" in service.init("configtest", 6)


def test_restart_and_condrestart(service):
    service.init("condrestart")
    service.init("status", 3)
    pids = set()
    for action in ("restart", "restart", "condrestart", "try-restart"):
        service.init(action)
        pids.add(service.pid)
    assert len(pids - {None}) == 4


def test_reload_and_upgrade_keep_the_master(service, relay):
    for action in ("reload", "upgrade", "reopen-log"):
        service.init(action, 7)
    service.init("start")
    pid = service.pid
    relay.configure({"hostname": "renamed.test"})
    assert "Reloaded" in service.init("reload")
    with relay.connect() as client:
        assert "renamed.test" in client.greeting.text
    service.init("upgrade")
    wait_for(lambda: len(relay.lines("^ready")) == 2, "the upgrade")
    assert str(pid) in service.init("status")


def test_a_reload_that_only_the_master_can_refuse_fails(service, relay):
    service.init("start")
    relay.expect_error("^reload")
    relay.configure({"queue": {"minFree": "7MB"}})
    assert "queue.minFree cannot change without a restart" in service.init("reload", 1)


def test_a_bad_configuration_is_named_and_stops_nothing(service, relay):
    service.init("configtest")
    service.init("start")
    pid = service.pid
    relay.configure({"shutdownTimeout": "soon"})
    for action in ("configtest", "reload", "restart", "condrestart", "upgrade"):
        assert "shutdownTimeout" in service.init(action, 6)
    assert str(pid) in service.init("status")
    service.init("stop")
    assert "shutdownTimeout" in service.init("start", 6)


def test_what_is_missing_or_taken_is_named(service, relay):
    assert "usage" in service.init("dance", 2)
    with socket.create_server(("127.0.0.1", relay.port)):
        relay.expect_error("Address already in use")
        said = service.init("start", 1)
        assert str(relay.port) in said and "Address already in use" in said
    service.init("status", 3)
    relay.config_path.unlink()
    assert str(relay.config_path) in service.init("start", 6)
    service.find("sbin/godwit").unlink()
    assert "not installed" in service.init("start", 5)


def test_a_stale_pidfile_is_replaced_and_its_process_left_alone(service):
    service.init("start")
    service.crash()
    service.init("status", 1)
    assert "stale pidfile" in service.init("start")
    service.crash()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        service.pidfile.write_text(f"{bystander.pid}\n")
        service.init("status", 1)
        service.init("reload", 7)
        service.init("stop")
    assert bystander.returncode == 0
    service.init("status", 3)


@pytest.mark.root
def test_an_ordinary_user_can_only_ask(service, relay):
    nobody = {"user": "nobody", "group": 65534, "extra_groups": []}
    service.set(CONFIG=service.config)
    service.init("reload", 4, **nobody)
    service.config.parent.chmod(0o750)
    assert "permission" in service.init("reload", 4, **nobody)
    service.set(CONFIG=relay.config_path)
    service.init("start", 4, **nobody)
    service.init("start")
    service.init("status", **nobody)
    service.init("stop", 4, **nobody)


def pretend_systemd(service, unit, pid=0):
    (service.root / "run/systemd/system").mkdir(parents=True, exist_ok=True)
    put_first_on_path(service, "systemctl", f'''case $3 in
        FragmentPath) echo FragmentPath={unit} ;;
        MainPID) echo MainPID={pid} ;;
        *) echo "$@" ;;
        esac''')


def test_under_systemd_the_init_script_hands_over(service, relay):
    pretend_systemd(service, service.find("godwit.service"))
    assert service.init("start") == "start godwit.service\n"
    assert service.init("condrestart") == ""
    pretend_systemd(service, service.find("godwit.service"), os.getpid())
    assert service.init("condrestart") == "restart godwit.service\n"
    relay.configure({"shutdownTimeout": "soon"})
    for action in ("restart", "condrestart"):
        said = service.init(action, 6)
        assert "shutdownTimeout" in said and "godwit.service" not in said
    assert service.pid is None


def test_the_init_script_does_not_hand_over_to_itself(service):
    for unit in ("/run/systemd/generator.late/godwit.service", ""):
        pretend_systemd(service, unit)
        assert "not running" in service.init("status", 3)


def test_the_relay_is_not_left_in_the_callers_folder(service):
    run(service.script, "start", cwd=service.root, env=service.env)
    assert os.readlink(f"/proc/{service.pid}/cwd") == "/"


@pytest.mark.needs("logrotate")
def test_logrotate_turns_the_log(service, relay):
    log = service.find("log/godwit") / "godwit.log"
    relay.configure({"log": {"file": log}})
    service.init("start")
    rules = service.find("logrotate.d/godwit")
    rules.write_text(re.sub(r"(?m)^( *)/", rf"\1{service.root}/", rules.read_text()))
    run("logrotate", "--force", "--state", service.root / "state", rules, env=service.env)
    assert " ready" in log.with_suffix(".log.1").read_text()
    wait_for(lambda: log.exists() and relay.send() and " QUEUED " in log.read_text(),
             "a line in the new file")


@pytest.mark.needs("systemd-analyze")
def test_the_unit_is_valid_and_hardened(service):
    unit = service.find("godwit.service")
    unit.write_text(re.sub(r"=(?=\S+/godwit(ctl)? )", f"={service.root}", unit.read_text()))
    assert "godwit" not in run("systemd-analyze", "verify", "--man=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=40", unit)


@pytest.mark.root
@pytest.mark.needs("setpriv")
def test_the_units_capabilities_are_enough(service, relay, sink):
    unit = service.find("godwit.service").read_text()
    kept = "".join(f",+{name.lower()}" for name in re.findall(r"CAP_(\w+)", unit))
    relay.prefix = ["setpriv", "--no-new-privs", f"--bounding-set=-all{kept}"]
    # LeakSanitizer's helper needs ptrace.
    relay.env["ASAN_OPTIONS"] = "detect_leaks=0"
    relay.start({"user": "nobody"})
    relay.reload()
    relay.send()
    sink.wait_for_message()
    relay.signal(signal.SIGUSR2)
    relay.wait_for(lambda: len(relay.lines("^ready")) == 2, "the upgrade")


def test_configure_names_every_missing_library(folder):
    done = subprocess.run([Path(__file__).resolve().parents[3] / "configure"], cwd=folder,
                          env={**os.environ, "PKG_CONFIG_LIBDIR": folder, "PKG_CONFIG_PATH": ""},
                          text=True, capture_output=True, timeout=DEADLINE, check=False)
    if "already configured" in done.stderr:
        pytest.skip("the source folder is also the build folder")
    assert done.returncode == 1
    assert "libpcre2-8: Debian package libpcre2-dev, Fedora package pcre2-devel" in done.stderr
    assert "Debian package libssl-dev" in done.stderr
