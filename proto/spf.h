/* proto/spf.h - reads the terms of SPF records (RFC 7208 4.6, 12). Macros are noticed, but neither
 * checked nor expanded. */
#ifndef GODWIT_PROTO_SPF_H
#define GODWIT_PROTO_SPF_H

#include "base/span.h"

enum spf_kind {
    SPF_ALL,
    SPF_INCLUDE,
    SPF_A,
    SPF_MX,
    SPF_PTR,
    SPF_IP4,
    SPF_IP6,
    SPF_EXISTS,
    SPF_REDIRECT,
    SPF_OTHER_MODIFIER,
    SPF_MALFORMED,
};

/* Its spans point into the record. */
struct spf_term {
    enum spf_kind kind;
    struct span text;
    char qualifier;     /* One of "+-~?". */
    struct span target; /* A domain or an address, without lengths. Empty for the record's own. */
    unsigned prefix4, prefix6;
    bool has_macro;
};

bool spf_is_record(struct span text);      /* Receivers pass over other TXT records. */
struct span spf_terms(struct span record); /* What follows the version. */
bool spf_next(struct span *terms, struct spf_term *term); /* False at the end. */
/* One bad term anywhere spoils a record. Returns the first, or an empty span. */
struct span spf_find_bad_term(struct span record);

#endif
