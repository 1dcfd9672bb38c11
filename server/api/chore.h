/* server/api/chore.h - slow work that the queue process needs done before it can answer a request:
 * hashing a password, making or checking a key, finding an account. Each is done in a process of
 * its own, one at a time, so that no loop waits. Callers take turns. */
#ifndef GODWIT_SERVER_API_CHORE_H
#define GODWIT_SERVER_API_CHORE_H

#include "base/json.h"

struct chore;

/* The result is borrowed. It is {"error"} if the input was bad, and NULL if the process failed. */
typedef void chore_done_fn(void *arg, json_t *result);

/* Keeps a reference to the order. done runs once, from the loop, unless the chore is cancelled.
 * *handle must be NULL at the start and stay where it is; it is cleared before done. */
void chore_start(struct chore **handle, const char *caller, json_t *order, chore_done_fn *done,
                 void *arg);
void chore_cancel(struct chore **handle); /* Harmless when nothing is pending. */

/* The work itself, which blocks. The orders and their results are:
 *     {"chore": "hash", "password" or "hash"}   {"hash"}
 *     {"chore": "key", "privateKey" or "type"}  {"privateKey", "type", "record"}
 *     {"chore": "uid", "name"}                  {"uid"} */
json_t *chore_work(const json_t *order);

#endif
