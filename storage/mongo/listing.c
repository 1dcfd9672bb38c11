/* storage/mongo/listing.c - lists messages and chunks. A relay may be at work, and
 * nothing here is one snapshot, so the order of the queries matters. */
#include <string.h>

#include "storage/mongo/mongo.h"

#define BEYOND_FILENAMES "message!" /* Sorts just after all that open with FILENAME_PREFIX. */

struct entry {
    bson_t *file, *chunk;
    int64_t chunks_seen;
    struct listed_message message;
};

struct page {
    struct mongo *db;
    struct store_op *op;
    int64_t bytes;
    struct entry *entries;
    size_t count;
};

static void fill(struct mongo *db, struct entry *entry, bson_t *file)
{
    *entry = (struct entry){ .file = file };
    struct listed_message *message = &entry->message;
    message->id = id_in_filename(file);
    message->stored = mongo_message_of(file);
    message->stored_ms =
        greater(get_number(file, "uploadDate"), store_key_time_ms(message->stored.file));
    message->settled = message->stored_ms < mongo_now_ms(db) - UPLOAD_AGE_MS;
}

static void supersede(struct mongo *db, struct entry *entry)
{
    bson_t *bare = bson_new();
    bson_copy_to_excluding_noinit(entry->file, bare, "metadata", NULL);
    bson_destroy(entry->file);
    fill(db, entry, bare);
    entry->message.superseded = true;
}

/* Files of one name stay on one page. */
static bool on_file(const bson_t *file, void *arg)
{
    struct page *page = arg;
    struct store_message stored = mongo_message_of(file);
    struct entry *last = page->count > 0 ? &page->entries[page->count - 1] : NULL;
    if (id_in_filename(file) == NULL)
        return true;
    if (last != NULL && strcmp(last->message.id, id_in_filename(file)) == 0)
        supersede(page->db, last);
    else if (!listing_admits(page->op, &page->bytes, &stored))
        return false;
    page->entries = xreallocarray(page->entries, page->count + 1, sizeof *page->entries);
    fill(page->db, &page->entries[page->count++], bson_copy(file));
    return true;
}

static bson_t *files_asked_for(const struct store_op *op)
{
    struct array names = EMPTY_ARRAY;
    for (struct wire ids = { .rest = op->list_messages.ids }; wire_more(&ids);)
        array_add_filename(&names, wire_text(&ids));
    char *after = xasprintf(FILENAME_PREFIX "%s", op->list_messages.after_id);
    bson_t *filter = names.count > 0 ? field_in("filename", &names)
                                     : BCON_NEW("filename", "{", "$gt", BCON_UTF8(after), "$lt",
                                                BEYOND_FILENAMES, "}");
    BCON_APPEND(filter, "_id", "{", "$type", "objectId", "}");
    free(after);
    array_destroy(&names);
    return filter;
}

static struct entry *entry_of(struct page *page, const bson_t *document, const char *field)
{
    struct store_key file = { 0 };
    get_key(document, field, &file);
    for (size_t i = 0; i < page->count; i++)
        if (store_key_equal(page->entries[i].message.stored.file, file))
            return &page->entries[i];
    return NULL;
}

static bool is_small(const struct listed_message *message)
{
    return !message->superseded && mongo_body_is_small(&message->stored);
}

static bool on_small_chunk(const bson_t *chunk, void *page)
{
    struct entry *entry = entry_of(page, chunk, "files_id");
    if (entry != NULL && entry->chunks_seen++ == 0 && get_number(chunk, "n") == 0 &&
        (int64_t)get_bytes(chunk, "data").len == entry->message.stored.length)
        entry->chunk = bson_copy(chunk);
    return true;
}

static bool on_marker(const bson_t *marker, void *page)
{
    struct entry *entry = entry_of(page, marker, "_id");
    if (entry != NULL)
        entry->message.marked = true;
    return true;
}

static void reply_entry(struct store_op *op, const struct entry *entry, const bson_t *named)
{
    struct listed_message message = entry->message;
    message.named = values_hold_text(named, message.id);
    message.at_hand = is_small(&message) &&
                      (entry->chunk != NULL ? entry->chunks_seen == 1
                                            : entry->chunks_seen + message.stored.length == 0);
    if (message.at_hand && entry->chunk != NULL)
        message.stored.first_chunk = get_bytes(entry->chunk, "data");
    listed_message_put(&op->reply, &message);
}

static bool reply_page(struct mongo *db, struct page *page)
{
    struct array ids = EMPTY_ARRAY, files = EMPTY_ARRAY, small = EMPTY_ARRAY;
    for (size_t i = 0; i < page->count; i++) {
        const struct listed_message *message = &page->entries[i].message;
        array_add_text(&ids, message->id);
        array_add_key(&files, message->stored.file);
        if (is_small(message))
            array_add_key(&small, message->stored.file);
    }
    bson_t named;
    bool ok = mongo_distinct(db, ROWS, "id", field_in("id", &ids), &named) &&
              mongo_find(db, MARKERS, field_in("_id", &files), bson_new(), on_marker, page) &&
              mongo_find(db, CHUNKS, field_in("files_id", &small),
                         BCON_NEW("batchSize", BCON_INT64(small.count + 1)), on_small_chunk, page);
    for (size_t i = 0; ok && i < page->count; i++)
        reply_entry(page->op, &page->entries[i], &named);
    bson_destroy(&named);
    array_destroy(&ids);
    array_destroy(&files);
    array_destroy(&small);
    return ok;
}

bool mongo_list_messages(struct store *store, struct store_op *op)
{
    struct page page = { .db = mongo_of(store), .op = op };
    bson_t *options = BCON_NEW("sort", "{", "filename", ONE, "uploadDate", ONE, "}", "batchSize",
                               BCON_INT64(op->list_messages.limit + 1));
    bool ok = mongo_find(page.db, FILES, files_asked_for(op), options, on_file, &page) &&
              (page.count == 0 || reply_page(page.db, &page));
    for (size_t i = 0; i < page.count; i++) {
        bson_destroy(page.entries[i].file);
        bson_destroy(page.entries[i].chunk);
    }
    free(page.entries);
    return ok;
}

static bool reply_chunk(const bson_t *chunk, void *arg)
{
    struct store_op *op = arg;
    listed_chunk_put(&op->reply,
                     &(struct listed_chunk){ get_number(chunk, "n"), get_bytes(chunk, "data") });
    return store_count_reply(op, CHUNKS_LISTED);
}

bool mongo_list_chunks(struct store *store, struct store_op *op)
{
    return mongo_find(mongo_of(store), CHUNKS,
                      BCON_NEW("files_id", KEY(op->list_chunks.file), "n", "{", "$gte",
                               BCON_INT64(op->list_chunks.from_number), "}"),
                      BCON_NEW("sort", "{", "n", ONE, "}", "limit", BCON_INT64(CHUNKS_LISTED)),
                      reply_chunk, op);
}
