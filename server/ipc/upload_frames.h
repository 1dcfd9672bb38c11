/* server/ipc/upload_frames.h - the frames that carry a message into the queue process. Each names
 * its upload by a tag that the submitter chose. server/intake/upload.h is how to send them. */
#ifndef GODWIT_SERVER_IPC_UPLOAD_FRAMES_H
#define GODWIT_SERVER_IPC_UPLOAD_FRAMES_H

#include "proto/failure.h"
#include "server/ipc/frame.h"

struct upload_part {
    int64_t tag;
    const char *id;
    struct span chunk;    /* May be empty. */
    int64_t chunk_number; /* A full chunk replaces one that was sent under this number. */
};

struct upload_recipient {
    const char *address, *domain, *zone;
    struct span fields; /* More for its row, as BSON, or empty. */
};

struct upload_commit {
    struct upload_part last;
    struct span envelope;
    int64_t due_ms; /* 0 for at once. */
    size_t recipient_count;
    struct wire recipients; /* Set by the reader, which has checked them all. */
};

struct upload_failure {
    int64_t tag;
    struct failure failure;
};

void link_send_upload_part(struct channel *channel, const struct upload_part *part);
bool link_read_upload_part(struct wire *in, struct upload_part *part);
void link_send_upload_commit(struct channel *channel, const struct upload_commit *commit,
                             const struct upload_recipient *recipients);
bool link_read_upload_commit(struct wire *in, struct upload_commit *commit);
bool link_next_upload_recipient(struct wire *recipients, struct upload_recipient *recipient);
void link_send_upload_failure(struct channel *channel, const struct upload_failure *failed);
bool link_read_upload_failure(struct wire *in, struct upload_failure *failed);

#endif
