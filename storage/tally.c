/* storage/tally.c - one slice of a count of all rows, by zone, domain and perhaps flow. */
#include <string.h>

#include "base/index.h"
#include "storage/backend.h"

struct group {
    struct index_entry entry;
    struct backlog backlog;
    char key[]; /* The zone, the domain and the flow, each with its NUL. */
};

struct tallying {
    struct store_op *op;
    struct index groups;
    int64_t count;
    struct buf key, next;
};

static struct group *group_of(struct tallying *tallying, const char *zone, const char *domain,
                              const char *flow)
{
    struct buf *key = &tallying->key;
    buf_clear(key);
    buf_append(key, (struct span){ zone, strlen(zone) + 1 });
    buf_append(key, (struct span){ domain, strlen(domain) + 1 });
    buf_append(key, (struct span){ flow, strlen(flow) + 1 });
    struct group *group = index_find(&tallying->groups, buf_peek(key));
    if (group == NULL) {
        group = xcalloc(1, sizeof *group + buf_len(key));
        memcpy(group->key, buf_peek(key).ptr, buf_len(key));
        index_add(&tallying->groups, &group->entry, (struct span){ group->key, buf_len(key) },
                  group);
    }
    return group;
}

void tallying_count(struct tallying *tallying, const char *zone, const char *domain,
                    const char *flow, int64_t due_ms)
{
    enum row_state state = row_state_of(due_ms, tallying->op->tally.now_ms);
    struct group *group =
        group_of(tallying, zone, domain, tallying_wants_flows(tallying) ? flow : "");
    tallying->count++;
    backlog_add(&group->backlog, &(struct backlog){ .queued = state == ROW_QUEUED,
                                                    .deferred = state == ROW_DEFERRED,
                                                    .held = state == ROW_HELD,
                                                    .oldest_due_ms = due_ms });
}

bool tallying_wants_flows(const struct tallying *tallying)
{
    return tallying->op->tally.by_flow;
}

bool tallying_is_full(const struct tallying *tallying)
{
    return tallying->count >= tallying->op->tally.limit;
}

void tallying_stop_at(struct tallying *tallying, struct span position)
{
    buf_append(&tallying->next, position);
}

bool tally_run(struct store *store, struct store_op *op)
{
    struct tallying tallying = { .op = op };
    bool ok = store->backend->tally(store, op->tally.from, &tallying);
    op->result = buf_len(&tallying.next) > 0 ? STORE_MORE : STORE_DONE;
    wire_put_span(&op->reply, buf_peek(&tallying.next));
    for (struct group *group; (group = index_any(&tallying.groups)) != NULL;) {
        const char *domain = group->key + strlen(group->key) + 1;
        tally_put(&op->reply, &(struct tally){ group->key, domain, domain + strlen(domain) + 1,
                                               group->backlog });
        index_remove(&tallying.groups, &group->entry);
        free(group);
    }
    buf_free(&tallying.key);
    buf_free(&tallying.next);
    return ok;
}
