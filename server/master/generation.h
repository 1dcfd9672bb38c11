/* server/master/generation.h - one reading of the configuration, with what the master makes from it
 * for its children. A reload makes the next one in full before it lets go of the last. */
#ifndef GODWIT_SERVER_MASTER_GENERATION_H
#define GODWIT_SERVER_MASTER_GENERATION_H

#include "server/master/listeners.h"
#include "server/net/server_tls.h"
#include "server/system/account.h"

/* What the receivers of one interface have in common. */
struct interface_shares {
    struct buf files;
    struct buf password_file; /* For their password checkers alone. */
    char ticket_keys[TICKET_KEYS_SIZE];
    int penalties_fd; /* -1 without authentication. */
};

/* Files are kept as snapshots (base/text_file.h). So a child can use what only root may read, and
 * one that is started again gets the bytes that were checked. */
struct generation {
    struct config *config;
    struct account account;
    /* If root starts godwit with no `user`: who all but the store workers are. The queue stays
     * root's, as any other program may be this account too. Otherwise its `groups` is NULL. */
    struct account nobody;
    struct interface_shares *interfaces; /* In the order of the configuration, */
    struct buf *zone_files;              /* as are these. */
    struct buf sender_files;             /* For the senders of every zone. */
    struct key_store *keys;
    struct api_credentials *api_credentials, *unsubscribe_identity;
    struct buf api_files;       /* Stays in the master, which tells godwitctl what they held. */
    struct listeners listeners; /* Empty until the master opens them. */
};

/* Takes over config. On failure returns NULL and appends one line for each error. */
struct generation *generation_new(struct config *config, struct buf *errors);
void generation_free(struct generation **handle); /* Clears *handle, which may be NULL. */

/* A dry run of the rest of a start: the log, the queue's folder and the listeners. `held` is as
 * `old` in listeners_check(). On failure appends one line for each error. */
bool generation_could_start(const struct generation *generation, const struct listeners *held,
                            bool detached, struct buf *errors);

/* False, with a line in errors for each, if settings differ that need a restart. */
bool generation_may_follow(const struct config *running, const struct config *next,
                           struct buf *errors);
void generation_warn_of_stopped_zones(const struct config *running, const struct config *next);

#endif
