#include "server/queue/admin/admin.h"

#include <string.h>

#include "server/queue/admin/census.h"
#include "server/queue/admin/clock_step.h"
#include "server/queue/admin/resumption.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/series.h"
#include "server/queue/client/records.h"

static const struct queue_context *context;

static bool fills_path(const json_t *values, const char *path)
{
    bool filled = true;
    for (struct span rest = span_of(path); filled && rest.len > 0;) {
        struct span part = span_cut(&rest, '/');
        if (span_starts(part, ":")) {
            char *name = span_dup(span_skip(part, 1));
            filled = json_is_string(json_object_get(values, name));
            free(name);
        }
    }
    return filled;
}

struct change {
    method_fn *run;
    struct question *question;
    json_t *parameters;
};

static void on_probed(void *arg, enum store_result result, struct wire *reply)
{
    struct change *change = arg;
    if (result == STORE_UNAVAILABLE)
        answer_store_away(change->question);
    else
        change->run(change->question, change->parameters);
    free(change);
}

/* A change begins only once the writer has answered a read. A store that has just gone away thus
 * never gets it, and the refusal is true. */
static void run_change(method_fn *run, struct question *question, json_t *parameters)
{
    if (store_client_down(context->writer)) {
        answer_store_away(question);
        return;
    }
    struct change *change = xmalloc(sizeof *change);
    *change = (struct change){ run, question, parameters };
    records_from(context->writer, "probe", "", 1, REQUEST_TIMES_OUT, on_probed, change);
}

/* Handlers count on their path's parameters, which an API that was taken over may leave out. */
static void run_route(method_fn *run, const char *verb, const char *path, struct question *question,
                      json_t *parameters)
{
    if (!fills_path(json_object_get(parameters, "path"), path))
        answer_error(question, 400, "The call does not fit its route");
    else if (strcmp(verb, "GET") == 0)
        run(question, parameters);
    else
        run_change(run, question, parameters);
}

#define IN_API(...)
#define IN_QUEUE(verb, path, scope, handler, takes)                                                \
    static void checked_##handler(struct question *question, json_t *parameters)                   \
    {                                                                                              \
        run_route(handler, verb, path, question, parameters);                                      \
    }
#include "server/ipc/routes.list"

static const struct {
    const char *name;
    method_fn *run;
} methods[] = {
#define IN_API(...)
#define IN_QUEUE(verb, path, scope, handler, takes) { #handler, checked_##handler },
#include "server/ipc/routes.list"
};

const struct queue_context *admin_context(void)
{
    return context;
}

void admin_start(const struct queue_context *given)
{
    context = given;
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        method_add(methods[i].name, methods[i].run);
    census_start(context);
    series_start(context);
    clock_step_start(context);
    resumption_start(context);
}

void admin_stop(void)
{
    census_stop();
    series_stop();
    clock_step_stop();
    resumption_stop();
}
