#include "server/ipc/frame.h"

/* A type that is missing here may be sent by nobody. */
static const unsigned senders[FRAME_TYPES] = {
    [CONTROL_CLOSING] = FROM_MASTER,
    [CONTROL_FINISH] = FROM_MASTER,
    [CONTROL_LINK] = FROM_MASTER,
    [CONTROL_RELOAD] = FROM_MASTER,
    [CONTROL_LOG] = FROM_MASTER,
    [CONTROL_SYSTEM_FILE] = FROM_MASTER,
    [CONTROL_RETIRED] = FROM_MASTER,
    [CONTROL_PING] = FROM_MASTER,
    [CONTROL_FINISHING] = FROM_CHILDREN,
    [CONTROL_READY] = FROM_CHILDREN,
    [CONTROL_FAILURE] = FROM_CHILDREN,
    [CONTROL_PONG] = FROM_QUEUE,
    [CONTROL_CHECKER_WANTED] = FROM_RECEIVER | FROM_REPORTS,

    [LINK_UPLOAD_PART] = FROM_SUBMITTERS,
    [LINK_UPLOAD_COMMIT] = FROM_SUBMITTERS,
    [LINK_UPLOAD_BEAT] = FROM_SUBMITTERS,
    [LINK_UPLOAD_ABORT] = FROM_SUBMITTERS,
    [LINK_ID_MADE] = 1 << ROLE_RECEIVER,
    [LINK_ID_DROPPED] = 1 << ROLE_RECEIVER,
    [LINK_UPLOAD_STORED] = FROM_QUEUE,
    [LINK_UPLOAD_QUEUED] = FROM_QUEUE,
    [LINK_UPLOAD_FAILED] = FROM_QUEUE,

    [LINK_SENDER_HOOKS] = FROM_SENDER,
    [LINK_SENDER_OFFER] = FROM_SENDER,
    [LINK_BODY_WANTED] = FROM_SENDER,
    [LINK_OUTCOME] = FROM_SENDER,
    [LINK_SLOT_OPENED] = FROM_SENDER,
    [LINK_SLOT_CLOSED] = FROM_SENDER,
    [LINK_IDLE_COUNT] = FROM_SENDER,
    [LINK_TLS_SESSION] = FROM_SENDER,
    [LINK_POLICY] = FROM_SENDER | FROM_QUEUE,
    [LINK_JOB] = FROM_QUEUE,
    [LINK_SLOT_CLOSE] = FROM_QUEUE,
    [LINK_BODY_CHUNK] = FROM_QUEUE,

    [LINK_SIGN] = FROM_SENDER | FROM_QUEUE,
    [LINK_SIGNED] = FROM_SIGNER | FROM_QUEUE,
    [LINK_SIGNER_ALIVE] = FROM_SIGNER,
    [CONTROL_SIGNERS_WANTED] = FROM_QUEUE,
    [CONTROL_SIGNER_STUCK] = FROM_QUEUE,
    [CONTROL_KEYS_WANTED] = FROM_SIGNER,
    [CONTROL_KEYS] = FROM_MASTER,

    [LINK_CALL] = FROM_SUBMITTERS | FROM_SENDER | FROM_REPORTS | FROM_UNSUBSCRIBE,
    [LINK_ANSWER] = FROM_QUEUE,
    [LINK_EVENT] = FROM_SUBMITTERS | FROM_SENDER,

    [WORKER_BATCH] = FROM_QUEUE,
    [WORKER_RESULTS] = FROM_STORES,
};

_Static_assert(FRAME_TYPES <= 64, "A channel has one bit for each type.");

struct channel *frame_channel_new(int fd, enum role peer, const struct channel_events *events,
                                  void *arg)
{
    uint64_t allowed = 0;
    for (unsigned type = 0; type < FRAME_TYPES; type++)
        if (senders[type] & 1U << peer)
            allowed |= UINT64_C(1) << type;
    struct channel *channel = channel_new(fd, events, arg);
    channel_allow_only(channel, allowed);
    if (peer != ROLE_MASTER) /* Or a child could use up the reader's descriptors. */
        channel_limit_fds(channel, 4);
    return channel;
}

void frame_send_number(struct channel *channel, enum frame_type type, int64_t number)
{
    wire_put_int(channel_begin(channel, type), number);
    channel_end(channel);
}

bool frame_read_number(struct wire *in, int64_t *number)
{
    *number = wire_int(in);
    return wire_finished(in);
}
