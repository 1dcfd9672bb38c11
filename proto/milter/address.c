#include "proto/milter/address.h"

enum { PATH_LIMIT = 107 }; /* What a sockaddr_un holds. */

static struct span without_brackets(struct span host)
{
    bool has_both = span_starts(host, "[") && host.ptr[host.len - 1] == ']';
    return has_both ? span_skip(span_head(host, host.len - 1), 1) : host;
}

static bool parse_inet(struct span text, struct milter_address *address)
{
    struct span host = text, port;
    if (span_has_any(text, "@")) {
        port = span_cut(&host, '@');
    } else {
        size_t port_start = text.len;
        while (port_start > 0 && text.ptr[port_start - 1] != ':')
            port_start--;
        port = span_skip(text, port_start);
        host = port_start > 0 ? span_head(text, port_start - 1) : SPAN("localhost");
    }
    uint64_t number = 0;
    bool has_port = span_to_u64(port, &number) && number > 0 && number <= UINT16_MAX;
    *address = (struct milter_address){ .host = without_brackets(host), .port = (uint16_t)number };
    return has_port && address->host.len > 0 && span_is_visible(host);
}

bool milter_address_parse(const char *text, struct milter_address *address)
{
    struct span rest = span_trim(span_of(text));
    struct span kind = span_cut(&rest, ':');
    if (span_is(kind, "inet") || span_is(kind, "inet6"))
        return parse_inet(rest, address);
    *address = (struct milter_address){ .path = rest };
    /* With a blank in it, it is more likely two addresses. */
    return (span_is(kind, "unix") || span_is(kind, "local")) && span_starts(rest, "/") &&
           rest.len <= PATH_LIMIT && !span_has_any(rest, " \t");
}
