#include "server/auth/sealed_hash.h"

#include <string.h>

#include "proto/sasl_server.h"
#include "t/unit/unit.h"

START_TEST(only_the_same_text_and_key_give_the_hash_back)
{
    char *hash = xasprintf("$6$%0*d", _i, 7);
    struct buf sealed = { 0 }, opened = { 0 };
    sealed_hash_key();
    ck_assert(hash_seal(hash, &sealed));
    ck_assert_uint_le(buf_len(&sealed), CREDENTIAL_LIMIT);
    ck_assert(hash_unseal(buf_text(&sealed), &opened));
    ck_assert_str_eq(buf_text(&opened), hash);

    ck_assert(!hash_unseal(hash, &opened));
    for (size_t length = 0; length + 4 < buf_len(&sealed); length += 4) {
        char *part = span_dup(span_head(buf_peek(&sealed), length));
        ck_assert(!hash_unseal(part, &opened));
        free(part);
    }
    ck_assert(sealed_hash_use_key(SPAN("another key, of thirty-two bytes")));
    ck_assert(!hash_unseal(buf_text(&sealed), &opened));
    ck_assert(sealed_hash_use_key(SPAN("the next key of thirty-two bytes")));
    buf_free(&sealed);
    buf_free(&opened);
    free(hash);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, only_the_same_text_and_key_give_the_hash_back, 1, 10);
    /* The API takes a hash of up to 400 bytes. */
    tcase_add_loop_test(tests, only_the_same_text_and_key_give_the_hash_back, 397, 398);
}
