#include "proto/return_path.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "t/unit/unit.h"

static struct delivery_token token_of(const char *id, const char *seq, const char *recipient)
{
    return delivery_token_make("secret", id, seq, recipient);
}

/* Tokens are in mail that is under way, so an upgrade must not change how they are made. */
START_TEST(a_token_names_one_delivery)
{
    const struct delivery_token tokens[] = {
        token_of("1", "001", "ann@b.test"),
        token_of("1", "002", "ann@b.test"),
        token_of("10", "01", "ann@b.test"),
        token_of("1", "001", "bob@b.test"),
        token_of("A", "001", "ann@b.test"),
        token_of("a", "001", "ann@b.test"),
        token_of("an <id> of another program's, with spaces, ü and more than 64 bytes", "", "a@b"),
    };
    ck_assert_str_eq(tokens[0].text, "b-1cddf1136165ef19ca4d5969625961f6");
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        ck_assert_uint_eq(strspn(tokens[i].text, "0123456789abcdef-"), 34);
        for (size_t j = 0; j < i; j++)
            ck_assert_str_ne(tokens[i].text, tokens[j].text);
    }
}
END_TEST

START_TEST(a_token_is_found_in_any_case_and_inside_srs)
{
    struct delivery_token token = token_of("1", "001", "ann@b.test"), found;
    char text[200];
    snprintf(text, sizeof text, "<SRS0=b-12=AB=bounces.a.test=%s@forwarder.test>", token.text);
    for (char *each = text; *each != '\0'; each++)
        *each = (char)toupper(*each);
    ck_assert(delivery_token_find("secret", span_of(text), &found));
    ck_assert_str_eq(found.text, token.text);
    ck_assert(delivery_token_find("secret", span_of(token.text), &found));
}
END_TEST

START_TEST(an_altered_token_is_not_found)
{
    struct delivery_token token = token_of("1", "001", "ann@b.test"), found;
    ck_assert(!delivery_token_find("another secret", span_of(token.text), &found));
    for (size_t i = 0; token.text[i] != '\0'; i++) {
        struct delivery_token altered = token;
        altered.text[i] = token.text[i] == '0' ? '1' : '0';
        ck_assert(!delivery_token_find("secret", span_of(altered.text), &found));
        ck_assert(!delivery_token_find("secret", (struct span){ token.text, i }, &found));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_token_names_one_delivery);
    tcase_add_test(tests, a_token_is_found_in_any_case_and_inside_srs);
    tcase_add_test(tests, an_altered_token_is_not_found);
}
