/* t/fuzz/channel.c - the frames between processes, through a real channel, and what they carry. */
#include <unistd.h>

#include "base/loop.h"
#include "server/ipc/call.h"
#include "server/ipc/control.h"
#include "server/ipc/event_frame.h"
#include "server/ipc/link.h"
#include "server/ipc/sign_frames.h"
#include "server/ipc/store_frames.h"
#include "server/ipc/upload_frames.h"
#include "server/net/hosts_file.h"
#include "server/queue/mail/issued_ids.h"
#include "storage/bson_json.h"
#include "storage/envelope.h"
#include "storage/op.h"
#include "t/fuzz/fuzz.h"

static void read_envelope(struct span document, struct span row_fields)
{
    struct envelope envelope = { 0 };
    struct buf header = { 0 };
    bson_iter_t found;
    envelope_decode(document, &envelope);
    envelope_header(document, &header);
    assert(is_whole_header(buf_peek(&header)));
    envelope_find(document, row_fields, "mx", &found);
    row_fields_dsn(row_fields);
    json_decref(bson_to_json_object(document));
    buf_free(&header);
}

static void read_link_frames(struct span payload)
{
    struct job job;
    if (link_read_job(&(struct wire){ .rest = payload }, &job)) {
        struct wire companions = { .rest = job.companions };
        for (struct job_recipient each; job_recipient_next(&companions, &each);)
            read_envelope(job.envelope, each.row_fields);
    }
    link_read_body_chunk(&(struct wire){ .rest = payload }, &(struct body_chunk){ 0 });
    link_read_outcome(&(struct wire){ .rest = payload }, &(struct outcome){ 0 });
    link_read_policy(&(struct wire){ .rest = payload }, &(struct fetched_policy){ 0 });
    link_read_offer(&(struct wire){ .rest = payload }, &(struct sender_offer){ 0 });
    link_read_body_wanted(&(struct wire){ .rest = payload }, &(struct body_wanted){ 0 });
    link_read_upload_part(&(struct wire){ .rest = payload }, &(struct upload_part){ 0 });
    link_read_upload_commit(&(struct wire){ .rest = payload }, &(struct upload_commit){ 0 });
    link_read_upload_failure(&(struct wire){ .rest = payload }, &(struct upload_failure){ 0 });
    link_read_call(&(struct wire){ .rest = payload }, &(struct call_request){ 0 });
    link_read_event(&(struct wire){ .rest = payload }, &(struct event_frame){ 0 });
}

static void read_other_frames(struct span payload)
{
    struct sign_request request;
    if (sign_read_request(&(struct wire){ .rest = payload }, &request))
        for (struct wire labels = { .rest = request.labels };
             key_label_next(&labels, &(struct key_label){ 0 });)
            continue;
    sign_read_answer(&(struct wire){ .rest = payload }, &(struct sign_answer){ 0 });
    sign_read_keys_wanted(&(struct wire){ .rest = payload }, &(const char *){ NULL });
    sign_read_keys_found(&(struct wire){ .rest = payload }, &(struct keys_found){ 0 });
    link_read_slot_opened(&(struct wire){ .rest = payload }, &(struct slot_opened){ 0 });
    control_read_failure(&(struct wire){ .rest = payload }, &(const char *){ NULL });
    calls_take_answer(&(struct wire){ .rest = payload });

    struct issued_ids ids = { 0 };
    for (struct wire in = { .rest = payload }; wire_more(&in);) {
        const char *id = wire_text(&in);
        assert(!issued_ids_add(&ids, id) || !issued_ids_add(&ids, id));
    }
    issued_ids_free(&ids);

    struct dns_answer listed = { 0 };
    hosts_file_find(payload, "localhost", DNS_A, &listed);
    dns_answer_free(&listed);
}

static void read_store_frames(struct span payload)
{
    static struct store_op ops[WORKER_BATCH_OPS];
    worker_read_batch(&(struct wire){ .rest = payload }, ops, &(size_t){ 0 });
    store_op_get(&(struct wire){ .rest = payload }, ops);
    store_row_next(&(struct wire){ .rest = payload }, &(struct store_row){ 0 });
    store_message_next(&(struct wire){ .rest = payload }, &(struct store_message){ 0 });
    store_flow_next(&(struct wire){ .rest = payload }, &(struct store_flow){ 0 });
    store_marker_next(&(struct wire){ .rest = payload }, &(struct store_marker){ 0 });
    store_record_next(&(struct wire){ .rest = payload }, &(struct store_record){ 0 });
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    read_link_frames(payload->rest);
    read_other_frames(payload->rest);
    read_store_frames(payload->rest);
    return true;
}

static void on_closed(void *channel)
{
    channel_free(channel);
    loop_stop();
}

void fuzz(struct span input)
{
    static const struct channel_events events = { on_frame, on_closed };
    int fds[2];
    if (process_loop == NULL)
        loop_open();
    if (!channel_pair(fds) || write(fds[1], input.ptr, input.len) < 0)
        abort();
    close(fds[1]);
    struct channel *channel = channel_new(fds[0], &events, &channel);
    loop_run();
    assert(channel == NULL);

    on_frame(NULL, 0, &(struct wire){ .rest = input });
    read_envelope(input, input);
}
