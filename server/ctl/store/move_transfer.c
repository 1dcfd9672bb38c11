#include "server/ctl/store/move_transfer.h"

#include <string.h>

#include "server/ctl/progress.h"
#include "server/ctl/store/body.h"
#include "storage/envelope.h"

enum { CHUNKS_AT_ONCE = 16 };

struct upload {
    struct direct_store *target;
    struct buf *tail;
    struct store_upload next; /* The next operation, but for its chunk. */
};

/* ZoneMTA's collector removes any file that is ten minutes older than the oldest row, so a row's
 * key gets the time of its file's. */
static struct store_key key_beside(struct store_key file)
{
    enum { TIME_BYTES = 4 };
    struct store_key key = store_key_new(0);
    memcpy(key.bytes, file.bytes, TIME_BYTES);
    return key;
}

static void add_row(struct transfer *transfer, const struct store_row *here,
                    const struct store_row *there)
{
    store_row_put(&transfer->leaving, here);
    store_row_put(&transfer->arriving, there);
    transfer->row_count++;
}

static void pack_rows(struct transfer *transfer, struct store_key file)
{
    const char *last_seq = NULL;
    struct wire rows = { .rest = transfer->rows };
    for (struct found_row found; found_row_next(&rows, &found); last_seq = found.row.seq) {
        struct store_row there = found.row;
        there.key = key_beside(file);
        /* MongoDB's rows get a `_deferred` only if they have a time of first deferral. */
        if (there.first_deferred_ms == 0 && (there.defer_count > 0 || there.response[0] != '\0'))
            there.first_deferred_ms = there.created_ms;
        if (last_seq != NULL && strcmp(last_seq, there.seq) == 0)
            transfer->refusal = "two of its recipients have one seq";
        else
            add_row(transfer, &found.row, &there);
    }
}

/* The commit needs a last chunk, so that one stays even if it is full. */
static bool append_chunks(struct upload *upload)
{
    bool ok = true;
    while (ok && buf_len(upload->tail) > STORE_CHUNK_SIZE) {
        struct store_op ops[CHUNKS_AT_ONCE];
        struct span rest = buf_peek(upload->tail);
        size_t count = 0;
        for (; count < CHUNKS_AT_ONCE && rest.len > STORE_CHUNK_SIZE; count++) {
            ops[count] = (struct store_op){ .kind = STORE_APPEND, .upload = upload->next };
            ops[count].upload.chunk = span_head(rest, STORE_CHUNK_SIZE);
            rest = span_skip(rest, STORE_CHUNK_SIZE);
            upload->next.chunk_number++;
            upload->next.opens = false;
        }
        ok = direct_run(upload->target, ops, count);
        buf_consume(upload->tail, count * STORE_CHUNK_SIZE);
        progress_add(0);
    }
    return ok;
}

static bool on_bytes(void *arg, struct span bytes)
{
    struct upload *upload = arg;
    buf_append(upload->tail, bytes);
    return buf_len(upload->tail) <= (size_t)CHUNKS_AT_ONCE * STORE_CHUNK_SIZE ||
           append_chunks(upload);
}

/* All that such a message still needs is its bounce, so its body stays behind. */
static bool is_given_up(const struct listed_message *message)
{
    return envelope_damage(message->stored.envelope) != NULL;
}

static bool withdraw(struct upload *upload)
{
    struct store_op remove = { .kind = STORE_REMOVE,
                               .remove = { .id = upload->next.id,
                                           .file = upload->next.file,
                                           .chunk_count = upload->next.chunk_number } };
    return upload->next.opens || direct_remove(upload->target, &remove, 1);
}

bool transfer_upload(struct move *move, struct transfer *transfer, struct store_op *op)
{
    const struct listed_message *message = &transfer->message;
    struct upload upload = { .target = &move->target,
                             .tail = &transfer->tail,
                             .next = { .id = message->id,
                                       .file = store_key_new(direct_now_ms(&move->target)),
                                       .opens = true } };
    enum body_state state = BODY_WHOLE;
    if (!is_given_up(message) &&
        !stored_body_read(&move->source, message, on_bytes, &upload, &state))
        return false;
    if (state != BODY_WHOLE) {
        transfer->refusal = body_state_text(state);
        return withdraw(&upload);
    }
    if (!append_chunks(&upload))
        return false;
    pack_rows(transfer, upload.next.file);
    transfer->arrives = true;
    *op = (struct store_op){ .kind = STORE_COMMIT, .upload = upload.next };
    struct store_upload *commit = &op->upload;
    commit->chunk = buf_peek(&transfer->tail);
    commit->chunk_count = commit->chunk_number + (commit->chunk.len > 0);
    commit->length = commit->chunk_number * STORE_CHUNK_SIZE + (int64_t)commit->chunk.len;
    commit->envelope = message->stored.envelope;
    commit->rows = buf_peek(&transfer->arriving);
    commit->began_ms = message->stored_ms;
    return true;
}

static bool compare(struct move *move, const struct listed_message *here,
                    const struct listed_message *there, bool *same)
{
    *same = span_equal(here->stored.envelope, there->stored.envelope);
    if (!*same || is_given_up(here))
        return true;
    struct body_digests ours, theirs;
    enum body_state our_state, their_state;
    if (!stored_body_hash(&move->source, here, "sha256", true, &ours, &our_state) ||
        !stored_body_hash(&move->target, there, "sha256", true, &theirs, &their_state))
        return false;
    *same = our_state == BODY_WHOLE && their_state == BODY_WHOLE &&
            here->stored.length == there->stored.length &&
            strcmp(ours.relaxed, theirs.relaxed) == 0 &&
            strcmp(ours.source_md5, theirs.source_md5) == 0;
    return true;
}

static bool find_twin(struct span held, const struct store_row *row, struct store_row *twin)
{
    for (struct wire rows = { .rest = held }; store_row_next(&rows, twin);)
        if (strcmp(twin->seq, row->seq) == 0 && strcmp(twin->recipient, row->recipient) == 0)
            return true;
    return false;
}

static bool add_rows(struct move *move, struct transfer *transfer, struct store_key file)
{
    pack_rows(transfer, file);
    struct store_op add = { .kind = STORE_ADD_ROWS,
                            .add_rows = { transfer->message.id, buf_peek(&transfer->arriving) } };
    bool ok = direct_run(&move->target, &add, 1);
    struct buf offered = transfer->leaving;
    transfer->leaving = (struct buf){ 0 };
    buf_clear(&transfer->arriving);
    transfer->row_count = 0;
    struct wire rows = { .rest = buf_peek(&offered) };
    for (struct store_row row, twin; store_row_next(&rows, &row);) {
        if (find_twin(buf_peek(&add.reply), &row, &twin))
            add_row(transfer, &row, &twin);
        else
            transfer->refusal = "the target has another recipient under the same seq";
    }
    buf_free(&offered);
    buf_free(&add.reply);
    return ok;
}

static bool is_staying(const struct listed_message *there)
{
    return there->id != NULL && !there->marked;
}

/* A relay may have begun to remove the target's copy before it had these rows; hence the second
 * look. */
bool transfer_complete(struct move *move, struct transfer *transfer)
{
    const char *id = transfer->message.id;
    struct buf storage = { 0 };
    struct listed_message there;
    bool same = true;
    bool ok = direct_find_message(&move->target, id, &storage, &there);
    if (ok && is_staying(&there))
        ok = compare(move, &transfer->message, &there, &same) &&
             (!same || (add_rows(move, transfer, there.stored.file) &&
                        direct_find_message(&move->target, id, &storage, &there)));
    transfer->arrives = ok && same && is_staying(&there);
    if (!transfer->arrives)
        transfer->refusal = same ? "a relay is at work on the target's copy"
                                 : "the target has a different message with that id";
    buf_free(&storage);
    return ok;
}

void transfer_free(struct transfer *transfer)
{
    buf_free(&transfer->leaving);
    buf_free(&transfer->arriving);
    buf_free(&transfer->tail);
}
