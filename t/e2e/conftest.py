"""Fixtures for the end-to-end tests. The classes behind them are in harness/.

    def test_relays(relay, sink, store):        # Naming `store` runs it on both stores.
        relay.start({"zones": {"default": {"connections": 1}}})
        queue_id = relay.send(to="a@example.test")
        assert sink.wait_for_message().recipients == ["a@example.test"]
        relay.wait_for_event("ACCEPTED", id=queue_id)
        store.wait_until_empty()

Marks: store("mongodb") takes just that store; root needs root; faults runs the build with fault
points; needs("swaks", ...) needs those programs. With CI=true, a skip is a failure.
"""

import contextlib
import os
import resource
import shutil
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Optional

import pytest

from harness import (Authority, DnsServer, EmbeddedStore, Mongod, MongoStore, RedisServer, Relay,
                     Settings, Sink, Store, find_mongod, make_folder, wait_for)
from harness.mongod import HOW_TO_GET
from harness.support import witnesses

BUILD = Path(__file__).resolve().parents[2] / "build"
os.environ.setdefault("GODWIT", str(BUILD / "godwit"))
os.environ.setdefault("GODWIT_FAULTS", str(Path(os.environ["GODWIT"]).parent / "t/godwit-faults"))
os.environ["PATH"] += ":/usr/sbin:/sbin"
os.umask(0o022)  # Unprivileged children read what the tests write.
os.nice(max(10 - os.nice(0), 0))  # Behind mongod: see Mongod.

# Parts of the names of tests that would hold up the end of a run if they started late.
LONGEST_FIRST = ("test_cluster_chaos.py", "the_real_beat", "test_chaos.py", "a_gigabyte",
                 "held_for_nine_seconds", "test_shared_limits.py", "thousands_of_stalled",
                 "test_mongo_deployments.py", "a_kill_at_any_step", "test_console.py",
                 "test_store_outage.py", "test_store_contract.py", "test_durability.py",
                 "never_quiet", "test_markers.py", "test_postfix.py", "test_crash.py",
                 "takes_ten_seconds")
SAMPLE_STEP = 10


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers() -> int:
    """Many tests only wait, so -n auto takes more workers than there are cores.

    Not many more: several tests with a cluster each would starve one another of their deadlines.
    """
    return min(3 * len(os.sched_getaffinity(0)) // 2, 12)


def _rank(item: pytest.Item) -> int:
    return next((rank for rank, part in enumerate(LONGEST_FIRST) if part in item.nodeid),
                len(LONGEST_FIRST))


@pytest.hookimpl(tryfirst=True)  # Ahead of -m, which reads the marks.
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """--dist loadgroup deals tests out one by one, so the longest start side by side."""
    items.sort(key=_rank)
    for item in [item for item in items if _rank(item) == len(LONGEST_FIRST)][::SAMPLE_STEP]:
        item.add_marker("sample")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    pairs = metafunc.definition.iter_markers("parametrize")
    if "store" in metafunc.fixturenames and not any(m.args[0].startswith("store,") for m in pairs):
        mark = metafunc.definition.get_closest_marker("store")
        metafunc.parametrize("store", mark.args if mark else ("embedded", "mongodb"), indirect=True)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("this test must run as root")
    for mark in item.iter_markers("needs"):
        for program in mark.args:
            if not shutil.which(program):
                pytest.skip(f"no {program}: ./bootstrap check installs it")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport() -> Any:
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure: {report.longrepr}"
    if report.failed and "--- the log of" not in report.longreprtext:
        report.sections += [("relay", witness()) for witness in witnesses]


@pytest.fixture
def folder() -> Iterator[Path]:
    """Like tmp_path, but children that run as nobody can enter it."""
    path = make_folder()
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(scope="session")
def ca() -> Iterator[Authority]:
    path = make_folder()
    yield Authority(path)
    shutil.rmtree(path)


@pytest.fixture
def dns() -> Iterator[DnsServer]:
    with contextlib.closing(DnsServer()) as server:
        yield server


@pytest.fixture
def make_sink() -> Iterator[Callable[..., Sink]]:
    """Takes Sink's arguments, as in make_sink("127.0.0.2", sink.port)."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            contextlib.closing(Sink(*args, **options)))


@pytest.fixture
def sink(make_sink: Callable[..., Sink]) -> Sink:
    return make_sink()


def _new_mongod(*args: Any, **options: Any) -> "contextlib.closing[Mongod]":
    if not find_mongod():
        pytest.skip(HOW_TO_GET)
    return contextlib.closing(Mongod(*args, **options))


@pytest.fixture(scope="session")
def shared_mongod() -> Iterator[Mongod]:
    with _new_mongod() as mongod:
        yield mongod


@pytest.fixture
def make_mongod() -> Iterator[Callable[..., Mongod]]:
    """A server to kill or freeze: make_relay(store=MongoStore(make_mongod(failpoints=True)))."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(_new_mongod(*args, **options))


@pytest.fixture
def make_redis() -> Iterator[Callable[..., RedisServer]]:
    if not shutil.which("redis-server"):
        pytest.skip("no redis-server: ./bootstrap check installs it")
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            contextlib.closing(RedisServer(*args, **options)))


@pytest.fixture
def redis(make_redis: Callable[..., RedisServer]) -> RedisServer:
    """relay.start(redis.settings) uses it, and redis.client shows what it holds."""
    return make_redis()


@pytest.fixture
def store(request: Any, folder: Path) -> Iterator[Store]:
    if request.param == "embedded":
        yield EmbeddedStore(folder / "queue")
    else:
        mongo = MongoStore(request.getfixturevalue("shared_mongod"))
        yield mongo
        mongo.drop()


@pytest.fixture
def make_relay(request: Any, folder: Path, sink: Sink, dns: DnsServer,
               make_mongod: object) -> Iterator[Callable[..., Relay]]:
    """Takes Relay's arguments and does not start it. It stops before any of its peers.

    The store is the `store` fixture if the test names that, and otherwise an embedded one.
    """
    defaults: dict[str, Any] = {"sink": sink, "dns": dns}
    if "make_redis" in request.fixturenames:
        request.getfixturevalue("make_redis")  # So that it outlives the relay.
    if "store" in request.fixturenames:
        defaults["store"] = request.getfixturevalue("store")
    if request.node.get_closest_marker("faults"):
        defaults["binary"] = os.environ["GODWIT_FAULTS"]
    with contextlib.ExitStack() as stack:
        def make(settings: Optional[Settings] = None, **options: Any) -> Relay:
            return stack.enter_context(contextlib.closing(Relay(settings, **(defaults | options))))

        yield make


@pytest.fixture
def relay(make_relay: Callable[..., Relay]) -> Relay:
    """Not started yet: call relay.start(settings)."""
    return make_relay()


@pytest.fixture
def far_from_midnight() -> None:
    wait_for(lambda: time.time() % 86400 < 86400 - 200, "the new day", timeout=210)


@pytest.fixture
def crowd() -> Iterator[list[Any]]:
    """A list of clients, which are reset in the end so that none lingers in TIME_WAIT."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    clients: list[Any] = []
    yield clients
    for client in clients:
        client.reset()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
