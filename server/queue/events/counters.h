/* server/queue/events/counters.h - modules/zonemta-delivery-counters: daily counts in Redis, under
 * the keys that ZMTA Webadmin reads. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_COUNTERS_H
#define GODWIT_SERVER_QUEUE_EVENTS_COUNTERS_H

#include "server/plugin/plugins.h"

plugin_start_fn counters_start;

#endif
