"""godwitctl backup, and a restore from it."""

import base64
import os
import resource
import shutil
import signal
import stat
import threading

import pytest

from access_support import add_tenant, logged_in
from harness import EmbeddedStore, make_message
from harness.ctl import Ctl
from harness.faults import Faults, wait_until_frozen
from harness.load import Load


def long_message(size=700_000):
    """Its body is a file of its own in the store."""
    return make_message(base64.encodebytes(os.urandom(size)).replace(b"\n", b"\r\n"))


def body_of(message):
    return message.partition(b"\r\n\r\n")[2]


def test_a_backup_under_load_restores(make_relay, make_sink, sink, folder):
    relay = make_relay()
    sink.on("RCPT", "451 4.3.0 Later", match="waits")
    relay.start({"smtpInterfaces": {"feeder": {"authentication": True, "authOptional": True}}})
    ctl = Ctl(relay.config_path)
    add_tenant(relay, "acme")
    ctl("suppress", "add", "never@example.test")
    waiting = {"waits-short@example.test": make_message(),
               "waits-long@example.test": long_message()}
    for recipient, message in waiting.items():
        relay.wait_for_event("DEFERRED", id=relay.send(message, to=recipient))

    passing, ended = long_message(300_000), threading.Event()

    def send_long_mail():
        while not ended.is_set():
            relay.send(passing, to="passes@example.test")

    sender = threading.Thread(target=send_long_mail)
    copies = [folder / f"backup-{number}" for number in range(4)]
    with Load(relay, clients=2) as load, relay.begin_message(long_message()):
        sender.start()
        try:
            for copy in copies:
                load.wait_for_more()
                assert ctl("backup", f"{copy}/").startswith("Saved ")
        finally:
            ended.set()
            sender.join()
    assert not load.failures
    relay.stop()

    assert sorted(folder.iterdir()) == copies
    for path in folder.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    assert sorted(path.name for path in copies[0].iterdir()) == ["bodies", "queue.db"]
    next_hop = make_sink()
    for copy in copies:
        restored = make_relay(store=EmbeddedStore(copy), sink=next_hop)
        assert Ctl(restored.config_path)("fsck").startswith("clean")
    restored.start({"smtpInterfaces": {"feeder": {"authentication": True}}})
    ctl = Ctl(restored.config_path)
    ctl("retry", "--domain", "example.test")
    for recipient, message in waiting.items():
        assert next_hop.wait_for_message(recipient).body == body_of(message)
    restored.store.wait_until_empty()
    assert not restored.events("REJECTED")
    assert "never@example.test" in ctl("suppress", "list")
    logged_in(restored, "acme").close()


def test_mail_that_comes_and_goes_meanwhile(relay, sink, folder):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start()
    ctl, copying = Ctl(relay.config_path), Ctl(relay.config_path)
    faults = Faults(relay)
    copying.binary = copying.binary.parent / "t/godwitctl-faults"
    copying.env["GODWIT_FAULT_DIR"] = str(faults.folder)

    def queue():
        return relay.wait_for_event("DEFERRED", id=relay.send(long_message()))["id"]

    def delete(queue_id):
        ctl("delete", queue_id)
        relay.wait_for(lambda: not (relay.store.path / "bodies" / queue_id).exists(), "its removal")

    leaves_early, leaves_late = queue(), queue()
    faults.arm("bodies-copied", "stop")
    faults.arm("database-copied", "stop")
    with copying.start("backup", folder / "copy") as process:
        try:
            wait_until_frozen(process.pid)
            delete(leaves_early)
            comes, passes = queue(), queue()
            process.send_signal(signal.SIGCONT)
            faults.wait_until_sprung()
            wait_until_frozen(process.pid)
            delete(leaves_late)
            delete(passes)
            queue()
            assert not (folder / "copy").exists()
        finally:
            process.send_signal(signal.SIGCONT)
        assert process.communicate()[1] == b"" and process.returncode == 0
    kept = {leaves_late, comes}
    assert {row.id for row in EmbeddedStore(folder / "copy").deliveries()} == kept
    assert {path.name for path in (folder / "copy/bodies").iterdir()} == kept


def test_a_failed_backup_leaves_nothing(relay, sink, folder):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start()
    relay.wait_for_event("DEFERRED", id=relay.send(long_message()))
    ctl = Ctl(relay.config_path)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    with ctl.start("backup", folder / "full", preexec_fn=limit_files) as process:
        assert b"File too large" in process.communicate()[1] and process.returncode == 1
    assert "exists already" in ctl.refused("backup", folder, expect=1)
    assert "No such file" in ctl.refused("backup", folder / "absent/copy", expect=1)
    assert not list(folder.iterdir())

    # The rows of a body that is lost are kept, so that their sender is told.
    relay.stop()
    body, = (relay.store.path / "bodies").iterdir()
    body.unlink()
    out, err = ctl.run("backup", folder / "damaged")
    assert "1 message with 1 recipient," in out and "fsck" in err
    shutil.rmtree(relay.store.path)
    assert "cannot open the queue" in ctl.refused("backup", folder / "none", expect=1)


def test_a_killed_backup_leaves_nothing(relay, sink, folder):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start()
    relay.wait_for_event("DEFERRED", id=relay.send(long_message()))
    ctl, faults = Ctl(relay.config_path), Faults(relay)
    ctl.binary = ctl.binary.parent / "t/godwitctl-faults"
    ctl.env["GODWIT_FAULT_DIR"] = str(faults.folder)
    for kill, number in (os.killpg, signal.SIGTERM), (os.kill, signal.SIGKILL):
        faults.arm("database-copied", "stop")
        with ctl.start("backup", folder / "copy", start_new_session=True) as process:
            wait_until_frozen(process.pid)
            begun = list(folder.glob("copy.partial-*/bodies/*"))
            kill(process.pid, number)
            process.send_signal(signal.SIGCONT)
            process.communicate()
        assert begun and process.returncode == -number
        assert not list(folder.iterdir())


@pytest.mark.root
def test_root_makes_the_copy_for_the_relays_account(relay, sink, folder):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({"user": "nobody"})
    relay.wait_for_event("DEFERRED", id=relay.send(long_message()))
    ctl = Ctl(relay.config_path)
    ctl("backup", folder / "copy")
    assert {path.stat().st_uid for path in folder.rglob("*")} == {relay.store.path.stat().st_uid}
    body, = (relay.store.path / "bodies").iterdir()
    os.chown(body, 0, 0)
    assert "not permitted" in ctl.refused("backup", folder / "other", expect=1)


@pytest.mark.store("mongodb")
def test_mongodb_has_its_own_tools(relay, store, folder):
    assert "mongodump" in Ctl(relay.config_path).refused("backup", folder / "copy", expect=1)
