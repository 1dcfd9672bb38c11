#include "server/sender/body.h"

#include <inttypes.h>

#include "storage/chunk_sums.h"

static bool check_length(const struct body *body, struct result *why)
{
    int64_t stored = body->job->body_length;
    bool ended = body->arrived >= body->job->chunk_count;
    if (ended ? body->length == stored : body->length <= stored)
        return true;
    *why = result_local(FAILED_MESSAGE, "other", STATUS(4, 3, 0),
                        "Storage error: the body is %s than its recorded %" PRId64 " bytes",
                        body->length < stored ? "shorter" : "longer", stored);
    return false;
}

static bool count_chunk(struct body *body, struct span data, struct result *why)
{
    body->arrived++;
    body->length += (int64_t)data.len;
    return check_length(body, why);
}

bool body_open(struct body *body, struct channel *queue, const struct job *job, struct result *why)
{
    *body = (struct body){ .queue = queue, .job = job, .first = job->first_chunk };
    if (job->first_chunk.len > 0) {
        body->asked = 1;
        return count_chunk(body, job->first_chunk, why);
    }
    if (job->chunk_count > 0)
        link_send_body_wanted(queue, job->tag, body->asked++);
    return check_length(body, why);
}

void body_free(struct body *body)
{
    buf_free(&body->first_copy);
}

bool body_accept(struct body *body, const struct body_chunk *chunk, struct result *why)
{
    if (chunk->state == CHUNK_STORE_DOWN) {
        *why = result_of_shortage("The store did not give the body in time");
        return false;
    }
    if (chunk->state != CHUNK_READ) {
        *why = result_local(FAILED_MESSAGE, "other", STATUS(4, 3, 0),
                            "Storage error: chunk %" PRId64 " of the body is missing or unreadable",
                            body->arrived);
        return false;
    }
    if (body->arrived == 0) {
        buf_append(&body->first_copy, chunk->data);
        body->first = buf_peek(&body->first_copy);
    }
    if (!count_chunk(body, chunk->data, why))
        return false;
    if (chunk_sums_match(body->job->envelope, body->arrived - 1, chunk->data))
        return true;
    *why = result_local(FAILED_MESSAGE, "other", STATUS(4, 3, 0),
                        "Storage error: chunk %" PRId64 " of the body is not as it was stored",
                        body->arrived - 1);
    return false;
}

void body_ask_ahead(struct body *body)
{
    while (body->asked < body->job->chunk_count && body->asked - body->arrived < LINK_BODY_WINDOW)
        link_send_body_wanted(body->queue, body->job->tag, body->asked++);
}

void body_rewind(struct body *body)
{
    if (body->arrived <= 1)
        return;
    body->asked = body->arrived = 1;
    body->length = (int64_t)body->first.len;
}

bool body_is_awaited(const struct body *body)
{
    return body->arrived < body->asked;
}

bool body_is_complete(const struct body *body)
{
    return body->arrived >= body->job->chunk_count && body->length == body->job->body_length;
}
