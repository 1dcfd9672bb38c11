/* proto/csv.h - rows of text as spreadsheets save them (RFC 4180, with any line ending). */
#ifndef GODWIT_PROTO_CSV_H
#define GODWIT_PROTO_CSV_H

#include "base/buf.h"

enum { CSV_COLUMN_LIMIT = 256 };

struct csv_reader {
    struct span rest;
    char separator;
    int64_t lines_read;
};

/* Zero it at first, and free `text` at the end. */
struct csv_row {
    int64_t line; /* The one that it starts on, from 1. */
    size_t count;
    struct span cells[CSV_COLUMN_LIMIT]; /* Trimmed. They last until the next row is read. */
    struct buf text;
    const char *fault; /* Static, or NULL. */
};

bool csv_next(struct csv_reader *reader, struct csv_row *row); /* False at the end. */
/* Appends a cell that no spreadsheet runs as a formula, and that csv_next() reads back the same. */
void csv_append_cell(struct span cell, struct buf *out);

#endif
