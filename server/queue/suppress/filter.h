/* server/queue/suppress/filter.h - clears nearly every recipient without asking the store. A Bloom
 * filter of all scoped entries is read in the background. Nodes tell each other of new entries on
 * a shelf of news, which each reads every second. Hashes are those of entry_hash(). */
#ifndef GODWIT_SERVER_QUEUE_SUPPRESS_FILTER_H
#define GODWIT_SERVER_QUEUE_SUPPRESS_FILTER_H

#include "server/queue/client/context.h"

void entry_filter_start(const struct queue_context *queue);
void entry_filter_stop(void);

bool entry_filter_is_empty(void);        /* Nobody has any entry. */
bool entry_filter_clears(uint64_t hash); /* False while the filter may lack an entry. */
/* Call it just before the entries are submitted, and again if they are slow to be stored. */
void entry_filter_announce(const uint64_t *hashes, size_t count);

enum { ENTRY_PROMPT_MS = 4000 }; /* What takes longer is slow. */

#endif
