#include "proto/header.h"

#include <string.h>
#include <time.h>

bool header_next(struct span *rest, struct header_field *field)
{
    if (rest->len == 0)
        return false;
    struct span line = *rest;
    do {
        span_cut(rest, '\n');
    } while (rest->len > 0 && (rest->ptr[0] == ' ' || rest->ptr[0] == '\t'));
    line.len -= rest->len;
    if (line.len > 0 && line.ptr[line.len - 1] == '\n')
        line.len--;
    if (line.len > 0 && line.ptr[line.len - 1] == '\r')
        line.len--;

    struct span value = line;
    struct span name = span_cut(&value, ':');
    field->line = line;
    field->name = span_trim(span_head(name, name.len < line.len ? name.len : 0));
    field->value = span_trim(value);
    return true;
}

bool header_find(struct span header, const char *name, struct header_field *field)
{
    while (header_next(&header, field))
        if (span_is(field->name, name))
            return true;
    return false;
}

struct span header_value(struct span header, const char *name)
{
    struct header_field field;
    return header_find(header, name, &field) ? field.value : SPAN("");
}

size_t header_count(struct span header, const char *name)
{
    size_t count = 0;
    for (struct header_field field; header_next(&header, &field);)
        count += span_is(field.name, name);
    return count;
}

bool header_is_signature(struct span name)
{
    return span_is(name, "dkim-signature") || span_is(name, "arc-message-signature");
}

struct span header_first_login(struct span header)
{
    static const char clause[] = "(Authenticated sender:";
    struct span login = { 0 };
    for (struct header_field field; header_next(&header, &field);) {
        const char *found = span_is(field.name, "Received")
                                ? memmem(field.value.ptr, field.value.len, clause, strlen(clause))
                                : NULL;
        if (found != NULL) {
            struct span rest =
                span_skip(field.value, (size_t)(found - field.value.ptr) + strlen(clause));
            login = span_trim(span_cut(&rest, ')'));
        }
    }
    return login;
}

void header_format_date(char date[HEADER_DATE_SIZE], int64_t unix_ms)
{
    time_t second = unix_ms / 1000;
    struct tm parts;
    /* godwit never calls setlocale(), so the names are English. */
    if (gmtime_r(&second, &parts) == NULL ||
        strftime(date, HEADER_DATE_SIZE, "%a, %d %b %Y %H:%M:%S +0000", &parts) == 0)
        span_copy(date, HEADER_DATE_SIZE, SPAN("Thu, 01 Jan 1970 00:00:00 +0000"));
}
