/* Copies of large parts, whose areas of one file pass from one message to the next. */
#include "server/intake/part_copy.h"

#include "t/unit/unit.h"

static void assert_holds(struct part_copy *copy, const char *wanted)
{
    struct buf all = { 0 };
    while (part_copy_read(copy, &all))
        continue;
    ck_assert_ptr_nonnull(copy->area);
    assert_span(buf_peek(&all), wanted);
    buf_free(&all);
}

START_TEST(a_reused_area_shows_nothing_of_the_earlier_part)
{
    struct part_copy other, copy;
    part_copy_start(&other);
    part_copy_write(&other, SPAN("another message"));
    part_copy_start(&copy);
    const struct copy_area *first = copy.area;
    part_copy_write(&copy, SPAN("a long and private text"));
    part_copy_free(&copy);

    part_copy_start(&copy);
    ck_assert_ptr_eq(copy.area, first);
    part_copy_write(&copy, SPAN("short"));
    assert_holds(&copy, "short");
    part_copy_free(&copy);

    part_copy_start(&copy);
    part_copy_write(&copy, SPAN("after a read"));
    assert_holds(&copy, "after a read");
    assert_holds(&other, "another message");
    part_copy_free(&copy);
    part_copy_free(&other);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_reused_area_shows_nothing_of_the_earlier_part);
}
