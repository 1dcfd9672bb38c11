/* server/queue/sched/overtaking.c - keeps a tenant's first outcomes a fair sample of its mail.
 *
 * Domains take equal turns, so the mail for many small ones would be gone before one large one had
 * shown that its addresses are dead. A bulk flow is therefore in doubt while most of its latest
 * outcomes are bounces, or while it is large and has none. The tenant's later bulk mail does not
 * overtake it. An honest tenant has slow sites too, so these waits add up to seconds at most. */
#include "base/clock.h"
#include "server/queue/sched/model.h"

enum {
    LOOK_EVERY_MS = 100,
    LARGE_FLOW = 100,
    LATEST_OUTCOMES = 10,
    WAIT_FOR_SILENT_MS = 5000,
    WAIT_FOR_BOUNCING_MS = 20000,
    FORGIVEN_DIVISOR = 50, /* The waits are forgotten at this fraction of the time that passes. */
};

void overtaking_note_outcome(const struct sched_mail *mail, bool bounced)
{
    struct sched_flow *flow = mail->flow;
    flow->has_outcome = true;
    flow->bounce_lead = bounced ? lesser(flow->bounce_lead + 1, LATEST_OUTCOMES)
                                : greater(flow->bounce_lead - 1, -LATEST_OUTCOMES);
    flow->reached_ms = mail->due_ms;
}

static bool is_in_doubt(const struct sched_flow *flow, int64_t waited_ms)
{
    size_t rows = flow->unrouted_count + flow->routing + flow->routed + flow->sending;
    if (flow->rank != FLOW_BULK || rows == 0)
        return false;
    if (!flow->has_outcome)
        return waited_ms < WAIT_FOR_SILENT_MS && (rows >= LARGE_FLOW || flow->behind);
    return waited_ms < WAIT_FOR_BOUNCING_MS && flow->bounce_lead > 0;
}

static void look(struct sched_tenant *tenant)
{
    struct overtaking *overtaking = &tenant->overtaking;
    int64_t passed_ms = tenant->sched->now_ms - overtaking->looked_ms;
    int64_t waited_ms = greater(overtaking->waited_ms - passed_ms / FORGIVEN_DIVISOR, 0);
    *overtaking = (struct overtaking){ .looked_ms = tenant->sched->now_ms,
                                       .waited_ms = waited_ms,
                                       .front_ms = SCHED_NEVER };
    const struct sched_flow *flow;
    LIST_FOREACH (flow, &tenant->flows, tenant_link)
        if (is_in_doubt(flow, waited_ms))
            overtaking->front_ms = lesser(overtaking->front_ms, flow->reached_ms);
}

struct obstacle overtaking_obstacle(const struct path_queue *queue)
{
    struct sched_tenant *tenant = queue->share->base.tenant;
    struct overtaking *overtaking = &tenant->overtaking;
    if (overtaking->looked_ms == 0 ||
        tenant->sched->now_ms >= overtaking->looked_ms + LOOK_EVERY_MS)
        look(tenant);
    if (TAILQ_FIRST(&queue->mail)->due_ms <= overtaking->front_ms ||
        queue->flow->rank != FLOW_BULK || is_in_doubt(queue->flow, overtaking->waited_ms))
        return (struct obstacle){ .bound = BOUND_NONE };
    overtaking->waited_ms += overtaking->holds ? 0 : LOOK_EVERY_MS;
    overtaking->holds = true;
    return (struct obstacle){ .bound = BOUND_ALLOWANCE,
                              .until_ms = overtaking->looked_ms + LOOK_EVERY_MS };
}
