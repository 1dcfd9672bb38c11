#include "proto/url.h"

#include "t/unit/unit.h"

static const struct row {
    const char *url, *shown;
    bool had_query;
} rows[] = {
    { "https://a.example/in/@ann", "https://a.example/in/@ann", false },
    { "https://ann:p@ss@a.example:8443/in", "https://a.example:8443/in", false },
    { "http:/ann:pass@a.example", "http:/a.example", false },
    { "ann:pass@a.example/in", "a.example/in", false },
    { "https://a.example/in?token=1@b", "https://a.example/in", true },
    { "https://a.example#token", "https://a.example", true },
    { "https://ann:pa?ss@a.example/in", "https://", true },
    { "https://a.example?mail=ann@token", "https://", true },
    { "https://ann:pa/ss@a.example/in", "https://***@a.example/in", false },
    { "https://ann:p@s:s/@a.example/in", "https://***@a.example/in", false },
    { "https://ann:123/456@a.example/in", "https://***@a.example/in", false },
    { "https://ann:/pass@a.example/in", "https://***@a.example/in", false },
    { "https://ann:p@ss/word@a.example/in", "https://***@a.example/in", false },
    { "https://ann:12/3?4@a.example/in", "https://", true },
    { "https://a.example:8443/in?token=1", "https://a.example:8443/in", true },
    { "https://[::1]/in/@ann", "https://[::1]/in/@ann", false },
    { "", "", false },
};

START_TEST(leaves_out_what_may_be_secret)
{
    struct buf out = { 0 };
    ck_assert(url_append_public(span_of(rows[_i].url), &out) == rows[_i].had_query);
    assert_span(buf_peek(&out), rows[_i].shown);
    buf_free(&out);
}
END_TEST

static const struct {
    const char *url;
    uint16_t port;
} ports[] = {
    { "http://a.example", 80 },
    { "HTTPS://a.example/in:1", 443 },
    { "http://a.example:8080?to=b:1", 8080 },
    { "https://ann:p@ss:1@a.example:8443/@ann", 8443 },
    { "http://[::1]/in", 80 },
    { "http://[::1]:12080/in", 12080 },
};

START_TEST(finds_the_port)
{
    ck_assert_uint_eq(url_port(span_of(ports[_i].url)), ports[_i].port);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, leaves_out_what_may_be_secret, rows);
    add_table_test(tests, finds_the_port, ports);
}
