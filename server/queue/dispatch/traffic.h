/* server/queue/dispatch/traffic.h - what this node has done since it started, by zone and by
 * provider. Only the providers that were used last are remembered. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_TRAFFIC_H
#define GODWIT_SERVER_QUEUE_DISPATCH_TRAFFIC_H

#include "server/ipc/link.h"
#include "server/queue/mail/delivery.h"

/* `received` counts recipients. The others count attempts, by their result. */
struct counters {
    int64_t received, delivered, deferred, rejected;
};

struct traffic {
    struct counters counters;
    int64_t failed_in_a_row; /* Attempts since the last one that was delivered. */
    struct buf last_failure; /* Its time, id, domain and reply, packed. */
    struct index_entry entry;
    TAILQ_ENTRY(traffic) link;
    char name[];
};

TAILQ_HEAD(traffic_list, traffic);

void traffic_note_arrival(const struct delivery *delivery);
void traffic_note_outcome(const struct delivery *delivery, const char *provider,
                          const struct outcome *outcome);

const struct traffic_list *traffic_by_zone(void);
const struct traffic_list *traffic_by_provider(void);
struct counters traffic_of_zone(const char *zone); /* NULL for all together. */
void counters_add(struct counters *sum, struct counters more, int sign);

#endif
