#include "server/queue/events/tag_counts.h"

#include <string.h>

#include "proto/tags.h"
#include "server/queue/client/shared_counts.h"

#define KEPT_FOR_MS (90 * DAY_MS)

/* A sender may give each message a tag of its own. Beyond this many, a count is stored at once. */
enum { WAITING_LIMIT = 500 };

enum { QUEUED, DELIVERED, DEFERRED, BOUNCED, DROPPED, COMPLAINED, UNSUBSCRIBED, COUNTS };

static const char *const count_names[COUNTS] = { "queued",  "delivered",  "deferred",    "bounced",
                                                 "dropped", "complained", "unsubscribed" };

static const struct {
    const char *event;
    int count;
} counted_events[] = {
    { "QUEUED", QUEUED },    { "ACCEPTED", DELIVERED },    { "DEFERRED", DEFERRED },
    { "REJECTED", BOUNCED }, { "BOUNCED", BOUNCED },       { "DROP", DROPPED },
    { "DELETED", DROPPED },  { "COMPLAINED", COMPLAINED }, { "UNSUBSCRIBED", UNSUBSCRIBED },
};

static struct shared_counts table = {
    .shelf = TAG_COUNTS_SHELF, .names = count_names, .name_count = COUNTS, .keep_ms = KEPT_FOR_MS
};

void tag_counts_key(struct span tag, const struct tenant *tenant, struct buf *key)
{
    buf_clear(key);
    buf_printf(key, "%.*s\t%s", SPAN_ARG(tag), tenant != NULL ? tenant->id : "");
}

static int64_t recipients_of(const struct event *event)
{
    for (const struct log_field *field = NULL; (field = event_next_field(event, field)) != NULL;)
        if (strcmp(field->key, "recipients") == 0)
            return field->number;
    return 1;
}

static void count(const struct queue_context *context, const struct event *event, struct span tags,
                  int which)
{
    static struct buf key;
    char name[TENANT_NAME_LIMIT + 1];
    span_copy(name, sizeof name, event_text(event, "tenant"));
    const struct tenant *tenant = name[0] != '\0' ? tenant_find(name) : NULL;
    if (name[0] != '\0' && tenant == NULL)
        return;
    for (int i = 0; i < TAGS_LIMIT && tags.len > 0; i++) {
        struct span tag = span_cut(&tags, ',');
        /* Another program may have written the envelope. */
        if (tag.len > TAG_LENGTH_LIMIT || span_has_control(tag) || !span_is_utf8(tag))
            continue;
        tag_counts_key(tag, tenant, &key);
        shared_counts_add(&table, context, buf_text(&key), which, recipients_of(event));
        if (table.unstored_count > WAITING_LIMIT)
            shared_records_hurry(1);
    }
}

void tag_counts_consume(const struct queue_context *context, const struct event *event)
{
    struct span tags = event_text(event, "tags");
    for (size_t i = 0; i < COUNT_OF(counted_events) && tags.len > 0; i++)
        if (strcmp(counted_events[i].event, event->name) == 0)
            count(context, event, tags, counted_events[i].count);
}

void tag_counts_sum(json_t *object, struct span value)
{
    shared_counts_sum(&table, object, value);
}
