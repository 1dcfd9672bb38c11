/* server/queue/admin/show.c - one message with its rows, in ZoneMTA's shape and in ours. */
#include "server/queue/admin/finder.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/admin/why.h"
#include "server/queue/mail/delivery.h"

enum {
    PAGE_ROWS = 500,
    ZONEMTA_ROWS = 20000, /* ZoneMTA's answer has no pages, so it is cut here. */
};

struct showing {
    struct finder finder;
    enum shape { SHAPE_ZONEMTA, SHAPE_WHOLE, SHAPE_WHY } shape;
    int64_t room;
    json_t *answer;
};

static json_t *zonemta_deferral(const struct store_row *row)
{
    json_t *deferred = json_object();
    json_set_int(deferred, "count", row->defer_count);
    json_set_int(deferred, "first", row->first_deferred_ms);
    json_set_int(deferred, "last", row->last_deferred_ms);
    if (row->trace.len > 0)
        json_object_set_new(deferred, "log", view_trace(row->trace));
    json_set_int(deferred, "next", row->due_ms);
    json_object_set_new(deferred, "response", view_text(row->response));
    return deferred;
}

/* Our claims do not expire. The lock gets an expiry only because ZoneMTA's answer has one. */
static json_t *zonemta_lock(const struct config *config, const struct delivery *delivery)
{
    const struct store_row *row = &delivery->row;
    int64_t began_ms = wall_ms() - (elapsed_ms() - delivery->began_ms);
    char *key = xasprintf("lock %s %s", row->id, row->seq);
    json_t *lock = json_object();
    json_set_text(lock, "key", key);
    json_set_text(lock, "zone", row->zone);
    json_set_text(lock, "domain", row->domain);
    json_set_text(lock, "lockOwner", config->queue.instance_id);
    int64_t most = config_domain(config, row->domain)->max_connections;
    json_set_int(lock, "maxConnections", most > 0 ? most : SCHED_POLITE_WINDOW);
    json_set_int(lock, "ttl", HOUR_MS);
    json_set_int(lock, "expires", began_ms + HOUR_MS);
    json_object_set_new(lock, "created", json_of_time(began_ms));
    free(key);
    return lock;
}

static json_t *zonemta_row(const struct showing *showing, const struct store_row *row)
{
    const struct delivery *delivery = delivery_find(row);
    bool deferred = row->due_ms > context_now_ms(showing->finder.context);
    json_t *shown = json_object();
    json_set_text(shown, "id", row->id);
    json_set_text(shown, "seq", row->seq);
    json_set_text(shown, "zone", row->zone);
    json_set_text(shown, "recipient", row->recipient);
    json_set_text(shown, "status", deferred ? "DEFERRED" : "QUEUED");
    if (delivery != NULL && delivery->sender != NULL)
        json_object_set_new(shown, "lock", zonemta_lock(showing->finder.context->config, delivery));
    if (deferred && row->first_deferred_ms != 0)
        json_object_set_new(shown, "deferred", zonemta_deferral(row));
    return shown;
}

static json_t *own_row(const struct showing *showing, const struct found_row *found)
{
    json_t *row = view_row(found, context_now_ms(showing->finder.context));
    json_object_set_new(row, "why", why_it_waits(found));
    if (showing->finder.tenant != NULL) /* A site's figures count all tenants' mail. */
        json_object_del(json_object_get(row, "why"), "site");
    if (showing->shape == SHAPE_WHOLE) {
        view_add_summary(showing->answer, found);
        json_object_set_new(row, "fields", view_document(found->row.fields));
        json_object_set_new(row, "trace", view_trace(found->row.trace));
    }
    return row;
}

static void release(struct finder *finder)
{
    json_decref(CONTAINER_OF(finder, struct showing, finder)->answer);
}

static void finish(struct showing *showing)
{
    bool paged = showing->shape != SHAPE_ZONEMTA;
    json_object_set(showing->answer, paged ? "rows" : "messages", showing->finder.results);
    if (paged)
        json_object_set_new(showing->answer, "cursor", finder_cursor(&showing->finder));
    finder_answer(&showing->finder, 200, json_incref(showing->answer));
}

static void on_envelope(void *arg, enum store_result result, struct wire *envelope)
{
    struct showing *showing = arg;
    if (result == STORE_UNAVAILABLE) {
        finder_give_up(&showing->finder);
        return;
    }
    json_object_set_new(showing->answer, "meta", view_document(envelope->rest));
    finish(showing);
}

static void on_slice(struct finder *finder, struct wire *rows)
{
    struct showing *showing = CONTAINER_OF(finder, struct showing, finder);
    for (struct found_row found; found_row_next(rows, &found); showing->room--)
        json_array_append_new(finder->results, showing->shape == SHAPE_ZONEMTA
                                                   ? zonemta_row(showing, &found.row)
                                                   : own_row(showing, &found));
    finder->search.with_traces &= json_array_size(finder->results) < PAGE_ROWS;
    if (finder->more && showing->room > 0) {
        finder_next(finder, showing->room);
    } else if (json_array_size(finder->results) == 0 &&
               (finder->search.after.id[0] == '\0' || finder->tenant != NULL)) {
        finder_refuse(finder, 404, NO_SUCH_MESSAGE);
    } else if (showing->shape == SHAPE_WHY) {
        finish(showing);
    } else {
        struct store_op op = { .kind = STORE_ENVELOPE, .message.id = finder->search.filter.id };
        store_client_submit(showing->finder.context->reader, &op,
                            REQUEST_TIMES_OUT | REQUEST_OPTIONAL, on_envelope, showing);
    }
}

static void show(struct question *question, json_t *parameters, enum shape shape)
{
    const char *id = path_text(parameters, "id");
    if (id[0] == '\0') {
        answer_error(question, 404, NO_SUCH_MESSAGE);
        return;
    }
    struct showing *showing = finder_new(sizeof *showing, question, on_slice);
    if (showing == NULL || (shape != SHAPE_ZONEMTA &&
                            !finder_read(&showing->finder, json_object_get(parameters, "query"))))
        return;
    struct row_search *search = &showing->finder.search;
    search->filter.id = id;
    search->with_traces = shape != SHAPE_WHY;
    search->with_summaries = shape == SHAPE_WHOLE;
    search->with_senders = shape == SHAPE_WHY;
    showing->shape = shape;
    showing->room = shape == SHAPE_ZONEMTA ? ZONEMTA_ROWS : PAGE_ROWS;
    showing->finder.release = release;
    showing->answer = json_object();
    json_set_text(showing->answer, "id", shape != SHAPE_ZONEMTA ? id : NULL);
    finder_next(&showing->finder, showing->room);
}

void route_get_message(struct question *question, json_t *parameters)
{
    show(question, parameters, SHAPE_ZONEMTA);
}

void route_show(struct question *question, json_t *parameters)
{
    show(question, parameters, SHAPE_WHOLE);
}

void route_why(struct question *question, json_t *parameters)
{
    show(question, parameters, SHAPE_WHY);
}
