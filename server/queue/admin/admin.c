#include "server/queue/admin/admin.h"

#include "server/queue/admin/census.h"
#include "server/queue/admin/clock_step.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/series.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/suppression.h"
#include "server/queue/queue.h"

static const struct {
    const char *name;
    method_fn *run;
} methods[] = {
#define IN_API(...)
#define IN_QUEUE(verb, path, scope, handler, takes) { #handler, handler },
#include "server/ipc/routes.list"
};

static int64_t started_ms;

int64_t admin_started_ms(void)
{
    return started_ms;
}

void admin_start(void)
{
    started_ms = wall_ms();
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        method_add(methods[i].name, methods[i].run);
    pauses_start();
    suppression_start();
    census_start();
    series_start();
    clock_step_start();
}

void admin_stop(void)
{
    pauses_stop();
    suppression_stop();
    census_stop();
    series_stop();
    clock_step_stop();
}
