#include <string.h>

#include "server/ctl/progress.h"
#include "server/ctl/store/move.h"
#include "storage/history_shelves.h"
#include "storage/tenant_shelves.h"

/* Neither store's index of the history knows the other's records, so the relay makes a new one. */
enum pass { COPY, CLEAR_TARGETS_INDEX, CLEAR_SOURCE };

/* Gives each change to a tenant its number in the target. Returns how many are to be copied. */
static size_t renumber(const struct move *move, struct store_op *ops, size_t count)
{
    static struct change_key keys[DIRECT_PAGE];
    for (size_t i = 0; i < count; i++) {
        uint64_t serial = 0;
        span_to_u64(span_of(ops[i].change_record.record.key), &serial);
        keys[i] = change_key((int64_t)serial + move->tenant_offset);
        ops[i].change_record.record.key = keys[i].text;
    }
    return move->skips_tenants ? 0 : count;
}

/* Copies a page of the shelf or drops it, and sets *next to the least key that could follow. */
static bool change_records(struct move *move, const struct store_op *list, enum pass pass,
                           struct buf *next)
{
    bool drop = pass != COPY;
    struct store_op *ops = xcalloc(DIRECT_PAGE, sizeof *ops);
    size_t count = 0;
    struct wire records = { .rest = buf_peek(&list->reply) };
    for (struct store_record record; count < DIRECT_PAGE && store_record_next(&records, &record);)
        ops[count++] = (struct store_op){ .kind = drop ? STORE_DROP_RECORD : STORE_PUT_RECORD,
                                          .change_record = { .shelf = list->list_records.shelf,
                                                             .record = record } };
    buf_clear(next);
    buf_printf(next, "%s\x01", count > 0 ? ops[count - 1].change_record.record.key : "");
    if (!drop && strcmp(list->list_records.shelf, TENANT_SHELF) == 0)
        count = renumber(move, ops, count);
    bool ok = direct_run(pass == CLEAR_SOURCE ? &move->source : &move->target, ops, count);
    move->records += pass == CLEAR_SOURCE ? (int64_t)count : 0;
    progress_add((int64_t)count);
    free(ops);
    return ok;
}

static bool pass_shelf(struct move *move, const char *shelf, enum pass pass)
{
    if (pass == (span_starts(span_of(shelf), HISTORY_INDEX_SHELVES) ? COPY : CLEAR_TARGETS_INDEX))
        return true;
    struct store_op list = { .kind = STORE_LIST_RECORDS,
                             .list_records = { .shelf = shelf, .limit = DIRECT_PAGE },
                             .result = STORE_MORE };
    struct buf next = { 0 };
    bool ok = true;
    while (ok && list.result == STORE_MORE) {
        list.list_records.from_key = buf_text(&next);
        ok = direct_run(pass == CLEAR_TARGETS_INDEX ? &move->target : &move->source, &list, 1) &&
             change_records(move, &list, pass, &next);
    }
    buf_free(&list.reply);
    buf_free(&next);
    return ok;
}

static bool pass_records(struct move *move, enum pass pass)
{
    struct store_op op = { .kind = STORE_NEXT_SHELF };
    char *shelf = xstrdup("");
    bool ok;
    do {
        op.after_shelf = shelf;
        ok = direct_run(pass == CLEAR_TARGETS_INDEX ? &move->target : &move->source, &op, 1);
        free(shelf);
        shelf = span_dup(buf_peek(&op.reply));
    } while (ok && op.result == STORE_DONE && (ok = pass_shelf(move, shelf, pass)));
    free(shelf);
    buf_free(&op.reply);
    return ok;
}

/* Other programs may have added entries since the first pass, so the second copies too. They may
 * also go on using the list, so a shared store keeps it. */
static bool pass_suppressions(struct move *move, bool drop)
{
    struct store_op list = { .kind = STORE_SUPPRESSED_AFTER,
                             .list_suppressed.limit = DIRECT_PAGE,
                             .result = STORE_MORE };
    bool ok = true;
    progress_start(PROGRESS_ALSO_IN_LOG, drop ? "Suppressions cleared" : "Suppressions copied", 0);
    while (ok && list.result == STORE_MORE && (ok = direct_run(&move->source, &list, 1))) {
        struct wire entries = { .rest = buf_peek(&list.reply) };
        wire_int(&entries);
        struct store_op add = { .kind = STORE_ADD_SUPPRESSED, .suppressions = entries.rest };
        struct store_op remove = { .kind = STORE_DROP_SUPPRESSED, .suppressions = entries.rest };
        int64_t count = 0;
        for (struct suppression entry; suppression_next(&entries, &entry); count++)
            list.list_suppressed.beyond = entry.key;
        ok = count == 0 ||
             (direct_do(&move->target, add) &&
              (!drop || queue_is_shared(&move->source.queue) || direct_do(&move->source, remove)));
        move->suppressions += drop ? count : 0;
        progress_add(count);
    }
    buf_free(&list.reply);
    return ok;
}

bool move_lists(struct move *move, bool drop)
{
    if (!pass_suppressions(move, drop))
        return false;
    progress_start(PROGRESS_ALSO_IN_LOG, drop ? "Records cleared" : "Records copied", 0);
    return drop ? pass_records(move, CLEAR_SOURCE)
                : pass_records(move, COPY) && pass_records(move, CLEAR_TARGETS_INDEX);
}
