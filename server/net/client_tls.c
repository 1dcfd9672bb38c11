#include "server/net/client_tls.h"

#include <openssl/conf.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "proto/sts.h"
#include "server/net/dns_answer.h"
#include "server/net/server_tls.h"
#include "server/net/trust.h"

enum { VERIFIED_SECURITY_LEVEL = 2 };

/* OpenSSL may leave out SHA-1 even at security level 0, and some old servers have nothing else. */
static const char any_signature[] = "ECDSA+SHA256:ECDSA+SHA384:ECDSA+SHA512:ed25519:ed448:"
                                    "rsa_pss_rsae_sha256:rsa_pss_rsae_sha384:rsa_pss_rsae_sha512:"
                                    "rsa_pss_pss_sha256:rsa_pss_pss_sha384:rsa_pss_pss_sha512:"
                                    "RSA+SHA256:RSA+SHA384:RSA+SHA512:ECDSA+SHA1:RSA+SHA1";

/* `library` is NULL for the one that the system has configured. */
static SSL_CTX *context_new(OSSL_LIB_CTX *library)
{
    SSL_CTX *context = must_allocate(SSL_CTX_new_ex(library, NULL, TLS_client_method()));
    SSL_CTX_set_security_level(context, 0);
    SSL_CTX_set_min_proto_version(context, TLS1_VERSION);
    SSL_CTX_set_cipher_list(context, "ALL:!aNULL:!eNULL:!PSK:!SRP");
    SSL_CTX_set_options(context, SSL_OP_ALL | SSL_OP_LEGACY_SERVER_CONNECT);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    return context;
}

/* TLS before 1.2 signs with SHA-1. Red Hat's OpenSSL refuses that at every security level, even
 * with no configuration, unless this option is set. Any other OpenSSL rejects the option. */
static OSSL_LIB_CTX *library_with_sha1(void)
{
    static const char text[] = "openssl_conf = init\n"
                               "[init]\nalg_section = algorithms\n"
                               "[algorithms]\nrh-allow-sha1-signatures = yes\n";
    OSSL_LIB_CTX *library = must_allocate(OSSL_LIB_CTX_new());
    CONF *settings = must_allocate(NCONF_new_ex(library, NULL));
    BIO *source = must_allocate(BIO_new_mem_buf(text, -1));
    if (NCONF_load_bio(settings, source, NULL) > 0)
        CONF_modules_load(settings, NULL, CONF_MFLAGS_SILENT | CONF_MFLAGS_NO_DSO);
    ERR_clear_error();
    BIO_free(source);
    NCONF_free(settings);
    return library;
}

SSL_CTX *tls_optional_context(SSL_CTX *zone)
{
    static SSL_CTX *context;
    if (EVP_default_properties_is_fips_enabled(NULL))
        return zone;
    if (context == NULL) {
        context = context_new(library_with_sha1());
        /* The system's settings for TLS reach every library context. */
        SSL_CTX_clear_options(context, SSL_OP_NO_TLSv1 | SSL_OP_NO_TLSv1_1);
        SSL_CTX_set1_cert_store(context, SSL_CTX_get_cert_store(zone));
        SSL_CTX_set_app_data(context, tls_authorities(zone));
        STACK_OF(X509) *chain = NULL;
        SSL_CTX_get0_chain_certs(zone, &chain);
        if (SSL_CTX_get0_certificate(zone) != NULL)
            SSL_CTX_use_cert_and_key(context, SSL_CTX_get0_certificate(zone),
                                     SSL_CTX_get0_privatekey(zone), chain, true);
    }
    return context;
}

/* The context's application data is its authorities, if any were read for it. */
SSL_CTX *sender_tls_new(const struct zone_config *zone, struct buf *error)
{
    SSL_CTX *context = context_new(NULL);
    if (zone->tls_key != NULL && !client_certificate_load(zone, context, error)) {
        SSL_CTX_free(context);
        return NULL;
    }
    if (zone->tls_ca != NULL) {
        const char *reason = NULL;
        X509_STORE *trusted = trust_read(zone->tls_ca, &reason);
        if (trusted == NULL) {
            buf_printf(error, "zone %s: cannot read trusted certificates from %s: %s", zone->name,
                       zone->tls_ca, reason);
            SSL_CTX_free(context);
            return NULL;
        }
        SSL_CTX_set_cert_store(context, trusted);
        SSL_CTX_set_app_data(context, trusted);
        return context;
    }
    struct endpoint relay;
    bool on_loopback =
        zone->host != NULL &&
        (span_is(span_of(zone->host), "localhost") ||
         (endpoint_parse_literal(zone->host, &relay) && endpoint_is_loopback(&relay)));
    if (zone->relay.login.user != NULL && !zone->allow_insecure_auth && !on_loopback) {
        /* The authorities are read now, so that the zone's processes share one copy. */
        SSL_CTX_set_default_verify_paths(context);
        SSL_CTX_set_app_data(context, SSL_CTX_get_cert_store(context));
    }
    return context;
}

SSL *tls_client_new(SSL_CTX *context, const char *host, bool verify)
{
    SSL *tls = must_allocate(SSL_new(context));
    SSL_set_connect_state(tls);
    SSL_set1_sigalgs_list(tls, any_signature);

    struct endpoint literal;
    char name[DNS_NAME_SIZE];
    span_copy(name, sizeof name, sts_undotted(span_of(host)));
    if (!endpoint_parse_literal(host, &literal))
        SSL_set_tlsext_host_name(tls, name);
    if (verify) {
        tls_check_name(tls, host, NULL);
        tls_require_strength(tls);
    }
    return tls;
}

X509_STORE *tls_authorities(SSL_CTX *context)
{
    return SSL_CTX_get_app_data(context);
}

void tls_check_name(SSL *tls, const char *host, X509_STORE *trusted)
{
    if (trusted == NULL)
        trusted = tls_authorities(SSL_get_SSL_CTX(tls));
    X509_VERIFY_PARAM *checks = SSL_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);

    struct endpoint literal;
    char address[INET6_ADDRSTRLEN];
    bool set = endpoint_parse_literal(host, &literal)
                   ? X509_VERIFY_PARAM_set1_ip_asc(checks, endpoint_address(&literal, address))
                   : X509_VERIFY_PARAM_set1_host(checks, host, sts_undotted(span_of(host)).len);
    set = set && SSL_set1_verify_cert_store(tls, trusted != NULL ? trusted : trust_system());
    /* These fail only for want of memory, and no check at all must not be the result. */
    must_allocate(set ? tls : NULL);
}

void tls_require_strength(SSL *tls)
{
    SSL_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_set_security_level(tls, VERIFIED_SECURITY_LEVEL);
}

const char *tls_distrust(const SSL *tls)
{
    if (SSL_get0_peer_certificate(tls) == NULL)
        return "no certificate";
    long verdict = SSL_get_verify_result(tls);
    return verdict == X509_V_OK ? NULL : X509_verify_cert_error_string(verdict);
}

bool tls_was_checked(SSL *tls)
{
    return X509_VERIFY_PARAM_get_hostflags(SSL_get0_param(tls)) != 0 ||
           SSL_get0_dane_authority(tls, NULL, NULL) >= 0;
}
