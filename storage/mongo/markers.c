/* storage/mongo/markers.c - the documents of <gfs>.pending, and the collector's steps on them. */
#include "storage/mongo/mongo.h"

void marker_add(struct write *insert, struct store_key file, const char *id, const char *state,
                int64_t expires_ms)
{
    bson_t marker = BSON_INITIALIZER;
    append_key(&marker, "_id", file);
    BSON_APPEND_UTF8(&marker, "id", id);
    BSON_APPEND_UTF8(&marker, "state", state);
    BSON_APPEND_DATE_TIME(&marker, "expires", expires_ms);
    write_add(insert, &marker);
}

int64_t marker_extend(struct mongo *db, struct store_key file, const char *state)
{
    return mongo_update(db, MARKERS, BCON_NEW("_id", KEY(file), "state", BCON_UTF8(state)),
                        BCON_NEW("expires", BCON_DATE_TIME(mongo_now_ms(db) + MARKER_LEASE_MS)),
                        BUFFERED, "marker-extend");
}

bool mongo_take_expired_marker(struct store *store, struct store_marker *marker)
{
    struct mongo *db = mongo_of(store);
    int64_t now = mongo_now_ms(db);
    bson_t *expired = NULL;
    db->wrote = false; /* A takeover depends on no earlier write. */
    do {
        /* The marker is looked up first, as a sharded collection only modifies one document by its
         * key. */
        bson_destroy(expired);
        if (!mongo_find_one(db, MARKERS,
                            BCON_NEW("expires", "{", "$lt", BCON_DATE_TIME(now), "}", "_id", "{",
                                     "$type", "objectId", "}"),
                            bson_new(), &expired))
            return false;
        if (expired == NULL)
            return true;
        get_key(expired, "_id", &marker->file);
        db->taken_expires = now + MARKER_LEASE_MS;
        int64_t taken = mongo_update(
            db, MARKERS,
            BCON_NEW("_id", KEY(marker->file), "expires", "{", "$lt", BCON_DATE_TIME(now), "}"),
            BCON_NEW("state", "deleting", "expires", BCON_DATE_TIME(db->taken_expires)), FLUSHED,
            "marker-take");
        if (taken < 0)
            break;
        if (taken > 0) {
            buf_clear(&store->taken_id);
            buf_append_text(&store->taken_id, get_text(expired, "id"));
            marker->id = buf_text(&store->taken_id);
            marker->was_writing = span_is(span_of(get_text(expired, "state")), "writing");
        }
    } while (marker->id == NULL);
    bson_destroy(expired);
    return marker->id != NULL;
}

/* The file's own name counts too: the sweep cannot know the id of chunks that had no file. */
bool mongo_find_delivery(struct store *store, struct store_marker *marker)
{
    struct mongo *db = mongo_of(store);
    bson_t *file = NULL, *row = NULL;
    bool ok = mongo_find_one(db, FILES, BCON_NEW("_id", KEY(marker->file)),
                             BCON_NEW("projection", "{", "filename", ONE, "}"), &file);
    const char *other = file != NULL && id_in_filename(file) ? id_in_filename(file) : marker->id;
    if (ok) {
        bson_t *options = BCON_NEW("projection", "{", "id", ONE, "}");
        mongo_append_read_concern(db, options);
        ok = mongo_find_one(
            db, ROWS,
            BCON_NEW("id", "{", "$in", "[", BCON_UTF8(marker->id), BCON_UTF8(other), "]", "}"),
            options, &row);
    }
    marker->named = row != NULL;
    bson_destroy(file);
    bson_destroy(row);
    return ok && store_step_done(store, "collect-look");
}

bool mongo_drop_taken_marker(struct store *store, const struct store_marker *marker)
{
    struct mongo *db = mongo_of(store);
    bson_t *unchanged = BCON_NEW("_id", KEY(marker->file), "state", "deleting", "expires",
                                 BCON_DATE_TIME(db->taken_expires));
    return mongo_delete(db, MARKERS, unchanged, BUFFERED, "marker-drop") >= 0;
}
