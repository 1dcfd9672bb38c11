#include "server/compose/template/template.h"

#include <string.h>

#include "server/compose/template/text.h"
#include "t/unit/unit.h"

/* The value is JSON. A result that begins with '!' is a part of the error. */
static const struct {
    enum text_kind kind;
    const char *text, *value, *result;
} texts[] = {
    { TEXT_PLAIN, "{{v}} {{ v }}", "\"<{{v}}&\"", "<{{v}}& <{{v}}&" },
    { TEXT_PLAIN, "{{v}}", "19.99", "19.99" },
    { TEXT_PLAIN, "{{v}}", "5.0", "5" },
    { TEXT_PLAIN, "{{v}}", "0", "0" },
    { TEXT_PLAIN, "{{v}}", "9007199254740993", "9007199254740993" },
    { TEXT_PLAIN, "{{v}}", "false", "false" },
    { TEXT_PLAIN, "a{{v}}b", "\"\"", "ab" },
    { TEXT_PLAIN, "{{v.größe}}", "{\"größe\": \"Jüri 日本\"}", "Jüri 日本" },
    { TEXT_PLAIN, "{{\"{{\"}}v}} a{b}}", "1", "{{v}} a{b}}" },
    { TEXT_PLAIN, "{{v}}", "null", "!\"v\" is missing" },
    { TEXT_PLAIN, "{{w}}", "1", "!\"w\" is missing" },
    { TEXT_PLAIN, "{{v}}", "[1]", "!not text or a number" },
    { TEXT_PLAIN, "{{v", "1", "!no placeholder" },
    { TEXT_PLAIN, "{{}}", "1", "!no placeholder" },
    { TEXT_PLAIN, "{{{v}}}", "1", "!no placeholder" },
    { TEXT_PLAIN, "{{#if v}}", "1", "!no placeholder" },
    { TEXT_FIXED, "{{v}}", "1", "!takes no values" },
    { TEXT_LINE, "{{v}}", "\"a\\r\\nBcc: b\"", "a Bcc: b" },
    { TEXT_LINE, "{{v}}", "\"=?a?q?b?=\"", "=?UTF-8?B?PT9hP3E/Yj89?=" },
    { TEXT_ADDRESS, "{{v}}", "\"a@b.test, c@d.test\"", "!not one word" },
    { TEXT_WORD, "{{v}}", "\" <a@b> \"", "a@b" },
    { TEXT_URLS, "<https://a/{{v}}>", "\">, <b\"", "<https://a/%3E%2C%20%3Cb>" },
    { TEXT_URLS, "<a:b>, <{{v}}>", "\"https://a/?b=c&d>\"", "<a:b>, <https://a/?b=c&d%3E>" },
    { TEXT_HTML, "<p>{{v}}", "\"<b a='\\\"'>&ü\"", "<p>&lt;b a=&#39;&quot;&#39;&gt;&amp;ü" },
    { TEXT_HTML, "1 < {{v}}", "2", "1 < 2" },
    { TEXT_HTML, "<a title='>{{v}}'>", "\"' b='\"", "<a title='>&#39; b=&#39;'>" },
    { TEXT_HTML, "<A HREF = \"/?a={{v}}\">{{v}}", "\"&ü \"",
      "<A HREF = \"/?a=%26%C3%BC%20\">&amp;ü " },
    { TEXT_HTML, "<a href='{{v}}'>", "\"https://a/?b=%20&c'\"",
      "<a href='https://a/?b=%20&amp;c&#39;'>" },
    { TEXT_HTML, "<a href='{{v}}/{{v}}'>", "\"http://a\"", "<a href='http://a/http%3A%2F%2Fa'>" },
    { TEXT_HTML, "<a href='mailto:{{v}}'>", "\"a@b?cc=c\"", "<a href='mailto:a@b%3Fcc%3Dc'>" },
    { TEXT_HTML, "<a href=' {{v}}'>", "\"javascript:a\"", "!not a URL" },
    { TEXT_HTML, "<!--[if mso]><v:rect href='{{v}}'>", "\"javascript:a\"", "!not a URL" },
    { TEXT_HTML, "<!-- <a b=' {{v}}> -->{{v}}", "\"--\"", "<!-- <a b=' &#45;&#45;> -->--" },
    { TEXT_HTML, "<p style='color: {{v}}'>", "\"#fff\"", "<p style='color: #fff'>" },
    { TEXT_HTML, "<p style='color: {{v}}'>", "\"red; top: 0\"", "!CSS" },
    { TEXT_HTML, "<style>p { color: {{v}} }", "\"}\"", "!CSS" },
    { TEXT_HTML, "<style>a<b{}</STYLE >{{v}}", "\"}\"", "<style>a<b{}</STYLE >}" },
    { TEXT_HTML, "<{{v}}>", "1", "!inside a tag" },
    { TEXT_HTML, "<a {{v}}>", "1", "!inside a tag" },
    { TEXT_HTML, "<a href={{v}}>", "1", "!inside a tag" },
    { TEXT_HTML, "<a onclick='{{v}}'>", "1", "!inside a script" },
    { TEXT_HTML, "<a href='javascript:{{v}}'>", "1", "!inside a script" },
    { TEXT_HTML, "<script>{{v}}", "1", "!inside a script" },
};

static void assert_result(const char *expected, struct buf *made, struct buf *error)
{
    if (expected[0] == '!') {
        ck_assert_msg(strstr(buf_text(error), expected + 1), "the error is \"%s\"",
                      buf_text(error));
    } else {
        assert_span(buf_peek(error), "");
        ck_assert_msg(strstr(buf_text(made), expected), "got \"%s\"", buf_text(made));
    }
    buf_free(error);
}

START_TEST(a_value_is_escaped_for_its_place)
{
    struct buf out = { 0 }, error = { 0 };
    json_t *values = json_pack("{so}", "v", json_read(span_of(texts[_i].value), NULL));
    struct template_text *text =
        template_text_new(span_of(texts[_i].text), texts[_i].kind, &(size_t){ 10 }, &error);
    if (text != NULL) {
        if (template_text_fill(text, &(struct values){ values, NULL }, 1000, &out, &error))
            assert_span(buf_peek(&out), texts[_i].result);
        template_text_free(text);
    }
    assert_result(texts[_i].result, &out, &error);
    buf_free(&out);
    json_decref(values);
}
END_TEST

/* In these, ' stands for ". The fields are laid over a sender, and the result is a part. */
static const struct {
    const char *fields, *value, *result;
} templates[] = {
    { "'from': '{{v}} <a@b.test>'", "'x@y.test, <z'", "From: \"x@y.test, <z\" <a@b.test>\r\n" },
    { "'from': '\\'Shop, {{v}}\\' <a@b.test>'", "'Jo'", "From: \"Shop, Jo\" <a@b.test>\r\n" },
    { "'from': {'name': 'A', 'address': '{{v}}@b.test'}", "'jo'", "From: A <jo@b.test>\r\n" },
    { "'replyTo': ['{{v}}']", "'jo@b.test'", "Reply-To: jo@b.test\r\n" },
    { "'replyTo': '{{v}}'", "'nobody'", "!replyTo is invalid" },
    { "'from': 'a@b.test, {{v}}'", "1", "!one address" },
    { "'cc': '{{v}}'", "1", "!template's cc" },
    { "'headers': {'bcc': '{{v}}'}", "1", "!takes no values" },
    { "'headers': {'X-{{v}}': 'a'}", "1", "!in a name" },
    { "'headers': [{'key': 'X-A', 'value': {'prepared': true, 'value': '{{v}}'}}]", "'a\\nB: c'",
      "X-A: a B: c\r\n" },
    { "'list': {'unsubscribe': 'https://a/{{v}}'}", "'a, b'", "<https://a/a%2C%20b>" },
    { "'text': '{{v}}', 'headers': {'content-type': 'text/html'}", "'<'", "\r\n\r\n&lt;" },
    { "'alternatives': [{'contentType': 'text/html', 'content': '{{v}}'}]", "'<'", "\r\n\r\n&lt;" },
    { "'html': {'content': '{{v}}'}", "'<'", "\r\n\r\n&lt;" },
    { "'html': {'raw': '{{v}}'}", "1", "!takes no values" },
    { "'html': {'content': 'YWJ{{v}}', 'encoding': 'base64'}", "1", "!takes no values" },
    { "'icalEvent': '{{v}}'", "1", "!takes no values" },
    { "'attachments': [{'filename': '{{v}}.txt', 'content': '{{v}}'}]", "7", "7.txt" },
    { "'attachments': [{'content': '{{v}}'}]", "7", "e3t2fX0=" },
    { "'to': 'a@b.test'", "1", "!in recipients" },
    { "'envelope': {'to': 'a@b.test'}", "1", "!in recipients" },
    { "'raw': 'a'", "1", "!finished message" },
    { "'from': ''", "1", "!makes no message" },
    { "'attachments': [{'path': '/etc/hosts'}]", "1", "!makes no message" },
    { "'text': '{{v}}{{v}}{{v}}{{v}}{{v}}{{v}}'", "'twenty bytes of text'", "!too large" },
};

static json_t *read_quoted(char *text)
{
    for (char *quote; (quote = strchr(text, '\'')) != NULL;)
        *quote = '"';
    json_t *value = json_read(span_of(text), NULL);
    ck_assert_msg(value != NULL, "%s", text);
    free(text);
    return value;
}

START_TEST(each_field_has_its_kind_of_text)
{
    json_t *fields = read_quoted(xasprintf("{'from': 'a@b.test', %s}", templates[_i].fields));
    json_t *recipient =
        read_quoted(xasprintf("{'to': 'r@b.test', 'values': {'v': %s}}", templates[_i].value));
    struct buf error = { 0 };
    struct composed composed = { 0 };
    struct mail_template *mail =
        template_new(&(struct template_setup){ fields, NULL, "host.test", 100 }, &error);
    if (mail != NULL && template_compose(mail, recipient, &composed, &error))
        ck_assert_uint_eq(composed.to_count, 1);
    assert_result(templates[_i].result, &composed.message, &error);
    composed_free(&composed);
    template_free(&mail);
    json_decref(recipient);
    json_decref(fields);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, a_value_is_escaped_for_its_place, texts);
    add_table_test(tests, each_field_has_its_kind_of_text, templates);
}
