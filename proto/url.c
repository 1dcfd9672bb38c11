#include "proto/url.h"

#include <string.h>

#define MASK "***"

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

/* A password may hold an unescaped '@', '/' or '?', and begin like a port. So the credentials are
 * taken to run to the last '@', which this length includes. It is 0 if there are none. */
static size_t credentials_length(struct span rest)
{
    size_t len = rest.len;
    while (len > 0 && rest.ptr[len - 1] != '@')
        len--;
    return len;
}

/* True if the text before the first '/' has neither a port nor anything like a password. */
static bool opens_with_plain_host(struct span rest)
{
    struct span host = span_head(rest, length_before(rest, "/"));
    if (span_starts(host, "[") && length_before(host, "]@") == host.len - 1)
        return host.ptr[host.len - 1] == ']';
    return length_before(host, ":@") == host.len;
}

bool url_append_public(struct span url, struct buf *out)
{
    struct span rest = span_skip(url, scheme_length(url));
    buf_append(out, span_head(url, url.len - rest.len));
    size_t host_at = opens_with_plain_host(rest) ? 0 : credentials_length(rest);
    size_t end = length_before(rest, "?#");
    /* An '@' after a '?' may end a password or lie in a query, so neither side is shown. */
    if (host_at >= end)
        return end < rest.len;
    /* What is dropped may have been the host and part of the path, so the gap is marked. */
    if (host_at > length_before(rest, "/"))
        buf_append_text(out, MASK "@");
    buf_append(out, span_skip(span_head(rest, end), host_at));
    return end < rest.len;
}

static bool is_secret_option(struct span name)
{
    static const char *const hints[] = { "pass", "pwd",        "secret", "token",
                                         "key",  "properties", "sig" };
    for (; name.len > 0; name = span_skip(name, 1)) {
        for (size_t i = 0; i < COUNT_OF(hints); i++) {
            if (span_starts(name, hints[i]))
                return true;
        }
    }
    return false;
}

static void append_masked_options(struct span options, struct buf *out)
{
    while (options.len > 0) {
        struct span option = span_head(options, 1 + length_before(span_skip(options, 1), "&;"));
        struct span value = option;
        struct span name = span_cut(&value, '=');
        if (value.len > 0 && is_secret_option(name))
            buf_printf(out, "%.*s=" MASK, SPAN_ARG(name));
        else
            buf_append(out, option);
        options = span_skip(options, option.len);
    }
}

void url_append_masked(struct span url, struct buf *out)
{
    struct span rest = span_skip(url, scheme_length(url));
    buf_append(out, span_head(url, url.len - rest.len));
    size_t host_at = credentials_length(rest);
    if (host_at > 0) {
        size_t user = length_before(rest, ":@?");
        if (rest.ptr[user] == ':')
            buf_append(out, span_head(rest, user + 1));
        buf_append_text(out, MASK);
        /* If the '@' may belong to an option, what follows it may be part of a secret too. */
        rest = length_before(rest, "?") < host_at ? SPAN("") : span_skip(rest, host_at - 1);
    }
    size_t before_options = length_before(rest, "?");
    buf_append(out, span_head(rest, before_options));
    append_masked_options(span_skip(rest, before_options), out);
}

uint16_t url_port(struct span url)
{
    struct span rest = span_skip(url, scheme_length(url));
    struct span server = span_head(rest, length_before(rest, "/?#"));
    return url_server_port(span_skip(server, credentials_length(server)),
                           span_starts(url, "https:") ? 443 : 80);
}

uint16_t url_server_port(struct span server, uint16_t usual)
{
    if (span_starts(server, "["))
        span_cut(&server, ']');
    span_cut(&server, ':');
    uint64_t port;
    return span_to_u64(server, &port) ? (uint16_t)port : usual;
}
