#include "server/compose/template/value.h"

#include <float.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>

enum { NUMBER_SIZE = 40 };

enum place place_in_url(struct span before, bool in_html)
{
    before = span_trim(before);
    if (before.len == 0)
        return in_html ? AS_URL_IN_HTML : AS_URL;
    return span_starts(before, "mailto:") ? IN_MAILTO_URL : IN_URL;
}

/* A fraction gets the fewest digits that keep it, so 19.99 is not 19.989999999999998. */
static struct span spell(const json_t *value, char number[NUMBER_SIZE])
{
    if (json_is_string(value))
        return json_span(value);
    if (json_is_boolean(value))
        return span_of(json_is_true(value) ? "true" : "false");
    if (json_is_integer(value)) {
        snprintf(number, NUMBER_SIZE, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        return span_of(number);
    }
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(number, NUMBER_SIZE, "%.*g", digits, json_real_value(value));
        if (strtod(number, NULL) == json_real_value(value))
            break;
    }
    return span_of(number);
}

static bool is_among(char byte, const char *set)
{
    return byte != '\0' && strchr(set, byte) != NULL;
}

static void write_line(struct span text, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++)
        if (!span_starts(span_skip(text, i), "\r\n"))
            buf_append_byte(out, g_ascii_iscntrl(text.ptr[i]) ? ' ' : text.ptr[i]);
}

static const char *write_word(struct span text, struct buf *out)
{
    text = span_trim(text);
    if (text.len > 1 && text.ptr[0] == '<' && text.ptr[text.len - 1] == '>')
        text = (struct span){ text.ptr + 1, text.len - 2 };
    if (span_has_control(text) || span_has_any(text, " <>,;\"()\\"))
        return "is not one word or address";
    buf_append(out, text);
    return NULL;
}

static void write_html_byte(char byte, struct buf *out)
{
    static const char *const entities[] = {
        ['"'] = "&quot;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"
    };
    size_t code = (unsigned char)byte;
    if (code < COUNT_OF(entities) && entities[code] != NULL)
        buf_append_text(out, entities[code]);
    else
        buf_append_byte(out, byte);
}

static void write_html(struct span text, bool in_comment, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++) {
        if (in_comment && text.ptr[i] == '-')
            buf_append_text(out, "&#45;");
        else
            write_html_byte(text.ptr[i], out);
    }
}

static const char *write_css(struct span text, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++)
        if (!g_ascii_isalnum(text.ptr[i]) && !is_among(text.ptr[i], " #%.-_"))
            return "is not a plain CSS value, such as a colour or a length";
    buf_append(out, text);
    return NULL;
}

static void write_url_part(struct span text, const char *kept, bool in_html, struct buf *out)
{
    for (size_t i = 0; i < text.len; i++) {
        if (!g_ascii_isalnum(text.ptr[i]) && !is_among(text.ptr[i], kept))
            buf_printf(out, "%%%02X", (unsigned char)text.ptr[i]);
        else if (in_html)
            write_html_byte(text.ptr[i], out);
        else
            buf_append_byte(out, text.ptr[i]);
    }
}

static const char *write_url(struct span url, bool in_html, struct buf *out)
{
    url = span_trim(url);
    if (!span_starts(url, "https://") && !span_starts(url, "http://") &&
        !span_starts(url, "mailto:") && !span_starts(url, "tel:"))
        return "is not a URL that begins with https://, http://, mailto: or tel:";
    write_url_part(url, "-._~:/?#[]@!$&'()*+,;=%", in_html, out);
    return NULL;
}

const char *value_write(const json_t *value, enum place place, struct buf *out)
{
    if (value == NULL || json_is_null(value))
        return "is missing";
    if (json_is_object(value) || json_is_array(value))
        return "is not text or a number";
    char number[NUMBER_SIZE];
    struct span text = spell(value, number);
    switch (place) {
    case IN_TEXT:
        buf_append(out, text);
        break;
    case IN_LINE:
        write_line(text, out);
        break;
    case IN_WORD:
        return write_word(text, out);
    case IN_HTML:
    case IN_HTML_COMMENT:
        write_html(text, place == IN_HTML_COMMENT, out);
        break;
    case IN_CSS:
        return write_css(text, out);
    case AS_URL:
    case AS_URL_IN_HTML:
        return write_url(text, place == AS_URL_IN_HTML, out);
    case IN_URL:
    case IN_MAILTO_URL:
        write_url_part(text, place == IN_URL ? "-._~" : "-._~@", false, out);
        break;
    }
    return NULL;
}
