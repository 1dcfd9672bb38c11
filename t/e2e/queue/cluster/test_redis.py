"""The Redis client, against real servers and sentinels."""

import pytest
from redis import ResponseError  # type: ignore[import]

from harness import free_port, wait_for

PROBE = "godwit:news:read"  # The queue writes it twice a second.
SECRET = "s3cr:t/word"


def wait_until_used(server):
    server.client.delete(PROBE)
    wait_for(lambda: server.client.exists(PROBE), "godwit to write to the server")


def dbs(**redis):
    return {"dbs": {"redis": redis}}


def tls_lines(certificate):
    return ["tls-port {port}", f"tls-cert-file {certificate.cert}",
            f"tls-key-file {certificate.key}", "tls-auth-clients no"]


def assert_refused(relay, cause):
    """It says why, keeps the password to itself, and goes on sending."""
    assert cause in relay.wait_for_event("REDIS_CONNECTION_ERROR")["cause"]
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.stop()
    assert not relay.lines("s3cr")


def test_a_uri_names_the_user_and_the_database(relay, make_redis):
    server = make_redis([f"user mta on >{SECRET} ~godwit:* +@all"], password="another")
    relay.start({"dbs": {"redis": f"redis://mta:s3cr%3At%2Fword@127.0.0.1:{server.port}/5"}})
    wait_for(lambda: "db5" in server.client.info("keyspace"), "a key in that database")
    assert "mta" in {client["user"] for client in server.client.client_list()}
    assert not relay.events("REDIS_CONNECTION_ERROR")


@pytest.mark.parametrize("lines, password, cause", [
    (["requirepass other"], SECRET, "WRONGPASS"),
    (["requirepass other"], None, "NOAUTH"),
    (['rename-command AUTH ""'], SECRET, "unknown command"),
])
def test_a_refused_login_is_explained(relay, make_redis, lines, password, cause):
    relay.configure(make_redis(lines).settings)
    assert_refused(relay.start(dbs(password=password)), cause)


def test_tls_by_name(relay, make_redis, ca, dns):
    server = make_redis(tls_lines(ca.issue("redis.test")), password=SECRET)
    dns.add("redis.test", "A", "127.0.0.2", "127.0.0.1")  # The first refuses.
    relay.configure(server.settings)
    (private := relay.folder / "ca.pem").write_bytes(ca.cert.read_bytes())
    private.chmod(0o600)  # If root starts the relay, the children's account cannot read it.
    relay.start(dbs(host="redis.test", port=server.tls_port, tls={"ca": str(private)}))
    wait_until_used(server)
    assert not relay.events("REDIS_CONNECTION_ERROR")


@pytest.mark.parametrize("name, flaw, cause", [("other.test", {}, "mismatch"),
                                               ("127.0.0.1", {"self_signed": True}, "self")])
def test_a_bad_certificate_is_refused_unless_allowed(relay, make_redis, ca, name, flaw, cause):
    server = make_redis(tls_lines(ca.issue(name, **flaw)))
    relay.configure(server.settings)
    assert_refused(relay.start(dbs(port=server.tls_port, tls={"ca": str(ca.cert)})), cause)
    assert not server.client.keys()
    relay.start(dbs(tls={"rejectUnauthorized": False}))
    wait_until_used(server)


def test_each_outage_is_told_once_and_ends_by_itself(relay, make_redis):
    server = make_redis(password=SECRET)
    relay.configure(server.settings)
    relay.start({"domainConfig": {"example.test": {"messageRate": "100/second"}}})
    outages = [(server.kill, server.start), (server.freeze, server.thaw)]
    for count, (begin, end) in enumerate(outages, 1):
        wait_until_used(server)
        begin()
        relay.wait_for_events("REDIS_CONNECTION_ERROR", count)
        relay.wait_for_event("ACCEPTED", id=relay.send())
        end()
        relay.wait_for(lambda: len(relay.lines("shared through Redis again")) == count, "recovery")
    wait_until_used(server)
    assert len(relay.events("REDIS_CONNECTION_ERROR")) == len(relay.events("REDIS_RECOVERED")) == 2


def make_sentinel(make_redis, port, *lines):
    return make_redis([f"sentinel monitor mail 127.0.0.1 {port} 1", *lines],
                      password=SECRET, sentinel=True)


def through(*ports, **more):
    return dbs(sentinels=[{"host": "127.0.0.1", "port": port} for port in ports], name="mail",
               db=0, sentinelPassword=SECRET, **more)


def fail_over(sentinel, replica):
    def began():
        try:
            return sentinel.client.execute_command("SENTINEL", "FAILOVER", "mail")
        except ResponseError as error:
            assert "NOGOODSLAVE" in str(error)
            return None

    def named_port():
        question = "SENTINEL", "GET-MASTER-ADDR-BY-NAME", "mail"
        return int(sentinel.client.execute_command(*question)[1])

    wait_for(began, "the sentinel to know the replica")
    wait_for(lambda: named_port() == replica.port, "the sentinel to name the replica")


@pytest.mark.parametrize("fate", ["killed", "frozen", "demoted"])
def test_a_failover_is_followed(relay, make_redis, fate):
    user = f"user mta on >{SECRET} ~* +@all" + (" -@dangerous" if fate == "demoted" else "")
    first = make_redis([user])
    second = make_redis([user, f"replicaof 127.0.0.1 {first.port}"])
    wait_for(lambda: second.client.info()["master_link_status"] == "up", "replication")
    sentinel = make_sentinel(make_redis, first.port)
    relay.start(through(free_port(), sentinel.port, username="mta", password=SECRET))
    wait_until_used(first)
    assert not relay.events("REDIS_CONNECTION_ERROR"), "one dead sentinel is no outage"

    fail_over(sentinel, second)
    {"killed": first.kill, "frozen": first.freeze,
     "demoted": lambda: first.client.replicaof("127.0.0.1", second.port)}[fate]()
    wait_until_used(second)


def test_a_frozen_sentinel_is_passed_over_and_all_use_tls(relay, make_redis, ca):
    lines = tls_lines(ca.issue("127.0.0.1"))
    server = make_redis(lines)
    frozen, sentinel = (make_sentinel(make_redis, server.tls_port, *lines) for _ in range(2))
    frozen.freeze()
    relay.start(through(frozen.tls_port, sentinel.tls_port, tls={"ca": str(ca.cert)},
                        enableTLSForSentinelMode=True))
    wait_until_used(server)


def test_a_sentinel_that_names_no_primary_is_explained(relay, make_redis):
    replica = make_redis([f"replicaof 127.0.0.1 {free_port()}"])
    sentinel = make_sentinel(make_redis, replica.port)
    assert_refused(relay.start(through(sentinel.port)), "is a replica")
    relay.start(dbs(name="other"))
    relay.wait_for_line("knows no server of that name")
