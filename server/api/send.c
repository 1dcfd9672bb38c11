/* server/api/send.c - POST /send and POST /send-raw. */
#include "proto/data_decoder.h"
#include "server/api/composing.h"
#include "server/api/idempotency.h"
#include "server/api/router.h"
#include "server/api/submit.h"

enum { SLICE = 64 << 10 };

struct sending {
    struct idempotency idempotency;
    struct api_mail mail;
    struct composing composing;  /* For /send; its message is what is left to write. */
    bool written;                /* All of it. */
    struct data_decoder decoder; /* For /send-raw. */
    size_t held;
};

static json_t *queued_reply(const struct sending *sending, const struct submission_result *result)
{
    const char *id = sending->mail.id, *warning = sending->composing.composed.warning;
    json_t *to = json_array();
    for (size_t i = 0; i < result->to_count; i++)
        json_array_append_new(to, json_of_text(result->to[i]));
    return json_pack("{sssososs+ss*}", "id", id, "from", json_of_text(result->from), "to", to,
                     "response", "Message queued as ", id, "warning", warning);
}

static void on_done(void *arg, const struct failure *failure)
{
    struct request *request = arg;
    struct sending *sending = request->state;
    struct submission_result result = submission_result(sending->mail.submission);
    const char *unsent = failure != NULL && result.looped ? failure->cause : result.dropped;
    if (unsent != NULL) {
        idempotency_reply_unsent(&sending->idempotency,
                                 json_pack("{so}", "message", json_of_text(unsent)));
    } else if (failure == NULL) {
        reply_json(request, 200, queued_reply(sending, &result));
    } else if (failure->code == 409) { /* Another node has taken its Idempotency-Key. */
        reply_header(request, "Retry-After", "1");
        reply_error(request, 409, "%s", failure->cause);
    } else {
        reply_failure(request, failure);
    }
}

static void end_submission(struct sending *sending)
{
    idempotency_bind(&sending->idempotency,
                     queued_reply(sending, &(struct submission_result){ .from = "" }));
    submission_end(sending->mail.submission);
}

static void begin(struct request *request, void (*proceed)(struct request *request))
{
    if (request_may_send(request)) {
        struct sending *sending = request->state = xcalloc(1, sizeof *sending);
        idempotency_begin(&sending->idempotency, request, proceed);
    }
}

static void release(struct request *request)
{
    struct sending *sending = request->state;
    api_mail_end(&sending->mail);
    idempotency_end(&sending->idempotency);
    composing_end(&sending->composing);
    free(sending);
}

/* POST /send */

static void write_composed(void *arg)
{
    struct request *request = arg;
    struct sending *sending = request->state;
    struct buf *message = &sending->composing.composed.message;
    while (buf_len(message) > 0 && !submission_congested(sending->mail.submission)) {
        struct span slice = span_head(buf_peek(message), SLICE);
        submission_write(sending->mail.submission, slice);
        buf_consume(message, slice.len);
    }
    if (buf_len(message) == 0 && !sending->written) {
        sending->written = true;
        buf_free(message);
        end_submission(sending);
    }
}

static void wait_for_fields(struct request *request)
{
}

static void begin_fields(struct request *request)
{
    begin(request, wait_for_fields);
}

static void submit_composed(struct request *request)
{
    static const struct upload_events events = { write_composed, on_done };
    struct sending *sending = request->state;
    struct composed *composed = &sending->composing.composed;
    struct buf error = { 0 };
    int status = api_mail_check(&sending->mail, request, composed, &error);
    if (status != 200) {
        reply_error(request, status, "%s", buf_text(&error));
        buf_free(&error);
        return;
    }
    size_t size = buf_len(&composed->message);
    if (size > sending->held && !request_hold(request, size - sending->held))
        return;
    api_mail_submit(&sending->mail, request, setup_of_composed(composed), &events, request);
    write_composed(request);
}

static void end_fields(struct request *request)
{
    struct sending *sending = request->state;
    sending->held = buf_len(&request->body);
    idempotency_read(&sending->idempotency, buf_peek(&request->body));
    if (!idempotency_answer_repeat(&sending->idempotency))
        composing_begin(&sending->composing, request, submit_composed);
}

const struct handler send_handler = {
    .begin = begin_fields, .end = end_fields, .release = release, .takes_mail = true
};

/* POST /send-raw */

static void submit_raw(struct request *request)
{
    static const struct upload_events events = { request_resume, on_done };
    struct sending *sending = request->state;
    sending->decoder.chunked = true;
    api_mail_submit(&sending->mail, request,
                    (struct submission_setup){ .envelope.from = "", .envelope_from_header = true },
                    &events, request);
}

static void begin_raw(struct request *request)
{
    begin(request, submit_raw);
}

static void take_raw(struct request *request, struct span bytes)
{
    struct sending *sending = request->state;
    idempotency_read(&sending->idempotency, bytes);
    if (sending->mail.submission == NULL)
        return;
    /* Of a stream, only the header and the chunks on their way stay in memory. */
    if (sending->held < API_HEADER_LIMIT) {
        sending->held += bytes.len;
        if (!request_hold(request, bytes.len))
            return;
    }
    while (bytes.len > 0) {
        sending->decoder.in_header = submission_in_header(sending->mail.submission);
        submission_write(sending->mail.submission, data_decode(&sending->decoder, &bytes));
    }
    request_pause(request, submission_congested(sending->mail.submission));
}

static void end_raw(struct request *request)
{
    struct sending *sending = request->state;
    if (idempotency_answer_repeat(&sending->idempotency))
        return;
    submission_write(sending->mail.submission, data_missing_line_end(&sending->decoder));
    end_submission(sending);
}

const struct handler send_raw_handler = {
    .begin = begin_raw, .data = take_raw, .end = end_raw, .release = release, .takes_mail = true
};
