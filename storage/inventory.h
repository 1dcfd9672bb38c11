/* storage/inventory.h - the operations by which a queue is checked, repaired and moved. Each runs
 * in a batch of its own, and gives STORE_MORE if it was cut short. An op's "ids" are in `value`,
 * each packed by wire_put_text(). Texts are borrowed, and are never NULL once unpacked.
 *
 * For the reader or the writer:
 * STORE_LIST_MESSAGES: limit, and ids or else id. Replies a listed_message for each of the ids
 *     that has one, or for those after id. Both go in the order of ids, as the ids must too.
 * STORE_LIST_CHUNKS: id, file, length, chunk_number. Replies the chunks from that one on, each as
 *     its number and its bytes. What lies beyond the length has a number beyond the last.
 * STORE_LIST_STRAYS: file (zero, then as replied). Replies a key, and a store_marker that would
 *     name each body that has no message and no marker, and that nobody can still be writing.
 * STORE_LIST_EXPIRED: id and file (of the last one), limit. Replies the expired markers.
 * STORE_LIST_USERS: replies a store_user for each other instance that is at work on MongoDB.
 * STORE_NEXT_SHELF: shelf. Replies the next name of a shelf with records, or STORE_MISSING.
 * STORE_COUNT: limit. Replies how many rows and how many messages there are: exactly, up to the
 *     limit, or roughly if that is 0.
 * STORE_CHECK: replies a store_finding for each fault in the database's own file, and for each
 *     malformed row. The writer mends those that it can.
 *
 * For the writer:
 * STORE_REBUILD: replaces the database's file by one with all that can be read of it, and replies
 *     a store_finding for each item that is lost. No other process may have the store open.
 * STORE_ADD_ROWS: id, rows (with different seqs). Inserts as claimed those whose seq the message
 *     lacks, and replies its row for each seq.
 * STORE_SET_ENVELOPE: id, file, envelope.
 * STORE_HASTEN: id. Makes the message's rows due that are neither held nor claimed.
 * STORE_TRIM: id, file, length, chunk_count. Removes what the body has beyond that.
 * STORE_EXPIRE_MARKERS: ids, or none for all. Replies how many it left to the collector. */
#ifndef GODWIT_STORAGE_INVENTORY_H
#define GODWIT_STORAGE_INVENTORY_H

#include "storage/op.h"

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

void listed_message_put(struct buf *out, const struct listed_message *message);
bool listed_message_next(struct wire *messages, struct listed_message *message);

struct store_finding {
    enum finding_kind {
        FINDING_DATABASE,
        FINDING_LOST,
        FINDING_MENDABLE_ROW,
        FINDING_UNUSABLE_ROW,
        FINDING_KINDS
    } kind;
    const char *id; /* Of the message that it concerns, or "". */
    const char *detail;
};

void store_finding_put(struct buf *out, const struct store_finding *finding);
bool store_finding_next(struct wire *findings, struct store_finding *finding);

struct store_user {
    const char *instance_id;
    const char *host; /* "" for one that holds no lease, and only has rows locked. */
    bool leased;
};

void store_user_put(struct buf *out, const struct store_user *user);
bool store_user_next(struct wire *users, struct store_user *user);

#endif
