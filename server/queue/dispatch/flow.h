/* server/queue/dispatch/flow.h - where deliveries wait. A destination is a domain within a zone,
 * and has a flow for each name that classify.h gives. A flow keeps a bounded window of claimed rows
 * in memory, pages the rest from the store, and exists for as long as it has either. */
#ifndef GODWIT_SERVER_QUEUE_DISPATCH_FLOW_H
#define GODWIT_SERVER_QUEUE_DISPATCH_FLOW_H

#include "server/queue/dispatch/provider.h"
#include "server/queue/dispatch/sharing.h"
#include "server/queue/dispatch/waiting.h"
#include "server/queue/mail/classify.h"
#include "server/queue/mail/delivery.h"

/* Deliveries that are tried for one whose source address is not held back. */
enum { FLOW_MISSES_LIMIT = 32 };

struct destination {
    struct zone *zone;
    struct index_entry entry;
    struct index flows;
    size_t flow_count; /* This includes a flow that is being freed. */
    size_t attempts, limit;
    int64_t most_recipients;  /* That the next hop takes at once; 0 until it has refused more. */
    struct wait_list waiting; /* For an attempt to end, or for the MX hosts. */
    struct wait_list refund;  /* For room under a warm-up cap; only its timer wakes these. */
    struct mx_set mx;
    unsigned generation; /* Changes whenever its provider may have. */
    char domain[];
};

struct flow {
    struct destination *destination;
    enum flow_class class;
    struct deliveries window;
    size_t window_length;
    size_t out; /* Deliveries taken from the window that may yet come back. */

    /* aside.c's. */
    unsigned misses; /* Deliveries in a row whose source address was held back. */
    unsigned aside_credit;
    char held_source[INET6_ADDRSTRLEN];

    struct index_entry entry;
    LIST_ENTRY(flow) link;
    struct party *party; /* NULL until its provider is known; see turns.h. */
    unsigned generation; /* Its destination's, when that was found. */
    TAILQ_ENTRY(flow) turn;
    struct waiter waiter;
    struct appetite appetite;
    size_t page;
    size_t intake;           /* Rows that its window has been given. */
    bool has_turn, standing; /* turns.c's. */
    bool patient;            /* Part of a backlog: other domains are looked up first. */
    bool stalled;            /* Its last wait was a long one. */
    bool in_store;           /* The store may have due rows that are not claimed. */
    bool behind; /* It has more than a page of them, so new mail queues up after those. */
    bool claiming;
    char name[];
};

/* Any of these that changes a flow, but for flow_take(), may free it unless `out` is set. */
struct flow *flow_get(struct zone *zone, const char *domain, const char *name);
void flow_changed(struct flow *flow);
void flow_note_due(struct flow *flow);
/* False if there is no room: then the caller releases the delivery to the store. */
bool flow_offer(struct flow *flow, struct delivery *delivery);
void flow_reconfigure(struct flow *flow);

/* Uses up the flow's turn, and pages in more if that is due. False if the turn must wait. */
bool flow_begin_turn(struct flow *flow);
void flow_wait(struct flow *flow, struct wait wait);
/* Ends a wait that may be for just one address of a pool. flow_changed() must follow. */
void flow_look_again(struct flow *flow);
void flow_shelve(struct flow *flow); /* Leaves its mail in the store until its next turn. */
void flow_take(struct flow *flow, struct delivery *delivery); /* From the window. */
void flow_put_back(struct delivery *delivery, bool first);

/* The flow that the row would wait in, if it exists. */
struct flow *flow_find(const struct zone *zone, const struct store_row *row);
/* Takes the delivery out for good, if it is in the window. The flow may be gone then. */
bool flow_withdraw(struct flow *flow, struct delivery *delivery);

#endif
