#include "base/memo.h"

#include "base/clock.h"
#include "t/unit/unit.h"

START_TEST(oldest_makes_room)
{
    struct memo memo;
    memo_init(&memo, free);
    for (int key = 0; key < MEMO_LIMIT + 2; key++)
        memo_put(&memo, KEY_OF(key), xstrdup("value"), HOUR_MS);
    for (int key = 0; key < MEMO_LIMIT + 2; key++)
        ck_assert_int_eq(memo_get(&memo, KEY_OF(key)) != NULL, key >= 2);
    memo_free(&memo);
}
END_TEST

START_TEST(replacing_revives_nothing)
{
    struct memo memo;
    memo_init(&memo, free);
    memo_put(&memo, SPAN("live"), xstrdup("old"), HOUR_MS);
    memo_put(&memo, SPAN("expired"), xstrdup("old"), 0);
    memo_replace(&memo, SPAN("live"), xstrdup("new"));
    memo_replace(&memo, SPAN("expired"), xstrdup("new"));
    ck_assert_str_eq(memo_get(&memo, SPAN("live")), "new");
    ck_assert_ptr_null(memo_get(&memo, SPAN("expired")));
    memo_forget(&memo, SPAN("live"));
    ck_assert_ptr_null(memo_get(&memo, SPAN("live")));
    memo_free(&memo);
}
END_TEST

START_TEST(long_key_is_not_kept)
{
    static const char key[MEMO_KEY_LIMIT + 1];
    struct memo memo;
    memo_init(&memo, free);
    memo_put(&memo, KEY_OF(key), xstrdup("value"), HOUR_MS);
    ck_assert_ptr_null(memo_get(&memo, KEY_OF(key)));
    memo_free(&memo);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, oldest_makes_room);
    tcase_add_test(tests, replacing_revives_nothing);
    tcase_add_test(tests, long_key_is_not_kept);
}
