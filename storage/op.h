/* storage/op.h - what can be asked of a store, and its packed form between processes.
 * Every operation can be run again after an unknown result without doing harm. */
#ifndef GODWIT_STORAGE_OP_H
#define GODWIT_STORAGE_OP_H

#include "base/clock.h"
#include "base/wire.h"
#include "storage/fault.h"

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
bool store_key_equal(struct store_key a, struct store_key b);

/* One recipient of one message. Texts are borrowed and never NULL once unpacked. */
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

void store_row_put(struct buf *out, const struct store_row *row);
bool store_row_next(struct wire *rows, struct store_row *row); /* False at the end. */

/* A stored message, as STORE_LOAD returns it. */
struct store_message {
    struct store_key file;
    int64_t length, chunk_count; /* The length is -1 if its writer stored none. */
    struct span envelope;        /* Empty if its writer never stored one. */
    struct span first_chunk;     /* The body, if it is one small chunk. */
};

void store_message_put(struct buf *out, const struct store_message *message);
bool store_message_get(struct wire *in, struct store_message *message);

/* The unclaimed rows of one domain and flow. */
struct store_flow {
    const char *domain, *name;
    bool due;
};

void store_flow_put(struct buf *out, const struct store_flow *flow);
bool store_flow_next(struct wire *flows, struct store_flow *flow);

struct store_marker {
    struct store_key file;
    const char *id;
    bool was_writing;
    bool named; /* A delivery names the message, so it stays. */
};

void store_marker_put(struct buf *out, const struct store_marker *marker);
bool store_marker_next(struct wire *markers, struct store_marker *marker);

/* Whatever else must outlive a restart: a small value under a key, on a named shelf. On MongoDB all
 * nodes share the shelves. Keys are UTF-8, and a shelf's name holds no slash. */
struct store_record {
    const char *key;
    int64_t expires_ms; /* 0 for never. */
    struct span value;
};

void store_record_put(struct buf *out, const struct store_record *record);
bool store_record_next(struct wire *records, struct store_record *record);

/* Each lists the fields of store_op that it reads. The order counts: those that run alone
 * must stay together, for store_op_runs_alone(). */
enum store_op_kind {
    /* For the writer, any mix in one batch; done means durable. */
    /* id, file, opens, chunk_number, chunk. Makes or extends the marker, and stores the chunk,
     * a full one, if there is one. Its flush may be left to the commit. STORE_LOST if the marker
     * was taken over. */
    STORE_APPEND,
    /* The same, then with length, chunk_count, envelope, rows and time_ms (when the upload began)
     * stores the message, inserts the rows as claimed, and clears the marker. After anything but
     * STORE_DONE, withdraw it with STORE_REMOVE. The id must be new. */
    STORE_COMMIT,
    /* id, file, chunk_count, rows. Removes the rows, and the message if no row names it then.
     * STORE_MORE if that takes more than one go: STORE_PURGE does the rest. */
    STORE_REMOVE,
    STORE_PURGE,   /* id, file. One slice of a delete whose marker stands; STORE_MORE until done. */
    STORE_DEFER,   /* rows. Writes their new schedule and ends the claim. */
    STORE_RELEASE, /* rows. Ends the claim and changes nothing else. */
    STORE_CLAIM,   /* zone, domain, flow, time_ms, limit. Replies due rows, oldest first. */
    /* shelf, id (the key), time_ms (when it expires), value. Replaces any record of that key.
     * A batch's records are written before its rows change. */
    STORE_PUT_RECORD,
    STORE_DROP_RECORD, /* shelf, id. */
    /* As STORE_PUT_RECORD, and expected. Leaves alone a live record with any other value than that.
     * Replies the value that the record has afterwards. */
    STORE_SWAP_RECORD,
    /* On MongoDB only; see storage/node.h. */
    STORE_RENEW, /* Must come first in its batch. */
    STORE_ADOPT,
    STORE_ADOPT_DUE,

    /* For the writer, each in a batch of its own. STORE_MORE if the limit cut it short. */
    STORE_CLAIM_EXPIRED, /* time_ms, limit. Replies unheld rows of any zone due before then. */
    STORE_LIST_CLAIMED,  /* limit. Replies the rows that this instance has claimed. */
    STORE_COLLECT,       /* Takes over expired markers and replies them. Purge the unnamed. */
    STORE_SWEEP,         /* Gives old orphans that have no marker an expired one. */
    STORE_COMPACT,       /* Returns free space to the file system. May reply the ms it took. */

    /* For either worker, in a batch of its own. */
    /* shelf, id, limit. Replies live records in key order, from id itself on. */
    STORE_LIST_RECORDS,

    /* For operators, each in a batch of its own; storage/query.h has the types. For the writer: */
    STORE_CLAIM_NAMED, /* rows. Claims those that nobody has, and replies them as they are now. */
    STORE_MOVE,        /* rows. Writes their zone and due time, and ends the claim. */
    /* value (any number of suppressions). Both go by the keys. */
    STORE_ADD_SUPPRESSED,
    STORE_DROP_SUPPRESSED,

    /* The same, for the reader. STORE_MORE until done. */
    /* value (a row_search), time_ms (now), limit. Replies a span with the position reached, how
     * many rows it examined, and found rows. */
    STORE_FIND,
    STORE_ENVELOPE, /* id. Replies all of it, or STORE_MISSING. */
    /* value (empty at first), time_ms (now), limit. Replies a span with the next value, and
     * tallies. */
    STORE_TALLY,
    /* These two, for either worker: file (a key), limit. Each replies roughly how many entries
     * there are (0 if no other program can write them), then the nearest on its side of the key. */
    STORE_SUPPRESSED_AFTER,
    STORE_SUPPRESSED_BEFORE,
    STORE_MATCH_SUPPRESSED, /* value (a suppression), limit. Replies entries with either text. */

    /* To check, repair and move a queue; see storage/inventory.h. */
    STORE_LIST_MESSAGES,
    STORE_LIST_CHUNKS,
    STORE_LIST_STRAYS,
    STORE_LIST_EXPIRED,
    STORE_LIST_USERS,
    STORE_NEXT_SHELF,
    STORE_COUNT,
    STORE_CHECK,
    STORE_REBUILD,
    STORE_ADD_ROWS,
    STORE_SET_ENVELOPE,
    STORE_HASTEN,
    STORE_TRIM,
    STORE_EXPIRE_MARKERS,

    /* For the reader. */
    STORE_LOAD, /* id. Replies a store_message, or STORE_MISSING. */
    STORE_READ, /* id, file, chunk_number. Replies the chunk's bytes, or STORE_MISSING. */
    /* These reply flows, among them those that have rows due by time_ms. */
    STORE_SCAN,           /* zone, time_ms, limit. Looks at the rows that fell due last. */
    STORE_SCAN_OLDEST,    /* The same, for those that fell due first. */
    STORE_WALK,           /* zone, time_ms, limit, domain, flow. In order, after that one. */
    STORE_COUNT_ASSIGNED, /* On MongoDB only; see storage/node.h. */

    STORE_OP_KINDS
};

enum store_result {
    STORE_AGAIN, /* Not settled, and perhaps partly done: run it again with `replay` set. */
    STORE_DONE,
    STORE_MORE,
    STORE_MISSING,
    STORE_LOST,
    STORE_FULL,
    STORE_DAMAGED,     /* What it needs is damaged, so repeating it is no use. Replies the cause. */
    STORE_UNAVAILABLE, /* Never from a store: whoever waited for it gave up. */
    STORE_RESULTS
};

struct store_op {
    enum store_op_kind kind;
    const char *id;
    struct store_key file;
    bool opens;       /* The upload's first operation. For leases, see storage/node.h. */
    bool frees_space; /* A notice, which lets a row go: it may dip into the disk's reserve. */
    int64_t chunk_number, chunk_count, length;
    struct span chunk, envelope;
    struct span rows; /* Packed by store_row_put(). */
    const char *zone, *domain, *flow;
    const char *shelf;
    struct span value, expected;
    int64_t time_ms, limit;

    bool replay;
    enum store_result result;
    struct buf reply; /* Whoever runs the batch frees it. */
};

bool store_op_runs_alone(enum store_op_kind kind);
bool store_op_uploads(const struct store_op *op);
bool store_op_changes_record(const struct store_op *op);

void store_op_put(struct buf *out, const struct store_op *op); /* Up to `limit`. */
bool store_op_get(struct wire *in, struct store_op *op);

#endif
