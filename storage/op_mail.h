/* storage/op_mail.h - the operations that store, find, claim and remove mail, and their replies. */
#ifndef GODWIT_STORAGE_OP_MAIL_H
#define GODWIT_STORAGE_OP_MAIL_H

#include "base/clock.h"
#include "storage/fault.h"
#include "storage/fields.h"

enum {
    STORE_CHUNK_SIZE = 261120, /* GridFS's. */
    STORE_PURGE_SLICE = 32,    /* Chunks removed in one go. */
};

#define MARKER_LEASE_MS fault_interval(3 * MINUTE_MS)
#define MARKER_BEAT_MS fault_interval(MINUTE_MS)

/* A hold adds this, some 7000 years, to a row's due time, so no program that shares the queue sends
 * it. Such a row does not expire. */
#define STORE_HOLD_MS INT64_C(220000000000000)
/* What a row has in place of a reply while it waits for the time that its sender chose. The words
 * are ZoneMTA's. */
#define RESPONSE_SCHEDULED "Deferred by router"

/* An ObjectId, made before the first write so that a repeated one collides instead of duplicating.
 * The embedded store goes by id and seq, and returns zeroes. */
struct store_key {
    unsigned char bytes[12];
};

struct store_key store_key_new(int64_t unix_ms);
struct store_key store_key_at(int64_t unix_ms); /* The lowest that was made in that second. */
int64_t store_key_time_ms(struct store_key key);
bool store_key_equal(struct store_key a, struct store_key b);

/* One recipient of one message. */
struct store_row {
    struct store_key key;
    const char *id, *seq, *zone, *domain, *recipient, *session_id;
    const char *flow; /* Rows of one zone and domain are claimed flow by flow; "" for most. */
    int64_t due_ms, created_ms;
    int64_t defer_count, first_deferred_ms, last_deferred_ms; /* The times are 0 until deferred. */
    const char *response;                                     /* Written only. */
    struct span trace;                                        /* Written only: a BSON array. */
    struct span fields; /* What else the row holds, as BSON. */
};

void store_row_put(struct buf *out, const struct store_row *item);
bool store_row_next(struct wire *items, struct store_row *item);

/* A stored message, as STORE_LOAD returns it. */
struct store_message {
    struct store_key file;
    int64_t length, chunk_count; /* The length is -1 if its writer stored none. */
    struct span envelope;        /* Empty if its writer never stored one. */
    struct span first_chunk;     /* The body, if it is one small chunk. */
};

void store_message_put(struct buf *out, const struct store_message *item);
bool store_message_next(struct wire *items, struct store_message *item);

/* The unclaimed rows of one domain and flow. */
struct store_flow {
    const char *domain, *name;
    bool due;
};

void store_flow_put(struct buf *out, const struct store_flow *item);
bool store_flow_next(struct wire *items, struct store_flow *item);

struct store_marker {
    struct store_key file;
    const char *id;
    bool was_writing;
    bool named; /* A delivery names the message, so it stays. */
};

void store_marker_put(struct buf *out, const struct store_marker *item);
bool store_marker_next(struct wire *items, struct store_marker *item);

extern const struct packed_field store_row_fields[], store_message_fields[];

/* STORE_APPEND makes or extends the marker, and stores the chunk, a full one, if there is one. Its
 * flush may be left to the commit. STORE_LOST if the marker was taken over.
 * STORE_COMMIT does the same, then stores the message, inserts its rows as claimed, and clears the
 * marker. The id must be new. After anything but STORE_DONE, withdraw it with STORE_REMOVE. */
struct store_upload {
    const char *id;
    struct store_key file;
    bool opens;       /* This is the upload's first operation. */
    bool frees_space; /* It is a notice, which lets a row go, so it may use the disk's reserve. */
    bool replaces;    /* An append whose chunk takes the place of an earlier one. */
    int64_t chunk_number;
    struct span chunk;
    /* Only a commit has these. */
    int64_t length, chunk_count, began_ms;
    struct span envelope, rows;
};

/* Removes the rows, and the message if no row names it then. STORE_MORE if that takes more than one
 * go: STORE_PURGE does the rest. */
struct store_remove {
    const char *id;
    struct store_key file;
    int64_t chunk_count;
    struct span rows;
};

/* The file is only needed to change or remove the message. */
struct store_message_name {
    const char *id;
    struct store_key file;
};

/* Replies the chunk's bytes, or STORE_MISSING. */
struct store_read {
    const char *id;
    struct store_key file;
    int64_t chunk_number;
};

/* Claims a flow's due rows, oldest first, and replies each store_row. */
struct store_claim {
    const char *zone, *domain, *flow;
    int64_t due_by_ms, limit;
};

/* The same for the unheld rows of any zone that are overdue. */
struct store_claim_expired {
    int64_t due_before_ms, limit;
};

/* Replies the store_flow of each due row. STORE_SCAN looks at the rows that fell due last, and
 * STORE_SCAN_OLDEST at those that fell due first. */
struct store_scan {
    const char *zone;
    int64_t due_by_ms, limit;
};

/* Replies each store_flow in order, among them all that have due rows. */
struct store_walk {
    const char *zone, *after_domain, *after_flow;
    int64_t due_by_ms, limit;
};

#endif
