/* server/queue/client/shared_record.h - a JSON record that several nodes add to. A node applies its
 * news to the value that it last saw, and stores the result only if the record still has that
 * value. Otherwise it applies them again, to the value that it finds. So no news is lost, and none
 * counts twice, even if the store's answer is. */
#ifndef GODWIT_SERVER_QUEUE_CLIENT_SHARED_RECORD_H
#define GODWIT_SERVER_QUEUE_CLIENT_SHARED_RECORD_H

#include <sys/queue.h>

#include "base/json.h"
#include "server/queue/client/context.h"

struct shared_record;

struct shared_record_kind {
    const char *shelf;
    void (*begin)(struct shared_record *record); /* Sets the news so far aside, for `apply`. */
    /* Changes the object, which is empty for a new record. It may run again. */
    void (*apply)(struct shared_record *record, json_t *value);
    /* With what now stands, or NULL if the store is damaged. It may free an idle record. */
    void (*stored)(struct shared_record *record, const json_t *value);
};

/* Set the first four, and zero the rest. */
struct shared_record {
    const struct shared_record_kind *kind;
    const struct queue_context *context;
    const char *key;
    int64_t keep_ms; /* After its last change. */

    struct buf seen;
    int64_t stamp; /* Of the change that is under way; 0 if there is none. */
    bool wanted_now, listed;
    TAILQ_ENTRY(shared_record) link;
};

void shared_record_store(struct shared_record *record); /* Now, or after the change under way. */
/* In a second or so; later if very many wait, so that the mail keeps its pace. */
void shared_record_store_soon(struct shared_record *record);
bool shared_record_is_idle(const struct shared_record *record);
void shared_record_end(struct shared_record *record); /* Before an idle one is freed. */

void shared_records_hurry(size_t most); /* Begins to store those that wait. */
bool shared_records_are_storing(void);

#endif
