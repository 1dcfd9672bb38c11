#include "proto/csv.h"

/* An apostrophe in front makes a cell text. One that is there already needs another. */
static bool needs_apostrophe(struct span cell)
{
    return span_has_any(span_head(cell, 1), "=+-@'\t\r");
}

static bool take(struct csv_reader *reader, char byte)
{
    bool is_next = reader->rest.len > 0 && reader->rest.ptr[0] == byte;
    reader->rest = span_skip(reader->rest, is_next);
    return is_next;
}

static bool take_line_end(struct csv_reader *reader)
{
    bool ended = take(reader, '\r');
    ended |= take(reader, '\n');
    reader->lines_read += ended;
    return ended;
}

static void copy_byte(struct csv_reader *reader, struct buf *out)
{
    buf_append_byte(out, reader->rest.ptr[0]);
    reader->rest = span_skip(reader->rest, 1);
}

static bool copy_quoted(struct csv_reader *reader, struct buf *out)
{
    while (reader->rest.len > 0) {
        if (take_line_end(reader))
            buf_append_byte(out, '\n');
        else if (!take(reader, '"') || span_starts(reader->rest, "\""))
            copy_byte(reader, out);
        else
            return true;
    }
    return false;
}

/* True if another cell follows. Text after a closing quote is kept, as in "Ann" <ann@a.test>. */
static bool read_cell(struct csv_reader *reader, struct csv_row *row)
{
    while (take(reader, ' '))
        continue;
    if (take(reader, '"') && !copy_quoted(reader, &row->text))
        row->fault = "a quotation mark is never closed";
    while (reader->rest.len > 0 && !take_line_end(reader)) {
        if (take(reader, reader->separator))
            return true;
        copy_byte(reader, &row->text);
    }
    return false;
}

bool csv_next(struct csv_reader *reader, struct csv_row *row)
{
    if (reader->rest.len == 0)
        return false;
    size_t ends[CSV_COLUMN_LIMIT] = { 0 };
    buf_clear(&row->text);
    row->line = reader->lines_read + 1;
    row->count = 0;
    row->fault = NULL;
    for (bool more = true; more;) {
        more = read_cell(reader, row);
        if (row->count < CSV_COLUMN_LIMIT)
            ends[row->count++] = buf_len(&row->text);
        else if (buf_len(&row->text) > ends[CSV_COLUMN_LIMIT - 1])
            row->fault = "it has too many columns";
    }
    for (size_t i = 0; i < row->count; i++) {
        struct span cell =
            span_trim(span_skip(span_head(buf_peek(&row->text), ends[i]), i > 0 ? ends[i - 1] : 0));
        row->cells[i] =
            span_skip(cell, span_starts(cell, "'") && needs_apostrophe(span_skip(cell, 1)));
    }
    return true;
}

void csv_append_cell(struct span cell, struct buf *out)
{
    const char *quote = span_has_any(cell, "\",;\t\r\n") ? "\"" : "";
    buf_printf(out, "%s%s", quote, needs_apostrophe(cell) ? "'" : "");
    for (size_t i = 0; i < cell.len; i++) {
        if (cell.ptr[i] == '"')
            buf_append_byte(out, '"');
        buf_append_byte(out, cell.ptr[i]);
    }
    buf_append_text(out, quote);
}
