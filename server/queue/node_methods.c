#include "server/queue/node_methods.h"

#include <string.h>

#include "server/queue/adoption.h"
#include "server/queue/cluster.h"
#include "server/queue/queue.h"
#include "shutdown/child.h"

#define NOBODY "no"

static const char *state_of(const struct cluster_node *node)
{
    if (node == NULL)
        return "foreign";
    if (node->live)
        return "live";
    if (strcmp(node->lease.holder, HOLDER_REVOKED) == 0)
        return "adopting";
    return strcmp(node->lease.holder, HOLDER_LEFT) == 0 ? "stopped" : "lapsed";
}

static json_t *describe(struct store_tally tally, const struct cluster_node *node)
{
    json_t *entry = json_object(), *zone_names = json_array();
    json_set_text(entry, "id", tally.instance_id);
    json_set_text(entry, "state", state_of(node));
    json_object_set_new(entry, "self", json_boolean(node != NULL && node->self));
    if (node != NULL) {
        json_set_text(entry, "host", node->lease.host);
        json_object_set_new(entry, "renewed", json_of_time(node->lease.renewed_ms));
        for (struct wire names = { .rest = node->lease.zones }; wire_more(&names);)
            json_array_append_new(zone_names, json_of_text(wire_text(&names)));
    }
    json_object_set_new(entry, "zones", zone_names);
    json_set_int(entry, "waiting", tally.waiting);
    json_set_int(entry, "claimed", tally.claimed);
    return entry;
}

static struct store_tally tally_of(struct wire tallies, const char *instance_id)
{
    for (struct store_tally tally; store_tally_next(&tallies, &tally);)
        if (strcmp(tally.instance_id, instance_id) == 0)
            return tally;
    return (struct store_tally){ .instance_id = instance_id };
}

static void on_counted(void *question, enum store_result result, struct wire *tallies)
{
    if (result != STORE_DONE) {
        answer_error(question, 503, "The store is unavailable");
        return;
    }
    json_t *nodes = json_array();
    int64_t unassigned = tally_of(*tallies, NOBODY).waiting;
    const struct cluster_node *node;
    for (size_t i = 0; (node = cluster_node_at(i)) != NULL; i++)
        json_array_append_new(nodes, describe(tally_of(*tallies, node->instance_id), node));
    for (struct store_tally tally; store_tally_next(tallies, &tally);)
        if (strcmp(tally.instance_id, NOBODY) != 0 && cluster_find_node(tally.instance_id) == NULL)
            json_array_append_new(nodes, describe(tally, NULL));
    answer_json(question, 200,
                json_pack("{s:o, s:I}", "nodes", nodes, "unassigned", (json_int_t)unassigned));
}

static bool refused_as_embedded(struct question *question)
{
    bool embedded = queue.config->queue.backend == BACKEND_EMBEDDED;
    if (embedded)
        answer_error(question, 409, "The embedded store has no nodes: only MongoDB is shared");
    return embedded;
}

static void list(struct question *question, json_t *parameters)
{
    if (!refused_as_embedded(question))
        lane_submit(queue.reader, &(struct store_op){ .kind = STORE_COUNT_ASSIGNED },
                    REQUEST_OPTIONAL | REQUEST_TIMES_OUT, on_counted, question);
}

static void adopt(struct question *question, json_t *parameters)
{
    if (refused_as_embedded(question))
        return;
    const char *instance_id = json_get_text(json_object_get(parameters, "path"), "id");
    if (instance_id == NULL || instance_id[0] == '\0' || strcmp(instance_id, NOBODY) == 0) {
        answer_error(question, 400, "Name an instance; \"" NOBODY "\" marks rows that have none");
        return;
    }
    const struct cluster_node *node = cluster_find_node(instance_id);
    if (node != NULL && node->live)
        answer_error(question, 409, "That node holds a lease: stop it, or wait for that to lapse");
    else if (child_closing())
        answer_error(question, 503, "This node is stopping");
    else
        adopt_on_command(instance_id, node != NULL ? &node->lease : NULL, question);
}

void node_methods_add(void)
{
    method_add("listNodes", list);
    method_add("adopt", adopt);
}
