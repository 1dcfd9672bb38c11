/* server/ctl/store/site.h - a store that godwitctl works on directly. Every call blocks, and none
 * is repeated. What returns false has complained. */
#ifndef GODWIT_SERVER_CTL_STORE_SITE_H
#define GODWIT_SERVER_CTL_STORE_SITE_H

#include "server/config/config.h"
#include "storage/inventory.h"
#include "storage/query.h"

enum { SITE_PAGE = 500 }; /* Rows, messages or records in one go. */

/* Set `queue`, whose texts are borrowed, and zero the rest. */
struct site {
    struct queue_config queue;
    struct store *store;
    char *instance_id;
    bool locked;
    int lock;
};

bool site_is_embedded(const struct site *site);
bool site_exists(const struct site *site); /* Always true of MongoDB. */
/* Takes the lock that a relay with these settings would take on this machine, so that none starts.
 * Makes an embedded store's folder. */
bool site_lock(struct site *site, const struct config *config);
/* Gives up root for whoever the relay runs as, so that it can open any file that is made. */
bool site_assume_user(const struct site *site, const struct config *config);
/* On MongoDB its claims are not the relay's, but those of "godwitctl:" and the instance id. */
bool site_open(struct site *site, bool writer);
void site_close(struct site *site);

/* True if each is done, or found nothing, or has more. The caller frees the replies. */
bool site_run(struct site *site, struct store_op *ops, size_t count);
bool site_do(struct site *site, struct store_op op); /* Until done, dropping the replies. */
/* Runs STORE_REMOVEs, and any purges that they leave. */
bool site_remove(struct site *site, struct store_op *ops, size_t count);
bool site_collect(struct site *site); /* As the collector does with expired markers. */
bool site_count(struct site *site, int64_t limit, int64_t *rows, int64_t *messages);
int64_t site_now_ms(const struct site *site);

/* Each calls visit until it returns false, which counts as a failure. */
typedef bool page_visit_fn(void *arg, struct span packed);
/* With pages of listed_message: those with these ids, or all if there are none. */
bool site_each_message(struct site *site, struct span ids, page_visit_fn *visit, void *arg);
/* Points *message into *storage, which the caller frees. Its id is NULL if there is none. */
bool site_find_message(struct site *site, const char *id, struct buf *storage,
                       struct listed_message *message);

struct row_page {
    struct span rows; /* Each a found_row, in the order of id and seq. */
    struct span ids;  /* Each once, as storage/inventory.h packs them. */
    int64_t count;
    bool continues; /* It holds one message's rows, and there may be more of them. */
};

typedef bool row_page_fn(void *arg, const struct row_page *page);
bool site_each_row(struct site *site, bool with_traces, row_page_fn *visit, void *arg);

#endif
