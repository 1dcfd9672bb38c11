#include "server/signer/signer.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "server/ipc/control.h"
#include "server/signer/keyring.h"

/* Answers leave together, but those of a long batch do not wait for its end. */
enum { LONGEST_HOLD_MS = 3 };

static struct {
    struct channel *queue;
    struct dkim_memory memory;
    struct buf labels, signatures;
    struct timer heartbeat;
    int64_t flushed_ms;
    unsigned turn; /* Of the loop, in which flushed_ms was set. */
    bool finishing;
} signer;

static void send_answer(const struct sign_answer *answer)
{
    sign_send_answer(signer.queue, answer);
    int64_t now_ms = elapsed_ms();
    if (signer.turn != ev_iteration(process_loop)) {
        signer.turn = ev_iteration(process_loop);
        signer.flushed_ms = now_ms;
    } else if (now_ms - signer.flushed_ms >= LONGEST_HOLD_MS) {
        channel_finish(signer.queue, 0);
        signer.flushed_ms = now_ms;
    }
}

/* A key that is not from a file has the domain and the selector that its request gives it. */
static struct span labels_of(const struct domain_keys *keys, const struct sign_request *request)
{
    buf_clear(&signer.labels);
    for (size_t i = 0; i < keys->count; i++) {
        struct key_label label = { request->domain, request->selector,
                                   keys->items[i].key->is_ed25519 };
        if (keys->domain != NULL) {
            label.domain = keys->domain;
            label.selector = keys->items[i].selector;
        }
        key_label_put(&signer.labels, &label);
    }
    return buf_peek(&signer.labels);
}

static bool sign_digests(const struct domain_keys *keys, struct span packed)
{
    struct wire digests = { .rest = packed };
    buf_clear(&signer.signatures);
    for (size_t i = 0; i < keys->count; i++) {
        struct span signature =
            dkim_memory_sign(&signer.memory, keys->items[i].key, wire_span(&digests));
        if (signature.len == 0)
            return false;
        wire_put_span(&signer.signatures, signature);
    }
    return true;
}

static void answer_with(const struct domain_keys *keys, const struct sign_request *request)
{
    struct sign_answer answer = { .serial = request->serial,
                                  .result = SIGN_FAILED,
                                  .domain = keys->domain };
    struct span labels = labels_of(keys, request);
    if (keys->problem != NULL) {
        answer.problem = keys->problem;
    } else if (!span_equal(labels, request->labels)) {
        answer.result = SIGN_OTHER_KEYS;
        answer.labels = labels;
    } else if (sign_digests(keys, request->digests)) {
        answer.result = SIGN_DONE;
        answer.signatures = buf_peek(&signer.signatures);
    } else {
        answer.problem = "OpenSSL refuses the key or the hash algorithm";
    }
    send_answer(&answer);
}

static void serve(const struct sign_request *request)
{
    bool in_files = request->source == KEYS_OF_RELAY || request->source == KEYS_OF_FOLDER;
    const struct domain_keys *keys =
        in_files ? keyring_find_files(request) : keyring_find_named(request);
    if (keys != NULL)
        answer_with(keys, request);
    else if (!in_files)
        send_answer(&(struct sign_answer){ .serial = request->serial, .result = SIGN_NEEDS_PEM });
    else if (!timer_running(&signer.heartbeat))
        timer_start(&signer.heartbeat, SECOND_MS);
}

static void put_off(const struct sign_request *request)
{
    send_answer(&(struct sign_answer){ .serial = request->serial, .result = SIGN_LATER });
}

static void on_heartbeat(void *arg)
{
    frame_send_number(signer.queue, LINK_SIGNER_ALIVE, getpid());
    if (keyring_is_loading())
        timer_start(&signer.heartbeat, SECOND_MS);
}

/* After a reload its keys may be out of date. The queue asks another for what it leaves undone. */
static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    struct sign_request request;
    if (type != LINK_SIGN || !sign_read_request(payload, &request))
        return false;
    if (!signer.finishing)
        serve(&request);
    return true;
}

static void on_queue_closed(void *arg)
{
    if (!child_closing())
        log_error("QUEUE_CONNECTION_CLOSED the queue process is gone");
    loop_stop();
}

/* Senders finish at the same moment, and return every job that is not signed yet. */
static void on_finish(void *arg)
{
    signer.finishing = true;
    loop_stop();
}

int signer_main(const struct role_setup *setup)
{
    static const struct child_events child_events = { .finish = on_finish,
                                                      .keys = keyring_take_files };
    static const struct channel_events queue_events = { on_frame, on_queue_closed };
    static const struct keyring_events keyring_events = { serve, put_off };
    child_listen(setup->control_fd, &child_events, NULL);
    keyring_open(child_control(), &keyring_events);
    signer.queue = frame_channel_new(setup->queue_fd, ROLE_QUEUE, &queue_events, NULL);
    timer_init(&signer.heartbeat, on_heartbeat, NULL);
    on_heartbeat(NULL);
    child_ready();
    loop_run();

    timer_stop(&signer.heartbeat);
    channel_free(&signer.queue);
    keyring_close();
    dkim_memory_free(&signer.memory);
    buf_free(&signer.labels);
    buf_free(&signer.signatures);
    return EXIT_SUCCESS;
}
