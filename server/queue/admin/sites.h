/* server/queue/admin/sites.h - each busy site as operators see it: its window, its round trip, and
 * what bounds it now. A site is listed once for each zone and source address. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_SITES_H
#define GODWIT_SERVER_QUEUE_ADMIN_SITES_H

#include "base/json.h"
#include "server/queue/events/exposition.h"
#include "server/queue/sched/view.h"

json_t *view_site(const struct site_view *site);
json_t *view_sites(void); /* A new array, with those that have the most connections first. */
void expose_sites(struct exposition *out);

#endif
