/* server/intake/upload.h - streams one message's body to the queue process and commits it.
 * The process that holds an upload keeps its marker alive from here, so if it dies or freezes the
 * marker expires. Callbacks come from the loop, never from inside an upload_ call. */
#ifndef GODWIT_SERVER_INTAKE_UPLOAD_H
#define GODWIT_SERVER_INTAKE_UPLOAD_H

#include "server/ipc/upload_frames.h"

enum {
    QUEUE_ID_SIZE = 19,
    STORED_ID_SIZE = 65, /* For one that a client chose. Escaped, it still fits a file name. */
};
/* A fresh id in ZoneMTA's format: 18 hex digits that sort by time. */
void queue_id_new(char id[QUEUE_ID_SIZE]);
/* Whether the process that made `earlier`, which may be NULL, can have made this one later. */
bool queue_id_may_follow(const char *id, const char *earlier);
/* Children use their master's salt. One relay's ids then differ by pid, and relays' by chance. */
uint32_t queue_id_salt(void);
void queue_id_use_salt(uint32_t salt);

/* All the uploads on the channel to the queue process. It carries this process's calls too. */
struct uploader;

/* Takes over queue_fd. If the queue goes, every upload fails with a 4xx and then `lost` runs. */
struct uploader *uploader_new(int queue_fd, void (*lost)(void *arg), void *arg);
/* After the loop has ended and every upload is released: sends what is left, and frees it. */
void uploader_free(struct uploader **handle);

/* A receiver may upload only under an id from here, and drops each when it is done with it. It
 * makes its first before it accepts a client; see server/queue/mail/issued_ids.h. */
void uploader_make_id(struct uploader *uploader, char id[QUEUE_ID_SIZE]);
void uploader_drop_id(struct uploader *uploader, const char *id);

struct upload;

struct upload_events {
    void (*writable)(void *arg); /* No longer congested. */
    /* Once. NULL means durable and queued; a failure may also come before the commit, and has been
     * logged. Either way the owner still releases the upload, which it may do from here. */
    void (*done)(void *arg, const struct failure *failure);
};

struct upload *upload_start(struct uploader *uploader, const char *id,
                            const struct upload_events *events, void *arg);
void upload_open(struct upload *upload); /* Writes its marker now, however short it will be. */
void upload_write(struct upload *upload, struct span body); /* Copies it all. */

/* A place in the body. Its owner frees the chunk. */
struct upload_mark {
    int64_t chunk_number;
    struct buf chunk; /* What that chunk held so far. */
};

struct upload_mark upload_mark(const struct upload *upload);
/* The next writes replace all that was written since the mark, and must be no shorter than that. */
void upload_rewind(struct upload *upload, const struct upload_mark *mark);

/* While true, stop reading the client and wait for `writable` or `done`. */
bool upload_congested(struct upload *upload);
/* Queues a delivery for each recipient, due at due_ms, or at once if that is 0. With no recipients
 * it only stores the message. Copies its arguments. */
void upload_commit(struct upload *upload, struct span envelope,
                   const struct upload_recipient *recipients, size_t count, int64_t due_ms);
/* Before the commit, this removes what was stored. After it, the message is queued all the same.
 * No callback follows. Clears *handle, which may already be NULL. */
void upload_release(struct upload **handle);

#endif
