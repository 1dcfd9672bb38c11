/* server/intake/spool.h - a whole body in the temporary file of part_copy.h, where it waits while
 * the handlers of message:rewrite read it and perhaps replace it. Only then is it hashed and
 * stored. Its line ends are CRLFs. */
#ifndef GODWIT_SERVER_INTAKE_SPOOL_H
#define GODWIT_SERVER_INTAKE_SPOOL_H

#include "base/loop.h"
#include "proto/failure.h"
#include "server/intake/part_copy.h"

struct spool {
    struct part_copy copy;
    size_t column;
    bool has_long_line;
    struct wrapping *wrapping;
};

void spool_start(struct spool *spool);
void spool_write(struct spool *spool, struct span bytes);
/* Any call may lose the body, after which it reads as empty. If so, this sets *refusal. */
bool spool_is_lost(const struct spool *spool, struct failure *refusal);
void spool_rewind(struct spool *spool);
bool spool_read(struct spool *spool, struct buf *out); /* Appends a slice. False at the end. */
void spool_replace(struct spool *spool, struct spool *body); /* Takes over body, and zeroes it. */

/* Does now what proto/body_wrap.h would do to long lines later, so that a signature can be made
 * over what will be sent. The header, which must last, may change with it. `done` comes from the
 * loop, unless the spool is freed first. */
void spool_wrap(struct spool *spool, struct buf *header, loop_fn *done, void *arg);
void spool_free(struct spool *spool); /* May be called again, or on a zeroed spool. */

#endif
