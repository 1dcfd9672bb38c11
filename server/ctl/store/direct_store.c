#include "server/ctl/store/direct_store.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/ctl/output.h"
#include "server/system/locks.h"

bool direct_exists(const struct direct_store *direct)
{
    char *file = xasprintf("%s/queue.db", direct->queue.path);
    bool exists = queue_is_shared(&direct->queue) || access(file, F_OK) == 0;
    if (!exists)
        complain("cannot find the queue: %s: %s", file, strerror(errno));
    free(file);
    return exists;
}

/* Where the settings name nobody, a service manager may start the relay as the folder's owner. */
static bool find_account(const struct direct_store *direct, const struct config *config,
                         struct account *account, struct buf *error)
{
    struct stat folder;
    if (!account_find(account, config, error))
        return false;
    if (config->user == NULL && geteuid() == 0 && !queue_is_shared(&direct->queue) &&
        stat(direct->queue.path, &folder) == 0) {
        account_free(account);
        *account = (struct account){ folder.st_uid, folder.st_gid, xmalloc(sizeof(gid_t)), 1 };
        account->groups[0] = folder.st_gid;
    }
    return true;
}

bool direct_lock(struct direct_store *direct, const struct config *config)
{
    struct account account;
    struct buf error = { 0 };
    if (find_account(direct, config, &account, &error) &&
        (queue_is_shared(&direct->queue) || account_within_reach(&account, &error))) {
        direct->lock = queue_lock_take(&direct->queue, &account, -1, &error);
        direct->locked = direct->lock >= 0;
    }
    if (!direct->locked && errno == (!queue_is_shared(&direct->queue) ? EWOULDBLOCK : EADDRINUSE))
        complain("a relay or another godwitctl is using the queue in %s: stop it first",
                 !queue_is_shared(&direct->queue) ? direct->queue.path : "MongoDB");
    else
        complain_lines(buf_peek(&error));
    account_free(&account);
    buf_free(&error);
    return direct->locked;
}

bool direct_assume_user(const struct direct_store *direct, const struct config *config)
{
    if (geteuid() != 0)
        return true;
    struct account account;
    struct buf error = { 0 };
    if (find_account(direct, config, &account, &error) && !account_assume(&account))
        buf_printf(&error, "cannot become uid %u: %s\n", account.uid, strerror(errno));
    bool assumed = buf_len(&error) == 0;
    complain_lines(buf_peek(&error));
    account_free(&account);
    buf_free(&error);
    return assumed;
}

bool direct_open(struct direct_store *direct, bool writer)
{
    struct store_settings settings = queue_store_settings(&direct->queue);
    struct buf error = { 0 };
    settings.writer = writer;
    settings.instance_id = direct->instance_id =
        xasprintf("godwitctl:%s", direct->queue.instance_id);
    direct->store = store_open(&settings, &error);
    const char *trouble =
        direct->store != NULL ? store_run(direct->store, NULL, 0) : buf_text(&error);
    if (trouble != NULL)
        complain("cannot open the queue: %s", trouble);
    buf_free(&error);
    return trouble == NULL;
}

void direct_close(struct direct_store *direct)
{
    store_close(&direct->store);
    free(direct->instance_id);
    if (direct->locked)
        close(direct->lock);
}

static const char *trouble_of(struct store_op *op)
{
    switch (op->result) {
    case STORE_AGAIN:
        return "the database restarted";
    case STORE_LOST:
        return "a collector took an upload away";
    case STORE_DAMAGED: /* Whoever reads a body judges it. */
        return op->kind != STORE_LIST_CHUNKS ? buf_text(&op->reply) : NULL;
    case STORE_UNSUPPORTED:
        return "this kind of store cannot do that";
    case STORE_FULL:
        return "the queue's disk is full, or has less than queue.minFree left";
    default:
        return NULL;
    }
}

bool direct_run(struct direct_store *direct, struct store_op *ops, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ops[i].result = STORE_AGAIN;
        buf_clear(&ops[i].reply);
    }
    const char *trouble = count > 0 ? store_run(direct->store, ops, count) : NULL;
    for (size_t i = 0; trouble == NULL && i < count; i++)
        trouble = trouble_of(&ops[i]);
    if (trouble != NULL)
        complain("%s", trouble);
    store_tidy(direct->store);
    return trouble == NULL;
}

bool direct_do(struct direct_store *direct, struct store_op op)
{
    bool ok;
    do
        ok = direct_run(direct, &op, 1);
    while (ok && op.result == STORE_MORE);
    buf_free(&op.reply);
    return ok;
}

bool direct_remove(struct direct_store *direct, struct store_op *ops, size_t count)
{
    while (count > 0 && direct_run(direct, ops, count)) {
        size_t left = 0;
        for (size_t i = 0; i < count; i++)
            if (ops[i].result == STORE_MORE)
                ops[left++] =
                    (struct store_op){ .kind = STORE_PURGE,
                                       .message = { ops[i].remove.id, ops[i].remove.file } };
        count = left;
    }
    return count == 0;
}

bool direct_collect(struct direct_store *direct)
{
    struct store_op op = { .kind = STORE_COLLECT, .result = STORE_MORE };
    bool ok = true;
    while (ok && op.result == STORE_MORE) {
        ok = direct_run(direct, &op, 1);
        struct wire markers = { .rest = buf_peek(&op.reply) };
        for (struct store_marker marker; ok && store_marker_next(&markers, &marker);)
            ok = marker.named ||
                 direct_do(direct, (struct store_op){ .kind = STORE_PURGE,
                                                      .message = { marker.id, marker.file } });
    }
    buf_free(&op.reply);
    return ok;
}

bool direct_count(struct direct_store *direct, int64_t limit, int64_t *rows, int64_t *messages)
{
    struct store_op op = { .kind = STORE_COUNT, .most_counted = limit };
    bool ok = direct_run(direct, &op, 1);
    struct wire counts = { .rest = buf_peek(&op.reply) };
    *rows = wire_int(&counts);
    *messages = wire_int(&counts);
    buf_free(&op.reply);
    return ok;
}

int64_t direct_now_ms(const struct direct_store *direct)
{
    return wall_ms() + store_clock_offset_ms(direct->store);
}

/* The id of *last is NULL if the page is empty. A page never ends with a superseded message. */
static void read_last_message(struct span packed, struct listed_message *last)
{
    *last = (struct listed_message){ 0 };
    for (struct wire messages = { .rest = packed }; listed_message_next(&messages, last);) {
    }
}

bool direct_each_message(struct direct_store *direct, struct span ids, page_visit_fn *visit,
                         void *arg)
{
    struct store_op op = { .kind = STORE_LIST_MESSAGES,
                           .list_messages = { .ids = ids, .limit = DIRECT_PAGE } };
    char *after = NULL;
    bool ok;
    while ((ok = direct_run(direct, &op, 1) && visit(arg, buf_peek(&op.reply))) &&
           op.result == STORE_MORE) {
        struct listed_message last;
        read_last_message(buf_peek(&op.reply), &last);
        free(after);
        op.list_messages.after_id = after = xstrdup(last.id);
        struct wire rest = { .rest = op.list_messages.ids };
        while (wire_more(&rest) && strcmp(wire_text(&rest), after) != 0) {
        }
        op.list_messages.ids = rest.rest;
    }
    free(after);
    buf_free(&op.reply);
    return ok;
}

bool direct_find_message(struct direct_store *direct, const char *id, struct buf *storage,
                         struct listed_message *message)
{
    struct buf ids = { 0 };
    wire_put_text(&ids, id);
    struct store_op op = { .kind = STORE_LIST_MESSAGES,
                           .list_messages = { .ids = buf_peek(&ids), .limit = 1 },
                           .reply = *storage };
    bool ok = direct_run(direct, &op, 1);
    *storage = op.reply;
    read_last_message(buf_peek(storage), message);
    buf_free(&ids);
    return ok;
}

/* A slice may end amid the rows of its last message. So unless that message is the only one, it is
 * left for the next slice. */
static struct row_page cut_page(struct span rows, bool more, struct buf *ids,
                                struct row_position *end)
{
    struct row_page page = { .rows = span_head(rows, 0) }, whole = page;
    struct row_position whole_end = *end;
    struct wire rest = { .rest = rows };
    for (struct found_row found; found_row_next(&rest, &found); page.count++) {
        if (page.count == 0 || strcmp(found.row.id, end->id) != 0) {
            whole = page;
            whole_end = *end;
            wire_put_text(ids, found.row.id);
        }
        *end = (struct row_position){ .id = found.row.id, .seq = found.row.seq };
        page.rows.len = rows.len - rest.rest.len;
        page.ids.len = buf_len(ids);
    }
    page.continues = more;
    if (more && whole.count > 0) {
        page = whole;
        *end = whole_end;
    }
    page.ids.ptr = buf_peek(ids).ptr;
    return page;
}

bool direct_each_row(struct direct_store *direct, bool with_traces, row_page_fn *visit, void *arg)
{
    struct store_op op = { .kind = STORE_FIND,
                           .find = { .search.with_traces = with_traces, .limit = DIRECT_PAGE },
                           .result = STORE_MORE };
    struct buf ids = { 0 }, last_reply = { 0 };
    bool ok = true;
    while (ok && op.result == STORE_MORE) {
        buf_clear(&ids);
        ok = direct_run(direct, &op, 1);
        /* The search's position points into this reply while the next one is made. */
        buf_free(&last_reply);
        last_reply = op.reply;
        op.reply = (struct buf){ 0 };
        struct wire reply = { .rest = buf_peek(&last_reply) };
        search_progress_next(&reply, &(struct search_progress){ 0 });
        struct row_page page =
            cut_page(reply.rest, op.result == STORE_MORE, &ids, &op.find.search.after);
        ok = ok && (page.count == 0 || visit(arg, &page));
    }
    buf_free(&last_reply);
    buf_free(&ids);
    return ok;
}
