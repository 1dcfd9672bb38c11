#include "proto/milter/header_changes.h"

#include <string.h>
#include <strings.h>

struct changed_field {
    char *line; /* Without its last CRLF. */
    size_t len, name_len;
};

static void insert(struct changed_header *changed, size_t position, struct span line,
                   size_t name_len)
{
    if (changed->count == changed->capacity) {
        changed->capacity = 2 * changed->capacity + 16;
        changed->fields =
            xreallocarray(changed->fields, changed->capacity, sizeof *changed->fields);
    }
    if (position > changed->count)
        position = changed->count;
    struct changed_field *field = &changed->fields[position];
    memmove(field + 1, field, (changed->count++ - position) * sizeof *field);
    *field = (struct changed_field){ span_dup(line), line.len, name_len };
}

static void remove_at(struct changed_header *changed, size_t position)
{
    struct changed_field *field = &changed->fields[position];
    free(field->line);
    memmove(field, field + 1, (--changed->count - position) * sizeof *field);
}

void changed_header_init(struct changed_header *changed, struct span header)
{
    *changed = (struct changed_header){ 0 };
    for (struct header_field field; header_next(&header, &field);)
        insert(changed, changed->count, field.line, field.name.len);
}

/* Each run of line ends in the value becomes one fold. */
static void insert_new(struct changed_header *changed, size_t position,
                       const struct milter_reply *change)
{
    struct buf line = { 0 };
    buf_printf(&line, "%.*s:%s", SPAN_ARG(change->name), change->adds_space ? " " : "");
    bool after_line_end = false;
    for (size_t i = 0; i < change->text.len; i++) {
        char byte = change->text.ptr[i];
        bool ends_line = byte == '\r' || byte == '\n';
        if (after_line_end && !ends_line)
            buf_append_text(&line, byte == ' ' || byte == '\t' ? "\r\n" : "\r\n\t");
        if (!ends_line)
            buf_append_byte(&line, byte);
        after_line_end = ends_line;
    }
    insert(changed, position, buf_peek(&line), change->name.len);
    buf_free(&line);
}

/* Counts from 1 among the fields of that name. Gives the header's end if there are fewer. */
static size_t position_of(const struct changed_header *changed, struct span name, uint32_t index)
{
    for (size_t i = 0; i < changed->count; i++) {
        const struct changed_field *field = &changed->fields[i];
        if (field->name_len == name.len && strncasecmp(field->line, name.ptr, name.len) == 0 &&
            index-- <= 1)
            return i;
    }
    return changed->count;
}

void changed_header_apply(struct changed_header *changed, const struct milter_reply *change)
{
    size_t position = changed->count;
    if (change->kind == MILTER_INSERT_FIELD) {
        bool is_above = change->index <= changed->above_received;
        changed->above_received += is_above;
        position = change->index - !is_above;
    } else if (change->kind == MILTER_CHANGE_FIELD) {
        position = position_of(changed, change->name, change->index);
        if (position < changed->count)
            remove_at(changed, position);
        if (change->text.len == 0)
            return;
    }
    insert_new(changed, position, change);
}

void changed_header_write(const struct changed_header *changed, struct buf *out)
{
    for (size_t i = 0; i < changed->count; i++) {
        buf_append(out, (struct span){ changed->fields[i].line, changed->fields[i].len });
        buf_append(out, SPAN("\r\n"));
    }
}

void changed_header_free(struct changed_header *changed)
{
    for (size_t i = 0; i < changed->count; i++)
        free(changed->fields[i].line);
    free(changed->fields);
    *changed = (struct changed_header){ 0 };
}
