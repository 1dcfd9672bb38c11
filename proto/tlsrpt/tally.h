/* proto/tlsrpt/tally.h - adds up one domain's sessions. A tally is the JSON array that a report has
 * as its "policies" (RFC 8460 4.4). Its size is bounded, whatever the domain publishes. */
#ifndef GODWIT_PROTO_TLSRPT_TALLY_H
#define GODWIT_PROTO_TLSRPT_TALLY_H

#include "base/json.h"
#include "proto/tlsrpt/session.h"

enum {
    TLSRPT_POLICY_LIMIT = 16,   /* Sessions under further policies are left out. */
    TLSRPT_DETAIL_LIMIT = 32,   /* For one policy. Further failures count by their type alone. */
    TLSRPT_POLICY_BYTES = 2048, /* Further lines of a policy are left out. */
};

json_t *tlsrpt_tally_of(const struct tlsrpt_session *session); /* A new one. */
/* Shares nothing with `more`. Returns how many policies and details the tally has gained. */
size_t tlsrpt_tally_add(json_t *tally, const json_t *more);

#endif
