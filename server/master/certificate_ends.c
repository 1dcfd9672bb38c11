#include "server/master/certificate_ends.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/wire.h"
#include "server/config/settings.h"

static int64_t earlier_end(int64_t end, const X509 *certificate)
{
    struct tm parts;
    int64_t own = ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &parts) ? timegm(&parts) : end;
    return own < end ? own : end;
}

static void add(struct buf *ends, const char *kind, const char *name, int64_t end)
{
    if (end == INT64_MAX)
        return;
    wire_put_text(ends, kind);
    wire_put_text(ends, name);
    wire_put_int(ends, end);
}

void certificate_ends_add(struct buf *ends, const char *kind, const char *name, SSL_CTX *holder)
{
    const X509 *leaf = holder != NULL ? SSL_CTX_get0_certificate(holder) : NULL;
    if (leaf == NULL)
        return;
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(holder, &chain);
    int64_t end = earlier_end(INT64_MAX, leaf);
    for (int i = 0; i < sk_X509_num(chain); i++)
        end = earlier_end(end, sk_X509_value(chain, i));
    add(ends, kind, name, end);
}

void certificate_ends_add_text(struct buf *ends, const char *kind, const char *pem)
{
    if (pem == NULL)
        return;
    BIO *text = must_allocate(BIO_new_mem_buf(pem, -1));
    int64_t end = INT64_MAX;
    for (X509 *next; (next = PEM_read_bio_X509(text, NULL, NULL, NULL)) != NULL; X509_free(next))
        end = earlier_end(end, next);
    BIO_free(text);
    ERR_clear_error();
    add(ends, kind, kind, end);
}

void certificate_ends_add_named(struct buf *ends, const struct interface_config *interface,
                                const struct named_certificates *named)
{
    const struct toml *entry = toml_first(node_at(interface->options, "sniOptions"));
    for (; entry != NULL; entry = toml_next(entry)) {
        char *name = xasprintf("%s/%s", interface->key, entry->key.ptr);
        certificate_ends_add(ends, "sni", name, named_certificates_find(named, entry->key.ptr));
        free(name);
    }
}
