"""Delivery to a TLS 1.0 host where the system's OpenSSL settings forbid TLS before 1.2.

Only Red Hat's OpenSSL has their ban on SHA-1; t/unit/client_tls_test.c imitates that.
"""

import ssl

import pytest

POLICY = """
openssl_conf = init
[init]
ssl_conf = ssl
[ssl]
system_default = policy
[policy]
CipherString = @SECLEVEL=2:kEECDH:kEDH:!3DES:!RC4:!aNULL
MinProtocol = TLSv1.2
Protocol = -TLSv1,-TLSv1.1
SignatureAlgorithms = ECDSA+SHA256:ed25519:rsa_pss_rsae_sha256:RSA+SHA256
"""


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_policy_binds_only_tls_that_is_required(relay, sink, ca, folder):
    sink.tls = ca.issue("old.test", self_signed=True).server_context()
    sink.tls.set_ciphers("ECDHE-ECDSA-AES128-SHA:@SECLEVEL=0")
    sink.tls.minimum_version = sink.tls.maximum_version = ssl.TLSVersion.TLSv1
    (folder / "openssl.cnf").write_text(POLICY)
    relay.env["OPENSSL_CONF"] = str(folder / "openssl.cnf")
    relay.start()
    relay.wait_for_event("ACCEPTED", id=relay.send())
    relay.reload({"zones": {"default": {"requireTLS": True}}})
    relay.wait_for_event("DEFERRED", id=relay.send())
    assert [message.session.tls for message in sink.messages] == ["TLSv1"]
