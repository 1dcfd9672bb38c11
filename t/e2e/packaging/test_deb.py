"""The package that make deb built, in a fresh Debian system; make check-deb runs these."""

import contextlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from debian_support import boot, run_in
from harness import find_mongod, make_message, wait_for
from harness.api import Api
from harness.milter import Milter
from network_support import network_namespace

pytestmark = [pytest.mark.deb, pytest.mark.root]

ROOTS = Path(os.environ.get("GODWIT_ROOTS", "/var/tmp/godwit-roots"))
CONFIG = "/etc/godwit/godwit.toml"
INSTALL = "apt-get install -q -y --no-install-recommends "


@pytest.fixture(scope="module")
def suite():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


@pytest.fixture(scope="module")
def prepared(suite):
    """A copy of what debootstrap made. It has downloaded what the package needs, and holds the
    package as /old.deb and, with a higher version, as /new.deb. /mta.deb is godwit-mta."""
    run_in(ROOTS / f"fresh-{suite}", suite, "true")
    with tempfile.TemporaryDirectory(dir=ROOTS) as folder:
        root = Path(folder) / "prepared"
        subprocess.run(["cp", "-a", ROOTS / f"fresh-{suite}", root], check=True)
        package, = Path(os.environ["GODWIT_DEBS"]).glob("godwit_*.deb")
        shutil.copy(package, root / "old.deb")
        package, = Path(os.environ["GODWIT_DEBS"]).glob("godwit-mta_*.deb")
        shutil.copy(package, root / "mta.deb")
        run_in(root, suite, f"""
            apt-get update -q
            {INSTALL} --download-only /old.deb systemd-sysv
            {INSTALL} --download-only sysvinit-core postfix
            dpkg-deb --raw-extract /old.deb /tmp/new
            sed -i 's/^Version: .*/&+next/' /tmp/new/DEBIAN/control
            dpkg-deb -Znone --build /tmp/new /new.deb
            rm -r /tmp/new /usr/sbin/policy-rc.d""")
        yield root


@pytest.fixture(autouse=True)
def own_network(prepared):
    with network_namespace():
        yield


@pytest.fixture
def system(request, prepared, suite):
    """Its parameter is the package of its init system. godwit is not installed yet."""
    root = prepared.with_name("running")
    subprocess.run(["cp", "-a", prepared, root], check=True)
    try:
        run_in(root, suite, INSTALL + request.param)
        mongodb = ["--share", Path(find_mongod()).resolve().parents[1]] if find_mongod() else []
        with boot(root, suite, request.param == "systemd-sysv", *mongodb) as running:
            yield running
    finally:
        shutil.rmtree(root)


@pytest.fixture
def configure(system, relay):
    """Writes the settings of `relay`, which itself is never started, on the package's port."""
    def write(settings=None):
        relay.configure(settings)
        shutil.copyfile(relay.config_path, system.root / CONFIG[1:])

    relay.port = 2525
    relay.configure({"user": "godwit", "group": "godwit", "queue": {"path": "/var/lib/godwit"},
                     "smtpInterfaces": {"feeder": {"port": relay.port}}})
    return write


def master(system):
    return system("grep -lx godwit /proc/[0-9]*/comm", None)


def assert_relays(relay, sink):
    queue_id = relay.send().encode()
    wait_for(lambda: any(queue_id in each.header for each in sink.accepted), "the delivery")


@pytest.mark.parametrize("system", ["sysvinit-core", "systemd-sysv"], indirect=True)
def test_install_relay_upgrade_and_remove(system, configure, relay, sink):
    said = system(INSTALL + "/old.deb")
    assert master(system), said
    system("godwitctl status; godwitctl pause zone default")
    waiting = relay.send()
    first = master(system)

    configure({"shutdownTimeout": "soon"})
    assert "shutdownTimeout" in system("/etc/init.d/godwit restart", 6)
    said = system(INSTALL + "/new.deb")
    assert "shutdownTimeout" in said and "not restarted" in said
    assert master(system) == first != ""

    configure({"shutdownTimeout": None})
    said = system(INSTALL + "--reinstall /new.deb")
    assert master(system) not in (first, ""), said
    system("godwitctl resume zone default")
    assert waiting.encode() in sink.wait_for_message().header
    assert system("godwitctl reload") == "Reloaded.\n"
    assert_relays(relay, sink)

    system("apt-get remove -q -y godwit")
    assert master(system) == ""
    system(f"test ! -e /usr/sbin/godwit; grep relay.test {CONFIG}; apt-get purge -q -y godwit")
    assert system("find /etc /usr /var/log -name '*godwit*'") == ""
    assert system("stat -c %U /var/lib/godwit/queue.db") == "godwit\n"


@pytest.mark.parametrize("system", ["sysvinit-core", "systemd-sysv"], indirect=True)
def test_beside_postfix_and_then_in_its_place(system, configure, sink):
    system("echo postfix postfix/main_mailer_type select No configuration | debconf-set-selections")
    system(f"{INSTALL} postfix; {INSTALL} /old.deb")
    assert system("dpkg -S /usr/sbin/sendmail").startswith("postfix:")
    system(INSTALL + "/mta.deb; test ! -e /usr/sbin/postfix; newaliases")
    assert system("mailq") == "Mail queue is empty\n"

    configure()
    system("/etc/init.d/godwit stop; /etc/init.d/godwit-spool restart")
    wait_for(lambda: system("ls -d /var/spool/godwit", None) == "/var/spool/godwit\n", "the spool")
    system("echo Hello | setpriv --reuid=33 /usr/sbin/sendmail kept@example.test")
    assert system("mailq -Ac").endswith(" in 1 Request.\n")
    system("/etc/init.d/godwit start")
    assert sink.wait_for_message("kept@example.test").sender == "www-data@relay.test"
    wait_for(lambda: system("mailq") == "Mail queue is empty\n", "the queue to empty")

    system("apt-get purge -q -y godwit")
    wait_for(lambda: not system("grep -lx godwit-sendmail /proc/[0-9]*/comm", None), "its end")
    system("test ! -L /usr/sbin/sendmail; test ! -e /var/spool/godwit")


@pytest.mark.parametrize("system", ["systemd-sysv"], indirect=True)
def test_under_systemd(system, configure, relay, sink):
    def journal(options):
        return system(f"journalctl --sync; journalctl -q -o cat -u godwit {options}")

    system(INSTALL + "/old.deb")
    configure({"queue": {"minFree": "7MB"}})
    reason = "queue.minFree cannot change without a restart"
    system("systemctl reload godwit", 1)
    assert reason in system("systemctl status --lines=0 godwit")
    assert reason in system("/etc/init.d/godwit reload", 1)
    assert reason in journal("-p err") and "ready" not in journal("-p warning")
    configure({"queue": {"minFree": None}, "log": {"file": "/dev/stdout", "level": "debug"}})
    system("systemctl reload godwit; systemctl restart godwit")
    assert reason not in system("systemctl status --lines=0 godwit")
    assert_relays(relay, sink)
    system("/etc/init.d/godwit upgrade")
    wait_for(lambda: journal("-p info").count("] ready") == 3, "the upgrade")
    assert not [line for line in journal("-p info").splitlines() if " debug " in line]
    # The first start had this machine's name, which may draw a warning.
    assert not [line for line in journal("").splitlines()
                if line[0] == "<" or " warn " in line and "hostname:" not in line]

    configure({"log": None, "zones": {"default": {"maxRecipients": 1000}}})
    system("systemctl reload godwit")
    for batch in range(50):
        relay.send(to=[f"many-{batch}-{n}@example.test" for n in range(1000)])
    wait_for(lambda: sum(len(each.recipients) for each in sink.accepted) > 50_000, "the deliveries")
    system("systemctl stop godwit")
    wait_for(lambda: "] stopped" in journal("-n 20"), "the last line")
    assert int(journal("| grep -c ' ACCEPTED .*many-'")) == 50_000


@pytest.mark.parametrize("system", ["systemd-sysv"], indirect=True)
def test_the_unit_allows_low_ports_and_temporary_files(system, configure, relay, sink):
    """A body that waits for a milter goes into a temporary file."""
    body = (b"x" * 78 + b"\r\n") * 20_000
    system(INSTALL + "/old.deb")
    relay.reports_port = 25
    with contextlib.closing(Milter()) as milter:
        configure({"returnDomain": "bounces.relay.test",
                   "unsubscribe": {"url": "https://u.test/", "port": 80},
                   "plugins": {"core/milter": {"enabled": True, "servers": [milter.address]}}})
        system("systemctl restart godwit")
        relay.send(b"List-Id: <news.origin.test>\r\n" + make_message(body))
        message = sink.wait_for_message()
    assert message.body == body
    path = re.search(r"/u/[\w-]+", message.parsed["List-Unsubscribe"])[0]
    assert "unsubscribed" in Api(80).post(path, form={"List-Unsubscribe": "One-Click"}).text
    with relay.connect(25) as client:
        client.ehlo()
        client.envelope("", message.sender)
        client.data(make_message(), 250)
    wait_for(lambda: "REPORT_IGNORED" in system("journalctl -u godwit"), "the report to be read")
    assert system("journalctl -q -u godwit -p err") == ""


@pytest.mark.parametrize("system", ["systemd-sysv"], indirect=True)
def test_the_unit_reaches_mongodb_by_its_socket(system, configure, relay, sink):
    if not find_mongod():
        pytest.skip("no mongod")
    system(f"mkdir /srv/db; {Path(find_mongod()).resolve()} --fork --dbpath=/srv/db "
           "--logpath=/srv/db/log --filePermissions=0777 --wiredTigerCacheSizeGB=0.25")
    system(INSTALL + "/old.deb")
    configure({"queue": {"backend": None, "path": None},
               "dbs": {"mongo": "mongodb://%2Ftmp%2Fmongodb-27017.sock/q"}})
    system("systemctl restart godwit")
    assert_relays(relay, sink)
    assert "store=mongodb" in system("journalctl -u godwit")
