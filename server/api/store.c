/* server/api/store.c - PUT /store/:id, which stores a body as it comes and queues nothing. */
#include "server/api/api.h"
#include "server/api/reservation.h"
#include "server/api/router.h"
#include "storage/op.h"

struct storing {
    struct reservation reservation;
    struct upload *upload;
};

static const char *id_of(const struct request *request)
{
    return json_get_text(request->path_parameters, "id");
}

static void on_done(void *request, const struct failure *failure)
{
    if (failure != NULL)
        reply_failure(request, failure);
    else
        reply_json(request, 200, json_pack("{sb}", "success", true));
}

static void on_reserved(void *arg, const struct call_answer *answer)
{
    static const struct upload_events events = { request_resume, on_done };
    struct request *request = arg;
    struct storing *storing = request->state;
    if (answer->status != 200) {
        reply_with(request, answer->status, answer->content_type, answer->body);
        return;
    }
    storing->upload = upload_start(api.uploader, id_of(request), &events, request);
    /* The id may be that of a message that is still being removed, which would take this along. */
    upload_open(storing->upload);
    request_resume(request);
}

/* '?' is what a byte that is not text has become. */
static bool is_id(struct span id)
{
    return id.len > 0 && id.len < STORED_ID_SIZE && span_is_visible(id) && !span_has_any(id, "?");
}

static void begin(struct request *request)
{
    if (!is_id(span_of(id_of(request)))) {
        reply_error(request, 400, "An id is 1 to %d ASCII characters, without spaces or \"?\"",
                    STORED_ID_SIZE - 1);
    } else if (request_hold(request, STORE_CHUNK_SIZE)) {
        struct storing *storing = request->state = xcalloc(1, sizeof *storing);
        request_pause(request, true);
        reservation_begin(&storing->reservation, "api.reserveId", id_of(request), on_reserved,
                          request);
    }
}

static void take(struct request *request, struct span bytes)
{
    struct storing *storing = request->state;
    upload_write(storing->upload, bytes);
    request_pause(request, upload_congested(storing->upload));
}

static void end(struct request *request)
{
    struct storing *storing = request->state;
    upload_commit(storing->upload, SPAN(""), NULL, 0, 0);
}

static void release(struct request *request)
{
    struct storing *storing = request->state;
    upload_release(&storing->upload);
    reservation_end(&storing->reservation);
    free(storing);
}

const struct handler store_handler = {
    .begin = begin, .data = take, .end = end, .release = release, .takes_mail = true
};
