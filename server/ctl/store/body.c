#include "server/ctl/store/body.h"

struct reading {
    const struct store_message *stored;
    int64_t chunks, length;
    enum body_state state;
};

const char *body_state_text(enum body_state state)
{
    static const char *const texts[] = {
        [BODY_WHOLE] = "its body is whole",
        [BODY_SURPLUS] = "its body goes on beyond its recorded length",
        [BODY_UNREADABLE] = "its body cannot be read: check the owner and mode of its file",
        [BODY_CHUNK_MISSING] = "a chunk of its body is missing",
        [BODY_SHORT] = "its body is shorter than recorded",
        [BODY_LONG] = "its body is longer than recorded",
    };
    return texts[state];
}

static enum body_state state_at_end(const struct reading *reading)
{
    if (reading->chunks < reading->stored->chunk_count)
        return BODY_CHUNK_MISSING;
    return reading->length < reading->stored->length   ? BODY_SHORT
           : reading->length > reading->stored->length ? BODY_LONG
                                                       : BODY_WHOLE;
}

static bool admit_chunk(struct reading *reading, int64_t number, struct span bytes)
{
    if (reading->chunks >= reading->stored->chunk_count) {
        reading->state = state_at_end(reading) == BODY_WHOLE ? BODY_SURPLUS : state_at_end(reading);
    } else if (number != reading->chunks) {
        reading->state = number > reading->chunks ? BODY_CHUNK_MISSING : BODY_LONG;
    } else {
        reading->chunks++;
        reading->length += (int64_t)bytes.len;
    }
    return reading->state == BODY_WHOLE;
}

bool stored_body_read(struct direct_store *direct, const struct listed_message *message,
                      page_visit_fn *visit, void *arg, enum body_state *state)
{
    *state = BODY_WHOLE;
    if (message->at_hand)
        return visit(arg, message->stored.first_chunk);
    struct reading reading = { .stored = &message->stored };
    struct store_op op = { .kind = STORE_LIST_CHUNKS,
                           .list_chunks = { .id = message->id,
                                            .file = message->stored.file,
                                            .length = message->stored.length },
                           .result = STORE_MORE };
    bool ok = true;
    while (ok && reading.state == BODY_WHOLE && op.result == STORE_MORE) {
        op.list_chunks.from_number = reading.chunks;
        ok = direct_run(direct, &op, 1);
        if (op.result == STORE_DAMAGED) {
            reading.state = BODY_UNREADABLE;
            break;
        }
        struct wire chunks = { .rest = buf_peek(&op.reply) };
        for (struct listed_chunk chunk; ok && listed_chunk_next(&chunks, &chunk) &&
                                        admit_chunk(&reading, chunk.number, chunk.bytes);)
            ok = visit(arg, chunk.bytes);
    }
    buf_free(&op.reply);
    *state = reading.state != BODY_WHOLE ? reading.state : state_at_end(&reading);
    return ok;
}

static bool hash_bytes(void *hash, struct span bytes)
{
    body_hash_update(hash, bytes);
    return true;
}

bool stored_body_hash(struct direct_store *direct, const struct listed_message *message,
                      const char *algorithm, bool with_md5, struct body_digests *digests,
                      enum body_state *state)
{
    struct body_hash hash;
    body_hash_init(&hash, algorithm, with_md5);
    bool ok = stored_body_read(direct, message, hash_bytes, &hash, state);
    body_hash_finish(&hash, digests);
    body_hash_free(&hash);
    return ok;
}
