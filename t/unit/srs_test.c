#include "proto/srs.h"

#include <openssl/evp.h>

#include "base/clock.h"
#include "t/unit/unit.h"

enum { DAY_KM = 10 * 32 + 12 };

/* The first row's hash is what ZoneMTA gave. */
static const struct row {
    const char *address, *local;
} rows[] = {
    { "x@other.example", "SRS0=24fa=KM=other.example=x" },
    { "SRS0=24fa=KM=a.example=x@b.example", "SRS1=fde3=b.example==24fa=KM=a.example=x" },
    { "SRS1=0000=b.example==24fa=KM=a.example=x@c.example",
      "SRS1=fde3=b.example==24fa=KM=a.example=x" },
    { "SRS1=x@a.example", "SRS0=80c1=KM=a.example=SRS1=x" },
    { "srs0fan@a.example", "SRS0=54cd=KM=a.example=srs0fan" },
    { "\"x@ y\"@a.example", "\"SRS0=7fdc=KM=a.example=x@ y\"" },
    { "x@[192.0.2.1]", "\"SRS0=1d78=KM=[192.0.2.1]=x\"" },
};

START_TEST(rewrites_with_the_nearest_day)
{
    const int64_t midnight = (20 * 1024 + DAY_KM) * DAY_MS;
    for (int64_t time = midnight - DAY_MS / 2; time < midnight + DAY_MS; time += DAY_MS - 1) {
        struct buf out = { 0 };
        ck_assert(srs_rewrite(span_of(rows[_i].address), "a cat", time, &out));
        assert_span(buf_peek(&out), rows[_i].local);
        buf_free(&out);
    }
}
END_TEST

START_TEST(fails_if_the_hash_is_withheld)
{
    struct buf out = { 0 };
    ck_assert(EVP_set_default_properties(NULL, "provider=absent"));
    bool rewritten = srs_rewrite(span_of(rows[_i].address), "a cat", 0, &out);
    ck_assert(EVP_set_default_properties(NULL, ""));
    ck_assert(!rewritten);
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, rewrites_with_the_nearest_day, rows);
    add_table_test(tests, fails_if_the_hash_is_withheld, rows);
}
