/* server/queue/limits/rate.h - spaces events evenly across all nodes. A node books the times of its
 * next few events in Redis, more of them the busier it is, and waits for those. With no Redis this
 * is a plain pace. As for a pace, the gap is given each time, and 0 is no limit. */
#ifndef GODWIT_SERVER_QUEUE_LIMITS_RATE_H
#define GODWIT_SERVER_QUEUE_LIMITS_RATE_H

#include "base/pace.h"
#include "base/span.h"

/* Set the first four, which are borrowed, and zero the rest. */
struct rate {
    const char *kind;
    struct span name;
    void (*answered)(void *arg); /* Redis has answered, so the wait may have changed. */
    void *arg;

    struct pace pace;
    struct redis_call *call;
    double gap_ms, next_ms; /* Of the booked events. */
    int64_t booked, last_booking, ask_at_ms;
    int64_t busy_until_ms;
};

/* 0 if an event may happen now. It may ask Redis, so call it only for one that is ready. */
int64_t rate_wait_ms(struct rate *rate, double gap_ms);
void rate_charge(struct rate *rate, double gap_ms);
bool rate_is_idle(const struct rate *rate); /* Then it may be freed. */

#endif
