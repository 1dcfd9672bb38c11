/* server/sender/attempt.h - the state of one delivery, shared by the files that move it along:
 * delivery.c reads the job, acquiring.c finds it a connection, sending.c sends the message, and
 * ending.c reports. Each call that sends or ends may free it. Those that serve as callbacks take it
 * as `arg`. */
#ifndef GODWIT_SERVER_SENDER_ATTEMPT_H
#define GODWIT_SERVER_SENDER_ATTEMPT_H

#include "server/dkim/signing.h"
#include "server/sender/dialer.h"
#include "server/sender/http_delivery.h"
#include "server/sender/reuse.h"
#include "server/sender/sender.h"
#include "server/sender/transaction.h"
#include "storage/envelope.h"

struct sender_delivery {
    struct sender_process *sender;
    LIST_ENTRY(sender_delivery) link;
    struct job job;                           /* Points into frame, or into hooks. */
    struct transaction_recipient *recipients; /* The job's own comes first. */
    size_t recipient_count;
    struct sender_slot *slot;
    struct envelope envelope;
    const struct relay_config *relay; /* Chosen before any hook can change the sender; or NULL. */
    struct route route;
    struct body body;
    struct buf header;
    struct trace trace;
    int64_t began_ms, sending_since_ms, sent_size;
    struct attempt_hooks *hooks; /* NULL without handlers. */
    struct signing *signing;     /* NULL if it gets no signature. */
    struct span signatures;      /* They lie in `signing`. */
    bool signs_late;             /* What is signed depends on the connection, or on hooks. */

    enum delivery_phase {
        DELIVERY_SETTING_OUT, /* It waits for a chunk, signer, policy, connection or hook. */
        DELIVERY_WAITING,     /* It is ready, but the slot's current job has the connection. */
        DELIVERY_AHEAD,       /* The same, and its commands have left behind that job's dot. */
        DELIVERY_SENDING,     /* By the transaction, or by HTTP. */
        DELIVERY_PAUSING,     /* After a shortage, before it goes back to the queue. */
        DELIVERY_CONCLUDING,  /* A hook has yet to see how it went. */
    } phase;
    struct timer first_chunk_timeout, pause;
    struct timer turn_timeout; /* While it is the slot's next job. */
    struct task turn;
    struct lookup *mx_lookup;
    struct sts_waiter sts_waiter;
    bool has_policy;
    bool skipped_host; /* One of the relay's, whose policy could not be looked up. */
    struct reuse reuse;
    struct dialer *dialer; /* Outlasts its connection, in case the next host is needed. */
    struct connection *connection;
    bool rerouted; /* A hook has sent it elsewhere than the queue thinks. */
    bool reused;   /* The connection has carried another transaction. */
    struct transaction transaction;
    struct http_delivery *http;
    struct hop last_hop; /* While concluding. */

    char frame[];
};

/* acquiring.c */
bool delivery_join_slot(struct sender_delivery *delivery); /* False if it has two jobs already. */
void delivery_leave_slot(struct sender_delivery *delivery);
void delivery_find_connection(struct sender_delivery *delivery); /* And sends the message on it. */
void delivery_on_sent(void *arg);
void delivery_on_transaction_end(void *arg, const struct transaction_end *end);

/* sending.c */
/* Once the first chunk is here: has the message signed if it can be yet, and then sent. */
void delivery_sign_and_go(struct sender_delivery *delivery);
/* connection is NULL for a route by HTTP. */
void delivery_send(struct sender_delivery *delivery, struct connection *connection, bool reused);
/* Sends only the commands, on a connection that another job still has. It must be signed. */
void delivery_send_ahead(struct sender_delivery *delivery, struct connection *connection);
void delivery_take_edits(struct sender_delivery *delivery, const struct edited_job *edited);
bool delivery_needs_smtputf8(const struct sender_delivery *delivery);

/* ending.c */
void delivery_end_at(void *arg, const struct result *result, const struct hop *hop);
/* A message that is under way is cut off without its final dot. */
void delivery_end(struct sender_delivery *delivery, struct result result);
void delivery_give_back(struct sender_delivery *delivery, enum return_cause cause);
/* Reports one companion, and frees nothing. */
void delivery_return_companion(struct sender_delivery *delivery, int64_t tag);
void delivery_discard(struct sender_delivery *delivery); /* Reports nothing. */

#endif
