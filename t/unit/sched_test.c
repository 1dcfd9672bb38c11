#include "base/clock.h"
#include "t/unit/sched_sim.h"
#include "t/unit/unit.h"

enum { SEEDS = 24 };

static void submit(struct sim *sim, struct sim_domain *domain, int messages)
{
    sim_submit(sim, (struct sim_mail){ .domain = domain, .messages = messages });
}

static struct sim_domain *add_domains(struct sim *sim, struct sim_site *site, int count)
{
    struct sim_domain *first = sim_add_domain(sim, site);
    for (int i = 1; i < count; i++)
        sim_add_domain(sim, site);
    return first;
}

static struct sim_domain *add_provider(struct sim *sim, int64_t connections, int64_t round_trip_ms)
{
    return sim_add_domain(sim, sim_add_site(sim, connections, round_trip_ms));
}

/* How long the rest of the mail takes. */
static int64_t deliver_all(struct sim *sim)
{
    int64_t began_ms = sim->now_ms;
    sim_run_until_delivered(sim, sim->submitted);
    return sim->now_ms - began_ms;
}

static const int64_t site_limits[] = { 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 19, 20 };

START_TEST(a_window_finds_its_level_and_refusals_cost_no_attempt)
{
    struct sim *sim = sim_new((uint64_t)_i, 200);
    struct sim_domain *domain = add_provider(sim, site_limits[_i], 80);
    submit(sim, domain, 90 * (int)site_limits[_i]);
    ck_assert_int_lt(deliver_all(sim), 90 * (80 + SIM_SCAN_MS) * 13 / 10);
    ck_assert_int_eq(sim->deferred, 0);
    ck_assert_int_eq(domain->site->peak, site_limits[_i]);
    ck_assert_int_le(domain->site->refused, 9);
    ck_assert_int_eq(domain->site->level, site_limits[_i] % SCHED_POLITE_WINDOW);
    sim_finish(sim);
}
END_TEST

START_TEST(a_level_is_remembered_probed_rarely_and_raised)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *domain = add_provider(sim, 6, 500);
    struct sim_site *site = domain->site;
    submit(sim, domain, 30000);
    ck_assert_int_gt(deliver_all(sim), 40 * MINUTE_MS);
    ck_assert_int_le(site->refused, 8);

    sim_run(sim, DAY_MS);
    site->refused = 0;
    submit(sim, domain, 500);
    deliver_all(sim);
    ck_assert_int_le(site->refused, 1);

    site->connections = 12;
    sim_run(sim, DAY_MS);
    submit(sim, domain, 1000);
    deliver_all(sim);
    ck_assert_int_eq(site->level, 12);
    sim_finish(sim);
}
END_TEST

START_TEST(a_level_from_elsewhere_is_kept_to)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *domain = add_provider(sim, 3, 50);
    sim_apply(sim, (struct sched_event){ .kind = SCHED_LEVEL_HEARD,
                                         .level = { "site 192.0.2.1 s0", 3, HOUR_MS } });
    submit(sim, domain, 1000);
    deliver_all(sim);
    ck_assert_int_eq(domain->site->refused, 0);
    ck_assert_int_eq(domain->site->peak, 3);
    sim_finish(sim);
}
END_TEST

START_TEST(domains_share_their_sites_connections_up_to_the_polite_ceiling)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 50);
    struct sim_domain *domains = add_domains(sim, site, 300);
    for (int i = 0; i < 1500; i++)
        submit(sim, &domains[i % 300], 1);
    ck_assert_int_lt(deliver_all(sim), 1500 * (50 + SIM_SCAN_MS) / 20 * 13 / 10);
    ck_assert_int_eq(site->sessions, SCHED_POLITE_WINDOW);
    sim_finish(sim);
}
END_TEST

START_TEST(a_few_messages_share_one_connection_unless_it_hangs)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *quick = add_provider(sim, 0, 100), *slow = add_provider(sim, 0, 100);
    slow->site->slow_ms = MINUTE_MS;
    submit(sim, quick, 3);
    submit(sim, slow, 3);
    ck_assert_int_lt(deliver_all(sim), MINUTE_MS + 3000);
    ck_assert_int_eq(quick->site->sessions, 1);
    sim_finish(sim);
}
END_TEST

START_TEST(a_domains_limit_is_of_connections_and_all_its_addresses_get_them)
{
    struct sim *sim = sim_new(1, 200);
    sim->zone_settings.sources = 3;
    sim_reconfigure(sim, true);
    struct sim_domain *domain = add_provider(sim, 0, 50);
    domain->site->takes_next = true;
    domain->max_attempts = (size_t)_i;
    submit(sim, domain, 600 * _i);
    sim_run_until_delivered(sim, 300 * (int64_t)_i);
    for (int i = 0; i < 3; i++)
        ck_assert_int_gt(sim->delivered_from[i], 70 * (int64_t)_i);
    ck_assert_int_lt(deliver_all(sim), 300 * (50 + SIM_SCAN_MS) * 14 / 10);
    sim_finish(sim);
}
END_TEST

START_TEST(a_campaign_opens_its_connections_at_once_beside_ordinary_mail)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *domain = add_provider(sim, 0, 50);
    domain->site->provider->limits.connections = 20;
    submit(sim, domain, 5);
    for (int i = 0; i < 100; i++) {
        sim_submit(sim, (struct sim_mail){ domain, 1, .flow = "news" });
        sim_run(sim, 1);
    }
    ck_assert_uint_eq(sim->slots, 20);
    sim_finish(sim);
}
END_TEST

START_TEST(one_probe_speaks_for_a_site_that_is_down)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 50);
    struct sim_domain *domains = add_domains(sim, site, 10);
    site->down = true;
    for (int i = 0; i < 10; i++)
        submit(sim, &domains[i], 500);
    sim_run(sim, MINUTE_MS);
    ck_assert_int_eq(sim->deferred, 5000);
    ck_assert_int_le(site->refused, 5);

    site->down = false;
    deliver_all(sim);
    ck_assert_int_eq(sim->deferred, 5000);
    ck_assert_int_eq(site->peak, SCHED_POLITE_WINDOW); /* The outage left no level behind. */
    sim_finish(sim);
}
END_TEST

START_TEST(a_flaky_site_keeps_its_throughput)
{
    struct sim *sim = sim_new((uint64_t)_i, 200);
    struct sim_domain *domain = add_provider(sim, 0, 1);
    domain->site->refusal_percent = 25;
    domain->site->mishap_percent = 30;
    submit(sim, domain, 2000);
    sim_run(sim, 2000 * SIM_SCAN_MS * 2 / 3); /* One connection could not have sent half. */
    ck_assert_int_ge(sim->delivered, 1990);
    sim_finish(sim);
}
END_TEST

START_TEST(a_site_that_takes_fewer_than_before_is_believed)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *domain = add_provider(sim, 0, 50);
    domain->site->provider->limits.messages_per_connection = 5;
    submit(sim, domain, 3000);
    sim_run(sim, 5000);
    domain->site->connections = 5;
    deliver_all(sim);
    ck_assert_int_eq(sim->deferred, 0);
    ck_assert_int_eq(domain->site->level, 5);
    ck_assert_int_le(domain->site->refused, 40);
    sim_finish(sim);
}
END_TEST

START_TEST(a_site_that_pauses_keeps_its_backlog_waiting)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *domain = add_provider(sim, 0, 50);
    submit(sim, domain, 5000);
    sim_run(sim, 3000);
    domain->site->down = true;
    sim_run(sim, MINUTE_MS);
    domain->site->down = false;
    int64_t probes = sim->deferred;
    ck_assert_int_le(probes, 12);
    sim_run(sim, MINUTE_MS);
    ck_assert_int_eq(sim->delivered, 5000 - probes);
    sim_finish(sim);
}
END_TEST

START_TEST(stalled_providers_do_not_stop_the_zone)
{
    struct sim *sim = sim_new(1, 10);
    for (int i = 0; i < _i; i++) {
        struct sim_domain *stalled = add_provider(sim, 0, 10);
        stalled->site->slow_ms = 10 * MINUTE_MS;
        submit(sim, stalled, 40);
    }
    sim_run(sim, 5000);
    struct sim_domain *healthy = add_provider(sim, 0, 10);
    submit(sim, healthy, 100);
    sim_run(sim, 5000);
    ck_assert_int_eq(healthy->delivered, 100);
    sim_finish(sim);
}
END_TEST

START_TEST(a_busy_zone_keeps_to_its_connections_and_its_providers_take_turns)
{
    struct sim *sim = sim_new(1, 10);
    struct sim_site *large = sim_add_site(sim, 0, 10);
    struct sim_domain *many = add_domains(sim, large, 500);
    for (int i = 0; i < 500; i++)
        submit(sim, &many[i], 8);
    sim_run(sim, 1000);
    struct sim_domain *one = add_provider(sim, 0, 10);
    int64_t before = large->delivered;
    submit(sim, one, 2000);
    sim_run_until_delivered(sim, before + 2000);
    ck_assert_int_gt(one->delivered, 700);
    ck_assert_int_gt(large->delivered - before, 700);
    ck_assert_uint_eq(sim->most_slots, 10);
    ck_assert_int_lt(large->sessions + one->site->sessions, 2000 / 5);
    sim_finish(sim);
}
END_TEST

START_TEST(sites_take_turns_at_their_providers_one_connection)
{
    struct sim *sim = sim_new(1, 10);
    struct sim_domain *domains[4];
    for (int i = 0; i < 4; i++) {
        domains[i] = add_provider(sim, 0, 20);
        domains[i]->site->provider = &sim->providers[0];
        domains[i]->site->takes_next = _i;
    }
    sim->providers[0].limits.connections = 1;
    for (int i = 0; i < 4; i++)
        submit(sim, domains[i], 200);
    sim_run_until_delivered(sim, 200);
    for (int i = 0; i < 4; i++)
        ck_assert_int_ge(domains[i]->delivered, 35);
    sim_finish(sim);
}
END_TEST

START_TEST(urgent_and_ordinary_mail_overtake_campaigns)
{
    struct sim *sim = sim_new(1, 4);
    for (int i = 0; i < 100; i++)
        sim_submit(sim, (struct sim_mail){ add_provider(sim, 0, 10), 100, .flow = "news" });
    sim_run(sim, 2000);
    struct sim_domain *urgent = add_provider(sim, 0, 10), *ordinary = add_provider(sim, 0, 10);
    sim_submit(sim, (struct sim_mail){ urgent, 1, .flow = "!" });
    submit(sim, ordinary, 1);
    sim_run(sim, 200);
    ck_assert_int_eq(urgent->delivered, 1);
    sim_run(sim, 600);
    ck_assert_int_eq(ordinary->delivered, 1);
    sim_finish(sim);
}
END_TEST

START_TEST(a_backlog_stays_in_the_store_and_waiting_costs_nothing)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 10);
    struct sim_domain *domains = add_domains(sim, site, 3000);
    site->provider->limits.message_gap_ms = HOUR_MS;
    for (int i = 0; i < 3000; i++)
        sim_submit(sim, (struct sim_mail){ &domains[i], 10, .stored = true });
    sim_run(sim, MINUTE_MS);
    ck_assert_uint_lt(sim->most_claimed, 3000);
    int64_t steps = sim->steps;
    sim_run(sim, 30 * MINUTE_MS);
    ck_assert_int_eq(sim->steps, steps);

    for (int paused = 1; paused >= 0; paused--) {
        site->provider->paused = paused;
        sim_reconfigure(sim, false);
        sim_run(sim, 1000);
        ck_assert(paused ? sim->claimed == 0 : sim->claimed > 0);
    }
    site->provider->limits.message_gap_ms = 0;
    sim_reconfigure(sim, true);
    sim_finish(sim);
}
END_TEST

START_TEST(a_pause_repeats_no_lookup)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_site *site = sim_add_site(sim, 0, 10);
    struct sim_domain *domains = add_domains(sim, site, 1000);
    site->provider->paused = true;
    for (int i = 0; i < 1000; i++)
        submit(sim, &domains[i], 2);
    sim_run(sim, 1000);
    sim_reconfigure(sim, false);
    site->provider->paused = false;
    sim_reconfigure(sim, false);
    deliver_all(sim);
    for (int i = 0; i < 1000; i++)
        ck_assert_int_eq(domains[i].lookups, 1);
    sim_finish(sim);
}
END_TEST

START_TEST(domains_at_their_own_rates_make_way_for_others)
{
    struct sim *sim = sim_new(1, 200);
    struct sim_domain *domains = add_domains(sim, sim_add_site(sim, 0, 10), 1000);
    for (int i = 0; i < 1000; i++) {
        domains[i].limits.message_gap_ms = HOUR_MS;
        submit(sim, &domains[i], 3);
    }
    sim_run(sim, MINUTE_MS);
    ck_assert_int_eq(sim->delivered, 1000);
    ck_assert_int_lt(deliver_all(sim), 2 * HOUR_MS + MINUTE_MS);
    sim_finish(sim);
}
END_TEST

START_TEST(a_slowed_address_does_not_hold_up_its_pool)
{
    struct sim *sim = sim_new(1, 200);
    sim->zone_settings.sources = 2;
    sim->zone_settings.shared = _i;
    sim_reconfigure(sim, true);
    struct sim_domain *domain = add_provider(sim, 0, 10);
    domain->site->throttles[0] = true;
    sim_submit(sim, (struct sim_mail){ domain, 4000, .stored = true });
    sim_run(sim, 20000);
    ck_assert_int_gt(sim->delivered_from[1], 1900);
    ck_assert_int_lt(sim->deferred, 30);
    domain->site->throttles[0] = false;
    sim_finish(sim);
}
END_TEST

START_TEST(a_domain_moves_between_providers_with_full_backlogs)
{
    struct sim *sim = sim_new((uint64_t)_i, 10);
    struct sim_site *from = sim_add_site(sim, 0, 10), *to = sim_add_site(sim, 0, 10);
    struct sim_domain *domains = add_domains(sim, from, 400);
    add_domains(sim, to, 400);
    for (int i = 0; i < 800; i++)
        for (int j = 0; j < 2; j++)
            sim_submit(sim, (struct sim_mail){ &domains[i], 3, .flow = j == 0 ? "one" : "two" });
    sim_run(sim, 500 * (int64_t)(_i + 1));
    for (int i = 0; i < 400; i++)
        domains[i].site = to;
    sim_reconfigure(sim, true);
    int64_t before = to->delivered;
    deliver_all(sim);
    ck_assert_int_gt(to->delivered - before, 400 * 6);
    sim_finish(sim);
}
END_TEST

/* Three days of anything */

static int64_t one_of(struct sim *sim, const int64_t *choices, size_t count)
{
    return choices[seeded_below(&sim->seed, (uint32_t)count)];
}

#define ONE_OF(...)                                                                                \
    one_of(sim, (const int64_t[]){ __VA_ARGS__ }, COUNT_OF(((const int64_t[]){ __VA_ARGS__ })))

static void make_world(struct sim *sim)
{
    sim->zone_settings.sources = (size_t)ONE_OF(1, 1, 2, 3);
    sim->zone_settings.shared = ONE_OF(0, 0, 1);
    sim->zone_settings.max_recipients = (size_t)ONE_OF(1, 5, 50);
    sim->zone_settings.throttle_gap_ms = (double)ONE_OF(0, 0, 0, 0, 20);
    sim_reconfigure(sim, true);
    bool domains_limit_connections = ONE_OF(0, 0, 1);
    for (int i = 0; i < 20; i++) {
        struct sim_site *site = sim_add_site(sim, ONE_OF(0, 0, 1, 3, 10), ONE_OF(0, 20, 100, 400));
        site->takes_next = ONE_OF(0, 1);
        site->mishap_percent = (unsigned)ONE_OF(0, 0, 2, 20);
        site->provider->limits =
            (struct sched_limits){ ONE_OF(0, 0, 1, 5, 30), ONE_OF(0, 0, 1, 20),
                                   (double)ONE_OF(0, 0, 0, 500), (double)ONE_OF(0, 0, 0, 100) };
        site->provider = &sim->providers[ONE_OF(i, i, i / 2)];
        for (int64_t count = i == 0 ? 400 : ONE_OF(1, 1, 5); count > 0; count--) {
            struct sim_domain *domain = sim_add_domain(sim, site);
            domain->zone = (int)ONE_OF(0, 0, 0, 1);
            domain->lookup_ms = ONE_OF(1, 1, 1, 50, 5000);
            domain->max_attempts = (size_t)ONE_OF(0, 0, 0, 1, 5);
            domain->limits.message_gap_ms = (double)ONE_OF(0, 0, 0, 0, 50, 5000);
            domain->limits.connections = domains_limit_connections ? ONE_OF(0, 0, 2) : 0;
        }
    }
}

static void send_something(struct sim *sim, struct sim_domain *domain)
{
    static const char *const flows[] = { NULL, NULL, "!", "one", "two" };
    struct sim_mail mail = { domain, (int)ONE_OF(1, 1, 3, 10, 300), 1, flows[ONE_OF(0, 1, 2, 3, 4)],
                             ONE_OF(0, 0, 1) };
    mail.recipients = mail.messages < 10 ? (int)ONE_OF(1, 1, 2, 70) : 1;
    sim_submit(sim, mail);
}

static void do_something(struct sim *sim)
{
    struct sim_site *site = &sim->sites[seeded_below(&sim->seed, (uint32_t)sim->site_count)];
    struct sim_domain *domain =
        &sim->domains[sim->domain_count - 1 - seeded_below(&sim->seed, (uint32_t)ONE_OF(19, 419))];
    switch (seeded_below(&sim->seed, 24)) {
    case 0:
        site->down = ONE_OF(0, 1);
        break;
    case 1:
        site->slow_ms = ONE_OF(0, 2000, 10 * MINUTE_MS);
        break;
    case 2:
        site->throttles[0] = ONE_OF(0, 0, 1);
        site->refuses_at_mail = ONE_OF(0, 0, 0, 1);
        break;
    case 3:
        site->provider->paused = ONE_OF(0, 1);
        domain->paused = ONE_OF(0, 1);
        sim_reconfigure(sim, false);
        break;
    case 4:
        sim->zone_settings.runs = ONE_OF(0, 1, 1, 1);
        sim_reconfigure(sim, false);
        break;
    case 5:
        domain->site = site;
        sim_reconfigure(sim, true);
        break;
    case 6:
        sim_kill_sender(sim);
        break;
    case 7:
        site->connections = ONE_OF(0, 1, 3, 10);
        break;
    case 8:
        for (int i = 0; i < 400; i++)
            submit(sim, &sim->domains[i], 1);
        break;
    default:
        send_something(sim, domain);
    }
}

static void calm_down(struct sim *sim)
{
    for (size_t i = 0; i < sim->site_count; i++) {
        struct sim_site *site = &sim->sites[i];
        site->down = site->refuses_at_mail = site->throttles[0] = site->provider->paused = false;
        site->slow_ms = 0;
    }
    for (size_t i = 0; i < sim->domain_count; i++)
        sim->domains[i].paused = false;
    sim->zone_settings.runs = true;
    sim_reconfigure(sim, false);
}

START_TEST(whatever_happens_every_row_leaves_once_within_the_limits)
{
    static const size_t capacities[] = { 1, 3, 10, 200 };
    struct sim *sim = sim_new((uint64_t)_i, capacities[(size_t)_i % COUNT_OF(capacities)]);
    sim->retry_ms = 4 * HOUR_MS;
    make_world(sim);
    for (int64_t end_ms = sim->now_ms + 3 * DAY_MS; sim->now_ms < end_ms;) {
        for (int i = 0; i < 20; i++) {
            do_something(sim);
            sim_run(sim, ONE_OF(0, 1, 30, 500, 10000));
        }
        sim_run(sim, ONE_OF(MINUTE_MS, HOUR_MS, DAY_MS));
    }
    calm_down(sim);
    ck_assert_int_lt(deliver_all(sim), 12 * HOUR_MS);
    sim_finish(sim);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_window_finds_its_level_and_refusals_cost_no_attempt, site_limits);
    tcase_add_test(tests, a_level_is_remembered_probed_rarely_and_raised);
    tcase_add_test(tests, a_level_from_elsewhere_is_kept_to);
    tcase_add_test(tests, domains_share_their_sites_connections_up_to_the_polite_ceiling);
    tcase_add_test(tests, a_few_messages_share_one_connection_unless_it_hangs);
    tcase_add_loop_test(tests, a_domains_limit_is_of_connections_and_all_its_addresses_get_them, 1,
                        6);
    tcase_add_test(tests, a_campaign_opens_its_connections_at_once_beside_ordinary_mail);
    tcase_add_test(tests, one_probe_speaks_for_a_site_that_is_down);
    tcase_add_loop_test(tests, a_flaky_site_keeps_its_throughput, 0, 8);
    tcase_add_test(tests, a_site_that_takes_fewer_than_before_is_believed);
    tcase_add_test(tests, a_site_that_pauses_keeps_its_backlog_waiting);
    tcase_add_loop_test(tests, stalled_providers_do_not_stop_the_zone, 1, 13);
    tcase_add_test(tests, a_busy_zone_keeps_to_its_connections_and_its_providers_take_turns);
    tcase_add_loop_test(tests, sites_take_turns_at_their_providers_one_connection, 0, 2);
    tcase_add_test(tests, urgent_and_ordinary_mail_overtake_campaigns);
    tcase_add_test(tests, a_backlog_stays_in_the_store_and_waiting_costs_nothing);
    tcase_add_test(tests, a_pause_repeats_no_lookup);
    tcase_add_test(tests, domains_at_their_own_rates_make_way_for_others);
    tcase_add_loop_test(tests, a_slowed_address_does_not_hold_up_its_pool, 0, 2);
    tcase_add_loop_test(tests, a_domain_moves_between_providers_with_full_backlogs, 0, 3);
    tcase_add_loop_test(tests, whatever_happens_every_row_leaves_once_within_the_limits, 0, SEEDS);
}
