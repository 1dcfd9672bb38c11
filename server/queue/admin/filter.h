/* server/queue/admin/filter.h - reads a row_filter as clients write it. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_FILTER_H
#define GODWIT_SERVER_QUEUE_ADMIN_FILTER_H

#include "base/json.h"
#include "storage/op.h"

/* Sets those members of *filter that `given`, a query or a body, names, and borrows their texts.
 * Ages count back from now_ms. Returns NULL, or an error that the caller frees. */
char *filter_read(json_t *given, int64_t now_ms, struct row_filter *filter);
bool filter_is_given(json_t *given);

/* The store knows no providers, so that part of a filter is applied to the rows that it finds. This
 * appends those of the provider to `kept`. False if some row's provider is still being looked up.
 */
bool filter_by_provider(const char *provider, struct wire rows, struct buf *kept);

#endif
