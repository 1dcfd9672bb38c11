"""The HTTP API's general behaviour, and the routes that need no queue."""


def test_zones(relay):
    relay.start({"zones": {"alpha": {"disabled": True}}})
    assert relay.api.get("/zones").ok() == [{"name": "bounces"}, {"name": "default"}]
