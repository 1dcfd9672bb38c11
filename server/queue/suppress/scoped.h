/* server/queue/suppress/scoped.h - adds scoped suppressions, and finds the one that stops a
 * message. Each function copies its arguments, and calls `done` once, perhaps at once. */
#ifndef GODWIT_SERVER_QUEUE_SUPPRESS_SCOPED_H
#define GODWIT_SERVER_QUEUE_SUPPRESS_SCOPED_H

#include "server/queue/suppress/entries.h"

typedef void suppressed_fn(void *arg, bool stored); /* If not, some may be stored all the same. */

/* Fills in the times that the entries lack. There is at least one. The flags are as for
 * store_client_submit(). */
void scoped_add(const struct queue_context *context, const struct owner *owner,
                struct suppression_entry *entries, size_t count, unsigned flags,
                suppressed_fn *done, void *arg);

enum scoped_match { SCOPED_CLEAR, SCOPED_STOPPED, SCOPED_UNKNOWN };
typedef void scoped_match_fn(void *arg, enum scoped_match match, enum suppression_reason reason);

/* `mail` has the recipient's address, and the message's list or "". */
bool scoped_is_clear(const struct owner *owner,
                     const struct suppression_entry *mail); /* False if memory cannot tell. */
/* Asks the store, and waits while that is away. */
void scoped_match(const struct queue_context *context, const struct owner *owner,
                  const struct suppression_entry *mail, scoped_match_fn *done, void *arg);

#endif
