#include "server/sender/hosts/dane.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/x509v3.h>

#include "base/wire.h"
#include "proto/sts.h"

/* The three bytes that open a record, and their values (RFC 6698 2.1). */
enum { USAGE, SELECTOR, MATCHING, FIXED_SIZE };
enum { USAGE_DANE_TA = 2, USAGE_DANE_EE = 3 };
enum { SELECT_CERTIFICATE, SELECT_KEY };
enum { MATCH_WHOLE, MATCH_SHA256, MATCH_SHA512 };

enum { SECURITY_LEVEL = 1 }; /* The size of a key that the domain vouches for is its own affair. */

static bool is_well_formed(int selector, const unsigned char *data, size_t size)
{
    const unsigned char *end = data + size;
    X509 *certificate = selector == SELECT_CERTIFICATE ? d2i_X509(NULL, &data, (long)size) : NULL;
    EVP_PKEY *key = selector == SELECT_KEY ? d2i_PUBKEY(NULL, &data, (long)size) : NULL;
    bool good = (certificate != NULL || key != NULL) && data == end;
    X509_free(certificate);
    EVP_PKEY_free(key);
    ERR_clear_error();
    return good;
}

static bool is_usable(struct span record)
{
    if (record.len <= FIXED_SIZE)
        return false;
    const unsigned char *bytes = (const unsigned char *)record.ptr;
    size_t size = record.len - FIXED_SIZE;
    return (bytes[USAGE] == USAGE_DANE_TA || bytes[USAGE] == USAGE_DANE_EE) &&
           bytes[SELECTOR] <= SELECT_KEY &&
           ((bytes[MATCHING] == MATCH_WHOLE &&
             is_well_formed(bytes[SELECTOR], bytes + FIXED_SIZE, size)) ||
            (bytes[MATCHING] == MATCH_SHA256 && size == SHA256_DIGEST_LENGTH) ||
            (bytes[MATCHING] == MATCH_SHA512 && size == SHA512_DIGEST_LENGTH));
}

static void conclude(struct dane *dane, enum dane_status status)
{
    dane->status = status;
    dane->done(dane->arg);
}

/* False if that was the end of the search. */
static bool take_answer(struct dane *dane, const struct dns_answer *answer)
{
    if (answer->status != DNS_FAILED)
        return true;
    dane->error = answer->error;
    dane->shortage = answer->shortage;
    conclude(dane, DANE_UNKNOWN);
    return false;
}

static void try_base(struct dane *dane, const char *base);

static void on_records(void *arg, const struct dns_answer *answer)
{
    struct dane *dane = arg;
    if (!take_answer(dane, answer))
        return;
    if (answer->status == DNS_FOUND && answer->secure) {
        for (size_t i = 0; i < answer->count; i++)
            if (is_usable(buf_peek(&answer->records[i].data)))
                wire_put_span(&dane->records, buf_peek(&answer->records[i].data));
        conclude(dane, buf_len(&dane->records) > 0 ? DANE_USABLE : DANE_UNUSABLE);
    } else if (!span_is(sts_undotted(span_of(dane->host)), dane->base)) {
        try_base(dane, dane->host);
    } else {
        conclude(dane, DANE_ABSENT);
    }
}

static void try_base(struct dane *dane, const char *base)
{
    span_copy(dane->base, sizeof dane->base, sts_undotted(span_of(base)));
    char *name = xasprintf("_%u._tcp.%s", dane->port, dane->base);
    resolver_find(dane->resolver, &dane->lookup, DNS_TLSA, name, on_records, dane);
    free(name);
}

static void on_first_alias(void *arg, const struct dns_answer *answer)
{
    struct dane *dane = arg;
    if (!take_answer(dane, answer))
        return;
    if (answer->secure)
        try_base(dane, dane->host);
    else
        conclude(dane, DANE_ABSENT);
}

/* The name servers of unsigned zones often mishandle TLSA queries, so they get none. */
static void on_address(void *arg, const struct dns_answer *answer)
{
    struct dane *dane = arg;
    if (!take_answer(dane, answer))
        return;
    if (answer->secure)
        try_base(dane, answer->alias != NULL && sts_is_domain(span_of(answer->alias))
                           ? answer->alias
                           : dane->host);
    else if (answer->alias != NULL)
        resolver_find(dane->resolver, &dane->lookup, DNS_CNAME, dane->host, on_first_alias, dane);
    else
        conclude(dane, DANE_ABSENT);
}

void dane_find(struct dane *dane, struct resolver *resolver, const char *host, uint16_t port,
               loop_fn *done, void *arg)
{
    *dane =
        (struct dane){ .resolver = resolver, .host = host, .port = port, .done = done, .arg = arg };
    resolver_find(resolver, &dane->lookup, DNS_A, host, on_address, dane);
}

void dane_clear(struct dane *dane)
{
    lookup_cancel(&dane->lookup);
    buf_free(&dane->records);
    *dane = (struct dane){ 0 };
}

void dane_require(const struct dane *dane, SSL *tls, const char *domain)
{
    /* With no authorities, whatever goes wrong below leaves the certificate distrusted. */
    SSL_set0_verify_cert_store(tls, must_allocate(X509_STORE_new()));
    SSL_set_min_proto_version(tls, TLS1_2_VERSION);
    SSL_set_security_level(tls, SECURITY_LEVEL);
    SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (SSL_CTX_dane_enable(SSL_get_SSL_CTX(tls)) > 0 && SSL_dane_enable(tls, dane->base) > 0 &&
        X509_VERIFY_PARAM_add1_host(SSL_get0_param(tls), domain,
                                    sts_undotted(span_of(domain)).len)) {
        SSL_dane_set_flags(tls, DANE_FLAG_NO_DANE_EE_NAMECHECKS);
        for (struct wire list = { .rest = buf_peek(&dane->records) }; wire_more(&list);) {
            struct span record = wire_span(&list);
            const unsigned char *bytes = (const unsigned char *)record.ptr;
            if (SSL_dane_tlsa_add(tls, bytes[USAGE], bytes[SELECTOR], bytes[MATCHING],
                                  bytes + FIXED_SIZE, record.len - FIXED_SIZE) < 0)
                break;
        }
    }
    ERR_clear_error();
}

bool dane_holds_for_any_domain(const struct dane *dane, const SSL *tls)
{
    bool checks_names = false;
    for (struct wire list = { .rest = buf_peek(&dane->records) }; wire_more(&list);)
        checks_names |= wire_span(&list).ptr[USAGE] == USAGE_DANE_TA;
    return !checks_names || X509_check_host(SSL_get0_peer_certificate(tls), dane->base, 0,
                                            X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, NULL) == 1;
}
