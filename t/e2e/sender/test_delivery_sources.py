"""The address that a connection comes from, and the name that goes with it."""


def start(relay, *pool):
    relay.start({"zones": {"default": {"pool": list(pool), "connections": 1}}})


def test_each_address_has_its_own_name_and_connections(relay, sink):
    names = {"127.0.0.5": "five.test", "127.0.0.6": "six.test"}
    start(relay, {"address": "::1", "name": "v6.test"},
          *({"address": address, "name": name} for address, name in names.items()))
    for n in range(24):
        relay.send(to=f"r@domain{n}.test")
    outcomes = {line["to"]: line for line in relay.wait_for_events("ACCEPTED", 24)}
    for message in sink.messages:
        session = message.session
        assert session.helo == names[session.peer]
        assert f" by {session.helo} ".encode() in message.header
        assert outcomes[message.recipients[0]]["ip"] == session.peer
    assert {session.peer for session in sink.sessions} == set(names)


def test_unspecified_address_only_gives_its_name(relay, sink):
    start(relay, {"address": "0.0.0.0", "name": "any.test"})
    relay.send()
    session = sink.wait_for_message().session
    assert (session.peer, session.helo) == ("127.0.0.1", "any.test")


def test_refused_greeting_names_the_address(relay, sink):
    sink.on("CONNECT", "554 5.7.1 Client host [127.0.0.5] blocked using zen.spamhaus.org")
    start(relay, "127.0.0.5")
    outcome = relay.wait_for_event("DEFERRED", id=relay.send(sender=""))
    assert outcome.has(ip="127.0.0.5", code=554, category="blacklist")


def test_address_that_the_machine_lacks_defers(relay, sink):
    start(relay, "192.0.2.77")
    outcome = relay.wait_for_event("DEFERRED", id=relay.send())
    assert "cannot send from 192.0.2.77" in outcome["response"]
    assert not sink.sessions
