#include "proto/author.h"

#include <string.h>

#include "proto/address.h"
#include "proto/address_list.h"

/* An empty span if there is none. */
static struct span take_address(struct span *rest)
{
    struct span address;
    return address_list_next(rest, &address) && address_domain(address).len > 0 ? address
                                                                                : SPAN("");
}

/* What stands before the address and its bracket. */
static struct span name_in(struct span value, struct span address)
{
    if (address.len > 0)
        value.len = (size_t)(address.ptr - value.ptr);
    return span_trim(span_cut(&value, '<'));
}

bool author_is_well_formed(struct span value)
{
    struct span rest = value;
    struct span address = take_address(&rest);
    bool is_group = value.len > 0 && value.ptr[value.len - 1] == ';' && span_has_any(value, ":");
    if (is_group || address.len == 0)
        return is_group;
    struct span name = name_in(value, address);
    if (span_has_any(name, "\"(") || take_address(&rest).len > 0)
        return true;
    struct span after = span_skip(value, (size_t)(address.ptr - value.ptr) + address.len);
    bool opens = span_has_any(span_head(value, (size_t)(address.ptr - value.ptr)), "<");
    if (!opens)
        return name.len == 0;
    return span_has_any(after, ">") && !span_has_any(name, "[],:;@\\");
}

static void append_name(struct buf *out, struct span name)
{
    if (name.len >= 2 && name.ptr[0] == '"' && name.ptr[name.len - 1] == '"')
        name = (struct span){ name.ptr + 1, name.len - 2 };
    /* An encoded word means nothing between quotes. */
    bool is_encoded = span_starts(name, "=?") && !span_has_any(name, "\"()[],:;@\\>");
    buf_append_text(out, is_encoded ? "" : "\"");
    for (size_t i = 0; i < name.len; i++) {
        if (name.ptr[i] == '"' || name.ptr[i] == '\\')
            buf_append_byte(out, '\\');
        if (name.ptr[i] != '\r' && name.ptr[i] != '\n')
            buf_append_byte(out, name.ptr[i]);
    }
    buf_append_text(out, is_encoded ? " " : "\" ");
}

void author_mend(struct buf *out, struct span value, const char *sender, const char *hostname)
{
    struct span rest = value;
    struct span address = take_address(&rest);
    struct span name = name_in(value, address);
    if (name.len > 0)
        append_name(out, name);
    if (address.len == 0)
        address = span_of(sender);
    if (address.len > 0)
        buf_printf(out, "<%.*s>", SPAN_ARG(address));
    else
        buf_printf(out, "<mailer-daemon@%s>", hostname);
}
