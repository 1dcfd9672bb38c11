/* proto/message_id.h - makes and mends the value of a Message-ID field. */
#ifndef GODWIT_PROTO_MESSAGE_ID_H
#define GODWIT_PROTO_MESSAGE_ID_H

#include "base/buf.h"

/* Appends <UUID@DOMAIN>, with the sender's domain, or hostname if the sender has none. */
void message_id_new(struct buf *out, const char *sender, const char *hostname);

bool message_id_is_well_formed(struct span value);
/* Appends the id with the brackets or the domain that it lacks, or a new one if that is not enough.
 */
void message_id_mend(struct buf *out, struct span value, const char *sender, const char *hostname);

#endif
