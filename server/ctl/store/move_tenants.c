/* server/ctl/store/move_tenants.c - finds the place of the source's tenants in the target. Each
 * store numbers its own changes to tenants, so copying them as they are could overwrite others. */
#include <string.h>

#include "base/json.h"
#include "server/ctl/output.h"
#include "server/ctl/store/move.h"
#include "storage/tenant_shelves.h"

struct journal {
    json_t *serials; /* By the text of each change. */
    json_t *living;  /* The tenants that have not been deleted, as a set. */
    int64_t last;
};

static void note_change(struct journal *journal, const struct store_record *record)
{
    uint64_t serial;
    json_t *change = json_read(record->value, NULL);
    if (span_to_u64(span_of(record->key), &serial)) {
        journal->last = (int64_t)serial;
        json_object_setn_new_nocheck(journal->serials, record->value.ptr, record->value.len,
                                     json_integer(journal->last));
    }
    if (strcmp(text_in(change, "kind"), "tenant") == 0 && json_object_get(change, "value") != NULL)
        json_object_set_new(journal->living, text_in(change, "tenant"), json_true());
    else if (strcmp(text_in(change, "kind"), "tenant") == 0)
        json_object_del(journal->living, text_in(change, "tenant"));
    json_decref(change);
}

static bool read_journal(struct direct_store *store, struct journal *journal)
{
    struct store_op list = { .kind = STORE_LIST_RECORDS, .result = STORE_MORE };
    bool ok = true;
    while (ok && list.result == STORE_MORE) {
        struct change_key from = change_key(journal->last + 1);
        list.list_records = (struct store_list_records){ TENANT_SHELF, from.text, DIRECT_PAGE };
        ok = direct_run(store, &list, 1);
        struct wire records = { .rest = buf_peek(&list.reply) };
        for (struct store_record record; ok && store_record_next(&records, &record);)
            note_change(journal, &record);
    }
    buf_free(&list.reply);
    return ok;
}

static bool compare(struct move *move, const struct journal *source, const struct journal *target)
{
    const char *change;
    const json_t *serial;
    json_object_foreach (source->serials, change, serial) {
        if (json_object_get(target->serials, change) != NULL) { /* This move was begun before. */
            move->tenant_offset =
                json_get_int(target->serials, change) - json_integer_value(serial);
            return true;
        }
    }
    move->tenant_offset = target->last;
    move->skips_tenants = json_object_size(target->living) > 0;
    if (!move->skips_tenants || json_object_size(source->living) == 0)
        return true;
    complain("both stores have tenants, which cannot be merged: remove those of one store first");
    return false;
}

bool move_place_tenants(struct move *move)
{
    struct journal source = { json_object(), json_object(), 0 };
    struct journal target = { json_object(), json_object(), 0 };
    bool ok = read_journal(&move->source, &source) && read_journal(&move->target, &target) &&
              compare(move, &source, &target);
    json_decref(source.serials);
    json_decref(source.living);
    json_decref(target.serials);
    json_decref(target.living);
    return ok;
}
