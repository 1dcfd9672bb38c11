#include "server/config/unsubscribe.h"

#include <inttypes.h>
#include <string.h>

#define SCHEME "https://"

enum { HTTPS_PORT = 443, PROXIED_PORT = 12081, URL_LIMIT = 150 };

bool unsubscribe_is_on(const struct config *config)
{
    return config->unsubscribe.url != NULL ||
           (config->unsubscribe.tls_cert != NULL && config->return_domain != NULL);
}

void unsubscribe_append_url(const struct config *config, struct buf *out)
{
    struct span url = span_of(config->unsubscribe.url);
    if (url.len > 0) {
        buf_append(out, span_head(url, url.len - (url.ptr[url.len - 1] == '/')));
        return;
    }
    buf_printf(out, SCHEME "%s", config->return_domain);
    if (unsubscribe_port(config) != HTTPS_PORT)
        buf_printf(out, ":%" PRId64, unsubscribe_port(config));
}

const char *unsubscribe_host(const struct config *config)
{
    const struct unsubscribe_config *own = &config->unsubscribe;
    return own->host != NULL || own->tls_cert != NULL ? own->host : "127.0.0.1";
}

int64_t unsubscribe_port(const struct config *config)
{
    const struct unsubscribe_config *own = &config->unsubscribe;
    return own->port != 0 ? own->port : own->tls_cert != NULL ? HTTPS_PORT : PROXIED_PORT;
}

const char *check_unsubscribe_url(const char *text)
{
    struct span url = span_of(text), rest = span_skip(url, strlen(SCHEME));
    bool good = span_starts(url, SCHEME) && span_cut(&rest, '/').len > 0 && url.len <= URL_LIMIT &&
                span_is_visible(url) && !span_has_any(url, "<>\"?#@,");
    return good ? NULL : "a short URL with no query, such as https://bounces.example.com";
}
