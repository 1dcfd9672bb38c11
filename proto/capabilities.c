#include "proto/capabilities.h"

#include "proto/sasl_client.h"

struct capabilities capabilities_read(const struct reply *ehlo)
{
    struct capabilities offers = { 0 };
    struct span lines = ehlo->lines;
    reply_next_text(&lines); /* The server's name. */
    while (lines.len > 0) {
        struct span text = reply_next_text(&lines);
        /* Servers from before RFC 2554 write an equals sign. */
        struct span keyword = span_cut(&text, span_starts(text, "AUTH=") ? '=' : ' ');
        offers.pipelining |= span_is(keyword, "PIPELINING");
        offers.chunking |= span_is(keyword, "CHUNKING");
        offers.size |= span_is(keyword, "SIZE");
        offers.eight_bit_mime |= span_is(keyword, "8BITMIME");
        offers.smtputf8 |= span_is(keyword, "SMTPUTF8");
        offers.starttls |= span_is(keyword, "STARTTLS");
        offers.require_tls |= span_is(keyword, "REQUIRETLS");
        offers.dsn |= span_is(keyword, "DSN");
        while (span_is(keyword, "AUTH") && text.len > 0)
            offers.mechanisms |= sasl_mechanism_named(span_cut(&text, ' '));
    }
    return offers;
}
