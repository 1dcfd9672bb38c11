/* server/queue/tenant/sweeper.h - removes outdated changes from the journal, and the private keys
 * that nothing names any more. Every node does so, which does no harm. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_SWEEPER_H
#define GODWIT_SERVER_QUEUE_TENANT_SWEEPER_H

#include "base/clock.h"
#include "server/queue/client/context.h"

/* Until then, the number of an outdated change cannot be written again by a node that is behind. */
#define SWEEP_AFTER_MS HOUR_MS

void sweeper_start(const struct queue_context *queue);
void sweeper_stop(void);

/* Says which change is being applied. The next two add what that change has outdated. */
void sweeper_note_change(int64_t serial, int64_t at_ms);
void sweeper_add_change(int64_t serial);
void sweeper_add_key(const char *name);
void sweeper_forget(void);

#endif
