/* server/compose/fields.c - header fields, from text that may hold anything. */
#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "proto/header_encode.h"
#include "proto/line_length.h"
#include "server/compose/composer.h"

enum { FOLD_AT = 76, CUSTOM_FIELD_LIMIT = 1000, PARSING_EFFORT_LIMIT = 1 << 28 };

void composer_fail(struct composer *composer, const char *format, ...)
{
    if (buf_len(&composer->error) > 0)
        return;
    char text[400];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    utf8_scrub(text);
    buf_append_text(&composer->error, text);
}

bool composer_may_parse(struct composer *composer, struct span text, const char *what)
{
    composer->parsing_effort += (uint64_t)text.len * text.len;
    if (composer->parsing_effort > PARSING_EFFORT_LIMIT)
        composer_fail(composer, "An entry of %s is too long to parse", what);
    return buf_len(&composer->error) == 0;
}

bool is_given(const json_t *value)
{
    return json_is_number(value) || json_is_truthy(value);
}

static char *flatten(struct span text)
{
    struct buf line = { 0 };
    text = span_trim(text);
    for (size_t i = 0; i < text.len; i++) {
        bool opens_crlf = text.ptr[i] == '\r' && i + 1 < text.len && text.ptr[i + 1] == '\n';
        if (!opens_crlf)
            buf_append_byte(&line, iscntrl((unsigned char)text.ptr[i]) ? ' ' : text.ptr[i]);
    }
    char *result = span_dup(buf_peek(&line));
    buf_free(&line);
    return result;
}

char *line_of(struct composer *composer, const json_t *value, const char *what)
{
    composer->header_bytes += json_string_length(value);
    if (json_is_object(value) || json_is_array(value))
        composer_fail(composer, "%s must be text", what);
    else if (json_string_length(value) > COMPOSE_FIELD_LIMIT)
        composer_fail(composer, "%s is longer than %d bytes", what, COMPOSE_FIELD_LIMIT);
    else if (composer->header_bytes > COMPOSE_HEADER_LIMIT)
        composer_fail(composer, "The headers are longer than %d bytes in all",
                      COMPOSE_HEADER_LIMIT);
    if (buf_len(&composer->error) > 0)
        return xstrdup("");
    struct buf spelt = { 0 };
    if (json_is_number(value) || json_is_boolean(value))
        json_write(value, &spelt);
    char *line = flatten(json_is_string(value) ? json_span(value) : buf_peek(&spelt));
    buf_free(&spelt);
    return line;
}

char *line_from(struct composer *composer, const char *text, const char *what)
{
    json_t *string = json_of_text(text);
    char *line = line_of(composer, string, what);
    json_decref(string);
    return line;
}

const char *text_of(struct composer *composer, const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    if (!is_given(value))
        return NULL;
    if (!json_is_string(value))
        composer_fail(composer, "%s must be text", key);
    return json_string_value(value);
}

void check_line_length(struct composer *composer, const char *name, size_t start)
{
    size_t column = 0;
    if (!lines_fit(&column, span_skip(buf_peek(composer->out), start)))
        composer_fail(composer, "%s has a word that does not fit on a line of %d bytes", name,
                      LINE_LIMIT);
}

void write_field(struct composer *composer, const char *name, const char *one_line)
{
    struct buf *out = composer->out;
    size_t start = buf_len(out);
    buf_printf(out, "%s:", name);
    size_t column = strlen(name) + 1;
    bool may_fold = false;
    for (struct span rest = span_trim(span_of(one_line)); rest.len > 0;) {
        struct span word = span_cut(&rest, ' ');
        /* RFC 2047 allows no longer line to hold an encoded word, not even the first. */
        may_fold |= span_starts(word, "=?");
        if (may_fold && word.len > 0 && column + 1 + word.len > FOLD_AT) {
            buf_append(out, SPAN("\r\n"));
            column = 0;
        }
        buf_append_byte(out, ' ');
        buf_append(out, word);
        column += 1 + word.len;
        may_fold = true;
    }
    buf_append(out, SPAN("\r\n"));
    check_line_length(composer, name, start);
}

void write_text_field(struct composer *composer, const char *name, const json_t *value)
{
    char *line = line_of(composer, value, name);
    struct buf encoded = { 0 };
    header_encode_text(span_of(line), &encoded);
    if (line[0] != '\0')
        write_field(composer, name, buf_text(&encoded));
    buf_free(&encoded);
    free(line);
}

static void append_ids(struct composer *composer, const char *name, const json_t *value,
                       struct buf *ids)
{
    char *line = line_of(composer, value, name);
    char *position = NULL;
    for (char *id = strtok_r(line, " <>", &position); id; id = strtok_r(NULL, " <>", &position))
        if (strcmp(id, ",") != 0)
            buf_printf(ids, " <%s>", id);
    free(line);
}

void write_id_field(struct composer *composer, const char *name, const json_t *value)
{
    struct buf ids = { 0 };
    if (!json_is_array(value))
        append_ids(composer, name, value, &ids);
    for (size_t i = 0; i < json_array_size(value); i++)
        append_ids(composer, name, json_array_get(value, i), &ids);
    if (buf_len(&ids) > 0)
        write_field(composer, name, buf_text(&ids));
    buf_free(&ids);
}

static bool is_field_name(struct span name)
{
    return name.len > 0 && name.len < FOLD_AT && span_is_visible(name) && !span_has_any(name, ":");
}

bool composer_accepts_name(struct composer *composer, const char *name)
{
    if (!is_field_name(span_of(name)))
        composer_fail(composer, "Invalid header name \"%.80s\"", name);
    return buf_len(&composer->error) == 0;
}

static void add_custom(struct composer *composer, json_t *fields, const char *key, json_t *value)
{
    char *name = span_dup(span_trim(span_of(key)));
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (composer_accepts_name(composer, name) &&
        json_array_size(fields) + count > CUSTOM_FIELD_LIMIT)
        composer_fail(composer, "More than %d headers", CUSTOM_FIELD_LIMIT);
    for (size_t i = 0; i < count && buf_len(&composer->error) == 0; i++)
        json_array_append_new(
            fields,
            json_pack("{soso?}", "key", json_of_text(name), "value",
                      json_incref(json_is_array(value) ? json_array_get(value, i) : value)));
    free(name);
}

json_t *custom_fields(struct composer *composer, const json_t *headers)
{
    json_t *fields = json_array(), *value;
    const char *key;
    size_t i;
    if (is_given(headers) && !json_is_object(headers) && !json_is_array(headers))
        composer_fail(composer, "headers must be an object or an array");
    json_object_foreach ((json_t *)headers, key, value)
        add_custom(composer, fields, key, value);
    json_array_foreach (headers, i, value)
        add_custom(composer, fields, json_get_text(value, "key"), json_object_get(value, "value"));
    return fields;
}

json_t *custom_take(json_t *fields, const char *name)
{
    json_t *last = NULL;
    for (size_t i = json_array_size(fields); i-- > 0;) {
        json_t *field = json_array_get(fields, i), *value = json_object_get(field, "value");
        if (strcasecmp(json_get_text(field, "key"), name) != 0)
            continue;
        if (last == NULL)
            last = json_incref(json_object_get(value, "value") ? json_object_get(value, "value")
                                                               : value);
        json_array_remove(fields, i);
    }
    return last;
}

/* Only a line that is too long is folded: at a space, or else after a comma. */
static void write_prepared_line(struct buf *out, struct span line, size_t room)
{
    for (; line.len > room; room = LINE_LIMIT - 1) {
        const char *space = memrchr(line.ptr, ' ', room), *comma = memrchr(line.ptr, ',', room);
        if (space == NULL && comma == NULL)
            break;
        size_t len = (size_t)((space != NULL ? space : comma + 1) - line.ptr);
        buf_printf(out, " %.*s\r\n", SPAN_ARG(span_head(line, len)));
        line = span_trim(span_skip(line, len));
    }
    buf_printf(out, " %.*s\r\n", SPAN_ARG(line));
}

/* It keeps its own folds, but no line of it can pass for a field or for the header's end. */
static void write_prepared(struct composer *composer, const char *name, const json_t *value)
{
    struct buf *out = composer->out;
    size_t start = buf_len(out);
    char *whole = line_of(composer, value, name);
    struct span rest =
        whole[0] != '\0' && json_is_string(value) ? span_trim(json_span(value)) : span_of(whole);
    buf_printf(out, "%s:", name);
    for (bool first = true; first || rest.len > 0; first = false) {
        char *line = flatten(span_cut(&rest, '\n'));
        struct span text = span_trim(span_of(line));
        if (first || text.len > 0)
            write_prepared_line(out, text, LINE_LIMIT - 1 - (first ? strlen(name) + 1 : 0));
        free(line);
    }
    free(whole);
    check_line_length(composer, name, start);
}

void capitalise(char *name)
{
    for (const char *at = name; *at != '\0'; at++)
        if (isupper((unsigned char)*at))
            return;
    for (char *at = name; *at != '\0'; at++)
        if (at == name || at[-1] == '-')
            *at = (char)toupper((unsigned char)*at);
}

void write_custom_fields(struct composer *composer, const json_t *fields)
{
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const json_t *field = json_array_get(fields, i), *value = json_object_get(field, "value");
        const json_t *inner = json_object_get(value, "value");
        char *name = xstrdup(json_get_text(field, "key"));
        capitalise(name);
        if (json_is_truthy(json_object_get(value, "prepared")))
            write_prepared(composer, name, inner);
        else if (is_list_field(name))
            write_list_field(composer, name, inner != NULL ? inner : value);
        else
            write_text_field(composer, name, inner != NULL ? inner : value);
        free(name);
    }
}
