#include "server/net/trust.h"

#include <openssl/err.h>
#include <string.h>

#include "base/alloc.h"
#include "server/net/shortage.h"

X509_STORE *trust_system(void)
{
    static X509_STORE *store;
    static bool loaded;
    if (store == NULL)
        store = must_allocate(X509_STORE_new());
    /* Without a descriptor to read them with, it would stay empty for good. */
    if (!loaded && shortage_now() == NULL)
        loaded = X509_STORE_set_default_paths(store) == 1;
    return store;
}

X509_STORE *trust_read(const char *path, const char **reason)
{
    X509_STORE *store = must_allocate(X509_STORE_new());
    ERR_clear_error();
    if (X509_STORE_load_file(store, path) == 1)
        return store;
    unsigned long code = ERR_peek_error();
    *reason =
        ERR_SYSTEM_ERROR(code) ? strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
    if (*reason == NULL)
        *reason = "not PEM";
    ERR_clear_error();
    X509_STORE_free(store);
    return NULL;
}
