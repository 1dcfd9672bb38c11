/* storage/backend.h - what a back end gives to store.c and to the code that both share.
 * A function that returns false has called store_fail(), or wants its batch run again at once. */
#ifndef GODWIT_STORAGE_BACKEND_H
#define GODWIT_STORAGE_BACKEND_H

#include "storage/store.h"

enum {
    STORE_REPLY_BUDGET = 8 << 20, /* A batch stops gathering replies once it has this much. */
    STORE_SWEEP_SLICE = 500,
    CHUNKS_LISTED = 16,
};

/* An orphan with no marker may be another program's upload, so it is left alone for this long. */
#define ORPHAN_AGE_MS (10 * MINUTE_MS)

struct store_batch {
    struct store_op *ops;
    size_t count;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): op is a name being declared. */
#define FOR_EACH_OP(op, batch)                                                                     \
    for (struct store_op *op = (batch).ops; op < (batch).ops + (batch).count; op++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define FOR_EACH_ROW(row, packed)                                                                  \
    for (struct wire rows_ = { .rest = (packed) }; store_row_next(&rows_, &(row));)

typedef bool store_op_fn(struct store *store, struct store_op *op);

typedef bool row_visit_fn(void *arg, const struct found_row *found); /* False to stop. */
typedef void envelope_visit_fn(void *arg, const char *id, struct span envelope);

/* The least of an envelope that is wanted. */
enum envelope_part { ENVELOPE_SENDER, ENVELOPE_SENDER_AND_HEADER, ENVELOPE_WHOLE };

struct tallying;

struct store_backend {
    bool (*connect)(struct store *store); /* Before every batch. */
    bool (*write)(struct store *store, struct store_batch batch);
    bool (*read)(struct store *store, struct store_batch batch);
    /* After an operation has met damage on its own, does as much of it as can be done. False if
     * that is nothing. May be NULL. */
    store_op_fn *salvage;
    void (*tidy)(struct store *store); /* May be NULL. */
    void (*close)(struct store *store);

    /* For the collector. */
    /* Atomically turns one expired marker into a live `deleting` one. marker->id is NULL if there
     * was none, and otherwise lasts until the next takeover. */
    bool (*take_expired_marker)(struct store *store, struct store_marker *marker);
    bool (*find_delivery)(struct store *store, struct store_marker *marker); /* Sets `named`. */
    /* Drops the marker last taken over, unless somebody has set it since. */
    bool (*drop_taken_marker)(struct store *store, const struct store_marker *marker);

    /* For search.c and tally.c, which match and count. */
    /* After the search's position, in its order. Of the filter, only the id need be heeded, or the
     * zone if the order is by due time. */
    bool (*each_row)(struct store *store, const struct row_search *search, int64_t limit,
                     row_visit_fn *visit, void *arg);
    bool (*each_envelope)(struct store *store, const char *const *ids, size_t count,
                          enum envelope_part part, envelope_visit_fn *visit, void *arg);
    /* `from` is empty at the start, and otherwise what it last gave tallying_stop_at(). */
    bool (*tally)(struct store *store, struct span from, struct tallying *tallying);

    /* By kind, the operations that run in a batch of their own. The result is STORE_DONE unless
     * they change it. One that is NULL gives STORE_UNSUPPORTED, as write() and read() do
     * for one that they lack. */
    store_op_fn *alone[STORE_OP_KINDS];
};

/* The first member of each back end's own struct. */
struct store {
    const struct store_backend *backend;
    struct store_settings settings;
    struct buf error;
    bool blames_item; /* The error is the fault of one stored item; see storage/damage.h. */
    int64_t clock_offset_ms;
    struct buf taken_id; /* Of the marker that was last taken over. */
};

bool store_fail_by(struct store *store, bool blames_item, const char *format, ...) PRINTF_LIKE(3);
#define store_fail(store, ...) store_fail_by(store, false, __VA_ARGS__) /* Both return false. */
/* Follows every step that changes the store. False only if a test says that it failed. The
 * step may be NULL. */
bool store_step_done(struct store *store, const char *step);
/* Call it for each item that is added to a reply. False, with STORE_MORE as the result, if that was
 * the last that the limit or the budget allows. */
bool store_count_reply(struct store_op *op, int64_t limit);
bool store_batch_over_budget(struct store_batch batch);
/* False while an unlock is being repeated: it would undo a new claim on the same row. */
bool store_batch_may_claim(struct store_batch batch);

/* Counts the message in, or cuts the listing short before it. A body counts whole even if it is not
 * at hand, so that working through one reply takes a bounded time. */
bool listing_admits(struct store_op *op, int64_t *bytes, const struct store_message *message);

store_op_fn store_do_nothing; /* For an operation that has no work to do in some store. */
store_op_fn collector_run;
store_op_fn search_run, envelope_run; /* search.c */

/* tally.c */
store_op_fn tally_run;
void tallying_count(struct tallying *tallying, const char *zone, const char *domain,
                    const char *flow, int64_t due_ms);
bool tallying_wants_flows(const struct tallying *tallying);
bool tallying_is_full(const struct tallying *tallying); /* Then stop, as soon as that can be. */
/* Copies the back end's own account of the first row that it has not counted. */
void tallying_stop_at(struct tallying *tallying, struct span position);

struct store *embedded_open(const struct store_settings *settings, struct buf *error);
struct store *mongo_open(const struct store_settings *settings, struct buf *error);

#endif
