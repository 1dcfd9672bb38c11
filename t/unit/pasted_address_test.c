#include "t/unit/unit.h"

#include <string.h>

#include "proto/pasted_address.h"

#define JO "jo@example.net"

static const struct {
    const char *pasted, *bare; /* NULL if it can never match. */
} cases[] = {
    { "<" JO ">", JO },
    { "< " JO " >;", JO },
    { "Jo Roe <" JO ">,", JO },
    { "\"Roe, Jo\" <" JO ">", JO },
    { "'" JO "' <" JO ">", JO },
    { JO "<mailto:" JO ">", JO },
    { "mailto:" JO, JO },
    { "<MAILTO:jo%40example.net?subject=Stop>", JO },
    { "\ufeff\"" JO "\"\r\n", JO },
    { "\u00a0" JO "\u200b", JO },
    { "\u201c" JO "\u201d.", JO },
    { JO ".", JO },
    { "'jo@example.net", "'jo@example.net" },
    { "\"j o\"@example.net", "\"j o\"@example.net" },
    { "j%41@example.net", "j%41@example.net" },
    { "example.net.", "example.net" },
    { " @example.net", "example.net" },
    { "[192.0.2.1]", "[192.0.2.1]" },
    { JO ", bo@example.net", NULL },
    { "bo@example.net <" JO ">", NULL },
    { "Bo <bo@example.net>, Jo <" JO ">", NULL },
    { "Jo " JO, NULL },
    { "*@example.net", NULL },
    { "*.example.net", NULL },
    { ".example.net", NULL },
    { "https://example.net/", NULL },
    { "jo at example.net", NULL },
    { "jo@", NULL },
    { "<>", NULL },
};

START_TEST(finds_what_was_meant_or_refuses)
{
    struct buf bare = { 0 };
    pasted_unwrap(span_of(cases[_i].pasted), &bare);
    const char *fault = strchr(buf_text(&bare), '@') != NULL ? pasted_address_fault(buf_peek(&bare))
                                                             : pasted_domain_fault(buf_peek(&bare));
    ck_assert_pstr_eq(fault == NULL ? buf_text(&bare) : NULL, cases[_i].bare);
    buf_free(&bare);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, finds_what_was_meant_or_refuses, cases);
}
