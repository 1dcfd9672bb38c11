#include "server/net/trust.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text_file.h"
#include "server/net/shortage.h"

enum { PEM_FILE_LIMIT = 64 << 20 };

static BIO *held_file;

BIO *pem_file_open(const char *path)
{
    struct buf bytes = { 0 };
    int error = file_read(path, PEM_FILE_LIMIT, &bytes);
    BIO *pem = error == 0 ? must_allocate(BIO_new(BIO_s_mem())) : NULL;
    if (pem != NULL) {
        BIO_set_mem_eof_return(pem, 0);
        BIO_write(pem, buf_peek(&bytes).ptr, (int)buf_len(&bytes));
    }
    buf_free(&bytes);
    errno = error;
    return pem;
}

/* Returns how many certificates and revocation lists were added. */
static int add_authorities(X509_STORE *store, BIO *pem)
{
    char passphrase[] = ""; /* Without one, OpenSSL would ask at the terminal. */
    STACK_OF(X509_INFO) *items = PEM_X509_INFO_read_bio(pem, NULL, NULL, passphrase);
    int count = 0;
    for (int i = 0; i < sk_X509_INFO_num(items); i++) {
        const X509_INFO *item = sk_X509_INFO_value(items, i);
        count += item->x509 != NULL && X509_STORE_add_cert(store, item->x509) == 1;
        count += item->crl != NULL && X509_STORE_add_crl(store, item->crl) == 1;
    }
    sk_X509_INFO_pop_free(items, X509_INFO_free);
    return count;
}

void trust_hold_system(void)
{
    const char *path = getenv("SSL_CERT_FILE");
    held_file = path != NULL ? BIO_new_file(path, "re") : NULL;
    ERR_clear_error();
}

/* Only if the path is closed to us, as the file that is there now may trust fewer. */
static void fall_back_on_held_file(X509_STORE *store)
{
    if (held_file == NULL)
        return;
    BIO *present = BIO_new_file(getenv("SSL_CERT_FILE"), "re");
    if (present == NULL)
        add_authorities(store, held_file);
    BIO_free(present);
    BIO_free(held_file);
    held_file = NULL;
    ERR_clear_error();
}

X509_STORE *trust_system(void)
{
    static X509_STORE *store;
    static bool loaded;
    if (store == NULL)
        store = must_allocate(X509_STORE_new());
    /* Without a descriptor to read them with, it would stay empty for good. */
    if (!loaded && shortage_now() == NULL) {
        loaded = X509_STORE_set_default_paths(store) == 1;
        fall_back_on_held_file(store);
    }
    return store;
}

X509_STORE *trust_read(const char *path, const char **reason)
{
    BIO *pem = pem_file_open(path);
    if (pem == NULL) {
        *reason = strerror(errno);
        return NULL;
    }
    X509_STORE *store = must_allocate(X509_STORE_new());
    int count = add_authorities(store, pem);
    BIO_free(pem);
    ERR_clear_error();
    if (count > 0)
        return store;
    *reason = "it is not a list of PEM certificates";
    X509_STORE_free(store);
    return NULL;
}

bool trust_read_for_sts(const struct config *config, X509_STORE **trusted, struct buf *errors)
{
    *trusted = NULL;
    if (!config->mta_sts || config->mta_sts_ca == NULL)
        return true;
    const char *reason = NULL;
    *trusted = trust_read(config->mta_sts_ca, &reason);
    if (*trusted == NULL)
        buf_printf(errors, "mtaSts.tlsCa: cannot read trusted certificates from %s: %s\n",
                   config->mta_sts_ca, reason);
    return *trusted != NULL;
}
