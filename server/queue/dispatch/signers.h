/* server/queue/dispatch/signers.h - the queue's side of the signer processes. It spreads requests
 * over them, asks the master for more while all are busy, and gives what a dead or stuck one held
 * to another. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SIGNERS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SIGNERS_H

#include <sys/queue.h>

#include "base/index.h"
#include "server/ipc/sign_frames.h"

/* It starts out zeroed but for its callbacks, and stays where it is while it is under way. */
struct signer_call {
    /* One of the two ends each call, from the loop. */
    void (*answered)(struct signer_call *call, const struct sign_answer *answer);
    void (*lost)(struct signer_call *call); /* Its signer has gone. */

    struct signer *signer;
    int64_t serial;
    struct index_entry entry;
};

void signers_attach(int fd); /* Takes over a signer's channel. */
/* Runs `ready` whenever a signer has started. */
void signers_watch(void (*ready)(void));

/* False if there is no signer. The master is then asked for one. */
bool signers_call(struct signer_call *call, const struct sign_request *request);
void signers_cancel(struct signer_call *call); /* Harmless if it is not under way. */

#endif
