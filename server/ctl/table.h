/* server/ctl/table.h - columns that line up, of text that is made safe as output.h says. */
#ifndef GODWIT_SERVER_CTL_TABLE_H
#define GODWIT_SERVER_CTL_TABLE_H

#include "base/buf.h"

enum { COLUMN_LIMIT = 16 };

struct column {
    const char *title; /* NULL ends a list. */
    bool right;        /* Aligned as a number. */
    size_t cut_to;     /* In a narrow window it may be cut to this width; 0 for never. */
    int dispensable;   /* If that is not enough, the highest is left out first; 0 for never. */
};

#define COLUMNS(...) ((const struct column[]){ __VA_ARGS__, { 0 } })

/* Set `columns`, and zero the rest. */
struct table {
    const struct column *columns;
    struct buf cells; /* Each ends with NUL. */
    size_t cell_count;
    size_t widths[COLUMN_LIMIT]; /* Of the widest cell so far. */
    bool headed;
};

/* Cells fill each row from the left. NULL or empty text shows as "-". */
void table_add(struct table *table, const char *text);
void table_addf(struct table *table, const char *format, ...) PRINTF_LIKE(2);

/* Both take the rows out, after the heading the first time, and leave nothing to free. Adding more
 * rows continues the table, so a long one needs little memory. */
void table_render(struct table *table, size_t max_width, struct buf *out);
void table_print(struct table *table); /* To stdout; whole, unless that is a terminal. */

#endif
