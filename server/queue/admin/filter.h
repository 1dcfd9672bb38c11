/* server/queue/admin/filter.h - reads a row_filter as clients write it. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_FILTER_H
#define GODWIT_SERVER_QUEUE_ADMIN_FILTER_H

#include "base/json.h"
#include "storage/query.h"

/* Borrows texts from `given`, a query or a body, and leaves the others as they are. Ages count back
 * from now_ms. Keys that are neither a filter's, "cursor" nor among `others`, which ends with NULL,
 * are refused: a misspelt one would match all mail. Returns NULL, or an error that the caller
 * frees. */
char *filter_read(json_t *given, const char *const *others, int64_t now_ms,
                  struct row_filter *filter);
bool filter_is_given(json_t *given);

#endif
