"""MongoDB as it is deployed: with passwords, TLS and SRV, sharded, and with two primaries."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pymongo
import pytest

from harness import (DnsServer, Mongod, MongoStore, Relay, Sink, find_mongod, free_port,
                     make_message, wait_for)
from harness.faults import Faults
from harness.foreign import insert_message, insert_row
from harness.replica_set import HASTY, ReplicaSet, private_network
from harness.support import listening

pytestmark = pytest.mark.usefixtures("shared_mongod")  # Skips where there is no mongod.

HOST = "one.db.cluster.test"
LINES = (b"x" * 98 + b"\r\n") * 6000


@pytest.fixture
def stack():
    """All that it holds is in a network of its own."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(private_network())
        stack.keep = lambda thing: stack.enter_context(contextlib.closing(thing))
        yield stack


@pytest.mark.root
@pytest.mark.needs("ip", "unshare")
def test_a_uri_with_srv_tls_and_a_password(stack, ca, folder, monkeypatch):
    monkeypatch.setattr("harness.dns.free_port", lambda: 53)  # The driver asks the system's.
    dns, sink = stack.keep(DnsServer()), stack.keep(Sink())
    certificate = ca.issue(HOST, "127.0.0.1")
    (folder / "server.pem").write_text(certificate.cert.read_text() + certificate.key.read_text())
    mongod = stack.keep(Mongod(
        ["--auth", "--tlsMode=requireTLS", f"--tlsCertificateKeyFile={folder}/server.pem",
         f"--tlsCAFile={ca.cert}", "--tlsAllowConnectionsWithoutCertificates"],
        tlsCAFile=str(ca.cert)))
    store = MongoStore(mongod)
    mongod.client.admin.command("createUser", "root", pwd="root", roles=["root"])
    with pymongo.MongoClient(mongod.uri(), username="root", password="root",
                             tlsCAFile=str(ca.cert)) as root:
        root.admin.command("createUser", "godwit", pwd="p@ss word",
                           roles=[{"role": "readWrite", "db": store.db.name}])
    dns.add("_mongodb._tcp.db.cluster.test", "SRV", f"0 0 {mongod.port} {HOST}.")
    dns.add("db.cluster.test", "TXT", "authSource=admin")
    dns.add(HOST, "A", "127.0.0.1")
    (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    relay = stack.keep(Relay({"user": "nobody"}, sink=sink, dns=dns, store=store, prefix=[
        "unshare", "--mount", "sh", "-c",
        f'mount --bind {folder}/resolv.conf /etc/resolv.conf && exec "$@"', "sh"]))
    relay.expect_error("QUEUE_STORE_FAILED")

    def start(password="p%40ss%20word", host="db.cluster.test", trust=f"?tlsCAFile={ca.cert}"):
        return relay.start({"dbs": {
            "mongo": f"mongodb+srv://godwit:{password}@{host}/{store.db.name}{trust}"}})

    for mistake, cause in [({"password": "mistyped"}, "Authentication failed"),
                           ({"trust": ""}, "certificate verify failed"),
                           ({"host": "other.cluster.test"}, "Failed to look up SRV record")]:
        start(**mistake).wait_for_line(f"QUEUE_STORE_FAILED .*{cause}")
        relay.stop()
    start().send(make_message(LINES))
    assert sink.wait_for_message().body == LINES
    assert relay.api.get("/nodes").ok()["nodes"][0]["state"] == "live"
    assert not relay.lines("p%40ss|p@ss|mistyped")


def follows(member, source):
    if member.client.admin.command("replSetGetStatus")["syncSourceHost"] == source.address:
        return True
    member.client.admin.command("replSetSyncFrom", source.address)
    return False


@pytest.mark.root
@pytest.mark.needs("ip", "unshare", "nsenter")
def test_what_a_deposed_primary_lacks_is_not_taken_for_missing(stack):
    mongo = ReplicaSet(stack, **HASTY, electionTimeoutMillis=120000)  # It is slow to notice.
    store, sink = mongo.store(), stack.keep(Sink())
    relay = stack.keep(Relay(sink=sink, dns=stack.keep(DnsServer()), store=store))
    relay.expect_error("QUEUE_STORE_FAILED", "died store/writer")
    relay.start().send(make_message(LINES))
    store.wait_until_empty()  # Both workers are connected by now.
    old, new, third = mongo.members
    wait_for(lambda: follows(third, new), "the third member to do without the old primary")
    with mongo.cut_off(old):
        mongo.elect(new)
        insert_message(new.client[store.db.name], "f1", b"Kept.\r\n")
        insert_row(new.client[store.db.name], "f1", _deferred={"count": 1})
        os.kill(relay.child("store/writer"), signal.SIGKILL)  # The next finds the new primary.
        # The reader finds this one, and so has the writer claim the other.
        insert_row(old.client.get_database(store.db.name, write_concern=pymongo.WriteConcern(1)),
                   "decoy")
        relay.wait_for_event("ACCEPTED", id="f1", attempt=2)
        assert relay.events("QUEUE_STORE_FAILED", worker="reader")
        relay.stop()


def start_sharded_cluster(stack, make_mongod, folder):
    def one_member_set(name, role):
        member = make_mongod([role, f"--replSet={name}", "--oplogSize=64"])
        member.client.admin.command("replSetInitiate", {
            "_id": name, "members": [{"_id": 0, "host": member.address}]})
        return f"{name}/{member.address}"

    catalogue = one_member_set("catalogue", "--configsvr")
    shards = [one_member_set(name, "--shardsvr") for name in ("left", "right")]
    port = free_port()
    router = stack.enter_context(subprocess.Popen(
        [Path(find_mongod()).with_name("mongos"), f"--configdb={catalogue}", f"--port={port}",
         "--bind_ip=127.0.0.1", "--nounixsocket", f"--logpath={folder}/mongos.log"],
        start_new_session=True))  # See Mongod.
    stack.callback(router.kill)
    wait_for(lambda: listening(port), "mongos to listen")
    client = stack.enter_context(pymongo.MongoClient("127.0.0.1", port))
    for shard in shards:
        client.admin.command("addShard", shard)
    return client, f"mongodb://127.0.0.1:{port}"


@pytest.mark.faults
def test_a_sharded_cluster(make_mongod, shared_mongod, make_relay, make_sink, folder):
    with contextlib.ExitStack() as stack:
        client, uri = start_sharded_cluster(stack, make_mongod, folder)
        store = MongoStore(shared_mongod)
        store.db, store.settings["dbs"]["mongo"] = client[store.db.name], uri
        for name, key in [("zone-queue", "_id"), ("mail.files", "_id"), ("mail.pending", "_id"),
                          ("mail.chunks", "files_id")]:
            client.admin.command("shardCollection", store.db[name].full_name, key={key: "hashed"})
        sinks = [make_sink(), make_sink()]
        one, two = (make_relay({"queue": {"instanceId": name, "deferTimes": [100] * 500}},
                               store=store, sink=sink) for name, sink in zip(["one", "two"], sinks))
        Faults(one, speed=30)
        Faults(two, speed=30)
        sinks[0].on("RCPT", "451 4.3.0 Later")
        one.start()
        for n in range(16):
            one.send(make_message(LINES if n % 4 == 0 else b"x\r\n"),
                     to=[f"{n}a@{n % 3}.test", f"{n}b@other.test"])
        for name in ("zone-queue", "mail.chunks"):
            shards = store.db.command("collStats", name)["shards"].values()
            assert [shard["count"] > 0 for shard in shards] == [True, True]
        assert sum(one.api.get("/nodes").ok()["nodes"][0][key] for key in ("waiting", "claimed"))
        one.kill()
        insert_row(store.db, "ghost")
        two.expect_error("DELETED")
        two.start().wait_for_event("ADOPTED", node="one")
        store.wait_until_empty()
        two.stop()
    assert sorted((to, len(mail.body)) for mail in sinks[1].accepted for to in mail.recipients) == (
        sorted((to, len(LINES) if n % 4 == 0 else 3) for n in range(16)
               for to in (f"{n}a@{n % 3}.test", f"{n}b@other.test")))
