/* storage/steering.h - what a back end gives to the operations of storage/query.h. Back ends only
 * list; matching and counting are the same for both. Failures are as in storage/backend.h. */
#ifndef GODWIT_STORAGE_STEERING_H
#define GODWIT_STORAGE_STEERING_H

#include "storage/backend.h"
#include "storage/query.h"

typedef bool row_visit_fn(void *arg, const struct found_row *found); /* False to stop. */
typedef void envelope_visit_fn(void *arg, const char *id, struct span envelope);

/* The least of an envelope that is wanted. */
enum envelope_part { ENVELOPE_SENDER, ENVELOPE_SENDER_AND_HEADER, ENVELOPE_WHOLE };

struct tallying;

struct steering_backend {
    /* After the search's position, in its order. Of the filter, only the id need be heeded, or the
     * zone if the order is by due time. */
    bool (*each_row)(struct store *store, const struct row_search *search, int64_t limit,
                     row_visit_fn *visit, void *arg);
    bool (*each_envelope)(struct store *store, const char *const *ids, size_t count,
                          enum envelope_part part, envelope_visit_fn *visit, void *arg);
    /* `from` is empty at the start, and otherwise what it last gave tallying_stop_at(). */
    bool (*tally)(struct store *store, struct span from, struct tallying *tallying);

    bool (*claim_named)(struct store *store, struct store_op *op);
    bool (*move)(struct store *store, const struct store_op *op);

    bool (*suppress)(struct store *store, const struct suppression *entry);
    bool (*unsuppress)(struct store *store, struct store_key key);
    bool (*list_suppressed)(struct store *store, struct store_op *op);
    bool (*match_suppressed)(struct store *store, const struct suppression *wanted,
                             struct store_op *op);
};

extern const struct steering_backend embedded_steering, mongo_steering;

bool steering_run(struct store *store, const struct steering_backend *backend, struct store_op *op);

/* search.c */
bool search_run(struct store *store, const struct steering_backend *backend, struct store_op *op);

/* tally.c */
bool tally_run(struct store *store, const struct steering_backend *backend, struct store_op *op);
void tallying_count(struct tallying *tallying, const char *zone, const char *domain,
                    int64_t due_ms);
bool tallying_is_full(const struct tallying *tallying); /* Then stop, as soon as that can be. */
/* Copies the back end's own account of the first row that it has not counted. */
void tallying_stop_at(struct tallying *tallying, struct span position);

#endif
