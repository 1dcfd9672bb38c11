/* Runs the cases of toml-lang/toml-test, which are not part of this project. They are read from
 * $GODWIT_TOML_CASES, else from $srcdir/../shared/toml-test.jsonl: one JSON object a line, with
 * "name", "toml_base64" and, for a valid document, "expected". */
#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/buf.h"
#include "proto/toml.h"
#include "t/unit/unit.h"

enum { EXIT_SKIPPED = 77 };

static char cases_path[4096];

static struct span span_of_json(const json_t *string)
{
    return (struct span){ json_string_value(string), json_string_length(string) };
}

/* In upper case, with 'T' before the time, and without a fraction's trailing zeros. */
static char *plain_moment(const char *text)
{
    struct buf out = { 0 };
    while (*text != '\0') {
        size_t len = *text == '.' ? 1 + strspn(text + 1, "0123456789") : 1;
        size_t kept = len;
        while (*text == '.' && kept > 0 && strchr("0.", text[kept - 1]) != NULL)
            kept--;
        for (size_t i = 0; i < kept; i++)
            buf_append_byte(&out, (char)(text[i] == ' ' ? 'T' : toupper((unsigned char)text[i])));
        text += len;
    }
    char *plain = xstrdup(buf_text(&out));
    buf_free(&out);
    return plain;
}

static bool same_moment(const char *a, const char *b)
{
    char *plain_a = plain_moment(a);
    char *plain_b = plain_moment(b);
    bool same = strcmp(plain_a, plain_b) == 0;
    free(plain_a);
    free(plain_b);
    return same;
}

static bool same_float(double a, double b)
{
    return (isnan(a) && isnan(b)) || (a == b && !signbit(a) == !signbit(b));
}

static bool same_scalar(const struct toml *node, const json_t *expected)
{
    static const char *const tags[] = {
        [TOML_STRING] = "string",         [TOML_INTEGER] = "integer",
        [TOML_FLOAT] = "float",           [TOML_BOOLEAN] = "bool",
        [TOML_DATETIME] = "datetime",     [TOML_LOCAL_DATETIME] = "datetime-local",
        [TOML_LOCAL_DATE] = "date-local", [TOML_LOCAL_TIME] = "time-local",
    };
    struct span value = span_of_json(json_object_get(expected, "value"));
    if (!span_is(span_of_json(json_object_get(expected, "type")), tags[node->type]))
        return false;
    switch (node->type) {
    case TOML_STRING:
        return span_equal(node->text, value);
    case TOML_INTEGER:
        return node->integer == strtoll(value.ptr, NULL, 10);
    case TOML_FLOAT:
        return same_float(node->real, strtod(value.ptr, NULL));
    case TOML_BOOLEAN:
        return span_is(value, node->boolean ? "true" : "false");
    default:
        return same_moment(node->text.ptr, value.ptr);
    }
}

/* Jansson reads no NUL in a key, so on both sides of the comparison it becomes this. */
#define NUL_STAND_IN "\\ufdd0"
#define NUL_STAND_IN_UTF8 "\xef\xb7\x90"

static void hide_nuls(struct span text, struct buf *out)
{
    buf_clear(out);
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] == '\0')
            buf_append_text(out, NUL_STAND_IN_UTF8);
        else
            buf_append_byte(out, text.ptr[i]);
    }
}

static void hide_escaped_nuls(char *json)
{
    for (char *at = json; (at = strchr(at, '\\')) != NULL; at += 2) {
        if (strncmp(at, "\\u0000", 6) == 0)
            memmove(at, NUL_STAND_IN, 6);
    }
}

static bool same(struct toml *node, const json_t *expected, struct buf *scratch)
{
    if (node->type == TOML_STRING) {
        hide_nuls(node->text, scratch);
        toml_set_text(node, buf_peek(scratch));
    }
    if (node->type != TOML_TABLE && node->type != TOML_ARRAY)
        return same_scalar(node, expected);
    bool is_table = node->type == TOML_TABLE;
    size_t count = 0;
    for (struct toml *child = toml_first(node); child != NULL; child = toml_next(child), count++) {
        hide_nuls(child->key, scratch);
        const json_t *wanted = is_table ? json_object_get(expected, buf_text(scratch))
                                        : json_array_get(expected, count);
        if (!same(child, wanted, scratch))
            return false;
    }
    return is_table ? json_is_object(expected) && count == json_object_size(expected)
                    : json_is_array(expected) && count == json_array_size(expected);
}

static struct span decode(struct span base64, struct buf *out)
{
    unsigned char *bytes = (unsigned char *)buf_reserve(out, base64.len + 1);
    int len = EVP_DecodeBlock(bytes, (const unsigned char *)base64.ptr, (int)base64.len);
    ck_assert_int_ge(len, 0);
    for (size_t end = base64.len; end > 0 && base64.ptr[end - 1] == '='; end--)
        len--;
    buf_commit(out, (size_t)len);
    return buf_peek(out);
}

static bool passes(const json_t *test)
{
    struct buf scratch = { 0 };
    struct toml_error error = { 0 };
    struct span document = decode(span_of_json(json_object_get(test, "toml_base64")), &scratch);
    struct toml *root = toml_parse(document, "case", &error);
    const json_t *expected = json_object_get(test, "expected");
    bool good = expected != NULL ? root != NULL && same(root, expected, &scratch)
                                 : root == NULL && error.line > 0 && error.cause[0] != '\0';
    if (!good)
        fprintf(stderr, "%s: %s\n", json_string_value(json_object_get(test, "name")), error.cause);
    toml_free(root);
    buf_free(&scratch);
    return good;
}

START_TEST(passes_every_public_case)
{
    FILE *cases = fopen(cases_path, "r");
    ck_assert_msg(cases != NULL, "cannot read %s", cases_path);
    char *line = NULL;
    size_t size = 0;
    int run = 0, failed = 0;
    for (; getline(&line, &size, cases) > 0; run++) {
        hide_escaped_nuls(line);
        json_t *test = json_loads(line, 0, NULL);
        ck_assert_msg(test != NULL, "line %d of the cases is not JSON", run + 1);
        failed += !passes(test);
        json_decref(test);
    }
    free(line);
    fclose(cases);
    printf("%d of %d TOML cases pass\n", run - failed, run);
    ck_assert_int_gt(run, 0);
    ck_assert_int_eq(failed, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    const char *named = getenv("GODWIT_TOML_CASES");
    const char *srcdir = getenv("srcdir");
    if (named != NULL)
        snprintf(cases_path, sizeof cases_path, "%s", named);
    else
        snprintf(cases_path, sizeof cases_path, "%s/../shared/toml-test.jsonl",
                 srcdir != NULL ? srcdir : "..");
    if (named == NULL && access(cases_path, F_OK) != 0) {
        printf("There is no %s, so the public TOML cases are skipped.\n", cases_path);
        exit(EXIT_SKIPPED);
    }
    tcase_add_test(tests, passes_every_public_case);
}
