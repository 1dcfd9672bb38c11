#include "server/queue/tenant/usage/conduct.h"

#include "base/alloc.h"
#include "base/clock.h"

enum {
    MAIL_PER_BOUNCE = 10,
    MAIL_PER_COMPLAINT = 200,
    /* So that chance stops nobody. */
    LEAST_OUTCOMES = 50,
    SPARE_BOUNCES = 20,
    SPARE_COMPLAINTS = 3,

    BAD_RUN = 100 * MAIL_PER_BOUNCE,
    LEAST_ALLOWANCE = 10,
    FORGOTTEN_AFTER_DAYS = 90,
};

static void note_outcomes(struct conduct_news *news, int64_t count, int64_t weight)
{
    news->sum.waiting -= count;
    news->sum.outcomes += count;
    news->sum.run = greater(news->sum.run + count * weight, 0);
    news->drift += count * weight;
}

/* Reports of a long campaign come after its deliveries, so they would look like a run. */
void conduct_note(struct conduct_news *news, enum conduct_fact fact, int64_t count)
{
    switch (fact) {
    case CONDUCT_ACCEPTED:
        news->sum.waiting += count;
        break;
    case CONDUCT_DELIVERED:
        note_outcomes(news, count, -1);
        break;
    case CONDUCT_BOUNCED:
        note_outcomes(news, count, MAIL_PER_BOUNCE - 1);
        news->sum.bounces += count;
        break;
    case CONDUCT_ENDED:
        news->sum.waiting -= count;
        break;
    case CONDUCT_LATE_BOUNCE:
        news->sum.bounces += count;
        break;
    case CONDUCT_COMPLAINT:
        news->sum.complaints += count;
        break;
    }
}

static int64_t faded(int64_t count, int64_t days)
{
    for (; days > 0 && count > 0; days--)
        count = count * 7 / 8;
    return count;
}

struct conduct conduct_after(struct conduct conduct, const struct conduct_news *news,
                             int64_t now_ms)
{
    int64_t days = lesser(now_ms / DAY_MS - conduct.day, FORGOTTEN_AFTER_DAYS);
    return (struct conduct){
        .day = greater(now_ms / DAY_MS, conduct.day),
        .waiting = greater(faded(conduct.waiting, days) + news->sum.waiting, 0),
        .outcomes = faded(conduct.outcomes, days) + news->sum.outcomes,
        .bounces = faded(conduct.bounces, days) + news->sum.bounces,
        .complaints = faded(conduct.complaints, days) + news->sum.complaints,
        .run = greater(faded(conduct.run, days) + news->drift, news->sum.run),
    };
}

enum conduct_verdict conduct_verdict(const struct conduct *conduct)
{
    if (conduct->outcomes < LEAST_OUTCOMES)
        return CONDUCT_GOOD;
    if ((conduct->bounces - SPARE_BOUNCES) * MAIL_PER_BOUNCE >=
        conduct->outcomes + conduct->waiting)
        return CONDUCT_BOUNCES;
    if (conduct->run >= BAD_RUN)
        return CONDUCT_BAD_RUN;
    return (conduct->complaints - SPARE_COMPLAINTS) * MAIL_PER_COMPLAINT >= conduct->outcomes
               ? CONDUCT_COMPLAINTS
               : CONDUCT_GOOD;
}

int64_t conduct_allowance(const struct conduct *conduct, int64_t nodes, int64_t unshared_bounces)
{
    int64_t earned = CONDUCT_FIRST_ALLOWANCE + greater(conduct->outcomes - conduct->bounces, 0);
    int64_t safe = CONDUCT_FULL_ALLOWANCE * (BAD_RUN - conduct->run) / BAD_RUN;
    int64_t all = greater(lesser(earned, safe), LEAST_ALLOWANCE);
    return greater(greater(all / nodes, 1) - unshared_bounces, 0);
}
