"""Each child is executed afresh: from which binary, with what, and as whom."""

import os
import pwd
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness.procfs import status
from harness.support import DEADLINE
from lua_support import install

CAP_DAC_OVERRIDE = 1 << 1


def libraries(pid):
    maps = Path(f"/proc/{pid}/maps").read_text()
    return {name for name in ("mongoc", "curl", "microhttpd") if f"/lib{name}" in maps}


def test_a_child_matches_its_master_after_the_binary_is_replaced(relay, sink, folder):
    relay.expect_error("^died ", "^QUEUE_CONNECTION_CLOSED")
    relay.binary = Path(shutil.copy(relay.binary, folder))
    relay.start()
    relay.binary.unlink()
    relay.reload()
    relay.binary.write_text("#!/bin/sh\nexit 1\n")
    relay.binary.chmod(0o755)
    old = relay.child("queue")
    os.kill(old, signal.SIGKILL)
    relay.wait_for(lambda: set(relay.children("queue")) - {old}, "a new queue process")
    relay.send()
    sink.wait_for_message()
    assert [line.text.split()[1] for line in relay.lines("^died ")] == ["queue"]


@pytest.mark.root
def test_a_child_has_only_the_libraries_variables_and_input_of_its_role(relay):
    relay.env |= {"TZ": "UTC", "AWS_SECRET_ACCESS_KEY": "for MongoDB", "HOME": "/root"}
    relay.prefix = ["sh", "-c", f'exec "$@" <{relay.config_path}', "sh"]
    relay.start()
    assert libraries(relay.pid) == set()
    for name, expected in {"queue": {"curl"}, "store/writer": set(), "receiver": set(),
                           "api": {"microhttpd"}, "sender": {"curl"}}.items():
        pid = relay.child(name)
        assert libraries(pid) == expected, name
        variables = Path(f"/proc/{pid}/environ").read_text()
        assert "TZ=UTC" in variables and "HOME=" not in variables
        assert ("AWS_" in variables) == (name == "store/writer")
        assert os.readlink(f"/proc/{pid}/fd/0") == os.devnull
        fence = [line.split()[1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
                 if "memfd:fence" in line]
        assert fence == {"queue": ["rw-s"], "receiver": [], "api": []}.get(name, ["r--s"])


@pytest.mark.root
def test_with_no_user_only_the_store_workers_stay_root(relay, sink):
    """The queue's files stay root's, as they were in 0.1.0."""
    relay.start().send()
    sink.wait_for_message()
    nobody = pwd.getpwnam("nobody")
    stores = relay.children("store")
    for pid in relay.children():
        child = status(pid)
        ids = (0, 0) if pid in stores else (nobody.pw_uid, nobody.pw_gid)
        assert (child["Uid"], child["Gid"]) == ([str(ids[0])] * 4, [str(ids[1])] * 4)
        assert int(child["CapPrm"][0], 16) == (CAP_DAC_OVERRIDE if pid in stores else 0)
        assert pid in stores or "0" not in child["Groups"]
    assert relay.store.file.stat().st_uid == 0
    assert relay.lines("run as root.*set user", level="warn")


def test_old_receivers_serve_until_the_new_are_ready(relay):
    relay.start({"smtpInterfaces": {"feeder": {"banner": "old"}}})
    with socket.create_server(("127.0.0.1", 0)) as service:
        service.settimeout(DEADLINE)
        install(relay, f"""app.addHook("smtp:init", function()
            app.http {{ url = "http://127.0.0.1:{service.getsockname()[1]}/" }} end)""")
        relay.reload({"smtpInterfaces": {"feeder": {"banner": "new"}}}, until=None)
        with service.accept()[0] as request:
            with relay.connect() as client:
                assert "old" in client.greeting.text
            assert not relay.lines("^reloaded")
            request.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
            relay.wait_for_line("^reloaded")
    with relay.connect() as client:
        assert "new" in client.greeting.text


def test_two_children_cannot_make_the_same_queue_id(relay):
    """An id ends with 22 bits: the pid, mixed with a salt that must be the same for all."""
    salts = {(int(relay.start().send(), 16) ^ relay.child("receiver")) % 2**22}
    relay.reload()
    salts.add((int(relay.send(), 16) ^ relay.child("receiver")) % 2**22)
    assert len(salts) == 1
