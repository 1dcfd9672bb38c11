/* server/intake/manifest.h - what is committed with a body: its stored envelope and its rows. */
#ifndef GODWIT_SERVER_INTAKE_MANIFEST_H
#define GODWIT_SERVER_INTAKE_MANIFEST_H

#include "server/intake/upload.h"
#include "storage/envelope.h"

/* Starts zeroed, and owns all that it points to. */
struct manifest {
    struct buf document;
    char *from;
    const char **to;
    struct upload_recipient *rows; /* One for each of `to`. */
    size_t count, capacity;
    size_t blind_count; /* So many of the last rows are blind copies. */
    size_t row_bytes;
    int64_t due_ms;
    bool is_held; /* Until an operator releases it. */
};

/* Copies its arguments. */
void manifest_add_row(struct manifest *manifest, const char *address, const char *zone,
                      struct span fields);
bool manifest_is_too_large(const struct manifest *manifest);
void manifest_free(struct manifest *manifest);

#endif
