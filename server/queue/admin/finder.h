/* server/queue/admin/finder.h - walks the store's rows for one question, a slice at a time. Each
 * slice joins the end of the reader's line, so mail is read between them. */
#ifndef GODWIT_SERVER_QUEUE_ADMIN_FINDER_H
#define GODWIT_SERVER_QUEUE_ADMIN_FINDER_H

#include <sys/queue.h>

#include "server/ipc/methods.h"
#include "storage/query.h"

/* The first member of an allocation, which is freed when the question is answered. */
struct finder {
    struct question *question; /* NULL if nobody asked. */
    struct row_search search;  /* Borrows the question's texts. */
    int64_t now_ms; /* When it was asked, by queue_now_ms(). Rows are due or deferred as of then. */
    int64_t began_ms; /* The first question's now_ms, which a cursor carries to later ones. */
    int64_t examined;
    bool more;
    /* Read the rows with found_row_next(), during the call. NULL if the store is away. */
    void (*sliced)(struct finder *finder, struct wire *rows);
    void (*release)(struct finder *finder); /* If set, runs just before the allocation is freed. */

    int64_t asked_ms;    /* By elapsed_ms(). */
    struct buf position; /* What search.after points into. */
    LIST_ENTRY(finder) link;
};

/* Zeroed apart from its finder. NULL if it has answered that the search cannot be made now. */
void *finder_new(size_t size, struct question *question,
                 void (*sliced)(struct finder *finder, struct wire *rows));
/* For the relay's own work, whose answer goes nowhere. NULL if many searches are under way. */
void *finder_new_unasked(size_t size, void (*sliced)(struct finder *finder, struct wire *rows));
void finder_answer(struct finder *finder, int status, json_t *body); /* Takes over body. */
void finder_refuse(struct finder *finder, int status, const char *error);
void finder_give_up(struct finder *finder); /* The store is away. */

void finder_next(struct finder *finder, int64_t most_rows);
/* Whether to go on, for an answer that can end with a cursor. */
bool finder_has_time(const struct finder *finder);
int64_t finder_spent_ms(const struct finder *finder);

/* As filter_read(), and sets the position from "cursor". False if it has answered. */
bool finder_read(struct finder *finder, json_t *given, const char *const *others);
json_t *finder_cursor(const struct finder *finder); /* JSON null at the end. */

#endif
