#include "storage/inventory_backend.h"

void listed_message_put(struct buf *out, const struct listed_message *message)
{
    wire_put_text(out, message->id);
    store_message_put(out, &message->stored);
    wire_put_int(out, message->at_hand);
    wire_put_int(out, message->named);
    wire_put_int(out, message->marked);
    wire_put_int(out, message->settled);
    wire_put_int(out, message->superseded);
    wire_put_int(out, message->stored_ms);
}

bool listed_message_next(struct wire *messages, struct listed_message *message)
{
    if (!wire_more(messages))
        return false;
    message->id = wire_text(messages);
    store_message_get(messages, &message->stored);
    message->at_hand = wire_int(messages) != 0;
    message->named = wire_int(messages) != 0;
    message->marked = wire_int(messages) != 0;
    message->settled = wire_int(messages) != 0;
    message->superseded = wire_int(messages) != 0;
    message->stored_ms = wire_int(messages);
    return !messages->bad;
}

void store_finding_put(struct buf *out, const struct store_finding *finding)
{
    wire_put_int(out, finding->kind);
    wire_put_text(out, finding->id);
    wire_put_text(out, finding->detail);
}

bool store_finding_next(struct wire *findings, struct store_finding *finding)
{
    if (!wire_more(findings))
        return false;
    finding->kind = (enum finding_kind)wire_int_below(findings, FINDING_KINDS);
    finding->id = wire_text(findings);
    finding->detail = wire_text(findings);
    return !findings->bad;
}

void store_user_put(struct buf *out, const struct store_user *user)
{
    wire_put_text(out, user->instance_id);
    wire_put_text(out, user->host);
    wire_put_int(out, user->leased);
}

bool store_user_next(struct wire *users, struct store_user *user)
{
    if (!wire_more(users))
        return false;
    user->instance_id = wire_text(users);
    user->host = wire_text(users);
    user->leased = wire_int(users) != 0;
    return !users->bad;
}

bool listing_admits(struct listing_budget *budget, struct store_op *op,
                    const struct store_message *message)
{
    int64_t body = message->length > STORE_REPLY_BUDGET ? STORE_REPLY_BUDGET : message->length;
    budget->bytes += (int64_t)message->envelope.len + (body > 0 ? body : 0);
    if (budget->count > 0 && (budget->count >= op->limit || budget->bytes > STORE_REPLY_BUDGET)) {
        op->result = STORE_MORE;
        return false;
    }
    budget->count++;
    return true;
}
