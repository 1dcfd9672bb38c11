#include "server/net/server_tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#include "server/config/settings.h"
#include "server/net/trust.h"

struct loader {
    SSL_CTX *context;
    const char *table; /* Errors name each setting under this table. */
    struct buf *error;
};

struct named_certificates {
    size_t count;
    struct named_certificate {
        const char *name;
        SSL_CTX *holder;
    } items[];
};

static bool is_pem_text(const char *source)
{
    return strchr(source, '\n') != NULL;
}

/* The error leaves out a value that is PEM text, because that may be a key. */
static bool fail(struct loader *loader, const char *setting, const char *value, const char *cause)
{
    buf_printf(loader->error, "%s.%s: ", loader->table, setting);
    if (value != NULL && !is_pem_text(value) && strstr(value, "-----") == NULL)
        buf_printf(loader->error, "%s: ", value);
    buf_append_text(loader->error, cause);
    return false;
}

static const char *openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    return reason != NULL ? reason : "OpenSSL refuses it";
}

static BIO *open_pem(struct loader *loader, const char *setting, const char *source)
{
    BIO *pem = is_pem_text(source) ? BIO_new_mem_buf(source, -1) : pem_file_open(source);
    if (pem == NULL)
        fail(loader, setting, source, strerror(errno));
    return pem;
}

/* The first certificate loaded is ours, and all others are its chain. */
static bool load_certificates(struct loader *loader, const char *setting, const char *source)
{
    BIO *pem = open_pem(loader, setting, source);
    if (pem == NULL)
        return false;
    bool usable = true;
    size_t count = 0;
    for (X509 *next; usable && (next = PEM_read_bio_X509(pem, NULL, NULL, NULL)) != NULL; count++) {
        usable = SSL_CTX_get0_certificate(loader->context) == NULL
                     ? SSL_CTX_use_certificate(loader->context, next) == 1
                     : SSL_CTX_add1_chain_cert(loader->context, next) == 1;
        X509_free(next);
    }
    BIO_free(pem);
    if (!usable)
        return fail(loader, setting, source, openssl_reason());
    if (count == 0 || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return fail(loader, setting, source, "is not a list of PEM certificates");
    ERR_clear_error();
    return true;
}

static bool load_key(struct loader *loader, const char *source)
{
    BIO *pem = open_pem(loader, "key", source);
    if (pem == NULL)
        return false;
    char passphrase[] = ""; /* Without one, OpenSSL would ask at the terminal. */
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, NULL, passphrase);
    BIO_free(pem);
    if (key == NULL)
        return fail(loader, "key", source, "holds no PEM private key without a passphrase");
    bool matches = SSL_CTX_use_PrivateKey(loader->context, key) == 1 &&
                   SSL_CTX_check_private_key(loader->context) == 1;
    EVP_PKEY_free(key);
    return matches || fail(loader, "key", source, "does not match the certificate");
}

static bool load_identity(struct loader *loader, const struct toml *table)
{
    const char *key = node_text(node_at(table, "key")), *cert = node_text(node_at(table, "cert"));
    if (key == NULL || cert == NULL)
        return fail(loader, key == NULL ? "key" : "cert", NULL, "must be set for TLS");
    bool loaded = load_certificates(loader, "cert", cert);
    const struct toml *more = toml_first(node_at(table, "ca"));
    for (; loaded && more != NULL; more = toml_next(more))
        loaded = load_certificates(loader, "ca", more->text.ptr);
    return loaded && load_key(loader, key);
}

bool client_certificate_load(const struct zone_config *zone, SSL_CTX *context, struct buf *error)
{
    struct loader loader = { .context = context, .table = zone->relay.path, .error = error };
    bool loaded =
        load_certificates(&loader, "cert", zone->tls_cert) && load_key(&loader, zone->tls_key);
    ERR_clear_error();
    return loaded;
}

static struct loader loader_new(const char *table, struct buf *error)
{
    return (struct loader){ must_allocate(SSL_CTX_new(TLS_server_method())), table, error };
}

static SSL_CTX *loader_finish(struct loader *loader, bool loaded)
{
    if (!loaded)
        SSL_CTX_free(loader->context);
    ERR_clear_error();
    return loaded ? loader->context : NULL;
}

/* The setting mixes TLS 1.3 suites with older ciphers, which OpenSSL takes apart. */
static bool set_ciphers(struct loader *loader, const char *ciphers)
{
    struct buf suites = { 0 };
    struct buf older = { 0 };
    for (struct span rest = span_of(ciphers); rest.len > 0;) {
        struct span name = span_cut(&rest, ':');
        struct buf *list = span_starts(name, "TLS_") ? &suites : &older;
        buf_printf(list, "%s%.*s", buf_len(list) > 0 ? ":" : "", SPAN_ARG(name));
    }
    SSL_CTX *context = loader->context;
    bool set = buf_len(&suites) == 0 || SSL_CTX_set_ciphersuites(context, buf_text(&suites));
    if (buf_len(&older) > 0)
        set = set && SSL_CTX_set_cipher_list(context, buf_text(&older));
    else if (buf_len(&suites) > 0)
        set = set && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    buf_free(&suites);
    buf_free(&older);
    return set || fail(loader, "ciphers", ciphers, "names no cipher that OpenSSL has");
}

static bool set_min_version(struct loader *loader, const char *name)
{
    static const struct {
        const char *name;
        int version;
    } versions[] = {
        { "TLSv1", TLS1_VERSION },
        { "TLSv1.1", TLS1_1_VERSION },
        { "TLSv1.2", TLS1_2_VERSION },
        { "TLSv1.3", TLS1_3_VERSION },
    };
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        if (!span_is(span_of(name), versions[i].name))
            continue;
        /* Higher levels forbid the SHA-1 signatures that these versions cannot do without. */
        if (versions[i].version < TLS1_2_VERSION)
            SSL_CTX_set_security_level(loader->context, 0);
        return SSL_CTX_set_min_proto_version(loader->context, versions[i].version) ||
               fail(loader, "minVersion", name, openssl_reason());
    }
    return fail(loader, "minVersion", name, "is not TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3");
}

static bool needs_tls(const struct interface_config *interface)
{
    return interface->secure ? !interface->secured : interface->starttls;
}

bool receiver_tls_new(const struct interface_config *interface, SSL_CTX **tls, struct buf *error)
{
    *tls = NULL;
    if (!needs_tls(interface))
        return true;
    char *table = xasprintf("smtpInterfaces.%s", interface->key);
    struct loader loader = loader_new(table, error);
    SSL_CTX_set_options(loader.context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_mode(loader.context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(loader.context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(loader.context, 1);
    SSL_CTX_set_dh_auto(loader.context, 1);
    const char *min_version = interface->tls_min_version;
    bool loaded = set_min_version(&loader, min_version != NULL ? min_version : "TLSv1.2") &&
                  set_ciphers(&loader, interface->tls_ciphers) &&
                  load_identity(&loader, interface->options);
    *tls = loader_finish(&loader, loaded);
    free(table);
    return loaded;
}

void receiver_tls_set_ticket_keys(SSL_CTX *tls, struct span keys)
{
    SSL_CTX_set_tlsext_ticket_keys(tls, (void *)keys.ptr, (long)keys.len);
}

bool named_certificates_load(const struct interface_config *interface,
                             struct named_certificates **loaded, struct buf *errors)
{
    const struct toml *entries = node_at(interface->options, "sniOptions");
    *loaded = NULL;
    if (!needs_tls(interface) || !node_is_on(entries))
        return true;
    struct named_certificates *all = *loaded =
        xcalloc(1, sizeof *all + toml_count(entries) * sizeof all->items[0]);
    for (const struct toml *entry = toml_first(entries); entry != NULL; entry = toml_next(entry)) {
        char *table =
            xasprintf("smtpInterfaces.%s.sniOptions.\"%s\"", interface->key, entry->key.ptr);
        struct loader loader = loader_new(table, errors);
        SSL_CTX *holder = loader_finish(&loader, load_identity(&loader, entry));
        free(table);
        if (holder == NULL) {
            buf_append_byte(errors, '\n');
            return false;
        }
        all->items[all->count++] = (struct named_certificate){ entry->key.ptr, holder };
    }
    return true;
}

void named_certificates_free(struct named_certificates **handle)
{
    for (size_t i = 0; *handle != NULL && i < (*handle)->count; i++)
        SSL_CTX_free((*handle)->items[i].holder);
    free(*handle);
    *handle = NULL;
}

SSL_CTX *named_certificates_find(const struct named_certificates *all, const char *name)
{
    struct span parent = span_of(strchr(name, '.'));
    SSL_CTX *wildcard = NULL;
    for (size_t i = 0; all != NULL && i < all->count; i++) {
        const struct named_certificate *item = &all->items[i];
        if (span_is(span_of(name), item->name))
            return item->holder;
        if (item->name[0] == '*' && span_is(parent, item->name + 1))
            wildcard = item->holder;
    }
    return wildcard;
}

SSL_CTX *certificate_from_text(const char *key, const char *cert, struct buf *error)
{
    if (key == NULL || cert == NULL || !is_pem_text(key) || !is_pem_text(cert)) {
        buf_append_text(error, "data.key and data.cert must both be PEM text");
        return NULL;
    }
    struct loader loader = loader_new("data", error);
    return loader_finish(&loader,
                         load_certificates(&loader, "cert", cert) && load_key(&loader, key));
}

void certificate_present(SSL_CTX *certificate, SSL *handshake)
{
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(certificate, &chain);
    SSL_certs_clear(handshake); /* Otherwise a certificate with another type of key might win. */
    SSL_use_cert_and_key(handshake, SSL_CTX_get0_certificate(certificate),
                         SSL_CTX_get0_privatekey(certificate), chain, 1);
}
