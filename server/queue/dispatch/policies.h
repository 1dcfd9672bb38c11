/* server/queue/dispatch/policies.h - keeps a bounded copy of the MTA-STS policies that senders
 * fetch, and passes them to all the others, so that neither a reload nor a sender's death forgets
 * one. They are stored too, for the next start. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_POLICIES_H
#define GODWIT_SERVER_QUEUE_DISPATCH_POLICIES_H

#include <sys/queue.h>

#include "base/channel.h"
#include "server/queue/client/context.h"

/* Its fields are private. */
struct policy_reader {
    LIST_ENTRY(policy_reader) link;
    struct channel *channel;
    bool behind;
};

void policies_start(const struct queue_context *queue); /* Before any mail is claimed. */
/* Sends every policy in force, and from then on each new one. A reader that stalls misses some, and
 * is sent all again with the first that comes once it reads. Borrows both until the leave. */
void policies_join(struct policy_reader *reader, struct channel *channel);
void policies_leave(struct policy_reader *reader);
/* For a LINK_POLICY frame. False if it is malformed. */
bool policies_learn(const struct policy_reader *from, struct span payload);

#endif
