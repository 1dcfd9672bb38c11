/* server/queue/events/outbox.h - entries that wait in the store until a URL has taken them, at
 * least once. What is added joins the store's next batch, ahead of any change to a row that is
 * asked for later. outbox.c stores, and poster.c posts. */
#ifndef GODWIT_SERVER_QUEUE_EVENTS_OUTBOX_H
#define GODWIT_SERVER_QUEUE_EVENTS_OUTBOX_H

#include <sys/queue.h>

#include "base/buf.h"
#include "base/endpoint.h"
#include "base/loop.h"
#include "server/queue/client/context.h"

struct outbox_settings {
    const char *url;
    /* With one, entries are JSON and go in signed batches. Without, each is a form. */
    const char *secret;
    /* Takes the entries that the URL refuses for what they hold. Without it, the poster steps over
     * a refused request and comes back to it, so batch_size must be 1. */
    struct outbox *refused;
    /* For a tenant's, as in server/net/http_client.h. Both are NULL for the operator's. */
    struct http_client *client;
    const char *(*objection)(void *arg, const struct endpoint *address);
    int64_t batch_size, batch_ms, timeout_ms, max_age_ms;
};

struct outbox {
    TAILQ_ENTRY(outbox) link, unstored_link;
    char *name, *shelf;
    char *key_prefix;                /* A tenant's shares its shelf. Empty for the operator's. */
    struct outbox_settings settings; /* The url is NULL while it is closed. */
    char *url, *secret;              /* What those point to. */
    struct poster *poster;

    struct buf open; /* Entries for the next record, joined by commas. */
    int64_t open_count;
    int64_t storing; /* Records that are on their way to the store. */

    int64_t backlog;   /* This node's entries. */
    int64_t oldest_ms; /* When the first of them was stored, while there are any. */
    int64_t posted, failed_requests, lost;
    char *failure; /* Why the last request failed, or NULL. */
};

/* Finds or makes one of the operator's, which lasts as long as the process, and copies the
 * settings. The name holds no tab. */
struct outbox *outbox_open(const char *name, const struct outbox_settings *settings);
void outbox_close(struct outbox *outbox);              /* Its records stay until they expire. */
struct outbox *outbox_next(const struct outbox *last); /* Start with NULL; NULL at the end. */

/* A tenant's is closed at first, and outbox_next() leaves it out. Its owner calls poster_patrol()
 * if it may have records that this run did not store. These copy their arguments. */
struct outbox *outbox_new(const char *name, const char *shelf, const char *key_prefix);
void outbox_configure(struct outbox *outbox, const struct outbox_settings *settings);
bool outbox_is_stored(const struct outbox *outbox); /* Nothing is on its way to the store. */
void outbox_free(struct outbox *outbox);            /* If so, or after outboxes_stop(). */

/* While the store is away only so much is held, and then an entry is lost unless it is `bounded`:
 * the caller sees to it that there are not too many of those. */
void outbox_add(struct outbox *outbox, struct span entry, bool bounded);
/* Puts the entry behind those that the node has stored, so that a dead node's keep their order. */
void outbox_add_for(struct outbox *outbox, const char *node, struct span entry);

void outboxes_start(const struct queue_context *queue);
void outboxes_store(void); /* Submits the entries that are in memory. */
void outboxes_stop(void);  /* Gives up requests under way. */

/* A record's key is the outbox's prefix, its node's name, a tab, and this. */
struct outbox_stamp {
    int64_t time_ms, count;
    bool this_run;
};

struct outbox_stamp outbox_stamp_of(const char *key);

#endif
