/* server/queue/dispatch/waiting.h - a line of flows that one limit holds back. When the limit may
 * have lifted each gets a chance in turn. One that was woken in vain keeps its place. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_WAITING_H
#define GODWIT_SERVER_QUEUE_DISPATCH_WAITING_H

#include <sys/queue.h>

#include "base/loop.h"

struct waiter {
    TAILQ_ENTRY(waiter) link;
    struct wait_list *list; /* NULL while it does not wait. */
    uint64_t ticket;        /* The lower, the longer it has gone without being served. */
    uint64_t round;         /* The last in which it had its chance. */
    bool first;             /* It joined so, and only another that does can pass it. */
    void (*woken)(struct waiter *waiter);
};

struct wait_list {
    TAILQ_HEAD(, waiter) waiters;
    size_t count, chances_left;
    uint64_t round;
    struct timer next_chance, retry;
    int64_t retry_at_ms;
};

struct wait {
    struct wait_list *list;
    int64_t retry_ms; /* When the limit lifts; 0 if its owner will call wait_list_wake(). */
    bool first;
    bool for_domain; /* It says nothing about the provider's other domains. */
    bool only_me;    /* The others may be able to go, and keep their chances. */
};

void waiter_init(struct waiter *waiter, void (*woken)(struct waiter *waiter));
void waiter_note_served(struct waiter *waiter); /* Next time, it waits behind the others. */

void wait_list_init(struct wait_list *list);
bool wait_list_is_empty(const struct wait_list *list); /* Then it may be freed. */

void wait_list_join(struct waiter *waiter, struct wait wait);
void wait_list_leave(struct waiter *waiter);                   /* Harmless if it does not wait. */
void wait_list_wake(struct wait_list *list, int64_t after_ms); /* With 0, before it returns. */

#endif
