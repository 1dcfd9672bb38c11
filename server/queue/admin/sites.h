/* server/queue/admin/sites.h - each busy site as operators see it: its window, its round trip, and
 * what bounds it now. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_SITES_H
#define GODWIT_SERVER_QUEUE_ADMIN_SITES_H

#include "base/json.h"
#include "server/queue/sched/view.h"

const char *bound_name(enum sched_bound bound); /* NULL if nothing holds mail back. */
json_t *view_site(const struct site_view *site);
json_t *view_sites(void); /* A new array, with those that have the most connections first. */

#endif
