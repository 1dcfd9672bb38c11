/* storage/op.h - what can be asked of a store, and its packed form between processes. Every
 * operation can be run again after an unknown result without doing harm. One with a limit gives
 * STORE_MORE if that cut it short. The headers included here have the arguments and replies. */
#ifndef GODWIT_STORAGE_OP_H
#define GODWIT_STORAGE_OP_H

#include "storage/op_mail.h"
#include "storage/op_nodes.h"
#include "storage/op_records.h"
#include "storage/op_repair.h"
#include "storage/op_search.h"

/* Each names the member of store_op that holds its arguments. Those that change the store are for
 * the writer, and done means durable. */
enum store_op_kind {
    /* Mail */
    STORE_APPEND,  /* upload */
    STORE_COMMIT,  /* upload */
    STORE_REMOVE,  /* remove */
    STORE_PURGE,   /* message. One slice of a delete whose marker stands; STORE_MORE until done. */
    STORE_DEFER,   /* row_list. Writes their new schedule, and ends the claim. */
    STORE_MOVE,    /* row_list. Writes their zone and due time, and ends the claim. */
    STORE_RELEASE, /* row_list. Ends the claim, and changes nothing else. */
    STORE_CLAIM,   /* claim */
    STORE_CLAIM_EXPIRED, /* claim_expired */
    STORE_CLAIM_NAMED,   /* row_list. Claims those that nobody has, and replies them afresh. */
    STORE_LIST_CLAIMED,  /* most_listed, claimant. Replies each store_row that it has claimed. */
    STORE_LOAD,          /* message. Replies a store_message, or STORE_MISSING. */
    STORE_READ,          /* read */
    STORE_SCAN,          /* scan */
    STORE_SCAN_OLDEST,   /* scan */
    STORE_WALK,          /* walk */
    STORE_COLLECT,       /* Takes over expired markers, and replies each. Purge those not named. */
    STORE_SWEEP,         /* Gives old orphans that have no marker an expired one. */
    STORE_COMPACT,       /* Returns free space to the file system. May reply the ms that it took. */

    /* Records */
    STORE_PUT_RECORD,        /* change_record */
    STORE_DROP_RECORD,       /* change_record */
    STORE_SWAP_RECORD,       /* change_record */
    STORE_LIST_RECORDS,      /* list_records */
    STORE_NEXT_SHELF,        /* after_shelf. Replies the next shelf's name, or STORE_MISSING. */
    STORE_ADD_SUPPRESSED,    /* suppressions. Replaces any entry with the same key. */
    STORE_DROP_SUPPRESSED,   /* suppressions. Goes by their keys. */
    STORE_SUPPRESSED_AFTER,  /* list_suppressed */
    STORE_SUPPRESSED_BEFORE, /* list_suppressed */
    STORE_MATCH_SUPPRESSED,  /* match_suppressed */

    /* Search */
    STORE_FIND,     /* find */
    STORE_TALLY,    /* tally */
    STORE_ENVELOPE, /* message. Replies all of its envelope, or STORE_MISSING. */

    /* Nodes */
    STORE_RENEW,          /* renew */
    STORE_ADOPT,          /* adopt */
    STORE_ADOPT_DUE,      /* adopt_due */
    STORE_COUNT_ASSIGNED, /* Replies a store_assigned for each instance that has rows. */

    /* Repair */
    STORE_LIST_MESSAGES, /* list_messages */
    STORE_LIST_CHUNKS,   /* list_chunks */
    /* strays_after (zero at first). Replies the key to go on from, and then a store_marker for each
     * body that has no message and no marker, and that nobody can still be writing. */
    STORE_LIST_STRAYS,
    STORE_LIST_EXPIRED, /* list_expired */
    STORE_LIST_USERS,   /* Replies a store_user for each other instance that is at work. */
    /* most_counted (0 for a rough count). Replies how many rows, and then how many messages. */
    STORE_COUNT,
    /* Replies a store_finding for each fault in the database's own file, and for each malformed
     * row. The writer mends the rows that it can. */
    STORE_CHECK,
    /* Replaces the database's file by one with all that can be read of it, and replies a
     * store_finding for each item that is lost. No other process may have the store open. */
    STORE_REBUILD,
    STORE_ADD_ROWS,       /* add_rows */
    STORE_SET_ENVELOPE,   /* set_envelope */
    STORE_HASTEN,         /* message. Makes its rows due that are neither held nor claimed. */
    STORE_TRIM,           /* trim */
    STORE_EXPIRE_MARKERS, /* marked_ids (none for all). Replies how many it expired. */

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
    STORE_UNSUPPORTED, /* This back end, or this worker, lacks the operation. */
    STORE_UNAVAILABLE, /* Never from a store: whoever waited for it gave up. */
    STORE_RESULTS
};

struct store_op {
    enum store_op_kind kind;
    union {
        struct store_upload upload;
        struct store_remove remove;
        struct store_read read;
        struct store_claim claim;
        struct store_claim_expired claim_expired;
        struct store_scan scan;
        struct store_walk walk;
        struct store_change_record change_record;
        struct store_list_records list_records;
        struct store_list_suppressed list_suppressed;
        struct store_match_suppressed match_suppressed;
        struct store_find find;
        struct store_tally tally;
        struct store_renew renew;
        struct store_adopt adopt;
        struct store_adopt_due adopt_due;
        struct store_list_messages list_messages;
        struct store_list_chunks list_chunks;
        struct store_list_expired list_expired;
        struct store_add_rows add_rows;
        struct store_set_envelope set_envelope;
        struct store_trim trim;
        struct store_message_name message;
        struct span row_list;     /* Packed by store_row_put(), as are all lists of rows. */
        struct span suppressions; /* Packed by suppression_put(). */
        struct span marked_ids;
        const char *after_shelf;
        struct store_key strays_after;
        struct {
            int64_t most_listed;
            const char *claimant; /* An instance; "" for this one. */
        };
        int64_t most_counted;
    };

    bool replay;
    enum store_result result;
    struct buf reply; /* Whoever runs the batch frees it. */
    int64_t replied;  /* How many items the back end has put in the reply. */
};

/* The others may share a batch: any mix of writes, or any mix of reads. */
bool store_op_runs_alone(enum store_op_kind kind);
bool store_op_uploads(const struct store_op *op);
bool store_op_changes_record(const struct store_op *op);
struct span store_op_rows(const struct store_op *op); /* Those that a batch writes; often none. */
const char *store_op_message_id(const struct store_op *op); /* "" unless it is about one. */

/* These three deal with the kind and the arguments. */
void store_op_put(struct buf *out, const struct store_op *op);
bool store_op_get(struct wire *in, struct store_op *op);
void store_op_fill_texts(struct store_op *op); /* Makes NULL texts "", as packing does. */

#endif
