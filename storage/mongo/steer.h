/* storage/mongo/steer.h - what operators ask of the store; see storage/query.h. */
#ifndef GODWIT_STORAGE_MONGO_STEER_H
#define GODWIT_STORAGE_MONGO_STEER_H

#include "storage/mongo/mongo.h"
#include "storage/steering.h"

/* query.c */
bool mongo_each_row(struct store *store, const struct row_search *search, int64_t limit,
                    row_visit_fn *visit, void *arg);
bool mongo_each_envelope(struct store *store, const char *const *ids, size_t count,
                         enum envelope_part part, envelope_visit_fn *visit, void *arg);
bool mongo_tally(struct store *store, struct span from, struct tallying *tallying);

/* steer.c */
store_op_fn mongo_claim_named, mongo_move;

/* suppressions.c */
store_op_fn mongo_add_suppressed, mongo_drop_suppressed;
store_op_fn mongo_list_suppressed, mongo_match_suppressed;

#endif
