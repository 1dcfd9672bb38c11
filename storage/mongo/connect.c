/* storage/mongo/connect.c - the client, the server's kind and clock, and the indexes. */
#include "base/log.h"
#include "storage/mongo/inventory.h"
#include "storage/mongo/steer.h"

enum {
    /* Both far below a marker's lease. */
    CONNECT_TIMEOUT_MS = 5000,
    SOCKET_TIMEOUT_MS = 20000,
    GREET_EVERY_MS = 30000,
    INDEX_OPTIONS_CONFLICT = 85,
    INDEX_KEYS_CONFLICT = 86,
};

/* ZoneMTA's, under its names, and ours. Those on waiting rows are partial, so a row that
 * goes from memory straight to a sender never touches them. */
static const struct {
    enum collection collection;
    const char *json;
} indexes[] = {
#define INDEX(name, keys, more) "{\"name\": \"" name "\", \"key\": {" keys "}" more "}"
#define ON(field) "\"" field "\": 1"
#define AND(field) ", " ON(field)
#define WAITING ", \"partialFilterExpression\": {\"locked\": false}"
#define WAITING_UNHELD                                                                             \
    ", \"partialFilterExpression\": {\"locked\": false, \"queued\": "                              \
    "{\"$lt\": {\"$date\": {\"$numberLong\": \"220000000000000\"}}}}"
    { CHUNKS, INDEX("files_id_1_n_1", ON("files_id") AND("n"), ", \"unique\": true") },
    { FILES, INDEX("mailupload", ON("uploadDate"), "") },
    { FILES, INDEX("mailfile", ON("filename"), "") },
    { FILES, INDEX("filename_1_uploadDate_1", ON("filename") AND("uploadDate"), "") },
    { ROWS, INDEX("findall", ON("created"), "") },
    { ROWS,
      INDEX("search_next",
            ON("sendingZone") AND("queued") AND("locked") AND("assigned") AND("domain"), "") },
    { ROWS, INDEX("find_all_queued", ON("queued"), "") },
    { ROWS, INDEX("delivery", ON("id") AND("seq"), "") },
    { ROWS, INDEX("message_locking", ON("locked") AND("assigned") AND("lockTime"), "") },
    { ROWS,
      INDEX("waiting_by_domain",
            ON("sendingZone") AND("assigned") AND("domain") AND("_flow") AND("queued"), WAITING) },
    { ROWS, INDEX("waiting_by_time", ON("sendingZone") AND("assigned") AND("queued") AND("domain"),
                  WAITING) },
    { ROWS, INDEX("waiting_by_age", ON("created") AND("_id"), WAITING_UNHELD) },
    { SUPPRESSIONS, INDEX("suppressed_address", ON("address"), "") },
    { SUPPRESSIONS, INDEX("suppressed_domain", ON("domain"), "") },
    { SUPPRESSIONS, INDEX("list_by_newer", "\"created\": -1", "") },
    { MARKERS, INDEX("expires_1", ON("expires"), "") },
    { RECORDS, INDEX("expires_1", ON("expires"), ", \"expireAfterSeconds\": 0") },
};

_Static_assert(STORE_HOLD_MS == 220000000000000, "WAITING_UNHELD must agree");

int64_t mongo_now_ms(const struct mongo *db)
{
    return db->server_time_at_greeting + elapsed_ms() - db->greeted_at;
}

bool mongo_create_indexes(struct mongo *db)
{
    for (size_t i = 0; i < COUNT_OF(indexes); i++) {
        bson_t reply, *index = bson_new_from_json((const uint8_t *)indexes[i].json, -1, NULL);
        bson_t *command = BCON_NEW("createIndexes", BCON_UTF8(db->names[indexes[i].collection]),
                                   "indexes", "[", BCON_DOCUMENT(index), "]");
        bson_destroy(index);
        mongo_append_write_concern(db, command, BUFFERED);
        if (db->replicated) /* Otherwise a build waits for every member, even a dead one. */
            BSON_APPEND_UTF8(command, "commitQuorum", "majority");
        bool made = mongo_command(db, command, &reply);
        int64_t code = get_number(&reply, "code");
        bson_destroy(&reply);
        /* Somebody made it under another name, which serves as well. */
        if (code == INDEX_OPTIONS_CONFLICT || code == INDEX_KEYS_CONFLICT)
            buf_clear(&db->store.error);
        else if (!made)
            return false;
    }
    return true;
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
    bool ready = db->client == NULL ? open_client(db) && greet(db) &&
                                          (!store->settings.writer || mongo_create_indexes(db))
                                    : elapsed_ms() - db->greeted_at < GREET_EVERY_MS || greet(db);
    if (ready)
        store->clock_offset_ms = mongo_now_ms(db) - wall_ms();
    return ready;
}

/* The driver shuns a failed server for five seconds; a new client tries it at once. */
static void mongo_tidy(struct store *store)
{
    if (buf_len(&store->error) > 0)
        close_client(mongo_of(store));
}

static void mongo_close(struct store *store)
{
    struct mongo *db = mongo_of(store);
    close_client(db);
    for (int i = 0; i < COLLECTIONS; i++)
        free(db->names[i]);
    mongoc_uri_destroy(db->uri);
    buf_free(&db->taken_id);
}

static void on_driver_log(mongoc_log_level_t level, const char *domain, const char *message,
                          void *arg)
{
    /* What matters comes back as the error of a command. */
    log_debug("libmongoc: %s: %s", domain, message);
}

static void limit_option(mongoc_uri_t *uri, const char *option, int32_t most)
{
    int32_t value = mongoc_uri_get_option_as_int32(uri, option, 0);
    mongoc_uri_set_option_as_int32(uri, option, value > 0 && value < most ? value : most);
}

static void override_uri(mongoc_uri_t *uri)
{
    limit_option(uri, MONGOC_URI_CONNECTTIMEOUTMS, CONNECT_TIMEOUT_MS);
    limit_option(uri, MONGOC_URI_SOCKETTIMEOUTMS, SOCKET_TIMEOUT_MS);
    limit_option(uri, MONGOC_URI_SERVERSELECTIONTIMEOUTMS, SOCKET_TIMEOUT_MS);
    mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYWRITES, false);
    /* They would change servers within a batch, and libmongoc 1.23 leaks when one finds none. */
    mongoc_uri_set_option_as_bool(uri, MONGOC_URI_RETRYREADS, false);
    /* A secondary may not have the body of a row that the primary just gave us. */
    mongoc_read_prefs_t *primary = mongoc_read_prefs_new(MONGOC_READ_PRIMARY);
    mongoc_uri_set_read_prefs_t(uri, primary);
    mongoc_read_prefs_destroy(primary);
    if (mongoc_uri_get_appname(uri) == NULL)
        mongoc_uri_set_appname(uri, "godwit");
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
        [STORE_LIST_MESSAGES] = mongo_list_messages,
        [STORE_LIST_CHUNKS] = mongo_list_chunks,
        [STORE_LIST_STRAYS] = mongo_list_strays,
        [STORE_LIST_EXPIRED] = mongo_list_expired,
        [STORE_LIST_USERS] = mongo_list_users,
        [STORE_NEXT_SHELF] = mongo_next_shelf,
        [STORE_COUNT] = mongo_count_queue,
        [STORE_ADD_ROWS] = mongo_add_rows,
        [STORE_SET_ENVELOPE] = mongo_set_envelope,
        [STORE_HASTEN] = mongo_hasten,
        [STORE_TRIM] = mongo_trim,
        [STORE_EXPIRE_MARKERS] = mongo_expire_markers,
    },
};

struct store *mongo_open(const struct store_settings *settings, struct buf *error)
{
    mongoc_init();
    mongoc_log_set_handler(on_driver_log, NULL);
    bson_error_t problem;
    mongoc_uri_t *uri = mongoc_uri_new_with_error(settings->uri, &problem);
    if (uri == NULL) {
        buf_printf(error, "the MongoDB URI is not valid: %s", problem.message);
        return NULL;
    }
    const char *database =
        settings->database != NULL ? settings->database : mongoc_uri_get_database(uri);
    if (database == NULL) {
        buf_append_text(error, "neither the MongoDB URI nor dbs.sender names a database");
        mongoc_uri_destroy(uri);
        return NULL;
    }
    override_uri(uri);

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
