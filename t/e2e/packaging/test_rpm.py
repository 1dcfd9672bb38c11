"""The package that make rpm built; make check-rpm runs these."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from harness.service import Service

pytestmark = pytest.mark.rpm

PACKAGING = Path(__file__).resolve().parents[3] / "packaging"


@pytest.fixture
def package():
    found, = Path(os.environ["GODWIT_RPMS"]).glob("RPMS/*/godwit-[0-9]*.rpm")
    return found


def query(package, *options):
    return subprocess.check_output(["rpm", "--query", "--package", *options, package], text=True)


def test_rpmlint_finds_nothing(package):
    sources = Path(os.environ["GODWIT_RPMS"]).glob("SRPMS/*.rpm")
    subprocess.run(["rpmlint", "--strict", "--ignore-unused-rpmlintrc",
                    "--rpmlintrc", PACKAGING / "godwit.rpmlintrc", package, *sources], check=True)


def test_settings_and_queue_are_the_operators(package):
    listing = query(package, "--qf", "[%{FILENAMES} %{FILEFLAGS:fflags} %{FILEUSERNAME}\n]")
    files = {name: rest for name, *rest in (line.split(" ") for line in listing.splitlines())}
    assert files["/etc/godwit/godwit.toml"] == files["/etc/logrotate.d/godwit"] == ["cn", "root"]
    assert files["/var/lib/godwit"] == ["", "godwit"]
    assert not [name for name in files if name.startswith("/var/lib/godwit/")]


def test_it_has_the_tools_and_needs_chkconfig(package):
    files = query(package, "--list")
    for tool in ("godwitctl", "check-bounce"):
        assert f"/usr/bin/{tool}\n" in files and f"/man1/{tool}.1" in files
    assert "chkconfig" in query(package, "--requires").split()


def test_it_is_an_alternative_mail_server(package):
    listing = query(package, "--qf", "[%{FILENAMES} %{FILEFLAGS:fflags}\n]").splitlines()
    installing = query(package, "--qf", "%{POSTIN}")
    for link in "sbin/sendmail", "lib/sendmail", "bin/mailq", "bin/newaliases":
        assert f"/usr/{link} g" in listing and f" /usr/{link} mta" in installing
    assert "--remove mta /usr/bin/godwit-sendmail" in query(package, "--qf", "%{PREUN}")
    assert "MTA" in query(package, "--provides").split()


def test_it_needs_the_libraries_that_are_loaded_on_demand(package):
    for library in ("libcurl.so", "libmicrohttpd.so", "libmongoc"):
        assert library in query(package, "--requires")


@pytest.mark.parametrize("tag", ["PREIN", "POSTIN", "PREUN", "POSTUN"])
def test_scriptlets_are_plain_shell(package, tag):
    script = query(package, "--qf", f"%{{{tag}}}")
    assert "godwit" in script and "%" not in script
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)


@pytest.mark.root
def test_the_unpacked_package_relays_through_its_init_script(package, folder, relay, sink, dns):
    archive = subprocess.check_output(["rpm2cpio", package])
    subprocess.run(["cpio", "--quiet", "-idm"], input=archive, cwd=folder, check=True)
    queue = folder / "var/lib/godwit"
    # The packaged configuration, less what would touch this machine or reach beyond it.
    overrides = {
        "user": "nobody", "group": "65534", "queue.path": queue, "log.file": relay.log.path,
        "dns.nameservers": dns.address, "smtpInterfaces.feeder.port": relay.port,
        "zones.default.host": sink.host, "zones.default.port": sink.port,
        "api.port": relay.api_port, "hostname": "relay.test",
    }
    with contextlib.closing(Service(folder, relay.environment())) as service:
        service.set(OPTIONS=" ".join(f"--{key}={value}" for key, value in overrides.items()))
        service.init("start")
        assert service.find("sbin/godwit").samefile(f"/proc/{service.pid}/exe")
        queue_id = relay.send()
        assert queue_id.encode() in sink.wait_for_message().header
    assert relay.events("ACCEPTED", id=queue_id)
    assert not relay.lines(level="warn")
    assert (queue / "queue.db").exists()
