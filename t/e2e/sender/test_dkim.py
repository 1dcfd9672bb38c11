"""DKIM signing, judged by python3-dkim."""

import base64
import hashlib
import random
import re
import time
import uuid

import pytest

from dkim_support import Keys
from rows_support import CHUNK_SIZE, insert, message_of


@pytest.fixture
def keys(folder):
    return Keys(folder)


def send_from(relay, author, **options):
    """Returns the queue id and the recipient."""
    to = f"{uuid.uuid4().hex}@example.test"
    return relay.send(f"From: {author}\nSubject: Hi\n\nHello.\n", to=to, **options), to


def relayed(relay, sink, author, **options):
    return sink.wait_for_message(send_from(relay, author, **options)[1])


def awkward_message(rng):
    def some(parts, most):
        return b"".join(rng.choices(parts, k=rng.randint(0, most)))

    names = [b"Subject", b"sUBJECT", b"To", b"Cc", b"References", b"X-Extra", b"X-Other",
             b"Content-Type", b"List-Unsubscribe-Post", b"Content-Transfer-Encoding"]
    words = [b" ", b"\t", b"  ", b"\r\n x", b"\r\n\t;", b"\n y", b"a", b":", b"b=", b"\xc3\xa9",
             b"\xff", b" " + b"w" * 400]
    fields = [name + b":" + some(words, 8) + b"\r\n" for name in rng.choices(names, k=9)]
    fields.insert(rng.randint(0, 9), b"From:" + some([b" ", b"\t"], 2) + b"a@origin.test \r\n")
    text = [b" ", b"\t", b"\r\n", b"\r\n", b"\r", b"\n", b"\r\r\n", b".", b"a", b"\xe9", b"=\r\n",
            b"x" * 63, b"y" * 999]
    return b"".join(fields) + b"\r\n" + some(text, 20)


def test_awkward_messages_verify_wherever_they_are_cut(relay, sink, keys):
    keys.file("origin.test", "ed")
    settings = keys.plugin(additionalHeaderFields=["X-Extra"])
    settings["plugins"]["core/default-headers"] = {"addMissing": ["to", "mime-version"]}
    settings["dkim"] = {"keyFolder": str(keys.folder)}
    relay.start(settings)
    rng = random.Random(6376)
    bodies = [b"", b"\r\n\r\n", b"a\r\n\t \r\n", b"\r", b" ", b"z" * 999 + b"\r\n",
              b"some  words \t\r\n" * 20000]
    messages = [b"From: a@origin.test\r\n\r\n" + body for body in bodies]
    messages += [awkward_message(rng) for _ in range(120)]
    with relay.connect() as client:
        client.ehlo()
        for message in messages:
            client.envelope()
            edges = [found.end() for found in re.finditer(rb"[\s.:]", message[:4000])]
            cuts = sorted({*rng.choices(edges, k=5), rng.randrange(len(message)), len(message)})
            for start, end in zip([0, *cuts], cuts):
                last = b" LAST" * (end == len(message))
                client.write(b"BDAT %d%s\r\n" % (end - start, last) + message[start:end])
                client.reply(250)
    for message in sink.wait_for_messages(len(messages)):
        assert [tags["a"] for tags in keys.signatures(message)] == ["rsa-sha256", "ed25519-sha256"]
        assert not keys.verifies(b"Subject: added\r\n" + message.data)
        assert not keys.verifies(b"Reply-To: added@example.test\r\n" + message.data, 1)
        folded = re.search(rb" h=([^;]*);", message.data)[1]
        assert not re.search(rb"[^:]\r\n", folded) and max(map(len, folded.split())) < 78


def test_the_plugin_signs_for_the_sender_and_takes_its_settings(relay, sink, keys):
    settings = keys.plugin("origin.test", headerFields=["Subject"], signatureExpireIn=3600,
                           signTransportDomain=False)
    settings["plugins"]["core/dkim"]["domain"] = ""
    relay.start({**settings, "dkim": {"hashAlgo": "sha1", "oversign": []}})
    assert relay.lines("use sha256", level="warn")
    before = int(time.time())
    [tags] = keys.signatures(relayed(relay, sink, "a@other.test", sender="b@Origin.test"))
    assert list(tags) == ["v", "a", "c", "d", "q", "s", "bh", "h", "t", "x", "b"]
    assert (tags["a"], tags["d"], tags["h"]) == ("rsa-sha1", "origin.test", "from:subject")
    assert before <= int(tags["t"]) == int(tags["x"]) - 3600 <= time.time()
    assert keys.signers(relayed(relay, sink, "a@origin.test", sender="")) == ["p/origin.test"]
    relay.restart({"dkim": {"enabled": False}})
    assert not keys.signers(relayed(relay, sink, "a@origin.test"))


def test_the_folder_signs_by_author_and_confines_a_bad_key(relay, sink, keys):
    for domain, selector in [("a.test", "r"), ("a.test", "e"), ("own.a.test", "r"),
                             ("xn--bcher-kva.test", "e"), ("bad.test", "e")]:
        keys.file(domain, selector)
    (keys.folder / "xn--bcher-kva.test").rename(keys.folder / "Bücher.test")
    missing = keys.folder / "bad.test/gone.pem"
    missing.symlink_to("nowhere")
    relay.start({"dkim": {"keyFolder": str(keys.folder)}, "queue": {"deferTimes": ["1h"]}})
    deferred = relay.wait_for_event("DEFERRED", id=send_from(relay, "x@bad.test")[0])
    assert "bad.test/gone.pem" in deferred["response"] and not sink.sessions
    relay.wait_for_line("bad.test/gone.pem: No such file", level="warn")
    for author, signers in [('"x@bad.test" <x@Deep.Sub.A.test>', ["e/a.test", "r/a.test"]),
                            ("x@own.a.test", ["r/own.a.test"]),
                            ("x@bücher.test", ["e/xn--bcher-kva.test"]), ("x@nota.test", [])]:
        assert keys.signers(relayed(relay, sink, author)) == signers
    relay.wait_for_event("UNSIGNED", **{"from": "x@nota.test"})

    missing.unlink()
    old_sender = relay.child("sender/default")
    relay.reload({"dkim": {"required": True}})
    relay.wait_for(lambda: old_sender not in relay.children(), "the old sender to go")
    assert keys.signers(relayed(relay, sink, "x@bad.test")) == ["e/bad.test"]
    deferred = relay.wait_for_event("DEFERRED", id=send_from(relay, "x@nota.test")[0])
    assert "dkim.required" in deferred["response"]


def test_an_unusable_key_stops_the_start_and_the_reload(relay, sink, keys, folder):
    relay.start(keys.plugin())
    (folder / "plugin.pem").write_text("no key")
    relay.expect_error("plugin.pem: not a private key", "reload")
    relay.reload(until="plugin.pem: not a private key")
    assert keys.signers(relayed(relay, sink, "a@origin.test")) == ["p/example.com"]
    relay.stop()
    (folder / "plugin.pem").unlink()
    for args in [[], ["--check-config"]]:
        result = relay.run(f"--dkim.keyFolder={folder}/none", *args)
        assert result.returncode == 1
        assert "plugin.pem: No such file" in result.stderr
        assert "none: No such file" in result.stderr


@pytest.mark.store("mongodb")
def test_keys_and_hashes_that_another_program_stored(relay, sink, store, keys):
    def stored(chunks=(b"Hello.\r\n",), row=None, **fields):
        headers = [{"key": "from", "line": "From: a@origin.test"}, {"key": "x", "line": "X: 1"}]
        return insert(store, chunks, data={"headers": headers, "dkim": fields}, **(row or {}))

    def hashed(algorithm, body):
        digest = base64.b64encode(hashlib.new(algorithm, body).digest()).decode()
        return {"hashAlgo": algorithm, "bodyHash": digest}

    one = keys.entry("meta.test", "m", additionalHeaderFieldNames="X:Y", addSignatureTimestamp=True)
    two = keys.entry("meta.test", "e")
    large = [b"x" * CHUNK_SIZE, b"\r\n"]
    signed = {
        stored(large, keys=[one, two], **hashed("sha256", b"".join(large))): ["m", "e", "p"],
        stored(row={"dkim": {"keys": [two]}}, **hashed("sha256", b"Hello.\r\n")): ["e", "p"],
        stored(keys=[two], **hashed("sha1", b"Hello.\r\n")): ["e", "p"],
        stored([b"no hash \nbare\r\r\n.\rno end "]): ["p"],
        stored(hashAlgo="sha256", bodyHash="x;\r\nBcc: a"): ["p"],
        stored([]): ["p"],
        stored([b"one\rtwo\r\n"], **hashed("sha256", b"one\rtwo\r\n")): ["p"],
        stored([b"one\ntwo\r\n"], **hashed("sha256", b"one\ntwo\r\n")): ["p"],
        stored(row={"dkim": {"keys": [two]}}, keys=[]): ["e", "p"],
    }
    deferred = {
        stored(large): "no dkim.bodyHash",
        stored(keys=[two, {**one, "privateKey": "junk"}]): "dkim.keys[1]: not a private key",
        stored(keys=[{**one, "domainName": "a.test; l=0"}]): "domainName",
        stored(keys=[{**one, "headerFieldNames": ["to"]}]): "list of header fields",
        stored(keys=[two] * 9): "too many keys",
    }
    relay.start({**keys.plugin(), "dkim": {"oversign": []}})
    for queue_id, selectors in signed.items():
        assert [tags["s"] for tags in keys.signatures(message_of(sink, queue_id))] == selectors
    first, second, _ = keys.signatures(message_of(sink, next(iter(signed))))
    assert (first["h"], "t" in first, second["h"], "t" in second) == ("from:x", True, "from", False)
    for queue_id, cause in deferred.items():
        assert cause in relay.wait_for_event("DEFERRED", id=queue_id)["response"]
    assert len(sink.messages) == len(signed)
