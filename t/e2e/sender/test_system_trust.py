"""A confined child reads the system's authorities when it first needs them."""

import shutil
import socket
import ssl

import pytest

from harness import DEADLINE


@pytest.mark.parametrize("may_open_it", [False, True])
def test_ssl_cert_file_is_replaced_before_its_first_use(relay, ca, folder, may_open_it):
    """The new file counts if the child can open it, and else the one that it started with."""
    bundle, fresh = folder / "bundle.pem", folder / "fresh.pem"
    shutil.copyfile(ca.cert, bundle)
    successor = ca.issue("other.test", self_signed=True) if may_open_it else ca
    shutil.copyfile(successor.cert, fresh)
    fresh.chmod(0o644)
    relay.env["SSL_CERT_FILE"] = str(bundle)
    if may_open_it:
        relay.env["SSL_CERT_DIR"] = str(folder)
    tls = ca.issue("127.0.0.1").server_context()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(DEADLINE)
        relay.start({"webhooks": {"app": {"url": f"https://127.0.0.1:{server.getsockname()[1]}/",
                                          "secret": "s" * 32, "batchTime": 10}}})
        fresh.rename(bundle)
        relay.send()
        with server.accept()[0] as client:
            client.settimeout(DEADLINE)
            if may_open_it:
                with pytest.raises(ssl.SSLError, match="UNKNOWN_CA"):
                    tls.wrap_socket(client, server_side=True)
            else:
                with tls.wrap_socket(client, server_side=True) as secured:
                    assert secured.recv(5) == b"POST "
