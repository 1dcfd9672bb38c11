/* server/queue/tenant/registry.h - every tenant, login, token, local account and domain, in the
 * queue process's memory. journal.h fills it from the store and keeps it current. What a look-up
 * returns is borrowed until the loop runs again: keep a tenant's name or id, never the pointer. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_REGISTRY_H
#define GODWIT_SERVER_QUEUE_TENANT_REGISTRY_H

#include <sys/queue.h>
#include <sys/types.h>

#include "base/index.h"
#include "base/json.h"
#include "server/queue/tenant/roster.h"
#include "storage/tenant_shelves.h"

enum { TENANT_NAME_LIMIT = 64, TENANT_ID_SIZE = 17 };

struct tenant {
    char *name; /* Lower-case letters, digits, '.', '-' and '_'. */
    /* No other tenant ever has it, not even a later one of this name. Store by it whatever must not
     * be inherited. What is stored by name is this tenant's only from created_ms on. */
    char id[TENANT_ID_SIZE];
    int64_t created_ms;
    int64_t quota_hour, quota_day; /* Recipients; -1 for no limit. */
    int64_t max_size;              /* Bytes; 0 for no limit of its own. */
    const char *zone;              /* Or NULL. */
    bool may_forward;              /* It may send mail that is from others' domains. */
    json_t *document;              /* All of the above and its lists, such as "webhooks". */

    /* The rest is the registry's own. */
    struct roster logins, domains;
    struct tenant_alias *aliases;
    size_t alias_count;
    struct index_entry entry;
    int64_t serial, closed_serial;
    bool drops_mail;
};

struct tenant_login {
    char *name; /* In lower case. */
    char *hash; /* One of crypt(3)'s. */
    struct tenant *tenant;
    int64_t created_ms, serial;
    struct index_entry entry;
};

struct tenant_domain {
    char *name; /* In lower case, as A-labels, with no final dot. */
    struct tenant *tenant;
    bool verified;
    /* The key that signs. Its PEM text is the record key_name on TENANT_KEY_SHELF, and a name never
     * comes to mean another key. */
    char *selector, *key_name;
    bool key_is_ed25519;

    char *change;     /* The text of its last one; see domain_document(). */
    bool awaits_dns;  /* A record of its is yet to be seen. */
    bool vouched_for; /* The operator, not DNS, says that it is the tenant's. */
    int64_t serial, changed_ms, check_at_ms;
    struct index_entry entry;
    TAILQ_ENTRY(tenant_domain) link;
};

/* Each gives NULL for what it does not know, which is final only if tenants_are_current(). */
const struct tenant *tenant_find(const char *name);
const struct tenant_login *tenant_find_login(const char *login); /* In any ASCII case. */
const struct tenant *tenant_of_token(const char *digest);        /* See digest_text(). */
const struct tenant *tenant_of_uid(uid_t uid);
const struct tenant_domain *tenant_find_domain(const char *name); /* Exactly, verified or not. */
/* The closest verified domain that is this one or lies above it. Its tenant alone may send as this
 * one. The domain may be spelt in any case, in Unicode, or with a final dot. */
const struct tenant_domain *tenant_domain_covering(struct span domain);

size_t tenant_count(void);
bool tenants_have_accounts(void); /* Whether any uid is a tenant's. */
/* Whether mail accepted at that time under this name belongs to a tenant that has been deleted. */
bool tenant_was_deleted(const char *name, int64_t accepted_ms);
bool tenant_mail_is_dropped(const char *name); /* Then: whether the deletion had "dropMail". */

const struct roster *tenants_roster(void);

/* Gives the domains in a circle, one for each call. NULL if there is none. */
struct tenant_domain *tenant_next_domain(void);
size_t tenant_domain_count(void);

/* A change is {"kind", "tenant", "name", "value", "at"}. It replaces all of one "tenant", "login"
 * or "domain" by the value, which this takes over. A NULL value deletes, and a tenant's logins and
 * domains go with it. A tenant needs no name beside its own. */
json_t *change_new(const char *kind, const char *tenant, const char *name, json_t *value);

/* The rest is for journal.c. */
struct registry_events {
    void (*outdated)(int64_t serial); /* That change no longer says anything. */
    void (*key_unused)(const char *name);
    void (*changed)(const char *tenant);
};

/* Changes come in the order of their serial numbers. False if it is not a change. `text` is
 * what it was read from. */
bool registry_apply(int64_t serial, const json_t *change, struct span text,
                    const struct registry_events *events);
void registry_clear(void);

#endif
