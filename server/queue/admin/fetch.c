/* server/queue/admin/fetch.c - a stored message as text: its header, and then a chunk for each
 * piece. */
#include <string.h>

#include "server/queue/admin/routes.h"
#include "server/queue/admin/view.h"
#include "server/queue/tenant/registry.h"
#include "storage/envelope.h"

struct fetching {
    struct question *question;
    bool with_header;
    struct store_key file;
    int64_t next_chunk, chunk_count;
};

static void answer_piece(const struct fetching *fetching, struct span piece)
{
    json_t *next = fetching->next_chunk < fetching->chunk_count
                       ? json_pack("{sosIsI}", "file", view_key(fetching->file), "chunk",
                                   (json_int_t)fetching->next_chunk, "count",
                                   (json_int_t)fetching->chunk_count)
                       : NULL;
    answer_with(fetching->question, &(struct call_answer){ 200, "message/rfc822", piece, next });
}

/* If the message was not found, this has answered. */
static bool was_found(const struct fetching *fetching, enum store_result result)
{
    if (result == STORE_MISSING)
        answer_error(fetching->question, 404, NO_SUCH_MESSAGE);
    else if (result != STORE_DONE)
        answer_store_away(fetching->question);
    return result == STORE_DONE;
}

static void on_chunk(void *arg, enum store_result result, struct wire *chunk)
{
    struct fetching *fetching = arg;
    if (was_found(fetching, result))
        answer_piece(fetching, chunk->rest);
    free(fetching);
}

static bool may_be_shown(const struct question *question, struct span document)
{
    const char *name = question_tenant(question);
    if (name == NULL)
        return true;
    struct envelope envelope;
    return tenant_find(name) != NULL && envelope_decode(document, &envelope) &&
           envelope.tenant != NULL && strcmp(envelope.tenant, name) == 0 &&
           !tenant_was_deleted(name, envelope.time_ms);
}

static void on_loaded(void *arg, enum store_result result, struct wire *reply)
{
    struct fetching *fetching = arg;
    struct store_message message = { 0 };
    if (result == STORE_DONE) {
        store_message_next(reply, &message);
        if (!may_be_shown(fetching->question, message.envelope))
            result = STORE_MISSING;
    }
    if (was_found(fetching, result)) {
        struct buf piece = { 0 };
        if (fetching->with_header && message.envelope.len > 0) {
            envelope_header(message.envelope, &piece);
            buf_append_text(&piece, "\r\n");
        }
        buf_append(&piece, message.first_chunk);
        fetching->file = message.file;
        fetching->chunk_count = message.chunk_count;
        fetching->next_chunk = message.first_chunk.len > 0;
        answer_piece(fetching, buf_peek(&piece));
        buf_free(&piece);
    }
    free(fetching);
}

void route_fetch(struct question *question, json_t *parameters)
{
    if (!store_is_open(question))
        return;
    const json_t *next = json_object_get(parameters, "next");
    struct store_read read = { .id = path_text(parameters, "id"),
                               .chunk_number = json_get_int(next, "chunk") };
    key_from_text(json_span(json_object_get(next, "file")), &read.file);
    struct store_op op = next != NULL
                             ? (struct store_op){ .kind = STORE_READ, .read = read }
                             : (struct store_op){ .kind = STORE_LOAD, .message.id = read.id };
    struct fetching *fetching = xmalloc(sizeof *fetching);
    *fetching = (struct fetching){
        .question = question,
        .with_header = !span_is(span_of(query_text(parameters, "body")), "yes"),
        .file = read.file,
        .next_chunk = read.chunk_number + 1,
        .chunk_count = json_get_int(next, "count"),
    };
    store_client_submit(admin_context()->reader, &op, REQUEST_TIMES_OUT | REQUEST_OPTIONAL,
                        next != NULL ? on_chunk : on_loaded, fetching);
}
