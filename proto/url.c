#include "proto/url.h"

#include <ctype.h>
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

/* False if what stands where the port would is no number, as when a password has a '/'. */
static bool ends_like_a_host(struct span authority)
{
    size_t at = authority.len;
    bool digits = true;
    for (; at > 0 && strchr(":@]", authority.ptr[at - 1]) == NULL; at--)
        digits &= isdigit((unsigned char)authority.ptr[at - 1]) != 0;
    return digits || at == 0 || authority.ptr[at - 1] != ':';
}

bool url_append_public(struct span url, struct buf *out)
{
    struct span rest = span_skip(url, scheme_length(url));
    buf_append(out, span_head(url, url.len - rest.len));
    /* An '@' after a '?' may end a password or lie in a query, so neither side is shown. */
    size_t host_at = length_before(rest, "/"), end = length_before(rest, "?#");
    if (!ends_like_a_host(span_head(rest, host_at)))
        host_at = rest.len;
    while (host_at > 0 && rest.ptr[host_at - 1] != '@')
        host_at--;
    if (host_at < end)
        buf_append(out, span_skip(span_head(rest, end), host_at));
    return end < rest.len;
}
