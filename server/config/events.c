/* server/config/events.c - checks of webhooks, the UDP log and counters that span several rows. */
#include "server/config/stages.h"

enum { SHORTEST_GOOD_SECRET = 16 };

void event_settings_check(const struct toml *root, struct report *report)
{
    const struct toml *entry = toml_first(node_at(root, "webhooks"));
    for (; entry != NULL; entry = toml_next(entry))
        if (!node_is_on(node_at(entry, "url")) || !node_is_on(node_at(entry, "secret")))
            report_error(report, entry, "needs both url and secret");
        else if (span_of(node_text(node_at(entry, "secret"))).len < SHORTEST_GOOD_SECRET)
            report_warning(report, entry,
                           "has a secret of under %d bytes, which one signature may give away",
                           SHORTEST_GOOD_SECRET);
    const struct toml *remote = node_at(root, "log.remote");
    if (remote != NULL && remote->type == TOML_TABLE && remote->place.source != NULL &&
        !node_is_on(node_at(remote, "port")))
        report_warning(report, remote, "sends nothing, as it has no port");
    const struct toml *counters =
        node_at(root, "plugins.modules/zonemta-delivery-counters.enabled");
    if (node_is_on(counters) && !node_is_on(node_at(root, "dbs.redis")))
        report_warning(report, counters, "has no effect without dbs.redis");
}
