/* Quotas over a sliding period. */
#include "base/clock.h"
#include "server/queue/tenant/usage/quota.h"
#include "t/unit/unit.h"

enum { LIMIT = 100, STEPS = 1500 };

#define START (20000 * DAY_MS)

static struct quota stored_and_read(const struct quota *quota, int64_t now_ms)
{
    json_t *json = quota_to_json(quota, now_ms);
    struct quota read = quota_from_json(json, quota->period_ms);
    json_decref(json);
    return read;
}

static int64_t taken_since(const struct quota_slice *taken, size_t count, int64_t since_ms)
{
    int64_t sum = 0;
    while (count > 0 && taken[--count].last_ms > since_ms)
        sum += taken[count].count;
    return sum;
}

START_TEST(no_hour_has_more_than_the_limit_and_a_wait_is_just_enough)
{
    uint64_t seed = (uint64_t)_i + 1;
    static struct quota_slice taken[STEPS];
    struct quota quota = { .period_ms = HOUR_MS };
    size_t count = 0;
    int64_t now_ms = START;
    for (int step = 0; step < STEPS; step++) {
        now_ms += seeded_below(&seed, 3 * MINUTE_MS);
        quota = stored_and_read(&quota, now_ms);
        int64_t wanted = 1 + seeded_below(&seed, 20);
        int64_t wait_ms = quota_wait_ms(&quota, LIMIT, wanted, now_ms);
        bool right;
        if (wait_ms == 0) {
            right = taken_since(taken, count, now_ms - HOUR_MS) + wanted <= LIMIT;
            quota_take(&quota, wanted, now_ms);
            taken[count++] = (struct quota_slice){ now_ms, wanted };
        } else {
            right = taken_since(taken, count, now_ms - HOUR_MS - HOUR_MS / QUOTA_SLICES) + wanted >
                        LIMIT &&
                    wait_ms <= HOUR_MS &&
                    quota_wait_ms(&quota, LIMIT, wanted, now_ms + wait_ms) == 0 &&
                    quota_wait_ms(&quota, LIMIT, wanted, now_ms + wait_ms - 1) > 0;
        }
        if (!right)
            ck_abort_msg("step %d: a wait of %d ms", step, (int)wait_ms);
    }
    ck_assert_uint_gt(count, STEPS / 10);
    ck_assert_uint_lt(count, STEPS / 2);
}
END_TEST

START_TEST(what_is_given_back_can_be_taken_again)
{
    struct quota quota = { .period_ms = DAY_MS };
    quota_take(&quota, LIMIT, START);
    ck_assert_int_eq(quota_wait_ms(&quota, LIMIT, 1, START + HOUR_MS), 23 * HOUR_MS);
    ck_assert_int_eq(quota_wait_ms(&quota, -1, 1, START), 0);
    quota_give_back(&quota, 30, START);
    ck_assert_int_eq(quota_wait_ms(&quota, LIMIT, 30, START + HOUR_MS), 0);
    ck_assert_int_eq(quota_wait_ms(&quota, LIMIT, LIMIT + 1, START + HOUR_MS), DAY_MS);
    ck_assert_int_eq(quota_used(&quota, START - 400 * DAY_MS), 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, no_hour_has_more_than_the_limit_and_a_wait_is_just_enough, 0, 10);
    tcase_add_test(tests, what_is_given_back_can_be_taken_again);
}
