/* server/ctl/store/direct_store.h - a store that godwitctl works on directly. Every call blocks,
 * and none is repeated. What returns false has complained. */
#ifndef GODWIT_SERVER_CTL_STORE_DIRECT_STORE_H
#define GODWIT_SERVER_CTL_STORE_DIRECT_STORE_H

#include "server/config/store_choice.h"

enum { DIRECT_PAGE = 500 }; /* Rows, messages or records in one go. */

/* Set `queue`, whose texts are borrowed, and zero the rest. */
struct direct_store {
    struct queue_config queue;
    struct store *store;
    char *instance_id;
    bool locked;
    int lock;
};

bool direct_exists(const struct direct_store *direct); /* Always true of MongoDB. */
/* Takes the lock that a relay with these settings would take on this machine, so that none starts.
 * Makes an embedded store's folder. */
bool direct_lock(struct direct_store *direct, const struct config *config);
/* Gives up root for whoever the relay runs as, so that it can open any file that is made. */
bool direct_assume_user(const struct direct_store *direct, const struct config *config);
/* On MongoDB its claims are not the relay's, but those of "godwitctl:" and the instance id. */
bool direct_open(struct direct_store *direct, bool writer);
void direct_close(struct direct_store *direct);

/* True if each is done, or found nothing, or has more. The caller frees the replies. */
bool direct_run(struct direct_store *direct, struct store_op *ops, size_t count);
bool direct_do(struct direct_store *direct,
               struct store_op op); /* Until done, dropping the replies. */
/* Runs STORE_REMOVEs, and any purges that they leave. */
bool direct_remove(struct direct_store *direct, struct store_op *ops, size_t count);
bool direct_collect(struct direct_store *direct); /* As the collector does with expired markers. */
bool direct_count(struct direct_store *direct, int64_t limit, int64_t *rows, int64_t *messages);
int64_t direct_now_ms(const struct direct_store *direct);

/* Each calls visit until it returns false, which counts as a failure. */
typedef bool page_visit_fn(void *arg, struct span packed);
/* With pages of listed_message: those with these ids, or all if there are none. */
bool direct_each_message(struct direct_store *direct, struct span ids, page_visit_fn *visit,
                         void *arg);
/* Points *message into *storage, which the caller frees. Its id is NULL if there is none. */
bool direct_find_message(struct direct_store *direct, const char *id, struct buf *storage,
                         struct listed_message *message);

struct row_page {
    struct span rows; /* Each a found_row, in the order of id and seq. */
    struct span ids;  /* Each once, as storage/op_repair.h packs them. */
    int64_t count;
    bool continues; /* It holds one message's rows, and there may be more of them. */
};

typedef bool row_page_fn(void *arg, const struct row_page *page);
bool direct_each_row(struct direct_store *direct, bool with_traces, row_page_fn *visit, void *arg);

#endif
