/* server/master/children.h - keeps a child running in every post: first the queue process and its
 * stores, then receivers, the API, signers and senders. One that dies is restarted with back-off.
 * If that is the queue process, all the others go too, and are reaped before anything starts again.
 */
#ifndef GODWIT_SERVER_MASTER_CHILDREN_H
#define GODWIT_SERVER_MASTER_CHILDREN_H

#include "server/master/post.h"

struct children_events {
    void (*changed)(void); /* From the loop, when an answer below may have changed. */
    /* A child said that it cannot run, or keeps dying before it is ready. True if that ends godwit
     * and has been reported. */
    bool (*cannot_run)(struct post post, const char *name, const char *reason);
};

/* Running children are members of drain, and none starts while it runs. All is borrowed. */
void children_start(const struct generation *generation, int queue_lock, struct drain *drain,
                    const struct children_events *events);
void children_free(void);

/* Retires all but the queue process and its stores, and hands the settings to the queue process.
 * The old receivers and API take clients until the new are ready, for some seconds at most.
 * Nothing of the last generation is used after this. */
void children_reload(const struct generation *generation);
/* Before an upgrade: as in a reload, but none takes their place. */
void children_retire_senders(void);
void children_resume(void);    /* Fills every post again, if that upgrade does not happen. */
void children_share_log(void); /* After logging_open(). */
void children_reaped(pid_t pid, int status); /* Ignores a pid that is not a child's. */

bool children_serving(void);   /* Every post has a ready child, and no retired one takes work. */
bool children_accepting(void); /* A receiver or the API may still accept connections. */
bool children_sending(void);   /* A sender is left, retired or not. */
size_t children_retired_generations(void);

#endif
