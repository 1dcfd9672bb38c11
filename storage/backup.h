/* storage/backup.h - copies an embedded store while a relay writes to it, and takes no lock that a
 * writer needs. Mail that was queued at the start is in the copy, or else its outcome is. */
#ifndef GODWIT_STORAGE_BACKUP_H
#define GODWIT_STORAGE_BACKUP_H

#include "base/buf.h"

struct backup_counts {
    int64_t messages, rows;
    int64_t damaged; /* Messages whose body the store had lost already. Their rows are copied. */
};

/* Blocks. Makes a store in the empty folder `to`, for the owner of the one in `from`, and flushes
 * it. On failure appends the cause to error, and leaves files for the caller to remove. */
bool embedded_backup(const char *from, const char *to, struct backup_counts *counts,
                     struct buf *error);

#endif
