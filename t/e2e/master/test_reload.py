"""SIGHUP reloads and SIGUSR2 upgrades, and neither refuses a client."""

import os
import shutil
import signal
import socket
import time

import pytest

from harness import free_port, make_message, wait_for
from harness.load import Load
from harness.log import LogFile
from harness.procfs import frozen, refuses_connections, wait_until_gone


def feeder(**settings):
    return {"smtpInterfaces": {"feeder": settings}}


def test_workers_are_replaced_and_the_queue_stays(relay, make_sink, store):
    relay.start()
    core = relay.children("queue") + relay.children("store")
    workers = relay.children("receiver") + relay.children("sender")
    other = make_sink()
    relay.reload({**feeder(banner="Second edition", processes=2),
                  "zones": {"default": {"port": other.port}}})
    with relay.connect() as client:
        assert "Second edition" in client.greeting.text
    relay.send()
    other.wait_for_message()
    wait_until_gone(*workers)
    assert relay.children("queue") + relay.children("store") == core
    assert len(relay.children("receiver")) == 2


def test_a_new_zone_gets_its_mail(relay, make_sink, store):
    relay.start()
    other = make_sink()
    relay.reload({"zones": {"bulk": {"host": other.host, "port": other.port,
                                     "recipientDomains": ["bulk.test"]}}})
    relay.send(to="reader@bulk.test")
    other.wait_for_message("reader@bulk.test")
    relay.reload({"zones": {"bulk": None}})
    warning, = relay.lines("no longer runs", level="warn")
    assert warning.text.startswith("zone bulk ")


def test_a_renewed_certificate_is_served(relay, ca):
    old, new = ca.issue("relay.test"), ca.issue("relay.test")
    relay.start(feeder(starttls=True, key=str(old.key), cert=str(old.cert)))
    shutil.copy(new.key, old.key)
    shutil.copy(new.cert, old.cert)
    relay.reload()
    with relay.connect() as client:
        client.ehlo()
        assert client.starttls().getpeercert(binary_form=True) == new.der()


def test_a_script_that_no_longer_checks_logins_lets_nobody_in(relay, folder):
    (script := folder / "mine.lua").write_text('app.addHook("smtp:auth", function() end)')
    relay.start({"pluginsPath": folder, "plugins": {"mine": {"enabled": "receiver"}},
                 **feeder(authentication=True)})
    script.write_text('-- app.addHook("smtp:auth", function() end)')
    relay.reload()
    relay.wait_for_line("takes only tenants' logins")
    relay.wait_for(lambda: len(relay.children("receiver")) == 1, "the old receiver to end")
    with relay.connect() as client:
        client.ehlo()
        client.command("AUTH PLAIN AGEAYg==", 535)


def test_listeners_come_and_go(relay):
    relay.start()
    port = free_port()
    relay.reload(feeder(port=port))
    relay.send(port=port)
    wait_for(lambda: refuses_connections(relay.port), "the old port to close")


def test_a_port_moves_between_one_address_and_all(relay):
    relay.start(feeder(allowedNetworks=["127.0.0.0/8"]))
    relay.reload(feeder(host="0.0.0.0"))
    with relay.connect(host="127.0.0.2") as client:
        assert client.greeting.code == 220
    with pytest.raises(OSError, match="already in use"):
        socket.create_server(("0.0.0.0", relay.port))
    relay.reload(feeder(host="127.0.0.1"))
    wait_for(lambda: refuses_connections(relay.port, "127.0.0.2"), "the wider listener to close")
    relay.send()


def assert_refused(relay, cause):
    relay.expect_error("^reload")
    children, since = relay.children(), len(relay.lines())
    relay.reload(until="^reload refused")
    assert relay.lines(f"^reload: .*{cause}", level="error", since=since)
    relay.send()
    assert relay.children() == children


@pytest.mark.parametrize("settings, cause", [
    (feeder(port="many"), "smtpInterfaces.feeder.port"),
    (feeder(starttls=True, key="missing.key", cert="missing.pem"), "missing"),
    ({"log": {"file": "no/such/folder"}}, "log.file: cannot open"),
    ({"queue": {"path": "elsewhere"}}, "queue.path cannot change without a restart"),
    ({"user": "nobody"}, "user cannot change without a restart"),
    ({"dbs": {"redis": "redis://127.0.0.1:1"}}, "dbs.redis cannot change without a restart"),
])
def test_bad_settings_change_nothing(relay, settings, cause):
    relay.start()
    relay.configure(settings)
    assert_refused(relay, cause)


def test_redis_may_stay_as_it_is_but_not_move(redis, relay):
    relay.start(redis.settings).configure({"dbs": {"redis": {"commandTimeout": "9s"}}})
    assert_refused(relay, "dbs.redis cannot change without a restart")
    relay.reload({"dbs": {"redis": {"commandTimeout": None}}})


def test_a_broken_file_changes_nothing_and_a_mended_one_is_taken(relay):
    relay.start()
    relay.config_path.write_text("[zones\n")
    assert_refused(relay, "godwit.toml:1")
    relay.reload(feeder(banner="Mended"))


def test_a_new_port_in_use_changes_nothing(relay):
    relay.start()
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        relay.configure(feeder(port=port))
        assert_refused(relay, f"{port}: Address already in use")


def test_retired_children_finish_their_work_however_long_it_takes(relay, sink, store):
    relay.start({"shutdownTimeout": 1})
    hold = sink.hold("DOT", times=1)
    first = relay.send()
    hold.wait_until_reached()
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        relay.reload()
        relay.reload({"shutdownTimeout": 10000})
        relay.wait_for_event("ACCEPTED", id=client.data(make_message(), 250).queue_id)
    hold.release()
    relay.wait_for_event("ACCEPTED", id=first)
    store.wait_until_empty()
    assert len(sink.messages) == 2
    assert not relay.lines("^cut off")


def test_a_reload_that_takes_ten_seconds_cuts_nobody_off(relay, sink, folder):
    """A pipe stands in for thousands of keys: reading it outlasts the master's patience."""
    hold = sink.hold("DOT")
    queue_id = relay.start().send()
    hold.wait_until_reached()
    os.mkfifo(slow := folder / "tokens")
    with frozen(relay.child("sender/default")):  # On a busy machine, it does not answer at once.
        relay.reload({"api": {"tokenFile": str(slow)}}, until=None)
        with slow.open("w") as tokens:
            time.sleep(10.1)
            tokens.write("a-token-0123456789 all\n")
        relay.wait_for_line("^exited receiver")
    relay.wait_for_line("^reloaded")
    hold.release()
    relay.wait_for_event("ACCEPTED", id=queue_id)
    assert len(sink.messages) == 1
    assert not relay.lines("^cut off")


def test_a_reload_waits_while_four_generations_are_finishing(relay, sink):
    relay.start({"domainConfig": {"default": {"maxConnections": 10}}})
    hold = sink.hold("DOT")
    for count in range(1, 5):
        relay.send()
        hold.wait_until_reached(count)
        relay.reload()
    relay.reload(feeder(banner="Fifth"), until="^reload postponed")
    since = len(relay.lines())
    hold.release()
    relay.wait_for_line("^reloaded", since=since)
    with relay.connect() as client:
        assert "Fifth" in client.greeting.text


def test_the_log_level_reaches_children_that_stay(relay, store):
    relay.start({"log": {"level": "info"}})
    receiver = relay.child("receiver")
    relay.reload({"log": {"level": "error"}}, until="^reloading")
    wait_until_gone(receiver)
    relay.send()
    store.wait_until_empty()
    relay.stop()
    assert not relay.lines("^(QUEUED|ACCEPTED)")


def test_reloads_under_load_refuse_nobody(relay, sink, store):
    relay.start()
    with Load(relay) as load:
        for _ in range(8):
            load.wait_for_more()
            relay.reload()
    assert not load.failures
    load.assert_delivered_once(sink)


# Upgrades


def install(relay, source):
    """As a package manager does it: a new file takes the old one's name."""
    draft = relay.folder / "godwit.draft"
    shutil.copy(source, draft)
    relay.binary = draft.replace(relay.folder / "godwit")


def upgrade(relay, until="^ready"):
    since = len(relay.lines())
    relay.signal(signal.SIGUSR2)
    relay.wait_for_line(until, since=since)


def test_an_upgrade_under_load_keeps_the_pid_and_refuses_nobody(relay, sink, store):
    built, pidfile = relay.binary, relay.folder / "pid"
    install(relay, built)
    relay.args = [f"--pidfile={pidfile}"]
    relay.start()
    with Load(relay) as load:
        for _ in range(2):
            load.wait_for_more()
            install(relay, built)
            upgrade(relay)
            assert relay.binary.samefile(f"/proc/{relay.pid}/exe")
        load.wait_for_more()
    assert not load.failures
    load.assert_delivered_once(sink)
    assert pidfile.read_text() == f"{relay.pid}\n"
    assert not relay.lines("stale|mongoc")
    assert "holds the pidfile" in relay.run().stderr
    relay.args = []
    assert "another godwit is already running on" in relay.run().stderr


def assert_upgrade_refused(relay, cause):
    relay.expect_error("^upgrade")
    children = relay.children()
    upgrade(relay, until="^upgrade refused")
    assert relay.lines(f"^upgrade: .*{cause}", level="error")
    relay.send()
    assert relay.children() == children


@pytest.mark.parametrize("settings, cause", [
    (feeder(port="many"), "smtpInterfaces.feeder.port"),
    ({"log": {"file": "no/such/folder"}}, "log.file: cannot open"),
    ({"queue": {"path": "elsewhere"}}, "queue.path cannot change without a restart"),
])
def test_an_upgrade_is_refused_if_the_configuration_is_bad(relay, settings, cause):
    relay.start().configure(settings)
    assert_upgrade_refused(relay, cause)


def test_an_upgrade_is_refused_if_a_new_port_is_in_use(relay):
    port = free_port()
    relay.start().configure(feeder(port=port))
    with socket.create_server(("127.0.0.1", port)):
        assert_upgrade_refused(relay, f"{port}: Address already in use")


@pytest.mark.parametrize("spoilt", [False, True])
def test_an_upgrade_serves_clients_while_it_waits_for_a_slow_next_hop(relay, sink, spoilt):
    relay.start({"shutdownTimeout": 600000})
    hold = sink.hold("DOT", times=1)
    relay.send()
    hold.wait_until_reached()
    upgrade(relay, until="^exited sender/bounces")
    relay.send()
    assert not relay.lines("^drain")
    if spoilt:
        relay.expect_error("^upgrade")
        relay.configure({"queue": {"path": "elsewhere"}})
    hold.release()
    relay.store.wait_until_empty()
    assert len(sink.messages) == 2
    assert len(relay.lines("^starting")) == (1 if spoilt else 2)


def test_the_early_errors_of_a_new_binary_reach_the_log(relay):
    log = LogFile(relay.folder / "godwit.log")

    def logged(text):
        return [line for line in log.lines() if text in line.text]

    relay.expect_error("godwit.toml:1")
    relay.start({"log": {"file": str(log.path)}}, wait=False)
    relay.wait_for(lambda: logged("ready"), "ready")
    with frozen(int(logged("started receiver")[0]["pid"])):
        relay.signal(signal.SIGUSR2)
        relay.wait_for(lambda: logged("drain: closing"), "the drain")
        relay.config_path.write_text("[zones\n")
    assert relay.wait() == 1
    assert logged("godwit.toml:1")


def test_a_slow_check_blocks_nothing(relay):
    install(relay, relay.binary)
    relay.start()
    slow = relay.folder / "slow"
    slow.write_text("#!/bin/sh\nexec sleep 600\n")
    slow.chmod(0o755)
    install(relay, slow)
    upgrade(relay, until="^upgrade: checking")
    relay.reload()
    upgrade(relay, until="^SIGUSR2 ignored")
    relay.stop()


def test_the_old_binary_carries_on_if_the_new_one_vanishes(relay, sink):
    relay.expect_error("^upgrade failed")
    install(relay, relay.binary)
    relay.start()
    with frozen(relay.child("receiver")):
        upgrade(relay, until="^drain: closing")
        os.unlink(relay.binary)
    relay.wait_for_line("^upgrade failed: .*No such file")
    relay.send()
    sink.wait_for_message()


def test_sigterm_turns_an_upgrade_into_a_stop(relay):
    with frozen(relay.start().child("queue")):
        upgrade(relay, until="^exited receiver")
        with relay.connect(greet=False) as waiting:
            relay.signal(signal.SIGTERM)
            waiting.reply(421)
    assert relay.wait() == 0
    assert len(relay.lines("^starting")) == 1


def test_sigterm_while_an_upgrade_waits_for_a_delivery(relay, sink):
    relay.start()
    hold = sink.hold("DOT")
    queue_id = relay.send()
    hold.wait_until_reached()
    upgrade(relay, until="^upgrade: waiting")
    relay.signal(signal.SIGTERM)
    relay.wait_for_line("^exited receiver")
    hold.release()
    assert relay.wait() == 0
    assert relay.events("ACCEPTED", id=queue_id)
    assert len(relay.lines("^starting")) == 1


def test_a_worker_that_is_behind_on_its_orders_still_stops_quietly(relay):
    """Each reload passes it a descriptor, and the kernel ends a read at one."""
    reader = relay.start().child("store/reader")
    os.kill(reader, signal.SIGSTOP)
    for _ in range(3):
        relay.reload()
    relay.signal(signal.SIGTERM)
    relay.wait_for_line("^exited queue")
    os.kill(reader, signal.SIGCONT)
    assert relay.wait() == 0
