"""With no tokens, the kernel's word on the client's account decides who reads and steers."""

import contextlib
import socket

import pytest

from harness import make_message
from harness.procfs import frozen
from access_support import Account, connect_as

pytestmark = [pytest.mark.root, pytest.mark.needs("unshare")]

RELAY, LISTED, PRIMARY, STRANGER = 40001, 40002, 40003, 40004
PASSWD = f"""root:x:0:0::/:/bin/sh
relay:x:{RELAY}:{RELAY}::/:/bin/sh
listed:x:{LISTED}:100::/:/bin/sh
primary:x:{PRIMARY}:{RELAY}::/:/bin/sh
stranger:x:{STRANGER}:100::/:/bin/sh
"""


@pytest.fixture
def group_file(relay, folder):
    """Gives the relay accounts of its own."""
    (folder / "passwd").write_text(PASSWD)
    (folder / "group").write_text(f"root:x:0:\nusers:x:100:\nmailers:x:{RELAY}:listed\n")
    relay.prefix = ["unshare", "--mount", "sh", "-c",
                    f"mount --bind {folder}/passwd /etc/passwd && "
                    f'mount --bind {folder}/group /etc/group && exec "$@"', "sh"]
    relay.configure({"user": "relay"})
    return folder / "group"


@pytest.mark.parametrize("listening, host", [
    ("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", "::ffff:127.0.0.1")])
def test_only_operators_read_and_steer(relay, sink, group_file, listening, host):
    sink.on("RCPT", "451 4.3.0 Later")
    relay.start({"api": {"host": listening}})
    stranger = Account(relay.api_port, uid=STRANGER, host=host)
    queue_id = stranger.post("/send-raw", body=make_message("A password reset.\r\n")).ok()["id"]
    relay.wait_for_event("DEFERRED", id=queue_id)
    for path in "/health", "/ready", "/metrics", "/console/":
        assert stranger.get(path).status == 200, path
    for verb, path in [("GET", f"/fetch/{queue_id}"), ("GET", "/queue/messages"),
                       ("GET", "/history"), ("DELETE", f"/message/{queue_id}/001"),
                       ("PUT", "/pauses/zone/default"), ("PUT", f"/store/{queue_id}")]:
        reply = stranger.request(verb, path)
        assert reply.status == 403, path
        assert reply.json["message"].startswith(f"Uid {STRANGER} may not")
        assert "add the account to the group mailers" in reply.json["message"]
    # A flaw in a receiver would act as the relay's own account.
    assert Account(relay.api_port, uid=RELAY, host=host).get("/status").status == 403
    for uid in 0, LISTED, PRIMARY:
        operator = Account(relay.api_port, uid=uid, host=host)
        assert "A password reset." in operator.get(f"/fetch/{queue_id}").text
        assert operator.get("/access").ok() == {"scope": "all"}


def test_a_reload_admits_a_new_member_and_tokens_replace_accounts(relay, group_file):
    relay.start()
    stranger = Account(relay.api_port, uid=STRANGER)
    assert stranger.get("/status").status == 403
    group_file.write_text(f"mailers:x:{RELAY}:stranger\n")
    relay.reload()
    assert stranger.get("/status").status == 200
    assert Account(relay.api_port, uid=LISTED).get("/status").status == 403
    relay.reload({"api": {"tokens": [token := "a-token-0123456789"]}})
    assert relay.api.get("/status").status == relay.api.get("/metrics").status == 401
    assert Account(relay.api_port, token, uid=LISTED).get("/status").status == 200


def test_a_client_that_has_hung_up_does_not_pass_for_root(relay, group_file):
    """The kernel reports uid 0 for a socket that no process holds."""
    request = b"PUT /pauses/zone/default HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with frozen(relay.start().child("api")):
        with contextlib.closing(connect_as(STRANGER, "127.0.0.1", relay.api_port)) as client:
            client.sendall(request)
    assert "no such connection" in relay.wait_for_event("HTTP_DENIED", status=403)["cause"]
    with connect_as(LISTED, "127.0.0.1", relay.api_port) as client:
        client.sendall(b"GET /zones HTTP/1.1\r\nHost: localhost\r\n\r\n")
        client.shutdown(socket.SHUT_WR)  # As nc does. It still holds the socket.
        assert client.recv(100).startswith(b"HTTP/1.1 200 ")
