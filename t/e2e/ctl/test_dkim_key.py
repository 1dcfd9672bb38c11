"""godwitctl dkim-key, judged by a zone file parser and python3-dkim."""

import json

import dkim
from dnslib import RR

from tools_support import GODWITCTL, run_tool


def dkim_key(relay, *arguments, **options):
    return run_tool(GODWITCTL, "dkim-key", f"--config={relay.config_path}", *arguments, **options)


def test_mail_verifies_against_the_printed_records(relay, sink):
    keys = relay.folder / "keys"
    relay.configure({"dkim": {"keyFolder": str(keys)}})
    zone = (dkim_key(relay, "Origin.TEST", "s1", umask=0)[0]
            + dkim_key(relay, "origin.test", "e1", "--type=ed25519")[0])
    strings = {str(record.rname).encode(): record.rdata.data for record in RR.fromZone(zone)}
    assert [len(text) for text in strings[b"s1._domainkey.origin.test."]] == [255, 155]
    assert {str(path.relative_to(keys)): path.stat().st_mode & 0o777
            for path in [keys, *keys.rglob("*")]} == {
        ".": 0o700, "origin.test": 0o700, "origin.test/s1.pem": 0o600, "origin.test/e1.pem": 0o600}

    relay.start().send()
    signed = sink.wait_for_message()
    assert len(signed.parsed.get_all("DKIM-Signature")) == 2
    for index in range(2):
        assert dkim.DKIM(signed.data).verify(index, lambda name, **_: b"".join(strings[name]))

    pem = (keys / "origin.test/s1.pem").read_bytes()
    assert "s1.pem exists" in dkim_key(relay, "origin.test", "s1", "--type=ed25519", expect=1)[1]
    assert (keys / "origin.test/s1.pem").read_bytes() == pem
    shown = json.loads(dkim_key(relay, "origin.test", "s1", "--show", "--json")[0])
    assert [text.encode() for text in shown["strings"]] == strings[f"{shown['name']}.".encode()]
    assert shown["value"] == "".join(shown["strings"])


def test_no_key_is_made_that_would_defer_mail(relay):
    keys = relay.folder / "keys"
    assert "keyFolder is not set: set it" in dkim_key(relay, "a.test", "s", expect=1)[1]
    relay.configure({"dkim": {"keyFolder": str(keys), "hashAlgo": "sha1"}})
    assert "hashAlgo" in dkim_key(relay, "a.test", "s", "--type=ed25519", expect=1)[1]
    for arguments in (["../a.test", "s"], ["a.test", "../s"], ["a.test", ".s"],
                      ["a.test", "s", "--bits=512"], ["a.test", "s", "--type=dsa"]):
        dkim_key(relay, *arguments, expect=2)
    assert "No such file" in dkim_key(relay, "a.test", "s", "--show", expect=1)[1]
    assert not keys.exists()

    (keys / "a.test").mkdir(parents=True)
    for number in range(8):
        (keys / f"a.test/{number}.pem").touch()
    assert "has 8 keys" in dkim_key(relay, "a.test", "s", expect=1)[1]
    single = relay.folder / "single.pem"
    printed = dkim_key(relay, "bücher.test", "s", f"--file={single}", "--bits=1024")[0]
    assert "s._domainkey.xn--bcher-kva.test. IN TXT" in printed and single.exists()
