#include "storage/op_search.h"

enum row_state row_state_of(int64_t due_ms, int64_t now_ms)
{
    return due_ms >= STORE_HOLD_MS ? ROW_HELD : due_ms > now_ms ? ROW_DEFERRED : ROW_QUEUED;
}

void backlog_add(struct backlog *sum, const struct backlog *more)
{
    if (more->queued > 0 && (sum->queued == 0 || more->oldest_due_ms < sum->oldest_due_ms))
        sum->oldest_due_ms = more->oldest_due_ms;
    sum->queued += more->queued;
    sum->deferred += more->deferred;
    sum->held += more->held;
}

static const struct packed_field row_filter_fields[] = {
    PACKED(row_filter, id),
    PACKED(row_filter, seq),
    PACKED(row_filter, zone),
    PACKED(row_filter, tenant),
    PACKED(row_filter, tag),
    PACKED(row_filter, message_id),
    PACKED(row_filter, domain),
    PACKED(row_filter, recipient),
    PACKED(row_filter, sender),
    PACKED(row_filter, user),
    PACKED(row_filter, reply),
    PACKED(row_filter, subject),
    PACKED(row_filter, created_from_ms),
    PACKED(row_filter, created_until_ms),
    PACKED(row_filter, states),
    { 0 },
};

static const struct packed_field row_position_fields[] = {
    PACKED(row_position, id),
    PACKED(row_position, seq),
    PACKED(row_position, due_ms),
    PACKED(row_position, passed),
    { 0 },
};
DEFINE_PACKING(row_position)

const struct packed_field row_search_fields[] = {
    PACKED_STRUCT(row_search, filter, row_filter_fields),
    PACKED_STRUCT(row_search, after, row_position_fields),
    PACKED(row_search, by_due),
    PACKED(row_search, descending),
    PACKED(row_search, with_traces),
    PACKED(row_search, with_summaries),
    PACKED(row_search, with_senders),
    { 0 },
};

static const struct packed_field search_progress_fields[] = {
    PACKED_STRUCT(search_progress, reached, row_position_fields),
    PACKED(search_progress, examined),
    { 0 },
};
DEFINE_PACKING(search_progress)

static const struct packed_field found_row_fields[] = {
    PACKED_STRUCT(found_row, row, store_row_fields),
    PACKED(found_row, claimed),
    PACKED(found_row, owner),
    PACKED(found_row, sender),
    PACKED(found_row, user),
    PACKED(found_row, tenant),
    PACKED(found_row, tags),
    PACKED(found_row, subject),
    PACKED(found_row, message_id),
    PACKED(found_row, size),
    PACKED(found_row, interface),
    PACKED(found_row, names_hosts),
    { 0 },
};
DEFINE_PACKING(found_row)

static const struct packed_field tally_fields[] = {
    PACKED(tally, zone), PACKED(tally, domain), PACKED(tally, flow), PACKED(tally, backlog), { 0 },
};
DEFINE_PACKING(tally)
