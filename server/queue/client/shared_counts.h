/* server/queue/client/shared_counts.h - named counts that all nodes add to, with one shared record
 * for each key. A record's value is JSON. Counts are stored within seconds, and a key takes memory
 * only until then. */
#ifndef GODWIT_SERVER_QUEUE_CLIENT_SHARED_COUNTS_H
#define GODWIT_SERVER_QUEUE_CLIENT_SHARED_COUNTS_H

#include "base/index.h"
#include "server/queue/client/shared_record.h"

enum { SHARED_COUNTS_LIMIT = 8 };

/* Set the first four fields, and zero the rest. It is borrowed for good. */
struct shared_counts {
    const char *shelf;
    const char *const *names;
    int name_count; /* At most SHARED_COUNTS_LIMIT. */
    int64_t keep_ms;

    size_t unstored_count; /* The keys that have counts which are not stored yet. */
    struct index unstored;
    struct shared_record_kind kind;
};

bool shared_counts_has_unstored(const struct shared_counts *table, const char *key);
/* `which` is a position in the table's names. */
void shared_counts_add(struct shared_counts *table, const struct queue_context *context,
                       const char *key, int which, int64_t count);
/* Adds a record's counts to those in the object. An empty value gives it every name. */
void shared_counts_sum(const struct shared_counts *table, json_t *object, struct span value);

#endif
