#include "server/queue/admin/series.h"

#include <string.h>

#include "server/queue/admin/census.h"
#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/dispatch/traffic.h"

enum { POINTS = 361, TICK_MS = 10000, ZONES_LIMIT = 100 };

static const struct scale {
    const char *name;
    int64_t ticks; /* From one point to the next. */
} scales[] = { { "hour", 1 }, { "day", 24 } };

struct point {
    int64_t time_ms; /* 0 until it is taken. */
    struct counters counters;
    struct backlog backlog;
};

struct series {
    char *zone; /* NULL for all together. */
    struct point rings[COUNT_OF(scales)][POINTS];
};

static struct series *all[ZONES_LIMIT + 1];
static size_t series_count;
static int64_t ticks;
static const struct queue_context *context;
static struct timer tick_timer;

static struct point point_now(const char *zone)
{
    struct point point = { .time_ms = context_now_ms(context), .counters = traffic_of_zone(zone) };
    const struct census_entry *entry;
    for (size_t i = 0; (entry = census_zone_at(i)) != NULL; i++)
        if (zone == NULL || strcmp(entry->name, zone) == 0)
            backlog_add(&point.backlog, &entry->backlog);
    return point;
}

static struct series *series_find(const char *zone)
{
    for (size_t i = 1; zone != NULL && i < series_count; i++)
        if (strcmp(all[i]->zone, zone) == 0)
            return all[i];
    return zone == NULL ? all[0] : NULL;
}

static void series_add(const char *zone)
{
    if (series_count == COUNT_OF(all) || series_find(zone) != NULL)
        return;
    all[series_count] = xcalloc(1, sizeof(struct series));
    all[series_count++]->zone = zone != NULL ? xstrdup(zone) : NULL;
}

static void tick(void *arg)
{
    for (size_t i = 0; i < context->config->routable_zone_count; i++)
        series_add(context->config->zones[i].name);
    for (size_t i = 0; i < series_count; i++) {
        struct point point = point_now(all[i]->zone);
        for (size_t scale = 0; scale < COUNT_OF(scales); scale++)
            if (ticks % scales[scale].ticks == 0)
                all[i]->rings[scale][ticks / scales[scale].ticks % POINTS] = point;
    }
    ticks++;
    timer_start(&tick_timer, TICK_MS);
}

static json_t *view_step(const struct point *from, const struct point *to)
{
    struct counters during = to->counters;
    counters_add(&during, from->counters, -1);
    json_t *shown = json_pack("{sosf}", "time", json_of_time(to->time_ms), "seconds",
                              (double)(to->time_ms - from->time_ms) / SECOND_MS);
    json_object_set_new(shown, "counts", view_counters(during));
    json_object_set_new(shown, "backlog", view_backlog(&to->backlog));
    return shown;
}

/* Gives the steps between the points, oldest first. The last one ends now. */
static json_t *view_points(const struct series *series, size_t scale)
{
    json_t *points = json_array();
    struct point now = point_now(series->zone);
    const struct point *ring = series->rings[scale], *from = NULL;
    int64_t newest = (ticks - 1) / scales[scale].ticks;
    for (int64_t i = 1; i <= POINTS + 1; i++) {
        const struct point *to = i <= POINTS ? &ring[(newest + i) % POINTS] : &now;
        if (from != NULL && from->time_ms != 0)
            json_array_append_new(points, view_step(from, to));
        from = to;
    }
    return points;
}

void route_series(struct question *question, json_t *parameters)
{
    const char *zone = query_text(parameters, "zone"), *span = query_text(parameters, "span");
    const struct series *series = series_find(null_if_empty(zone));
    size_t scale = COUNT_OF(scales) - 1;
    while (scale > 0 && strcmp(scales[scale].name, span) != 0)
        scale--;
    if (series == NULL)
        answer_error(question, 404, "There is no series for that zone");
    else
        answer_json(question, 200,
                    json_pack("{sosIso}", "zone", json_of_text(series->zone), "stepSeconds",
                              (json_int_t)(scales[scale].ticks * TICK_MS / SECOND_MS), "points",
                              view_points(series, scale)));
}

void series_start(const struct queue_context *given)
{
    context = given;
    timer_init(&tick_timer, tick, NULL);
    series_add(NULL);
    tick(NULL);
}

void series_stop(void)
{
    timer_stop(&tick_timer);
}
