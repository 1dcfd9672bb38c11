/* server/queue/events/history_terms.h - what the history's index knows an event by. A term is the
 * hash of one fact, such as "has this recipient". An event that matches a search has all of that
 * search's terms. One that has them may still not match. Terms are stored: never change them. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_TERMS_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_TERMS_H

#include "storage/op.h"

enum { HISTORY_TERMS_LIMIT = 11 };

struct history_terms {
    uint32_t each[HISTORY_TERMS_LIMIT]; /* The likely rarest first. */
    size_t count;
};

/* No text may be NULL. `event` and `header_from` are as the search has them, or "". */
struct history_terms history_terms_wanted(const struct row_filter *filter, const char *event,
                                          const char *header_from);
/* A term may come more than once. */
void history_terms_visit(struct span event, void (*visit)(void *arg, uint32_t term), void *arg);
bool history_terms_are_in(const struct history_terms *terms, struct span event);

/* Takes the next word with an '@' from a decoded From field, whose name may hold anything. */
bool history_next_author(struct span *rest, struct span *address);

#endif
