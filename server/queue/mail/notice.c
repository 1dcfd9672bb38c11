#include "server/queue/mail/notice.h"

#include <string.h>

#include "proto/dsn.h"
#include "server/intake/submission.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/forwarded.h"
#include "server/queue/mail/ingest.h"
#include "server/queue/mail/outcome_hooks.h"
#include "storage/blind_copy.h"

static const struct queue_context *context;

static const struct kind {
    const char *name;
    enum notify_event event;
} kinds[] = {
    [DSN_FAILED] = { "failure", NOTIFY_FAILURE },
    [DSN_DELAYED] = { "delayed", NOTIFY_DELAY },
    [DSN_RELAYED] = { "relayed", NOTIFY_SUCCESS },
    [DSN_DELIVERED] = { "delivered", NOTIFY_SUCCESS },
};

struct notice {
    struct submission *submission;
    notice_done_fn *done;
    void *arg;
    char id[QUEUE_ID_SIZE];
    char *about_id, *about_seq;
    char *tenant, *user, *tags; /* Of the message that it is about. Each may be NULL. */
    const char *kind;
};

static struct uploader *uploader;
static size_t under_way;

static void on_channel_lost(void *arg)
{
    log_error("the queue lost its own channel for notices");
    loop_stop();
}

bool notices_open(const struct queue_context *queue)
{
    context = queue;
    int fds[2];
    if (!channel_pair(fds))
        return false;
    ingest_attach(fds[0], ROLE_QUEUE);
    uploader = uploader_new(fds[1], on_channel_lost, NULL);
    return true;
}

struct uploader *notices_uploader(void)
{
    return uploader;
}

size_t notices_under_way(void)
{
    return under_way;
}

static const char *why_no_notice(const struct sent_mail *mail, enum notify_event event)
{
    const struct bounce_config *bounce = &context->config->bounce;
    if (!notify_asks_for(span_of(mail->notify), event))
        return "NOTIFY does not ask for it";
    if (!bounce->enabled)
        return "core/email-bounce is off";
    if (mail->skip_bounce)
        return "skipBounce is set";
    if (text_list_has(&bounce->disable_interfaces, span_of(mail->interface)))
        return "its interface is in disableInterfaces";
    return dsn_unwanted(mail->sender);
}

/* Hooks and core/http-bounce hear of more bounces than are mailed, as they can start no loop. */
static bool bounce_is_announced(const struct delivery *delivery, const char *sender)
{
    return dsn_unwanted(sender) == NULL && !delivery_sets(delivery, "skipBounce") &&
           !delivery_sets(delivery, "http");
}

static const struct notice_config *settings_for(const char *zone)
{
    const struct bounce_config *bounce = &context->config->bounce;
    for (size_t i = 0; i < bounce->zone_count; i++)
        if (strcmp(bounce->zones[i].for_zone, zone) == 0)
            return &bounce->zones[i];
    return &bounce->notice;
}

static char *daemon_address(const char *pattern, const char *hostname)
{
    static const char placeholder[] = "[HOSTNAME]";
    const char *found = strcasestr(pattern, placeholder);
    if (found == NULL)
        return xstrdup(pattern);
    return xasprintf("%.*s%s%s", (int)(found - pattern), pattern, hostname,
                     found + strlen(placeholder));
}

static void on_submitted(void *arg, const struct failure *failure)
{
    struct notice *notice = arg;
    const char *dropped = submission_result(notice->submission).dropped;
    if (dropped != NULL)
        event_emit("SKIPBOUNCE", FIELD_TEXT("id", notice->about_id),
                   FIELD_TEXT("seq", notice->about_seq), FIELD_TEXT("type", notice->kind),
                   FIELD_TEXT("cause", dropped), FIELD_TEXT("tenant", notice->tenant),
                   FIELD_TEXT("tags", notice->tags));
    else if (failure == NULL)
        event_emit("QUEUE_BOUNCE", FIELD_TEXT("id", notice->about_id),
                   FIELD_TEXT("seq", notice->about_seq), FIELD_TEXT("type", notice->kind),
                   FIELD_TEXT("notice", notice->id), FIELD_TEXT("tenant", notice->tenant),
                   FIELD_TEXT("tags", notice->tags));
    else
        event_emit_at(LEVEL_ERROR, "BOUNCE_SEND_FAILED", FIELD_TEXT("id", notice->about_id),
                      FIELD_TEXT("seq", notice->about_seq), FIELD_TEXT("type", notice->kind),
                      FIELD_TEXT("cause", failure->cause), FIELD_TEXT("tenant", notice->tenant),
                      FIELD_TEXT("tags", notice->tags));
    notice->done(notice->arg, failure != NULL && failure->code < 500);
    submission_free(&notice->submission);
    free(notice->about_id);
    free(notice->about_seq);
    free(notice->tenant);
    free(notice->user);
    free(notice->tags);
    free(notice);
    under_way--;
    context->progressed();
}

/* A notice about REQUIRETLS mail quotes no body, and so must not be lost for want of a protected
 * way back (RFC 8689 5). */
static void submit(struct notice *notice, const struct dsn *dsn, const char *zone,
                   enum tls_demand original)
{
    static const struct upload_events events = { .done =
                                                     on_submitted }; /* It is written in one go. */
    struct submission_setup setup = {
        .config = context->config,
        .envelope = { .id = notice->id,
                      .interface = "bounce",
                      .from = "",
                      .to = &dsn->sender,
                      .to_count = 1,
                      .trans_type = "HTTP",
                      .tenant = notice->tenant,
                      .caused_by = notice->user,
                      .time_ms = dsn->now_ms,
                      .tls_demand =
                          original == TLS_REQUIRED ? TLS_REQUIRED_IF_POSSIBLE : TLS_AS_USUAL,
                      .sending_zone = zone },
    };
    struct buf text = { 0 };
    if (original == TLS_OPTIONAL)
        buf_append_text(&text, "TLS-Required: No\r\n");
    dsn_compose(dsn, &text);
    under_way++;
    notice->submission = submission_start(uploader, &setup, &events, notice);
    submission_write(notice->submission, buf_peek(&text));
    submission_end(notice->submission);
    buf_free(&text);
}

static char *copy_of(const char *text)
{
    return text != NULL ? xstrdup(text) : NULL;
}

/* Completes the notice from `mail`, and queues it unless something speaks against that. */
static void send_if_wanted(struct dsn *dsn, const struct sent_mail *mail, const char *objection,
                           enum tls_demand original, notice_done_fn *done, void *arg)
{
    const struct kind *kind = &kinds[dsn->action];
    const char *unwanted = why_no_notice(mail, kind->event);
    if (unwanted != NULL || objection != NULL) {
        event_emit("SKIPBOUNCE", FIELD_TEXT("id", mail->id), FIELD_TEXT("seq", mail->seq),
                   FIELD_TEXT("type", kind->name),
                   FIELD_TEXT("cause", unwanted != NULL ? unwanted : objection),
                   FIELD_TEXT("tenant", mail->tenant), FIELD_TEXT("tags", mail->tags));
        done(arg, false);
        return;
    }
    struct notice *notice = xmalloc(sizeof *notice);
    *notice = (struct notice){ .done = done,
                               .arg = arg,
                               .about_id = copy_of(mail->id),
                               .about_seq = copy_of(mail->seq),
                               .tenant = copy_of(mail->tenant),
                               .user = copy_of(mail->user),
                               .tags = copy_of(mail->tags),
                               .kind = kind->name };
    queue_id_new(notice->id);
    const struct notice_config *settings = settings_for(mail->zone != NULL ? mail->zone : "");
    if (dsn->reporting_mta == NULL)
        dsn->reporting_mta = context->config->hostname;
    char *address = daemon_address(settings->daemon_address, dsn->reporting_mta);
    dsn->daemon_name = settings->daemon_name;
    dsn->daemon_address = address;
    dsn->notice_id = notice->id;
    dsn->queue_id = mail->id != NULL ? mail->id : "";
    dsn->sender = mail->sender;
    dsn->recipient = mail->recipient;
    dsn->arrival_ms = mail->arrival_ms;
    dsn->now_ms = wall_ms();
    submit(notice, dsn, settings->sending_zone, original);
    free(address);
}

/* The next hop's word of success to an SRS address ends at the interface for reports. */
bool notice_is_owed(const struct delivery *delivery, const struct outcome *outcome)
{
    return (!outcome->dsn_passed_on || forwarded_applies(delivery)) &&
           notify_asks_for(row_fields_dsn(delivery->row.fields).notify, NOTIFY_SUCCESS);
}

static enum dsn_action action_of(const struct outcome *outcome, int64_t retry_until_ms)
{
    if (outcome->verdict == VERDICT_DELIVERED)
        return outcome->by_lmtp ? DSN_DELIVERED : DSN_RELAYED;
    return retry_until_ms != 0 ? DSN_DELAYED : DSN_FAILED;
}

static const struct span *body_to_return(const struct store_message *stored,
                                         const struct envelope *envelope)
{
    bool at_hand = stored->chunk_count <= 1 && (int64_t)stored->first_chunk.len == stored->length;
    bool wanted = span_is(envelope->dsn.ret, "FULL") && envelope->tls_demand != TLS_REQUIRED;
    return at_hand && wanted ? &stored->first_chunk : NULL;
}

void notice_send(const struct delivery *delivery, const struct outcome *outcome,
                 int64_t retry_until_ms, notice_done_fn *done, void *arg)
{
    const struct store_row *row = &delivery->row;
    if (row_is_blind_copy(row->fields)) {
        done(arg, false);
        return;
    }
    enum dsn_action action = action_of(outcome, retry_until_ms);
    struct envelope envelope = delivery->message->envelope;
    struct buf header = { 0 };
    envelope_header(delivery->message->stored.envelope, &header);
    if (action == DSN_FAILED && bounce_is_announced(delivery, envelope.from)) {
        context->metrics->bounces++;
        announce_bounce(delivery, outcome, &envelope, &header);
    }

    struct dsn_rcpt asked = row_fields_dsn(row->fields);
    char *notify = span_dup(asked.notify);
    struct sent_mail mail = { .id = row->id,
                              .seq = row->seq,
                              .recipient = row->recipient,
                              .sender = envelope.from,
                              .tenant = envelope.tenant,
                              .user = envelope.user,
                              .tags = envelope.tags,
                              .interface = envelope.interface,
                              .zone = row->zone,
                              .notify = notify,
                              .skip_bounce = delivery_sets(delivery, "skipBounce"),
                              .arrival_ms =
                                  envelope.time_ms != 0 ? envelope.time_ms : row->created_ms };
    struct dsn dsn = { .action = action,
                       .reporting_mta = null_if_empty(outcome->local_name),
                       .remote_mta = outcome->mx_name != NULL ? outcome->mx_name : "",
                       .failure = &outcome->reply,
                       .envid = envelope.dsn.envid,
                       .orcpt = asked.orcpt,
                       .original_header = buf_peek(&header),
                       .original_body = body_to_return(&delivery->message->stored, &envelope),
                       .retry_until_ms = retry_until_ms };
    send_if_wanted(&dsn, &mail, delivery_sets(delivery, "http") ? "it was to go by HTTP" : NULL,
                   envelope.tls_demand, done, arg);
    free(notify);
    buf_free(&header);
}

void notice_send_late(const struct sent_mail *mail, const struct failure *reply, bool is_delay,
                      notice_done_fn *done, void *arg)
{
    struct buf header = { 0 };
    sent_mail_header(mail, &header);
    struct dsn dsn = { .action = is_delay ? DSN_DELAYED : DSN_FAILED,
                       .remote_mta = "",
                       .failure = reply,
                       .envid = span_of(mail->envid),
                       .orcpt = span_of(mail->orcpt),
                       .original_header = buf_peek(&header) };
    send_if_wanted(&dsn, mail, NULL, TLS_AS_USUAL, done, arg);
    buf_free(&header);
}
