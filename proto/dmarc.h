/* proto/dmarc.h - reads DMARC records (RFC 7489 6.3). */
#ifndef GODWIT_PROTO_DMARC_H
#define GODWIT_PROTO_DMARC_H

#include "base/span.h"

/* Both are "none", "quarantine" or "reject", in any case, and point into the record. */
struct dmarc_policy {
    struct span own, subdomains;
};

bool dmarc_is_record(struct span text); /* Receivers pass over other TXT records. */
const char *dmarc_read(struct span record, struct dmarc_policy *policy); /* NULL, or a problem. */

#endif
