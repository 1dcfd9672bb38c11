/* proto/dkim.h - writes DKIM-Signature fields (RFC 6376), relaxed/relaxed, from a message's header
 * and the hash of its body. It needs no key: a field is drafted, and completed once its digest has
 * been signed. */
#ifndef GODWIT_PROTO_DKIM_H
#define GODWIT_PROTO_DKIM_H

#include "proto/dkim_key.h"

/* One signature to make. All is borrowed, and all text has passed the checks below. */
struct dkim_order {
    const char *domain, *selector;
    bool is_ed25519;
    /* Names of fields, separated by ':'. Every field of such a name is signed, and From always. */
    struct span fields; /* Empty for the usual ones. */
    struct span more_fields;
    struct span oversigned; /* A field of such a name that is added later breaks the signature. */
    bool timestamp;
    int64_t lifetime_s; /* 0 for no expiry; any other implies a timestamp. */
    enum dkim_hash hash;
    const char *body_hash;
};

struct dkim_digest {
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size;
};

/* Appends one field as far as "b=". header is as in proto/header.h. False if OpenSSL refuses. */
bool dkim_draft(const struct dkim_order *order, struct span header, int64_t now_s, struct buf *out,
                struct dkim_digest *digest);
void dkim_complete(struct span signature, struct buf *out); /* Appends the rest, from Base64. */

bool dkim_is_name(struct span name); /* Of a domain or a selector. */
bool dkim_is_field_list(struct span names);
bool dkim_is_body_hash(struct span text, enum dkim_hash hash);

#endif
