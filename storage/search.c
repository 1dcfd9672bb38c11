/* storage/search.c - one slice of a search: lists the next rows, keeps those that match, and then
 * reads the envelopes of these in one go, if the filter or the asker needs them. */
#include <ctype.h>
#include <string.h>

#include "base/index.h"
#include "proto/address.h"
#include "proto/case_fold.h"
#include "proto/header.h"
#include "proto/header_decode.h"
#include "proto/tags.h"
#include "storage/backend.h"
#include "storage/bson_json.h"
#include "storage/envelope.h"

enum { SLICE_ROWS = 500, SLICE_BYTES = 1 << 20, SUBJECT_LIMIT = 500 };

struct summary {
    struct index_entry entry;
    struct buf packed; /* The texts of a found_row's summary; empty if there is no envelope. */
    int64_t size;
};

struct slice {
    struct row_search search;
    const struct store_op *op;
    struct buf position, candidates;
    int64_t examined, candidate_count, last_due_ms;
    bool stopped, ended;
    struct index summary_by_id;
    struct summary summaries[SLICE_ROWS];
};

static bool fits_in_ascii_case(const char *text, const char *pattern)
{
    const char *after_star = NULL, *retry = NULL;
    while (*text != '\0') {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (tolower((unsigned char)*pattern) == tolower((unsigned char)*text)) {
            pattern++;
            text++;
        } else if (after_star != NULL) {
            pattern = after_star;
            text = ++retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

static bool fits(const char *text, const char *pattern)
{
    if (pattern[0] == '\0')
        return true;
    if (span_is_ascii(span_of(text)) && span_is_ascii(span_of(pattern)))
        return fits_in_ascii_case(text, pattern);
    struct buf folded = { 0 }, wanted = { 0 };
    case_fold_name(span_of(text), &folded);
    case_fold_name(span_of(pattern), &wanted);
    bool fit = fits_in_ascii_case(buf_text(&folded), buf_text(&wanted));
    buf_free(&folded);
    buf_free(&wanted);
    return fit;
}

/* Patterns have A-labels, but behind a local part that is not ASCII the store has U-labels. */
bool row_filter_name_fits(const char *address_or_domain, const char *pattern)
{
    if (fits(address_or_domain, pattern))
        return true;
    const char *at = strrchr(address_or_domain, '@');
    const char *domain = at != NULL ? at + 1 : address_or_domain;
    if (span_is_ascii(span_of(domain)))
        return false;
    struct buf spelled = { 0 };
    buf_append(&spelled, (struct span){ address_or_domain, (size_t)(domain - address_or_domain) });
    bool fit = address_store_domain(span_of(domain), &spelled) && fits(buf_text(&spelled), pattern);
    buf_free(&spelled);
    return fit;
}

static bool equals(const char *text, const char *wanted)
{
    return wanted[0] == '\0' || strcmp(text, wanted) == 0;
}

static bool in_state(const struct slice *slice, const struct store_row *row)
{
    int64_t states = slice->search.filter.states;
    return states == 0 || (states & row_state_of(row->due_ms, slice->op->find.now_ms)) != 0;
}

static bool row_matches(const struct row_filter *filter, const struct store_row *row)
{
    return equals(row->id, filter->id) && equals(row->seq, filter->seq) &&
           equals(row->zone, filter->zone) && row_filter_name_fits(row->domain, filter->domain) &&
           row_filter_name_fits(row->recipient, filter->recipient) &&
           case_fold_contains(row->response, filter->reply) &&
           (filter->created_from_ms == 0 || row->created_ms >= filter->created_from_ms) &&
           (filter->created_until_ms == 0 || row->created_ms <= filter->created_until_ms);
}

static bool asks_of_envelope(const struct row_filter *filter)
{
    return filter->sender[0] != '\0' || filter->user[0] != '\0' || filter->tenant[0] != '\0' ||
           filter->tag[0] != '\0' || filter->subject[0] != '\0' || filter->message_id[0] != '\0';
}

struct span row_filter_bare_id(struct span message_id)
{
    struct span id = span_trim(message_id);
    id = span_skip(id, span_starts(id, "<"));
    return span_head(id, id.len - (id.len > 0 && id.ptr[id.len - 1] == '>'));
}

static bool is_message_id(const char *given, const char *wanted)
{
    return wanted[0] == '\0' ||
           (given[0] != '\0' &&
            span_equal(row_filter_bare_id(span_of(given)), row_filter_bare_id(span_of(wanted))));
}

static bool summary_matches(const struct row_filter *filter, const struct found_row *found)
{
    return row_filter_name_fits(found->sender[0] != '\0' ? found->sender : "<>", filter->sender) &&
           (filter->user[0] == '\0' ||
            (found->user[0] != '\0' && fits(found->user, filter->user))) &&
           equals(found->tenant, filter->tenant) &&
           is_message_id(found->message_id, filter->message_id) &&
           (filter->tag[0] == '\0' ||
            tags_have(span_of(found->tags), span_trim(span_of(filter->tag)))) &&
           case_fold_contains(found->subject, filter->subject);
}

bool found_row_matches(const struct row_filter *filter, const struct found_row *found)
{
    return row_matches(filter, &found->row) && summary_matches(filter, found);
}

/* A slice may begin anywhere among the rows of one due time, so only a change that it sees itself
 * marks the first of them. */
static void advance(struct slice *slice, const struct store_row *row)
{
    struct row_position *at = &slice->search.after;
    if (slice->examined > 0 && row->due_ms != slice->last_due_ms)
        *at = (struct row_position){ .due_ms = row->due_ms };
    at->passed++;
    slice->last_due_ms = row->due_ms;
    buf_clear(&slice->position);
    row_position_put(&slice->position,
                     &(struct row_position){ row->id, row->seq, at->due_ms, at->passed });
}

static bool on_row(void *arg, const struct found_row *found)
{
    struct slice *slice = arg;
    const struct row_filter *filter = &slice->search.filter;
    bool wanted_state = in_state(slice, &found->row);
    slice->ended = slice->search.by_due && !wanted_state;
    advance(slice, &found->row);
    if (wanted_state && row_matches(filter, &found->row)) {
        found_row_put(&slice->candidates, found);
        slice->candidate_count++;
    }
    slice->stopped = ++slice->examined == SLICE_ROWS || buf_len(&slice->candidates) > SLICE_BYTES ||
                     (slice->candidate_count == slice->op->find.limit && !asks_of_envelope(filter));
    return !slice->stopped && !slice->ended;
}

static bool needs_subject(const struct row_search *search)
{
    return search->with_summaries || search->filter.subject[0] != '\0';
}

static void on_envelope(void *arg, const char *id, struct span document)
{
    struct slice *slice = arg;
    struct summary *summary = index_find(&slice->summary_by_id, span_of(id));
    struct envelope envelope;
    if (summary == NULL || !envelope_decode(document, &envelope))
        return;
    struct buf header = { 0 }, subject = { 0 };
    if (needs_subject(&slice->search)) {
        envelope_header(document, &header);
        header_show(header_value(buf_peek(&header), "Subject"), SUBJECT_LIMIT, &subject);
    }
    buf_clear(&summary->packed);
    wire_put_text(&summary->packed, envelope.from);
    wire_put_text(&summary->packed, envelope_user(&envelope));
    wire_put_text(&summary->packed, envelope.tenant);
    wire_put_text(&summary->packed, envelope.tags);
    wire_put_text(&summary->packed, buf_text(&subject));
    wire_put_text(&summary->packed, envelope.message_id);
    summary->size = (int64_t)buf_len(&header) + 2 + envelope.body_size;
    wire_put_text(&summary->packed, envelope.interface);
    wire_put_int(&summary->packed, bson_sets(document, "mx") || bson_sets(document, "http"));
    buf_free(&header);
    buf_free(&subject);
}

static bool summarise(struct store *store, struct slice *slice)
{
    const char *ids[SLICE_ROWS];
    size_t count = 0;
    struct wire rows = { .rest = buf_peek(&slice->candidates) };
    for (struct found_row found; found_row_next(&rows, &found);) {
        if (index_find(&slice->summary_by_id, span_of(found.row.id)) != NULL)
            continue;
        struct summary *summary = &slice->summaries[count];
        index_add(&slice->summary_by_id, &summary->entry, span_of(found.row.id), summary);
        ids[count++] = found.row.id;
    }
    enum envelope_part part =
        needs_subject(&slice->search) ? ENVELOPE_SENDER_AND_HEADER : ENVELOPE_SENDER;
    return count == 0 || store->backend->each_envelope(store, ids, count, part, on_envelope, slice);
}

static void keep_matches(struct slice *slice, struct buf *matches)
{
    int64_t count = 0;
    struct wire rows = { .rest = buf_peek(&slice->candidates) };
    for (struct found_row found; found_row_next(&rows, &found);) {
        const struct summary *summary = index_find(&slice->summary_by_id, span_of(found.row.id));
        bool known = summary != NULL && buf_len(&summary->packed) > 0;
        if (known) {
            struct wire texts = { .rest = buf_peek(&summary->packed) };
            found.sender = wire_text(&texts);
            found.user = wire_text(&texts);
            found.tenant = wire_text(&texts);
            found.tags = wire_text(&texts);
            found.subject = wire_text(&texts);
            found.message_id = wire_text(&texts);
            found.size = summary->size;
            found.interface = wire_text(&texts);
            found.names_hosts = wire_int(&texts) != 0;
        }
        if (asks_of_envelope(&slice->search.filter) &&
            !(known && summary_matches(&slice->search.filter, &found)))
            continue;
        found_row_put(matches, &found);
        if (++count == slice->op->find.limit && wire_more(&rows)) {
            advance(slice, &found.row);
            slice->stopped = true;
            return;
        }
    }
}

static void slice_free(struct slice *slice)
{
    for (struct summary *summary; (summary = index_any(&slice->summary_by_id)) != NULL;) {
        index_remove(&slice->summary_by_id, &summary->entry);
        buf_free(&summary->packed);
    }
    buf_free(&slice->position);
    buf_free(&slice->candidates);
    free(slice);
}

bool search_run(struct store *store, struct store_op *op)
{
    struct slice *slice = xcalloc(1, sizeof *slice);
    const struct row_search search = op->find.search;
    slice->op = op;
    slice->search = search;
    row_position_put(&slice->position, &search.after);
    bool plain =
        !search.with_summaries && !search.with_senders && !asks_of_envelope(&search.filter);
    bool ok = store->backend->each_row(store, &search, SLICE_ROWS, on_row, slice) &&
              (plain || summarise(store, slice));
    if (ok) {
        struct buf matches = { 0 };
        keep_matches(slice, &matches);
        struct search_progress progress = { .examined = slice->examined };
        row_position_next(&(struct wire){ .rest = buf_peek(&slice->position) }, &progress.reached);
        search_progress_put(&op->reply, &progress);
        buf_append(&op->reply, buf_peek(&matches));
        buf_free(&matches);
        op->result = slice->stopped && !slice->ended ? STORE_MORE : STORE_DONE;
    }
    slice_free(slice);
    return ok;
}

static void reply_envelope(void *arg, const char *id, struct span envelope)
{
    struct store_op *op = arg;
    buf_clear(&op->reply);
    buf_append(&op->reply, envelope);
    op->result = STORE_DONE;
}

bool envelope_run(struct store *store, struct store_op *op)
{
    op->result = STORE_MISSING;
    return store->backend->each_envelope(store, &op->message.id, 1, ENVELOPE_WHOLE, reply_envelope,
                                         op);
}
