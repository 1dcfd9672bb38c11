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

/* Has the other nodes act for a few seconds as if the zone were paused, so that they give up their
 * claims on all that they are not sending. Call it for as long as that is needed. False once they
 * have had the time to do so. */
bool pause_others(const char *zone);
bool pause_stops_zone(const char *zone); /* For an operator, or for another node. */

/* Where the flows of a destination whose provider is known must wait, or NULL. A change of pauses
 * ends every wait, as a reload does. */
struct wait_list *pause_obstacle(const struct destination *destination);

void pauses_start(void);
void pauses_stop(void);

#endif
