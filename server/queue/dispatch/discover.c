/* With no backlog, one look at the index of due rows is the whole search, and finds nothing. With a
 * backlog it shows only the rows that fell due last. A look at its other end finds those from
 * before the backlog, and a walk over the flows finds the rest. */
#include "server/queue/dispatch/discover.h"

#include "server/queue/dispatch/schedule.h"

enum {
    POLL_MS = 1000,
    BACKLOG_POLL_MS = 250, /* Before rows that fall due later hide a flow from the scan. */
    SCAN_ROWS = 500,
    OLDEST_ROWS = 100,
    WALK_FLOWS = 100,
    ENOUGH_LINED_UP = 2000, /* The walk rests at this many, and the scan at SCHED_FLOWS_LIMIT. */
    REST_FACTOR = 4,        /* Between walks, as a multiple of the last one's time. */
};

struct zone_search {
    bool scanning, walking;
    struct buf domain, flow; /* Where an unfinished walk has got to. */
    int64_t step_began, spent_ms, rest_until;
};

static const struct queue_context *context;
static struct timer poll_timer;
static bool running;

/* Notes each of the flows, and returns the last. */
static struct store_flow note_flows(struct zone *zone, struct wire *flows, bool in_backlog)
{
    struct store_flow last = { 0 };
    for (struct store_flow each; store_flow_next(flows, &each); last = each)
        if (each.due)
            schedule_note_due(zone, each.domain, each.name, in_backlog);
    return last;
}

static void walk(struct zone *zone);

static void on_walked(void *arg, enum store_result result, struct wire *flows)
{
    struct zone *zone = arg;
    struct zone_search *search = zone->search;
    struct store_flow last = note_flows(zone, flows, true);
    search->walking = false;
    search->spent_ms += elapsed_ms() - search->step_began;
    buf_clear(&search->domain);
    buf_clear(&search->flow);
    if (result == STORE_MORE) {
        buf_append_text(&search->domain, last.domain);
        buf_append_text(&search->flow, last.name);
        walk(zone);
    } else {
        search->rest_until = elapsed_ms() + REST_FACTOR * search->spent_ms;
        search->spent_ms = 0;
    }
}

static void walk(struct zone *zone)
{
    struct zone_search *search = zone->search;
    if (!zone->runs || search->walking || zone_view(zone).lined_up >= ENOUGH_LINED_UP ||
        elapsed_ms() < search->rest_until)
        return;
    struct store_op op = { .kind = STORE_WALK,
                           .walk = { zone->name, buf_text(&search->domain), buf_text(&search->flow),
                                     context_now_ms(context), WALK_FLOWS } };
    search->walking = true;
    search->step_began = elapsed_ms();
    store_client_submit(context->reader, &op, REQUEST_OPTIONAL, on_walked, zone);
}

static void on_oldest_scanned(void *arg, enum store_result result, struct wire *flows)
{
    struct zone *zone = arg;
    zone->search->scanning = false;
    note_flows(zone, flows, false);
    walk(zone);
    if (running)
        timer_start(&poll_timer, BACKLOG_POLL_MS);
}

static void on_scanned(void *arg, enum store_result result, struct wire *flows)
{
    struct zone *zone = arg;
    note_flows(zone, flows, false);
    zone->search->scanning = result == STORE_MORE && running;
    if (!zone->search->scanning)
        return;
    struct store_op op = { .kind = STORE_SCAN_OLDEST,
                           .scan = { zone->name, context_now_ms(context), OLDEST_ROWS } };
    store_client_submit(context->reader, &op, REQUEST_OPTIONAL, on_oldest_scanned, zone);
}

static void scan(struct zone *zone)
{
    if (zone->search == NULL)
        zone->search = xcalloc(1, sizeof *zone->search);
    if (!zone->runs || zone->search->scanning || zone_view(zone).lined_up >= SCHED_FLOWS_LIMIT)
        return;
    struct store_op op = { .kind = STORE_SCAN,
                           .scan = { zone->name, context_now_ms(context), SCAN_ROWS } };
    zone->search->scanning = true;
    store_client_submit(context->reader, &op, REQUEST_OPTIONAL, on_scanned, zone);
}

void discover_now(void)
{
    if (!running || !context->opened)
        return;
    for (struct zone *zone = zone_first(); zone != NULL; zone = LIST_NEXT(zone, link))
        scan(zone);
    timer_start(&poll_timer, POLL_MS);
}

static void on_poll(void *arg)
{
    discover_now();
}

void discover_start(const struct queue_context *queue)
{
    context = queue;
    timer_init(&poll_timer, on_poll, NULL);
    running = true;
}

void discover_stop(void)
{
    timer_stop(&poll_timer);
    running = false;
}
