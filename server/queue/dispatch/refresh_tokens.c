#include "server/queue/dispatch/refresh_tokens.h"

#include <string.h>

#include "base/clock.h"
#include "server/intake/upload.h"
#include "server/ipc/methods.h"
#include "server/ipc/token_calls.h"
#include "server/queue/client/records.h"

#define SHELF "refresh-tokens"
#define LEASE_SHELF "refresh-token-leases"
#define KEEP_MS (400 * DAY_MS) /* Longer than providers honour a token that is not used. */

enum { SPARE_KEYS = 1000 }; /* For logins that reloads have replaced. */

static const struct queue_context *context;
static json_t *written; /* The keys of this run, so that no sender can fill the store. */

struct recalling {
    struct question *question;
    const char *key;
    char lease[QUEUE_ID_SIZE];
};

static void on_recalled(void *arg, enum store_result result, struct wire *records)
{
    struct recalling *recalling = arg;
    struct store_record record;
    struct call_answer answer = { 200, "text/plain", SPAN(""), NULL };
    if (result != STORE_DONE && result != STORE_MORE)
        answer.status = 503;
    else if (store_record_next(records, &record) && strcmp(record.key, recalling->key) == 0)
        answer.body = record.value;
    answer_with(recalling->question, &answer);
    free(recalling);
}

/* It asks the writer, so that it follows whatever is on its way to be kept. A store that cannot
 * write the lease need not stop a login. */
static void on_leased(void *arg, enum store_result result, struct wire *standing)
{
    struct recalling *recalling = arg;
    if (result == STORE_DONE && !span_equal(standing->rest, span_of(recalling->lease))) {
        answer_error(recalling->question, TOKEN_IS_LEASED, "Another sender is using the token");
        free(recalling);
    } else {
        records_from(context->writer, SHELF, recalling->key, 1, REQUEST_TIMES_OUT, on_recalled,
                     recalling);
    }
}

static size_t most_keys(void)
{
    size_t count = SPARE_KEYS;
    for (size_t i = 0; i < context->config->zone_count; i++)
        count += 2 * (1 + context->config->zones[i].relay_count);
    return count;
}

static bool admit_key(const char *key)
{
    if (strlen(key) != TOKEN_KEY_LENGTH ||
        (json_object_get(written, key) == NULL && json_object_size(written) >= most_keys()))
        return false;
    json_object_set_new(written, key, json_true());
    return true;
}

static void recall(struct question *question, json_t *parameters)
{
    const char *key = text_in(parameters, "key");
    if (!admit_key(key)) {
        answer_error(question, 400, "The token cannot be kept");
        return;
    }
    struct recalling *recalling = xmalloc(sizeof *recalling);
    *recalling = (struct recalling){ .question = question, .key = key };
    queue_id_new(recalling->lease);
    struct store_record lease = { key, context_now_ms(context) + TOKEN_LEASE_MS,
                                  span_of(recalling->lease) };
    record_swap(context->writer, LEASE_SHELF, &lease, lease.value, REQUEST_TIMES_OUT, on_leased,
                recalling);
}

static void keep(struct question *question, json_t *parameters)
{
    const char *key = text_in(parameters, "key");
    struct span sealed = span_of(text_in(parameters, "sealed"));
    if (sealed.len > SEALED_TOKEN_LIMIT || !admit_key(key)) {
        answer_error(question, 400, "The token cannot be kept");
        return;
    }
    if (sealed.len > 0)
        record_put(context->writer, SHELF,
                   &(struct store_record){ key, context_now_ms(context) + KEEP_MS, sealed }, 0,
                   NULL, NULL);
    record_drop(context->writer, LEASE_SHELF, key, 0, NULL, NULL);
    answer_json(question, 200, json_object());
}

void refresh_tokens_start(const struct queue_context *queue)
{
    context = queue;
    written = json_object();
    method_add_for(FROM_SENDER, CALL_RECALL_TOKEN, recall);
    method_add_for(FROM_SENDER, CALL_KEEP_TOKEN, keep);
}
