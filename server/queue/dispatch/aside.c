#include "server/queue/dispatch/aside.h"

#include <string.h>

#include "server/queue/dispatch/schedule.h"

enum {
    KEPT_DIVISOR = 4, /* So much of a page stays in the window, for the held address to send. */
    /* Only mail that does leave by another address earns the right to set more aside. Otherwise a
     * backlog that is all on one address would be rewritten for nothing. */
    CREDIT_EARNED = 64,
    MOST_CREDIT = 256,
};

/* Until another address could send it; -1 if that is not a matter of time. */
static int64_t others_wait_ms(const struct delivery *delivery, struct path path)
{
    const char *own = path.source;
    int64_t least_ms = -1;
    for (size_t i = 0; i < path.zone->pool_count && least_ms != 0; i++) {
        const struct pool_entry *entry = &path.zone->pool[i];
        if (!sources_is_alternative(entry, own, delivery->row.domain, path.provider.name))
            continue;
        path.source = entry->address;
        int64_t wait_ms = shaping_peek_ms(&path);
        if (wait_ms >= 0 && (least_ms < 0 || wait_ms < least_ms))
            least_ms = wait_ms;
    }
    return least_ms;
}

/* The second sweep makes sure that the other address did not just become free. */
static enum held_mail judge_after_sweep(const struct delivery *delivery, const struct path *path,
                                        struct wait *wait, size_t sweep)
{
    struct flow *flow = delivery->flow;
    int64_t others_ms = others_wait_ms(delivery, *path);
    if (others_ms > 0 && others_ms < wait->retry_ms)
        wait->retry_ms = others_ms;
    if (others_ms != 0)
        return HELD_WAITS;
    if (flow->misses < 2 * sweep)
        return HELD_TRY_NEXT;
    bool more_behind = flow->in_store || flow->claiming || flow->window_length >= FLOW_MISSES_LIMIT;
    if (!more_behind || flow->window_length < flow->page / KEPT_DIVISOR)
        return HELD_WAITS;
    flow->aside_credit--;
    return HELD_SET_ASIDE;
}

enum held_mail aside_judge(const struct delivery *delivery, const struct path *path,
                           struct admission *refusal)
{
    struct flow *flow = delivery->flow;
    size_t sweep =
        flow->window_length < FLOW_MISSES_LIMIT ? flow->window_length + 1 : FLOW_MISSES_LIMIT;
    enum held_mail verdict = HELD_WAITS;
    if (path->zone->pool_count > 1 && !refusal->wait.first) {
        if (refusal->by_rate)
            span_copy(flow->held_source, sizeof flow->held_source, span_of(path->source));
        if (++flow->misses < sweep)
            verdict = HELD_TRY_NEXT;
        else if (refusal->by_rate && flow->aside_credit > 0)
            verdict = judge_after_sweep(delivery, path, &refusal->wait, sweep);
    }
    if (verdict == HELD_WAITS)
        flow->misses = 0;
    return verdict;
}

void aside_note_admitted(struct flow *flow, const char *source)
{
    flow->misses = 0;
    if (strcmp(flow->held_source, source) != 0 && flow->aside_credit < MOST_CREDIT)
        flow->aside_credit += CREDIT_EARNED;
}

void aside_note_ended(struct flow *flow, const char *source)
{
    if (flow->held_source[0] != '\0' && strcmp(flow->held_source, source) != 0)
        flow_look_again(flow);
}
