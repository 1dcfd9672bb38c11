#include "server/plugin/mime_walk.h"

#include <string.h>

#include "base/buf.h"
#include "t/unit/unit.h"

#define MULTIPART(boundary) "Content-Type: multipart/mixed;\r\n boundary=" boundary "\r\n\r\n"

static const struct row {
    const char *message, *parts;
} rows[] = {
    { "Subject: a\r\n\r\nb\r\n", "<text/plain :b\r\n>" },
    { "Content-Type: IMAGE/Gif; name=a.gif\r\nContent-Transfer-Encoding: "
      "Base64\r\n\r\nYW\r\nJj\r\n",
      "<image/gif a.gif:abc>" },
    { MULTIPART("b") "before\r\n--b\r\n\r\none\r\n\r\n--bb\r\n--b \r\n"
                     "Content-Transfer-Encoding: quoted-printable\r\n\r\nt=\r\nw=6F\r\n--b--\r\n"
                     "--b\r\n\r\nafter\r\n",
      "<text/plain :one\r\n\r\n--bb><text/plain :two>" },
    { MULTIPART("out") "--out\r\n" MULTIPART("in") "--in\r\n\r\nopen\r\n--out\r\n\r\n--in\r\n",
      "<text/plain :open><text/plain :--in\r\n>" },
    { "Content-Type: message/rfc822\r\n\r\nContent-Type: a/b\r\n"
      "Content-Disposition: attachment; filename*=utf-8''%C3%A9\r\n\r\n",
      "<a/b é:>" },
    { "Content-Type: multipart/mixed\r\n\r\n--\r\n\r\nx\r\n", "" },
    { MULTIPART("b") "--b\r\nContent-Type: a/b\r\n--b--\r\n", "" },
};

static bool on_begin(void *arg, const char *type, const char *name)
{
    buf_printf(arg, "<%s %s:", type, name != NULL ? name : "");
    return true;
}

static void on_content(void *arg, struct span decoded)
{
    buf_append(arg, decoded);
}

static void on_end(void *arg)
{
    buf_append_byte(arg, '>');
}

static void assert_parts(struct span message, size_t step, const char *parts)
{
    static const struct mime_events events = { on_begin, on_content, on_end };
    struct buf found = { 0 };
    struct mime_walk *walk = mime_walk_new(&events, &found);
    for (; message.len > 0; message = span_skip(message, step))
        mime_walk_write(walk, span_head(message, step));
    mime_walk_end(walk);
    mime_walk_free(&walk);
    assert_span(buf_peek(&found), parts);
    buf_free(&found);
}

START_TEST(finds_the_same_parts_wherever_the_input_is_cut)
{
    for (size_t step = 1; step <= strlen(rows[_i].message); step++)
        assert_parts(span_of(rows[_i].message), step, rows[_i].parts);
}
END_TEST

START_TEST(keeps_long_lines_whole)
{
    for (int length = 1015; length < 1030; length++) {
        char *message = xasprintf(MULTIPART("b") "--b\r\nX: %*s\r\n\r\n%*s\r\n--b--\r\n", length,
                                  "x", length, "--b");
        char *parts = xasprintf("<text/plain :%*s>", length, "--b");
        assert_parts(span_of(message), 700, parts);
        free(message);
        free(parts);
    }
}
END_TEST

START_TEST(skips_what_is_nested_too_deep)
{
    struct buf message = { 0 };
    for (int level = 0; level < 100; level++)
        buf_printf(&message, MULTIPART("b%d") "--b%d\r\n", level, level);
    buf_append_text(&message, "\r\ndeep\r\n--b0\r\n\r\nshallow\r\n--b0--\r\n");
    assert_parts(buf_peek(&message), 100, "<text/plain :shallow>");
    buf_free(&message);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, finds_the_same_parts_wherever_the_input_is_cut, rows);
    tcase_add_test(tests, keeps_long_lines_whole);
    tcase_add_test(tests, skips_what_is_nested_too_deep);
}
