/* Old TLS under an imitation of Red Hat's OpenSSL, which verifies no SHA-1 signature in a library
 * context unless its configuration allows it. The two functions below replace OpenSSL's own. */
#include "server/net/client_tls.h"

#include <dlfcn.h>
#include <openssl/conf.h>
#include <string.h>

#include "t/unit/unit.h"

static OSSL_LIB_CTX *allows_sha1;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int CONF_modules_load(const CONF *settings, const char *name, unsigned long flags)
{
    const char *section = NCONF_get_string(settings, NULL, "openssl_conf");
    section = section != NULL ? NCONF_get_string(settings, section, "alg_section") : NULL;
    const char *value =
        section != NULL ? NCONF_get_string(settings, section, "rh-allow-sha1-signatures") : NULL;
    if (span_is(span_of(value), "yes"))
        allows_sha1 = NCONF_get0_libctx(settings);
    return 1;
}

int EVP_DigestVerifyInit_ex(EVP_MD_CTX *context, EVP_PKEY_CTX **made, const char *digest,
                            OSSL_LIB_CTX *library, const char *properties, EVP_PKEY *key,
                            const OSSL_PARAM parameters[])
{
    if (digest != NULL && strstr(digest, "SHA1") != NULL &&
        (library == NULL || library != allows_sha1))
        return 0;
    __typeof__(EVP_DigestVerifyInit_ex) *real = dlsym(RTLD_NEXT, "EVP_DigestVerifyInit_ex");
    return real(context, made, digest, library, properties, key, parameters);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static SSL *server_new(int version)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    SSL *server = SSL_new(context);
    SSL_set_security_level(server, 0);
    SSL_set_cipher_list(server, "ECDHE-ECDSA-AES128-SHA");
    SSL_set_min_proto_version(server, version);
    SSL_set_max_proto_version(server, version);
    ck_assert_int_eq(SSL_use_cert_and_key(server, certificate, key, NULL, 1), 1);
    SSL_set_accept_state(server);
    SSL_CTX_free(context);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return server;
}

static bool shakes_hands(SSL *client, SSL *server)
{
    BIO *near, *far;
    BIO_new_bio_pair(&near, 0, &far, 0);
    SSL_set_bio(client, near, near);
    SSL_set_bio(server, far, far);
    for (int flight = 0; flight < 4; flight++) {
        SSL_do_handshake(client);
        SSL_do_handshake(server);
    }
    bool finished = SSL_is_init_finished(client);
    SSL_free(client);
    SSL_free(server);
    return finished;
}

static const struct {
    enum { OPTIONAL, REQUIRED, VERIFIED } use;
    int version;
    bool works;
} cases[] = {
    { OPTIONAL, TLS1_VERSION, true },   { OPTIONAL, TLS1_1_VERSION, true },
    { OPTIONAL, TLS1_3_VERSION, true }, { REQUIRED, TLS1_VERSION, false },
    { REQUIRED, TLS1_2_VERSION, true }, { VERIFIED, TLS1_1_VERSION, false },
    { VERIFIED, TLS1_3_VERSION, true },
};

START_TEST(only_optional_tls_is_free_of_the_ban_on_sha1)
{
    struct buf error = { 0 };
    SSL_CTX *zone = sender_tls_new(&(struct zone_config){ .name = "default" }, &error);
    SSL_CTX *optional = tls_optional_context(zone);
    SSL *client = tls_client_new(cases[_i].use == OPTIONAL ? optional : zone, "mx.test",
                                 cases[_i].use == VERIFIED);
    ck_assert_int_eq(shakes_hands(client, server_new(cases[_i].version)), cases[_i].works);
    SSL_CTX_free(zone);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, only_optional_tls_is_free_of_the_ban_on_sha1, cases);
}
