#include "proto/message_id.h"

#include <string.h>

#include "base/random.h"
#include "proto/address.h"

enum { MENDED_LIMIT = 700 }; /* Leaves room on the line for a domain. */

static void append_ending(struct buf *out, const char *sender, const char *hostname)
{
    if (!address_store_domain(address_domain(span_of(sender)), out))
        buf_append_text(out, hostname);
    buf_append_byte(out, '>');
}

/* The UUID is a random one (RFC 9562, version 4). */
void message_id_new(struct buf *out, const char *sender, const char *hostname)
{
    uint16_t parts[8];
    random_bytes(parts, sizeof parts);
    buf_printf(out, "<%04x%04x-%04x-4%03x-%04x-%04x%04x%04x@", parts[0], parts[1], parts[2],
               parts[3] & 0xfffU, (parts[4] & 0x3fffU) | 0x8000U, parts[5], parts[6], parts[7]);
    append_ending(out, sender, hostname);
}

static bool is_half(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((unsigned char)text.ptr[i] <= ' ' || strchr("<>@", text.ptr[i]) != NULL)
            return false;
    return text.len > 0;
}

bool message_id_is_well_formed(struct span value)
{
    if (span_starts(value, "("))
        span_cut(&value, ')');
    value = span_trim(value);
    struct span after = span_skip(value, 1);
    struct span right = span_cut(&after, '>');
    if (!span_starts(value, "<") || right.len == value.len - 1)
        return false;
    struct span left = span_cut(&right, '@');
    return (is_half(left) || span_starts(left, "\"")) && is_half(right) &&
           (after.len == 0 || span_starts(span_trim(after), "("));
}

void message_id_mend(struct buf *out, struct span value, const char *sender, const char *hostname)
{
    while (span_starts(value, "<") || span_starts(value, "\""))
        value = span_skip(value, 1);
    value = span_cut(&value, '>');
    struct span right = span_trim(span_cut(&value, '"'));
    bool fits = right.len <= MENDED_LIMIT;
    struct span left = span_cut(&right, '@');
    if (!fits || !is_half(left) || (right.len > 0 && !is_half(right))) {
        message_id_new(out, sender, hostname);
        return;
    }
    buf_printf(out, "<%.*s@", SPAN_ARG(left));
    if (right.len > 0)
        buf_printf(out, "%.*s>", SPAN_ARG(right));
    else
        append_ending(out, sender, hostname);
}
