/* server/dkim/plan.h - which sources of keys apply to a message, and what their signatures cover.
 */
#ifndef GODWIT_SERVER_DKIM_PLAN_H
#define GODWIT_SERVER_DKIM_PLAN_H

#include "proto/body_hash.h"
#include "server/config/config.h"
#include "server/dkim/stored_keys.h"
#include "server/ipc/link.h"
#include "server/ipc/sign_frames.h"

/* A part is one entry of `dkim.keys`, or one of the other sources. */
enum { MOST_PLAN_PARTS = MOST_KEYS_OF_A_SOURCE + 3, DOMAIN_SIZE = 254 };

struct signing_rules {
    const struct config *config;
    struct dkim_order configured; /* What the settings say of signatures. */
};

struct signed_message {
    const struct job *job;
    struct span first_chunk;
    bool has_tenant;
};

/* Points into the job and the rules. */
struct plan {
    size_t count;
    struct plan_part {
        enum key_source source;
        char domain[DOMAIN_SIZE];
        char name[STORED_KEY_NAME_SIZE]; /* Of an entry's key. */
        struct span pem;                 /* If a hook has supplied the key itself. */
        struct dkim_order order;         /* Without what depends on the key. */
    } parts[MOST_PLAN_PARTS];            /* The topmost first. */
};

/* An empty header stands for the stored one. On false, see *why. */
bool plan_make(struct plan *plan, const struct signing_rules *rules,
               const struct signed_message *message, struct span header, struct failure *why);
/* Completes an order whose key's type is known. *computed starts out zeroed, and keeps a hash that
 * had to be made. */
bool plan_body_hash(struct dkim_order *order, const struct signed_message *message,
                    struct body_digests *computed, struct failure *why);

/* That of the first From address, in lower case and as A-labels. The header is as above. */
bool find_author_domain(char domain[DOMAIN_SIZE], struct span envelope, struct span header);

#define signing_failure(...) failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 5), __VA_ARGS__)

#endif
