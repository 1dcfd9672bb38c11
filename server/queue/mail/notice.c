#include "server/queue/mail/notice.h"

#include <string.h>

#include "proto/dsn.h"
#include "server/intake/submission.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/ingest.h"
#include "server/queue/mail/outcome_hooks.h"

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

size_t notices_under_way(void)
{
    return under_way;
}

static const char *why_no_notice(const struct delivery *delivery, const struct envelope *envelope,
                                 enum notify_event event)
{
    const struct bounce_config *bounce = &context->config->bounce;
    struct span notify = row_fields_dsn(delivery->row.fields).notify;
    if (!notify_asks_for(notify, event))
        return "NOTIFY does not ask for it";
    if (!bounce->enabled)
        return "core/email-bounce is off";
    if (delivery_sets(delivery, "skipBounce"))
        return "skipBounce is set";
    if (delivery_sets(delivery, "http"))
        return "it was to go by HTTP";
    if (text_list_has(&bounce->disable_interfaces, span_of(envelope->interface)))
        return "its interface is in disableInterfaces";
    return dsn_unwanted(envelope->from);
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

static void submit(struct notice *notice, const struct dsn *dsn, const char *zone)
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
                      .sending_zone = zone },
    };
    struct buf text = { 0 };
    dsn_compose(dsn, &text);
    under_way++;
    notice->submission = submission_start(uploader, &setup, &events, notice);
    submission_write(notice->submission, buf_peek(&text));
    submission_end(notice->submission);
    buf_free(&text);
}

static void compose_and_submit(struct notice *notice, struct dsn *dsn, const struct store_row *row,
                               const struct outcome *outcome)
{
    const struct notice_config *settings = settings_for(row->zone);
    bool named = outcome->local_name != NULL && outcome->local_name[0] != '\0';
    dsn->reporting_mta = named ? outcome->local_name : context->config->hostname;
    char *address = daemon_address(settings->daemon_address, dsn->reporting_mta);
    dsn->daemon_name = settings->daemon_name;
    dsn->daemon_address = address;
    dsn->notice_id = notice->id;
    dsn->queue_id = row->id;
    dsn->recipient = row->recipient;
    dsn->orcpt = row_fields_dsn(row->fields).orcpt;
    dsn->remote_mta = outcome->mx_name != NULL ? outcome->mx_name : "";
    dsn->failure = &outcome->reply;
    dsn->now_ms = wall_ms();
    submit(notice, dsn, settings->sending_zone);
    free(address);
}

bool notice_is_owed(const struct delivery *delivery, const struct outcome *outcome)
{
    return !outcome->dsn_passed_on &&
           notify_asks_for(row_fields_dsn(delivery->row.fields).notify, NOTIFY_SUCCESS);
}

static enum dsn_action action_of(const struct outcome *outcome, int64_t retry_until_ms)
{
    if (outcome->verdict == VERDICT_DELIVERED)
        return outcome->by_lmtp ? DSN_DELIVERED : DSN_RELAYED;
    return retry_until_ms != 0 ? DSN_DELAYED : DSN_FAILED;
}

static const struct span *body_to_return(const struct store_message *stored, struct span ret)
{
    bool at_hand = stored->chunk_count <= 1 && (int64_t)stored->first_chunk.len == stored->length;
    return at_hand && span_is(ret, "FULL") ? &stored->first_chunk : NULL;
}

void notice_send(const struct delivery *delivery, const struct outcome *outcome,
                 int64_t retry_until_ms, notice_done_fn *done, void *arg)
{
    const struct store_row *row = &delivery->row;
    enum dsn_action action = action_of(outcome, retry_until_ms);
    const char *kind = kinds[action].name;
    struct envelope envelope = delivery->message->envelope;
    struct buf header = { 0 };
    envelope_header(delivery->message->stored.envelope, &header);
    if (action == DSN_FAILED && bounce_is_announced(delivery, envelope.from)) {
        context->metrics->bounces++;
        announce_bounce(delivery, outcome, &envelope, &header);
    }

    const char *unwanted = why_no_notice(delivery, &envelope, kinds[action].event);
    if (unwanted != NULL) {
        event_emit("SKIPBOUNCE", FIELD_TEXT("id", row->id), FIELD_TEXT("seq", row->seq),
                   FIELD_TEXT("type", kind), FIELD_TEXT("cause", unwanted),
                   FIELD_TEXT("tenant", envelope.tenant), FIELD_TEXT("tags", envelope.tags));
        done(arg, false);
    } else {
        struct notice *notice = xmalloc(sizeof *notice);
        *notice =
            (struct notice){ .done = done,
                             .arg = arg,
                             .about_id = xstrdup(row->id),
                             .about_seq = xstrdup(row->seq),
                             .tenant = envelope.tenant != NULL ? xstrdup(envelope.tenant) : NULL,
                             .tags = envelope.tags != NULL ? xstrdup(envelope.tags) : NULL,
                             .user = envelope.user != NULL ? xstrdup(envelope.user) : NULL,
                             .kind = kind };
        queue_id_new(notice->id);
        struct dsn dsn = { .action = action,
                           .sender = envelope.from,
                           .original_header = buf_peek(&header),
                           .original_body =
                               body_to_return(&delivery->message->stored, envelope.dsn.ret),
                           .envid = envelope.dsn.envid,
                           .arrival_ms = envelope.time_ms != 0 ? envelope.time_ms : row->created_ms,
                           .retry_until_ms = retry_until_ms };
        compose_and_submit(notice, &dsn, row, outcome);
    }
    buf_free(&header);
}
