/* server/queue/mail/arrival.h - makes a new message, its Idempotency-Key and its QUEUED webhook
 * event stand or fall together, on a store without transactions too.
 *
 * A record of the arrival is stored ahead of the message, and dropped once the key and the event
 * are settled. After a crash, the node's next run or its adopter settles those that are left,
 * before any of their rows can go: if the rows are there the message arrived, and otherwise it did
 * not.
 *
 * A key is taken before the commit, and confirmed or freed after it. Each step is a swap, so of two
 * nodes only one takes a key, and a key that has been confirmed is never freed. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_ARRIVAL_H
#define GODWIT_SERVER_QUEUE_MAIL_ARRIVAL_H

#include "server/queue/mail/delivery.h"

/* The value under a confirmed key is the JSON {fingerprint, reply}. That of a key that is only
 * taken begins with KEY_TAKEN_PREFIX. */
#define KEY_SHELF "idempotency"
#define KEY_TAKEN_PREFIX "taken "
#define KEY_IN_USE "A request with this Idempotency-Key is under way"

/* If the message with that id comes before arrival_forget_key(), value is stored under the key with
 * it. The value's reply gets the message's `from` and `to`. */
void arrival_expect_key(const char *id, const char *key, json_t *value);
void arrival_forget_key(const char *id);
/* When the message has come: what was expected of it, which the caller now owns; or NULL. */
json_t *arrival_take_key(const char *id);

struct arrival;

/* Call it before the commit is submitted. NULL if there is neither a key nor a webhook to serve. */
struct arrival *arrival_begin(const struct message *message, struct span header,
                              const struct deliveries *deliveries, const json_t *expected);
/* Call it once QUEUED is published, or the message is removed. Clears *handle, which may be NULL.
 */
void arrival_end(struct arrival **handle);

enum key_state { KEY_FREE, KEY_TAKEN, KEY_CONFIRMED }; /* Another message's key counts as free. */

bool arrival_has_key(const struct arrival *arrival); /* False for NULL. */
/* Asks the writer for the change. Flags and done are as for record_swap(). */
void arrival_set_key(const struct arrival *arrival, enum key_state state, unsigned flags,
                     request_done_fn *done, void *arg);
/* The state that this left, from its reply. */
enum key_state arrival_key_state(const struct arrival *arrival, const struct wire *reply);

/* Settles what that node left. What is asked of the writer after this call happens after that. */
void arrivals_recover(const struct queue_context *context, const char *node);

#endif
