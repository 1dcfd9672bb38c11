"""Stopping: work in flight finishes, the queue closes last, and nothing logs an error.

The harness fails any test in which the relay logs an unexpected error or leaves a process behind.
"""

import ctypes
import os
import re
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from harness import MongoStore, make_message, wait_for
from harness.load import Load
from harness.procfs import frozen, refuses_connections, status

MANY = {"smtpInterfaces": {"feeder": {"processes": 2}},
        "zones": {"default": {"processes": 10}, "bounces": {"processes": 1}}}
FEW = {"zones": {"default": {"processes": 1}, "bounces": {"processes": 1}}}


def begin_stop(relay):
    relay.signal(signal.SIGTERM)
    relay.wait_for_line("^drain: closing workers")


def assert_clean_exit(relay):
    assert relay.wait() == 0
    assert not relay.pids()
    assert not relay.lines(r"^cut off|^exited .* (signal=|status=[^0])")


def seconds_from_signal_to(relay, pattern):
    start, end = (datetime.strptime(relay.lines(each)[-1].time, "%Y-%m-%dT%H:%M:%S.%f%z")
                  for each in ("^stopping", pattern))
    return (end - start).total_seconds()


def hold_a_delivery(relay, sink):
    """The next hop has the message, and the relay does not know yet."""
    hold = sink.hold("DOT", times=1)
    relay.send()
    hold.wait_until_reached()
    return hold


def copies_after_restart(relay, sink):
    relay.start()
    relay.store.wait_until_empty()
    return len(sink.messages)


def test_an_idle_relay_stops_in_order_within_a_second(relay, store):
    # The leak check takes longer than the drain, and every other test has it.
    relay.env["ASAN_OPTIONS"] = "detect_leaks=0"
    durations = []
    while len(durations) < 5 and min(durations, default=1) >= 1:  # The machine may be busy.
        since = len(relay.lines())
        relay.start(MANY)
        assert (len(relay.children("receiver")), len(relay.children("sender"))) == (2, 11)
        relay.stop()
        assert_clean_exit(relay)
        durations.append(seconds_from_signal_to(relay, "^stopped"))
    assert min(durations) < 1
    story = [re.sub(r"(/\S+)? pid=.*", "", re.sub(r"(receiver|sender|api)\b", "worker", line.text))
             for line in relay.lines("^(stopping|drain:|exited|stopped)", since=since)]
    assert story == [
        "stopping on SIGTERM",
        "drain: closing workers", *["exited worker"] * 14,
        "drain: workers closed",
        "drain: closing queue", "exited queue", "drain: queue closed",
        "drain: closing stores", "exited store", "exited store", "drain: stores closed",
        "stopped"]


def test_a_final_reply_held_for_nine_seconds_is_recorded(relay, sink, store):
    # The default of 10 s would leave a busy machine one second for three phases of leak checks.
    relay.start({**FEW, "shutdownTimeout": 30000})
    hold = sink.hold("DOT")
    queue_id = relay.send()
    hold.wait_until_reached()
    begin_stop(relay)
    time.sleep(9)
    assert relay.children("sender/default") and relay.children("queue")
    assert refuses_connections(relay.port)
    hold.release()
    assert_clean_exit(relay)
    assert relay.events("ACCEPTED", id=queue_id)
    assert sink.sessions[0].verbs[-1] == "QUIT"
    assert not store.deliveries()

    relay.start()
    relay.send(to="later@example.test")
    store.wait_until_empty()
    assert len(sink.messages) == 2


def test_work_that_was_not_begun_costs_no_attempt(relay, sink, store):
    relay.start({"zones": {"default": {"processes": 1, "connections": 1}}})
    hold = sink.hold("DOT")
    for _ in range(4):
        relay.send()
    hold.wait_until_reached()
    begin_stop(relay)
    relay.wait_for_line("^exited receiver")
    hold.release()
    assert_clean_exit(relay)
    assert [(row.locked, row.defer_count) for row in store.deliveries()] == [(False, 0)] * 3
    relay.start()
    store.wait_until_empty()
    assert len(sink.messages) == 4


def test_a_client_in_the_middle_of_data_gets_its_250(relay, sink, store):
    relay.start(FEW)
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        client.command("DATA", 354)
        client.write(make_message("First half.\r\n"))
        begin_stop(relay)
        wait_for(lambda: refuses_connections(relay.port), "the listener to close")
        client.write("Second half.\r\n.\r\n")
        queue_id = client.reply(250).queue_id
        client.command("MAIL FROM:<more@origin.test>", 421)
    assert_clean_exit(relay)
    assert [row.id for row in store.deliveries()] == [queue_id]
    relay.start()
    assert sink.wait_for_message().body == b"First half.\r\nSecond half.\r\n"


def test_an_idle_session_gets_421(relay):
    relay.start(FEW)
    with relay.connect() as client:
        client.ehlo()
        client.envelope()
        client.data(make_message(), 250)
        begin_stop(relay)
        client.reply(421)
    assert_clean_exit(relay)


def test_a_client_still_in_the_backlog_gets_to_send(relay):
    relay.start(FEW)
    with frozen(relay.child("receiver")):
        client = relay.connect(greet=False)
        begin_stop(relay)
    with client:
        client.reply(220)
        client.ehlo()
        client.envelope()
        client.data(make_message(), 250)
    assert_clean_exit(relay)


def test_a_client_that_no_receiver_will_take_gets_421(relay):
    relay.start(FEW)
    receiver = relay.child("receiver")
    with frozen(receiver), relay.connect(greet=False) as client:
        begin_stop(relay)
        os.kill(receiver, signal.SIGKILL)
        client.reply(421)
    assert relay.wait() == 0


@pytest.mark.parametrize("name, copies", [("receiver/feeder", 1), ("queue", 2),
                                          ("store/writer", 2)])
def test_a_hung_child_is_forced_out_and_named(relay, sink, store, name, copies):
    relay.env["ASAN_OPTIONS"] = "detect_leaks=0"
    relay.start({**FEW, "shutdownTimeout": 1000})
    hold, hung = hold_a_delivery(relay, sink), relay.child(name)
    with frozen(hung):
        hold.release()
        if copies == 1:
            store.wait_until_empty()
        relay.signal(signal.SIGTERM)
        assert relay.wait() == 1
    assert not relay.pids()
    assert relay.lines("^forcing the exit: shutdownTimeout", level="warn")
    assert relay.lines(f"^cut off {name} pid={hung}", level="warn")
    relay.configure({"shutdownTimeout": None})
    assert copies_after_restart(relay, sink) == copies


def test_the_exit_is_forced_after_ten_seconds_by_default(relay):
    with frozen(relay.start(FEW).child("receiver")):
        relay.signal(signal.SIGTERM)
        assert relay.wait() == 1
    assert 9.5 < seconds_from_signal_to(relay, "^forcing the exit") < 13


@pytest.mark.parametrize("timeout", [1500, 600000])
def test_a_hung_store_with_nothing_to_save_does_not_spoil_the_stop(relay, timeout, store):
    relay.env["ASAN_OPTIONS"] = "detect_leaks=0"
    with frozen(relay.start({**FEW, "shutdownTimeout": timeout}).child("store/reader")):
        relay.stop()
    assert relay.lines("^cut off store/reader .* nothing left to save")
    assert not relay.lines("^forcing")


def test_outcomes_wait_for_a_store_that_is_down(make_relay, make_mongod, sink):
    mongod = make_mongod()
    relay = make_relay(store=MongoStore(mongod))
    relay.expect_error("(?i)store|mongo")
    hold = hold_a_delivery(relay.start({**FEW, "shutdownTimeout": 600000}), sink)
    mongod.kill()
    begin_stop(relay)
    hold.release()
    relay.wait_for_line("^drain: closing queue")
    mongod.start()
    assert_clean_exit(relay)
    assert not relay.store.deliveries()

    hold = hold_a_delivery(relay.start({"shutdownTimeout": 1000}), sink)
    mongod.kill()
    begin_stop(relay)
    hold.release()
    assert relay.wait() == 1
    mongod.start()
    assert len(relay.store.deliveries()) == 1


def test_a_signal_that_a_wrapper_repeats_counts_once(relay, sink):
    hold = hold_a_delivery(relay.start(FEW), sink)
    with frozen(relay.pid):  # One for the process and one for its thread, which do not merge.
        relay.signal(signal.SIGINT)
        assert ctypes.CDLL(None).tgkill(relay.pid, relay.pid, signal.SIGINT) == 0
    relay.wait_for_line("^exited receiver")
    assert not relay.lines("^forcing")
    time.sleep(0.3)
    relay.signal(signal.SIGINT)
    assert relay.wait() == 1
    assert relay.lines("^forcing the exit: a second signal")
    hold.release()


def test_a_second_signal_forces_the_exit_and_loses_no_mail(relay, sink, store):
    relay.start({**FEW, "shutdownTimeout": 600000})
    hold = sink.hold("RCPT", times=1)
    relay.send()
    hold.wait_until_reached()
    begin_stop(relay)
    relay.signal(signal.SIGINT)
    assert relay.wait() == 1
    assert not relay.pids()
    assert relay.lines("^cut off sender/default", level="warn")
    relay.start()
    sink.wait_for_message()
    store.wait_until_empty()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_drains(relay, sink, store, number):
    relay.start(FEW)
    hold = sink.hold("DOT")
    queue_id = relay.send()
    hold.wait_until_reached()
    relay.signal(number, group=True)
    relay.wait_for_line("^exited receiver")
    hold.release()
    assert_clean_exit(relay)
    assert relay.events("ACCEPTED", id=queue_id)


@pytest.mark.needs("strace")
@pytest.mark.parametrize("moment", ["^starting", "^started queue", "^started sender"])
def test_a_stop_during_start_up_is_quiet(relay, store, moment):
    relay.env["ASAN_OPTIONS"] = "detect_leaks=0"  # The leak check does not work under strace.
    # Every child stands still for half a second after its birth.
    relay.prefix = ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "-e", "trace=setresuid",
                    "-e", "inject=setresuid:delay_enter=500000"]
    for _ in range(5):  # On a busy machine the signal may still come late.
        since = len(relay.lines())
        relay.start(FEW, wait=False)
        relay.wait_for_line(moment, since=since)
        relay.signal(signal.SIGTERM, group=True)
        assert_clean_exit(relay)
        if not relay.lines("^ready", since=since):
            return
    pytest.fail("the relay was always ready before the signal came")


def test_a_stop_while_children_are_starting_is_quiet(relay):
    relay.start(FEW)
    with frozen(relay.pid):
        relay.signal(signal.SIGHUP, group=True)
        relay.signal(signal.SIGTERM, group=True)
    assert_clean_exit(relay)


@pytest.mark.parametrize("name, exit_status, copies", [
    ("receiver/feeder", 0, 1), ("sender/default", 0, 2), ("queue", 1, 2), ("store/writer", 1, 2),
    ("store/reader", 0, 1)])
def test_a_child_that_dies_in_the_drain_is_not_replaced(relay, sink, store, name, exit_status,
                                                        copies):
    if name == "store/writer":
        relay.expect_error("outcomes could not be recorded")
    hold, victim = hold_a_delivery(relay.start(FEW), sink), relay.child(name)
    since = len(relay.lines())
    with frozen(victim):
        begin_stop(relay)
        os.kill(victim, signal.SIGKILL)
    relay.wait_for_line(f"^exited {name} .* signal=9", level="warn")
    if name == "queue":
        relay.wait_for_line("^exited sender/default")
    hold.release()
    assert relay.wait() == exit_status
    assert not relay.lines("^started", since=since)
    assert copies_after_restart(relay, sink) == copies


@pytest.mark.root
@pytest.mark.needs("unshare", "nsenter")
def test_as_pid_1_it_reaps_strays_and_drains(relay, sink):
    relay.prefix = ["unshare", "--pid", "--fork", "--mount-proc"]
    relay.start(FEW)
    master = relay.pid
    assert status(master)["NSpid"][-1] == "1"
    offspring = Path(f"/proc/{master}/task/{master}/children")
    own = offspring.read_text().split()
    subprocess.run(["nsenter", f"--target={master}", "--pid", "sh", "-c", "sleep 600 &"],
                   check=True)
    stray, = set(offspring.read_text().split()) - set(own)
    os.kill(int(stray), signal.SIGKILL)
    wait_for(lambda: offspring.read_text().split() == own, "the stray to be reaped")
    relay.send()
    sink.wait_for_message()
    relay.stop()
    assert_clean_exit(relay)


def test_a_hundred_restarts_under_load_lose_and_duplicate_nothing(relay, sink, store):
    relay.env["ASAN_OPTIONS"] = "detect_leaks=0"
    relay.start(FEW)
    with Load(relay) as load:
        for _ in range(100):
            load.wait_for_more()
            relay.restart()
    load.assert_delivered_once(sink)
    assert not load.permanent_refusals()
    assert not relay.events("DEFERRED")
