#include "server/queue/cluster/adoption.h"

#include <string.h>
#include <sys/queue.h>

#include "base/loop.h"
#include "server/queue/cluster/dead_nodes.h"

enum { SLICE_ROWS = 500, ANSWER_WITHIN_MS = 5000 };

/* An instance without a lease dated its claims by its own clock, which may be far ahead. */
#define UNKNOWN_LEASE_MS DAY_MS

struct adoption {
    LIST_ENTRY(adoption) link;
    enum store_op_kind kind;
    bool without_lease, of_dead_node;
    struct buf node;
    const char *cause;
    int64_t rows;
    struct question *question;
    struct timer answer_due;
    char instance_id[];
};

static const struct queue_context *context;
static const struct cluster_events *events;
static LIST_HEAD(, adoption) adoptions = LIST_HEAD_INITIALIZER(adoptions);

static void answer(struct adoption *adoption, enum store_result result)
{
    if (adoption->question == NULL)
        return;
    if (result == STORE_LOST)
        answer_error(adoption->question, 409,
                     "The instance has taken a lease, or was just adopted");
    else if (result == STORE_UNAVAILABLE)
        answer_error(adoption->question, 503, "The adoption was interrupted; ask again");
    else
        answer_json(adoption->question, result == STORE_DONE ? 200 : 202,
                    json_pack("{s:o, s:I, s:b}", "instance", json_of_text(adoption->instance_id),
                              "adopted", (json_int_t)adoption->rows, "done", result == STORE_DONE));
    adoption->question = NULL;
}

static void on_answer_due(void *adoption)
{
    answer(adoption, STORE_MORE);
}

static struct store_node node_of(const struct adoption *adoption)
{
    struct store_node node;
    store_node_next(&(struct wire){ .rest = buf_peek(&adoption->node) }, &node);
    return node;
}

static void end(struct adoption *adoption, enum store_result result)
{
    struct store_node node = node_of(adoption);
    if (adoption->of_dead_node && adoption->rows > 0)
        dead_node_note(context, &node, adoption->rows);
    if (adoption->rows > 0)
        log_event(LEVEL_INFO, "ADOPTED", FIELD_TEXT("node", adoption->instance_id),
                  FIELD_INT("rows", adoption->rows), FIELD_TEXT("cause", adoption->cause));
    answer(adoption, result);
    timer_stop(&adoption->answer_due);
    LIST_REMOVE(adoption, link);
    buf_free(&adoption->node);
    free(adoption);
}

static void next_slice(struct adoption *adoption);

static void on_slice_done(void *arg, enum store_result result, struct wire *reply)
{
    struct adoption *adoption = arg;
    int64_t rows = wire_int(reply);
    if (adoption->rows == 0 && rows > 0)
        events->adopted();
    adoption->rows += rows;
    if (result == STORE_MORE)
        next_slice(adoption);
    else
        end(adoption, result);
}

static void next_slice(struct adoption *adoption)
{
    struct store_node node = node_of(adoption);
    struct store_op op = { .kind = adoption->kind,
                           .adopt = { node, adoption->without_lease, SLICE_ROWS } };
    if (op.kind == STORE_ADOPT_DUE)
        op.adopt_due =
            (struct store_adopt_due){ node.id, node.zones, context_now_ms(context), SLICE_ROWS };
    store_client_submit(context->writer, &op, REQUEST_OPTIONAL, on_slice_done, adoption);
}

/* This is stored before the lease is revoked, as that hides how the node ended. */
static void note_its_end(struct adoption *adoption, const struct store_node *node)
{
    bool left = strcmp(node->holder, HOLDER_LEFT) == 0;
    adoption->of_dead_node = !left && strcmp(node->holder, HOLDER_REVOKED) != 0;
    if (left)
        dead_node_forget(context, node->id, NULL, NULL);
    else if (adoption->of_dead_node)
        dead_node_note(context, node, 0);
}

static struct adoption *begin(enum store_op_kind kind, bool without_lease,
                              const struct store_node *node, const char *cause)
{
    size_t id_size = strlen(node->id) + 1;
    struct adoption *adoption = xcalloc(1, sizeof *adoption + id_size);
    memcpy(adoption->instance_id, node->id, id_size);
    adoption->kind = kind;
    adoption->without_lease = without_lease;
    adoption->cause = cause;
    store_node_put(&adoption->node, node);
    timer_init(&adoption->answer_due, on_answer_due, adoption);
    LIST_INSERT_HEAD(&adoptions, adoption, link);
    if (kind == STORE_ADOPT)
        events->adopting(node->id);
    if (kind == STORE_ADOPT && !without_lease)
        note_its_end(adoption, node);
    next_slice(adoption);
    return adoption;
}

static bool is_under_way(const char *instance_id, enum store_op_kind kind)
{
    const struct adoption *adoption;
    LIST_FOREACH (adoption, &adoptions, link)
        if (adoption->kind == kind && strcmp(adoption->instance_id, instance_id) == 0)
            return true;
    return false;
}

void adopt_lapsed(const struct store_node *node)
{
    if (!is_under_way(node->id, STORE_ADOPT))
        begin(STORE_ADOPT, false, node, "its lease has lapsed");
}

void adopt_due(const char *instance_id, struct span zone_names)
{
    if (!is_under_way(instance_id, STORE_ADOPT_DUE))
        begin(STORE_ADOPT_DUE, false,
              &(struct store_node){ .id = instance_id, .zones = zone_names },
              "they are due, and it does not run their zone");
}

void adopt_on_command(const char *instance_id, const struct store_node *node,
                      struct question *question)
{
    struct store_node unknown = { .id = instance_id,
                                  .renewed_ms = context_now_ms(context),
                                  .lease_ms = UNKNOWN_LEASE_MS };
    struct adoption *adoption =
        begin(STORE_ADOPT, node == NULL, node != NULL ? node : &unknown, "the operator asked");
    adoption->question = question;
    timer_start(&adoption->answer_due, ANSWER_WITHIN_MS);
}

void adoptions_start(const struct queue_context *queue, const struct cluster_events *listener)
{
    context = queue;
    events = listener;
}

void adoptions_stop(void)
{
    for (struct adoption *next, *each = LIST_FIRST(&adoptions); each != NULL; each = next) {
        next = LIST_NEXT(each, link);
        store_client_cancel(context->writer, each);
        end(each, STORE_UNAVAILABLE);
    }
}
