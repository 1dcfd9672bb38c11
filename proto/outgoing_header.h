/* proto/outgoing_header.h - the fields that each attempt adds to a stored header. */
#ifndef GODWIT_PROTO_OUTGOING_HEADER_H
#define GODWIT_PROTO_OUTGOING_HEADER_H

#include "base/buf.h"

/* Borrowed and untrusted. Any text may be NULL. */
struct received {
    const char *helo, *origin, *origin_host, *user;
    const char *by, *product, *protocol;
    const char *id, *seq;
    const char *recipient;
    const char *tls_version, *tls_cipher;
    int64_t arrival_ms;
    bool shows_user; /* Otherwise nothing is said of a client that has logged in. */
};

struct outgoing_header {
    struct received received;
    /* Neither is added if a signature vouches for its absence. */
    bool add_to;           /* If there is no To, Cc or Bcc. */
    bool add_mime_version; /* If it is missing beside other MIME fields. */
};

/* Appends To, Received, the stored fields (as in proto/header.h) and MIME-Version. */
void outgoing_header_write(const struct outgoing_header *header, struct span stored,
                           struct buf *out);

#endif
