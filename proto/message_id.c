#include "proto/message_id.h"

#include "base/random.h"
#include "proto/address.h"

/* The UUID is a random one (RFC 9562, version 4). */
void message_id_new(struct buf *out, const char *sender, const char *hostname)
{
    uint16_t parts[8];
    random_bytes(parts, sizeof parts);
    buf_printf(out, "<%04x%04x-%04x-4%03x-%04x-%04x%04x%04x@", parts[0], parts[1], parts[2],
               parts[3] & 0xfffU, (parts[4] & 0x3fffU) | 0x8000U, parts[5], parts[6], parts[7]);
    if (!address_store_domain(address_domain(span_of(sender)), out))
        buf_append_text(out, hostname);
    buf_append_byte(out, '>');
}
