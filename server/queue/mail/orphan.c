#include "server/queue/mail/orphan.h"

#include "server/queue/mail/outcome.h"
#include "server/queue/tenant/journal.h"

static void bounce(struct delivery *delivery)
{
    outcome_apply(delivery,
                  &(struct outcome){ .verdict = VERDICT_REJECTED,
                                     .reply = failure_local(FAILED_MESSAGE, 554, STATUS(5, 7, 1),
                                                            "The sender's account has been closed"),
                                     .category = "other" });
}

static void drop(struct delivery *delivery)
{
    outcome_dropped(delivery, "DELETED", "Its tenant was deleted", NULL);
}

bool orphan_is_undecided(const struct delivery *delivery)
{
    return delivery->message->envelope.tenant != NULL && !tenants_are_loaded();
}

void orphan_disown(const struct delivery *delivery)
{
    struct message *message = delivery->message;
    const char *tenant = message->envelope.tenant;
    if (tenant != NULL && tenants_are_loaded() &&
        tenant_was_deleted(tenant, delivery->row.created_ms)) {
        message->orphaned = tenant_mail_is_dropped(tenant) ? ORPHAN_DROPPED : ORPHAN_BOUNCED;
        message->envelope.tenant = NULL;
    }
}

delivery_fn *orphan_ending(const struct delivery *delivery)
{
    const struct message *message = delivery->message;
    orphan_disown(delivery);
    if (message->orphaned == NOT_ORPHANED)
        return NULL;
    if (message->orphaned == ORPHAN_DROPPED)
        return drop;
    /* A notice that was queued before the deletion is still owed to its sender. */
    bool is_notice = message->envelope.from[0] == '\0' &&
                     span_is(span_of(message->envelope.interface), "bounce");
    return is_notice ? NULL : bounce;
}
