/* server/queue/mail/delivery.h - a row that this process has claimed, and the ways to end that. The
 * object lives until the store has recorded the end, so a claim with no object is a lost one. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_DELIVERY_H
#define GODWIT_SERVER_QUEUE_MAIL_DELIVERY_H

#include <netinet/in.h>

#include "proto/suppression_entry.h"
#include "server/queue/client/context.h"
#include "server/queue/mail/message.h"
#include "server/queue/sched/sched.h"

/* What a row that was put off with no attempt has in place of a reply, as RESPONSE_SCHEDULED. */
#define RESPONSE_AT_RATE "Its source address is at its message rate"
/* Of a rejection that a suppression caused, with no attempt. */
#define CATEGORY_SUPPRESSED "suppressed"

struct delivery {
    const struct queue_context *context;
    struct store_row row; /* Points into `packed`. */
    struct message *message;
    struct message_waiter waiter;
    bool pinned;
    bool was_early; /* Its attempt came before its time, so a deferral uses up no retry. */
    enum {
        NOT_SUPPRESSED,
        SUPPRESSED_ADDRESS,
        SUPPRESSED_DOMAIN,
        SUPPRESSED_IN_SCOPE,
        SUPPRESSION_UNKNOWN
    } suppressed;
    enum suppression_reason suppressed_for;
    loop_fn *screened; /* See suppression_screen(). */
    /* If set, runs when the end is recorded, just before the delivery is freed. */
    void (*recorded)(struct delivery *delivery);

    /* For whoever holds it at the moment. */
    TAILQ_ENTRY(delivery) link;
    struct sched_mail mail;
    struct zone *zone;
    struct sender *sender;
    struct action *action;
    int64_t tag;
    struct index_entry entry;
    unsigned reads_pending, senders_lost;
    LIST_HEAD(, signature) signatures; /* Those that its sender waits for. */
    bool cannot_be_signed;             /* For the moment. */
    struct warmup_count *warmups[2];
    int64_t began_ms;
    char source[INET6_ADDRSTRLEN];
    bool slot_is_open;
    bool is_probe; /* It goes before its time, to see whether its site is still down. */
    int64_t slot;
    int64_t position; /* Among the recipients of its transaction, from 0. */
    struct outage *outage;

    LIST_ENTRY(delivery) all, sibling;
    enum store_op_kind end; /* How it is being recorded. */
    char packed[];
};

TAILQ_HEAD(deliveries, delivery);
typedef void delivery_fn(struct delivery *delivery);

static inline struct delivery *delivery_of(struct sched_mail *mail) /* It may be NULL. */
{
    return mail != NULL ? CONTAINER_OF(mail, struct delivery, mail) : NULL;
}

struct delivery *delivery_new(const struct queue_context *context, const struct store_row *row);
void delivery_free(struct delivery *delivery); /* For a row that is not claimed in the store. */
struct delivery *delivery_find(const struct store_row *row); /* By id and seq; or NULL. */

/* Pins the message and calls loaded(delivery), at once if it can. */
void delivery_load(struct delivery *delivery, loop_fn *loaded);
void delivery_unpin(struct delivery *delivery);
/* Finds a field among its envelope's extras, or else in its row. It must be loaded. */
bool delivery_field(const struct delivery *delivery, const char *field, bson_iter_t *found);
/* Whether such a field has a true value. */
bool delivery_sets(const struct delivery *delivery, const char *field);
/* The time that its sender scheduled it for, or 0. It must be loaded. */
int64_t delivery_chosen_ms(const struct delivery *delivery);
int64_t delivery_retries_used(const struct delivery *delivery);

/* Each takes the delivery over. Removing needs the message to have been loaded. */
void delivery_release(struct delivery *delivery);
void delivery_defer(struct delivery *delivery, int64_t due_ms, const char *response,
                    struct span trace);
void delivery_remove(struct delivery *delivery);
/* As delivery_defer(), but it counts as no attempt. */
void delivery_postpone(struct delivery *delivery, int64_t due_ms, const char *why);

struct delivery *deliveries_take_first(struct deliveries *list); /* Or NULL. */
size_t deliveries_in_memory(void);
size_t deliveries_unrecorded(void); /* Deferrals and removals on their way to the store. */
/* Makes a delivery of each of these claimed rows that has none, and passes it to take. */
void deliveries_recover_lost(const struct queue_context *context, struct wire *rows,
                             delivery_fn *take);

#endif
