/* proto/address_list.h - picks the bare addresses out of a header field's value (RFC 5322 3.4).
 * It is forgiving, takes linear time on any input, and does not check what it finds. */
#ifndef GODWIT_PROTO_ADDRESS_LIST_H
#define GODWIT_PROTO_ADDRESS_LIST_H

#include "base/span.h"

/* Skips names, comments, groups' names and entries with no '@'. *address points into the value.
 * False at the end. */
bool address_list_next(struct span *rest, struct span *address);
/* The same, but an entry with no '@', such as "root", is found too. It may be several words. */
bool address_list_next_or_name(struct span *rest, struct span *address);

#endif
