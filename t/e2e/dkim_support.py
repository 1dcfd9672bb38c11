"""Keys for the tests that sign mail."""

import base64
import re

import dkim
from cryptography.hazmat.primitives import serialization as form
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa


class Keys:
    """Makes keys, and answers the verifier's questions as DNS would."""

    def __init__(self, folder):
        self.folder = folder / "keys"
        self.folder.mkdir(0o700)
        self.records = {}

    def make(self, domain, selector):
        """Returns PEM text. A selector that starts with "e" gets an Ed25519 key."""
        if selector.startswith("e"):
            key, kind, syntax = ed25519.Ed25519PrivateKey.generate(), b"ed25519", "PKCS8"
            public = key.public_key().public_bytes(form.Encoding.Raw, form.PublicFormat.Raw)
        else:
            key, kind, syntax = rsa.generate_private_key(65537, 1024), b"rsa", "TraditionalOpenSSL"
            public = key.public_key().public_bytes(form.Encoding.DER,
                                                   form.PublicFormat.SubjectPublicKeyInfo)
        self.records[f"{selector}._domainkey.{domain}.".encode()] = (
            b"v=DKIM1; k=" + kind + b"; p=" + base64.b64encode(public))
        return key.private_bytes(form.Encoding.PEM, getattr(form.PrivateFormat, syntax),
                                 form.NoEncryption()).decode()

    def file(self, domain, selector):
        path = self.folder / domain / f"{selector}.pem"
        path.parent.mkdir(exist_ok=True)
        path.write_text(self.make(domain, selector))
        return path

    def entry(self, domain, selector, **more):
        return {"domainName": domain, "keySelector": selector,
                "privateKey": self.make(domain, selector), **more}

    def plugin(self, domain="example.com", **more):
        path = self.folder.parent / "plugin.pem"
        path.write_text(self.make(domain, "p"))
        path.chmod(0o600)
        return {"plugins": {"core/dkim": {"enabled": "sender", "path": str(path), "selector": "p",
                                          "domain": domain, **more}}}

    def verifies(self, data, index=0):
        try:
            return dkim.DKIM(data).verify(index, lambda name, **_: self.records.get(name))
        except dkim.ValidationError:
            return False

    def signatures(self, message):
        """The tags of each, from the top. All must verify."""
        found = [{tag.decode(): re.sub(r"\s", "", text.decode())
                  for tag, text in dkim.util.parse_tag_value(value).items()}
                 for name, value in dkim.rfc822_parse(message.data)[0] if name == b"DKIM-Signature"]
        for index in range(len(found)):
            assert self.verifies(message.data, index), message.data[:3000]
        return found

    def signers(self, message):
        return [f"{tags['s']}/{tags['d']}" for tags in self.signatures(message)]
