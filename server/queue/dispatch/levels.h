/* server/queue/dispatch/levels.h - keeps the level that each site's window has found: in the store,
 * for the next start, and in Redis, for the other nodes. A site is named by its limiter's key. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_LEVELS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_LEVELS_H

#include "server/queue/client/context.h"

void levels_start(const struct queue_context *queue); /* Before any mail is claimed. */
void levels_keep(const char *site, int64_t level, int64_t probe_gap_ms); /* 0 forgets it. */
void levels_hear(struct span news); /* The level, the gap and the site, with spaces between. */

#endif
