/* storage/mongo/steer.h - the parts of mongo_steering; see storage/steering.h. */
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

/* suppressions.c */
bson_t *suppression_fields(const struct suppression *entry); /* New, and without the _id. */
bool mongo_suppress(struct store *store, const struct suppression *entry);
bool mongo_unsuppress(struct store *store, struct store_key key);
bool mongo_list_suppressed(struct store *store, struct store_op *op);
bool mongo_match_suppressed(struct store *store, const struct suppression *wanted,
                            struct store_op *op);

#endif
