/* server/plugin/limiter_counts.h - the limiter's counts where Redis has none: in the queue process,
 * at this node's share of the limit. */
#ifndef GODWIT_SERVER_PLUGIN_LIMITER_COUNTS_H
#define GODWIT_SERVER_PLUGIN_LIMITER_COUNTS_H

/* Its parameters map keys to amounts. It adds all of them and answers 200, or adds none and answers
 * 429 with a key that has no room. */
#define LIMITER_METHOD "limiter.add"
enum { LIMITER_FULL = 429 };

void limiter_counts_serve(void); /* Harmless to repeat. */

#endif
