/* proto/message_id.h - makes the value of a Message-ID field. */
#ifndef GODWIT_PROTO_MESSAGE_ID_H
#define GODWIT_PROTO_MESSAGE_ID_H

#include "base/buf.h"

/* Appends <UUID@DOMAIN>, with the sender's domain, or hostname if the sender has none. */
void message_id_new(struct buf *out, const char *sender, const char *hostname);

#endif
