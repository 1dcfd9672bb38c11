"""The configuration, through the real binary."""

import json

import pytest


def printed(relay, *args):
    result = relay.run("--print-config", *args)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_good_file_passes_in_silence(relay):
    result = relay.run("--check-config")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("args", [["--check-config"], ["--print-config"], []])
def test_wrong_values_stop_it_with_file_line_and_key(relay, args):
    with relay.config_path.open("a") as file:
        file.write('[zones.slow]\nconnections = "many"\nport = 0\n')
    last = len(relay.config_path.read_text().splitlines())
    result = relay.run(*args)
    assert (result.returncode, result.stdout) == (1, "")
    first, second = result.stderr.splitlines()
    assert f"{relay.config_path}:{last - 1}: zones.slow.connections: expected" in first
    assert f"{relay.config_path}:{last}: zones.slow.port: expected" in second
    assert " error " in first and " error " in second


def test_an_unknown_key_warns_and_suggests(relay):
    relay.configure({"zones": {"default": {"conections": 3}}})
    result = relay.run("--check-config")
    assert result.returncode == 0
    assert " warn " in result.stderr
    assert 'zones.default.conections: unknown key; did you mean "connections"?' in result.stderr


@pytest.mark.parametrize("settings, cause", [
    ({"smtpInterfaces": {"feeder": {"host": "0.0.0.0"}}}, "allowedNetworks"),
    ({"smtpInterfaces": {"feeder": {"passwordFile": "users"}}}, "guards nothing"),
    ({"smtpInterfaces": {"feeder": {"authentication": True, "authMethods": []}}},
     "feeder.authentication"),
    ({"plugins": {"modules/spam-guard": {"enabled": "receiver"}}}, "modules/spam-guard"),
    ({"dbs": {"redis": "redis://127.0.0.1"}, "queue": None}, "queue.backend"),
])
def test_an_unsafe_configuration_is_refused(relay, settings, cause):
    relay.configure(settings)
    result = relay.run("--check-config")
    assert result.returncode == 1
    assert cause in result.stderr


def test_includes_variables_and_arguments_are_merged(relay):
    (relay.folder / "zones").mkdir()
    (relay.folder / "zones/bulk-staging.toml").write_text(
        '[bulk]\nconnections = 2\nprocesses = 2\nport = 2\ndisabled = true\n')
    relay.config_path.write_text('[zones]\n# @include "zones/*-{env}.toml"\n')
    relay.env = {"NODE_ENV": "staging", "APPCONF_zones_bulk_processes": "3",
                 "APPCONF_zones_bulk_port": "3"}
    zone = printed(relay, "--zones.bulk.port=4", "--zones.bulk.disabled=false",
                   "--zones.bulk.connectTimeout=1.5s")["zones"]["bulk"]
    assert (zone["connections"], zone["processes"], zone["port"]) == (2, 3, 4)
    assert zone["disabled"] is False
    assert zone["connectTimeout"] == 1500


def test_printed_settings_load_again_unchanged(relay):
    relay.configure({"dns": {"cacheTTL": "1500ms"}, "queue": {"deferTimes": ["1m", 5]}})
    first = printed(relay)
    relay.config_path = relay.folder / "printed.json"
    relay.config_path.write_text(json.dumps(first))
    assert printed(relay) == first
    assert relay.run("--check-config").stderr == ""


def test_printing_shows_no_secret(relay):
    key = "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n"
    relay.configure({
        "dbs": {"mongo": "mongodb://mta:hunter2@127.0.0.1/mail"},
        "zones": {"default": {"auth": {"user": "mta", "pass": "hunter2"}}},
        "smtpInterfaces": {"feeder": {"key": key}},
    })
    result = relay.run("--print-config")
    assert "hunter2" not in result.stdout + result.stderr
    assert json.loads(result.stdout)["dbs"]["mongo"] == "mongodb://mta:***@127.0.0.1/mail"


def test_a_file_from_windows_reads_the_same_or_says_why_not(relay):
    clean = printed(relay)
    text = relay.config_path.read_text().replace("\n", "\r\n")
    relay.config_path.write_bytes(text.encode("utf-8-sig"))
    assert printed(relay) == clean
    relay.config_path.write_bytes(text.encode("utf-16"))
    result = relay.run("--check-config")
    assert result.returncode == 1
    assert "UTF-16" in result.stderr


def test_a_node_that_only_accepts_routes_mail_for_later(relay, make_sink):
    partner = make_sink()
    relay.start({
        "queueServer": {"enabled": False},
        "zones": {"partner": {"recipientDomains": ["partner.test"],
                              "host": partner.host, "port": partner.port}},
    })
    relay.send(to="a@partner.test")
    assert not relay.children("sender")
    relay.stop()
    relay.start({"queueServer": None})
    assert partner.wait_for_message().recipients == ["a@partner.test"]


def test_a_reload_reaches_the_queue_process(relay, make_sink):
    partner = make_sink()
    relay.start()
    queue = relay.child("queue")
    relay.reload({"zones": {"partner": {"recipientDomains": "partner.test",
                                        "host": partner.host, "port": partner.port}}})
    relay.wait_for(lambda: len(relay.children("receiver")) == 1, "the old receiver to leave")
    relay.send(to="a@partner.test")
    assert partner.wait_for_message().recipients == ["a@partner.test"]
    assert relay.child("queue") == queue
