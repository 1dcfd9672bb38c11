/* server/intake/identity.h - which tenant a client is, if any, and whether it may send as some
 * domains. The queue process knows (server/queue/tenant/identify.h), and its answers are kept here
 * until it says that a tenant has changed. So asking again for each message costs little, and with
 * no tenants nothing is asked. */
#ifndef GODWIT_SERVER_INTAKE_IDENTITY_H
#define GODWIT_SERVER_INTAKE_IDENTITY_H

#include "proto/failure.h"
#include "server/ipc/call.h"

/* In place of a uid. ACCOUNT_HIDDEN is a client on this machine that the kernel does not name, as
 * happens once it has closed its socket. */
enum { ACCOUNT_NONE = -1, ACCOUNT_HIDDEN = -2 };

/* What is known of a client. The first of these that is a tenant's decides. Texts may be NULL. */
struct credentials {
    const char *token;      /* A bearer token's digest. */
    const char *login_hash; /* Sealed. The password of `user`, a tenant's login, matched it. */
    int64_t account;        /* A uid, by the kernel. */
    const char *user;       /* On the word of a proxy, a plugin or the operator's own checker. */
};

struct identity {
    enum {
        IDENTITY_PLAIN, /* No tenant: its mail is the operator's own. */
        IDENTITY_TENANT,
        IDENTITY_REVOKED, /* The token or the login is not a tenant's, or no longer. */
        IDENTITY_HIDDEN,  /* It may be a tenant's account. */
        IDENTITY_UNKNOWN, /* The tenants cannot be read just now. */
    } kind;
    bool by_account, may_forward;
    char tenant[65], id[17];
    int64_t max_size;  /* Or 0. */
    char zone[128];    /* Or "". */
    char foreign[256]; /* The first of the domains that is not the tenant's, or "". */
};

/* Starts zeroed, and must stay where it is. */
struct identity_lookup {
    struct identity found;
    struct call *call;
    struct buf question;
    void (*done)(void *arg);
    void *arg;
};

/* In a receiver or the API, once calls can be made. */
void identities_start(void);
void identities_stop(void);

/* They differ until the queue process has been heard. */
bool tenants_exist(void);
bool tenants_may_exist(void);
/* The account at the other end of a socket. ACCOUNT_NONE if no tenant has one. */
int64_t identity_account(int fd);

/* `domains` is as in proto/originators.h, and may be empty. True if lookup->found has the answer
 * already. Otherwise it has when `done` runs, from the loop. Copies its arguments. */
bool identity_find(struct identity_lookup *lookup, const struct credentials *credentials,
                   struct span domains, void (*done)(void *arg), void *arg);
void identity_cancel(struct identity_lookup *lookup); /* Keeps `found`. Harmless when idle. */

bool identity_is_same_tenant(const struct identity *a, const struct identity *b);
/* Why the client may not send, or a code of 0. `earlier` is what it was found to be before, and
 * `fault` is NULL or why its domains could not be listed. A 421 ends a session. */
struct failure identity_refusal(const struct identity *found, const struct identity *earlier,
                                const char *fault);
struct failure identity_outage(void); /* The refusal for IDENTITY_UNKNOWN. */
/* The stricter of the tenant's limit and this one, where 0 is none. */
int64_t identity_max_size(const struct identity *identity, int64_t limit);

#endif
