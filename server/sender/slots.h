/* server/sender/slots.h - the connection slots that the queue has lent this sender. A slot is the
 * right to one connection. Jobs and connections hold it; when the last lets go, the queue hears
 * that it is closed. */
#ifndef GODWIT_SERVER_SENDER_SLOTS_H
#define GODWIT_SERVER_SENDER_SLOTS_H

#include "base/channel.h"
#include "base/index.h"

struct slots {
    struct channel *queue;
    struct index by_id;
};

struct sender_slot {
    int64_t id;
    size_t relay_host;             /* As in the route that its connection was opened for. */
    struct connection *connection; /* Idle or in use, and never one that is opening or closing. */
    struct sender_delivery *current, *next; /* Its jobs. The next one waits for the current one. */
    bool closing;                           /* Its connection is not to outlast its jobs. */
    struct slots *slots;
    struct index_entry entry;
    size_t holders;
};

/* The first makes the slot if it is new. */
struct sender_slot *slots_hold(struct slots *slots, int64_t id);
struct sender_slot *sender_slot_hold(struct sender_slot *slot);
void sender_slot_release(struct sender_slot *slot);

#endif
