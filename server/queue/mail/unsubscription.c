#include "server/queue/mail/unsubscription.h"

#include "proto/header.h"
#include "proto/unsubscribe_token.h"
#include "server/config/unsubscribe.h"
#include "server/ipc/methods.h"
#include "server/queue/client/records.h"
#include "server/queue/mail/feedback.h"
#include "server/queue/mail/return_path.h"
#include "server/queue/mail/scoped_suppression.h"
#include "server/queue/tenant/journal.h"

static const struct queue_context *context;

static bool needs_link(const struct delivery *delivery)
{
    struct suppression_entry mail;
    delivery_list(delivery, &mail);
    if (mail.list[0] == '\0')
        return false;
    struct buf header = { 0 };
    envelope_header(delivery->message->stored.envelope, &header);
    bool has_own = header_count(buf_peek(&header), "List-Unsubscribe") > 0;
    buf_free(&header);
    return !has_own;
}

bool unsubscription_is_offered(const struct delivery *delivery)
{
    return unsubscribe_is_on(delivery->context->config) && needs_link(delivery);
}

/* Whoever sets a return domain expects the whole loop, but HTTPS needs a certificate too. */
static void warn_of_missing_link(const struct delivery *delivery)
{
    static bool warned;
    const struct config *config = delivery->context->config;
    if (warned || config->return_domain == NULL || unsubscribe_is_on(config) ||
        !needs_link(delivery))
        return;
    warned = true;
    log_warn("mail that names a list, such as %s, is leaving without the unsubscription link that "
             "Gmail and Yahoo require; set unsubscribe.cert and unsubscribe.key to a certificate "
             "for %s, or unsubscribe.url if a proxy ends TLS",
             delivery->row.id, config->return_domain);
}

void unsubscription_write_url(const struct delivery *delivery, const char *secret, char *url,
                              size_t size)
{
    const struct store_row *row = &delivery->row;
    struct owner owner;
    struct suppression_entry mail;
    url[0] = '\0';
    warn_of_missing_link(delivery);
    if (!unsubscription_is_offered(delivery) ||
        !owner_find(delivery->message->envelope.tenant, &owner))
        return;
    delivery_list(delivery, &mail);
    struct buf text = { 0 };
    unsubscribe_append_url(delivery->context->config, &text);
    buf_append_text(&text, UNSUBSCRIBE_PATH);
    struct unsubscription what = { owner.text, mail.list, row->recipient, row->id, row->seq };
    if (unsubscribe_token_make(secret, &what, &text) && buf_len(&text) < size)
        span_copy(url, size, buf_peek(&text));
    else
        log_warn("%s.%s has no unsubscription link: it would be too long, or OpenSSL lacks AES-SIV",
                 row->id, row->seq);
    buf_free(&text);
}

/* One request to the listener. */
struct click {
    struct question *question;
    const json_t *parameters;
    struct buf plain;
    struct unsubscription what;
    struct delivery_token token;
    struct owner owner;
    struct suppression_entry entry;
    char tenant[ENVELOPE_TENANT_SIZE];
};

/* Only the first answer is sent. */
static void answer_click(struct click *click, int status)
{
    if (click->question != NULL)
        answer_json(click->question, status,
                    json_pack("{so}", "list", json_of_text(click->entry.list)));
    click->question = NULL;
    click->parameters = NULL;
}

static void end_click(struct click *click, int status)
{
    answer_click(click, status);
    buf_free(&click->plain);
    free(click);
}

/* While the delivery is remembered, its event also has its sender, Message-ID and tags. */
static void on_traced(void *arg, enum trace_result result, const struct sent_mail *known)
{
    struct click *click = arg;
    struct sent_mail mail = { .id = click->what.id,
                              .seq = click->what.seq,
                              .recipient = click->what.recipient,
                              .tenant = null_if_empty(click->tenant) };
    if (known != NULL)
        mail = *known;
    mail.list = click->what.list;
    feedback_emit(FEEDBACK_UNSUBSCRIBED, &mail, NULL);
    end_click(click, 200);
}

static void announce(struct click *click)
{
    return_path_trace(context, (const char *const[]){ click->token.text }, 1, on_traced, click);
}

static void look_up(struct click *click, unsigned flags, request_done_fn *done)
{
    struct buf key = { 0 };
    entry_key(&click->owner, &click->entry, &key);
    records_from(context->writer, ENTRY_SHELF, buf_text(&key), 1, flags, done, click);
    buf_free(&key);
}

static bool holds_entry(const struct click *click, struct wire *reply)
{
    struct store_record record;
    struct buf key = { 0 };
    entry_key(&click->owner, &click->entry, &key);
    bool held = store_record_next(reply, &record) && record.expires_ms == 0 &&
                span_equal(span_of(record.key), buf_peek(&key));
    buf_free(&key);
    return held;
}

static void on_looked_again(void *click, enum store_result result, struct wire *reply)
{
    if ((result == STORE_DONE || result == STORE_MORE) && holds_entry(click, reply))
        announce(click);
    else
        end_click(click, 503);
}

/* A write that timed out may have landed, and then no repeat would bring the event. So the entry is
 * looked for once the store is back, ahead of any repeat. */
static void on_stored(void *arg, bool stored)
{
    struct click *click = arg;
    if (stored) {
        announce(click);
        return;
    }
    answer_click(click, 503);
    look_up(click, 0, on_looked_again);
}

/* A repeated request writes nothing, and is no second event. */
static void on_looked_up(void *arg, enum store_result result, struct wire *reply)
{
    struct click *click = arg;
    if (result != STORE_DONE && result != STORE_MORE)
        end_click(click, 503);
    else if (holds_entry(click, reply))
        end_click(click, 200);
    else
        scoped_add(context, &click->owner, &click->entry, 1, REQUEST_TIMES_OUT, on_stored, click);
}

static void unsubscribe(struct click *click)
{
    struct span owner = span_of(click->what.owner), name = span_cut(&owner, ':');
    span_copy(click->tenant, sizeof click->tenant, owner.len > 0 ? name : SPAN(""));
    span_copy(click->owner.text, sizeof click->owner.text, span_of(click->what.owner));
    if (!owner_exists(span_of(click->what.owner))) {
        end_click(click, tenants_are_current() ? 200 : 503); /* A deleted tenant sends no more. */
        return;
    }
    look_up(click, REQUEST_TIMES_OUT, on_looked_up);
}

static void on_secret(void *arg, const char *secret)
{
    struct click *click = arg;
    const struct unsubscription *what = &click->what;
    struct span token = span_of(text_in(click->parameters, "token"));
    if (secret == NULL) {
        end_click(click, 503);
    } else if (!unsubscribe_token_read(secret, token, &click->plain, &click->what) ||
               !suppression_set_address(&click->entry, span_of(what->recipient))) {
        end_click(click, 404);
    } else {
        span_copy(click->entry.list, sizeof click->entry.list, span_of(what->list));
        click->token = delivery_token_make(secret, what->id, what->seq, what->recipient);
        if (json_is_true(json_object_get(click->parameters, "act")))
            unsubscribe(click);
        else
            end_click(click, 200);
    }
}

/* Takes {"token", "act"}, and answers {"list"}. Without "act", it only checks the token. */
static void on_click(struct question *question, json_t *parameters)
{
    struct click *click = xmalloc(sizeof *click);
    *click = (struct click){ question, parameters, .entry.reason = REASON_UNSUBSCRIBE };
    return_path_with_secret(context, on_secret, click);
}

void unsubscription_start(const struct queue_context *queue)
{
    context = queue;
    method_add_for(FROM_UNSUBSCRIBE, "unsubscribe", on_click);
}
