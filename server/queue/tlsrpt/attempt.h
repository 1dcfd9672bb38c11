/* server/queue/tlsrpt/attempt.h - one attempt to send a day's report to each destination that does
 * not have it yet. A node first claims the attempt by moving the record's due time on. So no other
 * node makes it too, and one that is cut off is made again at that time. */
#ifndef GODWIT_SERVER_QUEUE_TLSRPT_ATTEMPT_H
#define GODWIT_SERVER_QUEUE_TLSRPT_ATTEMPT_H

#include "base/loop.h"
#include "server/queue/client/context.h"

/* By wall_ms(), for a day that is over. INT64_MAX if no more is to be done. */
int64_t report_due_ms(const struct store_record *record);
/* Copies the record, whose key is one of day.h. `ended` runs once, later. Returns when the next
 * attempt is due if this one fails. */
int64_t report_attempt(const struct queue_context *context, const struct store_record *record,
                       void (*ended)(void));
size_t report_attempts_under_way(void);
/* In a drain: gives up look-ups and requests. What has been sent is still recorded. */
void report_attempts_stop(void);

#endif
