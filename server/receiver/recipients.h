/* server/receiver/recipients.h - a transaction's recipients, in order and without repeats.
 * A zeroed set is empty and ready. */
#ifndef GODWIT_SERVER_RECEIVER_RECIPIENTS_H
#define GODWIT_SERVER_RECEIVER_RECIPIENTS_H

#include "base/span.h"

struct recipients {
    char **addresses;
    struct span *row_fields; /* One for each address; NULL until one has any. */
    size_t count, capacity;
    size_t stored_size; /* About what they take in the envelope. */
    size_t fields_size;
    size_t latest; /* The position of the one that was last added or repeated. */
    void *index;   /* A tsearch() tree of what holds the addresses. */
};

/* Copies both. A repeat, case-blind, replaces the earlier entry's spelling and fields. False if
 * that would make more than `most`, or more than the store has room for. */
bool recipients_add(struct recipients *recipients, struct span address, struct span row_fields,
                    size_t most);
bool recipients_have(const struct recipients *recipients, struct span address); /* Case-blind. */
void recipients_free(struct recipients *recipients); /* Leaves it empty and usable. */

#endif
