/* server/plugin/milter/link.h - one connection to one milter, for one message. It is asked about
 * the sender, then about each recipient, and last about the message. Callbacks come from the loop.
 */
#ifndef GODWIT_SERVER_PLUGIN_MILTER_LINK_H
#define GODWIT_SERVER_PLUGIN_MILTER_LINK_H

#include "proto/milter/client.h"
#include "server/intake/spool.h"

struct milter_link;

/* All of it is borrowed until the answer. */
struct milter_question {
    enum { ABOUT_SENDER, ABOUT_RECIPIENT, ABOUT_MESSAGE } topic;
    const char *address;
    json_t *parameters;
    struct buf *header;
    struct spool *body;
};

struct milter_link_events {
    /* A quarantine or a change. Returns NULL, or a static text that says why it cannot be made. */
    const char *(*requested)(void *arg, const struct milter_reply *request);
    /* Once for each question, with a verdict or MILTER_FAULT. It may free the link, and must do so
     * unless the verdict is MILTER_CONTINUE or refuses a recipient. */
    void (*answered)(void *arg, const struct milter_reply *answer);
};

/* Connects at the first question. Borrows the address, which must be valid, and the macros. */
struct milter_link *milter_link_new(const char *address, const json_t *macros, int64_t timeout_ms,
                                    const struct milter_link_events *events, void *arg);
void milter_link_ask(struct milter_link *link, const struct milter_question *question);
void milter_link_free(struct milter_link **handle); /* Clears *handle, which may already be NULL. */

#endif
