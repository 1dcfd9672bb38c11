/* server/queue/mail/pause.h - zones, providers, domains, users, senders and tenants that are
 * paused. Pauses are records in the store, which every node reads every two seconds. No attempt
 * begins for their mail. It is still accepted, except from a tenant. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_PAUSE_H
#define GODWIT_SERVER_QUEUE_MAIL_PAUSE_H

#include "base/json.h"
#include "server/queue/mail/delivery.h"

#define NULL_SENDER "<>"
#define RESPONSE_PAUSED "Its sender or user was paused" /* As RESPONSE_SCHEDULED. */

/* The pause as operators see it, borrowed until the loop's next turn; or NULL. */
json_t *pause_find(const char *kind, const char *name);
json_t *
pause_of_tenant(const char *name); /* The name may be NULL. Not an earlier tenant's pause. */
bool pause_has_provider(void);     /* Whether any provider is paused. */
json_t *pauses_view(void);         /* A new array of them all. */

/* Has the other nodes act for a few seconds as if the zone were paused, so that they give up their
 * claims on all that they are not sending. Call it for as long as that is needed. False once they
 * have had the time to do so. */
bool pause_others(const char *zone);
/* For an operator or for another node, and at the start until the pauses have been read. */
bool pause_stops_zone(const char *zone);
bool pauses_are_unreadable(void); /* The store is so damaged that they have never been read. */

/* A row does not name its sender, and shares its flow with others' mail. So the mail of a paused
 * user or sender is known only once it is loaded, and is then put off until the pause ends. */
json_t *pause_of_sender(const char *sender, const char *user); /* user may be NULL. */
bool pause_stops_delivery(const struct delivery *delivery);    /* It must be loaded. */
void pause_put_off(struct delivery *delivery);                 /* Takes over one that it stops. */

bool pause_is_by_sender(const char *kind); /* Whether it is "user" or "sender". */
int64_t pause_settles_within_ms(void); /* After a pause's end, until no node puts off more mail. */

/* The caller owns an edit and all that it points to, and keeps it until `done`. */
struct pause_edit {
    const char *kind, *name;
    json_t *pause; /* NULL to resume. */
    void (*done)(struct pause_edit *edit);
    bool stored, changed; /* The result. */
};

json_t *pause_new(const char *kind, const char *name, const char *reason); /* Which may be NULL. */
void pause_edit(struct pause_edit *edit); /* It waits for the store as long as it must. */
bool pauses_are_full(void);               /* Those of tenants do not count. */

/* `changed` runs whenever the pauses in force have changed. */
void pauses_start(const struct queue_context *queue, void (*changed)(void));
void pauses_stop(void);

#define PAUSES_UNREADABLE                                                                          \
    "No mail leaves, as the store's list of pauses is damaged. Stop godwit and run godwitctl fsck"

#endif
