/* base/text_file.h - the files that people type: reads one whole, and takes it apart into lines. */
#ifndef GODWIT_BASE_TEXT_FILE_H
#define GODWIT_BASE_TEXT_FILE_H

#include "base/buf.h"

/* Blocks. Fills the empty *bytes, which the caller frees whatever the result. Returns 0 or an
 * errno, which is EFBIG for more than `limit` bytes. */
int file_read(const char *path, size_t limit, struct buf *bytes);
/* The same, without a leading byte order mark. Returns NULL, or why the file cannot be used, which
 * is valid until the next call. */
const char *text_file_read(const char *path, unsigned most_megabytes, struct buf *text);

/* A snapshot lets one process read files for another, which may lack the right to, or may come
 * after they have changed. Until file_snapshot_end(), the two functions above either append what
 * they read to *snapshot, or read from it and never from disk. Snapshots may be joined. */
void file_snapshot_record(struct buf *snapshot);
void file_snapshot_replay(struct span snapshot);
void file_snapshot_end(void);

bool write_all(int fd, struct span bytes); /* Blocks. Sets errno on failure. */

/* Takes the next line off *text, and trims it. A line ends with LF, CRLF or CR. */
struct span text_next_line(struct span *text);

#endif
