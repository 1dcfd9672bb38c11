/* server/ctl/store/fsck_mail.c - checks and repairs messages and rows, perhaps beside a relay.
 * An upload writes its rows last and a delete removes them first. So whatever is seen between two
 * looks that both find rows is neither, and a suspect is examined again in that way. */
#include <string.h>

#include "server/ctl/progress.h"
#include "server/ctl/store/body.h"
#include "server/ctl/store/fsck.h"
#include "storage/damage.h"
#include "storage/envelope.h"

struct diagnosis {
    enum problem problem;
    const char *detail;
    struct body_digests digests;
    bool md5_is_wrong, dkim_is_wrong;
};

static bool found(struct diagnosis *diagnosis, enum problem problem, const char *detail)
{
    diagnosis->problem = problem;
    diagnosis->detail = detail;
    return true;
}

/* One hash that is right shows that the body is, and that the other hash is at fault. */
static void judge_hashes(const struct envelope *envelope, struct diagnosis *diagnosis)
{
    const struct body_digests *digests = &diagnosis->digests;
    struct span md5 = span_of(envelope->source_md5), dkim = span_of(envelope->body_hash);
    bool has_md5 = md5.len > 0 && md5.len == strlen(digests->source_md5);
    bool has_dkim = dkim.len > 0 && dkim.len == strlen(digests->relaxed);
    diagnosis->md5_is_wrong = has_md5 && !span_is(md5, digests->source_md5);
    diagnosis->dkim_is_wrong = has_dkim && !span_equal(dkim, span_of(digests->relaxed));
    int wrong = diagnosis->md5_is_wrong + diagnosis->dkim_is_wrong;
    if (wrong > 0 && wrong == has_md5 + has_dkim)
        found(diagnosis, PROBLEM_WRONG_HASH, "its body does not have the recorded hash");
    else if (wrong > 0)
        found(diagnosis, PROBLEM_STALE_HASH,
              diagnosis->md5_is_wrong ? "sourceMd5 is wrong, though dkim.bodyHash is right"
                                      : "dkim.bodyHash is wrong, though sourceMd5 is right");
}

static bool diagnose(struct direct_store *direct, const struct listed_message *message,
                     struct diagnosis *diagnosis)
{
    static const enum problem problems[] = { [BODY_SURPLUS] = PROBLEM_SURPLUS,
                                             [BODY_UNREADABLE] = PROBLEM_UNREADABLE,
                                             [BODY_CHUNK_MISSING] = PROBLEM_MISSING_CHUNK,
                                             [BODY_SHORT] = PROBLEM_WRONG_LENGTH,
                                             [BODY_LONG] = PROBLEM_WRONG_LENGTH };
    *diagnosis = (struct diagnosis){ 0 };
    if (message->id == NULL || envelope_damage(message->stored.envelope) != NULL)
        return true;
    if (!message->named)
        return message->marked || !message->settled ||
               found(diagnosis, PROBLEM_ORPHAN, "it has no recipients");
    struct envelope envelope;
    if (!envelope_decode(message->stored.envelope, &envelope))
        return found(diagnosis, PROBLEM_NO_ENVELOPE, "it has no envelope");
    const char *flaw = message_flaw(&message->stored);
    if (flaw != NULL)
        return found(diagnosis, PROBLEM_MALFORMED_MESSAGE, flaw);
    enum body_state state;
    if (!stored_body_hash(direct, message, envelope.hash_algorithm, envelope.source_md5 != NULL,
                          &diagnosis->digests, &state))
        return false;
    found(diagnosis, problems[state], body_state_text(state));
    if (state == BODY_WHOLE || state == BODY_SURPLUS)
        judge_hashes(&envelope, diagnosis);
    /* With no hash to go by, it may as well be the length that is wrong. */
    if (diagnosis->problem == PROBLEM_SURPLUS && envelope.source_md5 == NULL &&
        envelope.body_hash == NULL &&
        (!queue_is_shared(&direct->queue) || message->stored.length == 0 ||
         envelope.body_size != message->stored.length))
        diagnosis->problem = PROBLEM_WRONG_LENGTH;
    return true;
}

static struct span bytes_of(const bson_t *document)
{
    return (struct span){ (const char *)bson_get_data(document), document->len };
}

/* Copies the keys that `each` has yet to pass, giving those at "dkim.bodyHash" or "sourceMd5" their
 * true values. */
static void copy_with_true_hashes(bson_iter_t *each, const struct diagnosis *diagnosis,
                                  bool in_dkim, bson_t *copy)
{
    while (bson_iter_next(each)) {
        const char *key = bson_iter_key(each);
        bson_iter_t inner;
        if (!in_dkim && strcmp(key, "dkim") == 0 && BSON_ITER_HOLDS_DOCUMENT(each) &&
            bson_iter_recurse(each, &inner)) {
            bson_t dkim;
            BSON_APPEND_DOCUMENT_BEGIN(copy, key, &dkim);
            copy_with_true_hashes(&inner, diagnosis, true, &dkim);
            bson_append_document_end(copy, &dkim);
        } else if (in_dkim && diagnosis->dkim_is_wrong && strcmp(key, "bodyHash") == 0) {
            BSON_APPEND_UTF8(copy, key, diagnosis->digests.relaxed);
        } else if (!in_dkim && diagnosis->md5_is_wrong && strcmp(key, "sourceMd5") == 0) {
            BSON_APPEND_UTF8(copy, key, diagnosis->digests.source_md5);
        } else {
            bson_append_iter(copy, NULL, 0, each);
        }
    }
}

static bool set_envelope(struct direct_store *direct, const struct listed_message *message,
                         struct span envelope)
{
    return direct_do(direct, (struct store_op){
                                 .kind = STORE_SET_ENVELOPE,
                                 .set_envelope = { message->id, message->stored.file, envelope } });
}

static bool correct_hash(struct direct_store *direct, const struct listed_message *message,
                         const struct diagnosis *diagnosis)
{
    struct span old = message->stored.envelope;
    bson_t *envelope = bson_new();
    bson_iter_t each;
    if (bson_iter_init_from_data(&each, (const uint8_t *)old.ptr, old.len))
        copy_with_true_hashes(&each, diagnosis, false, envelope);
    bool ok = set_envelope(direct, message, bytes_of(envelope));
    bson_destroy(envelope);
    return ok;
}

static bool hasten(struct direct_store *direct, const char *id)
{
    return direct_do(direct, (struct store_op){ .kind = STORE_HASTEN, .message.id = id });
}

/* The relay then rejects each row, with its events, hooks and bounce. */
static bool give_up(struct direct_store *direct, const struct listed_message *message,
                    const struct diagnosis *diagnosis)
{
    struct buf marked = { 0 };
    envelope_give_up(message->stored.envelope, diagnosis->detail, &marked);
    bool ok = set_envelope(direct, message, buf_peek(&marked));
    buf_free(&marked);
    return ok && hasten(direct, message->id);
}

static bool repair(struct direct_store *direct, const struct listed_message *message,
                   const struct diagnosis *diagnosis)
{
    const struct store_message *stored = &message->stored;
    struct store_op remove = {
        .kind = STORE_REMOVE,
        .remove = { .id = message->id, .file = stored->file, .chunk_count = stored->chunk_count }
    };
    struct store_op trim = { .kind = STORE_TRIM,
                             .trim = { message->id, stored->file, stored->length,
                                       stored->chunk_count } };
    switch (diagnosis->problem) {
    case PROBLEM_ORPHAN:
        return direct_remove(direct, &remove, 1);
    case PROBLEM_SURPLUS:
        return direct_do(direct, trim);
    case PROBLEM_STALE_HASH:
        return correct_hash(direct, message, diagnosis) && direct_do(direct, trim);
    default:
        return give_up(direct, message, diagnosis);
    }
}

static bool is_unchanged(const struct listed_message *before, const struct listed_message *after)
{
    return after->id != NULL && after->named == before->named &&
           after->stored_ms == before->stored_ms &&
           store_key_equal(after->stored.file, before->stored.file);
}

static bool examine_again(struct fsck *fsck, const struct listed_message *suspect)
{
    struct direct_store *direct = &fsck->direct;
    struct buf first = { 0 }, second = { 0 };
    struct listed_message message, after;
    struct diagnosis diagnosis;
    bool ok = direct_find_message(direct, suspect->id, &first, &message) &&
              diagnose(direct, &message, &diagnosis) &&
              direct_find_message(direct, suspect->id, &second, &after);
    if (ok && diagnosis.problem != PROBLEM_NONE && is_unchanged(suspect, &message) &&
        is_unchanged(suspect, &after) &&
        (ok = !fsck->repairs || repair(direct, &message, &diagnosis)))
        fsck_report(fsck, diagnosis.problem, message.id, diagnosis.detail);
    buf_free(&first);
    buf_free(&second);
    return ok;
}

static bool on_messages(void *arg, struct span packed)
{
    struct fsck *fsck = arg;
    struct wire messages = { .rest = packed };
    for (struct listed_message message; listed_message_next(&messages, &message);) {
        struct diagnosis diagnosis;
        if (message.superseded)
            continue;
        if (!diagnose(&fsck->direct, &message, &diagnosis) ||
            (diagnosis.problem != PROBLEM_NONE && !examine_again(fsck, &message)))
            return false;
        fsck->messages++;
        fsck->given_up += message.named && envelope_damage(message.stored.envelope) != NULL;
        progress_add(1);
    }
    return true;
}

bool fsck_messages(struct fsck *fsck)
{
    return direct_each_message(&fsck->direct, SPAN(""), on_messages, fsck);
}

/* Stores an empty message that is given up, so that the relay has something to reject. */
static bool stand_in_for(struct direct_store *direct, const char *id)
{
    bson_t *envelope = BCON_NEW(ENVELOPE_DAMAGE_KEY, "it is missing", "id", BCON_UTF8(id));
    int64_t now = direct_now_ms(direct);
    bool ok = direct_do(direct, (struct store_op){ .kind = STORE_COMMIT,
                                                   .upload = { .id = id,
                                                               .file = store_key_new(now),
                                                               .opens = true,
                                                               .frees_space = true,
                                                               .envelope = bytes_of(envelope),
                                                               .began_ms = now } }) &&
              hasten(direct, id);
    bson_destroy(envelope);
    return ok;
}

/* The message was found missing after its rows were listed. Are they still there? */
static bool examine_rows(struct fsck *fsck, const char *id)
{
    if (span_equal(buf_peek(&fsck->last_missing), span_of(id)))
        return true; /* The message's rows fill several pages, and it is reported once. */
    buf_clear(&fsck->last_missing);
    buf_append_text(&fsck->last_missing, id);
    struct buf storage = { 0 };
    struct store_op find = { .kind = STORE_FIND, .find = { .search.filter.id = id, .limit = 1 } };
    struct listed_message message;
    bool ok = direct_run(&fsck->direct, &find, 1) &&
              direct_find_message(&fsck->direct, id, &storage, &message);
    struct wire reply = { .rest = buf_peek(&find.reply) };
    struct found_row first;
    search_progress_next(&reply, &(struct search_progress){ 0 });
    if (ok && message.id == NULL && found_row_next(&reply, &first) &&
        (ok = !fsck->repairs || stand_in_for(&fsck->direct, id))) {
        char *detail =
            xasprintf("its recipients have no message; the first is %s", first.row.recipient);
        fsck_report(fsck, PROBLEM_NO_MESSAGE, id, detail);
        free(detail);
    }
    buf_free(&storage);
    buf_free(&find.reply);
    return ok;
}

struct matching {
    struct fsck *fsck;
    struct wire ids; /* The page's ids that are yet to be matched. */
};

/* Examines the ids before `until`, or with NULL all that are left: they have no message. */
static bool match_until(struct matching *matching, const char *until)
{
    while (wire_more(&matching->ids)) {
        const char *id = wire_text(&matching->ids);
        if (until != NULL && strcmp(id, until) == 0)
            break;
        if (!examine_rows(matching->fsck, id))
            return false;
    }
    return true;
}

static bool on_named_messages(void *matching, struct span packed)
{
    struct wire messages = { .rest = packed };
    for (struct listed_message message; listed_message_next(&messages, &message);)
        if (!message.superseded && !match_until(matching, message.id))
            return false;
    return true;
}

static bool on_rows(void *arg, const struct row_page *page)
{
    struct fsck *fsck = arg;
    struct matching matching = { fsck, { .rest = page->ids } };
    fsck->rows += page->count;
    progress_add(page->count);
    return direct_each_message(&fsck->direct, page->ids, on_named_messages, &matching) &&
           match_until(&matching, NULL);
}

bool fsck_rows(struct fsck *fsck)
{
    bool ok = direct_each_row(&fsck->direct, false, on_rows, fsck);
    buf_free(&fsck->last_missing);
    return ok;
}
