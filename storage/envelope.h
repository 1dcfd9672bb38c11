/* storage/envelope.h - what is stored about a message beside its body: ZoneMTA's `metadata.data`.
 * Both stores hold it as BSON and it crosses between processes as BSON, so keys that other
 * programs wrote are kept without being understood. */
#ifndef GODWIT_STORAGE_ENVELOPE_H
#define GODWIT_STORAGE_ENVELOPE_H

#include <bson/bson.h>

#include "base/json.h"
#include "proto/dsn_parameters.h"

enum { ENVELOPE_TENANT_SIZE = 65 }; /* Holds any tenant's name. */

/* Texts are borrowed; NULL stands for a missing, null or false value. */
/* Plugins put keys of their own into envelopes, and "tenant" is a likely one. */
#define ENVELOPE_TENANT_KEY "_tenant"
#define ENVELOPE_CAUSED_BY_KEY "_causedBy"
#define ENVELOPE_REQUIRE_TLS_KEY "_requireTLS"
#define ENVELOPE_PREFER_TLS_KEY "_requireTLSIfPossible"
#define ENVELOPE_TLS_OPTIONAL_KEY "_tlsOptional"

/* What a message says of its own transport (RFC 8689). Of several, the strictest counts. */
enum tls_demand {
    TLS_AS_USUAL,
    TLS_OPTIONAL,             /* "TLS-Required: No". Encoding takes this one from the header. */
    TLS_REQUIRED_IF_POSSIBLE, /* A notice about REQUIRETLS mail, which quotes no body. */
    TLS_REQUIRED,             /* REQUIRETLS. */
};

struct envelope {
    const char *id, *session_id, *interface;
    const char *from; /* "" for the null sender; never NULL once decoded. */
    const char *origin, *origin_host, *trans_host, *trans_type, *user;
    /* Only the way in sets these two: a client, header or hook cannot. */
    const char *tenant;    /* The customer whose mail it is, or whose mail caused it. */
    const char *caused_by; /* Of a notice: the user who sent the message that it is about. */
    const char *tags;      /* As in proto/tags.h. Unchecked once decoded. */
    const char *tls_version, *tls_cipher;
    const char *message_id;
    const char *hash_algorithm, *body_hash, *source_md5;
    int64_t time_ms; /* 0 if unknown. */
    int64_t body_size;
    bool ascii_body;     /* Stored only when true, and only for a body of several chunks. */
    bool smtputf8;       /* The client asked for it. Stored only when true. */
    struct dsn_mail dsn; /* Unchecked once decoded. */
    enum tls_demand tls_demand;
    /* Once decoded, where to find any key but these, "to" and the header's: the document, or
     * nothing if it has no other, as is usual. Each search of a document reads all of its keys. */
    struct span extras;

    /* Written, and not read back. */
    const char *const *to;
    size_t to_count;
    const char *tls_standard_cipher; /* The IANA name, if it is not tls_cipher. */
    const char *sending_zone;
    bool from_header; /* The header names the sender and the recipients. */
};

/* The user who answers for the message, so for a notice the one who caused it. May be NULL. */
static inline const char *envelope_user(const struct envelope *envelope)
{
    return envelope->user != NULL ? envelope->user : envelope->caused_by;
}

/* Leaves room for the rest of a files document under MongoDB's 16 MiB. */
enum { ENVELOPE_SIZE_LIMIT = 15 << 20 };

/* An envelope is made in three steps, as hooks may change it between them. Text that is not UTF-8
 * is mended, and a header is as in proto/header.h. First the keys that are known on arrival: */
void envelope_encode_arrival(const struct envelope *envelope, struct buf *out);
/* Then those that repeat what the header says. bcc holds the values of removed Bcc fields. */
void envelope_encode_summary(struct span header, struct span bcc, struct buf *out);
/* At last the whole document, from an object that has all keys but "headers". The caller checks
 * its size against ENVELOPE_SIZE_LIMIT. */
void envelope_encode_json(json_t *object, struct span header, struct buf *out);
/* Takes the three steps at once, for an envelope that no hook sees. */
void envelope_encode(const struct envelope *envelope, struct span header, struct span bcc,
                     int64_t defer_until_ms, struct buf *out);

/* The result points into document. False if that is not BSON. Skips the header: see below. */
bool envelope_decode(struct span document, struct envelope *envelope);
/* Appends the stored header as in proto/header.h, back from Latin-1. Whatever wrote it, the
 * result has no bare CR or LF and no empty line. */
void envelope_header(struct span document, struct buf *out);

/* Finds a delivery field such as "skipBounce" in the envelope, else among the row's own fields.
 * Either document may be empty. The iterator points into them. */
bool envelope_find(struct span document, struct span row_fields, const char *key,
                   bson_iter_t *found);

#define ENVELOPE_BATCH_KEY "batchId" /* Of a message that is one of a large batch. */

#define ENVELOPE_DAMAGE_KEY "_damaged"
/* Why the message cannot be sent, if `godwitctl fsck` has given it up; else NULL. */
const char *envelope_damage(struct span document);

/* Appends a row's own fields, as BSON: nothing if neither parameter was given. */
void row_fields_encode(const struct dsn_rcpt *dsn, struct buf *out);
/* The attempts that came before their time, and so used up no retry. All 0 if there were none. */
#define ROW_EARLY_KEY "_early"
struct early_attempts {
    int64_t count;
    int64_t latest; /* The row's count of deferrals after the last of them. */
    int64_t due_ms; /* The time that it stayed due at. */
};
struct early_attempts row_fields_early(struct span row_fields);
/* Appends a copy of row_fields that has these values. */
void row_fields_with_early(struct span row_fields, struct early_attempts early, struct buf *out);
/* The result points into row_fields, which may be empty, and is unchecked. */
struct dsn_rcpt row_fields_dsn(struct span row_fields);

#endif
