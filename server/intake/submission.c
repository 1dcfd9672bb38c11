#include "server/intake/submission.h"

#include <assert.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/loop.h"
#include "proto/header_split.h"
#include "proto/line_length.h"
#include "server/config/store_choice.h"
#include "server/event/event.h"
#include "server/intake/body_writer.h"
#include "server/intake/routing.h"
#include "server/intake/screening.h"
#include "server/intake/unqueued.h"
#include "storage/op.h"

struct submission {
    struct submission_setup setup;
    const struct upload_events *events;
    void *arg;
    /* While it is ENDING, the owner has written all, and the body's writer may be behind. */
    enum { READING_HEADER, READING_BODY, ENDING, SCREENING, ENDED } phase;
    struct size_limiter limiter;
    struct header_splitter splitter;
    struct screening *screening;
    struct manifest manifest;
    struct identity_lookup *final_check; /* Of a tenant, just before the commit. */
    bool dropped;
    struct body_writer body;
    /* A body that is to be rewritten goes into the spool. From there it goes to its writer, in a
     * second ENDING after the first SCREENING. */
    enum { UNSPOOLED, SPOOLING, REPLAYING } spooling;
    struct spool spool;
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
    body_writer_free(&submission->body);
    screening_stop(submission->screening);
    spool_free(&submission->spool);
}

static void refuse(struct submission *submission, struct failure refusal)
{
    submission_fail(submission, INTAKE_POLICY_REFUSAL, &refusal);
}

static void log_failure(const struct submission *submission)
{
    struct draft *draft = screening_draft(submission->screening);
    enum intake_error error = submission->limiter.error;
    struct failure failure = size_limiter_failure(&submission->limiter);
    const json_t *arrived = draft->original;
    if (error == INTAKE_STORAGE_FAULT)
        return; /* Logged where it happened. */
    if (error == INTAKE_POLICY_REFUSAL) {
        draft_show_end(draft);
        unqueued_emit(draft->envelope, buf_peek(&draft->header.fields),
                      submission->body.written.size, submission->dropped, &failure);
        return;
    }
    event_emit("DISCARDED", FIELD_TEXT("id", json_get_text(arrived, "id")),
               FIELD_TEXT("reason", intake_error_name(error)),
               FIELD_TEXT("from", json_get_text(arrived, "from")),
               FIELD_TEXT("src", json_get_text(arrived, "origin")),
               FIELD_TEXT("interface", json_get_text(arrived, "interface")),
               FIELD_TEXT("tenant", json_get_text(arrived, ENVELOPE_TENANT_KEY)),
               FIELD_TEXT("tags", json_get_text(draft->envelope, "tags")),
               FIELD_INT("size", submission->limiter.size), FIELD_TEXT("cause", failure.cause));
}

static void on_report_refusal(void *arg)
{
    struct submission *submission = arg;
    struct failure failure = size_limiter_failure(&submission->limiter);
    submission->events->done(submission->arg, submission->dropped ? NULL : &failure);
}

static int64_t due_time(const struct manifest *manifest)
{
    if (!manifest->is_held)
        return manifest->due_ms;
    return STORE_HOLD_MS + (manifest->due_ms > wall_ms() ? manifest->due_ms : wall_ms());
}

static void commit(struct submission *submission)
{
    const struct manifest *manifest = &submission->manifest;
    if (manifest->count == 0)
        refuse(submission,
               failure_local(FAILED_MESSAGE, 554, STATUS(5, 1, 0), "Empty recipients list"));
    else if (manifest_is_too_large(manifest))
        refuse(submission, failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                                         "Message header and recipients are too large to store"));
    else if (manifest->due_ms > wall_ms() + SCHEDULE_LIMIT_MS)
        refuse(submission, failure_local(FAILED_MESSAGE, 554, STATUS(5, 6, 0),
                                         "The message is scheduled for more than %d days ahead",
                                         (int)(SCHEDULE_LIMIT_MS / DAY_MS)));
    else
        upload_commit(submission->upload, buf_peek(&manifest->document), manifest->rows,
                      manifest->count, due_time(manifest));
}

static void conclude(struct submission *submission);

static void on_tenant_checked(void *arg)
{
    conclude(arg);
}

/* False while the answer is awaited. */
static bool check_tenant(struct submission *submission)
{
    const struct submitting_tenant *tenant = &submission->setup.tenant;
    const struct originators *named = screening_originators(submission->screening);
    if (submission->final_check == NULL) {
        submission->final_check = xcalloc(1, sizeof *submission->final_check);
        if (!identity_find(submission->final_check, &tenant->credentials, buf_peek(&named->domains),
                           on_tenant_checked, submission))
            return false;
    }
    struct failure refusal =
        identity_refusal(&submission->final_check->found, tenant->identity, named->fault);
    if (refusal.code != 0)
        refuse(submission, refusal);
    return true;
}

static void conclude(struct submission *submission)
{
    if (!has_failed(submission) && submission->setup.tenant.identity != NULL &&
        submission->manifest.count > 0 && !check_tenant(submission))
        return;
    if (submission->final_check != NULL)
        identity_cancel(submission->final_check);
    if (!has_failed(submission))
        commit(submission);
    submission->phase = ENDED;
    if (has_failed(submission)) {
        log_failure(submission);
        task_schedule(&submission->report_refusal);
    }
}

static void write_body(struct submission *submission, struct span bytes);
static void end_if_caught_up(struct submission *submission);

static void on_writable(void *arg)
{
    struct submission *submission = arg;
    if (body_writer_is_behind(&submission->body))
        write_body(submission, SPAN(""));
    if (submission->phase == ENDING)
        end_if_caught_up(submission);
    else if (submission->phase < ENDING && submission->events->writable != NULL &&
             !submission_congested(submission))
        submission->events->writable(submission->arg);
}

/* After news that may have come before the message's end. */
static void go_on(struct submission *submission)
{
    if (submission->phase == SCREENING)
        conclude(submission);
    else
        on_writable(submission);
}

static void on_upload_done(void *arg, const struct failure *failure)
{
    struct submission *submission = arg;
    if (submission->phase == ENDED) {
        submission->events->done(submission->arg, failure);
        return;
    }
    submission_fail(submission, INTAKE_STORAGE_FAULT, failure);
    go_on(submission);
}

static void on_screened(void *arg, const struct hook_result *result)
{
    struct submission *submission = arg;
    submission->dropped = result->verdict == HOOK_DROPPED;
    if (result->verdict != HOOK_PASSED)
        refuse(submission, result->failure);
    go_on(submission);
}

static void on_rewritten(void *arg, struct span header)
{
    struct submission *submission = arg;
    submission->spooling = REPLAYING;
    submission->phase = ENDING;
    submission->body.written.size = 0;
    spool_rewind(&submission->spool);
    body_writer_begin(&submission->body, header, false);
    end_if_caught_up(submission);
}

static void adopt_tenant(struct submission *submission, const struct identity *identity)
{
    struct submission_setup *setup = &submission->setup;
    setup->envelope.tenant = identity->tenant;
    setup->envelope.sending_zone = null_if_empty(identity->zone);
    submission->limiter.limit = identity_max_size(identity, setup->max_size);
    if (setup->tenant.credentials.login_hash != NULL)
        setup->envelope.user = setup->tenant.credentials.user;
}

/* Any other zone would send the mail from addresses that the operator did not give this tenant. */
static void check_zone_of_tenant(struct submission *submission)
{
    const struct config *config = submission->setup.config;
    const char *zone = submission->setup.envelope.sending_zone;
    if (zone != NULL && route_zone_named(config, zone) == NULL)
        refuse(submission, failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 5),
                                         "The tenant's zone %s is not configured", zone));
}

struct submission *submission_start(struct uploader *uploader, const struct submission_setup *setup,
                                    const struct upload_events *events, void *arg)
{
    static const struct upload_events upload_events = { on_writable, on_upload_done };
    static const struct screening_events screening_events = { on_writable, on_rewritten,
                                                              on_screened };
    struct submission *submission = xmalloc(sizeof *submission);
    *submission = (struct submission){
        .setup = *setup,
        .events = events,
        .arg = arg,
        .limiter.limit = setup->max_size,
        .spooling = hook_wanted(HOOK_MESSAGE_REWRITE) ? SPOOLING : UNSPOOLED,
    };
    if (setup->tenant.identity != NULL)
        adopt_tenant(submission, setup->tenant.identity);
    if (setup->envelope.time_ms == 0)
        submission->setup.envelope.time_ms = wall_ms();
    submission->setup.envelope.hash_algorithm = setup->config->dkim_hash_algorithm;
    submission->setup.envelope.from_header = setup->envelope_from_header;
    if (setup->max_header_size == 0 || setup->max_header_size > ENVELOPE_SIZE_LIMIT)
        submission->setup.max_header_size = ENVELOPE_SIZE_LIMIT;
    /* Only ZoneMTA and the UDP log want the MD5, which costs more than storing the body. */
    body_hash_init(&submission->body.written.hash, setup->config->dkim_hash_algorithm,
                   queue_is_shared(&setup->config->queue) ||
                       setup->config->events.remote.port != 0);
    task_init(&submission->report_refusal, on_report_refusal, submission);
    submission->upload = upload_start(uploader, setup->envelope.id, &upload_events, submission);
    submission->body.upload = submission->upload;
    submission->screening =
        screening_start(&submission->setup, &submission->manifest, &screening_events, submission);
    if (setup->tenant.identity != NULL)
        check_zone_of_tenant(submission);
    return submission;
}

static void check_header_size(struct submission *submission, size_t size)
{
    if ((int64_t)size > submission->setup.max_header_size)
        refuse(submission, failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                                         "Message header exceeds the maximum of %" PRId64 " bytes",
                                         submission->setup.max_header_size));
}

static void spool_body(struct submission *submission, struct span bytes)
{
    struct failure refusal;
    submission->body.written.size += (int64_t)bytes.len; /* For the log of a refusal. */
    spool_write(&submission->spool, bytes);
    if (spool_is_lost(&submission->spool, &refusal))
        refuse(submission, refusal);
}

static void write_body(struct submission *submission, struct span bytes)
{
    struct failure refusal;
    if (has_failed(submission))
        return;
    if (submission->setup.refuse_long_lines && !lines_fit(&submission->column, bytes))
        refuse(submission, long_line_refusal());
    else if (submission->spooling == SPOOLING)
        spool_body(submission, bytes);
    else if (!body_writer_write(&submission->body, bytes, &refusal))
        refuse(submission, refusal);
}

static void begin_body(struct submission *submission, const struct split_message *split)
{
    submission->phase = READING_BODY;
    check_header_size(submission, split->header.len);
    if (!has_failed(submission))
        screening_take_header(submission->screening, split->header);
    if (submission->spooling == SPOOLING)
        spool_start(&submission->spool);
    else
        body_writer_begin(&submission->body, split->header, submission->events->writable == NULL);
    write_body(submission, split->body);
    buf_free(&submission->splitter.held);
}

static void read_header(struct submission *submission, struct span *bytes)
{
    struct split_message split;
    if (header_split(&submission->splitter, bytes, &split))
        begin_body(submission, &split);
    else if (submission->splitter.has_header)
        check_header_size(submission, submission->splitter.searched);
}

void submission_write(struct submission *submission, struct span bytes)
{
    assert(submission->phase < ENDING);
    if (!size_limiter_admit(&submission->limiter, bytes.len))
        submission_fail(submission, submission->limiter.error, NULL);
    if (!has_failed(submission))
        screening_write(submission->screening, bytes);
    while (!has_failed(submission) && bytes.len > 0 && submission->phase == READING_HEADER)
        read_header(submission, &bytes);
    if (submission->phase == READING_BODY)
        write_body(submission, bytes);
}

bool submission_in_header(const struct submission *submission)
{
    return submission->phase == READING_HEADER && submission->splitter.has_header;
}

bool submission_congested(struct submission *submission)
{
    return submission->upload != NULL &&
           (body_writer_is_behind(&submission->body) || upload_congested(submission->upload) ||
            screening_congested(submission->screening));
}

/* True if the whole body was encoded as quoted-printable. */
static bool end_wrapping(struct submission *submission)
{
    struct wrap_result result = body_writer_end(&submission->body);
    if (result.broke_text || result.kept_long_line)
        log_event(LEVEL_WARN, "LONG_LINE", FIELD_TEXT("id", submission->setup.envelope.id),
                  FIELD_TEXT("action", result.kept_long_line ? "kept" : "broken"),
                  FIELD_TEXT("cause", "a line over 998 bytes stands where it cannot be encoded"));
    return result.encoded_whole;
}

static void end_body(struct submission *submission)
{
    struct written_body *written = &submission->body.written;
    struct body_digests digests;
    bool was_encoded = end_wrapping(submission);
    body_hash_finish(&written->hash, &digests);
    struct envelope envelope = submission->setup.envelope;
    envelope.body_hash = null_if_empty(digests.relaxed);
    envelope.source_md5 = null_if_empty(digests.source_md5);
    envelope.body_size = written->size;
    /* A sender has to declare 8BITMIME when it has seen only the first chunk. */
    envelope.ascii_body = !written->has_8bit && envelope.body_size > STORE_CHUNK_SIZE;
    screening_take_end(submission->screening, &envelope, was_encoded);
}

/* False while it waits for the store. */
static bool replay_spool(struct submission *submission)
{
    struct buf slice = { 0 };
    struct failure refusal;
    bool has_more = true;
    while (has_more && !has_failed(submission) && !submission_congested(submission)) {
        buf_clear(&slice);
        has_more = spool_read(&submission->spool, &slice);
        write_body(submission, buf_peek(&slice));
    }
    buf_free(&slice);
    if (has_more)
        return has_failed(submission);
    if (spool_is_lost(&submission->spool, &refusal))
        refuse(submission, refusal);
    spool_free(&submission->spool);
    return true;
}

static void end_if_caught_up(struct submission *submission)
{
    if ((submission->spooling == REPLAYING && !replay_spool(submission)) ||
        body_writer_is_behind(&submission->body))
        return;
    submission->phase = SCREENING;
    if (has_failed(submission))
        conclude(submission);
    else if (submission->spooling == SPOOLING)
        screening_take_spool(submission->screening, &submission->spool);
    else
        end_body(submission);
}

void submission_end(struct submission *submission)
{
    assert(submission->phase < ENDING);
    if (!has_failed(submission) && submission->phase == READING_HEADER) {
        struct split_message split;
        header_split_end(&submission->splitter, &split);
        begin_body(submission, &split);
    }
    submission->phase = ENDING;
    end_if_caught_up(submission);
}

struct submission_result submission_result(const struct submission *submission)
{
    const struct manifest *manifest = &submission->manifest;
    const struct failure *failure = &submission->limiter.failure;
    return (struct submission_result){
        .from = manifest->from != NULL ? manifest->from : "",
        .to = manifest->to,
        .to_count = manifest->count - manifest->blind_count,
        .dropped = submission->dropped ? failure->cause : NULL,
        .looped =
            failure->code >= 500 && failure->status.subject == 4 && failure->status.detail == 6,
    };
}

void submission_free(struct submission **handle)
{
    struct submission *submission = *handle;
    if (submission == NULL)
        return;
    if (submission->phase != ENDED) {
        submission_fail(submission, INTAKE_CLIENT_DISCONNECT, NULL);
        log_failure(submission);
    }
    upload_release(&submission->upload);
    task_cancel(&submission->report_refusal);
    if (submission->final_check != NULL)
        identity_cancel(submission->final_check);
    free(submission->final_check);
    body_writer_free(&submission->body);
    buf_free(&submission->splitter.held);
    screening_free(&submission->screening);
    spool_free(&submission->spool);
    manifest_free(&submission->manifest);
    free(submission);
    *handle = NULL;
}
