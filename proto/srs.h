/* proto/srs.h - the Sender Rewriting Scheme, with ZoneMTA's hex hashes, so that whatever reverses
 * its addresses reverses these. */
#ifndef GODWIT_PROTO_SRS_H
#define GODWIT_PROTO_SRS_H

#include "base/buf.h"

/* Appends the new local part for an address that has a domain. False if this system's OpenSSL
 * withholds SHA-1: what was appended must then not be used. */
bool srs_rewrite(struct span address, const char *secret, int64_t unix_ms, struct buf *out);

#endif
