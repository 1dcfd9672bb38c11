#include "server/intake/submission.h"

#include <assert.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/loop.h"
#include "proto/address.h"
#include "proto/body_hash.h"
#include "proto/header_split.h"
#include "proto/line_length.h"
#include "server/intake/header_edit.h"
#include "server/intake/routing.h"

struct submission {
    struct submission_setup setup;
    const struct upload_events *events;
    void *arg;
    enum { READING_HEADER, READING_BODY, ENDED } phase;
    struct size_limiter limiter;
    struct header_splitter splitter;
    struct edited_header header;
    struct body_hash hash;
    int64_t body_size;
    size_t column;
    struct upload *upload; /* NULL once the limiter has errored. */
    struct task report_refusal;
};

static bool has_failed(const struct submission *submission)
{
    return submission->limiter.error != INTAKE_OK;
}

void submission_fail(struct submission *submission, enum intake_error error,
                     const struct failure *failure)
{
    size_limiter_fail(&submission->limiter, error, failure);
    upload_release(&submission->upload);
}

static void refuse(struct submission *submission, struct failure refusal)
{
    submission_fail(submission, INTAKE_POLICY_REFUSAL, &refusal);
}

static void log_discarded(const struct submission *submission)
{
    if (submission->limiter.error == INTAKE_STORAGE_FAULT)
        return; /* Logged where it happened. */
    const struct envelope *envelope = &submission->setup.envelope;
    struct failure failure = size_limiter_failure(&submission->limiter);
    log_event(LEVEL_INFO, "DISCARDED", FIELD_TEXT("id", envelope->id),
              FIELD_TEXT("reason", intake_error_name(submission->limiter.error)),
              FIELD_TEXT("from", envelope->from), FIELD_TEXT("src", envelope->origin),
              FIELD_TEXT("interface", envelope->interface),
              FIELD_INT("size", submission->limiter.size), FIELD_TEXT("cause", failure.cause));
}

static void on_report_refusal(void *arg)
{
    struct submission *submission = arg;
    struct failure failure = size_limiter_failure(&submission->limiter);
    submission->events->done(submission->arg, &failure);
}

static void on_upload_writable(void *arg)
{
    struct submission *submission = arg;
    if (submission->phase != ENDED && submission->events->writable != NULL)
        submission->events->writable(submission->arg);
}

static void on_upload_done(void *arg, const struct failure *failure)
{
    struct submission *submission = arg;
    if (submission->phase == ENDED) {
        submission->events->done(submission->arg, failure);
        return;
    }
    submission_fail(submission, INTAKE_STORAGE_FAULT, failure);
    on_upload_writable(submission);
}

struct submission *submission_start(struct uploader *uploader, const struct submission_setup *setup,
                                    const struct upload_events *events, void *arg)
{
    static const struct upload_events upload_events = { on_upload_writable, on_upload_done };
    struct submission *submission = xmalloc(sizeof *submission);
    *submission = (struct submission){
        .setup = *setup,
        .events = events,
        .arg = arg,
        .limiter.limit = setup->max_size,
    };
    if (setup->envelope.time_ms == 0)
        submission->setup.envelope.time_ms = wall_ms();
    if (setup->max_header_size == 0 || setup->max_header_size > ENVELOPE_SIZE_LIMIT)
        submission->setup.max_header_size = ENVELOPE_SIZE_LIMIT;
    /* Only ZoneMTA's format has a use for the MD5, which costs more than storing the body. */
    body_hash_init(&submission->hash, setup->config->dkim_hash_algorithm,
                   setup->config->queue.backend == BACKEND_MONGODB);
    task_init(&submission->report_refusal, on_report_refusal, submission);
    submission->upload = upload_start(uploader, setup->envelope.id, &upload_events, submission);
    return submission;
}

static void check_line_lengths(struct submission *submission, struct span bytes)
{
    if (submission->setup.refuse_long_lines && !lines_fit(&submission->column, bytes))
        refuse(submission, failure_local(FAILED_MESSAGE, 550, STATUS(5, 6, 0),
                                         "Message has a line of more than %d bytes", LINE_LIMIT));
}

static void check_header_size(struct submission *submission, size_t size)
{
    if ((int64_t)size > submission->setup.max_header_size)
        refuse(submission, failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                                         "Message header exceeds the maximum of %" PRId64 " bytes",
                                         submission->setup.max_header_size));
}

static void write_body(struct submission *submission, struct span bytes)
{
    check_line_lengths(submission, bytes);
    if (has_failed(submission) || bytes.len == 0)
        return;
    submission->body_size += (int64_t)bytes.len;
    body_hash_update(&submission->hash, bytes);
    upload_write(submission->upload, bytes);
}

static void begin_body(struct submission *submission, const struct split_message *split)
{
    struct failure refusal;
    submission->phase = READING_BODY;
    check_header_size(submission, split->header.len);
    if (!header_edit(submission->setup.config, &submission->setup.envelope, split->header,
                     &submission->header, &refusal))
        refuse(submission, refusal);
    check_line_lengths(submission, buf_peek(&submission->header.fields));
    write_body(submission, split->body);
    buf_free(&submission->splitter.held);
}

static void read_header(struct submission *submission, struct span *bytes)
{
    struct split_message split;
    /* The last byte held may be the start of the empty line. */
    if (header_split(&submission->splitter, bytes, &split))
        begin_body(submission, &split);
    else if (submission->splitter.has_header)
        check_header_size(submission, buf_len(&submission->splitter.held) - 1);
}

void submission_write(struct submission *submission, struct span bytes)
{
    assert(submission->phase != ENDED);
    if (!size_limiter_admit(&submission->limiter, bytes.len))
        submission_fail(submission, submission->limiter.error, NULL);
    while (!has_failed(submission) && bytes.len > 0 && submission->phase == READING_HEADER)
        read_header(submission, &bytes);
    if (!has_failed(submission))
        write_body(submission, bytes);
}

bool submission_in_header(const struct submission *submission)
{
    return submission->phase == READING_HEADER && submission->splitter.has_header;
}

bool submission_congested(struct submission *submission)
{
    return submission->upload != NULL && upload_congested(submission->upload);
}

static void commit_routed(struct submission *submission, const struct envelope *envelope,
                          const struct route *route, struct span document)
{
    struct upload_recipient *recipients = xcalloc(envelope->to_count + 1, sizeof *recipients);
    for (size_t i = 0; i < envelope->to_count; i++) {
        struct span domain = address_domain(span_of(envelope->to[i]));
        recipients[i] = (struct upload_recipient){
            .address = envelope->to[i],
            .domain = span_dup(domain),
            .zone = route_recipient(submission->setup.config, route, domain),
        };
        if (submission->setup.row_fields != NULL)
            recipients[i].fields = submission->setup.row_fields[i];
    }
    upload_commit(submission->upload, document, recipients, envelope->to_count,
                  envelope->defer_until_ms);
    for (size_t i = 0; i < envelope->to_count; i++)
        free((char *)recipients[i].domain);
    free(recipients);
}

static void commit(struct submission *submission)
{
    const struct edited_header *header = &submission->header;
    struct body_digests digests;
    body_hash_finish(&submission->hash, &digests);

    struct envelope envelope = submission->setup.envelope;
    envelope.hash_algorithm = submission->setup.config->dkim_hash_algorithm;
    envelope.body_hash = digests.relaxed[0] != '\0' ? digests.relaxed : NULL;
    envelope.source_md5 = digests.source_md5[0] != '\0' ? digests.source_md5 : NULL;
    envelope.body_size = submission->body_size;
    envelope.bcc = buf_peek(&header->bcc);
    if (envelope.defer_until_ms == 0)
        envelope.defer_until_ms = header->defer_until_ms;
    if (envelope.sending_zone == NULL)
        envelope.sending_zone = header->requested_zone;
    struct route route =
        route_message(submission->setup.config, &envelope, buf_peek(&header->fields));
    envelope.sending_zone = route.chosen;

    struct buf document = { 0 };
    envelope_encode(&envelope, buf_peek(&header->fields), &document);
    if (buf_len(&document) <= ENVELOPE_SIZE_LIMIT)
        commit_routed(submission, &envelope, &route, buf_peek(&document));
    else
        refuse(submission, failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                                         "Message header and recipients are too large to store"));
    buf_free(&document);
}

void submission_end(struct submission *submission)
{
    assert(submission->phase != ENDED);
    if (!has_failed(submission) && submission->phase == READING_HEADER) {
        struct split_message split;
        header_split_end(&submission->splitter, &split);
        begin_body(submission, &split);
    }
    if (!has_failed(submission))
        commit(submission);
    submission->phase = ENDED;
    if (has_failed(submission)) {
        log_discarded(submission);
        task_schedule(&submission->report_refusal);
    }
}

struct submission_result submission_result(const struct submission *submission)
{
    const struct envelope *envelope = &submission->setup.envelope;
    return (struct submission_result){ .from = envelope->from,
                                       .to = envelope->to,
                                       .to_count = envelope->to_count };
}

void submission_free(struct submission **handle)
{
    struct submission *submission = *handle;
    if (submission == NULL)
        return;
    if (submission->phase != ENDED) {
        submission_fail(submission, INTAKE_CLIENT_DISCONNECT, NULL);
        log_discarded(submission);
    }
    upload_release(&submission->upload);
    task_cancel(&submission->report_refusal);
    body_hash_free(&submission->hash);
    buf_free(&submission->splitter.held);
    edited_header_free(&submission->header);
    free(submission);
    *handle = NULL;
}
