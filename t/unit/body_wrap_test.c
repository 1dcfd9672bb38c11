/* Long lines in a body. Python's email package judges the decoding, in test_long_lines.py. */
#include "proto/body_wrap.h"

#include <string.h>

#include "proto/line_length.h"
#include "proto/quoted_printable.h"
#include "t/unit/unit.h"
#include "t/unit/wrap_output.h"

enum { HOLD = 2500 };

#define MULTIPART(type) "Content-Type: multipart/" type "; a=\"boundary=c\";\r\n Boundary=\"b\"\r\n"
#define ENCODED "Content-Transfer-Encoding: quoted-printable\r\n"

/* In these texts, L is a line's worth of 999 letters, Q the same as quoted-printable, B the same as
 * wrapped Base64, P the same broken as prose, S one letter less, and F short lines that fill the
 * hold. */
static void expand(const char *text, struct buf *out)
{
    for (; *text != '\0'; text++) {
        int kind = *text == '%' ? *++text : 0;
        int width = kind == 'Q' ? 75 : kind == 'B' ? 76 : kind == 'P' ? 997 : 999;
        for (int i = 1; kind != 0 && kind != 'F' && i <= (kind == 'S' ? 998 : 999); i++) {
            buf_append_byte(out, 'x');
            if (i % width == 0 && i < 999)
                buf_append_text(out, kind == 'Q' ? "=\r\n" : kind == 'P' ? "\r\n " : "\r\n");
        }
        for (int i = 0; kind == 'F' && i < 40; i++)
            buf_printf(out, "%070d\r\n", 0);
        if (kind == 0)
            buf_append_byte(out, *text);
    }
}

static const struct row {
    const char *header, *body, *want; /* Nothing wanted: unchanged. */
    struct wrap_result result;
} rows[] = {
    { "", "a=b \r\n%F%S\r\n", NULL, { 0 } },
    { "", "a=b \r\n%L\r\n-é", "a=3Db=20\r\n%Q\r\n=2D=C3=A9", { .encoded_whole = true } },
    { "", "%L", "%Q", { .encoded_whole = true } },
    { ENCODED, "a=3D \r\n%L=\r\n", "a=3D \r\n%Q=\r\n", { 0 } },
    { "Content-Transfer-Encoding: BASE64\r\n", "%F%L\r\n", "%F%B\r\n", { 0 } },
    { "DKIM-Signature: a\r\n", "%L\r\n", NULL, { 0 } },
    { MULTIPART("signed"), "--b\r\n\r\n%L\r\n--b--\r\n", NULL, { 0 } },
    { MULTIPART("mixed"),
      "--b\r\n\r\n%F--b \r\nContent-Transfer-Encoding: 8bit\r\nA: "
      "1\r\n\r\n=\r\n%L\r\n--bb\r\n--b\r\n\r\n=\r\n--b--\r\n",
      "--b\r\n\r\n%F--b \r\nA: 1\r\n" ENCODED
      "\r\n=3D\r\n%Q\r\n=2D-bb\r\n--b\r\n\r\n=\r\n--b--\r\n",
      { 0 } },
    { MULTIPART("mixed"), "--b\r\n%L\r\n--b--", "--b\r\n" ENCODED "\r\n%Q\r\n--b--", { 0 } },
    { MULTIPART("digest"),
      "--b\r\n\r\nA: 1\r\n\r\n%L\r\n",
      "--b\r\n\r\nA: 1\r\nMIME-Version: 1.0\r\n" ENCODED "\r\n%Q\r\n",
      { 0 } },
    { MULTIPART("mixed"),
      "--b\r\nContent-Type: multipart/signed; boundary=c\r\n\r\n--c\r\n\r\n%L\r\n--b\r\n\r\n%L\r\n",
      "--b\r\nContent-Type: multipart/signed; boundary=c\r\n\r\n--c\r\n\r\n%L\r\n--b\r\n" ENCODED
      "\r\n%Q\r\n",
      { 0 } },
    { MULTIPART("mixed"), "--b\r\nA: %L\r\n\r\n", "--b\r\nA:\r\n %P\r\n\r\n", { 0 } },
    { MULTIPART("mixed"), "%L\r\n--b--", "%P\r\n--b--", { .broke_text = true } },
    { "Content-Transfer-Encoding: x-uue\r\n", "%L\r\n", NULL, { .kept_long_line = true } },
    { "Content-Type: text/csv\r\n",
      "=\r\n%F%F%L\r\n=",
      "=3D\r\n%F%F%Q\r\n=3D",
      { .encoded_whole = true } },
    { MULTIPART("mixed"),
      "--b\r\nA: 1\r\n\r\n%F-\r\n%L\r\n--b\r\nA: 2\r\n\r\n%F=\r\n--b\r\nA: 3\r\n\r\n%F%L\r\n--b--",
      "--b\r\nA: 1\r\n" ENCODED
      "\r\n%F=2D\r\n%Q\r\n--b\r\nA: 2\r\n\r\n%F=\r\n--b\r\nA: 3\r\n" ENCODED "\r\n%F%Q\r\n--b--",
      { 0 } },
};

START_TEST(a_body_is_wrapped_the_same_however_it_is_cut)
{
    const struct row *row = &rows[_i];
    static const size_t sizes[] = { 1, 2, 7, 999, 1000, 100000 };
    struct buf body = { 0 }, want = { 0 };
    expand(row->body, &body);
    expand(row->want != NULL ? row->want : row->body, &want);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct wrap_output out = { 0 };
        struct body_wrap *wrap =
            body_wrap_new(span_of(row->header), HOLD, &wrap_output_events, &out);
        for (struct span rest = buf_peek(&body); rest.len > 0; rest = span_skip(rest, sizes[i]))
            body_wrap_write(wrap, span_head(rest, sizes[i]));
        wrap_output_catch_up(&out, wrap, sizes[i]);
        struct wrap_result result = body_wrap_end(wrap);
        ck_assert(strcmp(buf_text(&out.body), buf_text(&want)) == 0);
        ck_assert_mem_eq(&result, &row->result, sizeof result);
        body_wrap_free(&wrap);
        wrap_output_free(&out);
    }
    buf_free(&body);
    buf_free(&want);
}
END_TEST

START_TEST(an_endless_line_is_written_as_it_comes)
{
    struct wrap_output out = { 0 };
    struct buf piece = { 0 };
    expand("%L", &piece);
    struct body_wrap *wrap = body_wrap_new(SPAN(""), HOLD, &wrap_output_events, &out);
    for (size_t count = 1; count <= 100; count++) {
        body_wrap_write(wrap, buf_peek(&piece));
        ck_assert_uint_ge(buf_len(&out.body) + LINE_LIMIT + 2, count * buf_len(&piece));
    }
    body_wrap_free(&wrap);
    buf_free(&piece);
    wrap_output_free(&out);
}
END_TEST

START_TEST(rewrapping_keeps_an_escape_whole)
{
    struct buf out = { 0 };
    char *text = xasprintf("%073d=C3=A9 = x=  ", 0),
         *want = xasprintf("%073d=\r\n=C3=A9 =3D x=", 0);
    ck_assert_uint_eq(quoted_printable_rewrap(span_of(text), true, &out), strlen(text));
    assert_span(buf_peek(&out), want);
    free(text);
    free(want);
    buf_free(&out);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_body_is_wrapped_the_same_however_it_is_cut, rows);
    tcase_add_test(tests, an_endless_line_is_written_as_it_comes);
    tcase_add_test(tests, rewrapping_keeps_an_escape_whole);
}
