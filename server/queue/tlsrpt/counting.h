/* server/queue/tlsrpt/counting.h - adds the TLS sessions that senders tell of to their day's
 * record. Only domains that ask for reports are stored, within seconds, and one takes memory only
 * until then. While too many wait for DNS or the store, further ones are left out. */
#ifndef GODWIT_SERVER_QUEUE_TLSRPT_COUNTING_H
#define GODWIT_SERVER_QUEUE_TLSRPT_COUNTING_H

#include "server/queue/client/context.h"

/* For a LINK_TLS_SESSION frame. False if it is malformed. */
bool tls_sessions_count(const struct queue_context *context, struct span payload);
/* In a drain: counts are stored from now on without waiting for DNS. */
void tls_sessions_hurry(void);

#endif
