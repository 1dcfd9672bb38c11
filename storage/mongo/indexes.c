/* storage/mongo/indexes.c - makes the indexes, and learns what they are called. An operator may
 * have made one of them under another name, or a different one with the same keys or name. A hint
 * by keys would then be ambiguous, so queries hint by the name of an index that fits. */
#include <string.h>

#include "storage/mongo/mongo.h"

enum { NO_SUCH_COLLECTION = 26, INDEX_OPTIONS_CONFLICT = 85, INDEX_KEYS_CONFLICT = 86 };

#define SECOND_NAME "%s_godwit"

/* ZoneMTA's, under its names, and ours. Those on waiting rows are partial, so a row that
 * goes from memory straight to a sender never touches them. */
static const struct index_plan {
    enum collection collection;
    const char *name, *json;
} plans[] = {
#define INDEX(keys, more) "{\"key\": {" keys "}" more "}"
#define ON(field) "\"" field "\": 1"
#define AND(field) ", " ON(field)
#define WAITING ", \"partialFilterExpression\": {\"locked\": false}"
    [BY_ID] = { ROWS, "delivery", INDEX(ON("id") AND("seq"), "") },
    [BY_LOCK] = { ROWS, "message_locking",
                  INDEX(ON("locked") AND("assigned") AND("lockTime"), "") },
    [BY_DUE] = { ROWS, "find_all_queued", INDEX(ON("queued"), "") },
    [BY_ZONE_AND_DUE] = { ROWS, "search_next",
                          INDEX(ON("sendingZone") AND("queued") AND("locked") AND("assigned")
                                    AND("domain"),
                                "") },
    [WAITING_BY_DOMAIN] = { ROWS, "waiting_by_domain",
                            INDEX(ON("sendingZone") AND("assigned") AND("domain") AND("_flow")
                                      AND("queued"),
                                  WAITING) },
    [WAITING_BY_TIME] = { ROWS, "waiting_by_time",
                          INDEX(ON("sendingZone") AND("assigned") AND("queued") AND("domain"),
                                WAITING) },
    [ROW_INDEXES] = { ROWS, "findall", INDEX(ON("created"), "") },
    { CHUNKS, "files_id_1_n_1", INDEX(ON("files_id") AND("n"), ", \"unique\": true") },
    { FILES, "mailupload", INDEX(ON("uploadDate"), "") },
    { FILES, "mailfile", INDEX(ON("filename"), "") },
    { FILES, "filename_1_uploadDate_1", INDEX(ON("filename") AND("uploadDate"), "") },
    { SUPPRESSIONS, "suppressed_address", INDEX(ON("address"), "") },
    { SUPPRESSIONS, "suppressed_domain", INDEX(ON("domain"), "") },
    { SUPPRESSIONS, "list_by_newer", INDEX("\"created\": -1", "") },
    { MARKERS, "expires_1", INDEX(ON("expires"), "") },
    { RECORDS, "expires_1", INDEX(ON("expires"), ", \"expireAfterSeconds\": 0") },
};

static bson_t *index_of(const struct index_plan *plan)
{
    return bson_new_from_json((const uint8_t *)plan->json, -1, NULL);
}

/* Returns the server's error code. A conflict with an index that is there is no failure. */
static int64_t create_index(struct mongo *db, const struct index_plan *plan, const char *name)
{
    bson_t reply, *index = index_of(plan);
    BSON_APPEND_UTF8(index, "name", name);
    bson_t *command = BCON_NEW("createIndexes", BCON_UTF8(db->names[plan->collection]), "indexes",
                               "[", BCON_DOCUMENT(index), "]");
    bson_destroy(index);
    mongo_append_write_concern(db, command, BUFFERED);
    if (db->replicated) /* Otherwise a build waits for every member, even a dead one. */
        BSON_APPEND_UTF8(command, "commitQuorum", "majority");
    mongo_command(db, command, &reply);
    int64_t code = get_number(&reply, "code");
    bson_destroy(&reply);
    if (code == INDEX_OPTIONS_CONFLICT || code == INDEX_KEYS_CONFLICT)
        buf_clear(&db->store.error);
    return code;
}

bool mongo_create_indexes(struct mongo *db)
{
    for (const struct index_plan *plan = plans; plan < plans + COUNT_OF(plans); plan++) {
        if (create_index(db, plan, plan->name) == INDEX_KEYS_CONFLICT) { /* The name is taken. */
            char *name = xasprintf(SECOND_NAME, plan->name);
            create_index(db, plan, name);
            free(name);
        }
        if (buf_len(&db->store.error) > 0)
            return false;
    }
    return mongo_learn_index_names(db);
}

/* Every key of an index in `plans` that gets hints is ascending. */
static bool same_keys(const bson_t *index, const bson_t *wanted)
{
    bson_iter_t key, ours, theirs;
    if (!bson_iter_init_find(&key, wanted, "key") || !bson_iter_recurse(&key, &ours) ||
        !bson_iter_init_find(&key, index, "key") || !bson_iter_recurse(&key, &theirs))
        return false;
    while (bson_iter_next(&ours))
        if (!bson_iter_next(&theirs) || strcmp(bson_iter_key(&ours), bson_iter_key(&theirs)) != 0 ||
            bson_iter_as_double(&theirs) <= 0)
            return false;
    return !bson_iter_next(&theirs);
}

static bool is_set(const bson_t *index, const char *option)
{
    bson_iter_t value;
    return bson_iter_init_find(&value, index, option) && bson_iter_as_bool(&value);
}

/* An index of our own has a collation if that is the collection's default. */
static bool fits(const bson_t *index, const struct index_plan *plan)
{
    bson_t *wanted = index_of(plan);
    bool fit = same_keys(index, wanted) && !is_set(index, "sparse") &&
               span_equal(get_bytes(index, "partialFilterExpression"),
                          get_bytes(wanted, "partialFilterExpression")) &&
               (!is_set(index, "collation") || strcmp(get_text(index, "name"), plan->name) == 0);
    bson_destroy(wanted);
    return fit;
}

static void set_name(struct mongo *db, enum row_index index, const char *name)
{
    free(db->index_names[index]);
    db->index_names[index] = name != NULL ? xstrdup(name) : NULL;
}

/* One that is not there keeps our name for it: the query that fails has it made again. */
bool mongo_learn_index_names(struct mongo *db)
{
    for (enum row_index i = 0; i < ROW_INDEXES; i++)
        set_name(db, i, plans[i].name);
    mongoc_cursor_t *cursor = mongoc_collection_find_indexes_with_opts(db->collections[ROWS], NULL);
    for (const bson_t *index; mongoc_cursor_next(cursor, &index);)
        for (enum row_index i = 0; i < ROW_INDEXES; i++)
            if (fits(index, &plans[i]))
                set_name(db, i, is_set(index, "hidden") ? NULL : get_text(index, "name"));
    bson_error_t error;
    bool failed = mongoc_cursor_error(cursor, &error) && error.code != NO_SUCH_COLLECTION;
    mongoc_cursor_destroy(cursor);
    return !failed || store_fail(&db->store, "MongoDB: %s", error.message);
}

bson_t *with_hint(const struct mongo *db, enum row_index index, bson_t *options)
{
    if (db->index_names[index] != NULL)
        BSON_APPEND_UTF8(options, "hint", db->index_names[index]);
    return options;
}
