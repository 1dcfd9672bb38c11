#include <stdio.h>

#include "proto/tlsrpt/record.h"
#include "proto/tlsrpt/tally.h"
#include "t/unit/unit.h"

static const struct {
    const char *record, *destinations; /* NULL if it is some other record. */
} records[] = {
    { "v=TLSRPTv1;rua=mailto:r@a.test", "[\"mailto:r@a.test\"]" },
    { " V=tlsrptv1 ; x=y; RUA = MAILTO:R@A.Test , HTTPS://a.test/P?q=1 ;",
      "[\"mailto:R@a.test\",\"https://a.test/P?q=1\"]" },
    { "v=TLSRPTv1; rua=mailto:a%2Bb@a.test?subject=x,mailto:a+b@a.test",
      "[\"mailto:a+b@a.test\"]" },
    { "v=TLSRPTv1; rua=mailto:r@b%C3%BCcher.test", "[\"mailto:r@xn--bcher-kva.test\"]" },
    { "v=TLSRPTv1; rua=mailto:r@a.test%0D%0ABcc:x@a.test,mailto:r@[127.0.0.1],mailto:,r@a.test",
      "[]" },
    { "v=TLSRPTv1; rua=http://a.test/,https://,https://a.test/a b,ftp://a.test", "[]" },
    { "v=TLSRPTv1; rua=https://a,https://b,x,https://c,https://d,https://e",
      "[\"https://a\",\"https://b\",\"https://c\",\"https://d\"]" },
    { "v=TLSRPTv1", "[]" },
    { "v=TLSRPTv12; rua=mailto:r@a.test", NULL },
    { "rua=mailto:r@a.test; v=TLSRPTv1", NULL },
};

START_TEST(a_record_gives_its_usable_destinations)
{
    struct span record = span_of(records[_i].record);
    ck_assert_int_eq(tlsrpt_is_record(record), records[_i].destinations != NULL);
    if (records[_i].destinations == NULL)
        return;
    json_t *destinations = tlsrpt_destinations(record);
    struct buf text = { 0 };
    json_write(destinations, &text);
    ck_assert_str_eq(buf_text(&text), records[_i].destinations);
    buf_free(&text);
    json_decref(destinations);
}
END_TEST

static size_t count(json_t *tally, struct tlsrpt_session session)
{
    json_t *one = tlsrpt_tally_of(&session);
    size_t gained = tlsrpt_tally_add(tally, one);
    json_decref(one);
    return gained;
}

START_TEST(failures_beyond_the_limit_still_count_by_type)
{
    enum { HOSTS = 1000 };
    json_t *tally = json_array(), *stored = json_array();
    size_t items = 0;
    for (int i = 0; i < HOSTS; i++) {
        char host[32];
        snprintf(host, sizeof host, "mx%d.a.test", i);
        items += count(tally, (struct tlsrpt_session){ .result = TLSRPT_EXPIRED, .host = host });
    }
    ck_assert_uint_eq(items, 1 + TLSRPT_DETAIL_LIMIT + 1);
    ck_assert_uint_eq(tlsrpt_tally_add(stored, tally), items);
    ck_assert_uint_eq(tlsrpt_tally_add(stored, tally), 0);
    const json_t *entry = json_array_get(stored, 0);
    const json_t *details = json_object_get(entry, "failure-details");
    int64_t sum = 0;
    for (size_t i = 0; i < json_array_size(details); i++)
        sum += json_get_int(json_array_get(details, i), "failed-session-count");
    ck_assert_int_eq(sum, 2L * HOSTS);
    ck_assert_int_eq(json_get_int(json_object_get(entry, "summary"), "total-failure-session-count"),
                     sum);
    json_decref(tally);
    json_decref(stored);
}
END_TEST

START_TEST(endless_policies_take_bounded_room)
{
    json_t *tally = json_array();
    struct buf lines = { 0 };
    for (int version = 0; version < 100; version++) {
        buf_clear(&lines);
        for (int i = 0; i < 1000; i++)
            buf_printf(&lines, "mx: mx%d.v%d.a.test\n", i, version);
        count(tally,
              (struct tlsrpt_session){ .policy = TLSRPT_STS, .policy_lines = buf_peek(&lines) });
    }
    ck_assert_uint_eq(json_array_size(tally), TLSRPT_POLICY_LIMIT);
    buf_clear(&lines);
    json_write(tally, &lines);
    ck_assert_uint_lt(buf_len(&lines), 3UL * TLSRPT_POLICY_LIMIT * TLSRPT_POLICY_BYTES);
    buf_free(&lines);
    json_decref(tally);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_record_gives_its_usable_destinations, records);
    tcase_add_test(tests, failures_beyond_the_limit_still_count_by_type);
    tcase_add_test(tests, endless_policies_take_bounded_room);
}
