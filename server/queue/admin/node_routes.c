/* server/queue/admin/node_routes.c - lists the nodes that share the queue, and adopts or dismisses
 * one that is gone; see docs/guides/several-nodes.md. */
#include <string.h>

#include "base/log.h"
#include "server/config/store_choice.h"
#include "server/queue/admin/routes.h"
#include "server/queue/cluster/adoption.h"
#include "server/queue/cluster/cluster.h"
#include "server/queue/cluster/dead_nodes.h"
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

static json_t *describe(struct store_assigned assigned, const struct cluster_node *node)
{
    json_t *entry = json_object(), *zone_names = json_array();
    json_set_text(entry, "id", assigned.instance_id);
    json_set_text(entry, "state", state_of(node));
    json_object_set_new(entry, "self", json_boolean(node != NULL && node->self));
    if (node != NULL) {
        json_set_text(entry, "host", node->lease.host);
        json_object_set_new(entry, "renewed", json_of_time(node->lease.renewed_ms));
        for (struct wire names = { .rest = node->lease.zones }; wire_more(&names);)
            json_array_append_new(zone_names, json_of_text(wire_text(&names)));
    }
    json_object_set_new(entry, "zones", zone_names);
    json_set_int(entry, "waiting", assigned.waiting);
    json_set_int(entry, "claimed", assigned.claimed);
    return entry;
}

static struct store_assigned assigned_to(struct wire counts, const char *instance_id)
{
    for (struct store_assigned assigned; store_assigned_next(&counts, &assigned);)
        if (strcmp(assigned.instance_id, instance_id) == 0)
            return assigned;
    return (struct store_assigned){ .instance_id = instance_id };
}

static bool lists_node(const json_t *nodes, const char *instance_id)
{
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node)
        if (strcmp(text_in(node, "id"), instance_id) == 0)
            return true;
    return false;
}

static void add_dead_nodes(json_t *nodes, struct wire counts)
{
    size_t i;
    json_t *dead = cluster_dead_nodes(), *each;
    json_array_foreach (dead, i, each) {
        json_t *entry = describe(assigned_to(counts, text_in(each, "id")), NULL);
        json_object_update(entry, each);
        json_set_text(entry, "state", "dead");
        json_array_append_new(nodes, entry);
    }
    json_decref(dead);
}

static void on_counted(void *question, enum store_result result, struct wire *counts)
{
    if (result != STORE_DONE) {
        answer_store_away(question);
        return;
    }
    json_t *nodes = json_array();
    int64_t unassigned = assigned_to(*counts, NOBODY).waiting;
    const struct cluster_node *node;
    for (size_t i = 0; (node = cluster_node_at(i)) != NULL; i++)
        json_array_append_new(nodes, describe(assigned_to(*counts, node->instance_id), node));
    add_dead_nodes(nodes, *counts);
    for (struct store_assigned assigned; store_assigned_next(counts, &assigned);)
        if (strcmp(assigned.instance_id, NOBODY) != 0 && !lists_node(nodes, assigned.instance_id))
            json_array_append_new(nodes, describe(assigned, NULL));
    answer_json(question, 200,
                json_pack("{s:o, s:I}", "nodes", nodes, "unassigned", (json_int_t)unassigned));
}

static bool refused_as_unshared(struct question *question)
{
    bool unshared = !queue_is_shared(&admin_context()->config->queue);
    if (unshared)
        answer_error(question, 409, "The embedded store has no nodes: only MongoDB is shared");
    return unshared;
}

void route_list_nodes(struct question *question, json_t *parameters)
{
    if (refused_as_unshared(question))
        return;
    dead_nodes_read(admin_context());
    store_client_submit(admin_context()->reader, &(struct store_op){ .kind = STORE_COUNT_ASSIGNED },
                        REQUEST_OPTIONAL | REQUEST_TIMES_OUT, on_counted, question);
}

void route_adopt(struct question *question, json_t *parameters)
{
    if (refused_as_unshared(question))
        return;
    const char *instance_id = path_text(parameters, "id");
    if (instance_id[0] == '\0' || strcmp(instance_id, NOBODY) == 0) {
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

struct dismissal {
    struct question *question;
    const char *instance_id;
};

static void on_dismissed(void *arg, enum store_result result, struct wire *reply)
{
    struct dismissal *dismissal = arg;
    if (result == STORE_DONE) {
        dead_nodes_read(admin_context());
        log_event(LEVEL_INFO, "NODE_DISMISSED", FIELD_TEXT("node", dismissal->instance_id));
        answer_json(dismissal->question, 200,
                    json_pack("{so}", "dismissed", json_of_text(dismissal->instance_id)));
    } else {
        answer_store_away(dismissal->question);
    }
    free(dismissal);
}

void route_dismiss(struct question *question, json_t *parameters)
{
    const char *instance_id = path_text(parameters, "id");
    if (refused_as_unshared(question))
        return;
    if (cluster_find_node(instance_id) != NULL) {
        answer_error(question, 409, "That node still has a lease, so it is not listed as dead");
    } else if (!lists_node(dead_nodes(), instance_id)) {
        answer_error(question, 404, "No node of that name is listed as dead");
    } else {
        struct dismissal *dismissal = xmalloc(sizeof *dismissal);
        *dismissal = (struct dismissal){ question, instance_id };
        answer_pending_if_late(question);
        dead_node_forget(admin_context(), instance_id, on_dismissed, dismissal);
    }
}
