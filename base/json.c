#include "base/json.h"

#include <string.h>
#include <time.h>

#include "base/hex.h"

__attribute__((constructor)) static void never_fail_to_allocate(void)
{
    json_set_alloc_funcs(xmalloc, free);
}

json_t *json_of_span(struct span text)
{
    if (text.len > 0 && span_is_ascii(text) && memchr(text.ptr, '\0', text.len) == NULL)
        return json_stringn_nocheck(text.ptr, text.len);
    char *copy = span_dup(text);
    for (size_t i = 0; i < text.len; i++)
        if (copy[i] == '\0')
            copy[i] = '?';
    utf8_scrub(copy);
    json_t *string = json_stringn_nocheck(copy, text.len);
    free(copy);
    return string;
}

json_t *json_of_text(const char *text)
{
    return text != NULL ? json_of_span(span_of(text)) : json_null();
}

json_t *json_of_time(int64_t unix_ms)
{
    time_t seconds = unix_ms > 0 ? unix_ms / 1000 : 0;
    struct tm parts = { 0 };
    gmtime_r(&seconds, &parts);
    return json_sprintf("%04d-%02d-%02dT%02d:%02d:%02d.%03dZ", parts.tm_year + 1900,
                        parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec,
                        unix_ms > 0 ? (int)(unix_ms % 1000) : 0);
}

void json_set_text(json_t *object, const char *key, const char *text)
{
    if (text != NULL)
        json_object_set_new(object, key, json_of_text(text));
}

void json_set_int(json_t *object, const char *key, int64_t number)
{
    json_object_set_new(object, key, json_integer(number));
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

const char *text_in(const json_t *object, const char *key)
{
    const char *text = json_get_text(object, key);
    return text != NULL ? text : "";
}

int64_t json_get_int(const json_t *object, const char *key)
{
    const double largest = 9e18;
    const json_t *value = json_object_get(object, key);
    if (!json_is_real(value))
        return json_integer_value(value);
    double real = json_real_value(value);
    return (int64_t)(real > largest ? largest : real < -largest ? -largest : real);
}

struct span json_span(const json_t *string)
{
    return (struct span){ json_string_value(string), json_string_length(string) };
}

bool json_is_truthy(const json_t *value)
{
    if (json_is_number(value))
        return json_number_value(value) != 0;
    if (json_is_string(value))
        return json_string_length(value) > 0;
    return value != NULL && !json_is_null(value) && !json_is_false(value);
}

static int append_piece(const char *piece, size_t size, void *out)
{
    buf_append(out, (struct span){ piece, size });
    return 0;
}

void json_write(const json_t *value, struct buf *out)
{
    json_dump_callback(value, append_piece, out,
                       JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}

struct json_extent json_measure(struct span text)
{
    struct json_extent extent = { 0 };
    int64_t depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.ptr[i];
        if (quoted && byte == '\\')
            i++;
        else if (byte == '"')
            quoted = !quoted;
        if (quoted)
            continue;
        bool opens = byte == '[' || byte == '{';
        depth += opens - (byte == ']' || byte == '}');
        extent.depth = depth > extent.depth ? depth : extent.depth;
        extent.values += opens || byte == ',';
    }
    return extent;
}

enum surrogate { NO_SURROGATE, HIGH_SURROGATE, LOW_SURROGATE };

static enum surrogate surrogate_at(struct span text)
{
    if (text.len < 2 || text.ptr[0] != '\\' || text.ptr[1] != 'u' ||
        hex_byte(span_skip(text, 4)) < 0)
        return NO_SURROGATE;
    int top = hex_byte(span_skip(text, 2));
    return top < 0xd8 || top > 0xdf ? NO_SURROGATE : top < 0xdc ? HIGH_SURROGATE : LOW_SURROGATE;
}

/* JavaScript writes half of a pair where text was cut within a character, and Jansson refuses that.
 * Returns a copy with U+FFFD for each such half, or NULL if there is none. */
static char *mend_surrogates(struct span text)
{
    const struct span replacement = SPAN("\\ufffd");
    char *copy = NULL;
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] != '\\')
            continue;
        enum surrogate half = surrogate_at(span_skip(text, i));
        if (half == HIGH_SURROGATE &&
            surrogate_at(span_skip(text, i + replacement.len)) == LOW_SURROGATE) {
            i += replacement.len;
        } else if (half != NO_SURROGATE) {
            copy = copy != NULL ? copy : span_dup(text);
            memcpy(copy + i, replacement.ptr, replacement.len);
        }
        i++;
    }
    return copy;
}

json_t *json_read(struct span text, struct buf *error)
{
    if (json_measure(text).depth > JSON_DEPTH_LIMIT) {
        if (error != NULL)
            buf_printf(error, "nested more than %d levels deep", JSON_DEPTH_LIMIT);
        return NULL;
    }
    json_error_t problem;
    json_t *value = json_loadb(text.len > 0 ? text.ptr : "", text.len, JSON_DECODE_ANY, &problem);
    char *mended = value == NULL ? mend_surrogates(text) : NULL;
    if (mended != NULL)
        value = json_loadb(mended, text.len, JSON_DECODE_ANY, &problem);
    free(mended);
    if (value == NULL && error != NULL) {
        /* What follows would quote the input, which may be a secret. */
        char *quotation = strstr(problem.text, " near ");
        if (quotation != NULL)
            *quotation = '\0';
        buf_printf(error, "%s at byte %d", problem.text, problem.position);
    }
    return value;
}
