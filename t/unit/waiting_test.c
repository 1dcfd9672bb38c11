#include <string.h>

#include "server/queue/dispatch/waiting.h"
#include "t/unit/unit.h"

enum { A, B, C, WAITERS };

static struct wait_list list;
static struct waiter waiters[WAITERS];
static struct wait refusals[WAITERS]; /* What each does when woken; without a list, it goes. */
static char woken[16];

static void on_woken(struct waiter *waiter)
{
    ptrdiff_t index = waiter - waiters;
    ck_assert_uint_lt(strlen(woken), sizeof woken - 1);
    woken[strlen(woken)] = (char)('A' + index);
    if (refusals[index].list != NULL)
        wait_list_join(waiter, refusals[index]);
    else
        waiter_note_served(waiter);
}

static void line_up(void)
{
    loop_open();
    wait_list_init(&list);
    for (int i = 0; i < WAITERS; i++) {
        refusals[i] = (struct wait){ .list = &list };
        waiter_init(&waiters[i], on_woken);
        wait_list_join(&waiters[i], refusals[i]);
    }
}

/* The names of those that get a chance, in order. */
static const char *run_round(void)
{
    memset(woken, 0, sizeof woken);
    wait_list_wake(&list, 0);
    loop_run();
    return woken;
}

START_TEST(woken_in_vain_keeps_its_place)
{
    ck_assert_str_eq(run_round(), "A");
    refusals[A].list = NULL;
    ck_assert_str_eq(run_round(), "AB");
    ck_assert_str_eq(run_round(), "B");
}
END_TEST

START_TEST(served_waits_behind_the_others)
{
    waiter_note_served(&waiters[A]);
    wait_list_join(&waiters[A], refusals[A]);
    memset(refusals, 0, sizeof refusals);
    ck_assert_str_eq(run_round(), "BCA");
}
END_TEST

START_TEST(first_is_not_passed_by_one_that_waited_longer)
{
    refusals[C].first = true;
    wait_list_join(&waiters[C], refusals[C]);
    wait_list_join(&waiters[A], refusals[A]);
    ck_assert_str_eq(run_round(), "C");
}
END_TEST

START_TEST(first_takes_only_its_own_chance)
{
    for (int i = 0; i < WAITERS; i++)
        refusals[i].only_me = true;
    refusals[A].first = true;
    ck_assert_str_eq(run_round(), "ABC");
    ck_assert_str_eq(run_round(), "ABC");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, line_up, NULL);
    tcase_add_test(tests, woken_in_vain_keeps_its_place);
    tcase_add_test(tests, served_waits_behind_the_others);
    tcase_add_test(tests, first_is_not_passed_by_one_that_waited_longer);
    tcase_add_test(tests, first_takes_only_its_own_chance);
}
