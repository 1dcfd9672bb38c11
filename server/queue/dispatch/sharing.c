#include "server/queue/dispatch/sharing.h"

#include "server/queue/cluster/cluster.h"
#include "server/queue/dispatch/schedule.h"

enum { TRANSACTIONS_AHEAD = 2 }; /* For each connection, however slowly it goes. */

static void age(struct appetite *appetite)
{
    int64_t second = elapsed_ms() / SECOND_MS;
    if (second == appetite->second)
        return;
    appetite->sent_before = second == appetite->second + 1 ? appetite->sent : 0;
    appetite->sent = 0;
    appetite->second = second;
}

void sharing_note_sent(struct appetite *appetite, bool as_companion)
{
    if (cluster_live_nodes() == 1)
        return;
    age(appetite);
    appetite->sent++;
    appetite->shares_transactions |= as_companion;
}

static bool is_shared(const struct zone *zone)
{
    return zone->runs && cluster_zone_is_run_elsewhere(zone->name);
}

static size_t connections_of(const struct destination *destination)
{
    size_t in_zone = destination->zone->senders.capacity;
    return in_zone > 0 && in_zone < destination->limit ? in_zone : destination->limit;
}

static size_t recipients_at_once(const struct destination *destination)
{
    return connections_of(destination) * (size_t)destination->zone->settings->max_recipients;
}

size_t sharing_window(const struct flow *flow, size_t usual)
{
    const struct destination *destination = flow->destination;
    if (!is_shared(destination->zone))
        return usual;
    struct appetite lately = flow->appetite;
    age(&lately);
    size_t window =
        lately.sent + lately.sent_before + TRANSACTIONS_AHEAD * connections_of(destination);
    if (lately.shares_transactions)
        window += recipients_at_once(destination);
    return window < usual ? window : usual;
}

bool sharing_passes_on(const struct flow *flow, bool joins)
{
    const struct zone *zone = flow->destination->zone;
    if (!is_shared(zone))
        return false;
    if (joins)
        return flow->window_length >= recipients_at_once(flow->destination) +
                                          TRANSACTIONS_AHEAD * connections_of(flow->destination);
    /* A backlog may also be wide, with a row or two for each of many domains. */
    return flow->window_length == 0 && senders_room(&zone->senders) == 0 &&
           zone->flow_count > (1 + TRANSACTIONS_AHEAD) * zone->senders.capacity;
}

/* Each claim then leads to an attempt, so flows are paged in no faster than they are served. */
size_t sharing_claims_at_once(const struct zone *zone, size_t usual)
{
    size_t room = is_shared(zone) ? senders_room(&zone->senders) : usual;
    return room < usual ? room : usual;
}
