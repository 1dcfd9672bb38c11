#include "proto/url.h"

#include <string.h>

static size_t length_before(struct span text, const char *stops)
{
    size_t len = 0;
    while (len < text.len && strchr(stops, text.ptr[len]) == NULL)
        len++;
    return len;
}

/* With the slashes after it, of which libcurl takes any number. */
static size_t scheme_length(struct span url)
{
    size_t len = length_before(url, ":/?#@");
    if (!span_starts(span_skip(url, len), ":/"))
        return 0;
    for (len++; len < url.len && url.ptr[len] == '/';)
        len++;
    return len;
}

bool url_append_public(struct span url, struct buf *out)
{
    struct span rest = span_skip(url, scheme_length(url));
    buf_append(out, span_head(url, url.len - rest.len));
    /* An '@' after a '?' may end a password or lie in a query, so neither side is shown. */
    size_t host_at = length_before(rest, "/"), end = length_before(rest, "?#");
    while (host_at > 0 && rest.ptr[host_at - 1] != '@')
        host_at--;
    if (host_at < end)
        buf_append(out, span_skip(span_head(rest, end), host_at));
    return end < rest.len;
}
