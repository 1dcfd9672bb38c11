/* proto/tag_list.h - lists such as "v=DKIM1; k=rsa" (RFC 6376 3.2), which DMARC uses too. */
#ifndef GODWIT_PROTO_TAG_LIST_H
#define GODWIT_PROTO_TAG_LIST_H

#include "base/span.h"

/* Returns NULL, or a static problem: an entry that is no NAME=VALUE, or a repeated name. */
const char *tag_list_check(struct span list);
/* Names are case-sensitive. *value is trimmed and points into the list; it stays if absent. */
bool tag_list_find(struct span list, const char *name, struct span *value);
bool tag_list_opens_with(struct span list, const char *name, const char *value);
bool tag_value_lists(struct span value, const char *word); /* As "sha1:sha256" lists "sha1". */

#endif
