#include "server/queue/dispatch/signers.h"

#include "base/clock.h"
#include "base/loop.h"
#include "server/ipc/control.h"

enum {
    BUSY_FROM = 2, /* Another signer is wanted once each has this many requests. */
    ASK_AGAIN_MS = 250,
    /* These are counted one by one, so that a stall of this process is not held against a signer.
     */
    SILENT_SECONDS_ALLOWED = 5,
};

struct signer {
    TAILQ_ENTRY(signer) link;
    struct channel *channel;
    int64_t pid; /* 0 until it has started. */
    struct index calls;
    size_t unanswered; /* With the cancelled ones. */
    struct timer watch;
    int silent_seconds;
};

static struct {
    TAILQ_HEAD(, signer) started;
    int64_t count, last_serial;
    int64_t asked_for, asked_ms;
    void (*ready)(void);
} signers = { .started = TAILQ_HEAD_INITIALIZER(signers.started) };

static void ask_for_another(void)
{
    if (signers.asked_for == signers.count + 1 && elapsed_ms() - signers.asked_ms < ASK_AGAIN_MS)
        return;
    signers.asked_for = signers.count + 1;
    signers.asked_ms = elapsed_ms();
    frame_send_number(child_control(), CONTROL_SIGNERS_WANTED, signers.asked_for);
}

bool signers_call(struct signer_call *call, const struct sign_request *request)
{
    struct signer *best = TAILQ_FIRST(&signers.started), *each;
    TAILQ_FOREACH (each, &signers.started, link)
        if (each->unanswered < best->unanswered)
            best = each;
    if (best == NULL || best->unanswered >= BUSY_FROM)
        ask_for_another();
    if (best == NULL)
        return false;
    struct sign_request own = *request;
    own.serial = call->serial = ++signers.last_serial;
    call->signer = best;
    index_add(&best->calls, &call->entry, KEY_OF(call->serial), call);
    sign_send_request(best->channel, &own);
    best->unanswered++;
    if (!timer_running(&best->watch))
        timer_start(&best->watch, SECOND_MS);
    return true;
}

void signers_cancel(struct signer_call *call)
{
    if (call->signer != NULL)
        index_remove(&call->signer->calls, &call->entry);
    call->signer = NULL;
}

static bool on_alive(struct signer *signer, struct wire *payload)
{
    int64_t pid;
    if (!frame_read_number(payload, &pid) || pid <= 0)
        return false;
    if (signer->pid != 0)
        return true;
    signer->pid = pid;
    TAILQ_INSERT_TAIL(&signers.started, signer, link);
    signers.count++;
    if (signers.ready != NULL)
        signers.ready();
    return true;
}

static bool on_frame(void *arg, unsigned type, struct wire *payload)
{
    struct signer *signer = arg;
    struct sign_answer answer;
    signer->silent_seconds = 0;
    if (type == LINK_SIGNER_ALIVE)
        return on_alive(signer, payload);
    if (type != LINK_SIGNED || signer->unanswered == 0 || !sign_read_answer(payload, &answer))
        return false;
    signer->unanswered--;
    struct signer_call *call = index_find(&signer->calls, KEY_OF(answer.serial));
    if (call != NULL) {
        signers_cancel(call);
        call->answered(call, &answer);
    }
    return true;
}

static void on_closed(void *arg)
{
    struct signer *signer = arg;
    if (signer->pid != 0) {
        TAILQ_REMOVE(&signers.started, signer, link);
        signers.count--;
    }
    for (struct signer_call *call; (call = index_any(&signer->calls)) != NULL;) {
        signers_cancel(call);
        call->lost(call);
    }
    timer_stop(&signer->watch);
    channel_free(&signer->channel);
    free(signer);
}

static void on_second_over(void *arg)
{
    struct signer *signer = arg;
    if (signer->unanswered == 0)
        return;
    if (++signer->silent_seconds <= SILENT_SECONDS_ALLOWED) {
        timer_start(&signer->watch, SECOND_MS);
        return;
    }
    frame_send_number(child_control(), CONTROL_SIGNER_STUCK, signer->pid);
    on_closed(signer);
}

void signers_attach(int fd)
{
    static const struct channel_events events = { on_frame, on_closed };
    struct signer *signer = xcalloc(1, sizeof *signer);
    signer->channel = frame_channel_new(fd, ROLE_SIGNER, &events, signer);
    timer_init(&signer->watch, on_second_over, signer);
}

void signers_watch(void (*ready)(void))
{
    signers.ready = ready;
}
