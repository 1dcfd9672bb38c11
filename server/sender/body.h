/* server/sender/body.h - fetches a job's body from the queue, a few chunks ahead, and checks it
 * against its stored length. */
#ifndef GODWIT_SERVER_SENDER_BODY_H
#define GODWIT_SERVER_SENDER_BODY_H

#include "server/sender/hosts/result.h"

struct body {
    struct channel *queue;
    const struct job *job;
    int64_t asked, arrived; /* Chunks. */
    int64_t length;         /* Of those that arrived. */
    struct span first;      /* Kept, so that the message can be offered more than once. */
    struct buf first_copy;
};

/* Both are borrowed. Asks for the first chunk unless the job has it. On false, see *why. */
bool body_open(struct body *body, struct channel *queue, const struct job *job, struct result *why);
void body_free(struct body *body);

/* Checks and counts a chunk from the queue. On false, see *why: the body must not be ended. */
bool body_accept(struct body *body, const struct body_chunk *chunk, struct result *why);
void body_ask_ahead(struct body *body);
void body_rewind(struct body *body); /* To just after the first chunk. None may be awaited. */

bool body_is_awaited(const struct body *body);  /* A chunk is on its way. */
bool body_is_complete(const struct body *body); /* Every chunk came, and the length is right. */

#endif
