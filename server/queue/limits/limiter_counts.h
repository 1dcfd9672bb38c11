/* server/queue/limits/limiter_counts.h - the limiter plugin's counts where Redis has none, at this
 * node's share of the limit; see server/plugin/limiter.h. */
#ifndef GODWIT_SERVER_QUEUE_LIMITS_LIMITER_COUNTS_H
#define GODWIT_SERVER_QUEUE_LIMITS_LIMITER_COUNTS_H

void limiter_counts_start(void);

#endif
