/* The verdict on a tenant, and its allowance, against seeded campaigns. */
#include "base/clock.h"
#include "server/queue/tenant/usage/conduct.h"
#include "t/unit/unit.h"

enum { SEEDS = 200, NODES = 5 };

#define NOON (20000 * DAY_MS + 12 * HOUR_MS)

static struct conduct after(struct conduct conduct, enum conduct_fact fact, int64_t count)
{
    struct conduct_news news = { 0 };
    conduct_note(&news, fact, count);
    return conduct_after(conduct, &news, NOON);
}

static const struct conduct new_tenant;

static struct conduct established(void)
{
    return after(new_tenant, CONDUCT_DELIVERED, 1000000);
}

struct node {
    struct conduct seen;
    struct conduct_news news;
    int64_t sending;
};

/* Each node keeps its allowance full, and shares its news after a random while. Returns how many
 * recipients were tried by the time that the tenant was stopped, or -1 if it never was. */
static int64_t tried_until_stopped(struct conduct stored, int64_t recipients, uint32_t dead_percent,
                                   int64_t node_count, uint64_t seed)
{
    struct node nodes[NODES];
    int64_t tried = 0, ended = 0;
    stored = after(stored, CONDUCT_ACCEPTED, recipients);
    for (int i = 0; i < NODES; i++)
        nodes[i] = (struct node){ .seen = stored };
    while (ended < recipients) {
        struct node *node = &nodes[seeded_below(&seed, (uint32_t)node_count)];
        struct conduct own = conduct_after(node->seen, &node->news, NOON);
        int64_t room = conduct_allowance(&own, node_count, node->news.sum.bounces) - node->sending;
        room = lesser(greater(room, 0), recipients - tried);
        node->sending += room;
        tried += room;
        if (node->sending > 0) {
            bool dead = seeded_below(&seed, 100) < dead_percent;
            conduct_note(&node->news, dead ? CONDUCT_BOUNCED : CONDUCT_DELIVERED, 1);
            node->sending--;
            ended++;
        }
        if (seeded_below(&seed, 20) > 0 && ended < recipients)
            continue;
        node->seen = stored = conduct_after(stored, &node->news, NOON);
        node->news = (struct conduct_news){ 0 };
        if (conduct_verdict(&stored) != CONDUCT_GOOD)
            return tried;
    }
    return -1;
}

START_TEST(a_flood_of_spam_is_stopped_within_400)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        int64_t tried =
            tried_until_stopped(_i % 2 ? established() : new_tenant, 20000, 80, 1 + _i / 2, seed);
        if (tried < 0 || tried > 400)
            ck_abort_msg("%d were tried with seed %d", (int)tried, (int)seed);
    }
}
END_TEST

static const struct {
    uint32_t dead_percent;
    int64_t recipients;
    bool stopped;
} campaigns[] = { { 3, 3000, false }, { 7, 3000, false }, { 8, 30000, false }, { 13, 10000, true },
                  { 20, 600, true },  { 100, 60, true },  { 100, 40, false } };

START_TEST(the_line_is_at_about_ten_percent)
{
    for (uint64_t seed = 1; seed <= (campaigns[_i].recipients > 3000 ? 10 : SEEDS); seed++) {
        int64_t tried = tried_until_stopped(new_tenant, campaigns[_i].recipients,
                                            campaigns[_i].dead_percent, 1, seed);
        if ((tried >= 0) != campaigns[_i].stopped)
            ck_abort_msg("%d with seed %d", (int)tried, (int)seed);
    }
}
END_TEST

START_TEST(an_honest_campaign_survives_its_bounces_coming_first)
{
    struct conduct conduct = after(after(new_tenant, CONDUCT_ACCEPTED, 3000), CONDUCT_BOUNCED, 90);
    ck_assert_int_eq(conduct_verdict(&conduct), CONDUCT_GOOD);
    ck_assert_int_gt(conduct_allowance(&conduct, 1, 0), 10);
    conduct = after(conduct, CONDUCT_DELIVERED, 900);
    ck_assert_int_eq(conduct_allowance(&conduct, 1, 0), CONDUCT_FULL_ALLOWANCE);
}
END_TEST

START_TEST(news_means_the_same_however_it_is_batched)
{
    uint64_t seed = (uint64_t)_i + 1;
    struct conduct singly = after(new_tenant, CONDUCT_ACCEPTED, 5000), batched = singly;
    struct conduct_news news = { 0 };
    for (int i = 1; i <= 2000; i++) {
        enum conduct_fact fact =
            seeded_below(&seed, 3) > 0
                ? CONDUCT_DELIVERED
                : (enum conduct_fact)seeded_below(&seed, CONDUCT_COMPLAINT + 1);
        fact = i / 100 % 4 == 0 && seeded_below(&seed, 5) == 0 ? CONDUCT_BOUNCED : fact;
        singly = after(singly, fact, 1);
        conduct_note(&news, fact, 1);
        if (i % 250 != 0)
            continue;
        batched = conduct_after(batched, &news, NOON);
        news = (struct conduct_news){ 0 };
        ck_assert_mem_eq(&singly, &batched, sizeof singly);
    }
}
END_TEST

START_TEST(late_reports_count_as_a_share_of_all_recent_mail)
{
    struct conduct sent = after(new_tenant, CONDUCT_DELIVERED, 100000);
    struct conduct conduct = after(after(sent, CONDUCT_LATE_BOUNCE, 5000), CONDUCT_COMPLAINT, 400);
    ck_assert_int_eq(conduct_verdict(&conduct), CONDUCT_GOOD);
    conduct = after(sent, CONDUCT_LATE_BOUNCE, 10100);
    ck_assert_int_eq(conduct_verdict(&conduct), CONDUCT_BOUNCES);
    conduct = after(sent, CONDUCT_COMPLAINT, 510);
    ck_assert_int_eq(conduct_verdict(&conduct), CONDUCT_COMPLAINTS);
}
END_TEST

START_TEST(old_mail_is_forgotten)
{
    static const struct conduct_news none;
    struct conduct conduct = after(established(), CONDUCT_BOUNCED, 100);
    ck_assert_int_eq(conduct_after(conduct, &none, NOON - 9 * DAY_MS).bounces, 100);
    ck_assert_int_eq(conduct_after(conduct, &none, NOON + DAY_MS).bounces, 87);
    conduct = conduct_after(conduct, &none, NOON + 1000 * DAY_MS);
    ck_assert_int_eq(conduct.bounces + conduct.run, 0);
    ck_assert_int_lt(conduct_allowance(&conduct, 1, 0), CONDUCT_FIRST_ALLOWANCE + 10);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_flood_of_spam_is_stopped_within_400, 0, 2 * NODES);
    add_table_test(tests, the_line_is_at_about_ten_percent, campaigns);
    tcase_add_test(tests, an_honest_campaign_survives_its_bounces_coming_first);
    tcase_add_loop_test(tests, news_means_the_same_however_it_is_batched, 0, 10);
    tcase_add_test(tests, late_reports_count_as_a_share_of_all_recent_mail);
    tcase_add_test(tests, old_mail_is_forgotten);
}
