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

bool unsubscription_is_offered(const struct delivery *delivery)
{
    if (!unsubscribe_is_on(delivery->context->config))
        return false;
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

void unsubscription_write_url(const struct delivery *delivery, const char *secret, char *url,
                              size_t size)
{
    const struct store_row *row = &delivery->row;
    struct owner owner;
    struct suppression_entry mail;
    url[0] = '\0';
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

static void end_click(struct click *click, int status)
{
    answer_json(click->question, status,
                json_pack("{so}", "list", json_of_text(click->entry.list)));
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

static void on_stored(void *arg, bool stored)
{
    struct click *click = arg;
    if (stored)
        return_path_trace(context, (const char *const[]){ click->token.text }, 1, on_traced, click);
    else
        end_click(click, 503);
}

/* A repeated request writes nothing, and is no second event. */
static void on_looked_up(void *arg, enum store_result result, struct wire *reply)
{
    struct click *click = arg;
    struct store_record record;
    struct buf key = { 0 };
    entry_key(&click->owner, &click->entry, &key);
    if (result != STORE_DONE && result != STORE_MORE)
        end_click(click, 503);
    else if (store_record_next(reply, &record) && record.expires_ms == 0 &&
             span_equal(span_of(record.key), buf_peek(&key)))
        end_click(click, 200);
    else
        scoped_add(context, &click->owner, &click->entry, 1, on_stored, click);
    buf_free(&key);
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
    struct buf key = { 0 };
    entry_key(&click->owner, &click->entry, &key);
    records_from(context->writer, ENTRY_SHELF, buf_text(&key), 1, REQUEST_TIMES_OUT, on_looked_up,
                 click);
    buf_free(&key);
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
