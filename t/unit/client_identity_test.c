/* Who a client is said to be: PROXY headers, XCLIENT attributes and SASL responses. */
#include "t/unit/unit.h"

#include <string.h>

#include "proto/client_attributes.h"
#include "proto/proxy_header.h"
#include "proto/sasl_server.h"

#define BYTES(literal) literal, sizeof(literal) - 1
#define V2 "\r\n\r\n\0\r\nQUIT\n"
#define V4_BLOCK "\xc0\x00\x02\x01\xc0\x00\x02\x02\x04\xd2\x00\x19"
#define V6_ADDRESS "\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x01"
#define FORTY "0123456789012345678901234567890123456789"

static const struct header_row {
    const char *wire;
    size_t size;
    enum proxy_result want;
    uint16_t port;
    const char *address;
} headers[] = {
    { BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1234 25\r\n"), PROXY_COMPLETE, 1234, "192.0.2.1" },
    { BYTES("PROXY TCP6 2001:db8::1 ::1 65535 25\r\n"), PROXY_COMPLETE, 65535, "2001:db8::1" },
    { BYTES("PROXY UNKNOWN\r\n"), PROXY_COMPLETE, 0, "" },
    { BYTES("PROXY UNKNOWN 192.0.2.1 and so on\r\n"), PROXY_COMPLETE, 0, "" },
    { BYTES(V2 "\x21\x11\x00\x0c" V4_BLOCK), PROXY_COMPLETE, 1234, "192.0.2.1" },
    { BYTES(V2 "\x21\x11\x00\x10" V4_BLOCK "\x04\x00\x01x"), PROXY_COMPLETE, 1234, "192.0.2.1" },
    { BYTES(V2 "\x21\x21\x00\x24" V6_ADDRESS V6_ADDRESS "\x00\x07\x00\x19"), PROXY_COMPLETE, 7,
      "2001:db8::1" },
    { BYTES(V2 "\x20\x00\x00\x00"), PROXY_COMPLETE, 0, "" },
    { BYTES(V2 "\x20\x11\x00\x0c" V4_BLOCK), PROXY_COMPLETE, 0, "" },
    { BYTES(V2 "\x21\x12\x00\x0c" V4_BLOCK), PROXY_COMPLETE, 0, "" },
    { BYTES("E"), PROXY_MALFORMED, 0, NULL },
    { BYTES("\x16\x03\x01"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY \r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY \n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1234 25\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1234\r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 1234 25 x\r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY TCP4 192.0.2.1 192.0.2.2 65536 25\r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY TCP4 192.0.2.1\0x 192.0.2.2 1 25\r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY TCP4 ::1 ::1 1 25\r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY UDP6 ::1 ::1 1 25\r\n"), PROXY_MALFORMED, 0, NULL },
    { BYTES("PROXY UNKNOWN " FORTY FORTY FORTY), PROXY_MALFORMED, 0, NULL },
    { BYTES(V2 "\x11\x11\x00\x0c" V4_BLOCK), PROXY_MALFORMED, 0, NULL },
    { BYTES(V2 "\x22\x11\x00\x0c" V4_BLOCK), PROXY_MALFORMED, 0, NULL },
    { BYTES(V2 "\x21\x41\x00\x0c" V4_BLOCK), PROXY_MALFORMED, 0, NULL },
    { BYTES(V2 "\x21\x21\x00\x0c" V4_BLOCK), PROXY_MALFORMED, 0, NULL },
};

START_TEST(a_proxy_header_reads_the_same_wherever_it_is_cut)
{
    const struct header_row *row = &headers[_i];
    struct proxy_header header;
    for (size_t cut = 0; cut < row->size; cut++) {
        char *exact = memcpy(xmalloc(cut + 1), row->wire, cut);
        struct span head = { exact, cut };
        enum proxy_result got = proxy_header_read(&head, &header);
        ck_assert(got == PROXY_NEED_MORE || (got == PROXY_MALFORMED && got == row->want));
        ck_assert_uint_eq(head.len, cut);
        free(exact);
    }
    struct buf wire = { 0 };
    buf_append(&wire, (struct span){ row->wire, row->size });
    buf_append(&wire, SPAN("EHLO\r\n"));
    struct span input = buf_peek(&wire);
    ck_assert_int_eq(proxy_header_read(&input, &header), row->want);
    if (row->want == PROXY_COMPLETE) {
        ck_assert(span_equal(input, SPAN("EHLO\r\n")));
        ck_assert_str_eq(header.address, row->address);
        ck_assert_uint_eq(header.port, row->port);
    }
    buf_free(&wire);
}
END_TEST

static const struct {
    const char *words;
    const char *want; /* Laid over NAME=old; NULL if it is refused. */
} attributes[] = {
    { "ADDR=192.0.2.1  port=25 PROTO=ESMTP", "old|192.0.2.1|25|-|-|" },
    { "ADDR=IPv6:2001:db8::1 NAME=[UNAVAILABLE]", "|2001:db8::1|-|-|-|" },
    { "LOGIN=a+2Bb+20c HELO=x", "old|-|-|x|a+b c|" },
    { "LOGIN=a+tag@b", "old|-|-|-|a+tag@b|" },
    { "", NULL },
    { "NAME", NULL },
    { "NAME=new IDENT=x", NULL },
    { "NAME=new ADDR=host.test", NULL },
    { "ADDR=", NULL },
    { "PORT=65536", NULL },
    { "HELO=a+0D+0AX:y", NULL },
    { "NAME=a+20b", NULL },
    { "LOGIN=+FF", NULL },
};

START_TEST(attributes_are_taken_all_or_not_at_all)
{
    struct client_attributes set = { 0 };
    struct buf got = { 0 };
    const char *want = attributes[_i].want;
    ck_assert(client_attributes_add(&set, SPAN("NAME=old"), XCLIENT_ATTRIBUTES));
    bool taken = client_attributes_add(&set, span_of(attributes[_i].words), XCLIENT_ATTRIBUTES);
    for (int i = 0; i < ATTRIBUTES; i++)
        buf_printf(&got, "%s|", set.values[i] != NULL ? set.values[i] : "-");
    ck_assert(taken == (want != NULL));
    ck_assert_str_eq(buf_text(&got), want != NULL ? want : "old|-|-|-|-|");
    client_attributes_free(&set);
    buf_free(&got);
}
END_TEST

static const struct {
    const char *first, *second; /* PLAIN has no second. */
    enum sasl_progress want;
} logins[] = {
    { "AGEAYg==", NULL, SASL_COMPLETE }, /* \0a\0b */
    { "YQBhAGI=", NULL, SASL_COMPLETE }, /* a\0a\0b */
    { "eABhAGI=", NULL, SASL_COMPLETE }, /* x\0a\0b */
    { "YQAAYg==", NULL, SASL_COMPLETE }, /* a\0\0b */
    { "YQBi", NULL, SASL_COMPLETE },     /* a\0b */
    { "AGEAYgA=", NULL, SASL_COMPLETE }, /* \0a\0b\0 */
    { "YQBiAA==", NULL, SASL_UNUSABLE }, /* a\0b\0 */
    { "AGEA", NULL, SASL_UNUSABLE },     /* \0a\0 */
    { "AABi", NULL, SASL_UNUSABLE },     /* \0\0b */
    { "AGEAYgBj", NULL, SASL_UNUSABLE }, /* \0a\0b\0c */
    { "AGEKAGI=", NULL, SASL_UNUSABLE }, /* \0a\n\0b */
    { "AGEA/w==", NULL, SASL_UNUSABLE }, /* \0a\0\xff */
    { "=", NULL, SASL_UNUSABLE },        { "*", NULL, SASL_CANCELLED },
    { "AGEAYg", NULL, SASL_COMPLETE },   { "a!c?", NULL, SASL_UNDECODABLE },
    { "YQ==", "Yg==", SASL_COMPLETE },   { "YQ==", "", SASL_UNUSABLE },
    { "YQ==", "*", SASL_CANCELLED },
};

START_TEST(sasl_responses_give_usable_credentials_or_none)
{
    const char *second = logins[_i].second;
    struct sasl_server server = { .mechanism = second != NULL ? SASL_LOGIN : SASL_PLAIN };
    enum sasl_progress got = sasl_server_take(&server, span_of(logins[_i].first));
    if (second != NULL) {
        ck_assert_int_eq(got, SASL_CONTINUES);
        got = sasl_server_take(&server, span_of(second));
    }
    ck_assert_int_eq(got, logins[_i].want);
    if (got == SASL_COMPLETE)
        ck_assert(strcmp(server.user, "a") == 0 && strcmp(server.password, "b") == 0);
    sasl_server_free(&server);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_proxy_header_reads_the_same_wherever_it_is_cut, headers);
    add_table_test(tests, attributes_are_taken_all_or_not_at_all, attributes);
    add_table_test(tests, sasl_responses_give_usable_credentials_or_none, logins);
}
