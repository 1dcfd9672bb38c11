/* Mail that competes for a limit, from one zone or from several. */
#include "base/clock.h"
#include "t/unit/sched_sim.h"
#include "t/unit/unit.h"

enum { SEEDS = 120, FLOODED = 3, DOMAINS = 6 };

static int64_t one_of(struct sim *sim, const int64_t *choices, size_t count)
{
    return choices[seeded_below(&sim->seed, (uint32_t)count)];
}

#define ONE_OF(...)                                                                                \
    one_of(sim, (const int64_t[]){ __VA_ARGS__ }, COUNT_OF(((const int64_t[]){ __VA_ARGS__ })))

/* The first domains never run out of mail. */
static void flood(struct sim *sim, size_t domains, const char *flow, int64_t ms)
{
    for (int64_t end_ms = sim->now_ms + ms; sim->now_ms < end_ms; sim_run(sim, 200))
        for (size_t i = 0; i < domains; i++)
            if (TAILQ_EMPTY(&sim->domains[i].stored))
                sim_submit(
                    sim, (struct sim_mail){ &sim->domains[i], 200, .flow = flow, .stored = true });
}

static const struct sched_limits shared_limits[] = {
    { .connections = 1 },
    { .connections = 5 },
    { .message_gap_ms = 100 },
    { .connection_gap_ms = 200, .messages_per_connection = 1 },
    { 0 }, /* The site's ceiling. */
};

START_TEST(zones_take_turns_at_a_limit)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 50);
    site->provider->limits = shared_limits[_i];
    struct sim_domain *first = sim_add_domain(sim, site), *second = sim_add_domain(sim, site);
    second->zone = 1;
    flood(sim, 1, NULL, 3000);
    int64_t before = first->delivered;
    flood(sim, 2, NULL, 10000);
    ck_assert_int_gt(second->delivered, (first->delivered - before) / 2);
    ck_assert_int_gt(first->delivered - before, second->delivered / 2);
    sim_finish(sim);
}
END_TEST

START_TEST(a_full_zone_gets_its_turn_too)
{
    struct sim *sim = sim_new(1, 6);
    struct sim_site *site = sim_add_site(sim, 0, 50);
    site->provider->limits = shared_limits[_i];
    site->connections = 2;
    sim_add_domain(sim, site)->zone = 1;
    sim_add_domain(sim, sim_add_site(sim, 0, 70));
    struct sim_domain *late = sim_add_domain(sim, site);
    flood(sim, 2, NULL, 3000);
    sim_submit(sim, (struct sim_mail){ late, .messages = 2 });
    flood(sim, 2, NULL, 20000);
    ck_assert_int_eq(late->delivered, 2);
    sim_finish(sim);
}
END_TEST

START_TEST(a_domain_with_many_connections_leaves_its_site_open_to_others)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 50);
    struct sim_domain *wide = sim_add_domain(sim, site), *plain = sim_add_domain(sim, site);
    wide->limits.connections = 40;
    plain->zone = _i;
    flood(sim, 1, NULL, 3000);
    ck_assert_int_eq(site->peak, 40);
    sim_submit(sim, (struct sim_mail){ plain, .messages = 1 });
    flood(sim, 1, NULL, 2000);
    ck_assert_int_eq(plain->delivered, 1);
    sim_finish(sim);
}
END_TEST

START_TEST(a_site_that_refuses_each_open_connection_is_not_dialed_for_ever)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 50);
    site->refuses_at_mail = true;
    int count = _i == 0 ? 1 : 30;
    sim_submit(sim, (struct sim_mail){ sim_add_domain(sim, site), .messages = count });
    sim_run(sim, 4 * MINUTE_MS);
    ck_assert_int_eq(sim->deferred, count);
    ck_assert_int_le(site->refused, 2 * count + SCHED_POLITE_WINDOW);
    site->refuses_at_mail = false;
    sim_finish(sim);
}
END_TEST

START_TEST(a_domain_that_is_left_to_the_store_gets_its_turn)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 10);
    for (int i = 0; i < 300; i++)
        sim_submit(sim, (struct sim_mail){ sim_add_domain(sim, site), 200, .stored = true });
    sim_run_until_delivered(sim, 300 * 200 / 2);
    for (int i = 0; i < 300; i++)
        ck_assert_int_gt(sim->domains[i].delivered, 0);
    sim_finish(sim);
}
END_TEST

START_TEST(a_burst_is_left_to_the_store_and_little_leaves_unrecorded)
{
    struct sim *sim = sim_new(1, 4);
    sim->record_ms = MINUTE_MS;
    sim_submit(
        sim, (struct sim_mail){ sim_add_domain(sim, sim_add_site(sim, 0, 10)), .messages = 2000 });
    sim_run(sim, 30000);
    ck_assert_uint_lt(sim->claimed, 400);
    ck_assert_int_lt(sim->delivered, 40);
    sim_finish(sim);
}
END_TEST

START_TEST(news_from_another_node_does_not_undo_what_this_one_has_just_seen)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 3, 50);
    sim_submit(sim, (struct sim_mail){ sim_add_domain(sim, site), .messages = 300 });
    sim_run(sim, 1000);
    int64_t refused = site->refused;
    sim_apply(sim, (struct sched_event){ .kind = SCHED_LEVEL_HEARD,
                                         .level = { "site 192.0.2.1 s0", _i == 0 ? 0 : 8, 0 } });
    sim_run(sim, 2000);
    ck_assert_int_eq(site->refused, refused);
    sim_finish(sim);
}
END_TEST

START_TEST(nothing_starves_behind_a_flood)
{
    struct sim *sim = sim_new((uint64_t)_i, _i % 3 == 0 ? 200 : (size_t)(_i % 7 + 1));
    for (int i = 0; i < 3; i++) {
        struct sim_site *site = sim_add_site(sim, ONE_OF(0, 0, 1, 3), ONE_OF(50, 100));
        site->takes_next = ONE_OF(0, 1);
        site->mishap_percent = (unsigned)ONE_OF(0, 0, 5);
        site->provider->limits =
            (struct sched_limits){ ONE_OF(0, 1, 5), ONE_OF(0, 0, 1, 20), (double)ONE_OF(0, 0, 300),
                                   (double)ONE_OF(0, 0, 200) };
        site->provider = &sim->providers[ONE_OF(0, i)];
    }
    for (int i = 0; i < DOMAINS; i++) {
        struct sim_domain *domain = sim_add_domain(sim, &sim->sites[ONE_OF(0, 0, 1, 2)]);
        domain->zone = (int)ONE_OF(0, 0, 1);
        domain->max_attempts = (size_t)ONE_OF(0, 0, 0, 2);
        domain->limits.connections = ONE_OF(0, 0, 0, 2, 30);
        domain->limits.message_gap_ms = (double)ONE_OF(0, 0, 0, 100);
    }
    const char *flow = ONE_OF(0, 1) ? NULL : "campaign";
    flood(sim, FLOODED, flow, 2000);
    for (int i = FLOODED; i < DOMAINS; i++)
        sim_submit(sim,
                   (struct sim_mail){ &sim->domains[i], 2, .flow = ONE_OF(0, 1) ? NULL : "news" });
    int64_t began_ms = sim->now_ms;
    for (int i = FLOODED; i < DOMAINS; i++)
        while (sim->domains[i].delivered < 2) {
            ck_assert_msg(sim->now_ms - began_ms < MINUTE_MS, "domain %d starves", i);
            flood(sim, FLOODED, flow, 200);
        }
    sim_finish(sim);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, zones_take_turns_at_a_limit, shared_limits);
    add_table_test(tests, a_full_zone_gets_its_turn_too, shared_limits);
    tcase_add_loop_test(tests, a_domain_with_many_connections_leaves_its_site_open_to_others, 0,
                        SIM_ZONES);
    tcase_add_loop_test(tests, a_site_that_refuses_each_open_connection_is_not_dialed_for_ever, 0,
                        2);
    tcase_add_test(tests, a_domain_that_is_left_to_the_store_gets_its_turn);
    tcase_add_test(tests, a_burst_is_left_to_the_store_and_little_leaves_unrecorded);
    tcase_add_loop_test(tests, news_from_another_node_does_not_undo_what_this_one_has_just_seen, 0,
                        2);
    tcase_add_loop_test(tests, nothing_starves_behind_a_flood, 0, SEEDS);
    /* Here a zone with one connection must get past three limits that another zone keeps busy. */
    tcase_add_loop_test(tests, nothing_starves_behind_a_flood, 1022, 1023);
}
