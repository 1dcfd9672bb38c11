#include "storage/damage.h"

#include <errno.h>
#include <sqlite3.h>
#include <string.h>

#include "proto/body_hash.h"
#include "storage/bson_json.h"
#include "storage/envelope.h"

enum {
    MONGO_FAILED_VALIDATION = 121,
    MONGO_TOO_LARGE = 10334,
    MONGO_DUPLICATE_KEY = 11000,
    MONGO_TOO_LARGE_AFTER_UPDATE = 17419,
};

bool error_blames_item(enum error_source source, int code)
{
    switch (source) {
    case FROM_FILE:
        return code == EACCES || code == EPERM || code == EISDIR || code == ELOOP || code == EIO ||
               code == EUCLEAN || code == EBADMSG;
    case FROM_SQLITE:
        return (code & 0xff) == SQLITE_CORRUPT || code == SQLITE_IOERR_CORRUPTFS;
    case FROM_MONGO_WRITE:
        return code == MONGO_FAILED_VALIDATION || code == MONGO_TOO_LARGE ||
               code == MONGO_DUPLICATE_KEY || code == MONGO_TOO_LARGE_AFTER_UPDATE;
    }
    return false;
}

bool damage_was_met(const struct store *store)
{
    return buf_len(&store->error) > 0 && store->blames_item;
}

bool damage_take(struct store *store)
{
    if (!damage_was_met(store))
        return false;
    buf_clear(&store->error);
    return true;
}

void damage_report(struct store *store, enum damage_fate fate, const char *id, const char *cause)
{
    if (store->settings.on_damage != NULL)
        store->settings.on_damage(fate, id != NULL ? id : "", cause);
}

/* A field that is left out in silence would change the message. */
static bool is_list_of_lines(const bson_iter_t *headers)
{
    bson_iter_t fields, line;
    if (!BSON_ITER_HOLDS_ARRAY(headers) || !bson_iter_recurse(headers, &fields))
        return false;
    while (bson_iter_next(&fields))
        if (!bson_iter_recurse(&fields, &line) || !bson_iter_find(&line, "line") ||
            !BSON_ITER_HOLDS_UTF8(&line))
            return false;
    return fields.err_off == 0;
}

/* ZoneMTA writes the null sender as "", null or false. */
static bool is_sender(const bson_iter_t *from)
{
    return BSON_ITER_HOLDS_UTF8(from) || !bson_iter_as_bool(from);
}

static const char *envelope_flaw(struct span envelope)
{
    bson_t document;
    bson_iter_t each;
    if (!bson_view(envelope, &document) || !bson_iter_init(&each, &document))
        return "its envelope is corrupt";
    const char *flaw = NULL;
    bool has_header = false;
    while (bson_iter_next(&each)) {
        const char *key = bson_iter_key(&each);
        if (strcmp(key, "headers") == 0)
            has_header = is_list_of_lines(&each);
        else if (strcmp(key, "from") == 0 && !is_sender(&each))
            flaw = "the `from` of its envelope is not text";
    }
    if (each.err_off != 0)
        return "its envelope is corrupt";
    return has_header ? flaw : "the `headers` of its envelope are not a list of lines";
}

const char *message_flaw(const struct store_message *message)
{
    if (message->length < 0)
        return "the `length` of its file is missing or not a number";
    return message->envelope.len > 0 ? envelope_flaw(message->envelope) : NULL;
}

static struct body_digests digests_of(struct span body, const char *algorithm, bool with_md5)
{
    struct body_hash hash;
    struct body_digests digests;
    body_hash_init(&hash, algorithm, with_md5);
    body_hash_update(&hash, body);
    body_hash_finish(&hash, &digests);
    body_hash_free(&hash);
    return digests;
}

/* One hash that is right shows that it is the other that is wrong. */
const char *small_body_flaw(const struct store_message *message, bool needs_both)
{
    struct span body = message->first_chunk;
    struct envelope envelope;
    if (body.len == 0 || (int64_t)body.len != message->length ||
        !envelope_decode(message->envelope, &envelope) || envelope.body_hash == NULL ||
        (needs_both && envelope.source_md5 == NULL))
        return NULL;
    struct body_digests digests = digests_of(body, envelope.hash_algorithm, false);
    if (strlen(digests.relaxed) != strlen(envelope.body_hash) ||
        strcmp(digests.relaxed, envelope.body_hash) == 0)
        return NULL;
    digests = digests_of(body, envelope.hash_algorithm, true);
    return envelope.source_md5 != NULL &&
                   (digests.source_md5[0] == '\0' ||
                    span_is(span_of(envelope.source_md5), digests.source_md5))
               ? NULL
               : "its body does not have the recorded hash";
}

bool length_is_in_doubt(const struct store_message *message, int64_t chunk_size)
{
    struct envelope envelope;
    return message->length > 0 && message->length % chunk_size == 0 &&
           envelope_decode(message->envelope, &envelope) && envelope.body_size != message->length;
}

void envelope_give_up(struct span envelope, const char *cause, struct buf *out)
{
    bson_t *marked = BCON_NEW(ENVELOPE_DAMAGE_KEY, BCON_UTF8(cause));
    bson_copy_except(envelope, NULL, marked);
    bson_move_out(marked, out);
}

void reply_loaded(struct store *store, struct store_op *op, const struct store_message *message,
                  const char *cause)
{
    struct store_message replied = *message;
    struct buf marked = { 0 };
    cause = cause != NULL ? cause : message_flaw(message);
    if (cause != NULL && message->envelope.len > 0 && envelope_damage(message->envelope) == NULL) {
        damage_report(store, DAMAGE_REMAINS, op->message.id, cause);
        envelope_give_up(message->envelope, cause, &marked);
        replied.envelope = buf_peek(&marked);
        replied.first_chunk = SPAN("");
    }
    store_message_put(&op->reply, &replied);
    buf_free(&marked);
}
