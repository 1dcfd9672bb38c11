#include "server/queue/admin/admin.h"

#include "server/queue/admin/census.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/series.h"
#include "server/queue/mail/pause.h"
#include "server/queue/mail/suppression.h"
#include "server/queue/queue.h"

static const struct {
    const char *name;
    method_fn *run;
} methods[] = {
    { "act", route_act },
    { "blacklist", route_blacklist },
    { "clearCounters", route_clear_counters },
    { "counter", route_counter },
    { "deleteMessage", route_delete_message },
    { "fetch", route_fetch },
    { "internals", route_internals },
    { "listPauses", route_list_pauses },
    { "listSuppressed", route_list_suppressed },
    { "message", route_get_message },
    { "pause", route_pause },
    { "queued", route_queued },
    { "resume", route_resume },
    { "retryMessage", route_retry_message },
    { "search", route_search },
    { "series", route_series },
    { "show", route_show },
    { "skipDomains", route_skip_domains },
    { "status", route_status },
    { "suppress", route_suppress },
    { "unsuppress", route_unsuppress },
    { "why", route_why },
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
}

void admin_stop(void)
{
    pauses_stop();
    suppression_stop();
    census_stop();
    series_stop();
}
