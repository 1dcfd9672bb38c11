#include "server/queue/admin/admin.h"

#include "server/queue/admin/census.h"
#include "server/queue/admin/clock_step.h"
#include "server/queue/admin/resumption.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/series.h"

static const struct {
    const char *name;
    method_fn *run;
} methods[] = {
#define IN_API(...)
#define IN_QUEUE(verb, path, scope, handler, takes) { #handler, handler },
#include "server/ipc/routes.list"
};

static const struct queue_context *context;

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
