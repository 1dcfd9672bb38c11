/* server/intake/feed.h - lets plugins read a message as it streams in: header and body as they were
 * received. message:queue runs once every reader has closed. */
#ifndef GODWIT_SERVER_INTAKE_FEED_H
#define GODWIT_SERVER_INTAKE_FEED_H

#include <sys/queue.h>

#include "base/index.h"
#include "base/loop.h"
#include "server/hook/hook.h"

/* Reading */

struct reader;

/* The first two may close their reader. */
struct reader_events {
    void (*read)(struct reader *reader, struct span bytes); /* Cut anywhere. */
    void (*end)(struct reader *reader);                     /* Close it now, or in bounded time. */
    void (*cancel)(struct reader *reader); /* The message is gone, and the reader is closed. */
};

/* Part of a plugin's state for one message. */
struct reader {
    LIST_ENTRY(reader) link;
    struct feed *feed;
    const struct reader_events *events;
    bool full;
    json_t *findings; /* Keys for the envelope, from message:queue on. Valid until it is closed. */
};

/* During a turn of message:store, which should then pass: nothing is read before that hook ends. */
void reader_open(struct reader *reader, const struct hook_turn *turn,
                 const struct reader_events *events);
/* Holds the client back, or lets it go on. What was received already is still read. */
void reader_set_full(struct reader *reader, bool full);
/* At any time. Unless result is NULL or a pass, it decides the message. */
void reader_close(struct reader *reader, const struct hook_result *result);

/* Feeding */

struct feed {
    enum { FEED_CLOSED, FEED_HOLDING, FEED_FLOWING } state;
    json_t *findings;
    uintptr_t key; /* The envelope's address, by which readers find the feed. */
    struct index_entry entry;
    LIST_HEAD(, reader) readers;
    struct buf held;
    bool ended;
    struct hook_result result; /* The first reader's that objected. */
    struct task *changed;
};

/* Borrows `changed`, which is scheduled when a reader closes or has room again. A zeroed feed that
 * was never opened ignores all the other calls. */
void feed_open(struct feed *feed, const json_t *envelope, struct task *changed);
void feed_flow(struct feed *feed); /* Every reader has come: gives them what was held. */
void feed_write(struct feed *feed, struct span bytes);
void feed_end(struct feed *feed);
bool feed_congested(const struct feed *feed);
bool feed_has_readers(const struct feed *feed);
void feed_close(struct feed *feed); /* Cancels the readers that are left. */

#endif
