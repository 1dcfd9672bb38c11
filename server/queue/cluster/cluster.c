#include "server/queue/cluster/cluster.h"

#include <string.h>

#include "server/config/store_choice.h"
#include "server/queue/cluster/adoption.h"
#include "server/queue/cluster/dead_nodes.h"
#include "server/queue/cluster/lease.h"
#include "shutdown/child.h"

#define EXPECTED_BACK_MS HOUR_MS

struct view {
    struct buf packed; /* The nodes point into this. */
    struct cluster_node *nodes;
    size_t count, live_others;
    int64_t taken_at;
};

static const struct queue_context *context;
static struct view view;
static int64_t expected_until; /* By elapsed_ms(). */

/* NOLINTBEGIN(bugprone-macro-parentheses): node is a name being declared. */
#define FOR_EACH_NODE(node)                                                                        \
    for (const struct cluster_node *node = view.nodes; node != view.nodes + view.count; node++)
/* NOLINTEND(bugprone-macro-parentheses) */

const struct cluster_node *cluster_node_at(size_t index)
{
    return index < view.count ? &view.nodes[index] : NULL;
}

const struct cluster_node *cluster_find_node(const char *instance_id)
{
    FOR_EACH_NODE (node)
        if (strcmp(node->instance_id, instance_id) == 0)
            return node;
    return NULL;
}

json_t *cluster_dead_nodes(void)
{
    size_t i;
    json_t *each, *list = json_array();
    json_array_foreach (dead_nodes(), i, each)
        if (cluster_find_node(text_in(each, "id")) == NULL)
            json_array_append(list, each);
    return list;
}

size_t cluster_live_nodes(void)
{
    return 1 + view.live_others;
}

bool cluster_node_is_live(const char *instance_id)
{
    const struct cluster_node *node = cluster_find_node(instance_id);
    return node != NULL && node->live;
}

bool cluster_zone_is_run_elsewhere(const char *zone)
{
    FOR_EACH_NODE (node)
        if (node->live && !node->self && store_node_runs(&node->lease, zone))
            return true;
    return false;
}

bool cluster_zone_is_run(const char *zone)
{
    return config_zone(context->config, zone) != NULL || cluster_zone_is_run_elsewhere(zone);
}

bool cluster_expects_node_back(void)
{
    return elapsed_ms() < expected_until;
}

/* A lapse counts only while this node has been watching. What kept it from looking, such as an
 * election, may also have kept the other node from renewing. */
static int64_t lapsed_since(const struct store_node *lease, const struct cluster_node *before)
{
    if (lease->remaining_ms > 0 && strcmp(lease->holder, HOLDER_REVOKED) != 0)
        return 0;
    bool watched = before != NULL && before->lapsed_since != 0 &&
                   before->lease.renewed_ms == lease->renewed_ms &&
                   elapsed_ms() - view.taken_at < lease_length_ms() / 2;
    return watched ? before->lapsed_since : elapsed_ms();
}

static struct cluster_node judge(const struct store_node *lease)
{
    const struct cluster_node *before = cluster_find_node(lease->id);
    bool self = strcmp(lease->id, context->config->queue.instance_id) == 0;
    struct cluster_node node = { .instance_id = lease->id,
                                 .live = self || store_node_is_live(lease),
                                 .self = self,
                                 .lease = *lease,
                                 .lapsed_since = lapsed_since(lease, before) };
    if (!node.live && (before == NULL || before->live))
        expected_until = elapsed_ms() + EXPECTED_BACK_MS;
    if (!self && node.live != (before != NULL && before->live)) {
        bool left = strcmp(lease->holder, HOLDER_LEFT) == 0;
        log_event(node.live || left ? LEVEL_INFO : LEVEL_WARN,
                  node.live ? "NODE_UP"
                  : left    ? "NODE_LEFT"
                            : "NODE_DOWN",
                  FIELD_TEXT("node", lease->id), FIELD_TEXT("host", lease->host));
    }
    return node;
}

static void take_view(struct span nodes)
{
    struct view next = { .taken_at = elapsed_ms() };
    buf_append(&next.packed, nodes);
    struct wire each = { .rest = buf_peek(&next.packed) };
    for (struct store_node lease; store_node_next(&each, &lease); next.count++) {
        next.nodes = xreallocarray(next.nodes, next.count + 1, sizeof *next.nodes);
        next.nodes[next.count] = judge(&lease);
        next.live_others += next.nodes[next.count].live && !next.nodes[next.count].self;
    }
    buf_free(&view.packed);
    free(view.nodes);
    view = next;
}

/* One adopter is enough: the first by name of the nodes that run a zone. */
static bool is_adopter(void)
{
    FOR_EACH_NODE (node)
        if (node->self || (node->live && node->lease.zones.len > 0))
            return node->self;
    return false;
}

/* Rows that are not yet due keep their node, which may well be back by then. */
static void adopt_what_it_does_not_run(const struct cluster_node *node)
{
    struct buf names = { 0 };
    for (size_t i = 0; i < context->config->zone_count; i++)
        if (!store_node_runs(&node->lease, context->config->zones[i].name))
            wire_put_text(&names, context->config->zones[i].name);
    if (buf_len(&names) > 0)
        adopt_due(node->instance_id, buf_peek(&names));
    buf_free(&names);
}

static void on_renewed(struct span nodes)
{
    int64_t grace_ms = lease_length_ms() * 3 / 4;
    take_view(nodes);
    dead_nodes_read(context);
    FOR_EACH_NODE (node) {
        if (node->self || child_closing())
            continue;
        if (node->lapsed_since != 0 && elapsed_ms() - node->lapsed_since >= grace_ms &&
            is_adopter())
            adopt_lapsed(&node->lease);
        else if (strcmp(node->lease.holder, HOLDER_REVOKED) != 0)
            adopt_what_it_does_not_run(node);
    }
}

void cluster_start(const struct queue_context *queue, const struct cluster_events *events)
{
    context = queue;
    adoptions_start(context, events);
    struct buf alone = { 0 };
    store_node_put(&alone, &(struct store_node){ .id = context->config->queue.instance_id });
    take_view(buf_peek(&alone));
    buf_free(&alone);
    if (queue_is_shared(&context->config->queue)) {
        store_client_note_own_clock(context->writer);
        lease_start(context, on_renewed, events->may_deliver);
    }
}

void cluster_configure(void)
{
    if (child_closing())
        adoptions_stop();
    if (view.live_others > 0)
        lease_renew_now();
}

bool cluster_leave(void)
{
    return lease_is_awaited() || (store_client_idle(context->writer) && lease_give_up());
}
