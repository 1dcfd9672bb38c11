/* storage/op_search.h - the operations by which operators search and count rows. Each takes one
 * short slice, says where the next begins, and gives STORE_MORE until it is done. */
#ifndef GODWIT_STORAGE_OP_SEARCH_H
#define GODWIT_STORAGE_OP_SEARCH_H

#include "storage/op_mail.h"

enum row_state { ROW_QUEUED = 1, ROW_DEFERRED = 2, ROW_HELD = 4 };

enum row_state row_state_of(int64_t due_ms, int64_t now_ms);

/* What is empty or 0 asks nothing. Only id, seq, zone, tenant and tag mind case. */
struct row_filter {
    const char *id, *seq, *zone, *tenant, *tag;
    const char *message_id;                         /* With or without its angle brackets. */
    const char *domain, *recipient, *sender, *user; /* In these, '*' stands for any text. */
    const char *reply, *subject;                    /* Any part of them. */
    int64_t created_from_ms, created_until_ms;
    int64_t states; /* A set of row_state. */
};

/* A zeroed position is the start. */
struct row_position {
    const char *id, *seq;   /* In the order of ids: the last row seen. */
    int64_t due_ms, passed; /* In that of due times: so many rows on from the first at that time. */
};

struct row_search {
    struct row_filter filter;
    struct row_position after;
    bool by_due; /* Needs a zone and a position to begin at. Asks nothing of the summary. */
    bool descending;
    bool with_traces, with_summaries;
    bool with_senders; /* Summaries that may lack the subject. */
};

extern const struct packed_field row_search_fields[];
void row_position_put(struct buf *out, const struct row_position *item);
bool row_position_next(struct wire *items, struct row_position *item);

/* Replies a search_progress, and then each found_row. */
struct store_find {
    struct row_search search;
    int64_t now_ms, limit;
};

struct search_progress {
    struct row_position reached;
    int64_t examined;
};

void search_progress_put(struct buf *out, const struct search_progress *item);
bool search_progress_next(struct wire *items, struct search_progress *item);

struct found_row {
    struct store_row row; /* With its response, and its trace if that was asked for. */
    bool claimed;
    const char *owner; /* The instance that it is assigned to, if any. */
    const char *sender, *user, *tenant, *tags, *subject, *message_id, *interface; /* The summary. */
    int64_t size;     /* Of the message, if the search is `with_summaries`. */
    bool names_hosts; /* Of the summary too: the envelope sets mx or http. */
};

void found_row_put(struct buf *out, const struct found_row *item);
bool found_row_next(struct wire *items, struct found_row *item);
/* Ignores filter->states. No text in the filter may be NULL, nor any of the row that it reads. */
bool found_row_matches(const struct row_filter *filter, const struct found_row *found);
/* How a filter compares an address or a domain with its pattern, and what of a Message-ID. */
bool row_filter_name_fits(const char *address_or_domain, const char *pattern);
struct span row_filter_bare_id(struct span message_id);

struct backlog {
    int64_t queued, deferred, held;
    int64_t oldest_due_ms; /* Of the queued; 0 if there is none. */
};

void backlog_add(struct backlog *sum, const struct backlog *more);

struct tally {
    const char *zone, *domain, *flow; /* The flow is "" unless by_flow was set. */
    struct backlog backlog;
};

void tally_put(struct buf *out, const struct tally *item);
bool tally_next(struct wire *items, struct tally *item);

/* Replies a span to give as the next `from`, and then each tally. */
struct store_tally {
    struct span from; /* Empty at first. */
    int64_t now_ms, limit;
    bool by_flow; /* MongoDB must then read the rows, and not only an index. */
};

#endif
