#include "proto/tlsrpt/record.h"

#include "base/hex.h"
#include "proto/address.h"

#define MAILTO "mailto:"
#define HTTPS "https://"

enum { URI_LIMIT = 2000 };

bool tlsrpt_is_record(struct span text)
{
    return span_is(span_trim(span_cut(&text, ';')), "v=TLSRPTv1");
}

/* The header fields that a mailto URI may carry are a stranger's text, and are left out. */
static bool append_mailbox(struct span uri, struct buf *out)
{
    struct span rest = span_skip(uri, SPAN(MAILTO).len);
    struct buf address = { 0 };
    percent_decode(span_trim(span_cut(&rest, '?')), &address);
    buf_append_text(out, MAILTO);
    bool usable = !span_has_any(buf_peek(&address), "[\"") &&
                  address_store(buf_peek(&address), true, out) == NULL;
    buf_free(&address);
    return usable;
}

static bool append_url(struct span uri, struct buf *out)
{
    struct span rest = span_skip(uri, SPAN(HTTPS).len);
    buf_append_text(out, HTTPS);
    buf_append(out, rest);
    return rest.len > 0 && span_is_visible(rest);
}

static void add_destination(json_t *list, struct span uri)
{
    struct buf text = { 0 };
    bool usable = uri.len <= URI_LIMIT && json_array_size(list) < TLSRPT_DESTINATION_LIMIT &&
                  (span_starts(uri, MAILTO) ? append_mailbox(uri, &text)
                                            : span_starts(uri, HTTPS) && append_url(uri, &text));
    for (size_t i = 0; usable && i < json_array_size(list); i++)
        usable = !span_equal(json_span(json_array_get(list, i)), buf_peek(&text));
    if (usable)
        json_array_append_new(list, json_of_span(buf_peek(&text)));
    buf_free(&text);
}

json_t *tlsrpt_destinations(struct span record)
{
    json_t *list = json_array();
    while (record.len > 0) {
        struct span value = span_cut(&record, ';');
        if (span_is(span_trim(span_cut(&value, '=')), "rua"))
            while (value.len > 0)
                add_destination(list, span_trim(span_cut(&value, ',')));
    }
    return list;
}

const char *tlsrpt_mailbox(const char *destination)
{
    return span_starts(span_of(destination), MAILTO) ? destination + SPAN(MAILTO).len : NULL;
}
