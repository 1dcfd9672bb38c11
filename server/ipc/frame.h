/* server/ipc/frame.h - the type of every frame between two processes. frame.c says which roles may
 * send each, and a channel that is opened here is closed if its peer sends any other.
 *
 * Each frame has one packer and one reader, in the header named above its group. A reader returns
 * false if the payload is malformed. What it fills in points into the payload, and so lasts only as
 * long as the frame's callback. */
#ifndef GODWIT_SERVER_IPC_FRAME_H
#define GODWIT_SERVER_IPC_FRAME_H

#include "base/channel.h"
#include "server/ipc/role.h"
#include "shutdown/control.h"

enum frame_type {
    /* control.h, from the master. The drain's frames come before these. */
    CONTROL_LINK = DRAIN_FRAME_TYPES,
    CONTROL_RELOAD,
    CONTROL_LOG,
    CONTROL_SYSTEM_FILE,
    CONTROL_RETIRED, /* A number: the milliseconds that a replaced child took to finish. */
    CONTROL_PING,    /* A number, which CONTROL_PONG brings back. */
    /* control.h, to the master. */
    CONTROL_READY, /* No payload. */
    CONTROL_FAILURE,
    CONTROL_PONG,
    CONTROL_CHECKER_WANTED, /* No payload, but a socket for a new password checker or parser. */

    /* upload_frames.h, to the queue process. */
    LINK_UPLOAD_PART,   /* Answered by _STORED or _FAILED. */
    LINK_UPLOAD_COMMIT, /* Answered by _QUEUED or _FAILED. */
    LINK_UPLOAD_BEAT,   /* A number: the upload's tag. */
    LINK_UPLOAD_ABORT,  /* The tag. It also answers _FAILED, and the tag is not used again. */
    LINK_ID_MADE,       /* The text of an id that a receiver may upload under, once. */
    LINK_ID_DROPPED,    /* The same, when it no longer will. */
    /* upload_frames.h, from the queue process. */
    LINK_UPLOAD_STORED, /* The tag. */
    LINK_UPLOAD_QUEUED, /* The tag. */
    LINK_UPLOAD_FAILED,

    /* link.h, from a sender. */
    LINK_SENDER_HOOKS, /* No payload: it has hooks, which may change From. Only before an offer. */
    LINK_SENDER_OFFER,
    LINK_BODY_WANTED, /* Answered in order; at most LINK_BODY_WINDOW at once. */
    LINK_OUTCOME,     /* One for each recipient. That of the job's own comes last, and ends it. */
    LINK_SLOT_OPENED, /* Before the outcome of the job that opened the connection. */
    LINK_SLOT_CLOSED, /* A number: a slot that no job has any more, with no connection left. */
    LINK_IDLE_COUNT,  /* A number: its idle connections. */
    LINK_TLS_SESSION,
    LINK_POLICY, /* The queue process passes it on to the other senders. */
    /* link.h, to a sender. */
    LINK_JOB,
    LINK_SLOT_CLOSE, /* A number: a slot whose connection is to end after its jobs. */
    LINK_BODY_CHUNK, /* May still come for a job whose outcome is on its way. */

    /* sign_frames.h. The first two go from a sender through the queue to a signer, and back. */
    LINK_SIGN,
    LINK_SIGNED,
    LINK_SIGNER_ALIVE,      /* A number: its pid. At its start, and while it waits for files. */
    CONTROL_SIGNERS_WANTED, /* A number: how many the queue process could keep busy. */
    CONTROL_SIGNER_STUCK,   /* A number: the pid of one that has stopped answering. */
    CONTROL_KEYS_WANTED,    /* Answered by CONTROL_KEYS. */
    CONTROL_KEYS,

    /* call.h. Each method has its own roles too; see methods.h. */
    LINK_CALL,
    LINK_ANSWER,

    /* event_frame.h */
    LINK_EVENT,

    /* store_frames.h */
    WORKER_BATCH,
    WORKER_RESULTS,

    FRAME_TYPES
};

/* As channel_new(), for a channel whose other end is held by `peer`. */
struct channel *frame_channel_new(int fd, enum role peer, const struct channel_events *events,
                                  void *arg);

/* For the frames that hold only a number. */
void frame_send_number(struct channel *channel, enum frame_type type, int64_t number);
bool frame_read_number(struct wire *in, int64_t *number);

#endif
