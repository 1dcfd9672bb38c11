/* server/admin/pause.h - zones, providers and domains that an operator has paused. Pauses are
 * records in the store, which every node reads every two seconds. Their mail is accepted and keeps
 * its schedule, but no attempt begins. */
#ifndef GODWIT_SERVER_ADMIN_PAUSE_H
#define GODWIT_SERVER_ADMIN_PAUSE_H

#include "base/json.h"
#include "server/queue/flow.h"

/* The pause as operators see it, borrowed until the loop's next turn; or NULL. */
json_t *pause_find(const char *kind, const char *name);
json_t *pauses_view(void); /* A new array of them all. */

/* Where the flows of a destination whose provider is known must wait, or NULL. A change of pauses
 * ends every wait, as a reload does. */
struct wait_list *pause_obstacle(const struct destination *destination);

void pauses_start(void);
void pauses_stop(void);

#endif
