/* server/queue/mail/ingest.h - the queue's side of uploads (server/intake/upload.h): turns their
 * parts into store operations, answers once those are durable, and withdraws whatever did not
 * commit. */
#ifndef GODWIT_SERVER_QUEUE_MAIL_INGEST_H
#define GODWIT_SERVER_QUEUE_MAIL_INGEST_H

#include <stdbool.h>

#include "server/ipc/role.h"
#include "server/queue/mail/delivery.h"

/* `queued` takes over each new delivery, once it is durable. */
void ingest_start(const struct queue_context *queue, delivery_fn *queued);
/* Takes over a submitter's channel. The drain waits for it to close if it is another process's. */
void ingest_attach(int fd, enum role role);
bool ingest_has_submitters(void);

#endif
