/* storage/chunk_sums.h - checksums that show a chunk of a long body to be as it was uploaded. The
 * envelope holds them as one text, with a fixed number of hex digits for each chunk. */
#ifndef GODWIT_STORAGE_CHUNK_SUMS_H
#define GODWIT_STORAGE_CHUNK_SUMS_H

#include "base/buf.h"

#define CHUNK_SUMS_KEY "chunkSums"

/* Sets the sum of that chunk, and drops those of any later ones. */
void chunk_sums_set(struct buf *sums, int64_t number, struct span chunk);
/* Appends a copy of the envelope that has the sums. */
void chunk_sums_attach(struct span envelope, struct span sums, struct buf *out);
/* True as well if the envelope has no sums, as when another program wrote it. */
bool chunk_sums_match(struct span envelope, int64_t number, struct span chunk);

#endif
