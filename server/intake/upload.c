#include "server/intake/upload.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/index.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/random.h"
#include "server/event/event.h"
#include "server/ipc/call.h"
#include "storage/chunk_sums.h"
#include "storage/envelope.h"
#include "storage/op.h"

enum {
    WINDOW = 4,           /* Unanswered parts of one upload. */
    SHARED_WINDOW = 32,   /* Of all uploads; past it each gets one at a time. */
    OPEN_AFTER_MS = 1000, /* A quicker upload gets its marker in the batch that commits it. */
};

struct uploader {
    struct channel *queue;
    struct index uploads;
    int64_t last_tag;
    size_t unanswered;
    bool lost, has_made_id;
    void (*on_lost)(void *arg);
    void *arg;
};

struct upload {
    struct uploader *uploader;
    int64_t tag;
    struct index_entry entry;
    char id[STORED_ID_SIZE];
    const struct upload_events *events; /* NULL once released. */
    void *arg;
    struct buf chunk, sums;
    int64_t chunk_number, chunks_sent; /* They differ after a rewind. */
    size_t unanswered;
    bool opened, committed, waiting;
    bool over; /* Out of the index; the queue has been told all that it needs. */
    struct timer beat;
    struct task refusal;
    struct failure *refused;
};

static uint32_t relay_salt;

__attribute__((constructor)) static void draw_relay_salt(void)
{
    random_bytes(&relay_salt, sizeof relay_salt);
}

uint32_t queue_id_salt(void)
{
    return relay_salt;
}

void queue_id_use_salt(uint32_t salt)
{
    relay_salt = salt;
}

/* 44 bits of milliseconds, a counter of 6, and 22 that name the process, as a pid has. */
void queue_id_new(char id[QUEUE_ID_SIZE])
{
    static uint64_t last;
    static uint32_t process;
    if (last == 0)
        process = ((uint32_t)getpid() ^ relay_salt) & 0x3fffff;
    uint64_t now = (uint64_t)wall_ms() << 6;
    last = now > last ? now : last + 1;
    snprintf(id, QUEUE_ID_SIZE, "%014" PRIx64 "%04x",
             (last << 6 | process >> 16) & UINT64_C(0xffffffffffffff), process & 0xffff);
}

static unsigned long process_of(const char *id)
{
    return strtoul(id + QUEUE_ID_SIZE - 7, NULL, 16) & 0x3fffff;
}

bool queue_id_may_follow(const char *id, const char *earlier)
{
    size_t digits = strspn(id, "0123456789abcdef");
    return digits == QUEUE_ID_SIZE - 1 && id[digits] == '\0' &&
           (earlier == NULL || (strcmp(id, earlier) > 0 && process_of(id) == process_of(earlier)));
}

/* It costs no write of its own, as the queue need not know before the upload begins. */
static void report_id(struct uploader *uploader, enum frame_type type, const char *id)
{
    wire_put_text(channel_begin(uploader->queue, type), id);
    channel_end_unhurried(uploader->queue);
}

void uploader_make_id(struct uploader *uploader, char id[QUEUE_ID_SIZE])
{
    queue_id_new(id);
    report_id(uploader, LINK_ID_MADE, id);
    if (!uploader->has_made_id)
        channel_finish(uploader->queue, SECOND_MS);
    uploader->has_made_id = true;
}

void uploader_drop_id(struct uploader *uploader, const char *id)
{
    report_id(uploader, LINK_ID_DROPPED, id);
}

static struct upload_part next_part(struct upload *upload, struct span chunk)
{
    upload->opened = true;
    upload->unanswered++;
    upload->uploader->unanswered++;
    return (struct upload_part){ upload->tag, upload->id, chunk, upload->chunk_number };
}

static void send_part(struct upload *upload, struct span chunk)
{
    if (!upload->opened)
        timer_start(&upload->beat, MARKER_BEAT_MS);
    struct upload_part part = next_part(upload, chunk);
    link_send_upload_part(upload->uploader->queue, &part);
}

static void on_beat(void *arg)
{
    struct upload *upload = arg;
    if (upload->opened)
        frame_send_number(upload->uploader->queue, LINK_UPLOAD_BEAT, upload->tag);
    else
        send_part(upload, SPAN(""));
    timer_start(&upload->beat, MARKER_BEAT_MS);
}

static void end(struct upload *upload, bool queued)
{
    if (upload->over)
        return;
    if (!queued && upload->opened)
        frame_send_number(upload->uploader->queue, LINK_UPLOAD_ABORT, upload->tag);
    upload->over = true;
    upload->uploader->unanswered -= upload->unanswered;
    upload->unanswered = 0;
    index_remove(&upload->uploader->uploads, &upload->entry);
    timer_stop(&upload->beat);
    buf_free(&upload->sums);
    buf_free(&upload->chunk);
}

static void destroy(struct upload *upload)
{
    task_cancel(&upload->refusal);
    free(upload->refused);
    free(upload);
}

static void finish(struct upload *upload, const struct failure *failure)
{
    end(upload, failure == NULL);
    if (upload->events != NULL)
        upload->events->done(upload->arg, failure);
    else
        destroy(upload);
}

static void on_refusal(void *arg)
{
    struct upload *upload = arg;
    struct failure failure = *upload->refused;
    finish(upload, &failure);
}

static void refuse(struct upload *upload, struct failure failure)
{
    event_emit_at(failure.code < 500 ? LEVEL_WARN : LEVEL_INFO, "REFUSED",
                  FIELD_TEXT("id", upload->id), FIELD_INT("code", failure.code),
                  FIELD_TEXT("response", failure.cause));
    end(upload, false);
    upload->refused = xmalloc(sizeof failure);
    *upload->refused = failure;
    task_schedule(&upload->refusal);
}

static struct failure queue_gone(void)
{
    return failure_local(FAILED_MESSAGE, 451, STATUS(4, 3, 0),
                         "The queue is restarting, try again later");
}

static bool is_congested(const struct upload *upload)
{
    return upload->unanswered >= (upload->uploader->unanswered < SHARED_WINDOW ? WINDOW : 1);
}

static void on_stored(struct upload *upload)
{
    upload->unanswered--;
    upload->uploader->unanswered--;
    if (upload->waiting && upload->events != NULL && !is_congested(upload)) {
        upload->waiting = false;
        upload->events->writable(upload->arg);
    }
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    struct uploader *uploader = arg;
    if (type == LINK_ANSWER)
        return calls_take_answer(payload);
    struct upload_failure answer;
    if (type == LINK_UPLOAD_FAILED ? !link_read_upload_failure(payload, &answer)
                                   : !frame_read_number(payload, &answer.tag))
        return false;
    struct upload *upload = index_find(&uploader->uploads, KEY_OF(answer.tag));
    if (upload == NULL)
        return true; /* It was aborted meanwhile. */
    if (type == LINK_UPLOAD_STORED && upload->unanswered > 0)
        on_stored(upload);
    else if (type == LINK_UPLOAD_QUEUED && upload->committed)
        finish(upload, NULL);
    else if (type == LINK_UPLOAD_FAILED)
        finish(upload, &answer.failure);
    else
        return false;
    return true;
}

static void on_closed(void *arg)
{
    struct uploader *uploader = arg;
    struct failure failure = queue_gone();
    uploader->lost = true;
    calls_detach();
    for (struct upload *upload; (upload = index_any(&uploader->uploads)) != NULL;)
        finish(upload, &failure);
    uploader->on_lost(uploader->arg);
}

struct uploader *uploader_new(int queue_fd, void (*lost)(void *arg), void *arg)
{
    static const struct channel_events events = { on_frame, on_closed };
    struct uploader *uploader = xmalloc(sizeof *uploader);
    *uploader = (struct uploader){ .on_lost = lost, .arg = arg };
    uploader->queue = frame_channel_new(queue_fd, ROLE_QUEUE, &events, uploader);
    calls_attach(uploader->queue);
    return uploader;
}

void uploader_free(struct uploader **handle)
{
    struct uploader *uploader = *handle;
    if (uploader == NULL)
        return;
    /* Those left were committed and released, and the queue goes on with them. */
    for (struct upload *upload; (upload = index_any(&uploader->uploads)) != NULL;) {
        end(upload, true);
        destroy(upload);
    }
    calls_detach();
    channel_finish(uploader->queue, 5 * SECOND_MS);
    channel_free(&uploader->queue);
    free(uploader);
    *handle = NULL;
}

struct upload *upload_start(struct uploader *uploader, const char *id,
                            const struct upload_events *events, void *arg)
{
    struct upload *upload = xmalloc(sizeof *upload);
    *upload = (struct upload){
        .uploader = uploader, .tag = ++uploader->last_tag, .events = events, .arg = arg
    };
    span_copy(upload->id, sizeof upload->id, span_of(id));
    index_add(&uploader->uploads, &upload->entry, KEY_OF(upload->tag), upload);
    task_init(&upload->refusal, on_refusal, upload);
    timer_init(&upload->beat, on_beat, upload);
    timer_start(&upload->beat, OPEN_AFTER_MS);
    if (uploader->lost)
        refuse(upload, queue_gone());
    return upload;
}

void upload_open(struct upload *upload)
{
    if (!upload->over && !upload->opened)
        send_part(upload, SPAN(""));
}

/* A full chunk waits for the next byte, so that the commit always carries the last one. */
void upload_write(struct upload *upload, struct span body)
{
    while (body.len > 0 && !upload->over) {
        if (buf_len(&upload->chunk) == STORE_CHUNK_SIZE) {
            chunk_sums_set(&upload->sums, upload->chunk_number, buf_peek(&upload->chunk));
            send_part(upload, buf_peek(&upload->chunk));
            buf_clear(&upload->chunk);
            upload->chunks_sent += upload->chunk_number == upload->chunks_sent;
            upload->chunk_number++;
        }
        struct span fitting = span_head(body, STORE_CHUNK_SIZE - buf_len(&upload->chunk));
        buf_append(&upload->chunk, fitting);
        body = span_skip(body, fitting.len);
    }
}

struct upload_mark upload_mark(const struct upload *upload)
{
    struct upload_mark mark = { .chunk_number = upload->chunk_number };
    buf_append(&mark.chunk, buf_peek(&upload->chunk));
    return mark;
}

void upload_rewind(struct upload *upload, const struct upload_mark *mark)
{
    upload->chunk_number = mark->chunk_number;
    buf_clear(&upload->chunk);
    upload_write(upload, buf_peek(&mark->chunk));
}

bool upload_congested(struct upload *upload)
{
    upload->waiting = is_congested(upload);
    return upload->waiting;
}

void upload_commit(struct upload *upload, struct span envelope,
                   const struct upload_recipient *recipients, size_t count, int64_t due_ms)
{
    if (upload->over)
        return;
    if (envelope.len > ENVELOPE_SIZE_LIMIT) {
        refuse(upload, failure_local(FAILED_MESSAGE, 552, STATUS(5, 3, 4),
                                     "The header and the recipient list are too large to store"));
        return;
    }
    if (upload->chunk_number < upload->chunks_sent) { /* Stale chunks would stay behind. */
        refuse(upload, failure_local(FAILED_MESSAGE, 554, STATUS(5, 6, 0),
                                     "A part with a line over 998 bytes could not be encoded"));
        return;
    }
    struct buf summed = { 0 };
    if (upload->chunk_number > 0 && envelope.len > 0) { /* PUT /store gives no envelope. */
        chunk_sums_set(&upload->sums, upload->chunk_number, buf_peek(&upload->chunk));
        chunk_sums_attach(envelope, buf_peek(&upload->sums), &summed);
        envelope = buf_peek(&summed);
    }
    struct upload_commit commit = { .last = next_part(upload, buf_peek(&upload->chunk)),
                                    .envelope = envelope,
                                    .due_ms = due_ms,
                                    .recipient_count = count };
    link_send_upload_commit(upload->uploader->queue, &commit, recipients);
    upload->committed = true;
    buf_free(&summed);
    buf_free(&upload->chunk);
}

void upload_release(struct upload **handle)
{
    struct upload *upload = *handle;
    if (upload == NULL)
        return;
    *handle = NULL;
    upload->events = NULL;
    if (upload->committed && !upload->over)
        return;
    end(upload, false);
    destroy(upload);
}
