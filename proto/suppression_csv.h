/* proto/suppression_csv.h - scoped suppressions as a CSV file. One that is read has either a header
 * row, in any order and with any other columns, or only one address on each line. */
#ifndef GODWIT_PROTO_SUPPRESSION_CSV_H
#define GODWIT_PROTO_SUPPRESSION_CSV_H

#include "proto/suppression_entry.h"

/* Spreadsheets need the byte order mark to take the file for UTF-8. */
#define SUPPRESSION_CSV_HEADER "\ufeffaddress,list,reason,created,expires\r\n"

void suppression_csv_append(const struct suppression_entry *entry, struct buf *out);

struct suppression_csv;

struct suppression_csv *suppression_csv_open(struct span file); /* Borrows it. */
/* Reads up to SUPPRESSION_BATCH rows, and returns a new array of what suppression_entry_read()
 * takes, which may be empty. NULL at the end, or after appending a fault and its line to error. */
json_t *suppression_csv_next(struct suppression_csv *csv, struct buf *error);
void suppression_csv_rewind(struct suppression_csv *csv);
void suppression_csv_free(struct suppression_csv **handle); /* Clears *handle, which may be NULL. */

#endif
