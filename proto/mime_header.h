/* proto/mime_header.h - what a message's or a part's header says of the body below it (RFC 2045),
 * read without GMime, so that it is cheap enough for every message. Headers are as in header.h. */
#ifndef GODWIT_PROTO_MIME_HEADER_H
#define GODWIT_PROTO_MIME_HEADER_H

#include "base/buf.h"

enum mime_encoding { MIME_UNENCODED, MIME_BASE64, MIME_QUOTED_PRINTABLE, MIME_UNKNOWN_ENCODING };

/* The spans point into the header, and are empty for what it does not say. */
struct mime_header {
    struct span type; /* As "text/plain", in any case. */
    struct span parameters;
    enum mime_encoding encoding;
    bool has_signature; /* A DKIM or ARC signature covers the body. */
};

struct mime_header mime_header_read(struct span header);
/* Appends the value of the type's parameter, such as "boundary", if it has one. */
void mime_header_append_parameter(const struct mime_header *header, const char *parameter,
                                  struct buf *out);
/* Replaces the transfer encoding. A message's header also gets the MIME-Version that it lacks. */
void mime_header_set_quoted_printable(struct buf *header, bool is_message);

#endif
