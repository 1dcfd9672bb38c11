#include "proto/socks.h"
#include "t/unit/unit.h"

#define NO_LOGIN "\5\0"
#define IPV6_ONE "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1"

static const struct {
    struct span replies;
    enum socks_result result;
    const char *bound;
} dialogues[] = {
#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }
    { BYTES(NO_LOGIN "\5\0\0\1\300\0\2\1\4\0"), SOCKS_CONNECTED, "192.0.2.1" },
    { BYTES("\5\2\1\0\5\0\0\4" IPV6_ONE "\4\0"), SOCKS_CONNECTED, "::1" },
    { BYTES("\5\2\5\0\5\0\0\1\0\0\0\0\0\0"), SOCKS_CONNECTED, NULL },
    { BYTES(NO_LOGIN "\5\0\0\3\4name\4\0"), SOCKS_CONNECTED, NULL },
    { BYTES(NO_LOGIN "\5\4"), SOCKS_HOST_FAILED, NULL },
    { BYTES(NO_LOGIN "\5\5"), SOCKS_HOST_FAILED, NULL },
    { BYTES(NO_LOGIN "\5\6"), SOCKS_HOST_FAILED, NULL },
    { BYTES(NO_LOGIN "\5\2"), SOCKS_PROXY_FAILED, NULL },
    { BYTES(NO_LOGIN "\5\3"), SOCKS_PROXY_FAILED, NULL },
    { BYTES(NO_LOGIN "\5\377"), SOCKS_PROXY_FAILED, NULL },
    { BYTES(NO_LOGIN "\5\0\0\7\0"), SOCKS_PROXY_FAILED, NULL },
    { BYTES("\5\377"), SOCKS_PROXY_FAILED, NULL },
    { BYTES("\5\2\1\1"), SOCKS_PROXY_FAILED, NULL },
    { BYTES("22"), SOCKS_PROXY_FAILED, NULL },
};

START_TEST(the_last_byte_of_a_reply_decides)
{
    struct socks_client client = { .user = "u", .pass = "p" };
    struct buf out = { 0 };
    struct span replies = dialogues[_i].replies, arrived = span_head(replies, 1);
    char text[INET6_ADDRSTRLEN];
    endpoint_parse(SPAN("192.0.2.9"), 25, &client.target);
    for (size_t sent = 1; sent < replies.len; sent++, arrived.len++)
        ck_assert_int_eq(socks_read(&client, &arrived, &out), SOCKS_NEED_MORE);
    ck_assert_int_eq(socks_read(&client, &arrived, &out), dialogues[_i].result);
    ck_assert_pstr_eq(
        client.bound.any.sa_family != AF_UNSPEC ? endpoint_address(&client.bound, text) : NULL,
        dialogues[_i].bound);
    buf_free(&out);
}
END_TEST

START_TEST(the_hosts_greeting_is_left_in_the_input)
{
    struct socks_client client = { .user = "me", .pass = "pwd" };
    struct buf out = { 0 };
    struct span input = SPAN("\5\2\1\0\5\0\0\1\0\0\0\0\0\0"
                             "220 Hi");
    endpoint_parse(SPAN("::1"), 587, &client.target);
    socks_start(&client, &out);
    ck_assert_int_eq(socks_read(&client, &input, &out), SOCKS_CONNECTED);
    ck_assert(span_equal(input, SPAN("220 Hi")));
    ck_assert(span_equal(buf_peek(&out), SPAN("\5\2\0\2\1\2me\3pwd\5\1\0\4" IPV6_ONE "\2\113")));
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, the_last_byte_of_a_reply_decides, dialogues);
    tcase_add_test(tests, the_hosts_greeting_is_left_in_the_input);
}
