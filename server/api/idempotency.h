/* server/api/idempotency.h - a request that is repeated with its Idempotency-Key gets the first
 * reply again, and sends nothing. The queue process stores the key together with its message; see
 * server/queue/mail/arrival.h. */
#ifndef GODWIT_SERVER_API_IDEMPOTENCY_H
#define GODWIT_SERVER_API_IDEMPOTENCY_H

#include <openssl/evp.h>

#include "server/api/request.h"
#include "server/api/reservation.h"

#define KEY_MISUSED "This Idempotency-Key was used for another request"

/* Starts zeroed, and must stay where it is. */
struct idempotency {
    struct request *request;
    void (*proceed)(struct request *request);
    struct reservation reservation;
    EVP_MD_CTX *hash;    /* NULL without a key. */
    json_t *fingerprint; /* Set at the end of the body. */
    json_t *kept;        /* {fingerprint, reply} */
};

/* proceed runs, now or after a pause, unless the request is refused or is a repeat. */
void idempotency_begin(struct idempotency *idempotency, struct request *request,
                       void (*proceed)(struct request *request));
/* For a request that keeps its own records, as batch/ledger.h does: only reserves the key. */
void idempotency_begin_parts(struct idempotency *idempotency, struct request *request);
void idempotency_read(struct idempotency *idempotency, struct span body);
void idempotency_end_body(struct idempotency *idempotency); /* Sets any fingerprint. */
/* Ends the body too. True if the request is a repeat, which has then had its reply. */
bool idempotency_answer_repeat(struct idempotency *idempotency);
/* Before the submission ends: gives the reply, with the message's `id`, that is to be stored under
 * any key. The queue process fills in `from` and `to`. Takes over reply. */
void idempotency_bind(struct idempotency *idempotency, json_t *reply);
/* Replies 200 for a message that was not queued, once that is stored under any key. Takes over
 * reply. */
void idempotency_reply_unsent(struct idempotency *idempotency, json_t *reply);
void idempotency_end(struct idempotency *idempotency);

#endif
