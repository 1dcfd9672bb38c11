#include "proto/outgoing_header.h"

#include "t/unit/unit.h"

#define USUAL                                                                                      \
    .by = "out.test", .product = "My MTA", .id = "f1", .seq = "001", .recipient = "a@b.test",      \
    .arrival_ms = 1798166317000
#define US(protocol) " by out.test (My MTA) with " protocol " id f1.001\r\n for <a@b.test>"
#define BY(protocol) "\r\n" US(protocol)
#define DATE ";\r\n Fri, 25 Dec 2026 02:38:37 +0000\r\n"
#define BARE "Received: from localhost" BY("SMTP") DATE

static const struct trace_row {
    struct received received;
    const char *want;
} trace_rows[] = {
    { { USUAL }, BARE },
    { { USUAL, .helo = "c.test", .origin = "192.0.2.1", .origin_host = "ptr.test",
        .protocol = "ESMTPSA", .user = "alice", .tls_version = "TLSv1.3", .tls_cipher = "C" },
      "Received:" US("ESMTPSA") "\r\n (version=TLSv1.3 cipher=C)" DATE },
    { { USUAL, .origin = "192.0.2.1", .protocol = "HTTP" }, "Received:" US("HTTP") DATE },
    { { USUAL, .helo = "c.test", .origin = "192.0.2.1", .origin_host = "[192.0.2.1]" },
      "Received: from c.test ([192.0.2.1])" BY("SMTP") DATE },
    { { USUAL, .helo = "c.test", .origin = "192.0.2.1", .origin_host = "ptr.test" },
      "Received: from c.test (ptr.test [192.0.2.1])" BY("SMTP") DATE },
    { { USUAL, .origin = "::1", .origin_host = "ptr.test", .user = "u", .shows_user = true },
      "Received: from [IPv6:::1] (ptr.test [IPv6:::1])\r\n (Authenticated sender: u)" BY("SMTP")
          DATE },
    { { USUAL, .helo = "x\r\nBcc: y", .origin = "1;(2", .user = "a) by \\\xffz",
        .shows_user = true },
      "Received: from x??Bcc:?y ([1??2])\r\n (Authenticated sender: a??by???z)" BY("SMTP") DATE },
};

START_TEST(writes_received)
{
    struct buf out = { 0 };
    outgoing_header_write(&(struct outgoing_header){ .received = trace_rows[_i].received },
                          SPAN(""), &out);
    assert_span(buf_peek(&out), trace_rows[_i].want);
    buf_free(&out);
}
END_TEST

START_TEST(keeps_lines_short_whatever_it_is_given)
{
    char *huge = xasprintf("%02000d", 0);
    struct received received = { huge, huge, huge, huge, huge, huge, huge,
                                 huge, huge, huge, huge, huge, 0,    true };
    struct buf out = { 0 };
    char *stored = xasprintf("A: %s\r\n", huge);
    outgoing_header_write(&(struct outgoing_header){ received, true, true }, span_of(stored), &out);
    free(stored);
    for (struct span rest = buf_peek(&out); rest.len > 0;)
        ck_assert_uint_le(span_cut(&rest, '\n').len, 999);
    buf_free(&out);
    free(huge);
}
END_TEST

static const struct missing_row {
    bool add;
    const char *stored, *want;
} missing_rows[] = {
    { false, "Content-Type: a\r\n", BARE "Content-Type: a\r\n" },
    { true, "Content-Type: a\r\n",
      "To: a@b.test\r\n" BARE "Content-Type: a\r\nMIME-Version: 1.0\r\n" },
    { true, "cc: c\r\n", BARE "cc: c\r\n" },
    { true, "To: c\r\nContent-Disposition: a\r\nMime-Version: 1.0\r\n",
      BARE "To: c\r\nContent-Disposition: a\r\nMime-Version: 1.0\r\n" },
};

START_TEST(adds_what_is_missing)
{
    const struct missing_row *row = &missing_rows[_i];
    struct buf out = { 0 };
    outgoing_header_write(&(struct outgoing_header){ { USUAL }, row->add, row->add },
                          span_of(row->stored), &out);
    assert_span(buf_peek(&out), row->want);
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, writes_received, trace_rows);
    tcase_add_test(tests, keeps_lines_short_whatever_it_is_given);
    add_table_test(tests, adds_what_is_missing, missing_rows);
}
