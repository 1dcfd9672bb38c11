#include "server/dkim/signing.h"

#include <string.h>

#include "base/clock.h"
#include "base/memo.h"
#include "proto/header.h"

/* A third round is needed only if the keys change meanwhile. */
enum { MOST_ROUNDS = 4 };

struct signing_client {
    struct signing_rules rules;
    struct buf fields, more_fields, oversigned; /* For rules.configured. */
    struct channel *queue;
    struct memo labels; /* What each source had when it was last asked, as a struct buf. */
    struct index asked;
    int64_t last_serial;
    struct buf scratch;
};

struct part {
    struct plan_part plan;
    struct signing *signing;
    int64_t serial; /* 0 unless an answer is awaited. */
    struct index_entry entry;
    int rounds;
    struct buf drafts; /* A span for each key: its field as far as "b=". */
    struct buf fields;
};

struct signing {
    struct signing_client *client;
    struct signed_message message;
    struct span header;
    struct body_digests computed;
    void (*done)(void *arg, const struct signing_end *end);
    void *arg;
    size_t count, unfinished;
    struct part parts[];
};

static struct span join_names(struct buf *joined, const struct text_list *names)
{
    for (size_t i = 0; i < names->count; i++)
        buf_printf(joined, "%s:", names->items[i]);
    return buf_peek(joined);
}

static void free_labels(void *labels)
{
    buf_free(labels);
    free(labels);
}

struct signing_client *signing_client_new(const struct config *config, struct channel *queue)
{
    const struct dkim_config *dkim = &config->dkim;
    struct signing_client *client = xcalloc(1, sizeof *client);
    client->queue = queue;
    client->rules.config = config;
    client->rules.configured = (struct dkim_order){
        .fields = join_names(&client->fields, &dkim->fields),
        .more_fields = join_names(&client->more_fields, &dkim->more_fields),
        .oversigned = join_names(&client->oversigned, &dkim->oversigned),
        .timestamp = dkim->timestamp,
        .lifetime_s = (dkim->lifetime_ms + SECOND_MS - 1) / SECOND_MS,
    };
    memo_init(&client->labels, free_labels);
    return client;
}

void signing_client_free(struct signing_client **handle)
{
    struct signing_client *client = *handle;
    *handle = NULL;
    memo_free(&client->labels);
    buf_free(&client->fields);
    buf_free(&client->more_fields);
    buf_free(&client->oversigned);
    buf_free(&client->scratch);
    free(client);
}

static bool may_go_unsigned(const struct config *config, const struct job *job, struct span header,
                            struct failure *why)
{
    if (config->dkim.required) {
        *why = signing_failure("Cannot sign: the From domain has no key, and dkim.required is set");
        return false;
    }
    if (config->dkim.key_folder != NULL) {
        log_event(LEVEL_INFO, "UNSIGNED", FIELD_TEXT("id", job->id), FIELD_TEXT("seq", job->seq),
                  FIELD_SPAN("from", span_head(header_value(header, "from"), 256)));
    }
    return true;
}

bool signing_new(struct signing **handle, struct signing_client *client,
                 const struct signed_message *message, struct span header, struct failure *why)
{
    struct plan plan;
    *handle = NULL;
    if (!client->rules.config->dkim.enabled)
        return true;
    if (!plan_make(&plan, &client->rules, message, header, why))
        return false;
    if (plan.count == 0)
        return may_go_unsigned(client->rules.config, message->job, header, why);
    struct signing *signing = xmalloc(sizeof *signing + plan.count * sizeof(struct part));
    *signing = (struct signing){ .client = client, .message = *message, .count = plan.count };
    for (size_t i = 0; i < plan.count; i++)
        signing->parts[i] = (struct part){ .plan = plan.parts[i], .signing = signing };
    *handle = signing;
    return true;
}

static void stop_waiting(struct part *part)
{
    if (part->serial != 0)
        index_remove(&part->signing->client->asked, &part->entry);
    part->serial = 0;
}

void signing_free(struct signing **handle)
{
    struct signing *signing = *handle;
    if (signing == NULL)
        return;
    *handle = NULL;
    for (struct part *part = signing->parts; part < signing->parts + signing->count; part++) {
        stop_waiting(part);
        buf_free(&part->drafts);
        buf_free(&part->fields);
    }
    free(signing);
}

static bool names_received(struct span names)
{
    while (names.len > 0)
        if (span_is(span_trim(span_cut(&names, ':')), "received"))
            return true;
    return false;
}

bool signing_may_cover_received(const struct signing *signing)
{
    for (size_t i = 0; i < signing->count; i++) {
        const struct dkim_order *order = &signing->parts[i].plan.order;
        if (names_received(order->fields) || names_received(order->more_fields) ||
            names_received(order->oversigned))
            return true;
    }
    return false;
}

/* It lasts until the client's scratch is next used. */
static struct span memo_key(const struct part *part)
{
    struct buf *key = &part->signing->client->scratch;
    buf_clear(key);
    wire_put_int(key, part->plan.source);
    wire_put_text(key, part->plan.source != KEYS_OF_RELAY ? part->plan.domain : NULL);
    wire_put_text(key, part->plan.order.selector);
    wire_put_text(key, part->plan.name);
    return buf_peek(key);
}

static bool draft(struct part *part, const struct key_label *label, struct buf *digests,
                  struct failure *why)
{
    struct signing *signing = part->signing;
    struct dkim_order order = part->plan.order;
    order.domain = label->domain[0] != '\0' ? label->domain : part->plan.domain;
    order.selector = label->selector;
    order.is_ed25519 = label->is_ed25519;
    if (!plan_body_hash(&order, &signing->message, &signing->computed, why))
        return false;
    struct buf *field = &signing->client->scratch;
    struct dkim_digest digest;
    buf_clear(field);
    if (!dkim_draft(&order, signing->header, wall_ms() / SECOND_MS, field, &digest)) {
        *why = signing_failure("Cannot sign: OpenSSL refuses the hash algorithm");
        return false;
    }
    wire_put_span(&part->drafts, buf_peek(field));
    wire_put_span(digests, (struct span){ (const char *)digest.bytes, digest.size });
    return true;
}

/* On false, nothing was asked. */
static bool ask(struct part *part, struct span labels, struct failure *why)
{
    struct signing_client *client = part->signing->client;
    struct buf digests = { 0 };
    struct wire each = { .rest = labels };
    bool drafted = true;
    buf_clear(&part->drafts);
    for (struct key_label label; drafted && key_label_next(&each, &label);)
        drafted = draft(part, &label, &digests, why);
    if (drafted) {
        part->serial = ++client->last_serial;
        index_add(&client->asked, &part->entry, KEY_OF(part->serial), part);
        sign_send_request(client->queue,
                          &(struct sign_request){ .serial = part->serial,
                                                  .tag = part->signing->message.job->tag,
                                                  .source = part->plan.source,
                                                  .domain = part->plan.domain,
                                                  .selector = part->plan.order.selector,
                                                  .name = part->plan.name,
                                                  .pem = part->plan.pem,
                                                  .labels = labels,
                                                  .digests = buf_peek(&digests) });
    }
    buf_free(&digests);
    return drafted;
}

void signing_start(struct signing *signing, struct span header,
                   void (*done)(void *arg, const struct signing_end *end), void *arg)
{
    signing->header = header;
    signing->done = done;
    signing->arg = arg;
    signing->unfinished = signing->count;
    for (struct part *part = signing->parts; part < signing->parts + signing->count; part++) {
        const struct buf *known = memo_get(&signing->client->labels, memo_key(part));
        struct failure why;
        /* A remembered key may no longer apply, so only a fresh answer can fail the message. */
        if (known == NULL || !ask(part, buf_peek(known), &why))
            ask(part, SPAN(""), &why);
    }
}

static void end_badly(struct signing *signing, enum sign_result result, struct failure why)
{
    for (size_t i = 0; i < signing->count; i++)
        stop_waiting(&signing->parts[i]);
    signing->done(signing->arg, &(struct signing_end){ .result = result, .why = why });
}

static void finish_part(struct signing *signing)
{
    if (--signing->unfinished > 0)
        return;
    struct buf *fields = &signing->parts[0].fields;
    for (size_t i = 1; i < signing->count; i++)
        buf_append(fields, buf_peek(&signing->parts[i].fields));
    struct signing_end end = { .result = SIGN_DONE, .fields = buf_peek(fields) };
    if (end.fields.len == 0 && !may_go_unsigned(signing->client->rules.config, signing->message.job,
                                                signing->header, &end.why))
        end.result = SIGN_FAILED;
    signing->done(signing->arg, &end);
}

static void take_signatures(struct part *part, struct span packed)
{
    struct wire drafts = { .rest = buf_peek(&part->drafts) }, signatures = { .rest = packed };
    while (wire_more(&drafts)) {
        buf_append(&part->fields, wire_span(&drafts));
        dkim_complete(wire_span(&signatures), &part->fields);
    }
    if (wire_finished(&signatures))
        finish_part(part->signing);
    else
        end_badly(part->signing, SIGN_FAILED,
                  signing_failure("Cannot sign: the signer's answer is malformed"));
}

static void take_labels(struct part *part, struct span labels)
{
    struct buf *kept = xcalloc(1, sizeof *kept);
    buf_append(kept, labels);
    memo_put(&part->signing->client->labels, memo_key(part), kept, DAY_MS);
    struct failure why = signing_failure("Cannot sign: the keys keep changing");
    if (labels.len == 0)
        finish_part(part->signing);
    else if (++part->rounds == MOST_ROUNDS || !ask(part, labels, &why))
        end_badly(part->signing, SIGN_FAILED, why);
}

static struct failure failure_of(const struct part *part, const char *problem)
{
    static const char *const sources[] = { [KEYS_OF_RELAY] = "core/dkim",
                                           [KEYS_OF_TENANT] = "the tenant's key",
                                           [KEYS_OF_FOLDER] = "dkim.keyFolder" };
    if (part->plan.source == KEYS_OF_MESSAGE)
        return signing_failure("Cannot sign with dkim.keys[%td]: %s", part - part->signing->parts,
                               problem);
    return signing_failure("Cannot sign with %s: %s", sources[part->plan.source], problem);
}

bool signing_client_take_answer(struct signing_client *client, struct wire *payload)
{
    struct sign_answer answer;
    if (!sign_read_answer(payload, &answer))
        return false;
    struct part *part = index_find(&client->asked, KEY_OF(answer.serial));
    if (part == NULL)
        return true; /* It was cancelled. */
    stop_waiting(part);
    if (answer.result == SIGN_DONE)
        take_signatures(part, answer.signatures);
    else if (answer.result == SIGN_OTHER_KEYS)
        take_labels(part, answer.labels);
    else if (answer.result == SIGN_NOT_OWNED)
        finish_part(part->signing);
    else
        end_badly(part->signing, answer.result == SIGN_FAILED ? SIGN_FAILED : SIGN_LATER,
                  failure_of(part, answer.problem));
    return true;
}
