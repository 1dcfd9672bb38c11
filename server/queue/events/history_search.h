/* server/queue/events/history_search.h - the history's two routes. Each reads the records from the
 * newest on, a slice in each turn of the loop, with the filters and cursors of the queue's search.
 */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_HISTORY_SEARCH_H
#define GODWIT_SERVER_QUEUE_EVENTS_HISTORY_SEARCH_H

#include "server/ipc/methods.h"

method_fn route_history, route_history_of;

#endif
