#include "server/queue/events/outbox.h"
#include "t/unit/unit.h"

static const struct {
    const char *key;
    int64_t time_ms, count;
} stamps[] = {
    { "node\t1799999999000 0123456789abcdef000000000001 12", 1799999999000, 12 },
    { "node\t1799999999000 0 9223372036854775807", 0, 0 },
    { "node\t18446744073709551615 0 1", 0, 0 },
    { "", 0, 0 },
};

START_TEST(a_damaged_key_counts_for_nothing)
{
    struct outbox_stamp stamp = outbox_stamp_of(stamps[_i].key);
    ck_assert_int_eq(stamp.time_ms, stamps[_i].time_ms);
    ck_assert_int_eq(stamp.count, stamps[_i].count);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_damaged_key_counts_for_nothing, stamps);
}
