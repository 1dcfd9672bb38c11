/* server/queue/tenant/journal.h - keeps the registry in the store, as numbered changes that every
 * node applies in the same order. A node writes the next number only if nobody has yet, and
 * otherwise reads what it missed and decides again. So no change is lost, and each is checked
 * against all before it. A change that a later one replaces is removed after a while, which keeps
 * the journal about as large as the registry. */
#ifndef GODWIT_SERVER_QUEUE_TENANT_JOURNAL_H
#define GODWIT_SERVER_QUEUE_TENANT_JOURNAL_H

#include "server/queue/client/context.h"
#include "server/queue/tenant/registry.h"

enum { TENANTS_SPREAD_MS = 2000 }; /* Every node that reaches the store has a change by then. */

void tenants_start(const struct queue_context *queue);
void tenants_stop(void);

/* Until all has been read, nothing may be concluded from the registry. */
bool tenants_are_loaded(void);
/* Loaded, and the store has answered lately. If not, what is missing from the registry may have
 * been added on another node: defer instead of refusing. */
bool tenants_are_current(void);
/* Runs `then` once, when the registry is loaded or the store has failed to answer. That is at once
 * if either is so already. */
void tenants_await(void (*then)(void *arg), void *arg);
/* At start. `changed` gets a tenant's name after each change to it or to what it has, on any node,
 * and NULL when loading has ended. */
void tenants_watch(void (*changed)(const char *name));

enum edit_outcome { EDIT_STORED, EDIT_DECLINED, EDIT_STORE_AWAY };

/* Stays where it is until `done`. Edits run one at a time, in order. */
struct tenant_edit {
    /* Looks at the current registry, and returns a new change (see registry.h; "at" is added) or
     * NULL to decline. It runs again if another node was faster. */
    json_t *(*decide)(struct tenant_edit *edit);
    /* After EDIT_STORED the registry has the change. After EDIT_STORE_AWAY it never will. */
    void (*done)(struct tenant_edit *edit, enum edit_outcome outcome);
    /* May be NULL. The change is with the store, and `done` waits for that as long as it must. */
    void (*writing)(struct tenant_edit *edit);
    STAILQ_ENTRY(tenant_edit) link;
};

void tenant_edit_submit(struct tenant_edit *edit);

#endif
