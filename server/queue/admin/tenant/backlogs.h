/* server/queue/admin/tenant/backlogs.h - how many rows each tenant and login has in the store. A
 * row does not name its user, so this reads every envelope. It does so only when it is asked, and
 * in a large queue it rests between slices. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_TENANT_BACKLOGS_H
#define GODWIT_SERVER_QUEUE_ADMIN_TENANT_BACKLOGS_H

#include "base/json.h"

void backlogs_recount(void); /* Unless a count is under way, or a long one has just ended. */
bool backlogs_are_counting(void);

/* Borrowed: rows by "tenant NAME" or "user NAME". During the first count, those so far. */
json_t *backlogs_by_sender(void);
int64_t backlogs_counted_ms(void); /* When the last whole count began; 0 if there is none. */

#endif
