/* proto/dkim_record.h - the TXT record that publishes a DKIM key (RFC 6376 3.6.1, RFC 8463). */
#ifndef GODWIT_PROTO_DKIM_RECORD_H
#define GODWIT_PROTO_DKIM_RECORD_H

#include "proto/dkim_key.h"

void dkim_record_write(const struct dkim_key *key, struct buf *out);
/* The public half in a record that was written so. The caller frees its `pair`, which may be NULL.
 */
struct dkim_key dkim_record_key(struct span record);
/* NULL if the record verifies what this key signs with this hash; else why not, as static text. */
const char *dkim_record_check(struct span record, const struct dkim_key *key, enum dkim_hash hash);
bool dkim_record_is_testing(struct span record); /* Receivers then treat the mail as unsigned. */

#endif
