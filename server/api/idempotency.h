/* server/api/idempotency.h - a request that is repeated with its Idempotency-Key gets the first
 * reply again, and sends nothing. A key is stored after its message, so a crash between the two
 * lets a repeat send a second copy; the other order would lose mail. */
#ifndef GODWIT_SERVER_API_IDEMPOTENCY_H
#define GODWIT_SERVER_API_IDEMPOTENCY_H

#include <openssl/evp.h>

#include "server/api/request.h"
#include "server/api/reservation.h"

/* Starts zeroed, and must stay where it is. */
struct idempotency {
    struct request *request;
    void (*proceed)(struct request *request);
    struct reservation reservation;
    EVP_MD_CTX *hash; /* NULL without a key. */
    json_t *kept;     /* {fingerprint, reply} */
};

/* proceed runs, now or after a pause, unless the request is refused or is a repeat. */
void idempotency_begin(struct idempotency *idempotency, struct request *request,
                       void (*proceed)(struct request *request));
void idempotency_read(struct idempotency *idempotency, struct span body);
/* After the whole body: true if the request is a repeat, which has then had its reply. */
bool idempotency_answer_repeat(struct idempotency *idempotency);
/* Replies 200, once that is stored under any key. Takes over reply. */
void idempotency_succeed(struct idempotency *idempotency, json_t *reply);
void idempotency_end(struct idempotency *idempotency);

#endif
