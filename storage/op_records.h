/* storage/op_records.h - the operations on what is stored beside the mail: records and the
 * suppression list. */
#ifndef GODWIT_STORAGE_OP_RECORDS_H
#define GODWIT_STORAGE_OP_RECORDS_H

#include "storage/op_mail.h"

/* Whatever must outlive a restart: a small value under a key, on a named shelf. On MongoDB all
 * nodes share the shelves. Keys are UTF-8, and a shelf's name holds no slash. */
struct store_record {
    const char *key;
    int64_t expires_ms; /* 0 for never. */
    struct span value;
};

void store_record_put(struct buf *out, const struct store_record *item);
bool store_record_next(struct wire *items, struct store_record *item);

/* STORE_PUT_RECORD replaces any record of that key, and STORE_DROP_RECORD needs only the key. A
 * batch's records are written before its rows change.
 * STORE_SWAP_RECORD leaves alone a live record whose value is not the expected one. It replies the
 * value that the record has afterwards. */
struct store_change_record {
    const char *shelf;
    struct store_record record;
    struct span expected;
};

/* Replies each live store_record, in the order of keys. */
struct store_list_records {
    const char *shelf, *from_key;
    int64_t limit;
};

/* An entry of the suppression list. Either text may be "". */
struct suppression {
    struct store_key key;
    int64_t created_ms;
    const char *address, *domain;
};

void suppression_put(struct buf *out, const struct suppression *item);
bool suppression_next(struct wire *items, struct suppression *item);

extern const struct packed_field store_record_fields[];

/* Replies a number, and then each suppression, from the nearest on its side of the key. The number
 * is roughly how many entries there are, or 0 if no other program can write them. */
struct store_list_suppressed {
    struct store_key beyond;
    int64_t limit;
};

/* Replies each suppression that has either text. */
struct store_match_suppressed {
    const char *address, *domain;
    int64_t limit;
};

#endif
