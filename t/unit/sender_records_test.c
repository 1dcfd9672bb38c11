/* The records of SPF, DKIM and DMARC. */
#include "proto/dkim_record.h"
#include "proto/dmarc.h"
#include "proto/spf.h"
#include "t/unit/unit.h"

static const struct good_term {
    const char *text, *target;
    enum spf_kind kind;
    char qualifier;
    unsigned prefix4, prefix6;
} good_terms[] = {
    { "-all", "", SPF_ALL, '-', 32, 128 },
    { "  A  ", "", SPF_A, '+', 32, 128 },
    { "a/24", "", SPF_A, '+', 24, 128 },
    { "a//64", "", SPF_A, '+', 32, 64 },
    { "~mx:a.test./0//48", "a.test.", SPF_MX, '~', 0, 48 },
    { "ip4:192.0.2.1", "192.0.2.1", SPF_IP4, '+', 32, 128 },
    { "?ip4:192.0.2.0/25", "192.0.2.0", SPF_IP4, '?', 25, 128 },
    { "ip6:2001:db8::/33", "2001:db8::", SPF_IP6, '+', 32, 33 },
    { "include:_spf.a.test", "_spf.a.test", SPF_INCLUDE, '+', 32, 128 },
    { "exists:%{i}.%{d}", "%{i}.%{d}", SPF_EXISTS, '+', 32, 128 },
    { "ptr", "", SPF_PTR, '+', 32, 128 },
    { "Redirect=a.test", "a.test", SPF_REDIRECT, '+', 32, 128 },
    { "new-thing=", "", SPF_OTHER_MODIFIER, '+', 32, 128 },
};

START_TEST(reads_spf_terms)
{
    const struct good_term *row = &good_terms[_i];
    struct span terms = span_of(row->text);
    struct spf_term term;
    ck_assert(spf_next(&terms, &term));
    ck_assert_msg(term.kind == row->kind && term.qualifier == row->qualifier &&
                      term.prefix4 == row->prefix4 && term.prefix6 == row->prefix6,
                  "%s", row->text);
    assert_span(term.target, row->target);
    ck_assert(term.has_macro == (row->target[0] == '%'));
    ck_assert(!spf_next(&terms, &term));
}
END_TEST

static const char *const bad_terms[] = {
    "all:a.test",
    "all/8",
    "+",
    "a:",
    "a/",
    "a/33",
    "a/024",
    "a//129",
    "a//64/24",
    "a:localhost",
    "a:192.0.2.1",
    "mx:a.-test",
    "include",
    "include:a.test/24",
    "ip4",
    "ip4:192.0.2",
    "ip4:2001:db8::",
    "ip4:192.0.2.1//32",
    "ip6:192.0.2.1",
    "ipv4:192.0.2.1",
    "-redirect=a.test",
    "redirect=again.test",
    "exp=",
    "1x=y",
    "a\tmx",
    "a:\xc3\xa9.test",
    "ip4:192.0.2.1,",
};

START_TEST(finds_a_bad_spf_term)
{
    char *record = xasprintf("v=spf1 redirect=a.test -all %s mx", bad_terms[_i]);
    assert_span(spf_find_bad_term(span_of(record)), bad_terms[_i]);
    free(record);
}
END_TEST

START_TEST(tells_records_from_other_text)
{
    ck_assert(spf_is_record(SPAN("v=spf1")) && spf_is_record(SPAN("V=SPF1 -all")));
    ck_assert(!spf_is_record(SPAN("v=spf10")) && !spf_is_record(SPAN(" v=spf1")));
    ck_assert(dmarc_is_record(SPAN("v = DMARC1 ; p=none")));
    ck_assert(!dmarc_is_record(SPAN("v=dmarc1")) && !dmarc_is_record(SPAN("p=none; v=DMARC1")));
}
END_TEST

static const struct {
    const char *record, *subdomains; /* NULL if it is not valid. */
} dmarc_records[] = {
    { "v=DMARC1; p=reject", "reject" },
    { "v=DMARC1;p=reject;sp=none;pct=100;adkim=s;rua=mailto:a@a.test, mailto:b@a.test; ", "none" },
    { "v=DMARC1; p=none; new=1", "none" },
    { "v=DMARC1", NULL },
    { "v=DMARC1; p=block", NULL },
    { "v=DMARC1; p=none; sp=", NULL },
    { "v=DMARC1; p=none; p=reject", NULL },
    { "v=DMARC1; p=none rua=mailto:a@a.test", NULL },
    { "v=DMARC1; p=none; rua=a@a.test", NULL },
    { "v=DMARC1; p=none; pct=101", NULL },
    { "v=DMARC1; p=none; aspf=strict", NULL },
    { "v=DMARC1; p=none; stray", NULL },
};

START_TEST(reads_dmarc)
{
    struct dmarc_policy policy;
    const char *problem = dmarc_read(span_of(dmarc_records[_i].record), &policy);
    ck_assert_msg((problem == NULL) == (dmarc_records[_i].subdomains != NULL), "%s",
                  dmarc_records[_i].record);
    if (problem == NULL)
        assert_span(policy.subdomains, dmarc_records[_i].subdomains);
}
END_TEST

/* The public half of the Ed25519 key whose seed is all zeros. */
#define PUBLIC "O2onvM62pC1io6jQKm8Nc2UyFXcd4kOmOsBIoYtZ2ik="

static const struct {
    const char *record, *problem;
} dkim_records[] = {
    { "v=DKIM1; k=ed25519; p=" PUBLIC, "" },
    { "p=O2onvM62pC1io6jQKm8N c2UyFXcd4kOmOsBIoYtZ2ik=; h=sha1 : sha256; s=*; k=ed25519;", "" },
    { "k=ed25519; v=DKIM1; p=" PUBLIC, "v= must come first, and be DKIM1" },
    { "v=DKIM1; p=" PUBLIC, "k= names another type of key" },
    { "k=ed25519; h=sha1; p=" PUBLIC, "h= rules out the hash of dkim.hashAlgo" },
    { "k=ed25519; s=web; p=" PUBLIC, "s= rules out mail" },
    { "k=ed25519", "it has no p=" },
    { "k=ed25519; p= ", "its empty p= revokes the key" },
    { "k=ed25519; p=O2onvM62pC1io6jQ", "p= is not this key" },
    { "k=ed25519; p=; p=" PUBLIC, "a tag is given twice" },
    { "\"v=DKIM1; k=ed25519; p=" PUBLIC "\"", "an entry is not NAME=VALUE" },
};

START_TEST(checks_dkim)
{
    static const unsigned char seed[32];
    struct dkim_key key = { .is_ed25519 = true };
    key.pair = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof seed);
    const char *problem = dkim_record_check(span_of(dkim_records[_i].record), &key, DKIM_SHA256);
    assert_span(span_of(problem), dkim_records[_i].problem);
    EVP_PKEY_free(key.pair);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, reads_spf_terms, good_terms);
    add_table_test(tests, finds_a_bad_spf_term, bad_terms);
    tcase_add_test(tests, tells_records_from_other_text);
    add_table_test(tests, reads_dmarc, dmarc_records);
    add_table_test(tests, checks_dkim, dkim_records);
}
