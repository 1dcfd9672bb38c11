#include "base/log.h"
#include "base/loop.h"
#include "server/ipc/methods.h"
#include "server/ipc/upload_frames.h"
#include "server/queue/dispatch/senders.h"
#include "server/queue/events/metrics.h"
#include "server/queue/mail/ingest.h"
#include "t/unit/unit.h"

static struct channel *child;
static bool method_ran, cut_off;

static void run_method(struct question *question, json_t *parameters)
{
    method_ran = true;
    answer_json(question, 200, json_object());
}

static bool on_answer(void *arg, unsigned type, struct wire *payload)
{
    loop_stop();
    return true;
}

static void on_cut_off(void *arg)
{
    cut_off = true;
    loop_stop();
}

static void ignore_progress(void)
{
}

/* Plays a child of that role, against the code that serves it in the queue process. */
static void connect_as(enum role role)
{
    static const struct channel_events events = { on_answer, on_cut_off };
    static struct queue_context queue = { .progressed = ignore_progress };
    int fds[2];
    log_set_level(LEVEL_SILENT);
    loop_open();
    queue.metrics = metrics_start();
    ingest_start(&queue, NULL);
    ck_assert(channel_pair(fds));
    if (role == ROLE_SENDER)
        senders_attach(&queue, fds[0]);
    else
        ingest_attach(fds[0], role);
    child = channel_new(fds[1], &events, NULL);
    calls_attach(child);
}

static const struct {
    enum role role;
    const char *method;
    bool allowed;
} calls[] = {
    { ROLE_API, "fetch", true },          { ROLE_RECEIVER, "fetch", false },
    { ROLE_SENDER, "fetch", false },      { ROLE_QUEUE, "fetch", false },
    { ROLE_RECEIVER, "count", true },     { ROLE_API, "count", true },
    { ROLE_SENDER, "count", false },      { ROLE_RECEIVER, "unknown", false },
    { ROLE_UNSUBSCRIBE, "fetch", false }, { ROLE_UNSUBSCRIBE, "count", false },
};

START_TEST(only_the_api_may_call_an_operators_method)
{
    static struct call *call;
    method_add("fetch", run_method);
    method_add_for(FROM_SUBMITTERS, "count", run_method);
    connect_as(calls[_i].role);
    call_queue(&call, calls[_i].method, NULL, NULL, NULL);
    loop_run();
    ck_assert_int_eq(method_ran, calls[_i].allowed);
    ck_assert_int_eq(cut_off, !calls[_i].allowed);
}
END_TEST

static const struct {
    enum role role;
    enum frame_type type;
    bool allowed;
} frames[] = {
    { ROLE_REPORTS, LINK_CALL, true },
    { ROLE_REPORTS, LINK_UPLOAD_COMMIT, false },
    { ROLE_REPORTS, LINK_EVENT, false },
    { ROLE_SENDER, LINK_OUTCOME, true },
    { ROLE_RECEIVER, LINK_OUTCOME, false },
    { ROLE_RECEIVER, LINK_UPLOAD_COMMIT, true },
    { ROLE_SENDER, LINK_UPLOAD_COMMIT, false },
    { ROLE_RECEIVER, LINK_BODY_WANTED, false },
    { ROLE_API, LINK_POLICY, false },
    { ROLE_API, WORKER_BATCH, false },
    { ROLE_STORE_READER, WORKER_RESULTS, true },
    { ROLE_STORE_WRITER, LINK_CALL, false },
    { ROLE_QUEUE, FRAME_TYPES, false },
    { ROLE_MASTER, CONTROL_RELOAD, true },
    { ROLE_RECEIVER, CONTROL_PONG, false },
    { ROLE_SENDER, 64 + LINK_OUTCOME, false },
    { ROLE_UNSUBSCRIBE, LINK_UPLOAD_COMMIT, false },
    { ROLE_UNSUBSCRIBE, LINK_EVENT, false },
};

START_TEST(a_frame_from_the_wrong_role_never_reaches_a_handler)
{
    static const struct channel_events events = { on_answer, on_cut_off };
    int fds[2];
    log_set_level(LEVEL_SILENT);
    loop_open();
    ck_assert(channel_pair(fds));
    struct channel *receiving = frame_channel_new(fds[0], frames[_i].role, &events, NULL);
    child = channel_new(fds[1], &events, NULL);
    channel_send(child, frames[_i].type);
    loop_run();
    ck_assert_int_eq(cut_off, !frames[_i].allowed);
    channel_free(&receiving);
}
END_TEST

static bool on_commit(void *arg, unsigned type, struct wire *payload)
{
    struct upload_commit commit;
    struct upload_recipient to;
    ck_assert(!link_read_upload_commit(
        &(struct wire){ .rest = span_head(payload->rest, payload->rest.len - 1) }, &commit));
    ck_assert(link_read_upload_commit(payload, &commit));
    ck_assert_uint_eq(commit.recipient_count, 2);
    ck_assert(link_next_upload_recipient(&commit.recipients, &to));
    ck_assert_str_eq(to.zone, "bulk");
    loop_stop();
    return true;
}

START_TEST(a_commit_is_read_whole_or_not_at_all)
{
    static const struct channel_events events = { on_commit, on_cut_off };
    const struct upload_recipient to[] = { { "a@a.test", "a.test", "bulk", { 0 } },
                                           { "b@b.test", "b.test", "default", SPAN("fields") } };
    int fds[2];
    loop_open();
    ck_assert(channel_pair(fds));
    struct channel *receiving = frame_channel_new(fds[0], ROLE_RECEIVER, &events, NULL);
    child = channel_new(fds[1], &events, NULL);
    link_send_upload_commit(child, &(struct upload_commit){ .last.id = "id", .recipient_count = 2 },
                            to);
    loop_run();
    ck_assert(!cut_off);
    channel_free(&receiving);
}
END_TEST

void add_tests(TCase *tests)
{
    add_table_test(tests, only_the_api_may_call_an_operators_method, calls);
    add_table_test(tests, a_frame_from_the_wrong_role_never_reaches_a_handler, frames);
    tcase_add_test(tests, a_commit_is_read_whole_or_not_at_all);
}
