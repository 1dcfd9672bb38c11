#include "server/queue/events/tag_counts.h"

#include <string.h>

#include "proto/tags.h"
#include "server/queue/client/shared_record.h"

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

/* It exists while it has counts that are not stored. */
struct tag_counts {
    struct shared_record record;
    struct index_entry entry;
    int64_t gathering[COUNTS], storing[COUNTS];
    char key[];
};

static struct index unstored;
static size_t unstored_count;

static void begin(struct shared_record *record)
{
    struct tag_counts *counts = CONTAINER_OF(record, struct tag_counts, record);
    memcpy(counts->storing, counts->gathering, sizeof counts->storing);
    memset(counts->gathering, 0, sizeof counts->gathering);
}

static void apply(struct shared_record *record, json_t *value)
{
    const struct tag_counts *counts = CONTAINER_OF(record, struct tag_counts, record);
    for (int i = 0; i < COUNTS; i++)
        if (counts->storing[i] != 0)
            json_set_int(value, count_names[i],
                         json_get_int(value, count_names[i]) + counts->storing[i]);
}

static void on_stored(struct shared_record *record, const json_t *value)
{
    struct tag_counts *counts = CONTAINER_OF(record, struct tag_counts, record);
    if (!shared_record_is_idle(record))
        return;
    index_remove(&unstored, &counts->entry);
    unstored_count--;
    shared_record_end(record);
    free(counts);
}

static struct tag_counts *counts_for(const struct queue_context *context, const char *key)
{
    static const struct shared_record_kind kind = { TAG_COUNTS_SHELF, begin, apply, on_stored };
    struct tag_counts *counts = index_find(&unstored, span_of(key));
    if (counts != NULL)
        return counts;
    size_t size = strlen(key) + 1;
    counts = xcalloc(1, sizeof *counts + size);
    memcpy(counts->key, key, size);
    counts->record = (struct shared_record){
        .kind = &kind, .context = context, .key = counts->key, .keep_ms = KEPT_FOR_MS
    };
    index_add(&unstored, &counts->entry, span_of(counts->key), counts);
    unstored_count++;
    return counts;
}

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
        struct tag_counts *counts = counts_for(context, buf_text(&key));
        counts->gathering[which] += recipients_of(event);
        shared_record_store_soon(&counts->record);
        if (unstored_count > WAITING_LIMIT)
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
    json_t *counts = value.len > 0 ? json_read(value, NULL) : NULL;
    for (int i = 0; i < COUNTS; i++)
        json_set_int(object, count_names[i],
                     json_get_int(object, count_names[i]) + json_get_int(counts, count_names[i]));
    json_decref(counts);
}
