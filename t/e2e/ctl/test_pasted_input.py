"""Suppressions, DKIM keys and selectors as people paste them."""

import base64

import dkim
import pytest
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric import ed25519

from harness.ctl import Ctl


@pytest.fixture
def ctl(relay):
    return Ctl(relay.config_path)


def test_a_pasted_suppression_matches_or_is_refused(relay, sink, store, ctl):
    api = relay.start().api
    api.post("/suppressionlist", {"address": "<A@one.test>"}).ok()
    api.post("/suppressionlist", {"domain": "two.test."}).ok()
    assert ctl("suppress", "add", "mailto:b@one.test", "C <c@one.test>,", "a@one.test\r") == (
        "Added: b@one.test\nAdded: c@one.test\nListed already: a@one.test\n")
    relay.send(to=["a@one.test", "b@one.test", "c@one.test", "d@two.test", "kept@one.test"])
    relay.wait_for_events("DROP", 4)
    assert sink.wait_for_message().recipients == ["kept@one.test"]

    for entry in ({"address": "one.test"}, {"domain": "e@one.test"}, {"domain": "*.one.test"},
                  {"address": "e@one.test, f@one.test"}, {"address": "<>", "domain": "one.test"},
                  {"address": ["e@one.test"], "domain": "one.test"}):
        assert api.post("/suppressionlist", entry).ok()["error"].startswith("Invalid "), entry
    assert "not a valid name" in ctl.refused("suppress", "add", "e@one.test", "http://one.test/",
                                             expect=2)
    assert ctl("suppress", "remove", "<b@one.test>") == "Removed: b@one.test\n"
    assert len(api.get("/suppressionlist").ok()["suppressed"]) == 3


def test_a_bare_key_signs_and_a_records_name_is_no_selector(relay, sink, folder, ctl):
    key = ed25519.Ed25519PrivateKey.generate()
    seed = key.private_bytes(form.Encoding.Raw, form.PrivateFormat.Raw, form.NoEncryption())
    public = key.public_key().public_bytes(form.Encoding.Raw, form.PublicFormat.Raw)
    path = folder / "keys/origin.test/mail._domainkey.pem"
    path.parent.mkdir(parents=True)
    path.write_bytes(base64.b64encode(seed + public) + b"\r\n")
    relay.start({"dkim": {"keyFolder": str(folder / "keys")}, "plugins": {"core/dkim": {
        "enabled": "sender", "path": str(path), "domain": "example.com",
        "selector": "mail._DomainKey.origin.test"}}})
    assert relay.lines('"core/dkim".selector.*only what comes before', level="warn")
    assert "only what comes before" in ctl.refused(
        "dkim-key", "origin.test", "mail._domainkey", expect=2)
    relay.api.post("/send", {"from": "a@origin.test", "to": "b@example.test"}).ok()
    record = b"v=DKIM1; k=ed25519; p=" + base64.b64encode(public)
    assert dkim.verify(sink.wait_for_message().data, dnsfunc=lambda name, **_: record)
    # A domain's folder is read for its first message.
    relay.wait_for_line("dkim.keyFolder.*only what comes before", level="warn")
