#include "proto/suppression_csv.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

#include "proto/csv.h"
#include "proto/pasted_address.h"

enum { TITLE_ROWS = 20, HEADER_SEARCH_LIMIT = 64 << 10, NO_COLUMN = -1 };
enum { ADDRESS_COLUMN = 0, FIELD_COUNT = 5 };

/* Each field's own name, and then others, all without blanks and punctuation. */
static const char *const names[FIELD_COUNT][9] = {
    { "address", "email", "emailaddress", "recipient", "addresses", "emails", "mail",
      "recipientemail" },
    { "list", "listid", "listname" },
    { "reason" },
    { "created", "createdat" },
    { "expires", "expiresat", "expiry" },
};

struct layout {
    struct csv_reader start; /* At the first row after the header. */
    size_t width;            /* 0 without a header. */
    int columns[FIELD_COUNT];
    const char *fault;
};

struct suppression_csv {
    char *converted;
    struct layout layout;
    struct csv_reader reader;
    struct csv_row row;
};

void suppression_csv_append(const struct suppression_entry *entry, struct buf *out)
{
    json_t *view = suppression_entry_view(entry);
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        csv_append_cell(span_of(json_get_text(view, names[i][0])), out);
        buf_append_text(out, i + 1 < FIELD_COUNT ? "," : "\r\n");
    }
    json_decref(view);
}

/* The place of the cell's text among the field's names, or -1. */
static int rank_as(struct span cell, size_t field)
{
    char plain[32];
    size_t len = 0;
    for (size_t i = 0; i < cell.len && len < sizeof plain; i++)
        if (g_ascii_isalnum(cell.ptr[i]) || strchr("@,;", cell.ptr[i]) != NULL)
            plain[len++] = cell.ptr[i];
    for (int rank = 0; names[field][rank] != NULL; rank++)
        if (span_is((struct span){ plain, len }, names[field][rank]))
            return rank;
    return -1;
}

/* Beside an "email" column, "address" is a postal one. Any other repetition is ambiguous. */
static bool read_header(const struct csv_row *row, struct layout *layout)
{
    layout->fault = NULL;
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        int *column = &layout->columns[field], chosen = -1;
        *column = NO_COLUMN;
        for (size_t i = 0; i < row->count; i++) {
            int rank = rank_as(row->cells[i], field);
            if (rank < 0)
                continue;
            if (chosen >= 0 && (field != ADDRESS_COLUMN || (chosen == 0) == (rank == 0)))
                layout->fault = "two columns have the same meaning: remove one";
            if (chosen <= 0) {
                *column = (int)i;
                chosen = rank;
            }
        }
    }
    return layout->columns[ADDRESS_COLUMN] != NO_COLUMN;
}

static bool holds_address(const struct csv_row *row)
{
    bool found = false;
    for (size_t i = 0; i < row->count && !found; i++) {
        struct buf bare = { 0 };
        pasted_unwrap(row->cells[i], &bare);
        found = pasted_address_fault(buf_peek(&bare)) == NULL;
        buf_free(&bare);
    }
    return found;
}

/* The separator is the one that gives the widest header. Rows above that are titles. */
static void find_layout(struct suppression_csv *csv, struct span text)
{
    csv->layout = (struct layout){ .start = { text, '\t' },
                                   .columns = { 0, NO_COLUMN, NO_COLUMN, NO_COLUMN, NO_COLUMN } };
    struct span head = span_head(text, HEADER_SEARCH_LIMIT);
    for (const char *separator = "\t,;|"; *separator != '\0'; separator++) {
        struct layout tried = { .start = { head, *separator } };
        for (int i = 0; i < TITLE_ROWS && tried.width == 0 && csv_next(&tried.start, &csv->row) &&
                        !holds_address(&csv->row);
             i++)
            tried.width = read_header(&csv->row, &tried) ? csv->row.count : 0;
        tried.start.rest = span_skip(text, head.len - tried.start.rest.len);
        if (tried.width > csv->layout.width)
            csv->layout = tried;
    }
}

struct suppression_csv *suppression_csv_open(struct span file)
{
    struct suppression_csv *csv = xcalloc(1, sizeof *csv);
    bool is_utf16 = span_starts(file, "\xff\xfe") || span_starts(file, "\xfe\xff");
    if (is_utf16) {
        gsize len = 0;
        csv->converted = g_convert(file.ptr, (gssize)file.len, "UTF-8", "UTF-16", NULL, &len, NULL);
        file = (struct span){ csv->converted, csv->converted != NULL ? len : 0 };
    }
    find_layout(csv, span_skip(file, span_starts(file, "\ufeff") ? strlen("\ufeff") : 0));
    if (is_utf16 && csv->converted == NULL)
        csv->layout.fault = "the file begins as UTF-16, but is damaged";
    else if (span_starts(file, "PK\x03\x04") || span_starts(file, "\xd0\xcf\x11\xe0"))
        csv->layout.fault = "this is a workbook: save it as CSV";
    else if (file.len > 0 && memchr(file.ptr, '\0', file.len) != NULL)
        csv->layout.fault = "this is not text in UTF-8: save it as CSV UTF-8";
    suppression_csv_rewind(csv);
    return csv;
}

void suppression_csv_rewind(struct suppression_csv *csv)
{
    csv->reader = csv->layout.start;
}

static size_t used_width(const struct csv_row *row)
{
    size_t width = row->count;
    while (width > 0 && row->cells[width - 1].len == 0)
        width--;
    return width;
}

/* A name beside the address may be in any encoding. */
static bool is_readable(struct span cell, size_t field)
{
    struct buf bare = { 0 };
    if (field == ADDRESS_COLUMN)
        pasted_unwrap(cell, &bare);
    bool readable = span_is_utf8(field == ADDRESS_COLUMN ? buf_peek(&bare) : cell);
    buf_free(&bare);
    return readable;
}

static bool read_row(const struct layout *layout, const struct csv_row *row, json_t *given,
                     struct buf *cause)
{
    const char *fault = row->fault;
    if (fault == NULL && layout->width > 0 && used_width(row) > layout->width)
        fault = "it has more cells than the header";
    for (size_t field = 0; field < FIELD_COUNT && fault == NULL; field++) {
        int column = layout->columns[field];
        if (column == NO_COLUMN || (size_t)column >= row->count)
            continue;
        if (!span_is_ascii(row->cells[column]) && !is_readable(row->cells[column], field))
            fault = "it is not in UTF-8: save the file as CSV UTF-8";
        json_object_set_new(given, names[field][0], json_of_span(row->cells[column]));
    }
    struct suppression_entry entry;
    if (fault != NULL)
        buf_append_text(cause, fault);
    else if (layout->width == 0 && used_width(row) > 1)
        buf_append_text(cause, "it has several cells");
    else if (suppression_entry_read(given, &entry, cause))
        return true;
    if (layout->width == 0)
        buf_append_text(cause, " (no header row names an \"address\" or \"email\" column)");
    return false;
}

json_t *suppression_csv_next(struct suppression_csv *csv, struct buf *error)
{
    if (csv->layout.fault != NULL) {
        int64_t line = csv->layout.start.lines_read;
        buf_printf(error, "line %" PRId64 ": %s", line > 0 ? line : 1, csv->layout.fault);
        return NULL;
    }
    json_t *entries = csv->reader.rest.len > 0 ? json_array() : NULL;
    struct buf cause = { 0 };
    for (int i = 0; entries != NULL && i < SUPPRESSION_BATCH && csv_next(&csv->reader, &csv->row);
         i++) {
        if (used_width(&csv->row) == 0 && csv->row.fault == NULL)
            continue;
        json_t *given = json_object();
        json_array_append_new(entries, given);
        if (!read_row(&csv->layout, &csv->row, given, &cause)) {
            buf_printf(error, "line %" PRId64 ": %s", csv->row.line, buf_text(&cause));
            json_decref(entries);
            entries = NULL;
        }
    }
    buf_free(&cause);
    return entries;
}

void suppression_csv_free(struct suppression_csv **handle)
{
    struct suppression_csv *csv = *handle;
    if (csv == NULL)
        return;
    *handle = NULL;
    g_free(csv->converted);
    buf_free(&csv->row.text);
    free(csv);
}
