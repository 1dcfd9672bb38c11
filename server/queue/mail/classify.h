/* server/queue/mail/classify.h - names the flow that a new message's rows wait in, at each
 * destination. Ordinary mail shares the flow "", and urgent mail another. A sender of many messages
 * gets a flow of its own, so that its backlog is nobody else's. The name is stored in the rows.
 *
 * A tenant's flows are its own, and their names begin with "@TENANT ". All that a busy tenant sends
 * is bulk, whatever its senders are.
 *
 * A large batch is bulk from its first message. It does not make its sender busy, whose other mail
 * thus passes it.
 *
 * Mail for an entry of a zone's `relays` has that entry's label and a space before all this, so
 * that a relay which hangs holds up no other mail. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_CLASSIFY_H
#define GODWIT_SERVER_QUEUE_MAIL_CLASSIFY_H

#include "server/queue/sched/sched.h"
#include "storage/envelope.h"

/* Valid until the next call. */
const char *classify_message(const struct envelope *envelope, struct span header,
                             size_t recipients);
const char *classify_with_relay(const char *name, const char *label); /* Likewise. */
const char *classify_relay(const char *name); /* The label, or NULL. Valid until the next call. */
enum flow_class classify_flow(const char *name);
const char *classify_tenant(const char *name); /* Or NULL. Valid until the next call. */

#endif
