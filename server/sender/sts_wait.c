#include "server/sender/sts_wait.h"

enum { SLOW_AFTER_MS = 500 };

static void on_slow(void *arg)
{
    struct sts_wait *wait = arg;
    wait->slow = true;
    sender_count_slow_dial(wait->sender, 1);
}

static void on_policy(void *arg, const struct sts_policy *policy)
{
    struct sts_wait *wait = arg;
    sts_wait_cancel(wait);
    route_set_sts(wait->route, policy);
    wait->done(wait->arg);
}

void sts_wait_start(struct sts_wait *wait, struct sender_process *sender, struct route *route,
                    loop_fn *done, void *arg)
{
    if (!sender->config->mta_sts || route->skip_sts || !sender_can_have_policy(sender, route)) {
        done(arg);
        return;
    }
    *wait = (struct sts_wait){ .sender = sender, .route = route, .done = done, .arg = arg };
    timer_init(&wait->patience, on_slow, wait);
    if (route->kind != ROUTE_RELAY) /* All other mail would wait for the same policy. */
        timer_start(&wait->patience, SLOW_AFTER_MS);
    sts_find(sender->sts, &wait->waiter, route, on_policy, wait);
}

void sts_wait_cancel(struct sts_wait *wait)
{
    sts_cancel(&wait->waiter);
    timer_stop(&wait->patience);
    if (wait->slow)
        sender_count_slow_dial(wait->sender, -1);
    wait->slow = false;
}
