/* server/api/send.c - POST /send and POST /send-raw. */
#include "proto/address.h"
#include "proto/data_decoder.h"
#include "proto/originators.h"
#include "server/api/api.h"
#include "server/api/composing.h"
#include "server/api/idempotency.h"
#include "server/api/router.h"
#include "server/hook/hook.h"
#include "server/intake/submission.h"

enum {
    HEADER_LIMIT = 2 << 20,
    CLAIM_LIMIT = 255,
    SLICE = 64 << 10,
};

struct sending {
    char id[QUEUE_ID_SIZE];
    struct idempotency idempotency;
    json_t *session;
    struct buf sender_domain; /* A tenant's. */
    struct submission *submission;
    struct composing composing;  /* For /send; its message is what is left to write. */
    bool written;                /* All of it. */
    struct data_decoder decoder; /* For /send-raw. */
    size_t held;
};

static json_t *queued_reply(const struct sending *sending, const struct submission_result *result)
{
    const char *id = sending->id, *warning = sending->composing.composed.warning;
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
    struct submission_result result = submission_result(sending->submission);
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
    submission_end(sending->submission);
}

/* What the caller says of its own client, or NULL. A tenant has no say. */
static const char *claim(const struct request *request, const char *header)
{
    return request_tenant(request) == NULL ? null_if_empty(request_header(request, header)) : NULL;
}

/* Both are copied into the message's header. */
static bool check_claim(struct request *request, const char *header)
{
    struct span text = span_of(claim(request, header));
    bool good = text.len <= CLAIM_LIMIT && span_is_utf8(text) && !span_has_control(text);
    if (!good)
        reply_error(request, 400, "%s must be one line of UTF-8, of at most %d bytes", header,
                    CLAIM_LIMIT);
    return good;
}

static void submit(struct request *request, struct submission_setup setup,
                   const struct upload_events *events)
{
    struct sending *sending = request->state;
    struct envelope *envelope = &setup.envelope;
    queue_id_new(sending->id);
    envelope->id = sending->id;
    envelope->interface = "api";
    envelope->trans_type = "HTTP";
    envelope->user = claim(request, "X-Authenticated-User");
    envelope->origin = claim(request, "X-Originating-IP");
    char peer[INET6_ADDRSTRLEN];
    if (hook_wanted(HOOK_API_MAIL))
        sending->session = json_pack(
            "{ssssso}", "remoteAddress", endpoint_address(&request->peer, peer), "transmissionType",
            "HTTP", "user", envelope->user != NULL ? json_of_text(envelope->user) : json_false());
    setup.tenant =
        (struct submitting_tenant){ request_tenant(request), request_credentials(request),
                                    buf_peek(&sending->sender_domain) };
    setup.config = api.config;
    setup.session = sending->session;
    setup.max_header_size = HEADER_LIMIT;
    sending->submission = submission_start(api.uploader, &setup, events, request);
}

static void begin(struct request *request, void (*proceed)(struct request *request))
{
    if (!api.config->api.maildrop) {
        reply_error(request, 404, "Requested service not found");
    } else if (check_claim(request, "X-Authenticated-User") &&
               check_claim(request, "X-Originating-IP")) {
        struct sending *sending = request->state = xcalloc(1, sizeof *sending);
        idempotency_begin(&sending->idempotency, request, proceed);
    }
}

static void release(struct request *request)
{
    struct sending *sending = request->state;
    submission_free(&sending->submission);
    idempotency_end(&sending->idempotency);
    composing_end(&sending->composing);
    json_decref(sending->session);
    buf_free(&sending->sender_domain);
    free(sending);
}

/* POST /send */

static void write_composed(void *arg)
{
    struct request *request = arg;
    struct sending *sending = request->state;
    struct buf *message = &sending->composing.composed.message;
    while (buf_len(message) > 0 && !submission_congested(sending->submission)) {
        struct span slice = span_head(buf_peek(message), SLICE);
        submission_write(sending->submission, slice);
        buf_consume(message, slice.len);
    }
    if (buf_len(message) == 0 && !sending->written) {
        sending->written = true;
        buf_free(message);
        end_submission(sending);
    }
}

static size_t recipient_limit(void)
{
    const struct api_config *config = &api.config->api;
    bool limited = config->limit_recipients && config->max_recipients > 0;
    return limited ? (size_t)config->max_recipients : SIZE_MAX;
}

static void wait_for_fields(struct request *request)
{
}

static void begin_fields(struct request *request)
{
    begin(request, wait_for_fields);
}

/* Notes the sender's domain for the check at the message's end. False after a reply. */
static bool hold_to_tenant(struct request *request, struct composed *composed)
{
    struct sending *sending = request->state;
    const struct identity *tenant = request_tenant(request);
    json_object_del(composed->fields, "sendingZone");
    const char *fault = composed->from != NULL && !tenant->may_forward
                            ? originators_add_domain(&sending->sender_domain,
                                                     address_domain(span_of(composed->from)))
                            : NULL;
    if (fault != NULL)
        reply_error(request, 403, "%s", fault);
    return fault == NULL;
}

static void submit_composed(struct request *request)
{
    static const struct upload_events events = { write_composed, on_done };
    struct sending *sending = request->state;
    struct composed *composed = &sending->composing.composed;
    if (composed->to_count > recipient_limit()) {
        reply_error(request, status_of_mistake(request),
                    "Too many recipients: %zu provided, %zu allowed", composed->to_count,
                    recipient_limit());
        return;
    }
    if (request_tenant(request) != NULL && !hold_to_tenant(request, composed))
        return;
    size_t size = buf_len(&composed->message);
    if (size > sending->held && !request_hold(request, size - sending->held))
        return;
    struct envelope envelope = { .from = composed->from != NULL ? composed->from : "",
                                 .to = (const char *const *)composed->to,
                                 .to_count = composed->to_count };
    submit(request, (struct submission_setup){ .envelope = envelope, .fields = composed->fields },
           &events);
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
    submit(request, (struct submission_setup){ .envelope.from = "", .envelope_from_header = true },
           &events);
}

static void begin_raw(struct request *request)
{
    begin(request, submit_raw);
}

static void take_raw(struct request *request, struct span bytes)
{
    struct sending *sending = request->state;
    idempotency_read(&sending->idempotency, bytes);
    if (sending->submission == NULL)
        return;
    /* Of a stream, only the header and the chunks on their way stay in memory. */
    if (sending->held < HEADER_LIMIT) {
        sending->held += bytes.len;
        if (!request_hold(request, bytes.len))
            return;
    }
    while (bytes.len > 0) {
        sending->decoder.in_header = submission_in_header(sending->submission);
        submission_write(sending->submission, data_decode(&sending->decoder, &bytes));
    }
    request_pause(request, submission_congested(sending->submission));
}

static void end_raw(struct request *request)
{
    struct sending *sending = request->state;
    if (idempotency_answer_repeat(&sending->idempotency))
        return;
    submission_write(sending->submission, data_missing_line_end(&sending->decoder));
    end_submission(sending);
}

const struct handler send_raw_handler = {
    .begin = begin_raw, .data = take_raw, .end = end_raw, .release = release, .takes_mail = true
};
