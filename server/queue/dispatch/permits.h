/* server/queue/dispatch/permits.h - answers the scheduler's SCHED_ASK from the limits that nodes
 * share through Redis. Those are booked and leased ahead, so most answers need no round trip. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_PERMITS_H
#define GODWIT_SERVER_QUEUE_DISPATCH_PERMITS_H

#include "server/queue/sched/sched.h"

void permits_ask(const struct sched_action *action);

#endif
