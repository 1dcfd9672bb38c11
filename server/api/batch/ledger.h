/* server/api/batch/ledger.h - what is kept under a batch's Idempotency-Key, so that a repeat sends
 * only what is left. The key itself holds the body's fingerprint and the name of the batch. Each
 * recipient has a part of the key, which is stored with its message as any key is, or else holds
 * its final refusal. A key that has expired begins a batch of another name, so no old part counts.
 *
 * Without a key, nothing is stored and each step is done at once. */
#ifndef GODWIT_SERVER_API_BATCH_LEDGER_H
#define GODWIT_SERVER_API_BATCH_LEDGER_H

#include "server/api/batch/work.h"
#include "server/api/idempotency.h"
#include "server/intake/upload.h"

/* Starts zeroed, and must stay where it is. */
struct ledger {
    struct idempotency idempotency;
    char batch[QUEUE_ID_SIZE];
    bool is_repeat;
    json_t *answers[BATCH_LIMIT]; /* By the recipient's position. NULL while it has none. */
    struct call *call;
    void (*proceed)(struct request *request);
};

/* In these two, proceed runs now or later, unless the request is refused. */

/* After the whole body: fills in the answers that earlier requests got. */
void ledger_recall(struct ledger *ledger, void (*proceed)(struct request *request));
/* Before the first message: gives the key to this body. */
void ledger_open(struct ledger *ledger, void (*proceed)(struct request *request));

/* Before a submission ends: has the answer, which names its `id`, stored with the message. */
void ledger_bind(struct ledger *ledger, size_t index, json_t *answer);
/* Stores the answer for a recipient that got no message. False without a key. Else it is a call,
 * whose answer is the {reply} that stands, or 409. */
bool ledger_keep(struct ledger *ledger, size_t index, json_t *answer, struct call **call,
                 call_done_fn *done, void *arg);

void ledger_end(struct ledger *ledger);

#endif
