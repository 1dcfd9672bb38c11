"""Reply rules in a running relay."""

import signal

import pytest


def outcome_of(relay, sink, stage, reply):
    sink.behave()
    sink.on(stage, reply)
    queue_id = relay.send(sender="")  # No bounce takes a turn at the sink.
    line, = relay.wait_for(
        lambda: relay.lines(f"^(ACCEPTED|DEFERRED|REJECTED) .*id={queue_id}"), "an outcome")
    return line.name, line["category"], "slowdown" in line.fields


def test_the_built_in_rules_apply_at_every_stage(relay, sink):
    relay.start({"zones": {"default": {"connectionCache": {"reuseCount": 1}}}})
    for stage, reply, outcome in [
        ("RCPT", "550 5.7.606 Banned", ("DEFERRED", "blacklist", False)),
        ("MAIL", "421 RP-001", ("DEFERRED", "rate", True)),
        ("DOT", "550-5.7.1 This is\r\n550 5.7.1 spam", ("REJECTED", "spam", False)),
        ("CONNECT", "554 5.7.0 Blocked: 192.0.2.1", ("DEFERRED", "blacklist", False)),
    ]:
        assert outcome_of(relay, sink, stage, reply) == outcome


@pytest.mark.root
def test_the_master_reads_an_operators_rules_at_start_and_on_reload(relay, sink, folder):
    rules = folder / "rules.txt"
    relay.configure({"user": "nobody", "bouncesFile": rules})
    done = relay.run()
    assert done.returncode == 1 and f"{rules}: No such file" in done.stderr

    rules.write_text("(,reject,other,Bad\nOdd,reject,spam,Final\n")
    rules.chmod(0o600)
    relay.start()
    assert relay.lines("rules.txt:1: rule skipped", level="warn")
    assert outcome_of(relay, sink, "RCPT", "451 Odd") == ("DEFERRED", "spam", False)

    rules.write_text("Odd,slowdown,rate,Passing\n")
    old_sender = relay.child("sender/default")
    relay.reload()
    relay.wait_for(lambda: old_sender not in relay.children(), "the old sender to leave")
    rules.unlink()
    relay.expect_error("^reload")
    relay.signal(signal.SIGHUP)
    relay.wait_for_line("^reload refused")
    assert outcome_of(relay, sink, "RCPT", "550 Odd") == ("DEFERRED", "rate", True)
