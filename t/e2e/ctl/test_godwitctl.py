"""godwitctl against a running relay."""

import os
import re
import signal
import subprocess
import unicodedata
from pathlib import Path

import pytest

from harness import foreign, make_message, wait_for
from harness.ctl import Ctl, Terminal, cells
from harness.ports import free_port
from lua_support import install

SOURCE = Path(__file__).parents[3]
LATER = {"queue": {"deferTimes": ["1h", "1h"]}}
FULL, READ = "full-0123456789abcdef", "read-0123456789abcdef"
GIVEN_BACK = "\x1b[?7h\x1b[?25h\x1b[?1049l"


@pytest.fixture
def ctl(relay):
    return Ctl(relay.config_path)


def names(ctl, *options):
    return "".join(row["recipient"].partition("@")[0] for row in ctl.json("list", *options))


def wait_until_deferred(relay, count):
    relay.wait_for(
        lambda: len(relay.api.get("/queue/messages?state=deferred").ok()["rows"]) == count,
        f"{count} deferred rows")


def test_help_is_a_command_too(relay, ctl):
    assert ctl("help") == ctl("-h") == ctl("--help")
    for command in ["list"], ["suppress", "add"], ["sendmail"]:
        assert ctl("help", *command) == ctl(*command, "--help")
    assert "suppress add" in ctl("help", "suppress") and "fsck" not in ctl("help", "suppress")


def test_searching_and_steering(relay, sink, store, ctl):
    sink.on("RCPT", "451 4.3.0 Later")
    sink.on("RCPT", "452 4.2.2 Mailbox full", match="<b")
    relay.start(LATER)
    first = relay.send(make_message(subject="Fish & chips"), sender="ann+x@one.test",
                       to=["a@example.test", "b@other.test"])
    second = relay.send(sender="", to="c@example.test")
    wait_until_deferred(relay, 3)

    for options, expected in [
            ([], "abc"), (["--newest", "--limit=2"], "cb"), (["--sender", "ann+x@*"], "ab"),
            (["--sender=<>"], "c"), (["--user=*"], ""), (["--recipient=b@*"], "b"),
            (["--domain=example.test"], "ac"), (["--zone=bounces"], ""), (["--reply=x full"], "b"),
            (["--subject=h & c"], "ab"), (["--older-than=1h"], ""), (["--newer-than=1h"], "abc"),
            ([first, "--seq=002"], "b"), (["--state=held"], "")]:
        assert names(ctl, *options) == expected, options
    assert re.search(rf"^{second} +001 +deferred +\d+s +1 +default +<> +c@example.test +Test +451",
                     ctl("list"), re.M)
    assert re.search(r"b@other.test +deferred.*\n.*452 4.2.2 Mailbox full\n +Until .*, in \d+[hm]",
                     ctl("why", first))

    for slip in [[], ["--sender="], ["--sender", ""], ["--sender", "--dry-run"], ["--sender=*"],
                 ["--recipient=*@*"], ["--sendr=a"], ["--send=a"], [""], ["--all", "--zone=x"],
                 ["--all=no"], ["--zone=x", "--zone=default"], ["--older-than=soon"], ["--al"]]:
        assert ctl.refused("delete", *slip, expect=2), slip
    assert "not a zone" in ctl.refused("reroute", first, "--to-zone=nowhere", expect=2)
    assert ctl("delete", "--all", "--dry-run") == "3 matched: 3 would be deleted.\n"
    assert names(ctl, "--state=deferred") == "abc"

    assert ctl("hold", "--sender=*@one.test", "--reason=Complaints") == "2 matched: 2 held.\n"
    relay.wait_for_events("HELD", 2, id=first, reason="Complaints")
    assert "An operator holds it" in ctl("why", first)
    out, err = ctl.run("hold", first, "missing", second, expect=5)
    assert out == "3 matched: 1 held, 2 left as before.\n" and "missing" in err
    assert ctl("release", second) == "1 matched: 1 released.\n"
    assert ctl("reroute", second, "--to-zone=bounces") == "1 matched: 1 rerouted.\n"
    sink.behave()
    sending = sink.hold("DATA", times=1)
    assert ctl("retry", "--zone=bounces") == "1 matched: 1 made due.\n"
    sending.wait_until_reached()
    assert ctl.json("delete", second, expect=6)[0].items() >= {"changed": 0, "busy": 1}.items()
    sending.release()
    relay.wait_for_event("ACCEPTED", id=second, zone="bounces")
    assert ctl("bounce", "--domain=other.test", "--reason=Closed") == "1 matched: 1 bounced.\n"
    assert b"Closed" in sink.wait_for_message("ann+x@one.test").data
    assert ctl("delete", "--state=held") == "1 matched: 1 deleted.\n"
    assert ctl("why", first).splitlines() == [
        "It is not in the queue.", "001  a@example.test  deleted", "002  b@other.test  rejected"]
    assert [event["event"] for event in ctl.json("history", "--recipient=c@*")] == [
        "ACCEPTED", "RETRIED", "REROUTED", "UNHELD", "HELD", "DEFERRED", "QUEUED"]
    assert re.fullmatch(rf"TIME.*\n\S+Z +REJECTED +{first} +002 .* b@other.test .*Closed\n",
                        ctl("history", "--event=rejected"))
    for command in "why", "show", "cat":
        assert ctl.refused(command, "../status?", expect=5)


def test_show_tells_each_attempt(relay, make_sink, store, ctl, ca):
    sink = make_sink(certificate=ca.issue("mx.test"))
    sink.on("RCPT", "451 4.3.0 Mailbox busy")
    relay.start({**LATER, "zones": {"default": {"port": sink.port}}})
    body = "".join(f"line {n} {'x' * 80}\r\n" for n in range(8000))
    queue_id = relay.send(make_message(body, subject="Invoice"),
                          to=["recipient@example.test", "twin@example.test"])
    wait_until_deferred(relay, 2)
    shown = ctl("show", queue_id)
    assert shown.count("> MAIL FROM") == shown.count("conversation is the one above") == 1
    ctl("delete", queue_id, "--recipient=twin@*")
    assert ctl("cat", queue_id, "--body") == body
    assert ctl("cat", queue_id).endswith("Subject: Invoice\r\n\r\n" + body)

    relay.restart({"history": {"enabled": False}})
    ctl("retry", queue_id)
    relay.wait_for(lambda: ctl.json("list")[0]["attempts"] == 2, "the second attempt")
    assert ctl("show", queue_id, "--seq=001").count("> MAIL FROM") == 2

    sink.behave()
    relay.restart({"history": {"enabled": True}})
    ctl("retry", queue_id)
    store.wait_until_empty()
    shown = ctl("show", queue_id)
    assert re.search(r"""(?sx)Subject\ +Invoice.*Client\ +127.0.0.1.*example.test\ +delivered\n
        .*DEFERRED\ +attempt\ 1.*MX\ +127.0.0.1.*Source\ +127.0.0.1\n\ +TLS\ +TLSv1.3\ TLS_
        .*>\ RCPT\ TO:<recipient@example.test>.*<\ 451.*ACCEPTED\ +attempt\ 3""", shown), shown
    story, = ctl.json("show", queue_id)
    assert (story["subject"], story["recipients"][0]["fate"]) == ("Invoice", "delivered")


def test_a_long_queue_is_walked_in_pages(relay, store, ctl):
    relay.start({"smtpInterfaces": {"feeder": {"maxRecipients": 1200}}})
    ctl("pause", "zone", "default")
    queue_id = relay.send(to=[f"r{n}@example.test" for n in range(1100)])
    lines = ctl("list").splitlines()
    assert len(lines) == len(set(lines)) == 1101
    assert ctl("why", queue_id).count("The zone default is paused") == 1100
    with Terminal(ctl, "list") as terminal:
        assert len(terminal.finish().splitlines()) == 102 and "--limit=0" in terminal.output()
    relay.wait_for(lambda: not any(row.locked for row in store.deliveries()), "the claims to end")
    out, err = ctl.run("hold", "--all", "--progress")
    assert out == "1100 matched: 1100 held.\n"
    assert err.splitlines()[-1] == "Rows examined: 1100 of 1100; 1100 matched"
    assert ctl("show", queue_id).count("HELD") == 1100


def test_text_stays_text_and_columns_line_up(relay, sink, ctl, store):
    sink.on("RCPT", "451 4.3.0 \x1b]0;title\x07\x1b[2J later")
    relay.start(LATER)
    hostile = relay.send(make_message("\x1b[2J\u009b\r\n",
                                      "=?utf-8?q?a=1B[31m=C2=9Bb=E2=80=AEc=E2=81=A6?="),
                         to="\u202ebob@example.test")
    relay.send(make_message(subject="日本語の件名 e\u0301" * 3), to="用户@example.test")
    wait_until_deferred(relay, 2)
    ctl("pause", "domain", "other.test", "--reason=\x1b[5m\x9b")

    for command in [["list"], ["history"], ["status"], ["show", hostile], ["why", hostile],
                    ["cat", hostile], ["list", "--json"], ["top", "--count=1"]]:
        with Terminal(ctl, *command, width=250) as terminal:
            shown = terminal.finish()
        assert "\\x" in shown or "\\u" in shown, command
        assert not [each for each in shown
                    if unicodedata.category(each) in ("Cc", "Cf") and each not in "\n\t"], command
    assert "\\x1b" in ctl.refused("show", "\x1b[2J", expect=5)
    assert "\u202e" in ctl.json("list")[0]["recipient"]

    for width in 250, 150, 110:
        with Terminal(ctl, "list", width=width) as terminal:
            lines = terminal.finish().splitlines()
        assert len({cells(re.split("LAST REPLY|451 ", line)[0]) for line in lines}) == 1, lines
        assert max(map(cells, lines)) <= width and "用户" in lines[2]
    ctl.env["LC_ALL"] = "C"
    assert "\\u7528\\u6237@example.test" in ctl("list")


def test_history_knows_the_events_of_godwit_and_of_scripts(relay, ctl, store):
    install(relay, 'app.addHook("queue:release", function() app.remotelog("a", false, "Paid") end)')
    relay.start().send()
    relay.wait_for(lambda: relay.api.get("/history?event=Paid").ok()["events"], "the event")
    assert [event["id"] for event in ctl.json("history", "--event=paid")] == ["a"]
    assert ctl.json("history", "--event=rejected") == []
    error = ctl.refused("history", "--event", "delivered", expect=2)
    assert '"delivered"' in error
    table = (SOURCE / "docs/reference/events.md").read_text().split("\n\n")[2]
    described = re.findall(r"`([A-Z_]+)`", "".join(re.findall(r"^\|[^|]*", table, re.M)))
    assert set(re.findall(r"\b[A-Z_]{2,}\b", error)) == set(described)


def test_history_says_what_was_paused(relay, ctl, store):
    relay.start()
    ctl("pause", "user", "shop", "--reason=Complaints")
    ctl("resume", "user", "shop")
    assert re.search(r"RESUMED .* user shop\n.* PAUSED .* user shop: Complaints\n", ctl("history"))


def test_pauses_suppression_and_status(relay, sink, ctl, store):
    relay.start({"domainConfig": {"example.test": {"messageRate": "1/hour"}}})
    assert ctl("pause", "zone", "default", "--reason=Repairs") == "The zone default is paused.\n"
    waiting = relay.send()
    assert "The zone default is paused: Repairs" in ctl("why", waiting)
    status = ctl("status")
    assert re.search(r"^\[paused\] default +1 +0 +0 +0 +1 +0 +0 +\d+s", status, re.M), status
    assert re.search(r"zone default +\d+s +Repairs", status) and f"message is {waiting}" in status
    assert "not a zone" in ctl.refused("pause", "zone", "defualt", expect=2)
    assert "so far" in ctl.run("pause", "provider", "mx.a.test mx/b")[1]
    assert ctl("resume", "provider", "mx.a.test mx/b").endswith("is resumed.\n")
    assert ctl("pause", "sender", "@shop.test") == "The sender @shop.test is paused.\n"
    assert "@domain" in ctl.refused("pause", "sender", "shop.test", expect=2)
    assert ctl("resume", "sender", "@shop.test").endswith("is resumed.\n")
    assert ctl("resume", "user", "shop").endswith("was not paused.\n")
    assert ctl.json("resume", "zone", "default") == [{"changed": True, "pauses": []}]
    sink.wait_for_message()
    relay.send()
    relay.wait_for(lambda: re.search(r"AT A LIMIT.*\ndomain example.*1 msg/h", ctl("status")),
                   "the limit to show")

    assert ctl("suppress", "add", "Bob@One.test", "@two.test", "bob@one.test").splitlines() == [
        "Added: bob@one.test", "Added: two.test", "Listed already: bob@one.test"]
    relay.wait_for_event("DROP", id=relay.send(to="ann@two.test"))
    assert [entry["domain"] for entry in ctl.json("suppress", "list", "x@two.test")] == ["two.test"]
    for name, status in ("*", 2), ("@", 2), (" ", 2), ("\u00ad", 5), ("ann@two.test", 5):
        assert ctl.refused("suppress", "remove", name, expect=status)
    assert relay.api.get("/suppressionlist?domain=%20").ok()["suppressed"] == []
    assert ctl("suppress", "remove", "two.test") == "Removed: two.test\n"
    assert re.fullmatch(r"ADDED.*\n\S+ +bob@one.test +-\n", ctl("suppress", "list"))
    if store.name == "embedded":
        assert "embedded store has no nodes" in ctl.refused("nodes", expect=1)
    else:
        assert "live (this one)" in ctl("nodes")


@pytest.mark.store("mongodb")
def test_nodes_and_adopt(relay, sink, store, ctl):
    foreign.insert_message(store.db, "f1", b"x\r\n")
    foreign.insert_row(store.db, "f1", assigned="old")
    relay.start()
    assert re.search(r"default +live \(this one\).*\nold +foreign +- +- +1 +0", ctl("nodes"))
    assert "The node old is to send it" in ctl("show", "f1")
    assert "holds a lease" in ctl.refused("adopt", "default", expect=1)
    assert ctl("adopt", "old") == "Adopted from old: 1\n"
    sink.wait_for_message()


def test_finding_the_relay_and_being_let_in(relay, ctl, ca, folder):
    assert "is godwit running?" in ctl.refused("top", expect=3)
    identity = ca.issue("localhost")
    (folder / "tokens").write_text(f"# Ours\n{READ} read\n{FULL}\n")
    (folder / "reader").write_text(READ + "\n")
    relay.start({"api": {"tokenFile": folder / "tokens", "key": identity.key,
                         "cert": identity.cert}})
    ctl.env["all_proxy"] = ctl.env["https_proxy"] = f"http://127.0.0.1:{free_port()}"
    assert ctl("hold", "--all") == "0 matched: 0 held.\n"
    assert "refuses" in ctl.refused("hold", "--all", "--token-file", folder / "reader", expect=4)
    (folder / "faulty").write_text(f"{READ} read\n{FULL} al\n")
    assert "faulty:2: expected a token" in ctl.refused("status", "--token-file", folder / "faulty",
                                                       expect=1)
    (folder / "sender").write_text(f"{FULL} send\n")
    assert "no token that may read" in ctl.refused("status", "--token-file", folder / "sender",
                                                   expect=1)

    url = f"--url=https://localhost:{relay.api_port}/"
    assert "cannot trust" in ctl.refused("status", url, expect=3)
    assert "GODWIT_TOKEN" in ctl.refused("status", url, "--ca", ca.cert, expect=4)
    ctl.env["GODWIT_TOKEN"] = READ
    assert ctl.json("status", url, "--ca", ca.cert)[0]["storeAvailable"]
    by_address = f"--url=https://127.0.0.1:{relay.api_port}"
    assert "cannot trust" in ctl.refused("status", by_address, "--ca", ca.cert, expect=3)
    assert "URL must be" in ctl.refused("status", f"--url=localhost:{relay.api_port}", expect=2)
    # No loopback address by its looks, though a connection would not leave this machine.
    assert "clear" in ctl.refused("status", f"--url=http://0.0.0.0:{relay.api_port}", expect=2)
    relay.configure({"api": {"cert": ca.issue("other.test").cert}})
    (folder / "other.toml").write_text(relay.config_path.read_text())  # No master runs on this.
    assert "key of api.cert" in ctl.refused("status", "--config", folder / "other.toml", expect=3)


def test_top_on_a_terminal(relay, sink, ctl):
    sink.on("RCPT", "451 4.3.0 Later", match="slow")
    relay.start(LATER)
    with Terminal(ctl, "top", "--interval=0.3", width=120) as top:
        top.wait_for_frame(r"ZONE +IN/s.*\n(.*\n)*default +0 ")
        assert top.modes() != top.first_modes
        relay.send(to=["slow@example.test", "quick@example.test"])
        top.wait_for_frame(r"LAST FAILURE.*\n.*example.test +451 4.3.0 Later")
        wait_for(lambda: re.search(r"Kdefault +\d\.\d ", top.output()), "a rate")
        top.resize(44, 6)
        lines = top.wait_for_frame(r"ZONE \(\+1\) +SENT/s")
        assert len(lines) <= 6 and max(map(cells, lines)) <= 44
        top.resize(1, 1)
        top.wait_for_frame(r"\A\.\Z")
        top.resize(120, 24)

        relay.stop()
        top.wait_for_frame(r"STALE: cannot connect")
        relay.start()
        top.wait_for_frame(r"\ANode default(.*\n)*default +0 +0 +0 +0 +0 +1 ")

        top.press("\x1a")
        assert os.WIFSTOPPED(os.waitpid(top.process.pid, os.WUNTRACED)[1])
        assert top.modes() == top.first_modes
        top.process.send_signal(signal.SIGCONT)
        wait_for(lambda: top.modes() != top.first_modes, "top to go on")
        top.press("q")
        assert top.finish().endswith(GIVEN_BACK) and top.modes() == top.first_modes

    with Terminal(ctl, "top", "--interval=0.1", "--timeout=3600") as top:
        top.wait_for_frame("ZONE")
        api = relay.child("api")
        os.kill(api, signal.SIGSTOP)
        try:
            assert "no whole answer" in ctl.refused("status", "--timeout=1", expect=3)
            top.press("\x03")
            assert top.finish(-signal.SIGINT).endswith(GIVEN_BACK)
        finally:
            os.kill(api, signal.SIGCONT)
        assert top.modes() == top.first_modes


def test_top_in_a_pipe(relay, ctl):
    relay.start()
    first, second = ctl.json("top", "--count=2", "--interval=0.1")
    assert first["zones"][0]["rates"] is None and second["zones"][0]["rates"]["delivered"] == 0
    with ctl.start("top", "--interval=0.1") as top:
        assert top.stdout.readline().startswith(b"Node default")
        top.stdout.close()
        assert top.wait() == -signal.SIGPIPE
    assert not os.path.exists(f"/dev/shm/mongoc-{top.pid}")


def test_completion_and_the_manual_cover_every_command():
    ctl = Ctl()

    def offered(*words):
        script = ('. "$0"; compopt() { echo "$2"; }; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
                  '_godwitctl "$1"; echo "${COMPREPLY[@]}"')
        return set(subprocess.check_output(
            ["bash", "-c", script, SOURCE / "packaging/completion/godwitctl", ctl.binary, *words],
            text=True).split())

    assert offered("ho") == {"hold"}
    assert offered("suppress", "") == {"list", "add", "remove", "import", "export"}
    assert offered("hold", "--dr") == {"--dry-run"}
    assert offered("pause", "p") == {"provider"}
    assert offered("resume", "s") | offered("pause", "u") == {"sender", "user"}
    assert offered("list", "--state", "=", "h") == {"held"}
    assert offered("list", "--state", "=") == {"queued", "deferred", "held"}
    assert offered("list", "--config", "") == {"default"}
    assert offered("list", "--sender", "") == set()

    manual = (SOURCE / "docs/godwitctl.1.in").read_text()
    commands = re.findall(r"^  (\S+(?: \S+)?)  ", ctl("--help"), re.M)
    assert {"status", "suppress remove", "check-bounce"} <= set(commands)
    for command in commands:
        assert re.search(rf"^\.(Ss|It Cm) .*\b{command}\b", manual, re.M), command
        for option in ctl("--complete", *command.split()).split():
            assert not option.startswith("--") or f"Fl {option[1:]}" in manual, (command, option)
