#include "proto/period.h"

#include "base/clock.h"
#include "t/unit/unit.h"

#define DAY INT64_C(1801353600000) /* 2027-01-31 */

static const struct {
    const char *text;
    int64_t first_ms, length_ms; /* 0 if it is refused. */
} periods[] = {
    { " 2027-01-31\r\n", DAY, DAY_MS },
    { "2027-01-31 14:05", DAY + 845 * MINUTE_MS, MINUTE_MS },
    { "2027-01-31t14:05z", DAY + 845 * MINUTE_MS, MINUTE_MS },
    { "2027-01-31T01:00+01:00", DAY, MINUTE_MS },
    { "2027-01-31 00:00:09 -0100", DAY + HOUR_MS + 9000, SECOND_MS },
    { "2027-01-31 00:00:09 UTC", DAY + 9000, SECOND_MS },
    { "2027-01-31T00:00:09.250Z", DAY + 9250, 1 },
    { "2027-01-31T01:00 01:00", 0, 0 }, /* A '+' that a URL has made a blank. */
    { "2027-02-30", 0, 0 },
    { "2027-01-31T25:00", 0, 0 },
    { "2027-01-31T14", 0, 0 },
    { "2027-01-311", 0, 0 },
    { "01/02/2027", 0, 0 },
    { "", 0, 0 },
};

START_TEST(reads_periods)
{
    int64_t first_ms = 0, last_ms = -1;
    ck_assert_int_eq(period_parse(span_of(periods[_i].text), &first_ms, &last_ms),
                     periods[_i].length_ms > 0);
    ck_assert_int_eq(first_ms, periods[_i].first_ms);
    ck_assert_int_eq(last_ms + 1 - first_ms, periods[_i].length_ms);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, reads_periods, periods);
}
