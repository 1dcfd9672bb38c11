#include "server/ctl/store/site.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/ctl/output.h"
#include "server/system/locks.h"
#include "storage/store.h"

bool site_is_embedded(const struct site *site)
{
    return site->queue.backend == BACKEND_EMBEDDED;
}

bool site_exists(const struct site *site)
{
    char *file = xasprintf("%s/queue.db", site->queue.path);
    bool exists = !site_is_embedded(site) || access(file, F_OK) == 0;
    if (!exists)
        complain("cannot find the queue: %s: %s", file, strerror(errno));
    free(file);
    return exists;
}

/* Where the settings name nobody, a service manager may start the relay as the folder's owner. */
static bool find_account(const struct site *site, const struct config *config,
                         struct account *account, struct buf *error)
{
    struct stat folder;
    if (!account_find(account, config, error))
        return false;
    if (config->user == NULL && geteuid() == 0 && site_is_embedded(site) &&
        stat(site->queue.path, &folder) == 0) {
        account_free(account);
        *account = (struct account){ folder.st_uid, folder.st_gid, xmalloc(sizeof(gid_t)), 1 };
        account->groups[0] = folder.st_gid;
    }
    return true;
}

bool site_lock(struct site *site, const struct config *config)
{
    struct account account;
    struct buf error = { 0 };
    if (find_account(site, config, &account, &error) &&
        (!site_is_embedded(site) || account_within_reach(&account, &error))) {
        site->lock = queue_lock_take(&site->queue, &account, -1, &error);
        site->locked = site->lock >= 0;
    }
    if (!site->locked && errno == (site_is_embedded(site) ? EWOULDBLOCK : EADDRINUSE))
        complain("a relay or another godwitctl is using the queue in %s: stop it first",
                 site_is_embedded(site) ? site->queue.path : "MongoDB");
    else
        complain_lines(buf_peek(&error));
    account_free(&account);
    buf_free(&error);
    return site->locked;
}

bool site_assume_user(const struct site *site, const struct config *config)
{
    if (geteuid() != 0)
        return true;
    struct account account;
    struct buf error = { 0 };
    if (find_account(site, config, &account, &error) && !account_assume(&account))
        buf_printf(&error, "cannot become uid %u: %s\n", account.uid, strerror(errno));
    bool assumed = buf_len(&error) == 0;
    complain_lines(buf_peek(&error));
    account_free(&account);
    buf_free(&error);
    return assumed;
}

bool site_open(struct site *site, bool writer)
{
    const struct queue_config *queue = &site->queue;
    struct buf error = { 0 };
    site->instance_id = xasprintf("godwitctl:%s", queue->instance_id);
    site->store =
        store_open(&(struct store_settings){ .writer = writer,
                                             .path = site_is_embedded(site) ? queue->path : NULL,
                                             .min_free = queue->min_free,
                                             .uri = queue->mongo_uri,
                                             .database = queue->mongo_database,
                                             .collection = queue->collection,
                                             .gfs = queue->gfs,
                                             .instance_id = site->instance_id },
                   &error);
    const char *trouble = site->store != NULL ? store_run(site->store, NULL, 0) : buf_text(&error);
    if (trouble != NULL)
        complain("cannot open the queue: %s", trouble);
    buf_free(&error);
    return trouble == NULL;
}

void site_close(struct site *site)
{
    store_close(&site->store);
    free(site->instance_id);
    if (site->locked)
        close(site->lock);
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
    case STORE_FULL:
        return "the queue's disk is full, or has less than queue.minFree left";
    default:
        return NULL;
    }
}

bool site_run(struct site *site, struct store_op *ops, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        ops[i].result = STORE_AGAIN;
        buf_clear(&ops[i].reply);
    }
    const char *trouble = count > 0 ? store_run(site->store, ops, count) : NULL;
    for (size_t i = 0; trouble == NULL && i < count; i++)
        trouble = trouble_of(&ops[i]);
    if (trouble != NULL)
        complain("%s", trouble);
    store_tidy(site->store);
    return trouble == NULL;
}

bool site_do(struct site *site, struct store_op op)
{
    bool ok;
    do
        ok = site_run(site, &op, 1);
    while (ok && op.result == STORE_MORE);
    buf_free(&op.reply);
    return ok;
}

bool site_remove(struct site *site, struct store_op *ops, size_t count)
{
    while (count > 0 && site_run(site, ops, count)) {
        size_t left = 0;
        for (size_t i = 0; i < count; i++)
            if (ops[i].result == STORE_MORE)
                ops[left++] =
                    (struct store_op){ .kind = STORE_PURGE, .id = ops[i].id, .file = ops[i].file };
        count = left;
    }
    return count == 0;
}

bool site_collect(struct site *site)
{
    struct store_op op = { .kind = STORE_COLLECT, .result = STORE_MORE };
    bool ok = true;
    while (ok && op.result == STORE_MORE) {
        ok = site_run(site, &op, 1);
        struct wire markers = { .rest = buf_peek(&op.reply) };
        for (struct store_marker marker; ok && store_marker_next(&markers, &marker);)
            ok = marker.named ||
                 site_do(site, (struct store_op){
                                   .kind = STORE_PURGE, .id = marker.id, .file = marker.file });
    }
    buf_free(&op.reply);
    return ok;
}

bool site_count(struct site *site, int64_t limit, int64_t *rows, int64_t *messages)
{
    struct store_op op = { .kind = STORE_COUNT, .limit = limit };
    bool ok = site_run(site, &op, 1);
    struct wire counts = { .rest = buf_peek(&op.reply) };
    *rows = wire_int(&counts);
    *messages = wire_int(&counts);
    buf_free(&op.reply);
    return ok;
}

int64_t site_now_ms(const struct site *site)
{
    return wall_ms() + store_clock_offset_ms(site->store);
}

/* Its id is NULL if the page is empty. A page never ends with a superseded message. */
static void read_last_message(struct span packed, struct listed_message *last)
{
    *last = (struct listed_message){ 0 };
    for (struct wire messages = { .rest = packed }; listed_message_next(&messages, last);) {
    }
}

bool site_each_message(struct site *site, struct span ids, page_visit_fn *visit, void *arg)
{
    struct store_op op = {
        .kind = STORE_LIST_MESSAGES, .id = "", .value = ids, .limit = SITE_PAGE
    };
    char *after = NULL;
    bool ok;
    while ((ok = site_run(site, &op, 1) && visit(arg, buf_peek(&op.reply))) &&
           op.result == STORE_MORE) {
        struct listed_message last;
        read_last_message(buf_peek(&op.reply), &last);
        free(after);
        op.id = after = xstrdup(last.id);
        struct wire rest = { .rest = op.value };
        while (wire_more(&rest) && strcmp(wire_text(&rest), after) != 0) {
        }
        op.value = rest.rest;
    }
    free(after);
    buf_free(&op.reply);
    return ok;
}

bool site_find_message(struct site *site, const char *id, struct buf *storage,
                       struct listed_message *message)
{
    struct buf ids = { 0 };
    wire_put_text(&ids, id);
    struct store_op op = {
        .kind = STORE_LIST_MESSAGES, .value = buf_peek(&ids), .limit = 1, .reply = *storage
    };
    bool ok = site_run(site, &op, 1);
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

bool site_each_row(struct site *site, bool with_traces, row_page_fn *visit, void *arg)
{
    struct row_search search = { .with_traces = with_traces };
    struct store_op op = { .kind = STORE_FIND, .limit = SITE_PAGE, .result = STORE_MORE };
    struct buf packed = { 0 }, ids = { 0 };
    bool ok = true;
    while (ok && op.result == STORE_MORE) {
        buf_clear(&packed);
        buf_clear(&ids);
        row_search_put(&packed, &search);
        op.value = buf_peek(&packed);
        ok = site_run(site, &op, 1);
        struct wire reply = { .rest = buf_peek(&op.reply) };
        wire_span(&reply);
        wire_int(&reply);
        struct row_page page = cut_page(reply.rest, op.result == STORE_MORE, &ids, &search.after);
        ok = ok && (page.count == 0 || visit(arg, &page));
    }
    buf_free(&op.reply);
    buf_free(&packed);
    buf_free(&ids);
    return ok;
}
