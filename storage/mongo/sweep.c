/* storage/mongo/sweep.c - the backstop for orphans that have no marker, such as those ZoneMTA left.
 * It walks the old files and then the old chunks, a slice at a time. It removes nothing: it gives
 * each suspect an expired marker, unless it has one, and the collector's rules decide. */
#include "storage/mongo/mongo.h"

struct slice {
    struct store_key files[STORE_SWEEP_SLICE];
    char *ids[STORE_SWEEP_SLICE]; /* NULL for one that is no suspect. */
    bool has_chunks[STORE_SWEEP_SLICE];
    size_t count;
    struct store_key after;
    int64_t cutoff_ms;
};

static bool find_cutoff(struct mongo *db, int64_t *cutoff_ms)
{
    bson_t *oldest;
    if (!mongo_find_one(db, ROWS, bson_new(),
                        BCON_NEW("sort", "{", "_id", ONE, "}", "projection", "{", "_id", ONE, "}"),
                        &oldest))
        return false;
    int64_t now = mongo_now_ms(db), since = now;
    struct store_key key;
    if (oldest != NULL && get_key(oldest, "_id", &key))
        since = store_key_time_ms(key);
    bson_destroy(oldest);
    *cutoff_ms = greater(lesser(since, now) - ORPHAN_AGE_MS, now - UPLOAD_AGE_MS);
    return true;
}

static bson_t *rest_of_walk(const struct slice *slice, const char *field)
{
    return BCON_NEW(field, "{", "$gt", KEY(slice->after), "$lt",
                    KEY(store_key_at(slice->cutoff_ms)), "}");
}

static bool on_file(const bson_t *file, void *arg)
{
    struct slice *slice = arg;
    const char *id = id_in_filename(file);
    bool suspect = id != NULL && get_number(file, "uploadDate") < slice->cutoff_ms;
    get_key(file, "_id", &slice->files[slice->count]);
    slice->ids[slice->count++] = suspect ? xstrdup(id) : NULL;
    return slice->count < STORE_SWEEP_SLICE;
}

static void clear_suspect(struct slice *slice, size_t i)
{
    free(slice->ids[i]);
    slice->ids[i] = NULL;
}

static bool find_unnamed_files(struct mongo *db, struct slice *slice)
{
    bson_t *options = BCON_NEW("sort", "{", "_id", ONE, "}", "limit", BCON_INT64(STORE_SWEEP_SLICE),
                               "projection", "{", "filename", ONE, "uploadDate", ONE, "}");
    if (!mongo_find(db, FILES, rest_of_walk(slice, "_id"), options, on_file, slice))
        return false;
    struct array ids = EMPTY_ARRAY;
    for (size_t i = 0; i < slice->count; i++)
        if (slice->ids[i] != NULL)
            array_add_text(&ids, slice->ids[i]);
    bson_t named;
    bool ok = mongo_distinct(db, ROWS, "id", field_in("id", &ids), &named);
    for (size_t i = 0; i < slice->count; i++)
        if (slice->ids[i] != NULL && values_hold_text(&named, slice->ids[i]))
            clear_suspect(slice, i);
    bson_destroy(&named);
    array_destroy(&ids);
    return ok;
}

static bool on_chunk(const bson_t *chunk, void *arg)
{
    struct slice *slice = arg;
    struct store_key file = { 0 };
    get_key(chunk, "files_id", &file);
    if (slice->count == 0 || !store_key_equal(slice->files[slice->count - 1], file)) {
        slice->files[slice->count] = file;
        slice->ids[slice->count++] = xstrdup("");
    }
    return slice->count < STORE_SWEEP_SLICE;
}

static bool on_owner(const bson_t *document, void *arg)
{
    struct slice *slice = arg;
    struct store_key file = { 0 };
    get_key(document, "_id", &file);
    for (size_t i = 0; i < slice->count; i++)
        if (store_key_equal(slice->files[i], file))
            clear_suspect(slice, i);
    return true;
}

static bool on_suspect_chunk(const bson_t *chunk, void *arg)
{
    struct slice *slice = arg;
    struct store_key file = { 0 }, key = { 0 };
    get_key(chunk, "files_id", &file);
    get_key(chunk, "_id", &key);
    for (size_t i = 0; i < slice->count; i++) {
        if (!store_key_equal(slice->files[i], file))
            continue;
        slice->has_chunks[i] = true;
        if (store_key_time_ms(key) >= store_key_time_ms(store_key_at(slice->cutoff_ms)))
            clear_suspect(slice, i);
    }
    return true;
}

static bool look_up(struct mongo *db, enum collection collection, const char *field,
                    visit_fn *visit, struct slice *slice)
{
    struct array files = EMPTY_ARRAY;
    for (size_t i = 0; i < slice->count; i++)
        if (slice->ids[i] != NULL)
            array_add_key(&files, slice->files[i]);
    bson_t *filter = field_in(field, &files);
    array_destroy(&files);
    return mongo_find(db, collection, filter, BCON_NEW("projection", "{", field, ONE, "}"), visit,
                      slice);
}

/* Chunks are suspects if they have no marker and no file, and none of them is recent. An upload has
 * a marker until after it has a file, and a delete until after its chunks are gone. So this looks
 * at the markers, then at the files, and then at the chunks again. */
static bool find_stray_chunks(struct mongo *db, struct slice *slice)
{
    bson_t *options =
        BCON_NEW("sort", "{", "files_id", ONE, "}", "limit", BCON_INT64(STORE_SWEEP_SLICE),
                 "projection", "{", "_id", BCON_INT32(0), "files_id", ONE, "}");
    bool ok = mongo_find(db, CHUNKS, rest_of_walk(slice, "files_id"), options, on_chunk, slice) &&
              look_up(db, MARKERS, "_id", on_owner, slice) &&
              look_up(db, FILES, "_id", on_owner, slice) &&
              look_up(db, CHUNKS, "files_id", on_suspect_chunk, slice);
    for (size_t i = 0; i < slice->count; i++)
        if (!slice->has_chunks[i])
            clear_suspect(slice, i);
    return ok;
}

bool mongo_list_strays(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    struct slice slice = { .after = op->strays_after,
                           .cutoff_ms = mongo_now_ms(db) - UPLOAD_AGE_MS };
    bool ok = find_stray_chunks(db, &slice);
    op->result = slice.count > 0 ? STORE_MORE : STORE_DONE;
    wire_put_raw(&op->reply, slice.count > 0 ? &slice.files[slice.count - 1] : &slice.after,
                 sizeof slice.after);
    for (size_t i = 0; i < slice.count; i++) {
        if (slice.ids[i] != NULL)
            store_marker_put(&op->reply, &(struct store_marker){ .file = slice.files[i] });
        free(slice.ids[i]);
    }
    return ok;
}

bool mongo_sweep(struct store *store, struct store_op *op)
{
    struct mongo *db = mongo_of(store);
    struct slice slice = { .after = db->sweep_position };
    bool ok = find_cutoff(db, &slice.cutoff_ms) &&
              (db->sweeping_chunks ? find_stray_chunks : find_unnamed_files)(db, &slice);
    struct write insert = { .verb = INSERT, .collection = MARKERS };
    for (size_t i = 0; i < slice.count; i++) {
        if (ok && slice.ids[i] != NULL)
            marker_add(&insert, slice.files[i], slice.ids[i], "deleting", 0);
        free(slice.ids[i]);
    }
    if (!ok || !write_run(db, &insert, BUFFERED, "sweep-mark"))
        return false;

    bool at_end = slice.count == 0;
    op->result = at_end && db->sweeping_chunks ? STORE_DONE : STORE_MORE;
    db->sweep_position = at_end ? (struct store_key){ 0 } : slice.files[slice.count - 1];
    db->sweeping_chunks ^= at_end;
    return true;
}
