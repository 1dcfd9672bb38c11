/* proto/report/decode.h - turns a saved message, and the body of each of its parts, into plain
 * lines that end in a bare LF. Damaged input gives what can be read of it. */
#ifndef GODWIT_PROTO_REPORT_DECODE_H
#define GODWIT_PROTO_REPORT_DECODE_H

#include "proto/mime_header.h"

/* Drops NUL bytes, and what precedes the first field of the header. */
void decode_saved_message(struct span message, struct buf *out);
/* Undoes the transfer encoding and the charset. Of HTML only the text is kept. */
void decode_part(const struct mime_header *header, struct span body, struct buf *out);

#endif
