/* server/queue/dispatch/signatures.h - decides what a sender may have signed, and passes that on to
 * a signer with any stored key that it needs. A sender gets signatures only for a job that it
 * holds, and a tenant's mail only those of the tenant's domains and the relay's fixed one. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_SIGNATURES_H
#define GODWIT_SERVER_QUEUE_DISPATCH_SIGNATURES_H

#include "server/ipc/sign_frames.h"
#include "server/queue/mail/delivery.h"

/* For a loaded delivery that is with that sender. Copies the request. Only a sender that has hooks
 * may bring a key or name another author. False if no honest sender would ask this. */
bool signatures_request(struct delivery *delivery, struct channel *sender, bool has_hooks,
                        const struct sign_request *request);
void signatures_cancel(struct delivery *delivery); /* Before it leaves its sender. */

#endif
