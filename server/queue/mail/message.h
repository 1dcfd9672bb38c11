/* server/queue/mail/message.h - a stored message, shared by its deliveries in memory.
 * Its envelope, and its body if that is one chunk, are kept within a budget, so that fresh mail
 * reaches a sender without being read back. Whoever needs them pins the message. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_MESSAGE_H
#define GODWIT_SERVER_QUEUE_MAIL_MESSAGE_H

#include <sys/queue.h>

#include "base/index.h"
#include "base/loop.h"
#include "server/queue/client/store_client.h"
#include "storage/envelope.h"

struct message_waiter {
    TAILQ_ENTRY(message_waiter) link;
    loop_fn *loaded;
    void *arg;
};

struct message {
    /* The spans are valid while pinned. The envelope is empty if the store has none. */
    struct store_message stored;
    struct envelope envelope; /* Decoded from `stored`, and valid for as long. */
    bool unreadable;          /* The store has an envelope, but on a damaged page. */
    enum { NOT_ORPHANED, ORPHAN_BOUNCED, ORPHAN_DROPPED } orphaned; /* See orphan.h. */

    struct index_entry entry;
    TAILQ_ENTRY(message) unpinned;
    TAILQ_HEAD(, message_waiter) waiters;
    LIST_HEAD(, delivery) deliveries;
    size_t references, pins;
    enum { MESSAGE_UNLOADED, MESSAGE_LOADING, MESSAGE_LOADED } state;
    struct buf content;
    char id[];
};

struct message *message_find(const char *id); /* Borrowed; NULL unless it is in memory. */
struct message *message_get(const char *id);  /* A new reference. */
void message_put(struct message **handle);    /* Drops it, and clears *handle. */

/* Always pins. True if it is loaded; otherwise waiter->loaded runs once it is, and until then the
 * waiter must stay where it is, and the pin must be kept. */
bool message_pin(struct message *message, struct store_client *reader,
                 struct message_waiter *waiter);
/* For a message that is being committed. Copies what stored points to. */
void message_fill_and_pin(struct message *message, const struct store_message *stored);
void message_unpin(struct message *message);

#endif
