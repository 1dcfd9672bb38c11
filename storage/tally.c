/* storage/tally.c - one slice of a count of all rows, by zone and domain. A slice never ends among
 * rows of one zone and due time, so those two are all that the next one needs. */
#include <string.h>

#include "base/index.h"
#include "storage/steering.h"

struct group {
    struct index_entry entry;
    struct backlog backlog;
    char key[]; /* The zone and the domain, each with its NUL. */
};

struct tallying {
    struct store_op *op;
    struct index groups;
    struct group *last;
    int64_t last_due_ms, count;
    struct buf key, next;
};

static struct group *group_of(struct tallying *tallying, const char *zone, const char *domain)
{
    struct buf *key = &tallying->key;
    buf_clear(key);
    buf_append(key, (struct span){ zone, strlen(zone) + 1 });
    buf_append(key, (struct span){ domain, strlen(domain) + 1 });
    struct group *group = index_find(&tallying->groups, buf_peek(key));
    if (group == NULL) {
        group = xcalloc(1, sizeof *group + buf_len(key));
        memcpy(group->key, buf_peek(key).ptr, buf_len(key));
        index_add(&tallying->groups, &group->entry, (struct span){ group->key, buf_len(key) },
                  group);
    }
    return group;
}

void tallying_count(struct tallying *tallying, const char *zone, const char *domain, int64_t due_ms)
{
    enum row_state state = row_state_of(due_ms, tallying->op->time_ms);
    tallying->last = group_of(tallying, zone, domain);
    backlog_add(&tallying->last->backlog, &(struct backlog){ .queued = state == ROW_QUEUED,
                                                             .deferred = state == ROW_DEFERRED,
                                                             .held = state == ROW_HELD,
                                                             .oldest_due_ms = due_ms });
}

bool tallying_step(struct tallying *tallying, const char *zone, const char *domain, int64_t due_ms)
{
    if (tallying->count++ >= tallying->op->limit &&
        (due_ms != tallying->last_due_ms || strcmp(zone, tallying->last->key) != 0)) {
        wire_put_text(&tallying->next, zone);
        wire_put_int(&tallying->next, due_ms);
        return false;
    }
    tallying->last_due_ms = due_ms;
    tallying_count(tallying, zone, domain, due_ms);
    return true;
}

bool tally_run(struct store *store, const struct steering_backend *backend, struct store_op *op)
{
    struct tallying tallying = { .op = op };
    struct wire from = { .rest = op->value };
    const char *zone = op->value.len > 0 ? wire_text(&from) : NULL;
    bool ok = backend->tally(store, zone, wire_int(&from), &tallying);
    op->result = buf_len(&tallying.next) > 0 ? STORE_MORE : STORE_DONE;
    wire_put_span(&op->reply, buf_peek(&tallying.next));
    for (struct group *group; (group = index_any(&tallying.groups)) != NULL;) {
        tally_put(&op->reply, &(struct tally){ group->key, group->key + strlen(group->key) + 1,
                                               group->backlog });
        index_remove(&tallying.groups, &group->entry);
        free(group);
    }
    buf_free(&tallying.key);
    buf_free(&tallying.next);
    return ok;
}
