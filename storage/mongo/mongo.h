/* storage/mongo/mongo.h - shared by the files of the MongoDB back end. The documents are ZoneMTA's,
 * plus <gfs>.pending (the markers), <gfs>.records and <gfs>.nodes. Failures are as in
 * storage/backend.h. */
#ifndef GODWIT_STORAGE_MONGO_MONGO_H
#define GODWIT_STORAGE_MONGO_MONGO_H

#include "storage/bson_json.h"
#include "storage/damage.h"
#include "storage/mongo/driver.h"

#define FILENAME_PREFIX "message "
/* ZoneMTA's uploads have no marker. This is the longest that one is waited for. */
#define UPLOAD_AGE_MS HOUR_MS
#define KEY(key) BCON_OID((const bson_oid_t *)(key).bytes)
#define ONE BCON_INT32(1) /* "Ascending" in a sort or an index, and "wanted" in a projection. */

enum collection { ROWS, FILES, CHUNKS, MARKERS, RECORDS, SUPPRESSIONS, NODES, COLLECTIONS };

/* The indexes of the rows that queries ask for by name. */
enum row_index {
    BY_ID,
    BY_LOCK,
    BY_DUE,
    BY_ZONE_AND_DUE,
    WAITING_BY_DOMAIN,
    WAITING_BY_TIME,
    ROW_INDEXES
};

struct mongo {
    struct store store;
    mongoc_uri_t *uri;
    const char *database;
    char *names[COLLECTIONS];

    /* All of these go at any failure, and the next batch starts afresh. */
    mongoc_client_t *client;
    mongoc_collection_t *collections[COLLECTIONS];
    bool replicated;
    int64_t greeted_at, server_time_at_greeting;
    char *index_names[ROW_INDEXES]; /* NULL for one that cannot be used. */
    int64_t mended_at;

    /* To notice the driver reconnecting, which it does without a word. */
    struct store_key server_process;
    uint64_t restarts, restarts_at_first_write;
    bool wrote;

    int64_t taken_expires;
    bool sweeping_chunks;
    struct store_key sweep_position;
};

static inline struct mongo *mongo_of(struct store *store)
{
    return CONTAINER_OF(store, struct mongo, store);
}

/* connect.c */
/* Leases run on the database's clock, so that the nodes' own clocks need not agree. */
int64_t mongo_now_ms(const struct mongo *db);

/* uri.c. NULL, with the reason in error, if it is not valid. */
mongoc_uri_t *mongo_parse_uri(const char *text, struct buf *error);

/* indexes.c */
bool mongo_create_indexes(struct mongo *db);
bool mongo_learn_index_names(struct mongo *db);
bson_t *with_hint(const struct mongo *db, enum row_index index,
                  bson_t *options); /* Returns them. */

/* malformed.c */
bool mongo_mend_rows(struct mongo *db); /* One slice of those that the indexes show. */
store_op_fn mongo_check;

/* values.c */
/* A BSON array under construction. It starts as EMPTY_ARRAY, must not move once it has
 * items, and must be destroyed. */
struct array {
    bson_t bson;
    uint32_t count;
    char key[16];
};

#define EMPTY_ARRAY ((struct array){ .bson = BSON_INITIALIZER })

void array_destroy(struct array *array);
const char *array_next_key(struct array *array);
void array_add_key(struct array *array, struct store_key key);
void array_add_text(struct array *array, const char *text);
void array_add_texts(struct array *array, struct span packed);   /* By wire_put_text(). */
void array_add_filename(struct array *array, const char *id);    /* That of the message's file. */
bson_t *field_in(const char *field, const struct array *values); /* A new filter. */

void append_key(bson_t *document, const char *name, struct store_key key);

/* Other programs write these documents too, so a wrong type reads as 0, NULL, "" or false. */
const char *text_at(const bson_iter_t *value);
/* Any number, a date, or the text of a number. */
int64_t get_number_or(const bson_t *document, const char *path, int64_t otherwise);
int64_t get_number(const bson_t *document, const char *path);
const char *get_text(const bson_t *document, const char *path);
struct span get_bytes(const bson_t *document, const char *path); /* Of a binary or a document. */
bool get_key(const bson_t *document, const char *path, struct store_key *key);
const char *id_in_filename(const bson_t *file);

/* command.c. Every bson_t * that is not const is consumed. */
/* On a standalone server FLUSHED also makes all earlier writes durable. On a replica set, every
 * write waits for a majority. */
enum durability { BUFFERED, FLUSHED };

/* A write command, gathering its documents or statements. */
struct write {
    enum write_verb { INSERT, UPDATE, DELETE } verb;
    enum collection collection;
    struct buf items; /* BSON documents, one after another. */
    size_t count;
    int64_t matched;  /* Once run. */
    bool *duplicates; /* If set, gets true for each insert or upsert whose key was there already. */
};

void write_add(struct write *write, bson_t *document);
/* The filter names one _id, or several with $in. */
void write_add_update(struct write *write, bson_t *filter, bson_t *change, bool upsert);
void write_add_delete(struct write *write, bson_t *filter);
/* Frees the items. With none it does nothing. A duplicate key is no failure. `step` names a
 * fault point, or is NULL. */
bool write_run(struct mongo *db, struct write *write, enum durability durability, const char *step);
/* How many matched, or -1. */
int64_t mongo_update(struct mongo *db, enum collection collection, bson_t *filter, bson_t *change,
                     enum durability durability, const char *step);
int64_t mongo_delete(struct mongo *db, enum collection collection, bson_t *filter,
                     enum durability durability, const char *step);
void mongo_append_write_concern(const struct mongo *db, bson_t *command,
                                enum durability durability);

/* The caller destroys *reply, whatever the result. */
bool mongo_command(struct mongo *db, bson_t *command, bson_t *reply);
/* Calls visit for each document found, until it returns false. */
typedef bool visit_fn(const bson_t *document, void *arg);
bool mongo_find(struct mongo *db, enum collection collection, bson_t *filter, bson_t *options,
                visit_fn *visit, void *arg);
bson_t *with_limit(int64_t limit, bson_t *options); /* All in one reply. Returns the options. */
/* Sets *found to a copy that the caller destroys, or to NULL. */
bool mongo_find_one(struct mongo *db, enum collection collection, bson_t *filter, bson_t *options,
                    bson_t **found);
/* A primary that has been cut off answers for some seconds as if it still were one. So after a
 * search that found nothing, this sets *absent only if a majority agrees. */
bool mongo_confirm_absent(struct mongo *db, enum collection collection, bson_t *filter,
                          bool *absent);
/* Or -1. A limit of 0 is none. With an empty filter the figure may be off after a crash. */
int64_t mongo_count(struct mongo *db, enum collection collection, bson_t *filter, int64_t limit);
/* Makes a read see only what cannot be rolled back, as one that decides a delete must. */
void mongo_append_read_concern(const struct mongo *db, bson_t *command);
/* Reads with that concern. The caller destroys *values, a BSON array, whatever the result. */
bool mongo_distinct(struct mongo *db, enum collection collection, const char *field, bson_t *filter,
                    bson_t *values);
bool values_hold_text(const bson_t *values, const char *text);

/* markers.c */
void marker_add(struct write *insert, struct store_key file, const char *id, const char *state,
                int64_t expires_ms);
/* 1 if the marker is there in that state, 0 if not, or -1. */
int64_t marker_extend(struct mongo *db, struct store_key file, const char *state);
bool mongo_take_expired_marker(struct store *store, struct store_marker *marker);
bool mongo_find_delivery(struct store *store, struct store_marker *marker);
bool mongo_drop_taken_marker(struct store *store, const struct store_marker *marker);

/* rows.c */
bson_t *own_claim(const struct mongo *db); /* The fields of a row that this instance holds. */
bson_t *no_claim(const char *assigned);    /* Those of a free row. "no" assigns it to nobody. */
void rows_add_inserts(struct mongo *db, struct write *insert, struct span rows);
void rows_add_deferrals(struct mongo *db, struct write *update, struct span rows);
void rows_add_releases(struct mongo *db, struct write *update, struct store_batch batch);
store_op_fn mongo_move;
void rows_add_keys(struct array *keys, struct span rows);
bson_t *among_rows(bson_t *filter, struct span rows); /* Narrows the filter, and returns it. */
/* Rows whose `_flow` is not text form this flow, as no index could find them cheaply to mend. */
#define MISTYPED_FLOW "(mistyped)"
const char *row_flow(const bson_t *document);
void row_read(const bson_t *document, struct buf *out); /* Appends it as a store_row. */

/* claim.c */
/* The filter for this instance's due rows, shared with the reader's searches. */
bson_t *waiting_filter(const struct mongo *db, const char *zone, int64_t due_by_ms);
bool mongo_claim(struct mongo *db, struct store_batch batch);
store_op_fn mongo_claim_expired, mongo_claim_named, mongo_list_claimed;

/* remove.c. mongo_finish_removals() follows the deletion of the rows, under markers that expire
 * at expires_ms. */
bool mongo_finish_removals(struct mongo *db, struct store_batch batch, int64_t expires_ms);
bool mongo_purge(struct mongo *db, struct store_op *op);
bool removal_has_file(const struct store_op *op);

/* nodes.c */
bool mongo_renew_lease(struct mongo *db, struct store_batch batch); /* False too if it is lost. */
bool mongo_adopt(struct mongo *db, struct store_batch batch);
store_op_fn mongo_count_assigned;

/* read.c. The result points into the files document. */
struct store_message mongo_message_of(const bson_t *file);
bool mongo_body_is_small(const struct store_message *message); /* It has one chunk at most. */

/* records.c */
bool mongo_change_records(struct mongo *db, struct store_batch batch);
bool mongo_swap_records(struct mongo *db, struct store_batch batch);
bool mongo_list_records(struct store *store, struct store_op *op);

/* query.c */
bool mongo_each_row(struct store *store, const struct row_search *search, int64_t limit,
                    row_visit_fn *visit, void *arg);
bool mongo_each_envelope(struct store *store, const char *const *ids, size_t count,
                         enum envelope_part part, envelope_visit_fn *visit, void *arg);
bool mongo_tally(struct store *store, struct span from, struct tallying *tallying);

/* suppressions.c */
store_op_fn mongo_add_suppressed, mongo_drop_suppressed;
store_op_fn mongo_list_suppressed, mongo_match_suppressed;

/* listing.c */
store_op_fn mongo_list_messages, mongo_list_chunks;

/* repair.c */
store_op_fn mongo_list_users, mongo_list_expired, mongo_next_shelf, mongo_count_queue,
    mongo_add_rows, mongo_set_envelope, mongo_hasten, mongo_trim, mongo_expire_markers;

bool mongo_write(struct store *store, struct store_batch batch); /* write.c */
bool mongo_read(struct store *store, struct store_batch batch);  /* read.c */
store_op_fn mongo_sweep, mongo_list_strays;                      /* sweep.c */

#endif
