/* storage/steering.h - the operations of storage/query.h that match and count, which are the same
 * for both back ends: these only list. Failures are as in storage/backend.h. */
#ifndef GODWIT_STORAGE_STEERING_H
#define GODWIT_STORAGE_STEERING_H

#include "storage/backend.h"

store_op_fn envelope_run; /* steering.c */
store_op_fn search_run;   /* search.c */

/* tally.c */
store_op_fn tally_run;
void tallying_count(struct tallying *tallying, const char *zone, const char *domain,
                    int64_t due_ms);
bool tallying_is_full(const struct tallying *tallying); /* Then stop, as soon as that can be. */
/* Copies the back end's own account of the first row that it has not counted. */
void tallying_stop_at(struct tallying *tallying, struct span position);

#endif
