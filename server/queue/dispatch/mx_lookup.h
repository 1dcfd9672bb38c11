/* server/queue/dispatch/mx_lookup.h - looks up domains' MX hosts for the scheduler, a few at a
 * time, and answers each with SCHED_RESOLVED. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_MX_LOOKUP_H
#define GODWIT_SERVER_QUEUE_DISPATCH_MX_LOOKUP_H

#include "server/queue/client/context.h"

void mx_lookups_start(const struct queue_context *queue);
void mx_lookups_configure(void); /* After a reload. Those under way begin again. */

struct mx_watcher {
    void (*answered)(const char *domain, const char *hosts); /* NULL if it failed, or is late. */
    void (*reloaded)(void);
};

void mx_lookups_watch(const struct mx_watcher *given); /* One at most. It is borrowed. */

/* Copies the domain. With `hurry` it goes ahead of those that wait. */
void mx_look_up(const char *domain, bool hurry);

/* Appends the domain's records for a job, if they are still cached, to spare its sender the
 * look-up. Returns whether DNSSEC proves them. */
bool mx_lookup_pack(const char *domain, struct buf *records);

#endif
