/* storage/op_repair.h - the operations by which a queue is checked, repaired and moved. Lists of
 * ids are packed by wire_put_text(). */
#ifndef GODWIT_STORAGE_OP_REPAIR_H
#define GODWIT_STORAGE_OP_REPAIR_H

#include "storage/op_mail.h"

/* Replies a listed_message for each of the ids that has one, or with no ids for those after
 * after_id. Both go in the order of ids, as the ids must too. */
struct store_list_messages {
    struct span ids;
    const char *after_id;
    int64_t limit;
};

struct listed_message {
    const char *id;
    struct store_message stored;
    bool at_hand;    /* stored.first_chunk is the whole body, and has the right length. */
    bool named;      /* By a row. Looked up after the message, and before its marker. */
    bool marked;     /* It is being uploaded or removed, or was. */
    bool settled;    /* So old that no program can still be about to add its rows. */
    bool superseded; /* The next one has the same id, and counts instead. Has no envelope here. */
    int64_t stored_ms;
};

void listed_message_put(struct buf *out, const struct listed_message *item);
bool listed_message_next(struct wire *items, struct listed_message *item);

struct store_finding {
    enum finding_kind {
        FINDING_DATABASE,
        FINDING_LOST,
        FINDING_MENDABLE_ROW,
        FINDING_UNUSABLE_ROW,
        FINDING_STRANDED_ROW,
        FINDING_KINDS
    } kind;
    const char *id; /* Of the message that it concerns, or "". */
    const char *detail;
};

void store_finding_put(struct buf *out, const struct store_finding *item);
bool store_finding_next(struct wire *items, struct store_finding *item);

struct store_user {
    const char *instance_id;
    const char *host; /* "" for one that holds no lease, and only has rows locked. */
    bool leased;
};

void store_user_put(struct buf *out, const struct store_user *item);
bool store_user_next(struct wire *items, struct store_user *item);

/* Replies each listed_chunk from that number on. What lies beyond the length has a number beyond
 * the last. */
struct store_list_chunks {
    const char *id;
    struct store_key file;
    int64_t length, from_number;
};

struct listed_chunk {
    int64_t number;
    struct span bytes;
};

void listed_chunk_put(struct buf *out, const struct listed_chunk *item);
bool listed_chunk_next(struct wire *items, struct listed_chunk *item);

/* Replies each store_marker that has expired, after the given one. */
struct store_list_expired {
    const char *after_id;
    struct store_key after_file;
    int64_t limit;
};

/* Inserts as claimed the rows whose seq the message lacks, and replies its store_row for each seq.
 * The seqs must differ. */
struct store_add_rows {
    const char *id;
    struct span rows;
};

struct store_set_envelope {
    const char *id;
    struct store_key file;
    struct span envelope;
};

/* Removes what the body has beyond that size. */
struct store_trim {
    const char *id;
    struct store_key file;
    int64_t length, chunk_count;
};

#endif
