#include "proto/milter/address.h"
#include "proto/milter/header_changes.h"
#include "t/unit/unit.h"

static const struct address_row {
    const char *text, *place; /* NULL if it is refused. */
    int port;
} addresses[] = {
    { "inet:localhost:8891", "localhost", 8891 },
    { " INET:8891@192.0.2.1 ", "192.0.2.1", 8891 },
    { "inet:8891@[192.0.2.1]", "192.0.2.1", 8891 },
    { "inet:[::1]:8891", "::1", 8891 },
    { "inet6:8891@::1", "::1", 8891 },
    { "inet:8891", "localhost", 8891 },
    { "unix:/run/a.sock", "/run/a.sock", 0 },
    { "local:/run/a.sock", "/run/a.sock", 0 },
    { "unix:a.sock", NULL, 0 },
    { "unix:/a unix:/b", NULL, 0 },
    { "inet:a:1 inet:b:2", NULL, 0 },
    { "inet:localhost", NULL, 0 },
    { "inet:localhost:65536", NULL, 0 },
    { "inet::25", NULL, 0 },
    { "localhost:8891", NULL, 0 },
};

START_TEST(reads_an_address)
{
    const struct address_row *row = &addresses[_i];
    struct milter_address address;
    ck_assert_int_eq(milter_address_parse(row->text, &address), row->place != NULL);
    if (row->place != NULL) {
        ck_assert(span_equal(row->port != 0 ? address.host : address.path, span_of(row->place)));
        ck_assert_int_eq(address.port, row->port);
    }
}
END_TEST

/* Gives the bytes one at a time, until they make a reply. */
static enum milter_reply_kind read_slowly(struct milter_client *client, struct span bytes,
                                          struct milter_reply *reply)
{
    reply->kind = MILTER_NEED_MORE;
    for (size_t len = 0; len <= bytes.len && reply->kind == MILTER_NEED_MORE; len++)
        milter_read(client, &(struct span){ bytes.ptr, len }, reply);
    return reply->kind;
}

static void negotiate(struct milter_client *client, struct span options)
{
    struct buf out = { 0 };
    struct milter_reply reply;
    milter_negotiate(client, &out);
    ck_assert(span_equal(buf_peek(&out), SPAN("\0\0\0\15O\0\0\0\6\0\0\1\xff\0\x1f\xf7\xff")));
    ck_assert_int_eq(read_slowly(client, options, &reply), MILTER_CONTINUE);
    buf_free(&out);
}

START_TEST(sends_only_what_was_negotiated)
{
    json_t *macros = json_pack("{ssssss}", "i", "7", "j", "mx", "auth_authen", "ann");
    struct milter_client client = { .macros = macros };
    struct milter_reply reply;
    struct buf out = { 0 };
    /* Version 2, no connect step, no reply to MAIL, and its own macros there. */
    negotiate(&client, SPAN("\0\0\0\x25O\0\0\0\2\0\0\0\0\0\0\x40\1\0\0\0\2{auth_authen} {x} j\0"));
    milter_connect(&client, "host", "::1", 25, &out);
    milter_path(&client, MILTER_MAIL, "", NULL, &out);
    milter_mark(&client, MILTER_DATA, &out);
    ck_assert(!client.is_waiting);
    ck_assert(span_equal(buf_peek(&out), SPAN("\0\0\0\7DCj\0mx\0"
                                              "\0\0\0\x19"
                                              "DM{auth_authen}\0ann\0j\0mx\0"
                                              "\0\0\0\4M<>\0")));
    milter_body(&client, SPAN("text"), &out);
    ck_assert(client.is_waiting);
    ck_assert_int_eq(read_slowly(&client, SPAN("\0\0\0\1s"), &reply), MILTER_CONTINUE);
    ck_assert(!milter_wants(&client, MILTER_BODY));
    milter_mark(&client, MILTER_END, &out);
    ck_assert(client.is_waiting);
    milter_client_free(&client);
    json_decref(macros);
    buf_free(&out);
}
END_TEST

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

static const struct nonsense {
    enum milter_step step;
    struct span bytes;
} nonsense[] = {
    { MILTER_NEGOTIATE, BYTES("\0\0\0\1c") },
    { MILTER_NEGOTIATE, BYTES("\0\0\0\5O\0\0\0\6") },
    { MILTER_NEGOTIATE, BYTES("\0\0\0\15O\0\0\0\1\0\0\0\0\0\0\0\0") },
    { MILTER_MAIL, BYTES("\0\0\0\0") },
    { MILTER_MAIL, BYTES("\0\0\0\5hA\0b\0") },
    { MILTER_MAIL, BYTES("\0\0\0\2bx") },
    { MILTER_MAIL, BYTES("\0\0\0\10y250 OK\0") },
    { MILTER_MAIL, BYTES("\0\0\0\6y5500\0") },
    { MILTER_END, BYTES("\0\0\0\1?") },
    { MILTER_END, BYTES("\1\0\0\0h") },
    { MILTER_END, BYTES("\0\0\0\4hA\0b") },
    { MILTER_END, BYTES("\0\0\0\7hA\nB\0b\0") },
    { MILTER_END, BYTES("\0\0\0\3m\0\0") },
    { MILTER_END, BYTES("\0\0\0\2+a") },
};

START_TEST(takes_nonsense_for_a_fault)
{
    struct milter_client client = { .step = nonsense[_i].step, .is_waiting = true };
    struct milter_reply reply;
    ck_assert_int_eq(read_slowly(&client, nonsense[_i].bytes, &reply), MILTER_FAULT);
}
END_TEST

static const struct change_row {
    enum milter_reply_kind kind;
    uint32_t index;
    const char *name, *value, *header;
} changes[] = {
    { MILTER_ADD_FIELD, 0, "C", "x\n\ty\r\n\r\nz\n",
      "A: 1\r\nB: 2\r\na: 3\r\nC: x\r\n\ty\r\n\tz\r\n" },
    { MILTER_INSERT_FIELD, 0, "C", "x", "C: x\r\nA: 1\r\nB: 2\r\na: 3\r\n" },
    { MILTER_INSERT_FIELD, 1, "C", "x", "C: x\r\nA: 1\r\nB: 2\r\na: 3\r\n" },
    { MILTER_INSERT_FIELD, 2, "C", "x", "A: 1\r\nC: x\r\nB: 2\r\na: 3\r\n" },
    { MILTER_INSERT_FIELD, UINT32_MAX, "C", "x", "A: 1\r\nB: 2\r\na: 3\r\nC: x\r\n" },
    { MILTER_CHANGE_FIELD, 0, "A", "x", "A: x\r\nB: 2\r\na: 3\r\n" },
    { MILTER_CHANGE_FIELD, 2, "A", "x", "A: 1\r\nB: 2\r\nA: x\r\n" },
    { MILTER_CHANGE_FIELD, 2, "B", "x", "A: 1\r\nB: 2\r\na: 3\r\nB: x\r\n" },
    { MILTER_CHANGE_FIELD, 1, "a", "", "B: 2\r\na: 3\r\n" },
    { MILTER_CHANGE_FIELD, 1, "C", "", "A: 1\r\nB: 2\r\na: 3\r\n" },
};

START_TEST(changes_a_header)
{
    const struct change_row *row = &changes[_i];
    struct changed_header header;
    struct buf out = { 0 };
    changed_header_init(&header, SPAN("A: 1\r\nB: 2\r\na: 3\r\n"));
    changed_header_apply(&header, &(struct milter_reply){ .kind = row->kind,
                                                          .index = row->index,
                                                          .name = span_of(row->name),
                                                          .text = span_of(row->value),
                                                          .adds_space = true });
    changed_header_write(&header, &out);
    ck_assert_str_eq(buf_text(&out), row->header);
    changed_header_free(&header);
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, reads_an_address, addresses);
    tcase_add_test(tests, sends_only_what_was_negotiated);
    add_table_test(tests, takes_nonsense_for_a_fault, nonsense);
    add_table_test(tests, changes_a_header, changes);
}
