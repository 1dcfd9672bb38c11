/* proto/tlsrpt/session.h - how the TLS of one connection went, in the terms of RFC 8460. */
#ifndef GODWIT_PROTO_TLSRPT_SESSION_H
#define GODWIT_PROTO_TLSRPT_SESSION_H

#include "base/span.h"

enum tlsrpt_policy { TLSRPT_NO_POLICY, TLSRPT_STS, TLSRPT_TLSA, TLSRPT_POLICIES };

enum tlsrpt_result {
    TLSRPT_SUCCESS,
    TLSRPT_NO_STARTTLS,
    TLSRPT_HOST_MISMATCH,
    TLSRPT_EXPIRED,
    TLSRPT_NOT_TRUSTED,
    TLSRPT_VALIDATION_FAILURE,
    TLSRPT_TLSA_INVALID,
    TLSRPT_DNSSEC_INVALID,
    TLSRPT_STS_FETCH_ERROR,
    TLSRPT_STS_INVALID,
    TLSRPT_STS_WEBPKI_INVALID,
    TLSRPT_RESULTS,
};

/* All of it is borrowed. A text is "" (or NULL) if it is not known. */
struct tlsrpt_session {
    const char *domain; /* In lower case, with no final dot. */
    enum tlsrpt_policy policy;
    struct span policy_lines; /* Each ends in LF. */
    enum tlsrpt_result result;
    const char *reason;
    const char *host, *remote_address, *local_address;
};

#endif
