/* server/queue/admin/ready.c - tells a load balancer whether to send mail to this node. */
#include "server/queue/admin/routes.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/mail/pause.h"
#include "server/system/queue_disk.h"
#include "shutdown/child.h"

static bool disk_is_full(void)
{
    return queue_disk_room() < admin_context()->config->queue.min_free + STORE_CHUNK_SIZE;
}

static bool a_zone_cannot_send(void)
{
    const struct config *config = admin_context()->config;
    for (size_t i = 0; i < config->zone_count; i++)
        if (senders_are_short(config->zones[i].name))
            return true;
    return false;
}

const char *node_shortage(void)
{
    return disk_is_full()            ? "The queue's disk has no more than queue.minFree left"
           : a_zone_cannot_send()    ? "A zone's senders lack descriptors, ports or memory"
           : pauses_are_unreadable() ? PAUSES_UNREADABLE
                                     : NULL;
}

void route_ready(struct question *question, json_t *parameters)
{
    const char *shortage = node_shortage();
    if (child_closing())
        answer_error(question, 503, "The relay is stopping");
    else if (!admin_context()->opened || !store_client_is_well(admin_context()->writer) ||
             !store_client_is_well(admin_context()->reader))
        answer_store_away(question);
    else if (shortage != NULL)
        answer_error(question, 503, "%s", shortage);
    else
        answer_json(question, 200, json_pack("{ss}", "status", "ready"));
}
