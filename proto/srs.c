#include "proto/srs.h"

#include <string.h>

#include "base/clock.h"
#include "proto/keyed_hash.h"

enum { HASH_DIGITS = 4, TAG_SIZE = 4 };

/* The tag, the hash of the parts, and then each of them; all joined by '='. */
static bool append_signed(struct buf *out, const char *tag, const char *secret,
                          const struct span *parts, size_t count)
{
    struct buf text = { 0 }, hash = { 0 };
    for (size_t i = 0; i < count; i++)
        buf_append(&text, parts[i]);
    bool hashed = keyed_hash("sha1", secret, buf_peek(&text), &hash);
    buf_printf(out, "%s=%.*s", tag, HASH_DIGITS, buf_text(&hash));
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "=%.*s", SPAN_ARG(parts[i]));
    buf_free(&text);
    buf_free(&hash);
    return hashed;
}

static bool is_tagged(struct span local, const char *tag)
{
    return local.len > TAG_SIZE && span_starts(local, tag) &&
           strchr("=+-", local.ptr[TAG_SIZE]) != NULL;
}

static bool rewrite_local(struct span local, struct span domain, const char *secret,
                          int64_t unix_ms, struct buf *out)
{
    static const char base32[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
    struct span rest = span_skip(local, TAG_SIZE + 1);
    span_cut(&rest, '='); /* Past an earlier forwarder's hash. */
    struct span first_forwarder = span_cut(&rest, '=');
    if (is_tagged(local, "SRS1") && rest.len > 0)
        return append_signed(out, "SRS1", secret, (struct span[]){ first_forwarder, rest }, 2);
    if (is_tagged(local, "SRS0"))
        return append_signed(out, "SRS1", secret,
                             (struct span[]){ domain, span_skip(local, TAG_SIZE) }, 2);
    int64_t day = (unix_ms + DAY_MS / 2) / DAY_MS;
    char stamp[] = { base32[day >> 5 & 31], base32[day & 31] };
    return append_signed(out, "SRS0", secret, (struct span[]){ { stamp, 2 }, domain, local }, 3);
}

bool srs_rewrite(struct span address, const char *secret, int64_t unix_ms, struct buf *out)
{
    const char *at = memrchr(address.ptr, '@', address.len);
    struct span local = span_head(address, (size_t)(at - address.ptr));
    struct span domain = span_skip(address, local.len + 1);
    bool quoted = local.len >= 2 && local.ptr[0] == '"';
    if (quoted)
        local = span_head(span_skip(local, 1), local.len - 2);
    const char *quote = quoted || span_starts(domain, "[") ? "\"" : "";
    buf_append_text(out, quote);
    bool rewritten = rewrite_local(local, domain, secret, unix_ms, out);
    buf_append_text(out, quote);
    return rewritten;
}
