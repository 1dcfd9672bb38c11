/* server/queue/limits/warmup.h - the daily caps of addresses that are warming up. What each has
 * sent to each provider today (UTC) is kept in the store, so a restart does not begin the day
 * again. The store has each node's own count; Redis adds them up. */
#ifndef GODWIT_SERVER_QUEUE_LIMITS_WARMUP_H
#define GODWIT_SERVER_QUEUE_LIMITS_WARMUP_H

#include "server/queue/client/context.h"

struct warmup_count;

void warmup_start(const struct queue_context *queue); /* Before any mail is claimed. */
bool warmup_is_capped(const struct pool_entry *source, const char *provider);
/* Whether this node may send one more now. If not and it is not capped, Redis is being asked. */
bool warmup_is_granted(const struct pool_entry *source, const char *provider);
bool warmup_is_unsettled(const struct pool_entry *source, const char *provider);
/* Counts one recipient. NULL if the address is warm; otherwise settle it later. */
struct warmup_count *warmup_charge(const struct pool_entry *source, const char *provider);
/* Refunds the charge unless the mail left from that address. Clears *handle, which may be NULL. */
void warmup_settle(struct warmup_count **handle, const char *delivered_from);

#endif
