#include "proto/unsubscribe_token.h"

#include <string.h>

#include "base/base64.h"
#include "t/unit/unit.h"

static const struct unsubscription ann = { "acme:1", "news.a.test", "ann@b.test", "12ab", "" };

static bool reads_as_ann(const char *secret, struct span token)
{
    struct buf plain = { 0 };
    struct unsubscription what;
    bool good = unsubscribe_token_read(secret, token, &plain, &what);
    ck_assert(!good || (strcmp(what.owner, ann.owner) == 0 && strcmp(what.list, ann.list) == 0 &&
                        strcmp(what.recipient, ann.recipient) == 0 && what.seq[0] == '\0'));
    buf_free(&plain);
    return good;
}

/* Links are in mailboxes for years, so an upgrade must go on reading them. */
START_TEST(a_token_never_changes_and_shows_nothing)
{
    struct buf token = { 0 }, bytes = { 0 };
    ck_assert(unsubscribe_token_make("secret", &ann, &token));
    ck_assert_str_eq(buf_text(&token),
                     "g5zKltQZ7BLRsqm5AAozIbBdVyhtRL4yyezfRC2ae-ciaWD4_4OvbDddlk7pRggIF4mUQQ");
    ck_assert(reads_as_ann("secret", buf_peek(&token)));
    ck_assert(base64_decode_url_too(buf_peek(&token), &bytes));
    ck_assert_ptr_null(memmem(buf_peek(&bytes).ptr, buf_len(&bytes), "ann", 3));
    buf_free(&token);
    buf_free(&bytes);
}
END_TEST

START_TEST(an_altered_token_is_refused)
{
    struct buf token = { 0 };
    ck_assert(unsubscribe_token_make("secret", &ann, &token));
    ck_assert(!reads_as_ann("another", buf_peek(&token)));
    for (size_t i = 0; i + 1 < buf_len(&token); i++) {
        char *altered = xstrdup(buf_text(&token));
        altered[i] = altered[i] == 'A' ? 'B' : 'A';
        ck_assert(!reads_as_ann("secret", span_of(altered)));
        ck_assert(!reads_as_ann("secret", span_head(buf_peek(&token), i)));
        free(altered);
    }
    buf_free(&token);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_token_never_changes_and_shows_nothing);
    tcase_add_test(tests, an_altered_token_is_refused);
}
