#include "server/queue/events/outbox.h"

#include <inttypes.h>
#include <string.h>

#include "server/queue/client/records.h"
#include "server/queue/events/poster.h"
#include "server/queue/events/serial.h"

enum {
    RECORD_BYTES = 256 << 10,
    UNSTORED_LIMIT = 16 << 20,
    RECORD_OVERHEAD = 512, /* In the store client's memory. */
    ALONE_AFTER_MS = 20,   /* Entries wait this long for a batch to join. */
};

/* The records that were submitted together. */
struct record_group {
    LIST_ENTRY(record_group) link;
    size_t unstored, bytes;
    size_t count;
    struct outbox *outboxes[];
};

static const struct queue_context *context;
static TAILQ_HEAD(, outbox) outboxes = TAILQ_HEAD_INITIALIZER(outboxes);
static TAILQ_HEAD(, outbox) unstored = TAILQ_HEAD_INITIALIZER(unstored); /* With open entries. */
static size_t unstored_count, unstored_bytes;
static LIST_HEAD(, record_group) groups = LIST_HEAD_INITIALIZER(groups);
static struct timer alone;

static void group_free(struct record_group *group)
{
    LIST_REMOVE(group, link);
    unstored_bytes -= group->bytes;
    free(group);
}

static void on_stored(void *arg, enum store_result result, struct wire *reply)
{
    struct record_group *group = arg;
    if (--group->unstored > 0)
        return;
    for (size_t i = 0; i < group->count; i++) {
        group->outboxes[i]->storing--;
        poster_wake(group->outboxes[i]->poster);
    }
    group_free(group);
}

static void put_record(const struct outbox *outbox, const char *node, struct span entries,
                       int64_t count, struct record_group *group)
{
    static int64_t last_ms; /* Keys keep their order when the clock steps back. */
    int64_t now = context_now_ms(context);
    last_ms = now > last_ms ? now : last_ms;
    char serial[SERIAL_SIZE];
    char *key = xasprintf("%s%s\t%013" PRId64 " %s %" PRId64, outbox->key_prefix, node, last_ms,
                          serial_new(serial), count);
    record_put(context->writer, outbox->shelf,
               &(struct store_record){ key, now + outbox->settings.max_age_ms, entries },
               REQUEST_URGENT, group != NULL ? on_stored : NULL, group);
    free(key);
}

static void store_open_entries(struct record_group *group, struct outbox *outbox)
{
    put_record(outbox, context->config->queue.instance_id, buf_peek(&outbox->open),
               outbox->open_count, group);
    group->outboxes[group->count++] = outbox;
    group->unstored++;
    group->bytes += buf_len(&outbox->open) + RECORD_OVERHEAD;
    outbox->storing++;
    outbox->open_count = 0;
    buf_free(&outbox->open);
}

struct outbox_stamp outbox_stamp_of(const char *key)
{
    const char *tab = strrchr(key, '\t');
    struct span rest = span_of(tab != NULL ? tab + 1 : key);
    uint64_t time_ms = 0, count = 0;
    span_to_u64(span_cut(&rest, ' '), &time_ms);
    bool this_run = serial_is_ours(span_cut(&rest, ' '));
    span_to_u64(rest, &count);
    if (time_ms > INT64_MAX || count > INT32_MAX) /* Damaged; sums of them must not overflow. */
        time_ms = count = 0;
    return (struct outbox_stamp){ (int64_t)time_ms, (int64_t)count, this_run };
}

void outboxes_store(void)
{
    if (unstored_count == 0)
        return;
    timer_stop(&alone);
    struct record_group *group =
        xcalloc(1, sizeof *group + unstored_count * sizeof(struct outbox *));
    unstored_count = 0;
    LIST_INSERT_HEAD(&groups, group, link);
    for (struct outbox *outbox; (outbox = TAILQ_FIRST(&unstored)) != NULL;) {
        TAILQ_REMOVE(&unstored, outbox, unstored_link);
        store_open_entries(group, outbox);
    }
    unstored_bytes += group->bytes;
}

static void on_alone(void *arg)
{
    outboxes_store();
}

void outbox_add(struct outbox *outbox, struct span entry, bool bounded)
{
    if (!bounded && unstored_bytes > UNSTORED_LIMIT) {
        outbox->lost++;
        return;
    }
    if (outbox->open_count >= outbox->settings.batch_size || buf_len(&outbox->open) > RECORD_BYTES)
        outboxes_store();
    if (outbox->open_count++ > 0) {
        buf_append_byte(&outbox->open, ',');
    } else {
        TAILQ_INSERT_TAIL(&unstored, outbox, unstored_link);
        if (unstored_count++ == 0)
            timer_start(&alone, ALONE_AFTER_MS);
    }
    buf_append(&outbox->open, entry);
    if (outbox->backlog++ == 0)
        outbox->oldest_ms = context_now_ms(context);
}

void outbox_add_for(struct outbox *outbox, const char *node, struct span entry)
{
    if (strcmp(node, context->config->queue.instance_id) == 0)
        outbox_add(outbox, entry, true);
    else
        put_record(outbox, node, entry, 1, NULL);
}

struct outbox *outbox_next(const struct outbox *last)
{
    return last != NULL ? TAILQ_NEXT(last, link) : TAILQ_FIRST(&outboxes);
}

void outbox_close(struct outbox *outbox)
{
    outboxes_store();
    free(outbox->url);
    free(outbox->secret);
    outbox->settings.url = outbox->settings.secret = outbox->url = outbox->secret = NULL;
}

/* A shelf's name holds no slash. */
static char *shelf_for(const char *name)
{
    char *shelf = xasprintf("outbox %s", name);
    for (char *slash = shelf; (slash = strchr(slash, '/')) != NULL;)
        *slash = '\t';
    return shelf;
}

struct outbox *outbox_new(const char *name, const char *shelf, const char *key_prefix)
{
    struct outbox *outbox = xcalloc(1, sizeof *outbox);
    outbox->name = xstrdup(name);
    outbox->shelf = xstrdup(shelf);
    outbox->key_prefix = xstrdup(key_prefix);
    outbox->poster = poster_new(context, outbox);
    return outbox;
}

void outbox_configure(struct outbox *outbox, const struct outbox_settings *settings)
{
    outbox_close(outbox);
    outbox->settings = *settings;
    outbox->settings.url = outbox->url = xstrdup(settings->url);
    outbox->settings.secret = outbox->secret =
        settings->secret != NULL ? xstrdup(settings->secret) : NULL;
    poster_hurry(outbox->poster);
}

struct outbox *outbox_open(const char *name, const struct outbox_settings *settings)
{
    struct outbox *outbox = outbox_next(NULL);
    while (outbox != NULL && strcmp(outbox->name, name) != 0)
        outbox = outbox_next(outbox);
    if (outbox == NULL) {
        char *shelf = shelf_for(name);
        outbox = outbox_new(name, shelf, "");
        free(shelf);
        TAILQ_INSERT_TAIL(&outboxes, outbox, link);
    }
    outbox_configure(outbox, settings);
    return outbox;
}

bool outbox_is_stored(const struct outbox *outbox)
{
    return outbox->open_count == 0 && outbox->storing == 0;
}

void outbox_free(struct outbox *outbox)
{
    poster_free(&outbox->poster);
    buf_free(&outbox->open);
    free(outbox->name);
    free(outbox->shelf);
    free(outbox->key_prefix);
    free(outbox->url);
    free(outbox->secret);
    free(outbox->failure);
    free(outbox);
}

void outboxes_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&alone, on_alone, NULL);
    store_client_before_batch(context->writer, outboxes_store);
}

void outboxes_stop(void)
{
    outboxes_store();
    for (struct record_group *next, *each = LIST_FIRST(&groups); each != NULL; each = next) {
        next = LIST_NEXT(each, link);
        store_client_cancel(context->writer, each);
        group_free(each);
    }
    struct outbox *outbox;
    TAILQ_FOREACH (outbox, &outboxes, link)
        poster_free(&outbox->poster);
}
