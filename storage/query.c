#include "storage/query.h"

enum row_state row_state_of(int64_t due_ms, int64_t now_ms)
{
    return due_ms >= STORE_HOLD_MS ? ROW_HELD : due_ms > now_ms ? ROW_DEFERRED : ROW_QUEUED;
}

void row_position_put(struct buf *out, const struct row_position *position)
{
    wire_put_text(out, position->id);
    wire_put_text(out, position->seq);
    wire_put_int(out, position->due_ms);
    wire_put_int(out, position->passed);
}

struct row_position row_position_get(struct wire *in)
{
    struct row_position position;
    position.id = wire_text(in);
    position.seq = wire_text(in);
    position.due_ms = wire_int(in);
    position.passed = wire_int(in);
    return position;
}

void row_search_put(struct buf *out, const struct row_search *search)
{
    const struct row_filter *filter = &search->filter;
    const char *const texts[] = { filter->id,     filter->seq,       filter->zone,
                                  filter->domain, filter->recipient, filter->sender,
                                  filter->user,   filter->reply,     filter->subject };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        wire_put_text(out, texts[i]);
    wire_put_int(out, filter->created_from_ms);
    wire_put_int(out, filter->created_until_ms);
    wire_put_int(out, filter->states);
    row_position_put(out, &search->after);
    wire_put_int(out, search->by_due);
    wire_put_int(out, search->descending);
    wire_put_int(out, search->with_traces);
    wire_put_int(out, search->with_summaries);
    wire_put_int(out, search->with_senders);
}

struct row_search row_search_get(struct wire *in)
{
    struct row_search search;
    struct row_filter *filter = &search.filter;
    const char **const texts[] = { &filter->id,     &filter->seq,       &filter->zone,
                                   &filter->domain, &filter->recipient, &filter->sender,
                                   &filter->user,   &filter->reply,     &filter->subject };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = wire_text(in);
    filter->created_from_ms = wire_int(in);
    filter->created_until_ms = wire_int(in);
    filter->states = wire_int(in);
    search.after = row_position_get(in);
    search.by_due = wire_int(in) != 0;
    search.descending = wire_int(in) != 0;
    search.with_traces = wire_int(in) != 0;
    search.with_summaries = wire_int(in) != 0;
    search.with_senders = wire_int(in) != 0;
    return search;
}

void found_row_put(struct buf *out, const struct found_row *found)
{
    store_row_put(out, &found->row);
    wire_put_int(out, found->claimed);
    wire_put_text(out, found->owner);
    wire_put_text(out, found->sender);
    wire_put_text(out, found->user);
    wire_put_text(out, found->subject);
}

bool found_row_next(struct wire *rows, struct found_row *found)
{
    if (!store_row_next(rows, &found->row))
        return false;
    found->claimed = wire_int(rows) != 0;
    found->owner = wire_text(rows);
    found->sender = wire_text(rows);
    found->user = wire_text(rows);
    found->subject = wire_text(rows);
    return !rows->bad;
}

void backlog_add(struct backlog *sum, const struct backlog *more)
{
    if (more->queued > 0 && (sum->queued == 0 || more->oldest_due_ms < sum->oldest_due_ms))
        sum->oldest_due_ms = more->oldest_due_ms;
    sum->queued += more->queued;
    sum->deferred += more->deferred;
    sum->held += more->held;
}

void tally_put(struct buf *out, const struct tally *tally)
{
    wire_put_text(out, tally->zone);
    wire_put_text(out, tally->domain);
    wire_put_raw(out, &tally->backlog, sizeof tally->backlog);
}

bool tally_next(struct wire *tallies, struct tally *tally)
{
    if (!wire_more(tallies))
        return false;
    tally->zone = wire_text(tallies);
    tally->domain = wire_text(tallies);
    wire_raw(tallies, &tally->backlog, sizeof tally->backlog);
    return !tallies->bad;
}

void suppression_put(struct buf *out, const struct suppression *entry)
{
    wire_put_raw(out, &entry->key, sizeof entry->key);
    wire_put_int(out, entry->created_ms);
    wire_put_text(out, entry->address);
    wire_put_text(out, entry->domain);
}

bool suppression_next(struct wire *entries, struct suppression *entry)
{
    if (!wire_more(entries))
        return false;
    wire_raw(entries, &entry->key, sizeof entry->key);
    entry->created_ms = wire_int(entries);
    entry->address = wire_text(entries);
    entry->domain = wire_text(entries);
    return !entries->bad;
}
