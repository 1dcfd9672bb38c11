/* storage/store.h - the one interface to both stores. Every call blocks, so in the relay only
 * store workers make them. A queue has one writer; a reader sees all that the writer has
 * settled. */
#ifndef GODWIT_STORAGE_STORE_H
#define GODWIT_STORAGE_STORE_H

#include "storage/op.h"

struct store;

enum damage_fate { DAMAGE_REMAINS, DAMAGE_MENDED };

/* Borrowed for as long as the store is open. */
struct store_settings {
    bool writer;
    const char *path; /* The embedded store's folder; NULL for MongoDB. */
    int64_t min_free;
    const char *uri, *database, *collection, *gfs, *instance_id;
    /* If set, asked before each write to MongoDB, except a lease's. False ends the batch. */
    bool (*may_write)(void);
    /* If set, hears of each damaged or malformed item that is met. id is a message's, or "". */
    void (*on_damage)(enum damage_fate fate, const char *id, const char *cause);
};

/* As it is loaded, libmongoc makes a file in /dev/shm, and removes it only at exit(). That would
 * outlive a signal, and upset the next program with the same pid. */
void store_unlink_driver_counters(void);
bool store_load_driver(struct buf *error); /* As library_load(), and makes no such file. */

/* NULL, with the reason in error, only for what waiting cannot mend: a bad URI, a folder that
 * cannot be used, a newer format. A database that is away just fails its batches. */
struct store *store_open(const struct store_settings *settings, struct buf *error);
void store_close(struct store **store);

/* Sets each operation's result and reply. Returns NULL, or why the store failed, valid until the
 * next call; some operations may be settled even then. An empty batch tests the connection. */
const char *store_run(struct store *store, struct store_op *ops, size_t count);
/* How far the store's clock is ahead of this machine's; 0 while that is negligible. */
int64_t store_clock_offset_ms(const struct store *store);
/* Housekeeping that need not delay a batch's answer. Call it once that has been sent. */
void store_tidy(struct store *store);

#endif
