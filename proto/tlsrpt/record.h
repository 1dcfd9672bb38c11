/* proto/tlsrpt/record.h - reads the TXT record at _smtp._tls, which says where a domain wants its
 * TLS reports (RFC 8460 3). */
#ifndef GODWIT_PROTO_TLSRPT_RECORD_H
#define GODWIT_PROTO_TLSRPT_RECORD_H

#include "base/json.h"

enum { TLSRPT_DESTINATION_LIMIT = 4 };

bool tlsrpt_is_record(struct span text);
/* A new array of the first usable destinations, each once. One is an https URL of visible ASCII, or
 * "mailto:" and an address in its stored form. */
json_t *tlsrpt_destinations(struct span record);
const char *tlsrpt_mailbox(const char *destination); /* Points into it. NULL for a URL. */

#endif
