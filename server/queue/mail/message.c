#include "server/queue/mail/message.h"

#include <assert.h>
#include <string.h>

#include "storage/bson_json.h"

enum {
    CACHE_BUDGET = 12 << 20,
    LONG_ENVELOPE = 4096,
};

static struct index messages;
static TAILQ_HEAD(, message) unpinned = TAILQ_HEAD_INITIALIZER(unpinned); /* Oldest first. */
static size_t unpinned_bytes;

struct message *message_find(const char *id)
{
    return index_find(&messages, span_of(id));
}

struct message *message_get(const char *id)
{
    struct span key = span_of(id);
    struct message *message = index_find(&messages, key);
    if (message == NULL) {
        message = xcalloc(1, sizeof *message + key.len + 1);
        memcpy(message->id, id, key.len + 1);
        TAILQ_INIT(&message->waiters);
        envelope_decode(SPAN(""), &message->envelope);
        index_add(&messages, &message->entry, span_of(message->id), message);
    }
    message->references++;
    return message;
}

static bool is_evictable(const struct message *message)
{
    return message->state == MESSAGE_LOADED && message->pins == 0;
}

static void leave_cache(struct message *message)
{
    TAILQ_REMOVE(&unpinned, message, unpinned);
    unpinned_bytes -= message->content.capacity;
}

static void unload(struct message *message)
{
    leave_cache(message);
    buf_free(&message->content);
    message->stored.envelope = message->stored.first_chunk = SPAN("");
    envelope_decode(SPAN(""), &message->envelope);
    message->state = MESSAGE_UNLOADED;
}

static void enter_cache(struct message *message)
{
    TAILQ_INSERT_TAIL(&unpinned, message, unpinned);
    unpinned_bytes += message->content.capacity;
    if (message->stored.envelope.len == 0)
        unload(message); /* The store may have its envelope at the next attempt. */
    while (unpinned_bytes > CACHE_BUDGET)
        unload(TAILQ_FIRST(&unpinned));
}

void message_put(struct message **handle)
{
    struct message *message = *handle;
    *handle = NULL;
    if (--message->references > 0)
        return;
    if (is_evictable(message))
        unload(message);
    index_remove(&messages, &message->entry);
    free(message);
}

static void fill(struct message *message, const struct store_message *stored)
{
    struct span envelope = stored->envelope;
    bson_t shorter = BSON_INITIALIZER;
    /* Every job carries the envelope, so its recipients would make a long list quadratic. */
    if (envelope.len > LONG_ENVELOPE) {
        bson_copy_except(envelope, "to", &shorter);
        envelope = (struct span){ (const char *)bson_get_data(&shorter), shorter.len };
    }
    buf_reserve(&message->content, envelope.len + stored->first_chunk.len);
    buf_append(&message->content, envelope);
    buf_append(&message->content, stored->first_chunk);
    message->stored = *stored;
    message->stored.envelope = span_head(buf_peek(&message->content), envelope.len);
    message->stored.first_chunk = span_skip(buf_peek(&message->content), envelope.len);
    envelope_decode(message->stored.envelope, &message->envelope);
    message->state = MESSAGE_LOADED;
    bson_destroy(&shorter);
}

void message_fill_and_pin(struct message *message, const struct store_message *stored)
{
    assert(message->state == MESSAGE_UNLOADED);
    message->pins++;
    fill(message, stored);
}

static void on_loaded(void *arg, enum store_result result, struct wire *reply)
{
    struct message *message = arg;
    struct store_message stored = { 0 };
    if (result == STORE_DONE)
        store_message_next(reply, &stored);
    message->unreadable = result == STORE_DAMAGED;
    fill(message, &stored);
    for (struct message_waiter *waiter; (waiter = TAILQ_FIRST(&message->waiters)) != NULL;) {
        TAILQ_REMOVE(&message->waiters, waiter, link);
        waiter->loaded(waiter->arg);
    }
    message_put(&message);
}

bool message_pin(struct message *message, struct store_client *reader,
                 struct message_waiter *waiter)
{
    if (is_evictable(message))
        leave_cache(message);
    message->pins++;
    if (message->state == MESSAGE_LOADED)
        return true;
    TAILQ_INSERT_TAIL(&message->waiters, waiter, link);
    if (message->state == MESSAGE_UNLOADED) {
        message->state = MESSAGE_LOADING;
        message->references++;
        store_client_submit(reader,
                            &(struct store_op){ .kind = STORE_LOAD, .message.id = message->id }, 0,
                            on_loaded, message);
    }
    return false;
}

void message_unpin(struct message *message)
{
    message->pins--;
    if (is_evictable(message))
        enter_cache(message);
}
