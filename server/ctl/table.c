#include "server/ctl/table.h"

#include <stdarg.h>

#include "server/ctl/output.h"

enum { GAP = 2, PADDING_LIMIT = 80 };

/* A width of 0 leaves a column out. */
struct layout {
    const struct column *columns;
    size_t count, max_width, widths[COLUMN_LIMIT];
};

static size_t column_count(const struct table *table)
{
    size_t count = 1;
    while (table->columns[count].title != NULL)
        count++;
    return count;
}

void table_add(struct table *table, const char *text)
{
    struct span cell = text != NULL && *text != '\0' ? span_of(text) : SPAN("-");
    size_t *widest = &table->widths[table->cell_count++ % column_count(table)];
    size_t width = text_width(cell);
    *widest = width > *widest ? width : *widest;
    buf_append(&table->cells, cell);
    buf_append_byte(&table->cells, '\0');
}

void table_addf(struct table *table, const char *format, ...)
{
    char *text = NULL;
    va_list values;
    va_start(values, format);
    if (vasprintf(&text, format, values) < 0)
        text = NULL;
    va_end(values);
    table_add(table, must_allocate(text));
    free(text);
}

static size_t least_width(const struct layout *layout, size_t i)
{
    size_t cut_to = layout->columns[i].cut_to;
    return cut_to != 0 && cut_to < layout->widths[i] ? cut_to : layout->widths[i];
}

static bool fits(const struct layout *layout, bool when_cut)
{
    size_t total = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->widths[i] > 0)
            total +=
                (total > 0 ? GAP : 0) + (when_cut ? least_width(layout, i) : layout->widths[i]);
    return total <= layout->max_width;
}

static bool leave_one_out(struct layout *layout)
{
    size_t *chosen = NULL;
    int highest = 1;
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->widths[i] > 0 && layout->columns[i].dispensable >= highest) {
            highest = layout->columns[i].dispensable;
            chosen = &layout->widths[i];
        }
    }
    if (chosen != NULL)
        *chosen = 0;
    return chosen != NULL;
}

static bool narrow_the_widest(struct layout *layout)
{
    size_t *chosen = NULL;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->widths[i] > least_width(layout, i) && (!chosen || layout->widths[i] > *chosen))
            chosen = &layout->widths[i];
    if (chosen != NULL)
        --*chosen;
    return chosen != NULL;
}

static struct layout lay_out(const struct table *table, size_t max_width)
{
    struct layout layout = { table->columns, column_count(table), max_width, { 0 } };
    for (size_t i = 0; i < layout.count; i++) {
        size_t title = text_width(span_of(table->columns[i].title));
        layout.widths[i] = table->widths[i] > title ? table->widths[i] : title;
    }
    while (!fits(&layout, true) && leave_one_out(&layout))
        continue;
    while (!fits(&layout, false) && narrow_the_widest(&layout))
        continue;
    return layout;
}

static void render_row(const struct layout *layout, struct span *cells, struct buf *out)
{
    size_t owed = 0; /* Spaces are written late, so that none ends a line. */
    for (size_t i = 0; i < layout->count; i++) {
        struct span cell = span_cut(cells, '\0');
        size_t width = layout->widths[i];
        if (width == 0)
            continue;
        struct buf shown = { 0 };
        size_t used = text_append(&shown, cell, width);
        /* One huge cell would otherwise push every row apart. */
        if (layout->max_width == SIZE_MAX && width > PADDING_LIMIT)
            width = used > PADDING_LIMIT ? used : PADDING_LIMIT;
        size_t before = layout->columns[i].right ? width - used : 0;
        buf_printf(out, "%*s%s", (int)(owed + before), "", buf_text(&shown));
        owed = width - used - before + GAP;
        buf_free(&shown);
    }
    buf_append_byte(out, '\n');
}

static void render_heading(const struct layout *layout, struct buf *out)
{
    struct buf titles = { 0 };
    for (size_t i = 0; i < layout->count; i++)
        buf_printf(&titles, "%s%c", layout->columns[i].title, '\0');
    struct span cells = buf_peek(&titles);
    render_row(layout, &cells, out);
    buf_free(&titles);
}

void table_render(struct table *table, size_t max_width, struct buf *out)
{
    struct layout layout = lay_out(table, max_width);
    for (struct span cells = buf_peek(&table->cells); cells.len > 0; table->headed = true) {
        if (!table->headed)
            render_heading(&layout, out);
        render_row(&layout, &cells, out);
    }
    buf_free(&table->cells);
}

void table_print(struct table *table)
{
    struct buf out = { 0 };
    table_render(table, window_size().width, &out);
    fputs(buf_text(&out), stdout);
    buf_free(&out);
}
