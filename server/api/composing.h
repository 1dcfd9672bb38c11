/* server/api/composing.h - turns the body of a POST /send into a message. A large one takes up to
 * seconds, so it goes to a process of its own, one at a time, and other requests do not wait. */
#ifndef GODWIT_SERVER_API_COMPOSING_H
#define GODWIT_SERVER_API_COMPOSING_H

#include <sys/queue.h>

#include "server/api/request.h"
#include "server/compose/compose.h"

/* Starts zeroed, and must stay where it is. */
struct composing {
    struct composed composed;
    TAILQ_ENTRY(composing) link;
    struct request *request; /* NULL unless it is waiting for the process. */
    void (*proceed)(struct request *request);
};

/* Empties the request's body. proceed runs, now or later, unless the request is refused. */
void composing_begin(struct composing *composing, struct request *request,
                     void (*proceed)(struct request *request));
void composing_end(struct composing *composing); /* Stops the work, and frees `composed`. */

#endif
