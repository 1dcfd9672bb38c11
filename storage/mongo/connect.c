/* storage/mongo/connect.c - the client, and the server's kind and clock. */
#include "base/log.h"
#include "storage/mongo/mongo.h"

enum {
    GREET_EVERY_MS = 30000,
    MEND_EVERY_MS = 4000,
};

int64_t mongo_now_ms(const struct mongo *db)
{
    return db->server_time_at_greeting + elapsed_ms() - db->greeted_at;
}

static bool greet(struct mongo *db)
{
    bson_t reply;
    bool answered = mongo_command(db, BCON_NEW("isMaster", BCON_INT32(1)), &reply);
    db->replicated = bson_has_field(&reply, "setName") || bson_has_field(&reply, "msg");
    int64_t server_time = get_number(&reply, "localTime");
    db->server_time_at_greeting = server_time != 0 ? server_time : wall_ms();
    db->greeted_at = elapsed_ms();
    bson_destroy(&reply);
    return answered;
}

/* The driver greets the server on every new connection, and once a minute. A server too old to
 * name its process is taken to have restarted each time. */
static void on_handshake(const mongoc_apm_server_heartbeat_succeeded_t *event)
{
    struct mongo *db = mongoc_apm_server_heartbeat_succeeded_get_context(event);
    const bson_t *reply = mongoc_apm_server_heartbeat_succeeded_get_reply(event);
    struct store_key process = { 0 };
    if (!get_key(reply, "topologyVersion.processId", &process) ||
        !store_key_equal(process, db->server_process))
        db->restarts++;
    db->server_process = process;
}

static bool open_client(struct mongo *db)
{
    bson_error_t error;
    db->client = mongoc_client_new_from_uri_with_error(db->uri, &error);
    if (db->client == NULL)
        return store_fail(&db->store, "MongoDB: %s", error.message);
    mongoc_client_set_error_api(db->client, MONGOC_ERROR_API_VERSION_2);
    mongoc_apm_callbacks_t *callbacks = mongoc_apm_callbacks_new();
    mongoc_apm_set_server_heartbeat_succeeded_cb(callbacks, on_handshake);
    mongoc_client_set_apm_callbacks(db->client, callbacks, db);
    mongoc_apm_callbacks_destroy(callbacks);
    for (int i = 0; i < COLLECTIONS; i++)
        db->collections[i] = mongoc_client_get_collection(db->client, db->database, db->names[i]);
    return true;
}

static void close_client(struct mongo *db)
{
    for (int i = 0; i < COLLECTIONS; i++) {
        mongoc_collection_destroy(db->collections[i]);
        db->collections[i] = NULL;
    }
    /* Forgets its sessions, or it would wait for a hung server to end them. */
    if (db->client != NULL)
        mongoc_client_reset(db->client);
    mongoc_client_destroy(db->client);
    db->client = NULL;
}

static bool mongo_connect(struct store *store)
{
    struct mongo *db = mongo_of(store);
    db->wrote = false;
    bool fresh = db->client == NULL, ready = !fresh || open_client(db);
    if (ready && (fresh || elapsed_ms() - db->greeted_at >= GREET_EVERY_MS))
        ready = greet(db) && (fresh && store->settings.writer ? mongo_create_indexes(db)
                                                              : mongo_learn_index_names(db));
    if (ready)
        store->clock_offset_ms = mongo_now_ms(db) - wall_ms();
    return ready;
}

static void mongo_tidy(struct store *store)
{
    struct mongo *db = mongo_of(store);
    /* Rows are only mended where somebody is told of it. */
    if (buf_len(&store->error) == 0 && store->settings.writer &&
        store->settings.on_damage != NULL && elapsed_ms() - db->mended_at >= MEND_EVERY_MS) {
        db->mended_at = elapsed_ms();
        mongo_mend_rows(db);
    }
    /* The driver shuns a failed server for five seconds; a new client tries it at once. */
    if (buf_len(&store->error) > 0)
        close_client(db);
}

static void mongo_close(struct store *store)
{
    struct mongo *db = mongo_of(store);
    close_client(db);
    for (int i = 0; i < COLLECTIONS; i++)
        free(db->names[i]);
    for (int i = 0; i < ROW_INDEXES; i++)
        free(db->index_names[i]);
    mongoc_uri_destroy(db->uri);
}

static void on_driver_log(mongoc_log_level_t level, const char *domain, const char *message,
                          void *arg)
{
    /* What matters comes back as the error of a command. */
    log_debug("libmongoc: %s: %s", domain, message);
}

static const struct store_backend backend = {
    .connect = mongo_connect,
    .write = mongo_write,
    .read = mongo_read,
    .tidy = mongo_tidy,
    .close = mongo_close,
    .take_expired_marker = mongo_take_expired_marker,
    .find_delivery = mongo_find_delivery,
    .drop_taken_marker = mongo_drop_taken_marker,
    .each_row = mongo_each_row,
    .each_envelope = mongo_each_envelope,
    .tally = mongo_tally,
    .alone = {
        [STORE_CLAIM_EXPIRED] = mongo_claim_expired,
        [STORE_LIST_CLAIMED] = mongo_list_claimed,
        [STORE_COLLECT] = collector_run,
        [STORE_SWEEP] = mongo_sweep,
        [STORE_COMPACT] = store_do_nothing,
        [STORE_LIST_RECORDS] = mongo_list_records,
        [STORE_CLAIM_NAMED] = mongo_claim_named,
        [STORE_MOVE] = mongo_move,
        [STORE_ADD_SUPPRESSED] = mongo_add_suppressed,
        [STORE_DROP_SUPPRESSED] = mongo_drop_suppressed,
        [STORE_FIND] = search_run,
        [STORE_ENVELOPE] = envelope_run,
        [STORE_TALLY] = tally_run,
        [STORE_SUPPRESSED_AFTER] = mongo_list_suppressed,
        [STORE_SUPPRESSED_BEFORE] = mongo_list_suppressed,
        [STORE_MATCH_SUPPRESSED] = mongo_match_suppressed,
        [STORE_COUNT_ASSIGNED] = mongo_count_assigned,
        [STORE_LIST_MESSAGES] = mongo_list_messages,
        [STORE_LIST_CHUNKS] = mongo_list_chunks,
        [STORE_LIST_STRAYS] = mongo_list_strays,
        [STORE_LIST_EXPIRED] = mongo_list_expired,
        [STORE_LIST_USERS] = mongo_list_users,
        [STORE_NEXT_SHELF] = mongo_next_shelf,
        [STORE_COUNT] = mongo_count_queue,
        [STORE_CHECK] = mongo_check,
        [STORE_ADD_ROWS] = mongo_add_rows,
        [STORE_SET_ENVELOPE] = mongo_set_envelope,
        [STORE_HASTEN] = mongo_hasten,
        [STORE_TRIM] = mongo_trim,
        [STORE_EXPIRE_MARKERS] = mongo_expire_markers,
    },
};

bool store_load_driver(struct buf *error)
{
    setenv("MONGOC_DISABLE_SHM", "1", true);
    return library_load(MONGOC_SONAME, error);
}

struct store *mongo_open(const struct store_settings *settings, struct buf *error)
{
    mongoc_init();
    mongoc_log_set_handler(on_driver_log, NULL);
    mongoc_uri_t *uri = mongo_parse_uri(settings->uri, error);
    if (uri == NULL)
        return NULL;
    const char *database =
        settings->database != NULL ? settings->database : mongoc_uri_get_database(uri);
    if (database == NULL) {
        buf_append_text(error, "neither the MongoDB URI nor dbs.sender names a database");
        mongoc_uri_destroy(uri);
        return NULL;
    }

    struct mongo *db = xcalloc(1, sizeof *db);
    db->store = (struct store){ .backend = &backend, .settings = *settings };
    db->uri = uri;
    db->database = database;
    db->names[ROWS] = xstrdup(settings->collection);
    db->names[FILES] = xasprintf("%s.files", settings->gfs);
    db->names[CHUNKS] = xasprintf("%s.chunks", settings->gfs);
    db->names[MARKERS] = xasprintf("%s.pending", settings->gfs);
    db->names[RECORDS] = xasprintf("%s.records", settings->gfs);
    db->names[NODES] = xasprintf("%s.nodes", settings->gfs);
    db->names[SUPPRESSIONS] = xstrdup("suppressionlist");
    return &db->store;
}
