/* proto/originators.h - lists the domains that a header's From and Sender fields speak for, so that
 * a client can be held to its own. Mail programs disagree about malformed fields, so every '@'
 * outside quotes and comments counts, and what could be read in two ways is a fault. */
#ifndef GODWIT_PROTO_ORIGINATORS_H
#define GODWIT_PROTO_ORIGINATORS_H

#include "base/buf.h"

enum { ORIGINATOR_DOMAINS_BYTES = 2048 };

/* `domains` holds names in lower case and as A-labels, each once and with a space after it. Each of
 * these adds to it, and returns NULL or a static sentence that says what is wrong. */

const char *originators_add_domain(struct buf *domains, struct span domain);
/* For a header that may yet be mended, where a field may be missing or lack an address. */
const char *originators_add_received(struct buf *domains, struct span header);
/* For a header as it will be sent: it needs a From field, and an address in every entry. */
const char *originators_add_final(struct buf *domains, struct span header);

#endif
