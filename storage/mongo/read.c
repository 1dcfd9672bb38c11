/* storage/mongo/read.c - the reader's operations. All of a batch's messages load in two queries. */
#include <string.h>

#include "storage/mongo/mongo.h"

/* What each STORE_LOAD of the batch has found so far. */
struct load {
    bson_t *file;
    struct store_message message;
    bool replied, cut;
};

struct loading {
    struct store *store;
    struct store_batch batch;
    struct load *loads;
    size_t bytes;
};

static int64_t chunk_size_of(const bson_t *file)
{
    int64_t size = get_number(file, "chunkSize");
    return size > 0 ? size : STORE_CHUNK_SIZE;
}

struct store_message mongo_message_of(const bson_t *file)
{
    struct store_message message = { .length = get_number_or(file, "length", -1),
                                     .envelope = get_bytes(file, "metadata.data") };
    if (message.length < 0)
        message.length = greater(get_number_or(file, "metadata.data.bodySize", -1), -1);
    int64_t chunk_size = chunk_size_of(file);
    message.chunk_count = message.length > 0 ? (message.length - 1) / chunk_size + 1 : 0;
    get_key(file, "_id", &message.file);
    return message;
}

/* An empty body counts, so that a chunk which belies its length is noticed. */
bool mongo_body_is_small(const struct store_message *message)
{
    return message->chunk_count <= 1 && message->length >= 0 && message->length <= STORE_CHUNK_SIZE;
}

/* Of two files with one name, GridFS means the later. */
static bool on_file(const bson_t *file, void *arg)
{
    struct loading *loading = arg;
    const char *id = id_in_filename(file);
    for (size_t i = 0; id != NULL && i < loading->batch.count; i++) {
        struct load *load = &loading->loads[i];
        if (loading->batch.ops[i].kind != STORE_LOAD ||
            strcmp(loading->batch.ops[i].message.id, id) != 0 ||
            (load->file != NULL &&
             get_number(load->file, "uploadDate") > get_number(file, "uploadDate")))
            continue;
        bson_destroy(load->file);
        load->file = bson_copy(file);
        load->message = mongo_message_of(load->file);
        loading->bytes +=
            file->len + (mongo_body_is_small(&load->message) ? load->message.length : 0);
    }
    return loading->bytes <= STORE_REPLY_BUDGET;
}

static void reply_message(struct loading *loading, size_t i, struct span first_chunk)
{
    struct load *load = &loading->loads[i];
    load->message.first_chunk = first_chunk;
    reply_loaded(loading->store, &loading->batch.ops[i], &load->message,
                 load->cut ? FLAW_CUT_BODY : small_body_flaw(&load->message, true));
    load->replied = true;
}

static bool on_first_chunk(const bson_t *chunk, void *arg)
{
    struct loading *loading = arg;
    struct store_key file = { 0 };
    get_key(chunk, "files_id", &file);
    for (size_t i = 0; i < loading->batch.count; i++) {
        const struct load *load = &loading->loads[i];
        if (load->file != NULL && !load->replied && store_key_equal(load->message.file, file))
            reply_message(loading, i, get_bytes(chunk, "data"));
    }
    return true;
}

static bool find_files(struct mongo *db, struct loading *loading, const struct array *names)
{
    bson_t *options = BCON_NEW("batchSize", BCON_INT64(2 * names->count), "projection", "{",
                               "metadata.data.to", BCON_INT32(0), "}");
    return mongo_find(db, FILES, field_in("filename", names), options, on_file, loading);
}

static bool find_cut_bodies(struct mongo *db, struct loading *loading)
{
    for (size_t i = 0; i < loading->batch.count; i++) {
        struct load *load = &loading->loads[i];
        if (load->file == NULL || !length_is_in_doubt(&load->message, chunk_size_of(load->file)))
            continue;
        int64_t more = mongo_count(db, CHUNKS,
                                   BCON_NEW("files_id", KEY(load->message.file), "n",
                                            BCON_INT64(load->message.chunk_count)),
                                   1);
        if (more < 0)
            return false;
        load->cut = more > 0;
    }
    return true;
}

static bool find_first_chunks(struct mongo *db, struct loading *loading)
{
    struct array files = EMPTY_ARRAY;
    for (size_t i = 0; i < loading->batch.count; i++)
        if (loading->loads[i].file != NULL && mongo_body_is_small(&loading->loads[i].message))
            array_add_key(&files, loading->loads[i].message.file);
    bool ok =
        files.count == 0 ||
        mongo_find(
            db, CHUNKS,
            BCON_NEW("files_id", "{", "$in", BCON_ARRAY(&files.bson), "}", "n", BCON_INT32(0)),
            BCON_NEW("batchSize", BCON_INT64(2 * files.count)), on_first_chunk, loading);
    array_destroy(&files);
    return ok;
}

/* A row whose message is missing gets dropped. If it is there after all, the load is repeated. */
static bool settle_missing(struct mongo *db, struct store_op *op)
{
    char *name = xasprintf(FILENAME_PREFIX "%s", op->message.id);
    bool absent;
    bool ok = mongo_confirm_absent(db, FILES, BCON_NEW("filename", BCON_UTF8(name)), &absent);
    free(name);
    if (absent)
        op->result = STORE_MISSING;
    return ok;
}

static bool load_all(struct mongo *db, struct store_batch batch)
{
    struct array names = EMPTY_ARRAY;
    FOR_EACH_OP (op, batch)
        if (op->kind == STORE_LOAD)
            array_add_filename(&names, op->message.id);
    if (names.count == 0)
        return true;
    struct loading loading = { &db->store, batch, xcalloc(batch.count, sizeof(struct load)), 0 };
    bool ok = find_files(db, &loading, &names) && find_cut_bodies(db, &loading) &&
              find_first_chunks(db, &loading);
    bool saw_all = loading.bytes <= STORE_REPLY_BUDGET;
    for (size_t i = 0; i < batch.count; i++) {
        struct load *load = &loading.loads[i];
        if (ok && load->file != NULL && !load->replied)
            reply_message(&loading, i, SPAN(""));
        if (ok && load->file != NULL)
            batch.ops[i].result = STORE_DONE;
        else if (ok && saw_all && batch.ops[i].kind == STORE_LOAD)
            ok = settle_missing(db, &batch.ops[i]);
        bson_destroy(load->file);
    }
    free(loading.loads);
    array_destroy(&names);
    return ok;
}

static bool on_chunk(const bson_t *chunk, void *arg)
{
    struct store_op *op = arg;
    buf_append(&op->reply, get_bytes(chunk, "data"));
    op->result = STORE_DONE;
    return false;
}

static bool read_chunk(struct mongo *db, struct store_op *op)
{
    op->result = STORE_MISSING;
    return mongo_find(
        db, CHUNKS,
        BCON_NEW("files_id", KEY(op->read.file), "n", BCON_INT64(op->read.chunk_number)),
        BCON_NEW("limit", BCON_INT64(1), "singleBatch", BCON_BOOL(true)), on_chunk, op);
}

static bool reply_flow(const bson_t *row, const char *flow, struct store_op *op, int64_t limit)
{
    store_flow_put(&op->reply, &(struct store_flow){ get_text(row, "domain"), flow, true });
    return store_count_reply(op, limit);
}

static bool on_due_row(const bson_t *row, void *arg)
{
    struct store_op *op = arg;
    return reply_flow(row, row_flow(row), op, op->scan.limit);
}

#define ONLY_FLOW "projection", "{", "_id", BCON_INT32(0), "domain", ONE, "_flow", ONE, "}"

static bool scan(struct mongo *db, struct store_op *op)
{
    int32_t direction = op->kind == STORE_SCAN_OLDEST ? 1 : -1;
    bson_t *options = BCON_NEW("sort", "{", "queued", BCON_INT32(direction), "}", ONLY_FLOW);
    op->result = STORE_DONE;
    return mongo_find(db, ROWS, waiting_filter(db, op->scan.zone, op->scan.due_by_ms),
                      with_hint(db, WAITING_BY_TIME, with_limit(op->scan.limit, options)),
                      on_due_row, op);
}

enum { WALK_STRIDE = 200 }; /* Rows. Where flows are short, one query passes many. */

struct walking {
    struct store_op *op;
    bson_t *last;
};

static bool on_walked_row(const bson_t *row, void *arg)
{
    struct walking *walking = arg;
    if (strcmp(get_text(row, "domain"), get_text(walking->last, "domain")) == 0 &&
        strcmp(get_text(row, "_flow"), get_text(walking->last, "_flow")) == 0)
        return true;
    bson_destroy(walking->last);
    walking->last = bson_copy(row);
    return reply_flow(row, get_text(row, "_flow"), walking->op, walking->op->walk.limit);
}

static bool stride(struct mongo *db, struct walking *walking, bool same_domain)
{
    const struct store_op *op = walking->op;
    const bson_t *after = walking->last;
    bson_t *filter = waiting_filter(db, op->walk.zone, op->walk.due_by_ms);
    if (same_domain)
        BCON_APPEND(filter, "domain", BCON_UTF8(get_text(after, "domain")), "_flow", "{", "$gt",
                    BCON_UTF8(get_text(after, "_flow")), "}");
    else
        BCON_APPEND(filter, "domain", "{", "$gt", BCON_UTF8(get_text(after, "domain")), "}");
    bson_t *options =
        with_limit(WALK_STRIDE, BCON_NEW("sort", "{", "domain", ONE, "_flow", ONE, "}", ONLY_FLOW));
    return mongo_find(db, ROWS, filter, with_hint(db, WAITING_BY_DOMAIN, options), on_walked_row,
                      walking);
}

/* Hops over the rest of each long flow, so that the size of a backlog costs nothing. */
static bool walk(struct mongo *db, struct store_op *op)
{
    struct walking walking = { .op = op,
                               .last = BCON_NEW("domain", BCON_UTF8(op->walk.after_domain), "_flow",
                                                BCON_UTF8(op->walk.after_flow)) };
    bool ok = true;
    op->result = STORE_DONE;
    for (int64_t before = -1; ok && op->replied > before && op->result != STORE_MORE;) {
        before = op->replied;
        ok = stride(db, &walking, true) && (op->replied > before || stride(db, &walking, false));
    }
    bson_destroy(walking.last);
    return ok;
}

bool mongo_read(struct store *store, struct store_batch batch)
{
    struct mongo *db = mongo_of(store);
    if (!load_all(db, batch))
        return false;
    FOR_EACH_OP (op, batch) {
        if (op->kind == STORE_LOAD || store_batch_over_budget(batch))
            continue;
        op->result = STORE_UNSUPPORTED;
        bool scans = op->kind == STORE_SCAN || op->kind == STORE_SCAN_OLDEST;
        bool ok = op->kind == STORE_READ   ? read_chunk(db, op)
                  : op->kind == STORE_WALK ? walk(db, op)
                                           : !scans || scan(db, op);
        if (!ok) {
            op->result = STORE_AGAIN;
            return false;
        }
    }
    return true;
}
