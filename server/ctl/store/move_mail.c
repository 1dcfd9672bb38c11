/* server/ctl/store/move_mail.c - moves messages and rows in batches: into the target as claimed,
 * out of the source, and then released. A run that follows a crash finds at most one batch in both.
 */
#include <string.h>

#include "server/ctl/output.h"
#include "server/ctl/progress.h"
#include "server/ctl/store/move_transfer.h"

struct batch {
    struct move *move;
    struct wire rows; /* The page's rows that no transfer has yet. */
    bool continues;
    struct transfer *transfers;
    struct store_op *ops; /* Room for one for each transfer. */
    size_t count;
};

bool move_source_is_unused(struct move *move)
{
    struct store_op op = { .kind = STORE_LIST_USERS };
    bool unused = direct_run(&move->source, &op, 1);
    struct wire users = { .rest = buf_peek(&op.reply) };
    for (struct store_user user; store_user_next(&users, &user);) {
        if (!user.leased && move->ignores_locks)
            continue;
        progress_hide();
        if (user.leased)
            complain(
                "\"%s\" on %s holds a lease on the queue: stop it, or if it has died, wait 20 s",
                user.instance_id, user.host);
        else
            complain(
                "\"%s\" has recipients locked: stop it, and if its locks stay, add --ignore-locks",
                user.instance_id);
        unused = false;
    }
    buf_free(&op.reply);
    return unused;
}

/* Finishes or undoes what an earlier run, or a relay, left half done. */
static bool settle_markers(struct direct_store *direct, struct span ids)
{
    struct store_op op = { .kind = STORE_EXPIRE_MARKERS, .marked_ids = ids };
    bool ok =
        direct_run(direct, &op, 1) &&
        (wire_int(&(struct wire){ .rest = buf_peek(&op.reply) }) == 0 || direct_collect(direct));
    buf_free(&op.reply);
    return ok;
}

static bool note_in_target(void *arg, struct span packed)
{
    struct batch *batch = arg;
    struct wire messages = { .rest = packed };
    for (struct listed_message there; listed_message_next(&messages, &there);)
        for (size_t i = 0; i < batch->count; i++)
            batch->transfers[i].in_target |= strcmp(batch->transfers[i].message.id, there.id) == 0;
    return true;
}

static bool look_at_target(struct batch *batch)
{
    struct direct_store *target = &batch->move->target;
    struct buf ids = { 0 };
    for (size_t i = 0; i < batch->count; i++)
        if (!batch->transfers[i].message.superseded)
            wire_put_text(&ids, batch->transfers[i].message.id);
    bool ok =
        buf_len(&ids) == 0 || (settle_markers(target, buf_peek(&ids)) &&
                               direct_each_message(target, buf_peek(&ids), note_in_target, batch));
    buf_free(&ids);
    return ok;
}

static void leave_behind(const char *id, const char *why)
{
    progress_hide();
    complain("%s stays: %s", id, why);
}

static bool store_in_target(struct batch *batch)
{
    size_t commits = 0;
    for (struct transfer *transfer = batch->transfers; transfer < batch->transfers + batch->count;
         transfer++) {
        if (transfer->message.superseded)
            continue;
        if (transfer->in_target ? !transfer_complete(batch->move, transfer)
                                : !transfer_upload(batch->move, transfer, &batch->ops[commits]))
            return false;
        commits += !transfer->in_target && transfer->arrives;
        if (transfer->refusal != NULL)
            leave_behind(transfer->message.id, transfer->refusal);
    }
    return direct_run(&batch->move->target, batch->ops, commits);
}

static bool remove_from_source(struct batch *batch)
{
    size_t count = 0;
    for (struct transfer *transfer = batch->transfers; transfer < batch->transfers + batch->count;
         transfer++) {
        if (!transfer->arrives && !transfer->message.superseded)
            continue;
        batch->ops[count++] =
            (struct store_op){ .kind = STORE_REMOVE,
                               .remove = { transfer->message.id, transfer->message.stored.file,
                                           transfer->message.stored.chunk_count,
                                           buf_peek(&transfer->leaving) } };
        batch->move->messages += transfer->arrives && !transfer->in_target;
        batch->move->rows += transfer->row_count;
    }
    return direct_remove(&batch->move->source, batch->ops, count);
}

/* Rows are released as if never tried, so that they go to any node instead of staying assigned to
 * this program. */
static void pack_for_release(struct span packed, struct buf *out)
{
    struct wire rows = { .rest = packed };
    for (struct store_row row; store_row_next(&rows, &row);)
        store_row_put(out, &(struct store_row){ .key = row.key, .id = row.id, .seq = row.seq });
}

static bool release(struct direct_store *target, struct buf *rows)
{
    bool ok =
        buf_len(rows) == 0 ||
        direct_do(target, (struct store_op){ .kind = STORE_RELEASE, .row_list = buf_peek(rows) });
    buf_free(rows);
    return ok;
}

/* While more of a message's rows are to come, its claimed ones keep it in the target. */
static bool release_batch(struct batch *batch)
{
    struct buf rows = { 0 };
    for (size_t i = 0; i < batch->count && !batch->continues; i++)
        pack_for_release(buf_peek(&batch->transfers[i].arriving), &rows);
    return release(&batch->move->target, &rows);
}

static bool release_the_rest(struct direct_store *target)
{
    struct store_op list = { .kind = STORE_LIST_CLAIMED,
                             .most_listed = DIRECT_PAGE,
                             .result = STORE_MORE };
    bool ok = true;
    while (ok && list.result == STORE_MORE && (ok = direct_run(target, &list, 1))) {
        struct buf rows = { 0 };
        pack_for_release(buf_peek(&list.reply), &rows);
        ok = release(target, &rows);
    }
    buf_free(&list.reply);
    return ok;
}

/* Takes the next rows if they have that id, or any one id if it is NULL. Sets *id to theirs. */
static struct span take_rows(struct wire *rows, const char **id)
{
    struct span all = rows->rest;
    struct wire ahead = *rows;
    for (struct found_row found; found_row_next(&ahead, &found); *rows = ahead) {
        if (*id == NULL)
            *id = found.row.id;
        if (strcmp(found.row.id, *id) != 0)
            break;
    }
    return span_head(all, all.len - rows->rest.len);
}

/* Skips rows up to the id `until`, or with NULL to the end. */
static void skip_rows_without_message(struct wire *rows, const char *until)
{
    while (wire_more(rows)) {
        struct wire ahead = *rows;
        const char *id = NULL;
        take_rows(&ahead, &id);
        if (id == NULL || (until != NULL && strcmp(id, until) >= 0))
            return;
        leave_behind(id, "its recipients have no message");
        *rows = ahead;
    }
}

static void gather(struct batch *batch, struct span packed)
{
    struct wire messages = { .rest = packed };
    batch->count = 0;
    for (struct listed_message message; listed_message_next(&messages, &message);) {
        struct transfer transfer = { .message = message };
        skip_rows_without_message(&batch->rows, message.id);
        if (!message.superseded)
            transfer.rows = take_rows(&batch->rows, &message.id);
        if (!message.superseded && transfer.rows.len == 0 && (message.named || message.marked))
            continue;
        batch->transfers = xreallocarray(batch->transfers, batch->count + 1, sizeof transfer);
        batch->transfers[batch->count++] = transfer;
    }
}

static bool on_messages(void *arg, struct span packed)
{
    struct batch *batch = arg;
    gather(batch, packed);
    if (batch->count == 0)
        return true;
    batch->ops = xcalloc(batch->count, sizeof *batch->ops);
    bool ok = move_source_is_unused(batch->move) && look_at_target(batch) &&
              store_in_target(batch) && remove_from_source(batch) && release_batch(batch);
    for (size_t i = 0; i < batch->count; i++) {
        progress_add(batch->transfers[i].row_count);
        transfer_free(&batch->transfers[i]);
    }
    free(batch->ops);
    return ok;
}

/* Given an empty page, it moves the messages that have no rows. */
static bool move_page(void *move, const struct row_page *page)
{
    struct batch batch = { .move = move, .rows.rest = page->rows, .continues = page->continues };
    bool ok = direct_each_message(&batch.move->source, page->ids, on_messages, &batch);
    if (ok)
        skip_rows_without_message(&batch.rows, NULL);
    free(batch.transfers);
    return ok;
}

bool move_mail(struct move *move)
{
    int64_t rows, messages;
    if (!settle_markers(&move->source, SPAN("")) ||
        !direct_count(&move->source, 0, &rows, &messages))
        return false;
    progress_start(PROGRESS_ALSO_IN_LOG, "Rows moved", rows);
    return direct_each_row(&move->source, true, move_page, move) &&
           release_the_rest(&move->target) && move_page(move, &(struct row_page){ 0 });
}
