/* server/queue/admin/finder.h - walks the store's rows for one question, a slice at a time. Each
 * slice is a request of its own to the store's reader, so mail is read between them. If a
 * tenant asks, it finds only that tenant's, whatever its caller makes of the filter. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_FINDER_H
#define GODWIT_SERVER_QUEUE_ADMIN_FINDER_H

#include <sys/queue.h>

#include "base/loop.h"
#include "server/ipc/methods.h"
#include "server/queue/client/context.h"
#include "storage/op.h"

/* A finder is the first member of its caller's struct, which is freed with the answer. */
struct finder {
    const struct queue_context *context;
    struct question *question; /* NULL for the relay's own work. */
    const char *tenant;        /* Who asks, or NULL. */
    int64_t tenant_since_ms;   /* Older mail is that of an earlier tenant of this name. */
    struct row_search search;  /* Borrows the question's texts. */
    const char *provider;      /* Whose mail it is to be, or NULL. */
    int64_t
        now_ms; /* When it was asked, by the store's clock. Rows are due or deferred as of then. */
    int64_t began_ms; /* The first question's now_ms, which a cursor carries to later ones. */
    int64_t examined;
    bool more;
    json_t *results; /* An array for the caller to fill. The finder owns it. */
    /* Read the rows with found_row_next(), during the call. If the store is unavailable, the
     * finder answers so instead. */
    void (*sliced)(struct finder *finder, struct wire *rows);
    bool (*interrupted)(struct finder *finder); /* If set, it may answer instead, and says so. */
    void (*release)(struct finder *finder); /* If set, runs just before the allocation is freed. */

    int64_t asked_ms;    /* By elapsed_ms(). */
    struct buf position; /* What search.after points into. */
    struct timer lookups;
    LIST_ENTRY(finder) link;
};

/* Returns `size` zeroed bytes that begin with a finder. If the search cannot be made now, it
 * answers the question and returns NULL. */
void *finder_new(size_t size, struct question *question,
                 void (*sliced)(struct finder *finder, struct wire *rows));
/* For the relay's own work, whose answer goes nowhere. NULL if many searches are under way. */
void *finder_new_internal(size_t size, void (*sliced)(struct finder *finder, struct wire *rows));
void finder_answer(struct finder *finder, int status, json_t *body); /* Takes over body. */
void finder_refuse(struct finder *finder, int status, const char *error);
void finder_give_up(struct finder *finder); /* Answers that the store is unavailable. */

void finder_next(struct finder *finder, int64_t most_rows);
/* Whether to read another slice, rather than answer with a cursor. */
bool finder_has_time(const struct finder *finder);
int64_t finder_spent_ms(const struct finder *finder);

/* As filter_read(), and sets the position from "cursor". False after an answer of 400. */
bool finder_read(struct finder *finder, json_t *given);
json_t *finder_cursor(const struct finder *finder); /* JSON null at the end. */

#endif
