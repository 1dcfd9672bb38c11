#include "server/sender/sts_wait.h"

#include "base/clock.h"
#include "base/log.h"

/* Some name servers never answer for _mta-sts, and their domains must get mail too. */
#define LOOKUP_GRACE_MS (10 * MINUTE_MS)

static bool can_wait_for_dns(const struct sts_wait *wait, const struct sts_doubt *doubt)
{
    const struct job_past *past = &wait->job->past;
    return elapsed_ms() - doubt->since_ms < LOOKUP_GRACE_MS &&
           past->defer_count < (int64_t)wait->sender->config->queue.defer_times_ms.count &&
           (past->defer_count == 0 || wall_ms() - past->first_deferred_ms < LOOKUP_GRACE_MS);
}

static void on_policy(void *arg, const struct sts_policy *policy, const struct sts_doubt *doubt)
{
    struct sts_wait *wait = arg;
    const char *domain = wait->route->name;
    if (doubt->shortage) {
        struct result shortage = result_of_shortage(doubt->cause);
        wait->done(wait->arg, &shortage);
    } else if (doubt->cause != NULL && can_wait_for_dns(wait, doubt)) {
        struct result unknown = result_local(
            FAILED_HOST, "dns", STATUS(4, 4, 3),
            "DNS Error: TXT look-up for the MTA-STS policy of %s: %s", domain, doubt->cause);
        wait->done(wait->arg, &unknown);
    } else {
        if (doubt->cause != NULL)
            log_event(LEVEL_WARN, "STS_SKIPPED", FIELD_TEXT("id", wait->job->id),
                      FIELD_TEXT("domain", domain), FIELD_TEXT("cause", doubt->cause));
        route_set_sts(wait->route, policy);
        wait->done(wait->arg, NULL);
    }
}

void sts_wait_start(struct sts_wait *wait, struct sender_process *sender, const struct job *job,
                    struct route *route, sts_wait_fn *done, void *arg)
{
    if (!sender->config->mta_sts || route->skip_sts || !sender_can_have_policy(sender, route)) {
        done(arg, NULL);
        return;
    }
    *wait =
        (struct sts_wait){ .sender = sender, .job = job, .route = route, .done = done, .arg = arg };
    sts_find(sender->sts, &wait->waiter, route, on_policy, wait);
}

void sts_wait_cancel(struct sts_wait *wait)
{
    sts_cancel(&wait->waiter);
}
