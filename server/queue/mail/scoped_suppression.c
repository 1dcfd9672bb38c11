#include "server/queue/mail/scoped_suppression.h"

#include "proto/header.h"
#include "server/config/policy/mail_rules.h"
#include "server/event/event.h"
#include "server/queue/mail/outcome.h"
#include "server/queue/suppress/filter.h"
#include "server/queue/tenant/journal.h"
#include "storage/blind_copy.h"

static const struct queue_context *context;

void scoped_suppression_start(const struct queue_context *queue)
{
    context = queue;
    entry_filter_start(queue);
}

bool suppression_is_usual_for(const char *tenant)
{
    return tenant != NULL || context->config->return_domain != NULL;
}

/* Learning */

struct lesson {
    struct suppression_entry entry;
    json_t *about;
    suppressed_fn *done;
    void *arg;
};

static void on_learnt(void *arg, bool stored)
{
    struct lesson *lesson = arg;
    const struct suppression_entry *entry = &lesson->entry;
    if (stored)
        event_emit("SUPPRESSED", FIELD_TEXT("id", json_get_text(lesson->about, "id")),
                   FIELD_TEXT("seq", json_get_text(lesson->about, "seq")),
                   FIELD_TEXT("address", entry->address),
                   FIELD_TEXT("list", null_if_empty(entry->list)),
                   FIELD_TEXT("reason", suppression_reason_name(entry->reason)),
                   FIELD_TEXT("tenant", json_get_text(lesson->about, "tenant")));
    if (lesson->done != NULL)
        lesson->done(lesson->arg, stored);
    json_decref(lesson->about);
    free(lesson);
}

void suppress_because(const struct sent_mail *mail, enum suppression_reason reason,
                      suppressed_fn *done, void *arg)
{
    struct suppression_entry entry = { .reason = reason };
    struct owner owner;
    bool wanted = reason == REASON_UNSUBSCRIBE || (context->config->suppression.automatic &&
                                                   suppression_is_usual_for(mail->tenant));
    bool undecided = wanted && mail->tenant != NULL && !tenants_are_loaded();
    if (!wanted || undecided || !owner_find(mail->tenant, &owner) ||
        !suppression_set_address(&entry, span_of(mail->recipient))) {
        if (done != NULL)
            done(arg, !undecided);
        return;
    }
    if (reason == REASON_UNSUBSCRIBE)
        suppression_set_list(&entry, span_of(mail->list));
    struct lesson *lesson = xmalloc(sizeof *lesson);
    *lesson = (struct lesson){ entry, json_object(), done, arg };
    json_set_text(lesson->about, "id", mail->id);
    json_set_text(lesson->about, "seq", mail->seq);
    json_set_text(lesson->about, "tenant", mail->tenant);
    scoped_add(context, &owner, &lesson->entry, 1, REQUEST_TIMES_OUT, on_learnt, lesson);
}

static bool is_notice(const struct delivery *delivery)
{
    const struct envelope *envelope = &delivery->message->envelope;
    return span_of(envelope->from).len == 0 && span_is(span_of(envelope->interface), "bounce");
}

/* A deleted tenant's mail has lost its name, and must not pass for the operator's. The address
 * of a blind copy or a redirection is not the sender's choice. */
static bool is_exempt(const struct delivery *delivery)
{
    return is_notice(delivery) || row_is_blind_copy(delivery->row.fields) ||
           mail_redirect(context->config) != NULL || delivery->message->orphaned != NOT_ORPHANED;
}

void suppress_dead_recipient(const struct delivery *delivery)
{
    if (!is_exempt(delivery))
        suppress_because(&(struct sent_mail){ .id = delivery->row.id,
                                              .seq = delivery->row.seq,
                                              .recipient = delivery->row.recipient,
                                              .tenant = delivery->message->envelope.tenant },
                         REASON_DEAD, NULL, NULL);
}

/* Screening */

void delivery_list(const struct delivery *delivery, struct suppression_entry *entry)
{
    bson_iter_t found;
    entry->list[0] = '\0';
    if (delivery_field(delivery, "list", &found) && BSON_ITER_HOLDS_UTF8(&found))
        suppression_set_list(entry, span_of(bson_iter_utf8(&found, NULL)));
    if (entry->list[0] != '\0')
        return;
    struct buf header = { 0 };
    envelope_header(delivery->message->stored.envelope, &header);
    suppression_set_list(entry, header_value(buf_peek(&header), "List-Id"));
    buf_free(&header);
}

/* While tenants are being read, their mail is held back anyway, and is screened again later. */
static bool needs_look_up(const struct delivery *delivery, struct owner *owner,
                          struct suppression_entry *mail)
{
    return !entry_filter_is_empty() && !is_exempt(delivery) &&
           owner_find(delivery->message->envelope.tenant, owner) &&
           suppression_set_address(mail, span_of(delivery->row.recipient)) &&
           !scoped_is_clear(owner, mail);
}

bool scoped_suppression_is_clear(const struct delivery *delivery)
{
    struct owner owner;
    struct suppression_entry mail;
    return !needs_look_up(delivery, &owner, &mail);
}

static void on_matched(void *arg, enum scoped_match match, enum suppression_reason reason)
{
    struct delivery *delivery = arg;
    if (match != SCOPED_CLEAR)
        delivery->suppressed = match == SCOPED_STOPPED ? SUPPRESSED_IN_SCOPE : SUPPRESSION_UNKNOWN;
    delivery->suppressed_for = reason;
    delivery->screened(delivery);
}

void scoped_suppression_screen(struct delivery *delivery)
{
    struct owner owner;
    struct suppression_entry mail;
    if (delivery->suppressed == NOT_SUPPRESSED && needs_look_up(delivery, &owner, &mail)) {
        delivery_list(delivery, &mail);
        scoped_match(context, &owner, &mail, on_matched, delivery);
    } else {
        delivery->screened(delivery);
    }
}

void scoped_suppression_refuse(struct delivery *delivery)
{
    static const char *const causes[] = {
        [REASON_COMPLAINT] = "the recipient has reported earlier mail as spam",
        [REASON_DEAD] = "earlier mail bounced because the address does not exist",
        [REASON_MANUAL] = "the address was put on the suppression list",
        [REASON_UNSUBSCRIBE] = "the recipient has unsubscribed from this list",
    };
    if (delivery->suppressed != SUPPRESSED_IN_SCOPE)
        delivery->suppressed_for = REASON_MANUAL;
    enum suppression_reason reason = delivery->suppressed_for;
    outcome_apply(delivery, &(struct outcome){ .verdict = VERDICT_REJECTED,
                                               .reply = failure_local(
                                                   FAILED_MESSAGE, 550, STATUS(5, 7, 1),
                                                   "Suppressed (%s): %s",
                                                   suppression_reason_name(reason), causes[reason]),
                                               .category = CATEGORY_SUPPRESSED });
}
