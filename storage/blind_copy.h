/* storage/blind_copy.h - marks a row as the operator's blind copy of a message. Such a row is not
 * the sender's: it causes no notice, and no tenant sees it or answers for it. */
#ifndef GODWIT_STORAGE_BLIND_COPY_H
#define GODWIT_STORAGE_BLIND_COPY_H

#include "storage/bson_json.h"

#define ROW_BLIND_COPY_KEY "_blindCopy"

static inline bool row_is_blind_copy(struct span row_fields)
{
    bson_iter_t found;
    return row_fields.len > 0 && bson_find(row_fields, ROW_BLIND_COPY_KEY, &found);
}

#endif
