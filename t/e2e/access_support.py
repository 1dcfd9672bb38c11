"""Clients that are local accounts or tenants."""

import ctypes
import http.client
import socket
from dataclasses import dataclass

from harness.api import Api
from intake_support import greeted, plain

# Of the password "secret". It is quicker to check than one that the relay would make.
HASH = ("$6$saltsalt$TVLlQcbpFVof5W3Yz4DTP6gRstiNuHwwTt6GLc"
        "1E5n0U0aDehy0S5knV8wiOQSpT0Y77vwPZN.Pq.H91p5hVO1")


def connect_as(uid, host, port):
    """A socket belongs to the file system uid of the thread that made it."""
    libc = ctypes.CDLL(None)
    libc.setfsuid(uid)
    try:
        client = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    finally:
        libc.setfsuid(0)
    client.settimeout(30)
    client.connect((host, port))
    return client


@dataclass
class Account(Api):
    uid: int = 0
    host: str = "127.0.0.1"

    def connect(self):
        connection = http.client.HTTPConnection("localhost", self.port)
        connection.sock = connect_as(self.uid, self.host, self.port)
        return connection


def add_tenant(relay, name, **settings):
    """With the domain NAME.test and the login NAME. Returns a client with its token."""
    relay.api.put(f"/tenants/{name}", settings).ok()
    relay.api.put(f"/tenants/{name}/logins/{name}", {"hash": HASH}).ok()
    relay.api.put(f"/tenants/{name}/domains/{name}.test",
                  {"verified": True, "type": "ed25519"}).ok()
    return Api(relay.api_port, relay.api.post(f"/tenants/{name}/tokens").ok()["token"])


def logged_in(relay, name, password="secret"):
    client = greeted(relay)
    client.command(plain(name, password), 235)
    return client


def send_as(api, name, **fields):
    """Through /send, from the tenant's own domain. Returns the queue id."""
    addresses = {"from": f"me@{name}.test", "to": "r@example.test"}
    return api.post("/send", addresses | fields).ok()["id"]
