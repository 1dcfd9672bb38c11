#include "server/sender/slots.h"

#include "server/ipc/link.h"

struct sender_slot *slots_hold(struct slots *slots, int64_t id)
{
    struct sender_slot *slot = index_find(&slots->by_id, KEY_OF(id));
    if (slot == NULL) {
        slot = xmalloc(sizeof *slot);
        *slot = (struct sender_slot){ .id = id, .slots = slots };
        index_add(&slots->by_id, &slot->entry, KEY_OF(slot->id), slot);
    }
    return sender_slot_hold(slot);
}

struct sender_slot *sender_slot_hold(struct sender_slot *slot)
{
    slot->holders++;
    return slot;
}

void sender_slot_release(struct sender_slot *slot)
{
    if (--slot->holders > 0)
        return;
    frame_send_number(slot->slots->queue, LINK_SLOT_CLOSED, slot->id);
    index_remove(&slot->slots->by_id, &slot->entry);
    free(slot);
}
