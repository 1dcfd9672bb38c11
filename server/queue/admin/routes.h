/* server/queue/admin/routes.h - the methods, by file, and what they share. Their parameters are
 * those of server/api/forward.h, and docs/steering.md describes their answers. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_ROUTES_H
#define GODWIT_SERVER_QUEUE_ADMIN_ROUTES_H

#include "server/ipc/methods.h"

method_fn route_act, route_retry_message, route_delete_message;    /* action_routes.c */
method_fn route_fetch;                                             /* fetch.c */
method_fn route_blacklist, route_skip_domains;                     /* internals.c */
method_fn route_internals, route_clear_counters;                   /* internals.c */
method_fn route_search;                                            /* listing.c */
method_fn route_list_pauses, route_pause, route_resume;            /* pause.c */
method_fn route_queued;                                            /* queued.c */
method_fn route_series;                                            /* series.c */
method_fn route_get_message, route_show, route_why;                /* show.c */
method_fn route_status, route_counter;                             /* status.c */
method_fn route_list_suppressed, route_suppress, route_unsuppress; /* suppression_routes.c */

#define NO_SUCH_MESSAGE "Selected message does not exist"
enum { REASON_LIMIT = 400 };

const char *path_text(const json_t *parameters, const char *name);  /* "" if it is absent. */
const char *query_text(const json_t *parameters, const char *name); /* The same. */
/* A whole number, or one written as text. `fallback` if it is absent; -1 if it is anything else. */
int64_t count_in(const json_t *object, const char *name, int64_t fallback);

int64_t admin_started_ms(void);
bool zone_is_known(const char *name); /* To this node's settings, or as one that a node runs. */

/* If not, it has answered. */
bool store_is_open(struct question *question);
void answer_store_away(struct question *question);

#endif
