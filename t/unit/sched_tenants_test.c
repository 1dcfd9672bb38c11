/* Tenants in the scheduler: their turns, allowances and pauses. The simulator asserts at each job
 * that no allowance is exceeded and that nothing paused leaves. */
#include "base/clock.h"
#include "t/unit/sched_sim.h"
#include "t/unit/unit.h"

enum { AMPLE = 240, SEEDS = 40 };

static void submit(struct sim *sim, const struct sim_tenant *tenant, struct sim_domain *domain,
                   int messages, bool stored)
{
    sim_submit(sim, (struct sim_mail){ domain, messages, .flow = tenant->flows[FLOW_BULK],
                                       .stored = stored });
}

/* What the two tenants compete for. */
enum contest { ONE_SITE, PROVIDER_RATE, PROVIDER_CONNECTIONS, THE_ZONE, CONTESTS };

static struct sim_site *site_for(struct sim *sim, enum contest contest)
{
    if (contest == ONE_SITE && sim->site_count > 0)
        return sim->sites;
    struct sim_site *site = sim_add_site(sim, 0, 30);
    if (contest != THE_ZONE)
        site->provider = sim->providers;
    site->provider->limits.message_gap_ms = contest == PROVIDER_RATE ? 20 : 0;
    site->provider->limits.connections = contest == PROVIDER_CONNECTIONS ? 6 : 0;
    return site;
}

START_TEST(many_domains_gain_a_tenant_no_more_turns)
{
    enum contest contest = (enum contest)(_i / 2);
    bool stored = _i % 2 != 0;
    struct sim *sim = sim_new(1, contest == THE_ZONE ? 10 : 100);
    struct sim_tenant *wide = sim_add_tenant(sim, AMPLE), *narrow = sim_add_tenant(sim, AMPLE);
    for (int i = 0; i < 400; i++)
        submit(sim, wide, sim_add_domain(sim, site_for(sim, contest)), 12, stored);
    sim_run(sim, 2000);
    int64_t before = wide->delivered;
    submit(sim, narrow, sim_add_domain(sim, site_for(sim, contest)), 1500, stored);
    sim_run_until_delivered(sim, sim->delivered + 1000);
    ck_assert_int_gt(narrow->delivered, 400);
    ck_assert_int_gt(wide->delivered - before, 400);
    sim_finish(sim);
}
END_TEST

START_TEST(one_message_does_not_wait_behind_a_wide_backlog)
{
    enum contest contest = (enum contest)(_i / 2);
    struct sim *sim = sim_new(1, 10);
    struct sim_tenant *wide = sim_add_tenant(sim, AMPLE), *other = sim_add_tenant(sim, AMPLE);
    for (size_t i = 0; i < 1500; i++)
        submit(sim, wide,
               sim_add_domain(sim,
                              i < 500 ? site_for(sim, contest) : &sim->sites[i % sim->site_count]),
               2, false);
    sim_run(sim, 1000);
    submit(sim, other, sim_add_domain(sim, site_for(sim, contest)), 1, _i % 2 != 0);
    sim_run(sim, 1500);
    ck_assert_int_eq(other->delivered, 1);
    ck_assert_int_lt(wide->delivered, 1000);
    sim_finish(sim);
}
END_TEST

START_TEST(a_tenant_gets_the_connections_that_others_leave)
{
    int64_t delivered[2];
    for (int with_other = 0; with_other < 2; with_other++) {
        struct sim *sim = sim_new(1, 10);
        struct sim_tenant *busy = sim_add_tenant(sim, AMPLE), *slow = sim_add_tenant(sim, AMPLE);
        struct sim_site *strict = sim_add_site(sim, 0, 40);
        strict->provider->limits.message_gap_ms = 60 * SECOND_MS;
        submit(sim, slow, sim_add_domain(sim, strict), 5 * with_other, false);
        for (int i = 0; i < 30; i++)
            submit(sim, busy, sim_add_domain(sim, sim_add_site(sim, 0, 40)), 100, false);
        sim_run(sim, 15000);
        delivered[with_other] = busy->delivered;
        sim_finish(sim);
    }
    ck_assert_int_gt(delivered[1], delivered[0] * 85 / 100);
}
END_TEST

START_TEST(a_pause_or_a_spent_allowance_holds_only_that_tenant)
{
    struct sim *sim = sim_new(1, 20);
    struct sim_tenant *held = sim_add_tenant(sim, AMPLE), *other = sim_add_tenant(sim, AMPLE);
    struct sim_domain *domain = sim_add_domain(sim, sim_add_site(sim, 0, 40));
    submit(sim, held, domain, 2000, false);
    sim_run(sim, 1000);
    held->paused = _i == 0;
    held->allowance = _i == 0 ? AMPLE : 0;
    sim_reconfigure(sim, false);
    sim_run(sim, 1000);
    int64_t before = held->delivered;
    if (held->paused)
        ck_assert_uint_eq(sim->claimed, 0);
    submit(sim, other, domain, 100, false);
    sim_run(sim, 2000);
    ck_assert_int_eq(other->delivered, 100);
    ck_assert_int_eq(held->delivered, before);
    held->paused = false;
    held->allowance = AMPLE;
    sim_reconfigure(sim, false);
    sim_finish(sim);
}
END_TEST

/* One site takes the mail and never answers, or very many never greet. */
START_TEST(sites_that_hang_do_not_use_up_the_allowance)
{
    struct sim *sim = sim_new(1, 300);
    struct sim_tenant *tenant = sim_add_tenant(sim, 60);
    for (int i = 0; i < (_i == 0 ? 1 : 100); i++) {
        struct sim_site *site = sim_add_site(sim, 0, _i == 0 ? 10 : MINUTE_MS);
        site->slow_ms = 5 * MINUTE_MS;
        sim_submit(sim, (struct sim_mail){ sim_add_domain(sim, site), 1, _i == 0 ? 1000 : 1,
                                           tenant->flows[FLOW_BULK], false });
    }
    sim_run(sim, 500);
    submit(sim, tenant, sim_add_domain(sim, sim_add_site(sim, 0, 10)), 500, false);
    sim_run(sim, 10000);
    ck_assert_int_eq(tenant->delivered, 500);
    sim_finish(sim);
}
END_TEST

/* In each message, 40 recipients are at the large site, and one each at ten of 500 others. */
static void submit_lopsided(struct sim *sim, const struct sim_tenant *tenant, int messages)
{
    for (int i = 0; i < 500; i++)
        sim_add_domain(sim, sim_add_site(sim, 0, 5));
    for (int i = 0; i < messages; i++) {
        sim_submit(sim, (struct sim_mail){ sim->domains, 1, 40, tenant->flows[FLOW_BULK], false });
        for (int j = 0; j < 10; j++)
            submit(sim, tenant, &sim->domains[1 + (i * 10 + j) % 500], 1, false);
        sim_run(sim, 5);
    }
}

static const int64_t answer_times_ms[] = { 0, 500, 3000 };

/* 160 bounces are a verdict even if 240 deliveries came between them. */
START_TEST(small_domains_do_not_overtake_a_large_one_that_bounces)
{
    struct sim *sim = sim_new(1, 100);
    struct sim_tenant *tenant = sim_add_tenant(sim, AMPLE);
    struct sim_site *large = sim_add_site(sim, 0, 100);
    large->dead = true;
    large->slow_ms = answer_times_ms[_i];
    sim_add_domain(sim, large);
    submit_lopsided(sim, tenant, 400);
    while (large->delivered < 160)
        sim_run(sim, 10);
    ck_assert_int_lt(tenant->delivered - large->delivered, 240);
    sim_finish(sim);
}
END_TEST

START_TEST(a_slow_site_costs_the_other_mail_only_seconds)
{
    struct sim *sim = sim_new(1, 100);
    struct sim_tenant *tenant = sim_add_tenant(sim, AMPLE);
    struct sim_site *large = sim_add_site(sim, 0, 10);
    large->dead = _i == 0;
    if (large->dead)
        large->provider->limits.message_gap_ms = MINUTE_MS;
    else
        large->slow_ms = MINUTE_MS;
    sim_add_domain(sim, large);
    submit_lopsided(sim, tenant, 100);
    sim_run(sim, large->dead ? 25000 : 8000);
    ck_assert_int_eq(tenant->delivered - large->delivered, 1000);
    sim_finish(sim);
}
END_TEST

static void change_something(struct sim *sim)
{
    struct sim_tenant *tenant = &sim->tenants[seeded_below(&sim->seed, 5)];
    uint32_t choice = seeded_below(&sim->seed, 12);
    if (choice == 0)
        sim_kill_sender(sim);
    if (choice > 3)
        return;
    tenant->paused = choice == 1;
    tenant->allowance = seeded_below(&sim->seed, 40);
    sim->providers[0].paused = choice == 2;
    sim_reconfigure(sim, choice == 3);
}

START_TEST(all_mail_leaves_whatever_happens)
{
    struct sim *sim = sim_new((uint64_t)_i + 1, 2 + (size_t)_i % 12);
    sim->zone_settings.shared = _i % 3 == 0;
    sim->retry_ms = 5000;
    sim_reconfigure(sim, true);
    for (int i = 0; i < 5; i++)
        sim_add_tenant(sim, 1 + seeded_below(&sim->seed, 60));
    for (int i = 0; i < 6; i++) {
        struct sim_site *site = sim_add_site(sim, seeded_below(&sim->seed, 4), i == 5 ? 900 : 20);
        site->takes_next = i % 2 == 0;
        site->dead = i == 3;
        site->mishap_percent = i == 1 ? 10 : 0;
        site->provider->limits.message_gap_ms = i == 2 ? 50 : 0;
    }
    for (int i = 0; i < 90; i++)
        sim_add_domain(sim, &sim->sites[i < 60 ? 0 : i % 6])->zone = i % 7 == 0;
    for (int i = 0; i < 150; i++) {
        uint32_t who = seeded_below(&sim->seed, 6), rank = seeded_below(&sim->seed, FLOW_CLASSES);
        sim_submit(sim, (struct sim_mail){
                            &sim->domains[seeded_below(&sim->seed, 90)],
                            1 + (int)seeded_below(&sim->seed, 4), (int)seeded_below(&sim->seed, 6),
                            who < 5 ? sim->tenants[who].flows[rank] : NULL, i % 4 == 0 });
        change_something(sim);
        sim_run(sim, seeded_below(&sim->seed, 60));
    }
    for (int i = 0; i < 5; i++) {
        sim->tenants[i].paused = false;
        sim->tenants[i].allowance = 1 + (size_t)i * 10;
    }
    sim->providers[0].paused = false;
    sim_reconfigure(sim, false);
    sim_finish(sim);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, many_domains_gain_a_tenant_no_more_turns, 0, 2 * CONTESTS);
    tcase_add_loop_test(tests, one_message_does_not_wait_behind_a_wide_backlog, 0, 2 * CONTESTS);
    tcase_add_test(tests, a_tenant_gets_the_connections_that_others_leave);
    tcase_add_loop_test(tests, a_pause_or_a_spent_allowance_holds_only_that_tenant, 0, 2);
    tcase_add_loop_test(tests, sites_that_hang_do_not_use_up_the_allowance, 0, 2);
    add_table_test(tests, small_domains_do_not_overtake_a_large_one_that_bounces, answer_times_ms);
    tcase_add_loop_test(tests, a_slow_site_costs_the_other_mail_only_seconds, 0, 2);
    tcase_add_loop_test(tests, all_mail_leaves_whatever_happens, 0, SEEDS);
}
