#include "server/api/batch/ledger.h"

#include <stdio.h>

enum { PART_SIZE = QUEUE_ID_SIZE + 24 };

static json_t *ticket_of(const struct ledger *ledger)
{
    return ledger->idempotency.reservation.ticket;
}

static json_t *part_of(const struct ledger *ledger, size_t index, json_t *answer)
{
    char part[PART_SIZE];
    snprintf(part, sizeof part, " %s %zu", ledger->batch, index);
    return json_pack("{sOsss{sO}}", "ticket", ticket_of(ledger), "part", part, "value", "reply",
                     answer);
}

/* NULL after a reply. */
static json_t *read_answer(struct ledger *ledger, const struct call_answer *answer)
{
    struct request *request = ledger->idempotency.request;
    if (answer->status == 200)
        return json_read(answer->body, NULL);
    reply_header(request, "Retry-After", "1");
    reply_with(request, answer->status, answer->content_type, answer->body);
    return NULL;
}

/* False after a reply. */
static bool is_for_this_body(const struct ledger *ledger, const json_t *kept)
{
    bool same = json_equal(json_object_get(kept, "fingerprint"), ledger->idempotency.fingerprint);
    if (!same)
        reply_error(ledger->idempotency.request, 422, KEY_MISUSED);
    return same;
}

/* The key itself comes before its parts. False after a reply. */
static bool take_record(struct ledger *ledger, struct span part, const json_t *kept)
{
    uint64_t index;
    if (part.len == 0) {
        ledger->is_repeat = true;
        span_copy(ledger->batch, sizeof ledger->batch, span_of(text_in(kept, "batch")));
        return is_for_this_body(ledger, kept);
    }
    span_cut(&part, ' ');
    if (span_equal(span_cut(&part, ' '), span_of(ledger->batch)) && span_to_u64(part, &index) &&
        index < BATCH_LIMIT && ledger->answers[index] == NULL)
        ledger->answers[index] = json_incref(json_object_get(kept, "reply"));
    return true;
}

static void read_page(struct ledger *ledger, json_t *after);

static void on_page(void *arg, const struct call_answer *answer)
{
    struct ledger *ledger = arg;
    json_t *page = read_answer(ledger, answer), *kept;
    bool good = page != NULL;
    const char *part;
    json_object_foreach (json_object_get(page, "parts"), part, kept)
        good = good && take_record(ledger, span_of(part), kept);
    if (good && ledger->is_repeat && json_object_get(page, "after") != NULL)
        read_page(ledger, json_object_get(page, "after"));
    else if (good)
        ledger->proceed(ledger->idempotency.request);
    json_decref(page);
}

static void read_page(struct ledger *ledger, json_t *after)
{
    call_queue(&ledger->call, "api.listParts",
               json_pack("{sOsO*}", "ticket", ticket_of(ledger), "after", after), on_page, ledger);
}

void ledger_recall(struct ledger *ledger, void (*proceed)(struct request *request))
{
    ledger->proceed = proceed;
    queue_id_new(ledger->batch);
    idempotency_end_body(&ledger->idempotency);
    if (ticket_of(ledger) != NULL)
        read_page(ledger, NULL);
    else
        proceed(ledger->idempotency.request);
}

static void on_opened(void *arg, const struct call_answer *answer)
{
    struct ledger *ledger = arg;
    struct request *request = ledger->idempotency.request;
    json_t *kept = read_answer(ledger, answer);
    if (kept != NULL && is_for_this_body(ledger, kept)) {
        /* Another node may have come first. Its parts then keep this request from sending twice. */
        span_copy(ledger->batch, sizeof ledger->batch, span_of(text_in(kept, "batch")));
        ledger->proceed(request);
    }
    json_decref(kept);
}

void ledger_open(struct ledger *ledger, void (*proceed)(struct request *request))
{
    ledger->proceed = proceed;
    if (ticket_of(ledger) == NULL || ledger->is_repeat) {
        proceed(ledger->idempotency.request);
        return;
    }
    /* Its `reply` makes another route see that the key is used. */
    call_queue(&ledger->call, "api.keepPart",
               json_pack("{sOsss{sOsss{}}}", "ticket", ticket_of(ledger), "part", "", "value",
                         "fingerprint", ledger->idempotency.fingerprint, "batch", ledger->batch,
                         "reply"),
               on_opened, ledger);
}

/* This goes down the same channel as the commit, and so arrives before it. */
void ledger_bind(struct ledger *ledger, size_t index, json_t *answer)
{
    if (ticket_of(ledger) == NULL)
        return;
    json_t *parameters = part_of(ledger, index, answer);
    json_object_set(parameters, "id", json_object_get(answer, "id"));
    settle_with_queue(NULL, "api.bindKey", parameters, NULL, NULL);
}

bool ledger_keep(struct ledger *ledger, size_t index, json_t *answer, struct call **call,
                 call_done_fn *done, void *arg)
{
    if (ticket_of(ledger) != NULL)
        settle_with_queue(call, "api.keepPart", part_of(ledger, index, answer), done, arg);
    return ticket_of(ledger) != NULL;
}

void ledger_end(struct ledger *ledger)
{
    call_cancel(&ledger->call);
    idempotency_end(&ledger->idempotency);
    for (size_t i = 0; i < BATCH_LIMIT; i++)
        json_decref(ledger->answers[i]);
}
