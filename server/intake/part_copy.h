/* server/intake/part_copy.h - keeps a copy of a large part in an unlinked temporary file.
 *
 * Few parts ever need their copy, so its loss is only noted. Writing over a file costs far less
 * than growing it, so its areas pass from part to part for as long as any is in use. */
#ifndef GODWIT_SERVER_INTAKE_PART_COPY_H
#define GODWIT_SERVER_INTAKE_PART_COPY_H

#include <stdint.h>

#include "base/buf.h"

enum { PART_COPY_LIMIT = 64 << 20 };

/* Starts zeroed. */
struct part_copy {
    struct copy_area *area; /* NULL if the copy could not be kept. */
    int error;              /* Why not: EFBIG past PART_COPY_LIMIT, or another errno. */
    int64_t size, read;
};

/* Makes the one file that all copies share. A process calls it before it enters its jail, which
 * then need not let it into the temporary folder. */
void part_copies_open(void);

void part_copy_start(struct part_copy *copy);
void part_copy_write(struct part_copy *copy, struct span bytes);
void part_copy_truncate(struct part_copy *copy, int64_t size); /* To no more than it has. */
/* Appends the next slice, after the last write. False at the end, or if the copy is lost. */
bool part_copy_read(struct part_copy *copy, struct buf *out);
void part_copy_free(struct part_copy *copy); /* May be called again. */

#endif
