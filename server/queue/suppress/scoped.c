#include "server/queue/suppress/scoped.h"

#include "base/clock.h"
#include "server/queue/client/records.h"
#include "server/queue/suppress/filter.h"

struct addition {
    suppressed_fn *done;
    void *arg;
    int64_t began_ms;
    size_t count, answered;
    bool failed;
    uint64_t hashes[];
};

static void on_put(void *arg, enum store_result result, struct wire *reply)
{
    struct addition *addition = arg;
    addition->failed |= result != STORE_DONE;
    if (++addition->answered < addition->count)
        return;
    if (elapsed_ms() - addition->began_ms > ENTRY_PROMPT_MS)
        entry_filter_announce(addition->hashes, addition->count);
    addition->done(addition->arg, !addition->failed);
    free(addition);
}

void scoped_add(const struct queue_context *context, const struct owner *owner,
                struct suppression_entry *entries, size_t count, unsigned flags,
                suppressed_fn *done, void *arg)
{
    struct addition *addition = xmalloc(sizeof *addition + count * sizeof(uint64_t));
    *addition =
        (struct addition){ .done = done, .arg = arg, .began_ms = elapsed_ms(), .count = count };
    struct buf key = { 0 }, value = { 0 };
    for (size_t i = 0; i < count; i++) {
        entry_prefix(owner, entries[i].address, &key);
        addition->hashes[i] = entry_hash(buf_peek(&key));
        buf_clear(&key);
    }
    entry_filter_announce(addition->hashes, count);
    int64_t now = context_now_ms(context);
    for (struct suppression_entry *entry = entries; entry < entries + count; entry++) {
        if (entry->created_ms == 0)
            entry->created_ms = now;
        if (entry->expires_ms == 0 && entry->reason == REASON_DEAD)
            entry->expires_ms = now + context->config->suppression.dead_lifetime_ms;
        entry_key(owner, entry, &key);
        entry_pack(entry, now, &value);
        record_put(context->writer, ENTRY_SHELF,
                   &(struct store_record){ buf_text(&key), entry->expires_ms, buf_peek(&value) },
                   flags, on_put, addition);
        buf_clear(&key);
        buf_clear(&value);
    }
    buf_free(&key);
    buf_free(&value);
}

bool scoped_is_clear(const struct owner *owner, const struct suppression_entry *mail)
{
    struct buf prefix = { 0 };
    entry_prefix(owner, mail->address, &prefix);
    bool clear = entry_filter_clears(entry_hash(buf_peek(&prefix)));
    buf_free(&prefix);
    return clear;
}

struct search {
    const struct queue_context *context;
    struct buf prefix;
    char *list;
    bool by_list; /* The prefix ends with the list. */
    scoped_match_fn *done;
    void *arg;
};

static void ask(struct search *search);

/* An address's first entry is one without a list, if it has any, and an unsubscription only if it
 * has no other of those. So one record settles most searches, and a second the rest. */
static void on_first_entry(void *arg, enum store_result result, struct wire *reply)
{
    struct search *search = arg;
    struct store_record record;
    struct suppression_entry entry = { 0 };
    bool has_list = search->list[0] != '\0';
    enum scoped_match match = SCOPED_CLEAR;
    if (result != STORE_DONE && result != STORE_MORE) {
        match = SCOPED_UNKNOWN;
    } else if (store_record_next(reply, &record) &&
               span_starts(span_of(record.key), buf_text(&search->prefix)) &&
               entry_unpack(&record, &entry)) {
        if (entry.list[0] == '\0') {
            match = has_list || entry.reason != REASON_UNSUBSCRIBE ? SCOPED_STOPPED : SCOPED_CLEAR;
        } else if (search->by_list) {
            match = SCOPED_STOPPED;
        } else if (has_list) {
            search->by_list = true;
            buf_printf(&search->prefix, "%s\t", search->list);
            ask(search);
            return;
        }
    }
    search->done(search->arg, match, entry.reason);
    buf_free(&search->prefix);
    free(search->list);
    free(search);
}

static void ask(struct search *search)
{
    records_from(search->context->reader, ENTRY_SHELF, buf_text(&search->prefix), 1, 0,
                 on_first_entry, search);
}

void scoped_match(const struct queue_context *context, const struct owner *owner,
                  const struct suppression_entry *mail, scoped_match_fn *done, void *arg)
{
    struct search *search = xmalloc(sizeof *search);
    *search = (struct search){
        .context = context, .list = xstrdup(mail->list), .done = done, .arg = arg
    };
    entry_prefix(owner, mail->address, &search->prefix);
    ask(search);
}
